/* The fused float32 activation: scale, activate, shift and round in one sweep of memory.
   The loops are plain C without branches, for the compiler to vectorise. */
#ifndef OOC_ELM_ACTIVATE_H
#define OOC_ELM_ACTIVATE_H
#include <float.h>
#include <math.h>
#include <stddef.h>
#include <string.h>

#include "clones.h"

/* A helper that was not inlined would miss its caller's instruction set. */
#ifdef __GNUC__
#define INLINED static inline __attribute__((always_inline))
#else
#define INLINED static __inline
#endif

/* Working in place is safe, but a compiler's own test for overlap would choose scalar code. */
#if defined(__clang__)
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#elif defined(__GNUC__)
#define INDEPENDENT _Pragma("GCC ivdep")
#elif defined(_MSC_VER)
#define INDEPENDENT __pragma(loop(ivdep))
#else
#define INDEPENDENT
#endif

/* In the order of FUNCTIONS in _activate.pyx. */
typedef enum { IDENTITY, SIGMOID, TANH, RELU, HARDLIMIT, DECAY, ROOT_DECAY } activation;

/* A compiler may fuse multiplications and additions differently in a vector loop and in its scalar
   remainder. Rows are padded to whole groups, so that every value takes the same path. */
enum { GROUP = 64, STRIP = 16 * GROUP };

typedef struct {
    activation function;
    ptrdiff_t n_rows, n_nodes;
    const float *products, *scale, *offset, *shift;
    const float *row_terms, *row_scale; /* both NULL if there is no term for the row */
    const float *inverse_step;          /* NULL for float32 output */
    char *out;
    ptrdiff_t out_stride_bytes;
} activation_job;

/* Adding this rounds a small float to an integer, and leaves that in the low bits of the sum. */
#define ROUNDER 12582912.0f
#define LOG2_E 1.44269504f

INLINED uint32_t float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

INLINED float bits_float(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Clip to [-limit, limit]; NaN goes to the end that its sign names. Compilers vectorise these two
   integer minima in half the instructions that they spend on comparing floats. */
INLINED float clipped(float value, float limit)
{
    const int32_t highest = (int32_t)float_bits(limit), bits = (int32_t)float_bits(value);
    const uint32_t lowest = float_bits(-limit), below = bits < highest ? bits : highest;
    return bits_float(below < lowest ? below : lowest);
}

typedef struct {
    float top, bottom;
} fraction;

/* 2^(rate u) for |rate u| < 126. The sigmoid and tanh divide anyway, so a rational approximation
   costs them less than a polynomial. */
INLINED fraction power_of_two(float rate, float u)
{
    const float rounded = rate * u + (ROUNDER + 127), r = rate * u - (rounded - (ROUNDER + 127));
    const float even = 1 + 0.0480341612f * (r * r);
    const float odd = r * (0.34657359f + 0.00277136202f * (r * r));
    const fraction power = {bits_float(float_bits(rounded) << 23) * (even + odd), even - odd};
    return power;
}

INLINED float keeping_nan(float u, float result)
{
    return bits_float(float_bits(result) | -(uint32_t)(u != u));
}

/* exp(x) for x <= 0, as 2^k exp(r) with |r| <= log(2) / 2. Results below 1e-18 become 0, since
   their squares would be denormal, which slows BLAS. */
INLINED float exp_of_negative(float x)
{
    const float cutoff = -41.4f;
    const float log_2_high = 0.693145752f, log_2_low = 1.42860677e-6f; /* k * high is exact */
    const float rounded = x * LOG2_E + (ROUNDER + 127), k = rounded - (ROUNDER + 127);
    const float r = x - k * log_2_high - k * log_2_low;
    float series = 0.00138145743f; /* fitted for the least worst relative error */
    series = series * r + 0.00836873986f;
    series = series * r + 0.041668389f;
    series = series * r + 0.166665211f;
    series = series * r + 0.49999994f;
    series = series * r + 1;
    series = series * r + 1;
    return x < cutoff ? 0 : series * bits_float(float_bits(rounded) << 23);
}

INLINED float activated(activation function, float u)
{
    fraction e;
    switch (function) {
    case SIGMOID:
        e = power_of_two(-LOG2_E, clipped(u, 41));
        return keeping_nan(u, e.bottom / (e.bottom + e.top));
    case TANH:
        e = power_of_two(2 * LOG2_E, clipped(u, 20));
        return keeping_nan(u, (e.top - e.bottom) / (e.top + e.bottom));
    case RELU:
        return u < 0 ? 0 : u;
    case HARDLIMIT:
        return u >= 0 ? 1 : u < 0 ? 0 : u;
    case DECAY:
        return exp_of_negative(u > 0 ? 0 : u);
    case ROOT_DECAY:
        return exp_of_negative(-sqrtf(u > 0 ? 0 : -u));
    default:
        return u;
    }
}

/* The constants of a strip of nodes, padded with zeros. */
typedef struct {
    float scale[STRIP], offset[STRIP], row_scale[STRIP], shift[STRIP], inverse_step[STRIP];
} node_strip;

INLINED void copy_padded(float *padded, const float *values, ptrdiff_t first, ptrdiff_t count)
{
    memset(padded, 0, (count < GROUP ? GROUP : count) * sizeof(float));
    if (values)
        memcpy(padded, values + first, count * sizeof(float));
}

INLINED void activate_row(activation function, const node_strip *nodes, const float *products,
                          float row_term, ptrdiff_t count, float *out)
{
    INDEPENDENT for (ptrdiff_t j = 0; j < count; j++) {
        const float u =
            products[j] * nodes->scale[j] + nodes->offset[j] + row_term * nodes->row_scale[j];
        const float value = activated(function, u) - nodes->shift[j];
        out[j] = fabsf(value) < FLT_MIN ? 0 : value;
    }
}

INLINED void round_row(const float *values, const float *inverse_step, ptrdiff_t count, int8_t *out)
{
    INDEPENDENT for (ptrdiff_t j = 0; j < count; j++)
        out[j] = (int8_t)float_bits(clipped(values[j] * inverse_step[j], 127) + ROUNDER);
}

/* Activate `count` columns of every row: whole groups up to a STRIP, or less than one group. */
INLINED void activate_strip(const activation_job *job, activation function,
                            const node_strip *nodes, ptrdiff_t first, ptrdiff_t count)
{
    const ptrdiff_t padded_count = (count + GROUP - 1) / GROUP * GROUP;
    const int is_direct = count >= GROUP && !job->inverse_step;
    float padded_products[GROUP] = {0}, values[STRIP];
    for (ptrdiff_t i = 0; i < job->n_rows; i++) {
        const float *products = job->products + i * job->n_nodes + first;
        const float row_term = job->row_terms ? job->row_terms[i] : 0;
        char *out = job->out + i * job->out_stride_bytes;
        if (count < GROUP)
            products = memcpy(padded_products, products, count * sizeof(float));
        activate_row(function, nodes, products, row_term, padded_count,
                     is_direct ? (float *)out + first : values);
        if (job->inverse_step)
            round_row(values, nodes->inverse_step, count, (int8_t *)out + first);
        else if (!is_direct)
            memcpy((float *)out + first, values, count * sizeof(float));
    }
}

CLONED static void activate_all(const activation_job *job)
{
    node_strip nodes;
    ptrdiff_t count;
    for (ptrdiff_t first = 0; first < job->n_nodes; first += count) {
        count = job->n_nodes - first;
        if (count > GROUP)
            count = count > STRIP ? STRIP : count / GROUP * GROUP;
        copy_padded(nodes.scale, job->scale, first, count);
        copy_padded(nodes.offset, job->offset, first, count);
        copy_padded(nodes.row_scale, job->row_scale, first, count);
        copy_padded(nodes.shift, job->shift, first, count);
        copy_padded(nodes.inverse_step, job->inverse_step, first, count);
        /* Naming the function gives each one a loop of its own. */
        switch (job->function) {
        case IDENTITY: activate_strip(job, IDENTITY, &nodes, first, count); break;
        case SIGMOID: activate_strip(job, SIGMOID, &nodes, first, count); break;
        case TANH: activate_strip(job, TANH, &nodes, first, count); break;
        case RELU: activate_strip(job, RELU, &nodes, first, count); break;
        case HARDLIMIT: activate_strip(job, HARDLIMIT, &nodes, first, count); break;
        case DECAY: activate_strip(job, DECAY, &nodes, first, count); break;
        case ROOT_DECAY: activate_strip(job, ROOT_DECAY, &nodes, first, count); break;
        }
    }
}

#endif
