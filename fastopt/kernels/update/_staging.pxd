from libc.stdint cimport int64_t

from fastopt.kernels.update._calls cimport Call
from fastopt.kernels.update._worklist cimport Row, Work
from fastopt.runtime._pool cimport Kernel, Task

cdef enum:
    ELEMENTS_PER_THREAD = 16384  # fewer are done before a second thread has joined in
    STREAMED_ELEMENTS = 1 << 21  # in a step that is taken to be too large for the cache
    SCRATCH_BYTES = 8192 + 64

# What a kernel does with its operands.
cdef enum:
    READS_GRADIENT, READS_ALL, UPDATES

cdef void begin_call(Call* call, const Row* row, double* control, char* scratch) noexcept nogil
cdef void call_on(Kernel kernel, const Row* row, const int64_t* layout, Call* call, int use,
                  const char* gradient) noexcept nogil
cdef void run_on(Work* work, Task task, void* job, int64_t count, int64_t elements) noexcept nogil


cdef inline int64_t run_from(const Row* row, int64_t column, int64_t count) noexcept nogil:
    """A run within one long row can read a slot of columns where it lies."""
    return min(count, row.width - column) if row.width >= 256 else count
