from libc.stdint cimport int64_t

cdef enum:
    MAX_DIMS = 64  # NumPy's own limit
    HOST = -1

cdef struct View:
    char* address
    int device  # HOST or a CUDA device's number
    int itemsize  # 4 for float32, 8 for float64, 0 for any other type
    bint writable
    int ndim
    int64_t shape[MAX_DIMS]
    int64_t strides[MAX_DIMS]  # in bytes

cdef int describe(object array, View* view, list owners) except -1
cdef tuple as_tuple(const int64_t* values, int count)
