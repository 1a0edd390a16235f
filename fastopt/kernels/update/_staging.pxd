from libc.stdint cimport int64_t

from fastopt.kernels.update._calls cimport Call
from fastopt.kernels.update._worklist cimport Row, Work
from fastopt.runtime._pool cimport Kernel, Task

cdef enum:
    ELEMENTS_PER_THREAD = 16384  # fewer are done before a second thread has joined in
    SCRATCH_BYTES = 8192 + 64

# What a kernel does with its operands.
cdef enum:
    READS_GRADIENT, READS_ALL, UPDATES

cdef void begin_call(Call* call, const Row* row, double* control, char* scratch) noexcept nogil
cdef void call_on(Kernel kernel, const Row* row, const int64_t* layout, Call* call, int use,
                  const char* gradient) noexcept nogil
cdef void run_on(Work* work, Task task, void* job, int64_t count, int64_t elements) noexcept nogil
