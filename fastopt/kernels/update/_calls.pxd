# How a kernel is called, and how strided operands are packed for it.

from libc.stdint cimport int64_t
from libc.string cimport memcpy

from fastopt.kernels.update._picks cimport MAX_OPERANDS
from fastopt.kernels.update._worklist cimport MAX_TERMS, Row

cdef enum:
    TILE = 1024  # elements that are packed at a time
    GRAD = 1

# What a kernel is given. The operands' addresses are those at `start`, unless they are 8-bit.
cdef struct Call:
    int64_t length
    int64_t start
    int64_t total
    int64_t step
    int64_t salt
    int64_t settings
    size_t control
    size_t scratch
    int64_t streams  # whether the step is too large for the cache
    size_t numbers  # where the row has the address of its carried numbers, and then its means
    # Under `Rows`, `length` is so many `columns` from `column` on, of each of some rows.
    size_t rows
    int64_t column, columns, width
    size_t slots  # the addresses of the whole operands
    size_t moved_at
    int64_t addresses[MAX_OPERANDS + MAX_TERMS]


cdef inline void copy_run(char* to, int64_t to_stride, const char* source, int64_t stride,
                          int64_t count, int64_t size) noexcept nogil:
    cdef int64_t i
    if stride == size and to_stride == size:
        memcpy(to, source, count * size)
    elif size == 2:
        for i in range(count):
            memcpy(to + i * to_stride, source + i * stride, 2)
    elif size == 4:
        for i in range(count):
            memcpy(to + i * to_stride, source + i * stride, 4)
    else:
        for i in range(count):
            memcpy(to + i * to_stride, source + i * stride, 8)


cdef inline void move_tile(const Row* row, const int64_t* layout, int operand, int64_t start,
                    int64_t count, char* tile, bint store) noexcept nogil:
    """Copy `count` elements between a strided operand and a packed tile."""
    cdef int64_t width = 1 + row.operands, size = row.sizes[operand]
    cdef const int64_t* inner = layout + (row.ndim - 1) * width
    cdef int64_t axis, rest, run, stride = inner[1 + operand]
    cdef char* address
    while count > 0:
        address, rest = <char*>row.addresses[operand], start
        for axis in reversed(range(row.ndim)):
            address += rest % layout[axis * width] * layout[axis * width + 1 + operand]
            rest //= layout[axis * width]
        run = min(count, inner[0] - start % inner[0])
        if store:
            copy_run(address, stride, tile, size, run, size)
        else:
            copy_run(tile, size, address, stride, run, size)
        tile += run * size
        start += run
        count -= run
