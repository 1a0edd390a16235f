ctypedef void (*Reading)(void* argument) noexcept nogil

cdef bint survives(Reading read, void* argument) noexcept nogil
