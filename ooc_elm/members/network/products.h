/* Small matrix products that stay in cache, and which of them this CPU can run.

   c (m, n) becomes a @ b, or gains it with ADD. a is (m, k), or with TRANSPOSED is stored as
   (k, m). All are in C order. m is a multiple of 8, and n of 32. The bfloat16 products need
   multiples of 32 throughout, and `packed`, with room for (m + n) * k / 2 words. */
#ifndef OOC_ELM_PRODUCTS_H
#define OOC_ELM_PRODUCTS_H
#include <stddef.h>
#include <stdint.h>

enum { ADD = 1, TRANSPOSED = 2, MAX_PRODUCTS = 5 };
#define PRODUCT(name) \
    void name(int m, int n, int k, const float *a, const float *b, float *c, int how, void *packed)
typedef PRODUCT((*product_function));
typedef struct {
    const char *name;
    product_function multiply;
} product_kernel;

/* A loop that any compiler vectorises. */
static PRODUCT(portable_product)
{
    const ptrdiff_t a_row = how & TRANSPOSED ? 1 : k, a_step = how & TRANSPOSED ? m : 1;
    for (ptrdiff_t i = 0; i < m; i++)
        for (ptrdiff_t j = 0; j < n; j += 32) {
            float sums[32];
            for (int lane = 0; lane < 32; lane++)
                sums[lane] = how & ADD ? c[i * n + j + lane] : 0;
            for (ptrdiff_t s = 0; s < k; s++)
                for (int lane = 0; lane < 32; lane++)
                    sums[lane] += a[i * a_row + s * a_step] * b[s * n + j + lane];
            for (int lane = 0; lane < 32; lane++)
                c[i * n + j + lane] = sums[lane];
        }
}

#if defined(__x86_64__) && defined(__GNUC__) && !defined(_WIN32)
#define HAS_X86_PRODUCTS
#include <immintrin.h>

#define ITEM float
#define ADD_PRODUCT(sums, left, right) ((sums) + (left) * (right))
#define NAME strided_avx512
#define TARGET __attribute__((target("avx512f")))
#define LANES 16
#define ROWS 8
#include "product_template.h"
#define NAME strided_avx2
#define TARGET __attribute__((target("avx2,fma")))
#define LANES 8
#define ROWS 4
#include "product_template.h"
#undef ITEM
#undef ADD_PRODUCT

static PRODUCT(avx512_product)
{
    strided_avx512(m, n, k, a, how & TRANSPOSED ? 1 : k, how & TRANSPOSED ? m : 1, b, c, how & ADD);
}

static PRODUCT(avx2_product)
{
    strided_avx2(m, n, k, a, how & TRANSPOSED ? 1 : k, how & TRANSPOSED ? m : 1, b, c, how & ADD);
}

#if defined(__linux__) && !defined(__clang__) && __GNUC__ >= 11
#define HAS_BFLOAT16_PRODUCTS
#include "products_bfloat16.h"
#endif
#endif

/* List the kernels that can run, fastest first, and return how many there are. */
static int find_products(product_kernel *found)
{
    int count = 0;
#ifdef HAS_BFLOAT16_PRODUCTS
    const int has_bfloat16 = __builtin_cpu_supports("avx512bf16");
    /* Intel's bfloat16 vectors are no faster than its float32 ones. */
    const int pays = __builtin_cpu_is("amd");
    if (has_bfloat16 && may_use_amx())
        found[count++] = (product_kernel){"amx-bfloat16", amx_product};
    if (has_bfloat16 && pays)
        found[count++] = (product_kernel){"avx512-bfloat16", bfloat16_product};
#endif
#ifdef HAS_X86_PRODUCTS
    if (__builtin_cpu_supports("avx512f"))
        found[count++] = (product_kernel){"avx512", avx512_product};
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        found[count++] = (product_kernel){"avx2", avx2_product};
#endif
    found[count++] = (product_kernel){"portable", portable_product};
#ifdef HAS_BFLOAT16_PRODUCTS
    if (has_bfloat16 && !pays)
        found[count++] = (product_kernel){"avx512-bfloat16", bfloat16_product};
#endif
    return count;
}

#endif
