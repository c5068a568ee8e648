/* The optimiser's steps: Muon for the blocks' matrices (Jordan et al. 2024), and Adam for the
   rest. An embedding has one second moment, and moves only in the batches that have its token. */
#ifndef OOC_ELM_STEPS_H
#define OOC_ELM_STEPS_H
#include "layers.h"

enum { SHARDS = 4, KNOT_TERMS = 4, USUAL_ROWS = 64 };

typedef struct {
    float square, steps, time;
} history;

/* A batch by token: `tokens[i]` is in `rows[starts[i]:starts[i + 1]]`, with those `weights`.
   Every knot is listed, at its own number. */
typedef struct {
    ptrdiff_t n_tokens;
    int32_t *tokens, *starts, *rows;
    float *weights;
} batch_index;

/* The first `n_knots` embeddings are not learned themselves. Each is a sum of `KNOT_TERMS` ramps,
   which are rows of the wide table from `n_wide` on, and have the histories from `n_tokens` on.
   Number i has the knots and the ramps from `knot_starts[i]` and `ramp_starts[i]`.

   Tokens and ramps belong to `groups`, each with a rate and a decay. With `pulls`, nothing is
   learned: each group gains the loss's derivative in the size of its embeddings. */
typedef struct {
    ptrdiff_t n_tokens, n_knots, n_numbers;
    const int32_t *knot_starts, *ramp_starts, *terms;
    const float *term_weights, *rates, *decays;
    const uint16_t *groups;
    history *histories;
    int32_t *places;
    float *back, *first, *second, *gradients, *inner;
    ptrdiff_t dense_floats;
    float matrix_decay, head_rate;
} optimiser;

/* `time` is the sum of all rates so far, by which decay catches up on the steps it missed. */
typedef struct {
    float rate, time, number;
} step;

INLINED float newest_share(float steps) { return steps < 100 ? 1 / steps : 0.01f; }

static void index_batch(const optimiser *o, const token_rows *from, const int64_t *rows,
                        ptrdiff_t n_rows, batch_index *index)
{
    int32_t *places = o->places, *ends = index->starts + 1;
    ptrdiff_t count = o->n_knots;
    memset(ends, 0, count * sizeof(int32_t));
    for (ptrdiff_t r = 0; r < n_rows; r++) {
        look_ahead(from, rows, r, n_rows);
        if (rows[r] >= 0)
            for (int64_t at = from->indptr[rows[r]]; at < from->indptr[rows[r] + 1]; at++) {
                const int32_t token = from->tokens[at];
                if (places[token] < 0) {
                    index->tokens[count] = token;
                    ends[count] = 0;
                    places[token] = count++;
                }
                ends[places[token]]++;
            }
    }
    for (int32_t i = 0, total = index->starts[0] = 0; i < count; i++) {
        total += ends[i];
        ends[i] = total - ends[i];
    }
    for (ptrdiff_t r = 0; r < n_rows; r++)
        if (rows[r] >= 0)
            for (int64_t at = from->indptr[rows[r]]; at < from->indptr[rows[r] + 1]; at++) {
                const int32_t place = ends[places[from->tokens[at]]]++;
                index->rows[place] = r;
                index->weights[place] = from->weights[at];
            }
    for (ptrdiff_t i = o->n_knots; i < count; i++)
        places[index->tokens[i]] = -1;
    index->n_tokens = count;
}

/* The first n numbers of the gradient of the batch's token i. */
INLINED void gather(const optimiser *o, const batch_index *index, ptrdiff_t i, ptrdiff_t width,
                    ptrdiff_t n, float *restrict sum)
{
    const ptrdiff_t at = index->starts[i], count = index->starts[i + 1] - at;
    sum_rows(n, o->inner, width, INT32_MAX, index->rows + at, index->weights + at, count, sum);
}

/* The square of a number in a usual row's gradient, among the first n of the batch's first rows.
   It is a mean of roots, which a heavy tail hardly raises. */
INLINED float usual_square(const optimiser *o, ptrdiff_t width, ptrdiff_t n)
{
    float mean = 0;
    for (const float *row = o->inner; row < o->inner + USUAL_ROWS * width; row += width) {
        float square = 0;
        for (ptrdiff_t j = 0; j < n; j++)
            square += row[j] * row[j];
        mean += sqrtf(sqrtf(square / n)) / USUAL_ROWS;
    }
    return mean * mean * mean * mean;
}

/* `gradient` is padded with zeros to a multiple of 16. `least` is added to the second moment: by
   its own alone, a token of a few rows would step as far for a small error as for a large one. */
INLINED void step_embedding(const optimiser *o, step now, ptrdiff_t owner, ptrdiff_t n, float least,
                            float *restrict embedding, const float *restrict gradient, double *pulls)
{
    const int group = o->groups[owner];
    if (pulls) {
        for (ptrdiff_t j = 0; j < n; j++)
            pulls[group] += gradient[j] * embedding[j];
        return;
    }
    const float square = dot(n + (-n & 15), gradient, gradient) / n;
    if (square == 0)
        return;
    history *past = o->histories + owner;
    past->square += (square - past->square) * newest_share(++past->steps);
    const float rate = now.rate * o->rates[group] / (sqrtf(past->square + least) + 1e-20f);
    const float keep = expf(o->decays[group] * (past->time - now.time));
    past->time = now.time;
    for (ptrdiff_t j = 0; j < n; j++)
        embedding[j] = embedding[j] * keep - rate * gradient[j];
}

CLONED static void compose_knots(const network *net, const optimiser *o, ptrdiff_t first,
                                 ptrdiff_t last)
{
    const ptrdiff_t w = net->width;
    for (ptrdiff_t knot = first; knot < last; knot++) {
        const float *ramps = net->wide_table + net->n_wide * w, *by = o->term_weights + knot * KNOT_TERMS;
        const int32_t *term = o->terms + knot * KNOT_TERMS;
        EACH(j, w) net->wide_table[knot * w + j] =
            by[0] * ramps[term[0] * w + j] + by[1] * ramps[term[1] * w + j] +
            by[2] * ramps[term[2] * w + j] + by[3] * ramps[term[3] * w + j];
    }
}

/* One of `n_parts` shares of the embeddings. `work` has room for a number's ramps and a row. */
CLONED static void step_embeddings(const network *net, const optimiser *o, step now,
                                   const batch_index *index, int part, int n_parts, float *work,
                                   double *pulls)
{
    const ptrdiff_t w = net->width, n_others = index->n_tokens - o->n_knots;
    for (ptrdiff_t number = part; number < o->n_numbers; number += n_parts) {
        const ptrdiff_t first = o->ramp_starts[number], count = o->ramp_starts[number + 1] - first;
        memset(work + w, 0, count * w * sizeof(float));
        for (ptrdiff_t knot = o->knot_starts[number]; knot < o->knot_starts[number + 1]; knot++) {
            gather(o, index, knot, w, w, work);
            for (ptrdiff_t t = knot * KNOT_TERMS; t < (knot + 1) * KNOT_TERMS; t++)
                if (o->term_weights[t])
                    add_scaled(w, work + (1 + o->terms[t] - first) * w, o->term_weights[t], work);
        }
        for (ptrdiff_t ramp = first; ramp < first + count; ramp++)
            step_embedding(o, now, o->n_tokens + ramp, w, 0, net->wide_table + (net->n_wide + ramp) * w,
                           work + (1 + ramp - first) * w, pulls);
        if (!pulls)
            compose_knots(net, o, o->knot_starts[number], o->knot_starts[number + 1]);
    }
    const float least = 4 * usual_square(o, w, 16);
    for (ptrdiff_t i = o->n_knots + part; i < o->n_knots + n_others; i += n_parts) {
        const ptrdiff_t token = index->tokens[i], narrow = net->narrow;
        if (i + 4 * n_parts < index->n_tokens) {
            PREFETCH(o->histories + index->tokens[i + 4 * n_parts]);
            PREFETCH(o->groups + index->tokens[i + 4 * n_parts]);
        }
        if (token < net->n_wide) {
            gather(o, index, i, w, w, work);
            step_embedding(o, now, token, w, least, net->wide_table + token * w, work, pulls);
        } else {
            gather(o, index, i, w, narrow, work);
            memset(work + narrow, 0, (32 - narrow) * sizeof(float));
            step_embedding(o, now, token, narrow, least,
                           net->narrow_table + (token - net->n_wide) * narrow, work, pulls);
        }
    }
}

/* The shards' gradients are added in their order, so the threads cannot change the result. */
INLINED float *summed_gradient(const optimiser *o, ptrdiff_t at, ptrdiff_t n, float *restrict sum)
{
    const float *g = o->gradients + at;
    const ptrdiff_t apart = o->dense_floats;
    EACH(j, n) sum[j] = g[j] + g[apart + j] + g[2 * apart + j] + g[3 * apart + j];
    return sum;
}

INLINED void transpose(ptrdiff_t m, ptrdiff_t n, const float *restrict from, float *restrict to)
{
    for (ptrdiff_t i = 0; i < m; i += 16)
        for (ptrdiff_t j = 0; j < n; j++)
            for (ptrdiff_t r = i; r < i + 16; r++)
                to[j * m + r] = from[r * n + j];
}

/* Move the (m, width) matrix at `at` along its momentum, made nearly orthogonal by Newton-Schulz
   iterations. Their coefficients are those of Amsel et al. (2025). `work` has 8 width^2 floats. */
CLONED static void step_matrix(const network *net, const optimiser *o, step now, ptrdiff_t at,
                               ptrdiff_t m, float *work)
{
    static const float polynomials[4][3] = {{8.2872f, -23.5959f, 17.3004f},
                                            {4.1071f, -2.9478f, 0.5448f},
                                            {3.9487f, -2.9089f, 0.5518f},
                                            {3.3184f, -2.4885f, 0.51f}};
    const ptrdiff_t w = net->width, n = m * w;
    float *x = summed_gradient(o, at, n, work), *next = x + n, *gram = next + n;
    float *factor = gram + w * w, *packed = factor + w * w, *first = o->first + at;
    EACH(j, n) x[j] += 0.9f * (first[j] = 0.9f * first[j] + x[j]);
    const float scale = 1 / (sqrtf(dot(n, x, x)) + 1e-20f);
    EACH(j, n) x[j] *= scale;
    for (int round = 0; round < 4; round++) {
        /* Each polynomial explodes just beyond its range, where rounding can carry a singular
           value. So each takes its argument with a margin. */
        const float *q = polynomials[round], s = 1 / 1.03f;
        const float p[3] = {q[0] * s, q[1] * s * s * s, q[2] * s * s * s * s * s};
        net->multiply(w, w, m, x, x, gram, TRANSPOSED, packed);
        net->multiply(w, w, w, gram, gram, factor, 0, packed);
        EACH(j, w * w) factor[j] = p[1] * gram[j] + p[2] * factor[j];
        EACH(j, n) next[j] = p[0] * x[j];
        net->multiply(m, w, w, x, factor, next, ADD, packed);
        float *spent = x;
        x = next, next = spent;
    }
    const float keep = 1 - o->matrix_decay * now.rate, rate = now.rate * sqrtf((float)m / w);
    EACH(j, n) o->back[at + j] = o->back[at + j] * keep - rate * x[j];
    transpose(m, w, o->back + at, net->dense + at);
}

INLINED void step_plainly(const optimiser *o, step now, ptrdiff_t at, ptrdiff_t n, float rate,
                          float *restrict values, float *work)
{
    const float *gradient = summed_gradient(o, at, n, work), share = newest_share(now.number);
    float *first = o->first + at, *second = o->second + at;
    EACH(j, n) {
        first[j] += 0.1f * (gradient[j] - first[j]);
        second[j] += share * (gradient[j] * gradient[j] - second[j]);
        values[j] -= rate * first[j] / (sqrtf(second[j]) + 1e-10f);
    }
}

CLONED static void step_biases_and_head(const network *net, const optimiser *o, step now,
                                        float *work)
{
    const ptrdiff_t w = net->width, k = net->outputs, head = net->depth * block_floats(net);
    const float rate = now.rate * o->head_rate;
    for (ptrdiff_t at = 3 * w * w; at < head; at += block_floats(net))
        step_plainly(o, now, at, 2 * w, 2 * rate, net->dense + at, work);
    step_plainly(o, now, head + w * k, k, 2 * rate, net->dense + head + w * k, work);
    step_plainly(o, now, head, w * k, rate, o->back + head, work);
    transpose(k, w, o->back + head, net->dense + head);
}

#endif
