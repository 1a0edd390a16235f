"""Position → row, through keyed permutations that need no table.

Checkpoints and splits rely on these exact orders: a test pins them.
"""

import hashlib

import numpy as np

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from fastopt.runtime._bytes cimport vectorised

cdef enum:
    LANES = 256


cdef inline uint32_t scramble(uint32_t x, uint32_t key) noexcept nogil:
    x = (x + key) * 0x7FEB352Du
    return (x ^ (x >> 15)) * 0x846CA68Bu  # callers use the high bits, which mix best


cdef vectorised feistel(const Stage* stage, int64_t* values, int64_t count, bint inverse) noexcept nogil:
    """Permute [0, high_size · 2^low_bits), which exceeds the size by less than its square root."""
    cdef uint32_t[LANES] high, low
    cdef int bits = stage.low_bits
    cdef uint32_t size = stage.high_size, mask = (1u << bits) - 1u, first, second, moved
    cdef int64_t i
    cdef int turn
    for i in range(count):
        high[i], low[i] = <uint32_t>(values[i] >> bits), <uint32_t>values[i] & mask
    for turn in range(0 if inverse else stage.rounds // 2):
        first, second = stage.keys[2 * turn], stage.keys[2 * turn + 1]
        for i in range(count):
            low[i] = (low[i] + (scramble(high[i], first) >> (32 - bits))) & mask
            moved = high[i] + <uint32_t>((<uint64_t>scramble(low[i], second) * size) >> 32)
            high[i] = moved - size if moved >= size else moved
    for turn in reversed(range(stage.rounds // 2 if inverse else 0)):
        first, second = stage.keys[2 * turn], stage.keys[2 * turn + 1]
        for i in range(count):
            moved = high[i] + size - <uint32_t>((<uint64_t>scramble(low[i], second) * size) >> 32)
            high[i] = moved - size if moved >= size else moved
            low[i] = (low[i] - (scramble(high[i], first) >> (32 - bits))) & mask
    for i in range(count):
        values[i] = <int64_t>high[i] << bits | low[i]


cdef void permute(const Stage* stage, int64_t* values, int64_t count, bint inverse) noexcept nogil:
    cdef int64_t i
    while count > 0:
        feistel(stage, values, min(count, <int64_t>LANES), inverse)
        for i in range(min(count, <int64_t>LANES)):
            while values[i] >= stage.size:  # walk the cycle back into range
                feistel(stage, values + i, 1, inverse)
        values += LANES
        count -= LANES


cdef void rows_at(const Positions* order, int64_t position, int64_t count, int64_t* rows) noexcept nogil:
    cdef int64_t i, stride = order.stride, first = order.first + position * stride
    cdef Py_ssize_t at
    if order.table != NULL:
        memcpy(rows, order.table + position - order.table_start, 8 * count)
        return
    for i in range(count):
        rows[i] = first + i * stride
    if first + (count - 1) * stride >= order.size:
        for i in range(count):
            rows[i] %= order.size
    for at in range(order.count):
        first = order.stages[at].offset
        if first:
            for i in range(count):
                rows[i] += first
        if order.stages[at].rounds:
            permute(&order.stages[at], rows, count, False)


cdef class Order:
    """Position p becomes (first + p·stride) mod size, then passes through each stage.

    A stage is (offset, size, key): add the offset, then permute [0, size) unless the key is None.
    """

    def __cinit__(self, int64_t size, stages=(), int64_t first=0, int64_t stride=1):
        cdef Stage* stage
        cdef bytes keys
        self.positions = Positions(first, stride, max(size, 1), len(stages), NULL, NULL, 0)
        self.positions.stages = <Stage*>PyMem_Malloc(len(stages) * sizeof(Stage))
        if self.positions.stages == NULL:
            raise MemoryError()
        for at, (offset, rows, key) in enumerate(stages):
            stage = &self.positions.stages[at]
            stage.offset, stage.size, stage.rounds = offset, rows, 0
            if key is not None and rows > 1:
                stage.low_bits = max((rows - 1).bit_length() // 2, 1)
                stage.high_size = ((rows - 1) >> stage.low_bits) + 1
                # Halves of a few bits carry little randomness a round.
                stage.rounds = 6 if rows > 4096 else 12 if rows > 64 else MAX_KEYS
                keys = hashlib.shake_128(key.encode()).digest(4 * MAX_KEYS)
                memcpy(stage.keys, <char*>keys, 4 * MAX_KEYS)

    def __dealloc__(self):
        PyMem_Free(self.positions.stages)

    def cover(self, position, count):
        """Call this before reading these positions. Returns where the readable ones end."""
        return 2**63 - 1

    def use_table(self, int64_t start, const int64_t[::1] table):
        """For a subclass's `cover`: from now on, position `start + i` is row `table[i]`."""
        self.table, self.positions.table_start = table, start
        self.positions.table = &table[0] if len(table) else NULL

    def rows(self, int64_t position, int64_t count):
        """The rows at `count` positions from `position` on."""
        rows = np.empty(count, np.int64)
        cdef int64_t[::1] out = rows
        if count:
            self.cover(position, count)
            with nogil:
                rows_at(&self.positions, position, count, &out[0])
        return rows

    @cython.boundscheck(False)
    @cython.wraparound(False)
    def reached(self, candidates):
        """Those of these rows that some position leads to: a row's number tells its side of a split."""
        rows = np.array(candidates, np.int64)
        cdef int64_t[::1] kept = rows, values = rows.copy()
        cdef int64_t i, size, left, count = len(rows)
        cdef Py_ssize_t at
        cdef Stage* stage
        with nogil:
            for at in reversed(range(self.positions.count)):
                stage = &self.positions.stages[at]
                size = self.positions.stages[at - 1].size if at else self.positions.size
                if stage.rounds and count:
                    permute(stage, &values[0], count, True)
                left = 0
                for i in range(count):
                    kept[left], values[left] = kept[i], values[i] - stage.offset
                    left += <uint64_t>values[left] < <uint64_t>size
                count = left
        return rows[:count]
