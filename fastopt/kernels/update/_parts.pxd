from libc.stdint cimport int64_t

from fastopt.kernels.update._calls cimport Call
from fastopt.kernels.update._worklist cimport Row
from fastopt.runtime._pool cimport Kernel

cdef void call_on_part(Kernel kernel, const Row* row, const int64_t* layout, Call* call, int64_t part,
                       bint gradient_only) noexcept nogil
