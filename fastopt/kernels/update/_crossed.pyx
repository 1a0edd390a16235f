"""A gradient that is transposed against its parameter is copied a band of rows at a time.

Read row by row, it would use only one value of each cache line that it fetches.
"""

from libc.stdint cimport uint16_t, uint32_t, uint64_t
from libc.stdlib cimport malloc

from fastopt.kernels.update._calls cimport GRAD
from fastopt.kernels.update._update cimport BLOCK
from fastopt.runtime._bytes cimport prefetch_bytes, vectorised

cdef enum:
    BAND_BYTES = 256  # of each column
    MOST_BYTES = 1 << 22
    SIDE = 16
    AHEAD = 2 * SIDE

ctypedef fused Bits:
    uint16_t
    uint32_t
    uint64_t


cdef inline const int64_t* axis_of(const Row* row, const int64_t* layout, int64_t axis) noexcept nogil:
    return layout + axis * (1 + row.operands)


cdef int64_t span_for(const Row* row, const int64_t* layout) noexcept nogil:
    """The elements of a block, if the gradient's last two axes are swapped; otherwise 0."""
    if row.ndim < 2:
        return 0
    cdef const int64_t* rows = axis_of(row, layout, row.ndim - 2)
    cdef const int64_t* columns = axis_of(row, layout, row.ndim - 1)
    cdef int64_t axis, size = row.sizes[GRAD], bits = row.addresses[GRAD]
    for axis in range(row.ndim):
        bits |= axis_of(row, layout, axis)[1 + GRAD]
    if rows[1 + GRAD] != size or columns[1 + GRAD] <= size or bits % size or columns[0] * size > MOST_BYTES:
        return 0
    cdef int64_t span = min(min(rows[0], BAND_BYTES // size) * columns[0], MOST_BYTES // size)
    return (span + BLOCK - 1) // BLOCK * BLOCK


cdef vectorised transpose(const Bits* source, int64_t stride, int64_t rows, int64_t columns,
                          Bits* target) noexcept nogil:
    """target[i, j] = source[i + j·stride]"""
    cdef int64_t i, j, k, m, top, left = 0
    cdef Bits[SIDE][SIDE] square
    while left < columns:
        for j in range(left + AHEAD, min(left + AHEAD + SIDE, columns)):
            prefetch_bytes(<const char*>(source + j * stride), rows * sizeof(Bits))
        top = 0
        while top + SIDE <= rows and left + SIDE <= columns:
            for k in range(SIDE):
                for m in range(SIDE):
                    square[k][m] = source[top + m + (left + k) * stride]
            for m in range(SIDE):
                for k in range(SIDE):
                    target[(top + m) * columns + left + k] = square[k][m]
            top += SIDE
        for i in range(top, rows):
            for j in range(left, min(left + SIDE, columns)):
                target[i * columns + j] = source[i + j * stride]
        left += SIDE


cdef char* uncrossed(const Row* row, const int64_t* layout, int64_t start, int64_t count, void** memory) noexcept nogil:
    """A packed copy of these elements within `memory`, which the caller frees; or NULL."""
    cdef const int64_t* columns = axis_of(row, layout, row.ndim - 1)
    cdef int64_t width = columns[0], size = row.sizes[GRAD], stride = columns[1 + GRAD] // size
    cdef int64_t height = axis_of(row, layout, row.ndim - 2)[0], axis, rest, rows
    cdef int64_t line = start // width, stop = (start + count - 1) // width + 1
    cdef char* source
    cdef char* target = <char*>malloc((stop - line) * width * size)
    memory[0] = target
    if target == NULL:
        return NULL
    while line < stop:
        source, rest = <char*>row.addresses[GRAD], line
        for axis in reversed(range(row.ndim - 1)):
            source += rest % axis_of(row, layout, axis)[0] * axis_of(row, layout, axis)[1 + GRAD]
            rest //= axis_of(row, layout, axis)[0]
        rows = min(stop - line, height - line % height)
        if size == 2:
            transpose(<uint16_t*>source, stride, rows, width, <uint16_t*>target)
        elif size == 4:
            transpose(<uint32_t*>source, stride, rows, width, <uint32_t*>target)
        else:
            transpose(<uint64_t*>source, stride, rows, width, <uint64_t*>target)
        line, target = line + rows, target + rows * width * size
    return <char*>memory[0] + start % width * size
