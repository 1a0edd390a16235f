from fastopt.kernels.update._worklist cimport Work

cdef enum:
    BLOCK = 8192  # elements; fixed, so that the thread count cannot change a result

# The words of a clip's control block, which lives on the parameters' device. All but the last are
# float64s. On a GPU, ALARM is the address of a copy of IN_A_ROW and CULPRIT in the host's memory.
cdef enum:
    NORM, SKIPPED, MAX_NORM, IN_A_ROW, CULPRIT, ALARM

cdef void run_norm(Work* work) noexcept nogil
cdef int run_update(Work* work) except -1 nogil
