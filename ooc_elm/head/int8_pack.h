/* Packing: copy codes into the order in which the tiles read them.

   A panel holds the codes of `width` adjacent nodes, padded with zeros, as lines of one 32-bit word
   a node. A step of four rows takes one line of bytes, or two lines of 16-bit integers. The first
   line is a header: what each node adds to all its sums, to cancel the kernel's surplus terms. */
#ifndef OOC_ELM_INT8_PACK_H
#define OOC_ELM_INT8_PACK_H
#include <string.h>

#include "int8_job.h"

/* Inlined code is compiled for its caller's instruction set and constant arguments. */
#define GRAM_INLINE static inline __attribute__((always_inline))

enum { CACHE_LINE = 64, STEP_ROWS = 4, MAX_BLOCK_NODES = 384, PACK_PREFETCH_ROWS = 16 };
typedef enum { LEFT, RIGHT } gram_side;

/* Consecutive rows of the codes: as many as are packed at once. */
typedef struct {
    const int8_t *codes;
    ptrdiff_t n_rows, n_nodes;
    ptrdiff_t n_lines; /* in a panel, without its header */
} gram_slab;

GRAM_INLINE ptrdiff_t smaller(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }

GRAM_INLINE ptrdiff_t panel_words(const gram_slab *slab, int width)
{
    return (1 + slab->n_lines) * width;
}

GRAM_INLINE const int8_t *row_or_zeros(const gram_slab *slab, ptrdiff_t row, ptrdiff_t first)
{
    static const int8_t zeros[MAX_BLOCK_NODES] = {0};
    return row < slab->n_rows ? slab->codes + row * slab->n_nodes + first : zeros;
}

/* The pieces of rows are too short and far apart for the hardware to fetch them ahead. */
GRAM_INLINE void prefetch_bytes(const void *start, ptrdiff_t n_bytes)
{
    for (ptrdiff_t at = 0; at < n_bytes; at += CACHE_LINE)
        __builtin_prefetch((const char *)start + at);
    __builtin_prefetch((const char *)start + n_bytes - 1);
}

/* VNNI multiplies unsigned bytes by signed ones. Left panels therefore hold code + 128, which adds
   128 times the right node's total to each sum. */
GRAM_INLINE void interleave_bytes(const int8_t *const *rows, ptrdiff_t count, gram_side side,
                                  uint32_t *restrict words, uint32_t *restrict header)
{
    const int8_t *a = rows[0], *b = rows[1], *c = rows[2], *d = rows[3];
    const uint8_t bias = side == LEFT ? 128 : 0;
    uint8_t *bytes = (uint8_t *)words;
    for (ptrdiff_t node = 0; node < count; node++) {
        bytes[4 * node] = a[node] + bias;
        bytes[4 * node + 1] = b[node] + bias;
        bytes[4 * node + 2] = c[node] + bias;
        bytes[4 * node + 3] = d[node] + bias;
    }
    if (side == RIGHT)
        for (ptrdiff_t node = 0; node < count; node++)
            header[node] -= 128 * (a[node] + b[node] + c[node] + d[node]);
}

/* Winograd's identity adds the product of a node's own two words to each of its sums. */
GRAM_INLINE void interleave_shorts(const int8_t *const *rows, ptrdiff_t count,
                                   uint32_t *restrict upper, uint32_t *restrict lower,
                                   uint32_t *restrict header)
{
    const int8_t *a = rows[0], *b = rows[1], *c = rows[2], *d = rows[3];
    for (ptrdiff_t node = 0; node < count; node++) {
        upper[node] = (uint16_t)a[node] | (uint32_t)(uint16_t)b[node] << 16;
        lower[node] = (uint16_t)c[node] | (uint32_t)(uint16_t)d[node] << 16;
        header[node] -= (int16_t)(a[node] * c[node] + b[node] * d[node]);
    }
}

/* Give each panel its `width` words of one line. */
GRAM_INLINE void deal(const uint32_t *words, ptrdiff_t count, int width, uint32_t *line,
                      ptrdiff_t panel_stride)
{
    for (ptrdiff_t node = 0; node < count; node += width, line += panel_stride)
        memcpy(line, words + node, width * sizeof *words);
}

/* Pack `count` nodes, MAX_BLOCK_NODES at most, into consecutive panels. */
GRAM_INLINE void pack_panels(const gram_slab *slab, ptrdiff_t first, ptrdiff_t count,
                             gram_side side, int width, int step_lines, uint32_t *panels)
{
    const ptrdiff_t stride = panel_words(slab, width);
    uint32_t words[2][MAX_BLOCK_NODES] __attribute__((aligned(CACHE_LINE))) = {{0}};
    uint32_t header[MAX_BLOCK_NODES] __attribute__((aligned(CACHE_LINE))) = {0};
    uint32_t *line = panels + width;
    for (ptrdiff_t row = 0; row < slab->n_rows; row += STEP_ROWS) {
        const int8_t *rows[STEP_ROWS];
        for (int k = 0; k < STEP_ROWS; k++) {
            rows[k] = row_or_zeros(slab, row + k, first);
            prefetch_bytes(row_or_zeros(slab, row + k + PACK_PREFETCH_ROWS, first), count);
        }
        if (step_lines == 1)
            interleave_bytes(rows, count, side, words[0], header);
        else
            interleave_shorts(rows, count, words[0], words[1], header);
        for (int k = 0; k < step_lines; k++, line += width)
            deal(words[k], count, width, line, stride);
    }
    deal(header, count, width, panels, stride);
}

#endif
