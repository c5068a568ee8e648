/* The vectorised inner loops of _sparse.pyx. */
#include <stddef.h>
#include "clones.h"
#include "splitmix.h"

/* The random weights are defined by this, so model files depend on it. */
static inline float uniform_weight(uint32_t low, uint32_t high, uint32_t node) {
    uint32_t x = low + node * 0x9e3779b9u;
    x = ((x ^ (x >> 16)) * 0x85ebca6bu) ^ high;
    x = (x ^ (x >> 13)) * 0xc2b2ae35u;
    return (float)(int32_t)(x ^ (x >> 16)) * (1.0f / 2147483648.0f);
}

static inline void prefetch(const void *address) {
#ifdef __GNUC__
    __builtin_prefetch(address);
#endif
}

/* Rows of a large matrix are visited at random, so the start of a coming one is asked for early. */
static inline void prefetch_row(const void *row, size_t n_bytes) {
    for (size_t at = 0; at < n_bytes + 56 && at < 256; at += 64) prefetch((const char *)row + at);
}

#define DEFINE_LOOPS(type)                                                                     \
    CLONED static void axpy_##type(type *out, const type *x, type factor, ptrdiff_t n) {       \
        for (ptrdiff_t i = 0; i < n; i++) out[i] += factor * x[i];                             \
    }                                                                                          \
    CLONED static void random_axpy_##type(type *out, uint64_t key, uint32_t first,             \
                                          type factor, uint32_t n) {                           \
        for (size_t i = 0; i < n; i++)                                                         \
            out[i] += factor * uniform_weight((uint32_t)key, key >> 32, first + (uint32_t)i);  \
    }
DEFINE_LOOPS(float)
DEFINE_LOOPS(double)
