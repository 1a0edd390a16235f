from fastopt.kernels.update._worklist cimport Work

cdef int run_phases(Work* work) except -1 nogil
