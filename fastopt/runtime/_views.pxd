from libc.stdint cimport int64_t

cdef enum:
    MAX_DIMS = 64  # NumPy's own limit
    HOST = -1

# Up to UINT8, which holds 8-bit state, these index formats.FORMATS.
cdef enum:
    OTHER, FLOAT32, FLOAT64, BFLOAT16, FLOAT16, UINT8, UINT16, INT64

cdef struct View:
    char* address
    int device  # HOST or a CUDA device's number
    int format
    int itemsize
    bint writable
    int ndim
    int64_t shape[MAX_DIMS]
    int64_t strides[MAX_DIMS]  # in bytes

cdef int describe(object array, View* view, list owners) except -1
cdef tuple as_tuple(const int64_t* values, int count)


cdef inline int size_of(int format) noexcept nogil:
    return b"\0\4\10\2\2\1\2\10"[format]
