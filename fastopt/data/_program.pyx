"""Works out columns from the stored cells of some rows, one step at a time over all of them."""

import numpy as np

cimport numpy as cnp
from libc.math cimport M_PI, floor, sin, sqrt
from libc.stdint cimport uint64_t

from fastopt.runtime._bytes cimport vectorised

cnp.import_array()

KINDS = {
    "mix": MIX, "scale": SCALE, "squash": SQUASH, "missing": MISSING, "where": WHERE, "floor": FLOOR,
    "wave": WAVE, "rank": RANK, "find": FIND, "lookup": LOOKUP, "words": WORDS, "draw": DRAW,
}


cdef inline int64_t count_below(const double* table, int64_t length, double value) noexcept nogil:
    cdef int64_t half, low = 0
    while length > 1:
        half = length // 2
        low += half * (table[low + half - 1] < value)
        length -= half
    return low + 1 if length and table[low] < value else low


cdef inline double drawn(uint64_t key) noexcept nogil:
    key = (key ^ (key >> 32)) * 0xD6E8FEB86659FD93ULL
    key = (key ^ (key >> 32)) * 0xD6E8FEB86659FD93ULL
    return (key >> 11) * 2.0 ** -53


cdef vectorised run_step(Step step, double p, double q, double r, const double* table, const double* a,
                         const double* b, int64_t stride, const int64_t* rows, int64_t count,
                         double* out) noexcept nogil:
    cdef int64_t i, at
    cdef double x
    if step.kind == MIX:
        for i in range(count):
            out[i] = a[i] * p + b[i] * q + r
    elif step.kind == SCALE:
        for i in range(count):
            x = (a[i] - p) * q
            x = x if x == x else 0
            out[i] = max(min(x, r), -r)
    elif step.kind == SQUASH:
        for i in range(count):
            x = (a[i] - p) * q
            x = x if x == x else 0
            out[i] = x * r / sqrt(r * r + x * x)
    elif step.kind == MISSING:
        for i in range(count):
            out[i] = a[i] != a[i]
    elif step.kind == WHERE:
        for i in range(count):
            x = a[i]
            out[i] = r if (p <= b[i]) & (b[i] <= q) else x
    elif step.kind == FLOOR:
        for i in range(count):
            out[i] = floor(a[i] / p)
    elif step.kind == WAVE:
        for i in range(count):
            x = a[i] / p
            out[i] = sin(2 * M_PI * (x - floor(x) + q)) if x == x else 0
    elif step.kind == RANK:
        for i in range(count):
            out[i] = count_below(table, step.length, a[i]) if a[i] == a[i] else a[i]
    elif step.kind == FIND:
        for i in range(count):
            at = count_below(table, step.length, a[i])
            out[i] = at + 1 if at < step.length and table[at] == a[i] else 0
    elif step.kind == LOOKUP:
        for i in range(count):
            out[i] = table[<int64_t>a[i]] if 0 <= a[i] < step.length else p
    elif step.kind == WORDS:
        for i in range(count):
            out[i] = 0
            for at in range(step.count):
                x = a[at * stride + i] * p + b[i]
                if not (a[at * stride + i] > 0 and 0 <= x < 2.0 ** 53):
                    break
                out[i] += table[<int64_t>x % step.length]
    else:
        for i in range(count):
            out[i] = drawn((<uint64_t>rows[i] + 1) * 0x9E3779B97F4A7C15ULL + <uint64_t>step.count)


cdef void run_steps(const Steps* program, double* registers, int64_t stride, const int64_t* rows, int64_t count) noexcept nogil:
    """Register k has a value for each row, from registers[k·stride] on. The cells come first."""
    cdef int64_t at
    cdef Step step
    cdef const double* numbers
    for at in range(program.count):
        step, numbers = program.steps[at], program.numbers + 3 * at
        run_step(
            step, numbers[0], numbers[1], numbers[2], program.tables + step.table, registers + step.a * stride,
            registers + step.b * stride, stride, rows, count, registers + (program.cells + at) * stride,
        )


cdef class Program:
    """Of what `program.Builder` has made. It may come from a file, so every place in it is checked."""

    def __cinit__(self, stored):
        steps = np.array(stored["steps"], np.int64).reshape(-1, sizeof(Step) // 8)
        numbers, tables = np.array(stored["numbers"], float).reshape(-1, 3), np.array(stored["tables"], float).ravel()
        outputs, cells = np.array(stored["outputs"], np.int64).ravel(), int(stored["cells"])
        kind, a, b, count, table, length = steps.T
        own = cells + np.arange(len(steps))
        fits = (kind < KIND_COUNT) & (a < own) & (b < own) & (table <= len(tables) - length)
        fits &= (kind != WORDS) | ((count <= own - a) & (length > 0))
        in_range = (outputs >= 0) & (outputs < cells + len(steps))
        if not (cells > 0 and len(numbers) == len(steps) and (steps >= 0).all() and fits.all() and in_range.all()):
            raise ValueError("the steps that make the features are damaged")
        self.arrays = {"cells": cells, "steps": steps, "numbers": numbers, "tables": tables, "outputs": outputs}
        self.steps = Steps(
            cells, len(steps), len(outputs), <Step*>cnp.PyArray_DATA(steps), <double*>cnp.PyArray_DATA(numbers),
            <double*>cnp.PyArray_DATA(tables), <int64_t*>cnp.PyArray_DATA(outputs),
        )

    def __reduce__(self):
        return Program, (self.arrays,)
