/* Products whose factors are rounded to bfloat16 and whose sums are float32. A word holds the
   pair of values that are neighbours along k. */
#include <sys/syscall.h>
#include <unistd.h>

#define BFLOAT16 __attribute__((target("avx512f,avx512bw,avx512bf16")))

#define ITEM uint32_t
#define ADD_PRODUCT(sums, left, right) \
    _mm512_dpbf16_ps(sums, (__m512bh)(right), (__m512bh)_mm512_set1_epi32(left))
#define NAME strided_bfloat16
#define TARGET BFLOAT16
#define LANES 16
#define ROWS 8
#include "product_template.h"

BFLOAT16 static inline __m512i rounded(const float *low, const float *high)
{
    return (__m512i)_mm512_cvtne2ps_pbh(_mm512_loadu_ps(high), _mm512_loadu_ps(low));
}

/* Sixteen words, each with a value of one row and the one below it. */
BFLOAT16 static inline __m512i paired(const float *row, ptrdiff_t stride)
{
    const __m512i lanes = _mm512_set_epi32(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0);
    const __m512i order = _mm512_add_epi32(
        _mm512_or_si512(lanes, _mm512_slli_epi32(lanes, 16)), _mm512_set1_epi32(16 << 16));
    return _mm512_permutexvar_epi16(order, rounded(row, row + stride));
}

BFLOAT16 static void pack_rows(ptrdiff_t count, const float *from, uint32_t *to)
{
    for (ptrdiff_t i = 0; i < count; i += 32)
        _mm512_storeu_si512(to + i / 2, rounded(from + i, from + i + 16));
}

BFLOAT16 static void pack_columns(ptrdiff_t k, ptrdiff_t n, const float *from, uint32_t *to)
{
    for (ptrdiff_t s = 0; s < k; s += 2)
        for (ptrdiff_t j = 0; j < n; j += 16)
            _mm512_storeu_si512(to + s / 2 * n + j, paired(from + s * n + j, n));
}

/* (k, m) values become (m, k / 2) words. Four perfect shuffles transpose 16 by 16 words. */
BFLOAT16 static void pack_transposed(ptrdiff_t k, ptrdiff_t m, const float *from, uint32_t *to)
{
    const __m512i low = _mm512_set_epi32(23, 7, 22, 6, 21, 5, 20, 4, 19, 3, 18, 2, 17, 1, 16, 0);
    const __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
    for (ptrdiff_t s = 0; s < k; s += 32)
        for (ptrdiff_t i = 0; i < m; i += 16) {
            __m512i lines[16], next[16];
            _Pragma("GCC unroll 16") for (int r = 0; r < 16; r++)
                lines[r] = paired(from + (s + 2 * r) * m + i, m);
            _Pragma("GCC unroll 4") for (int round = 0; round < 4; round++) {
                _Pragma("GCC unroll 8") for (int r = 0; r < 8; r++) {
                    next[2 * r] = _mm512_permutex2var_epi32(lines[r], low, lines[r + 8]);
                    next[2 * r + 1] = _mm512_permutex2var_epi32(lines[r], high, lines[r + 8]);
                }
                _Pragma("GCC unroll 16") for (int r = 0; r < 16; r++)
                    lines[r] = next[r];
            }
            _Pragma("GCC unroll 16") for (int r = 0; r < 16; r++)
                _mm512_storeu_si512(to + ((i + r) * k + s) / 2, lines[r]);
        }
}

static PRODUCT(bfloat16_product)
{
    uint32_t *left = packed, *right = left + (ptrdiff_t)m * k / 2;
    pack_columns(k, n, b, right);
    if (how & TRANSPOSED)
        pack_columns(k, m, a, left);
    else
        pack_rows((ptrdiff_t)m * k, a, left);
    strided_bfloat16(m, n, k / 2, left, how & TRANSPOSED ? 1 : k / 2, how & TRANSPOSED ? m : 1,
                     right, c, how & ADD);
}

/* Linux saves the tile registers only for processes that have asked. */
static int may_use_amx(void)
{
    const long request_permission = 0x1023, tile_data = 18;
    return __builtin_cpu_supports("amx-bf16") &&
           !syscall(SYS_arch_prctl, request_permission, tile_data);
}

static const struct {
    uint8_t palette, reserved[15];
    uint16_t row_bytes[16];
    uint8_t rows[16];
} EIGHT_FULL_TILES = {1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};

/* Tiles 0 to 3 hold 32 by 32 sums, 4 and 5 a's rows, and 6 and 7 b's columns. */
__attribute__((target("amx-tile,amx-bf16"))) static PRODUCT(amx_product)
{
    const ptrdiff_t pairs = k / 2, line = 4 * (ptrdiff_t)n;
    uint32_t *left = packed, *right = left + m * pairs;
    pack_columns(k, n, b, right);
    if (how & TRANSPOSED)
        pack_transposed(k, m, a, left);
    else
        pack_rows((ptrdiff_t)m * k, a, left);
    __asm__ volatile("" ::: "memory"); /* GCC does not know that tiles read and write memory */
    _tile_loadconfig(&EIGHT_FULL_TILES);
    for (ptrdiff_t i = 0; i < m; i += 32)
        for (ptrdiff_t j = 0; j < n; j += 32) {
            float *top = c + i * n + j, *bottom = top + 16 * n;
            if (how & ADD) {
                _tile_loadd(0, top, line);
                _tile_loadd(1, top + 16, line);
                _tile_loadd(2, bottom, line);
                _tile_loadd(3, bottom + 16, line);
            } else {
                _tile_zero(0);
                _tile_zero(1);
                _tile_zero(2);
                _tile_zero(3);
            }
            for (ptrdiff_t s = 0; s < pairs; s += 16) {
                _tile_loadd(4, left + i * pairs + s, 4 * pairs);
                _tile_loadd(6, right + s * n + j, line);
                _tile_dpbf16ps(0, 4, 6);
                _tile_loadd(7, right + s * n + j + 16, line);
                _tile_dpbf16ps(1, 4, 7);
                _tile_loadd(5, left + (i + 16) * pairs + s, 4 * pairs);
                _tile_dpbf16ps(2, 5, 6);
                _tile_dpbf16ps(3, 5, 7);
            }
            _tile_stored(0, top, line);
            _tile_stored(1, top + 16, line);
            _tile_stored(2, bottom, line);
            _tile_stored(3, bottom + 16, line);
        }
    _tile_release();
    __asm__ volatile("" ::: "memory");
}
