from libc.stdint cimport int64_t

cdef enum:
    MAX_THREADS = 256

ctypedef void (*Task)(void* job, int64_t index) noexcept nogil
# What compiler.compile_kernel returns: a function of one block of 64-bit words.
ctypedef void (*Kernel)(int64_t* words) noexcept nogil

cdef void run_tasks(Task task, void* job, int64_t count, int64_t threads) noexcept nogil
cdef void run_beside_torch(Task task, void* job, int64_t count, int64_t threads) noexcept nogil
cdef void flush_denormals(bint on) noexcept nogil
cdef double seconds_now() noexcept nogil
