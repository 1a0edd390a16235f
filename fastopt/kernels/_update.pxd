from fastopt.kernels._table cimport Work

cdef enum:
    BLOCK = 8192  # elements; fixed, so that the thread count cannot change a result

cdef void run_norm(Work* work) noexcept nogil
cdef void run_update(Work* work) noexcept nogil
