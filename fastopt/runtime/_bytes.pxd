# What loops over scattered rows are made of.

from libc.stdint cimport int64_t, uint16_t, uint32_t
from libc.string cimport memcpy

cdef extern from *:
    """
    #ifndef FASTOPT_CLONED
    #if defined(__x86_64__) && defined(__GLIBC__) && __has_attribute(target_clones)
    #define FASTOPT_CLONED __attribute__((target_clones("avx512f", "avx2", "default")))
    #else
    #define FASTOPT_CLONED
    #endif
    #endif
    """
    # As a return type: compile once for each vector width, and choose on loading.
    ctypedef void vectorised "FASTOPT_CLONED void"

cdef extern from * nogil:
    """
    /* Without the empty statement, GCC deletes a function that only prefetches. */
    #define fastopt_prefetch(address) ({ __builtin_prefetch(address); __asm__ volatile(""); })
    """
    void prefetch "fastopt_prefetch"(const void*)


cdef inline void prefetch_bytes(const char* start, int64_t size) noexcept nogil:
    cdef int64_t at = 0
    size = min(size, <int64_t>1024)  # further on, the processor's own prefetcher takes over
    while at < size - 1:
        prefetch(start + at)
        at += 64
    prefetch(start + size - 1)


cdef inline void copy_bytes(char* out, const char* source, int64_t size) noexcept nogil:
    """For short rows, a call to memcpy would cost more than the copy."""
    cdef int64_t at = 0
    if size > 512:
        memcpy(out, source, size)
    elif size >= 32:
        while at < size - 32:
            memcpy(out + at, source + at, 32)
            at += 32
        memcpy(out + size - 32, source + size - 32, 32)
    elif size >= 16:
        memcpy(out, source, 16)
        memcpy(out + size - 16, source + size - 16, 16)
    elif size >= 8:
        memcpy(out, source, 8)
        memcpy(out + size - 8, source + size - 8, 8)
    elif size >= 4:
        memcpy(out, source, 4)
        memcpy(out + size - 4, source + size - 4, 4)
    elif size > 0:
        out[0], out[size // 2], out[size - 1] = source[0], source[size // 2], source[size - 1]


cdef inline float widen(uint16_t half) noexcept nogil:
    """float16 → float32 with no float32 denormal on the way: the pool flushes those."""
    cdef uint32_t exponent = half & 0x7C00u, bits = (<uint32_t>(half & 0x7FFFu) << 13) + (112u << 23)
    cdef float value, implicit = 2.0 ** -14 if exponent == 0 else 0.0
    bits += (112u << 23) * (exponent == 0x7C00u) + (1u << 23) * (exponent == 0)
    memcpy(&value, &bits, 4)
    value -= implicit
    return -value if half & 0x8000u else value
