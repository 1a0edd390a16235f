/* What translated kernels run on. Every register is 64 bits; floats are kept as their bits. */
#include <math.h>
#include <stdint.h>
#include <string.h>

typedef uint64_t Word;

#define FROM_BITS32(x) (((union { uint32_t u; float f; }){.u = (uint32_t)(x)}).f)
#define FROM_BITS64(x) (((union { Word u; double f; }){.u = (x)}).f)
#define TO_BITS32(x) ((Word)((union { uint32_t u; float f; }){.f = canonical(x)}).u)
#define TO_BITS64(x) (((union { Word u; double f; }){.f = (x)}).u)
#define ALIGNED __attribute__((aligned(16)))

enum { NONE, BAD_GLOBAL_ACCESS, OUT_OF_BOUNDS, DIVERGENT_BARRIER, DIVISION_BY_ZERO };
enum { FINISHED = -1, MOST_THREADS = 1024 };

static int fault;
static Word thread_index, block_index, block_size;
static char shared[48 << 10] ALIGNED, nowhere[64] ALIGNED;

static char* in_global(Word address, int size) {
    if (address % size == 0 && address >= 4096) return (char*)address;
    fault = BAD_GLOBAL_ACCESS;
    return nowhere;
}

static char* in_window(char* window, Word limit, Word offset, int size) {
    if (offset % size == 0 && offset + size <= limit) return window + offset;
    fault = OUT_OF_BOUNDS;
    return nowhere;
}

/* A GPU's float32 arithmetic gives one NaN, whatever went in. */
static float canonical(float x) { return x != x ? FROM_BITS32(0x7fffffff) : x; }

static int64_t saturated(double x, int bits) {
    int64_t most = (int64_t)((1ULL << (bits - 1)) - 1);
    return x != x ? 0 : x >= ldexp(1, bits - 1) ? most : x <= -ldexp(1, bits - 1) ? -most - 1 : (int64_t)x;
}

static Word permuted_bytes(Word low, Word high, Word selectors) {
    Word bytes = (uint32_t)low | high << 32, result = 0;
    for (int at = 0; at < 4; at++) {
        int selector = selectors >> 4 * at & 15;
        Word byte = bytes >> 8 * (selector & 7) & 255;
        if (selector & 8) byte = byte & 128 ? 255 : 0;
        result |= byte << 8 * at;
    }
    return result;
}

typedef struct {
    int barrier; /* the one that it waits at, 0 before it starts, or FINISHED */
    Word registers[REGISTERS];
    char local[LOCAL_BYTES + 16] ALIGNED;
} Thread;

/* Runs a thread up to its next barrier, and returns which that is. */
static int entry(Thread* thread, Word* arguments);

int launch(Word blocks, Word threads, Word* arguments) {
    static Thread all[MOST_THREADS];
    static unsigned launches;
    int blocks_rise = ++launches & 1, threads_rise = launches & 2;
    fault = NONE;
    block_size = threads;
    for (Word block = 0; block < blocks; block++) {
        block_index = blocks_rise ? block : blocks - 1 - block;
        memset(shared, 0xCD, SHARED_BYTES);
        for (Word at = 0; at < threads; at++) {
            all[at].barrier = 0;
            memset(all[at].local, 0xAB, LOCAL_BYTES);
        }
        while (all[0].barrier != FINISHED) {
            for (Word at = 0; at < threads && !fault; at++) {
                thread_index = threads_rise ? at : threads - 1 - at;
                all[thread_index].barrier = entry(&all[thread_index], arguments);
            }
            for (Word at = 1; at < threads && !fault; at++)
                if (all[at].barrier != all[0].barrier) fault = DIVERGENT_BARRIER;
            if (fault) return fault;
        }
    }
    return NONE;
}
