from libc.stdint cimport int32_t, int64_t

cdef enum:
    MAX_OPERANDS = 8  # parameter, gradient and up to six slots
    MAX_PARTS = 256

# One index of a gradient of rows.
cdef struct Pick:
    int64_t row
    int32_t position  # among the indices
    int32_t next  # the following pick of this row, within its part, or -1

# A gradient of rows. Its picks are dealt into parts, which share no row and no tile of 8-bit state.
cdef struct Picks:
    int64_t height, width  # of the table
    const int64_t* indices
    const int64_t* count
    const int64_t* places  # as in RowBuffer, or NULL
    const double* scales
    int64_t* moved_at  # each row's last step, if there is an average
    int64_t strides[MAX_OPERANDS]  # from row to row
    bint adjacent[MAX_OPERANDS]  # whether a row's elements are packed and aligned

    int64_t most_parts, parts
    bint in_range
    int32_t starts[MAX_PARTS + 1]
    int32_t distinct[MAX_PARTS]  # rows, or -1 until the part is grouped
    Pick* picks
    int32_t* heads  # from each part's start on: the first pick of each of its rows
    int32_t* table

cdef class Picker:
    cdef Picks picks
    cdef readonly object gradient, indices
    cdef object packed
    cdef int64_t count

cdef void deal(Picks* picks) noexcept nogil
cdef int64_t group(Picks* picks, int64_t part) noexcept nogil
