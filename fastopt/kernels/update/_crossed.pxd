from libc.stdint cimport int64_t

from fastopt.kernels.update._worklist cimport Row

cdef int64_t span_for(const Row* row, const int64_t* layout) noexcept nogil
cdef char* uncrossed(const Row* row, const int64_t* layout, int64_t start, int64_t count, void** memory) noexcept nogil
