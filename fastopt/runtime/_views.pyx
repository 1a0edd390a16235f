"""Where an array of any framework lies in memory, read fast enough to ask at every step."""

import numpy as np

from fastopt.runtime._pool import find_torch_threads

cimport numpy as cnp
from cpython.object cimport PyObject_TypeCheck, PyTypeObject
from cpython.pycapsule cimport PyCapsule_GetPointer
from cpython.ref cimport PyObject
from libc.stdint cimport int32_t, uint8_t, uint16_t, uint32_t, uint64_t

from fastopt.runtime._pool cimport Kernel

cnp.import_array()

# These follow dlpack.h, major version 1.
cdef enum:
    DL_CPU = 1
    DL_CUDA = 2
    DL_PINNED = 3
    DL_INT = 0
    DL_UINT = 1
    DL_FLOAT = 2
    DL_BFLOAT = 4

cdef struct DLTensor:
    char* data
    int32_t device_type
    int32_t device_id
    int32_t ndim
    uint8_t code
    uint8_t bits
    uint16_t lanes
    int64_t* shape
    int64_t* strides
    uint64_t byte_offset

cdef struct DLExchange:
    uint32_t major
    uint32_t minor
    void* unused[4]
    int (*fill)(PyObject*, DLTensor*) except -1
    void* current_stream

NAMES = ("", "float32", "float64", "bfloat16", "float16", "uint8", "uint16", "int64")
cdef dict by_dtype = {np.dtype(name): NAMES.index(name) for name in NAMES[1:] if name != "bfloat16"}

cdef object torch_tensor = None
cdef DLExchange* torch_exchange = NULL


cdef tuple as_tuple(const int64_t* values, int count):
    return tuple([values[i] for i in range(count)])


cdef int format_of(object dtype) except -1:
    if dtype not in by_dtype:  # ml_dtypes gives NumPy its bfloat16
        by_dtype[dtype] = BFLOAT16 if dtype.name == "bfloat16" and dtype.isnative else OTHER
    return by_dtype[dtype]


cdef int dlpack_format(int code, int bits) noexcept:
    if code == DL_FLOAT:
        return FLOAT32 if bits == 32 else FLOAT64 if bits == 64 else FLOAT16 if bits == 16 else OTHER
    if code == DL_UINT:
        return UINT8 if bits == 8 else UINT16 if bits == 16 else OTHER
    return BFLOAT16 if code == DL_BFLOAT else INT64 if code == DL_INT and bits == 64 else OTHER


cdef void from_numpy(cnp.ndarray array, View* view):
    cdef int axis
    cdef bint usual = cnp.PyArray_TYPE(array) == cnp.NPY_FLOAT32 and cnp.PyArray_ISNOTSWAPPED(array)
    view.address = cnp.PyArray_BYTES(array)
    view.device = HOST
    view.format = FLOAT32 if usual else format_of(array.descr)
    view.itemsize = size_of(view.format)
    view.writable = cnp.PyArray_ISWRITEABLE(array)
    view.ndim = cnp.PyArray_NDIM(array)
    for axis in range(view.ndim):
        view.shape[axis] = cnp.PyArray_DIM(array, axis)
        view.strides[axis] = cnp.PyArray_STRIDE(array, axis)


cdef int from_torch(object array, View* view) except -1:
    """Torch's `__dlpack__` takes microseconds and refuses parameters; its C interface does not."""
    cdef DLTensor tensor
    cdef int axis
    try:
        torch_exchange.fill(<PyObject*>array, &tensor)
    except Exception as error:
        raise TypeError(
            f"is a {type(array).__name__} with layout {array.layout} on {array.device}; "
            "only dense tensors with memory of their own are supported (for some rows, use fastopt.Rows)"
        ) from error
    if tensor.device_type not in (DL_CPU, DL_PINNED, DL_CUDA):
        raise TypeError(f"is on {array.device}; only the CPU and CUDA are supported")
    if tensor.ndim > MAX_DIMS:
        raise TypeError(f"has more than {MAX_DIMS} dimensions")
    view.address = tensor.data + tensor.byte_offset
    view.device = tensor.device_id if tensor.device_type == DL_CUDA else HOST
    view.format = dlpack_format(tensor.code, tensor.bits)
    view.itemsize = size_of(view.format)
    view.writable = True
    view.ndim = tensor.ndim
    cdef bint empty = False
    for axis in range(view.ndim):
        view.shape[axis] = tensor.shape[axis]
        view.strides[axis] = tensor.strides[axis] * view.itemsize
        empty |= view.shape[axis] == 0
    if tensor.data == NULL and not empty:
        raise TypeError(f"is a {type(array).__name__} with no memory of its own")
    # The imaginary part of a lazy conjugate, which is never packed, stores its values negated.
    if (view.ndim == 0 or view.strides[view.ndim - 1] != view.itemsize) and view.format != INT64:
        if array.is_neg():
            raise TypeError("is a lazily negated view; call resolve_neg() on it")
    return 0


cdef int cuda_device_of(object array, size_t address) except -1:
    number = getattr(getattr(array, "device", None), "id", None)  # CuPy knows; otherwise ask
    if number is None:
        from fastopt.runtime.cuda.driver import device_of_address

        return device_of_address(address)
    return number


cdef class DeviceArray:
    """State on a GPU: part of an allocation, which `owner` keeps alive."""

    cdef View view
    cdef readonly object owner, dtype, shape, strides

    def __cinit__(self, owner, size_t address, int device, dtype, shape, strides):
        self.owner, self.dtype = owner, np.dtype(dtype)
        self.shape, self.strides = tuple(shape), tuple(strides)
        self.view.address, self.view.device, self.view.writable = <char*>address, device, True
        self.view.format, self.view.itemsize = format_of(self.dtype), self.dtype.itemsize
        self.view.ndim = len(shape)
        for axis in range(len(shape)):
            self.view.shape[axis], self.view.strides[axis] = shape[axis], strides[axis]

    @property
    def __cuda_array_interface__(self):
        layout = {"shape": self.shape, "strides": self.strides, "typestr": self.dtype.str}
        return {"version": 3, "data": (<size_t>self.view.address, False), **layout}


cdef int from_cuda_interface(object array, dict interface, View* view) except -1:
    if interface.get("mask") is not None:
        raise TypeError("is a masked array")
    address, read_only = interface["data"]
    shape, strides = interface["shape"], interface.get("strides")
    if len(shape) > MAX_DIMS:
        raise TypeError(f"has more than {MAX_DIMS} dimensions")
    view.address = <char*><size_t>address
    view.device = cuda_device_of(array, address)
    dtype = getattr(array, "dtype", None)  # the interface itself cannot name bfloat16
    view.format = format_of(dtype if isinstance(dtype, np.dtype) else np.dtype(interface["typestr"]))
    view.itemsize = size_of(view.format)
    view.writable = not read_only
    view.ndim = len(shape)
    cdef int64_t packed = view.itemsize
    for axis in reversed(range(view.ndim)):
        view.shape[axis] = shape[axis]
        view.strides[axis] = packed if strides is None else strides[axis]
        packed *= view.shape[axis]
    return 0


cdef bint is_torch(object array) except -1:
    global torch_tensor, torch_exchange
    if torch_tensor is None:
        for kind in type(array).__mro__:
            if kind.__module__ == "torch" and hasattr(kind, "__dlpack_c_exchange_api__"):
                capsule = kind.__dlpack_c_exchange_api__
                torch_exchange = <DLExchange*>PyCapsule_GetPointer(capsule, "dlpack_exchange_api")
                if torch_exchange.major == 1 and torch_exchange.fill != NULL:
                    torch_tensor = kind
                    find_torch_threads()
    return torch_tensor is not None and PyObject_TypeCheck(array, <PyTypeObject*>torch_tensor)


cdef int describe(object array, View* view, list owners) except -1:
    """Fill `view`, and add to `owners` whatever keeps its memory alive.

    Returns 1 for a torch tensor. A TypeError's text reads on from the array's name.
    """
    owners.append(array)
    if cnp.PyArray_Check(array):
        from_numpy(<cnp.ndarray>array, view)
    elif type(array) is DeviceArray:
        view[0] = (<DeviceArray>array).view
    elif is_torch(array):
        from_torch(array, view)
        return 1
    elif isinstance(array, np.generic):  # what arithmetic on a 0-d array returns
        describe(np.asarray(array), view, owners)
        view.writable = False
    elif (interface := getattr(array, "__cuda_array_interface__", None)) is not None:
        from_cuda_interface(array, interface, view)
    elif hasattr(array, "__dlpack__"):
        try:
            exported = np.from_dlpack(array, copy=False)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise TypeError(f"cannot be shared through DLPack: {error}") from error
        describe(exported, view, owners)
    else:
        raise TypeError(f"is a {type(array).__name__}, not an array")
    return 0


def layout_of(array):
    """(device, format, shape, strides in bytes); the CPU is device -1."""
    cdef View view
    describe(array, &view, [])
    return (
        view.device,
        view.format,
        as_tuple(view.shape, view.ndim),
        as_tuple(view.strides, view.ndim),
    )


def call(size_t kernel, *words):
    """Run a compiled kernel on up to 16 words. A NumPy array stands for its address."""
    cdef int64_t[16] block
    for at, word in enumerate(words[:16]):
        block[at] = <int64_t>cnp.PyArray_DATA(word) if cnp.PyArray_Check(word) else word
    with nogil:
        (<Kernel>kernel)(block)


def words_of(dict struct):
    """The name of each word of a struct of 64-bit fields, which Cython turns into a dict.

    Kernels read structs by these, so that each is defined once. An array's later words have none.
    """
    sizes = {name: len(value) if isinstance(value, list) else 1 for name, value in struct.items()}
    return tuple([word for name, size in sizes.items() for word in (name, *[""] * (size - 1))])
