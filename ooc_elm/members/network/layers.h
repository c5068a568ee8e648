/* A tile of rows through the network and back: a sum of embeddings, residual blocks of gated
   ReLUs, and a linear head. `dense` has each block's up (w, 2w), down (w, w) and bias (2w), and
   then the head (w, outputs) and its bias. The width and the outputs are multiples of 32. */
#ifndef OOC_ELM_LAYERS_H
#define OOC_ELM_LAYERS_H
#include <math.h>
#include <string.h>

#include "clones.h"
#include "products.h"

#ifdef __GNUC__
#define INLINED static inline __attribute__((always_inline))
#define PREFETCH(address) __builtin_prefetch(address)
typedef float lanes __attribute__((vector_size(32), aligned(4), may_alias));
#else
#define INLINED static inline
#define PREFETCH(address)
#define restrict __restrict
typedef float lanes;
#endif
enum { LANE_FLOATS = sizeof(lanes) / sizeof(float) };
#define NORM_FLOOR 0.1f

/* Tokens from `n_wide` on have only the first `narrow` numbers of an embedding. */
typedef struct {
    ptrdiff_t width, depth, outputs, narrow, n_wide;
    float *wide_table, *narrow_table, *dense;
    product_function multiply;
} network;

typedef struct {
    const int64_t *indptr;
    const int32_t *tokens;
    const float *weights;
} token_rows;

/* A tile's `work` has these floats for each row and block, then `width` a row, then `packed`. */
INLINED ptrdiff_t kept_floats(const network *net) { return 4 * net->width + 16; }
INLINED ptrdiff_t block_floats(const network *net) { return (3 * net->width + 2) * net->width; }

/* n is a multiple of 16. Separate lanes let it be vectorised without reordering any sum. */
INLINED float dot(ptrdiff_t n, const float *a, const float *b)
{
#if defined(__GNUC__)
    lanes low = {0}, high = {0};
    for (ptrdiff_t j = 0; j < n; j += 16) {
        low += *(const lanes *)(a + j) * *(const lanes *)(b + j);
        high += *(const lanes *)(a + j + 8) * *(const lanes *)(b + j + 8);
    }
    low += high;
    return ((low[0] + low[4]) + (low[1] + low[5])) + ((low[2] + low[6]) + (low[3] + low[7]));
#else
    float sum = 0;
    for (ptrdiff_t j = 0; j < n; j++)
        sum += a[j] * b[j];
    return sum;
#endif
}

/* Loops over a width go in runs of 16, so that they compile to whole vectors with no remainder. */
#define EACH(j, n) \
    for (ptrdiff_t run_ = 0; run_ < (n); run_ += 16) \
        _Pragma("GCC ivdep") _Pragma("GCC unroll 1") for (ptrdiff_t j = run_; j < run_ + 16; j++)

INLINED void add_scaled(ptrdiff_t n, float *restrict sum, float factor, const float *restrict part)
{
    EACH(j, n) sum[j] += factor * part[j];
}

/* `sum` becomes the first n columns of some rows of a table, weighted and added up. Rows from
   `height` on are passed over. n is a constant, so that the sums stay in registers. */
INLINED void sum_columns(const int n, const float *table, ptrdiff_t stride, ptrdiff_t height,
                         const int32_t *rows, const float *weights, ptrdiff_t count, float *sum)
{
    lanes sums[96 / LANE_FLOATS] = {0};
    for (ptrdiff_t at = 0; at < count; at++)
        if (rows[at] < height) {
            const lanes *row = (const lanes *)(table + rows[at] * stride);
            _Pragma("GCC unroll 12") for (int j = 0; j < n / LANE_FLOATS; j++)
                sums[j] += weights[at] * row[j];
        }
    _Pragma("GCC unroll 12") for (int j = 0; j < n / LANE_FLOATS; j++)
        ((lanes *)sum)[j] = sums[j];
}

/* The same for any n, which is rounded up to a multiple of 32. */
INLINED void sum_rows(ptrdiff_t n, const float *table, ptrdiff_t stride, ptrdiff_t height,
                      const int32_t *rows, const float *weights, ptrdiff_t count, float *sum)
{
    ptrdiff_t j = 0;
    for (; j + 96 <= n; j += 96)
        sum_columns(96, table + j, stride, height, rows, weights, count, sum + j);
    for (; j + 64 <= n; j += 64)
        sum_columns(64, table + j, stride, height, rows, weights, count, sum + j);
    if (j < n)
        sum_columns(32, table + j, stride, height, rows, weights, count, sum + j);
}

/* Start to load what rows a little after row r will need. */
INLINED void look_ahead(const token_rows *from, const int64_t *rows, ptrdiff_t r, ptrdiff_t n_rows)
{
    if (r + 16 < n_rows && rows[r + 16] >= 0)
        PREFETCH(from->indptr + rows[r + 16]);
    if (r + 8 < n_rows && rows[r + 8] >= 0)
        for (int line = 0; line < 48; line += 16) {
            PREFETCH(from->tokens + from->indptr[rows[r + 8]] + line);
            PREFETCH(from->weights + from->indptr[rows[r + 8]] + line);
        }
}

/* `rows` numbers the rows to take; a negative number stands for an empty row. */
CLONED static void embed(const network *net, const token_rows *from, const int64_t *rows,
                         ptrdiff_t n_rows, float *hidden)
{
    const ptrdiff_t w = net->width, narrow = net->narrow;
    for (ptrdiff_t r = 0; r < n_rows; r++, hidden += w) {
        look_ahead(from, rows, r, n_rows);
        const int64_t first = rows[r] < 0 ? 0 : from->indptr[rows[r]];
        const int64_t count = rows[r] < 0 ? 0 : from->indptr[rows[r] + 1] - first;
        const int32_t *tokens = from->tokens + first;
        const float *weights = from->weights + first;
        sum_rows(w, net->wide_table, w, net->n_wide, tokens, weights, count, hidden);
        for (ptrdiff_t at = 0; narrow && at < count; at++)
            if (tokens[at] >= net->n_wide)
                for (ptrdiff_t j = 0; j < narrow; j++)
                    hidden[j] +=
                        weights[at] * net->narrow_table[(tokens[at] - net->n_wide) * narrow + j];
    }
}

CLONED static void forward(const network *net, ptrdiff_t n_rows, float *hidden, float *raw,
                           float *work)
{
    const ptrdiff_t w = net->width, k = net->outputs;
    float *packed = work + n_rows * (net->depth * kept_floats(net) + w);
    const float *up = net->dense;
    for (ptrdiff_t block = 0; block < net->depth; block++, up += block_floats(net)) {
        const float *down = up + 2 * w * w, *bias = down + w * w;
        float *x = work + block * n_rows * kept_floats(net), *z = x + n_rows * w;
        float *u = z + 2 * n_rows * w, *scales = u + n_rows * w;
        for (ptrdiff_t r = 0; r < n_rows; r++)
            scales[r] = 1 / sqrtf(dot(w, hidden + r * w, hidden + r * w) / w + NORM_FLOOR);
        for (ptrdiff_t r = 0; r < n_rows; r++)
            EACH(j, w) x[r * w + j] = hidden[r * w + j] * scales[r];
        net->multiply(n_rows, 2 * w, w, x, up, z, 0, packed);
        for (ptrdiff_t r = 0; r < n_rows; r++)
            EACH(j, w) {
                const float gate = z[2 * r * w + j] + bias[j];
                u[r * w + j] = (gate > 0 ? gate : 0) * (z[(2 * r + 1) * w + j] + bias[w + j]);
            }
        net->multiply(n_rows, w, w, u, down, hidden, ADD, packed);
    }
    if (!raw)
        return;
    for (ptrdiff_t r = 0; r < n_rows; r++)
        memcpy(raw + r * k, up + w * k, k * sizeof(float));
    net->multiply(n_rows, k, w, hidden, up, raw, ADD, packed);
}

/* From the loss's gradient in `raw`, write the `gradient` of `dense`, and write
   that of the embeddings' sum to `inner`. `back` and `gradient` hold each matrix transposed. */
CLONED static void backward(const network *net, const float *back, ptrdiff_t n_rows,
                            const float *hidden, const float *raw, float *work, float *gradient,
                            float *inner)
{
    const ptrdiff_t w = net->width, k = net->outputs;
    float *spare = work + n_rows * net->depth * kept_floats(net), *packed = spare + n_rows * w;
    ptrdiff_t at = net->depth * block_floats(net);
    net->multiply(k, w, n_rows, raw, hidden, gradient + at, TRANSPOSED, packed);
    memset(gradient + at + w * k, 0, k * sizeof(float));
    for (ptrdiff_t r = 0; r < n_rows; r++)
        add_scaled(k, gradient + at + w * k, 1, raw + r * k);
    net->multiply(n_rows, w, k, raw, back + at, inner, 0, packed);
    for (ptrdiff_t block = net->depth - 1; block >= 0; block--) {
        at -= block_floats(net);
        const float *bias = net->dense + at + 3 * w * w;
        float *x = work + block * n_rows * kept_floats(net), *z = x + n_rows * w;
        float *u = z + 2 * n_rows * w, *scales = u + n_rows * w;
        float *to_bias = gradient + at + 3 * w * w;
        net->multiply(w, w, n_rows, inner, u, gradient + at + 2 * w * w, TRANSPOSED, packed);
        net->multiply(n_rows, w, w, inner, back + at + 2 * w * w, spare, 0, packed);
        memset(to_bias, 0, 2 * w * sizeof(float));
        for (ptrdiff_t r = 0; r < n_rows; r++)
            EACH(j, w) {
                const float gate = z[2 * r * w + j] + bias[j], coming = spare[r * w + j];
                const float value = z[(2 * r + 1) * w + j] + bias[w + j];
                const float passed = gate > 0 ? coming : 0;
                to_bias[j] += z[2 * r * w + j] = passed * value;
                to_bias[w + j] += z[(2 * r + 1) * w + j] = passed * gate;
            }
        net->multiply(2 * w, w, n_rows, z, x, gradient + at, TRANSPOSED, packed);
        net->multiply(n_rows, w, 2 * w, z, back + at, spare, 0, packed);
        for (ptrdiff_t r = 0; r < n_rows; r++) {
            const float along = dot(w, spare + r * w, x + r * w) / w;
            EACH(j, w) inner[r * w + j] += (spare[r * w + j] - along * x[r * w + j]) * scales[r];
        }
    }
}

#endif
