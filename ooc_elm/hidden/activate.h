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

/* In the order of FUNCTIONS in _activate.pyx. */
typedef enum { IDENTITY, SIGMOID, TANH, RELU, HARDLIMIT, DECAY } activation;

/* A compiler may fuse multiplications and additions differently in a vector loop and in its scalar
   remainder. Rows are padded to whole groups, so that every value takes the same path. */
enum { GROUP = 32, STRIP = 32 * GROUP };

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

INLINED uint32_t float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* exp(x) for x <= 0, as 2^k exp(r) with |r| <= log(2) / 2. Results below 1e-18 become 0, since
   their squares would be denormal, which slows BLAS. */
INLINED float exp_of_negative(float x)
{
    const float cutoff = -41.4f, log2_e = 1.44269504f;
    const float log_2_high = 0.693145752f, log_2_low = 1.42860677e-6f; /* k * high is exact */
    const float rounded = x * log2_e + (ROUNDER + 127), k = rounded - (ROUNDER + 127);
    const float r = x - k * log_2_high - k * log_2_low;
    const uint32_t power_bits = x < cutoff ? 0 : float_bits(rounded) << 23;
    float power, series = 0.00138145743f; /* fitted for the least worst relative error */
    memcpy(&power, &power_bits, sizeof power);
    series = series * r + 0.00836873986f;
    series = series * r + 0.041668389f;
    series = series * r + 0.166665211f;
    series = series * r + 0.49999994f;
    series = series * r + 1;
    series = series * r + 1;
    return x < cutoff ? 0 : series * power;
}

/* Each comparison is false for NaN, which therefore passes through. */
INLINED float activated(activation function, float u)
{
    float small;
    switch (function) {
    case SIGMOID:
        small = exp_of_negative(-fabsf(u));
        return (u >= 0 ? 1 : small) / (1 + small);
    case TANH:
        small = exp_of_negative(-2 * fabsf(u));
        return copysignf((1 - small) / (1 + small), u);
    case RELU:
        return u < 0 ? 0 : u;
    case HARDLIMIT:
        return u >= 0 ? 1 : u < 0 ? 0 : u;
    case DECAY:
        return exp_of_negative(u > 0 ? 0 : u);
    default:
        return u;
    }
}

INLINED void store_floats(const float *values, const float *shift, ptrdiff_t count, float *out)
{
    for (ptrdiff_t j = 0; j < count; j++) {
        const float shifted = values[j] - shift[j];
        out[j] = fabsf(shifted) < FLT_MIN ? 0 : shifted;
    }
}

/* NaN fails the first comparison and becomes -127. */
INLINED void store_codes(const float *values, const float *shift, const float *inverse_step,
                         ptrdiff_t count, int8_t *__restrict out)
{
    for (ptrdiff_t j = 0; j < count; j++) {
        float level = (values[j] - shift[j]) * inverse_step[j];
        level = level > -127 ? level : -127;
        level = level < 127 ? level : 127;
        out[j] = (int8_t)float_bits(level + ROUNDER);
    }
}

/* Activate `count` columns of every row: whole groups up to a STRIP, or less than one group. */
INLINED void activate_strip(const activation_job *job, activation function, ptrdiff_t first,
                            ptrdiff_t count)
{
    const ptrdiff_t padded_count = (count + GROUP - 1) / GROUP * GROUP;
    float scale[STRIP] = {0}, offset[STRIP] = {0}, row_scale[STRIP] = {0};
    float padded[GROUP] = {0}, values[STRIP];
    memcpy(scale, job->scale + first, count * sizeof(float));
    memcpy(offset, job->offset + first, count * sizeof(float));
    if (job->row_scale)
        memcpy(row_scale, job->row_scale + first, count * sizeof(float));

    for (ptrdiff_t i = 0; i < job->n_rows; i++) {
        const float *products = job->products + i * job->n_nodes + first;
        const float row_term = job->row_terms ? job->row_terms[i] : 0;
        char *out = job->out + i * job->out_stride_bytes;
        if (count < GROUP)
            products = (const float *)memcpy(padded, products, count * sizeof(float));
        for (ptrdiff_t j = 0; j < padded_count; j++)
            values[j] =
                activated(function, products[j] * scale[j] + offset[j] + row_term * row_scale[j]);
        if (job->inverse_step)
            store_codes(values, job->shift + first, job->inverse_step + first, count,
                        (int8_t *)out + first);
        else
            store_floats(values, job->shift + first, count, (float *)out + first);
    }
}

CLONED static void activate_all(const activation_job *job)
{
    ptrdiff_t count;
    for (ptrdiff_t first = 0; first < job->n_nodes; first += count) {
        count = job->n_nodes - first;
        if (count > GROUP)
            count = count > STRIP ? STRIP : count / GROUP * GROUP;
        /* Naming the function gives each one a loop of its own. */
        switch (job->function) {
        case IDENTITY: activate_strip(job, IDENTITY, first, count); break;
        case SIGMOID: activate_strip(job, SIGMOID, first, count); break;
        case TANH: activate_strip(job, TANH, first, count); break;
        case RELU: activate_strip(job, RELU, first, count); break;
        case HARDLIMIT: activate_strip(job, HARDLIMIT, first, count); break;
        case DECAY: activate_strip(job, DECAY, first, count); break;
        }
    }
}

#endif
