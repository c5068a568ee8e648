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
#define WORD_ROWS 4
#define ADD_PRODUCTS(sums, left, right) \
    _mm512_dpbusd_epi32((__m512i)(sums), (__m512i)(left), (__m512i)(right))
#include "int8_template.h"

#if GRAM_AVX_VNNI
#define KERNEL(name) name##_avx_vnni
#define TARGET __attribute__((target("avx2,avxvnni")))
#define LANES 8
#define TILE_VECTORS 2
#define TILE_WIDTH 6
#define BLOCK_NODES 384
#define WORD_ROWS 4
#define ADD_PRODUCTS(sums, left, right) \
    _mm256_dpbusd_avx_epi32((__m256i)(sums), (__m256i)(left), (__m256i)(right))
#include "int8_template.h"
#endif

/* AVX2's product of bytes saturates, so the codes are widened to 16 bits. */
#define KERNEL(name) name##_avx2
#define TARGET __attribute__((target("avx2")))
#define LANES 8
#define TILE_VECTORS 2
#define TILE_WIDTH 6
#define BLOCK_NODES 192
#define WORD_ROWS 2
#define ADD_PRODUCTS(sums, left, right) \
    ((sums) + (VECTOR)_mm256_madd_epi16((__m256i)(left), (__m256i)(right)))
#include "int8_template.h"

#endif
