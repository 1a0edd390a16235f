from libc.stdint cimport int64_t

# program.py says what each does. Stored programs hold these numbers, so new ones go last.
cdef enum:
    MIX, SCALE, SQUASH, MISSING, WHERE, FLOOR, WAVE, RANK, FIND, LOOKUP, WORDS, DRAW
    KIND_COUNT

cdef struct Step:
    int64_t kind, a, b, count
    int64_t table, length

cdef struct Steps:
    int64_t cells, count, width
    const Step* steps
    const double* numbers  # three for each step
    const double* tables
    const int64_t* outputs

cdef class Program:
    cdef Steps steps
    cdef readonly dict arrays

cdef void run_steps(const Steps* program, double* registers, int64_t stride, const int64_t* rows, int64_t count) noexcept nogil
