from libc.stdint cimport int64_t

from fastopt.data._guard cimport Reading

# How to read the rows of one array.
cdef struct Rows:
    const char* base
    int64_t stride
    int64_t width  # values in a row; a complex number is two
    int64_t itemsize
    const int64_t* offsets  # of each value in its row, or NULL when they are adjacent
    bint swapped
    char kind  # NumPy's letter
    bint* torn  # for a mapped file: set when a read has met a missing page

cdef class Source:
    cdef Rows rows
    cdef readonly object array, dtype, shape
    cdef object offsets, mapping
    cdef bytes header
    cdef const char* header_address
    cdef bint torn

    cpdef check(self)

# One call of a loop over rows, for `survives`.
cdef struct Read:
    const Rows* source
    const int64_t* rows
    int64_t count
    void* out

cdef void read_safely(Reading loop, Read read) noexcept nogil
cdef void prefetch_rows(const Rows* source, const int64_t* rows, int64_t count) noexcept nogil
cdef void copy_values(const Rows* source, int64_t row, int64_t first, int64_t count, char* out) noexcept nogil

cdef extern from * nogil:
    """
    /* Without the empty statement, GCC deletes a function that only prefetches. */
    #define fastopt_prefetch(address) ({ __builtin_prefetch(address); __asm__ volatile(""); })
    """
    void prefetch "fastopt_prefetch"(const void*)


cdef inline void prefetch_row(const Rows* source, int64_t row) noexcept nogil:
    cdef const char* start = source.base + row * source.stride
    # Further into a long row, the processor's own prefetcher takes over.
    cdef int64_t at = 0, size = min(source.width * source.itemsize, <int64_t>1024)
    if source.offsets != NULL:
        for at in range(min(source.width, <int64_t>4)):
            prefetch(start + source.offsets[at])
        return
    while at < size - 1:
        prefetch(start + at)
        at += 64
    prefetch(start + size - 1)


cdef inline int64_t rows_ahead(const Rows* source) noexcept nogil:
    """Enough rows to keep about 128 cache lines on their way."""
    return max(<int64_t>2, 128 // (1 + (source.width * source.itemsize - 1) // 64))
