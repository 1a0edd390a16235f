from libc.stdint cimport int32_t, int64_t

from fastopt.data._guard cimport Reading
from fastopt.data._program cimport Steps
from fastopt.runtime._bytes cimport prefetch, prefetch_bytes

# How to read the rows of one array.
cdef struct Reader:
    const char* base
    int64_t stride
    int64_t width  # values in a row; a complex number is two
    int64_t itemsize
    const int64_t* offsets  # of each value in its row, or NULL when they are adjacent
    bint swapped
    char kind  # NumPy's letter
    bint* torn  # for a mapped file: set when a read has met a missing page
    # For a CSR matrix, `base` has where each row's entries start, in integers of `stride` bytes.
    const char* columns  # of the entries, in such integers; NULL for a dense array
    const char* values  # of `itemsize` bytes
    # With a program, the `width` values are worked out from the rows of `stored`.
    const Steps* program
    const void* stored

cdef class Source:
    cdef Reader rows, stored
    cdef readonly object array, dtype, shape, matrix, program, mapping
    cdef readonly int64_t row_bytes, longest_row
    cdef object offsets, values
    cdef bytes header
    cdef const char* header_address
    cdef bint torn

    cpdef check(self)

# One call of a loop over rows, for `survives`.
cdef struct Read:
    const Reader* source
    const int64_t* rows
    int64_t count
    void* out

cdef void read_safely(Reading loop, Read read) noexcept nogil
cdef void prefetch_rows(const Reader* source, const int64_t* rows, int64_t count) noexcept nogil
cdef void copy_values(const Reader* source, int64_t row, int64_t first, int64_t count, char* out) noexcept nogil


cdef inline void prefetch_row(const Reader* source, int64_t row) noexcept nogil:
    cdef const char* start = source.base + row * source.stride
    cdef int64_t at
    if source.offsets == NULL:
        prefetch_bytes(start, source.width * source.itemsize)
        return
    for at in range(min(source.width, <int64_t>4)):
        prefetch(start + source.offsets[at])


cdef inline int64_t rows_ahead(const Reader* source) noexcept nogil:
    """Enough rows to keep about 128 cache lines on their way."""
    return max(<int64_t>2, 128 // (1 + (source.width * source.itemsize - 1) // 64))


cdef inline int64_t index_at(const Reader* source, const char* indices, int64_t at) noexcept nogil:
    return (<const int32_t*>indices)[at] if source.stride == 4 else (<const int64_t*>indices)[at]


cdef inline double value_at(const Reader* source, int64_t at) noexcept nogil:
    return (<const float*>source.values)[at] if source.itemsize == 4 else (<const double*>source.values)[at]
