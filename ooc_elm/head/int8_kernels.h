/* The integer Gram kernels: for each instruction set, a tile that fills its registers, a block
   that fits half its level-2 cache, and the multiplication. int8_template.h does the rest. */
#ifndef OOC_ELM_INT8_KERNELS_H
#define OOC_ELM_INT8_KERNELS_H
#include <immintrin.h>

#define KERNEL(name) name##_avx512_vnni
#define TARGET __attribute__((target("avx512f,avx512bw,avx512vnni")))
#define LANES 16
#define TILE_VECTORS 3
#define TILE_WIDTH 8
#define BLOCK_NODES 384
#define STEP_LINES 1
#define ADD_PRODUCTS(sums, left, right) \
    _mm512_dpbusd_epi32((__m512i)(sums), (__m512i)(left)[0], (__m512i)(right)[0])
#include "int8_template.h"

#if GRAM_AVX_VNNI
#define KERNEL(name) name##_avx_vnni
#define TARGET __attribute__((target("avx2,avxvnni")))
#define LANES 8
#define TILE_VECTORS 2
#define TILE_WIDTH 6
#define BLOCK_NODES 384
#define STEP_LINES 1
#define ADD_PRODUCTS(sums, left, right) \
    _mm256_dpbusd_avx_epi32((__m256i)(sums), (__m256i)(left)[0], (__m256i)(right)[0])
#include "int8_template.h"
#endif

/* AVX2's product of bytes saturates, so the codes are widened to 16 bits. Winograd's identity,
   (a + d)(b + c) = ac + bd + ab + cd, then trades half the multiplications for additions, which
   more ports can run. The panels' headers cancel ab and cd, each of which is one node's alone. */
#define KERNEL(name) name##_avx2
#define TARGET __attribute__((target("avx2")))
#define LANES 8
#define TILE_VECTORS 2
#define TILE_WIDTH 4
#define BLOCK_NODES 192
#define STEP_LINES 2
#define ADD_SHORTS(a, b) _mm256_add_epi16((__m256i)(a), (__m256i)(b))
#define ADD_PRODUCTS(sums, left, right)                                    \
    ((sums) + (VECTOR)_mm256_madd_epi16(ADD_SHORTS((left)[0], (right)[1]), \
                                        ADD_SHORTS((left)[1], (right)[0])))
#include "int8_template.h"

#endif
