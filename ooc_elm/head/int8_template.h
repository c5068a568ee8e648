/* The blocked triangular product, included once a kernel with these defined:

   KERNEL(name)    the name with the kernel's suffix
   TARGET          the attribute that enables its instructions
   LANES           32-bit lanes in a vector
   TILE_VECTORS    height, in vectors, of the tile of `out` that is summed in registers
   TILE_WIDTH      its width, in columns
   BLOCK_NODES     nodes packed at once; a multiple of the tile's height and of its width
   STEP_LINES      lines that four rows of codes take in a panel (see int8_pack.h)
   ADD_PRODUCTS    sums + the dot products, lane by lane, of a step's left and right vectors

   The loops nest as in a BLAS. A strip of right panels (columns of `out`) stays in the last-level
   cache, a block of left panels (rows of `out`) in level 2, and two panels give a tile. */
#include "int8_pack.h"

#define TILE_HEIGHT (TILE_VECTORS * LANES)
#define SLAB_LINES 256
#define SLAB_ROWS (SLAB_LINES / STEP_LINES * STEP_ROWS)
#define RUN_LINES 16
#define PREFETCH_LINES 8
#define BLOCK_WORDS (BLOCK_NODES * (1 + SLAB_LINES))
#define STRIP_NODES (((GRAM_WORK_BYTES - CACHE_LINE) / (4 * BLOCK_WORDS) - 1) * BLOCK_NODES)
#define VECTOR KERNEL(vector)
#define LOAD(words) ((VECTOR)((const KERNEL(stored) *)(words))[0])
#define UNROLLED _Pragma("GCC unroll 8")
#define NOT_UNROLLED _Pragma("GCC unroll 1")

_Static_assert(BLOCK_NODES % TILE_HEIGHT == 0 && BLOCK_NODES % TILE_WIDTH == 0, "whole panels");
_Static_assert(BLOCK_NODES <= MAX_BLOCK_NODES && STRIP_NODES > 0, "blocks fit their buffers");
_Static_assert(TILE_HEIGHT + TILE_WIDTH <= 64, "tiles end within 64 entries of the diagonal");

typedef int32_t VECTOR __attribute__((vector_size(4 * LANES)));
typedef uint32_t KERNEL(stored) __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

/* Add the products of one step, which is four rows of codes, to a tile's sums. */
GRAM_INLINE TARGET void KERNEL(add_step)(const uint32_t *left, const uint32_t *right,
                                         VECTOR sums[TILE_WIDTH][TILE_VECTORS])
{
    VECTOR lefts[TILE_VECTORS][STEP_LINES], rights[STEP_LINES];
    UNROLLED for (int at = 0; at < STEP_LINES * TILE_HEIGHT; at += CACHE_LINE / 4)
        __builtin_prefetch(left + PREFETCH_LINES * TILE_HEIGHT + at);
    UNROLLED for (int v = 0; v < TILE_VECTORS; v++)
        UNROLLED for (int k = 0; k < STEP_LINES; k++)
            lefts[v][k] = LOAD(left + k * TILE_HEIGHT + v * LANES);
    UNROLLED for (int j = 0; j < TILE_WIDTH; j++) {
        UNROLLED for (int k = 0; k < STEP_LINES; k++)
            rights[k] = (VECTOR){0} + (int32_t)right[k * TILE_WIDTH + j];
        UNROLLED for (int v = 0; v < TILE_VECTORS; v++)
            sums[j][v] = (VECTOR)ADD_PRODUCTS(sums[j][v], lefts[v], rights);
    }
}

/* Add the product of two panels to a whole tile. Not inlined: it needs every register. */
static TARGET __attribute__((noinline)) void
KERNEL(add_tile)(const uint32_t *left, const uint32_t *right, ptrdiff_t n_lines, uint32_t *tile,
                 ptrdiff_t tile_stride)
{
    const ptrdiff_t next_panel = (1 + n_lines) * TILE_WIDTH;
    const uint32_t *end = right + next_panel;
    VECTOR sums[TILE_WIDTH][TILE_VECTORS];
    UNROLLED for (int j = 0; j < TILE_WIDTH; j++)
        UNROLLED for (int v = 0; v < TILE_VECTORS; v++)
            sums[j][v] = LOAD(left + v * LANES) + (int32_t)right[j];
    left += TILE_HEIGHT;
    right += TILE_WIDTH;

    /* The tile comes from main memory. It is fetched a column at a time between runs of steps,
       since all at once it would take the buffers through which the panels arrive. */
    ptrdiff_t column = 0;
    do {
        const uint32_t *pause = end;
        prefetch_bytes(tile + column * tile_stride, 4 * TILE_HEIGHT);
        if (++column < TILE_WIDTH)
            pause = right + smaller(RUN_LINES * TILE_WIDTH, end - right);
        NOT_UNROLLED do {
            __builtin_prefetch(right + next_panel, 0, 2);
            KERNEL(add_step)(left, right, sums);
            left += STEP_LINES * TILE_HEIGHT;
            right += STEP_LINES * TILE_WIDTH;
        } while (right != pause);
    } while (right != end);

    UNROLLED for (int j = 0; j < TILE_WIDTH; j++)
        UNROLLED for (int v = 0; v < TILE_VECTORS; v++)
            ((KERNEL(stored) *)(tile + j * tile_stride))[v] += (KERNEL(stored))sums[j][v];
}

/* The same for a tile cut short by the end of the matrix or of the caller's columns. */
static TARGET void KERNEL(add_edge)(const uint32_t *left, const uint32_t *right, ptrdiff_t n_lines,
                                    uint32_t *tile, ptrdiff_t tile_stride, ptrdiff_t height,
                                    ptrdiff_t width)
{
    uint32_t whole[TILE_WIDTH * TILE_HEIGHT] = {0};
    KERNEL(add_tile)(left, right, n_lines, whole, TILE_HEIGHT);
    for (ptrdiff_t j = 0; j < width; j++)
        for (ptrdiff_t i = 0; i < height; i++)
            tile[j * tile_stride + i] += whole[j * TILE_HEIGHT + i];
}

/* Add the tiles of out[top:bottom, first:last] that reach the upper triangle. */
static TARGET void KERNEL(add_block)(const gram_slab *slab, const uint32_t *block,
                                     const uint32_t *right, ptrdiff_t top, ptrdiff_t bottom,
                                     ptrdiff_t first, ptrdiff_t last, uint32_t *out)
{
    for (ptrdiff_t j = first; j < last; j += TILE_WIDTH) {
        const ptrdiff_t width = smaller(TILE_WIDTH, last - j);
        const uint32_t *left = block;
        for (ptrdiff_t i = top; i < smaller(bottom, j + width); i += TILE_HEIGHT) {
            const ptrdiff_t height = smaller(TILE_HEIGHT, bottom - i);
            uint32_t *tile = out + j * slab->n_nodes + i;
            if (height == TILE_HEIGHT && width == TILE_WIDTH)
                KERNEL(add_tile)(left, right, slab->n_lines, tile, slab->n_nodes);
            else
                KERNEL(add_edge)(left, right, slab->n_lines, tile, slab->n_nodes, height, width);
            left += panel_words(slab, TILE_HEIGHT);
        }
        right += panel_words(slab, TILE_WIDTH);
    }
}

/* Add one slab's products to columns [first, last), STRIP_NODES of them at most. */
static TARGET void KERNEL(add_strip)(const gram_slab *slab, ptrdiff_t first, ptrdiff_t last,
                                     uint32_t *out, uint32_t *work)
{
    uint32_t *block = work, *strip = work + BLOCK_WORDS;
    for (ptrdiff_t j = first; j < last; j += BLOCK_NODES)
        pack_panels(slab, j, smaller(BLOCK_NODES, last - j), RIGHT, TILE_WIDTH, STEP_LINES,
                    strip + panel_words(slab, j - first));
    for (ptrdiff_t top = 0; top < last; top += BLOCK_NODES) {
        const ptrdiff_t bottom = smaller(top + BLOCK_NODES, last);
        pack_panels(slab, top, bottom - top, LEFT, TILE_HEIGHT, STEP_LINES, block);
        KERNEL(add_block)(slab, block, strip, top, bottom, first, last, out);
    }
}

static void KERNEL(add_gram)(const gram_job *job)
{
    uint32_t *work = (uint32_t *)((char *)job->work + -(uintptr_t)job->work % CACHE_LINE);
    for (ptrdiff_t row = 0; row < job->n_rows; row += SLAB_ROWS) {
        const ptrdiff_t n_rows = smaller(SLAB_ROWS, job->n_rows - row);
        const gram_slab slab = {job->codes + row * job->n_nodes, n_rows, job->n_nodes,
                                (n_rows + STEP_ROWS - 1) / STEP_ROWS * STEP_LINES};
        for (ptrdiff_t first = job->first; first < job->last; first += STRIP_NODES)
            KERNEL(add_strip)(&slab, first, smaller(first + STRIP_NODES, job->last),
                              (uint32_t *)job->out, work);
    }
}

#undef KERNEL
#undef TARGET
#undef LANES
#undef TILE_VECTORS
#undef TILE_WIDTH
#undef BLOCK_NODES
#undef STEP_LINES
#undef ADD_PRODUCTS
