from libc.stdint cimport int64_t

from fastopt.data._gather cimport Reader

# Where converted rows go. With `center`, each value becomes (x − center)·scale, in float64.
cdef struct Output:
    char* address
    int64_t stride  # in values
    int64_t itemsize  # 4 or 8
    const double* center
    const double* scale

cdef void convert_rows(const Reader* source, const int64_t* rows, int64_t count, Output out) noexcept nogil
