"""Finds which indices of a `Rows` name the same row, in time that does not depend on the table."""

import numpy as np

from fastopt.kernels.update.rows import RowBuffer, indices_on_host

cimport numpy as cnp
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport uint64_t
from libc.string cimport memcpy, memset

cnp.import_array()

cdef enum:
    PART_WORK = 16384  # elements; fixed, so that the thread count cannot change a result
    PICK_WORK = 8  # what finding a row costs, in elements
    SLOTS_PER_PICK = 8  # at most
    NEAR_SLOTS = 8192  # a table this small lies on the stack, which is in cache


cdef inline int64_t parts_for(int64_t count, int64_t width, int64_t most) noexcept nogil:
    return max(min((count * (width + PICK_WORK) + PART_WORK - 1) // PART_WORK, count, most), <int64_t>1)


cdef inline int64_t part_of(int64_t row, int64_t parts) noexcept nogil:
    """By sixteens of rows, which start on a tile of 8-bit state whatever their width."""
    return ((<uint64_t>(row >> 4) * 0xD6E8FEB86659FD93ULL) >> 32) * parts >> 32


cdef void deal(Picks* p) noexcept nogil:
    """Copy the indices into parts, keeping their order, unless one is out of range."""
    cdef int64_t at, part, row, count = p.count[0]
    cdef int64_t parts = parts_for(count, p.width, p.most_parts)
    cdef int64_t* rows = <int64_t*>p.table
    cdef int32_t[MAX_PARTS] ends
    cdef bint outside = False
    memcpy(rows, p.indices, 8 * count)  # so that nobody changes one between its check and its use
    for at in range(count):
        outside |= <uint64_t>rows[at] >= <uint64_t>p.height
    p.in_range, p.parts = not outside, 0 if outside else parts
    memset(p.distinct, -1, 4 * parts)
    if parts == 1:
        p.starts[0], p.starts[1] = 0, count
        for at in range(count):
            p.picks[at].row, p.picks[at].position = rows[at], at
        return
    memset(p.starts, 0, 4 * (parts + 1))
    for at in range(count):
        p.starts[part_of(rows[at], parts) + 1] += 1
    for part in range(parts):
        ends[part] = p.starts[part]
        p.starts[part + 1] += p.starts[part]
    for at in range(count):
        row = rows[at]
        part = part_of(row, parts)
        p.picks[ends[part]].row, p.picks[ends[part]].position = row, at
        ends[part] += 1


cdef int64_t group(Picks* p, int64_t part) noexcept nogil:
    """Link the picks of each row of a part, in the order given. Returns how many rows it has."""
    if p.distinct[part] >= 0:
        return p.distinct[part]
    cdef int64_t start = p.starts[part], count = p.starts[part + 1] - start
    cdef int64_t at, row, slot, found, distinct = 0, bits = 2
    cdef Pick* picks = p.picks + start
    cdef int32_t* heads = p.heads + start
    cdef int32_t[NEAR_SLOTS] near
    while (<int64_t>2 << bits) <= SLOTS_PER_PICK * count:
        bits += 1
    cdef int64_t mask = (<int64_t>1 << bits) - 1
    cdef int32_t* table = &near[0] if mask < NEAR_SLOTS else p.table + SLOTS_PER_PICK * start
    memset(table, -1, 4 * (mask + 1))
    for at in reversed(range(count)):
        row = picks[at].row
        slot = (<uint64_t>row * 0x9E3779B97F4A7C15ULL) >> (64 - bits)
        # An empty slot stands for this pick, so that no branch depends on whether the row is new.
        found = table[slot]
        while picks[found + ((at + 1) & (found >> 63))].row != row:
            slot = (slot + 1) & mask
            found = table[slot]
        picks[at].next, table[slot], heads[distinct] = found, at, slot
        distinct += found < 0
    for at in range(distinct):
        heads[at] = table[heads[at]]
    p.distinct[part] = distinct
    return distinct


cdef class Picker:
    """Owns the `Picks` of one gradient."""

    def __cinit__(self, gradient, int64_t height, int64_t width, int64_t most_parts):
        cdef Picks* p = &self.picks
        self.gradient, self.indices = gradient, indices_on_host(gradient.indices)
        self.packed, self.count = np.ascontiguousarray(self.indices, np.int64), len(self.indices)
        p.height, p.width, p.most_parts = height, width, parts_for(self.count, width, most_parts)
        p.indices, p.count = <int64_t*>cnp.PyArray_DATA(self.packed), &self.count
        if isinstance(gradient, RowBuffer):
            p.count = <int64_t*>cnp.PyArray_DATA(gradient.count)
            if gradient.places is not None:
                p.places = <int64_t*>cnp.PyArray_DATA(gradient.places)
                p.scales = <double*>cnp.PyArray_DATA(gradient.scales)
        p.picks = <Pick*>PyMem_Malloc(self.count * (sizeof(Pick) + 4 * SLOTS_PER_PICK + 4))
        if p.picks == NULL:
            raise MemoryError()
        p.table = <int32_t*>(p.picks + self.count)
        p.heads = p.table + SLOTS_PER_PICK * self.count

    def __dealloc__(self):
        PyMem_Free(self.picks.picks)

    def export(self):
        """For a GPU, once dealt into one part: the width and the address of `moved_at`; the rows,
        in rising order; the position of each one's first pick; and each position's next, or -1.
        """
        cdef Picks* p = &self.picks
        cdef int64_t at, distinct = group(p, 0)
        cdef int64_t[::1] rows = np.empty(distinct, np.int64), heads = np.empty(distinct, np.int64)
        cdef int64_t[::1] following = np.empty(self.count, np.int64)
        for at in range(distinct):
            rows[at], heads[at] = p.picks[p.heads[at]].row, p.heads[at]
        for at in range(self.count):
            following[at] = p.picks[at].next
        order = np.argsort(rows)
        return p.width, <size_t>p.moved_at, np.asarray(rows)[order], np.asarray(heads)[order], np.asarray(following)
