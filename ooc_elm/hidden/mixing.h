/* out (n, width) = a (n, size) @ b (size, width), for the small blocks that mix a subset's rows.
   BLAS would spend as long packing these as multiplying them. */
#include <stddef.h>

enum { MIXED_ROWS = 6, NARROWEST_MIXED = 16 }; /* the least n and width */
typedef void (*mixer)(ptrdiff_t n, ptrdiff_t size, ptrdiff_t width, const float *a, ptrdiff_t lda,
                      const float *b, float *out, ptrdiff_t ldo);

#if defined(__x86_64__) && defined(__GNUC__) && !defined(_WIN32)
#define UNROLLED _Pragma("GCC unroll 6")
#define LESSER(a, b) ((a) < (b) ? (a) : (b))

/* MIXED_ROWS by `count` vectors stay in registers. The last rows and the last vector overlap those
   before them, and write the same values again. */
#define MIX_COLUMNS(count, LANES)                                                      \
    for (ptrdiff_t next = 0; next < n; next += MIXED_ROWS) {                           \
        const ptrdiff_t i = LESSER(next, n - MIXED_ROWS);                              \
        const ptrdiff_t last = LESSER(j + (count - 1) * LANES, width - LANES);         \
        vector sums[MIXED_ROWS][count] = {0}, right[count];                            \
        for (ptrdiff_t k = 0; k < size; k++) {                                         \
            UNROLLED for (int v = 0; v < count; v++)                                   \
                right[v] = *(const vector *)(b + k * width +                           \
                                             (v < count - 1 ? j + v * LANES : last));  \
            UNROLLED for (int r = 0; r < MIXED_ROWS; r++)                              \
                UNROLLED for (int v = 0; v < count; v++)                               \
                    sums[r][v] += a[(i + r) * lda + k] * right[v];                     \
        }                                                                              \
        UNROLLED for (int r = 0; r < MIXED_ROWS; r++)                                  \
            UNROLLED for (int v = 0; v < count; v++)                                   \
                *(vector *)(out + (i + r) * ldo + (v < count - 1 ? j + v * LANES : last)) = \
                    sums[r][v];                                                        \
    }

#define DEFINE_MIXER(NAME, TARGET, LANES, MOST)                                             \
    __attribute__((target(TARGET))) static void NAME(                                       \
        ptrdiff_t n, ptrdiff_t size, ptrdiff_t width, const float *a, ptrdiff_t lda,        \
        const float *b, float *out, ptrdiff_t ldo) {                                        \
        typedef float vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias)); \
        for (ptrdiff_t j = 0; j < width; j += MOST * LANES) {                               \
            const ptrdiff_t n_vectors = LESSER(MOST, (width - j + LANES - 1) / LANES);      \
            if (MOST > 2 && n_vectors == 4) MIX_COLUMNS(4, LANES)                           \
            else if (MOST > 2 && n_vectors == 3) MIX_COLUMNS(3, LANES)                      \
            else if (n_vectors == 2) MIX_COLUMNS(2, LANES)                                  \
            else MIX_COLUMNS(1, LANES)                                                      \
        }                                                                                   \
    }
DEFINE_MIXER(mix_avx512, "avx512f", 16, 4)
DEFINE_MIXER(mix_avx2, "avx2,fma", 8, 2)

/* The widest kernel of at most `lanes` that this CPU can run, if any. */
static mixer find_mixer(int lanes) {
    if (lanes >= 16 && __builtin_cpu_supports("avx512f")) return mix_avx512;
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? mix_avx2 : NULL;
}
#else
static mixer find_mixer(int lanes) { return NULL; }
#endif
