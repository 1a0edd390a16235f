from libc.stdint cimport int64_t, uint32_t

cdef enum:
    MAX_KEYS = 32

cdef struct Stage:
    int64_t offset
    int64_t size
    uint32_t high_size
    int low_bits
    int rounds
    uint32_t keys[MAX_KEYS]

cdef struct Positions:
    int64_t first
    int64_t stride
    int64_t size
    Py_ssize_t count
    Stage* stages
    const int64_t* table  # if not NULL, the rows themselves, from position table_start on
    int64_t table_start

cdef class Order:
    cdef Positions positions
    cdef object table

cdef void rows_at(const Positions* order, int64_t position, int64_t count, int64_t* rows) noexcept nogil
