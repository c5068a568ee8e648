/* The linear member's loops. They work on a panel: the weights of a few outputs, with one row a
   feature and the intercept last. A wide panel's row is one cache line. */
#include <math.h>
#include <stddef.h>

#include "../../hidden/activate.h"
#include "clones.h"

enum { WIDE = 16, AHEAD = 32, STRIP_LANES = 64 };

/* In the order of LOSSES in options.py. */
typedef enum { SQUARED, HINGE, LOGISTIC } loss_kind;

typedef struct {
    ptrdiff_t n_rows, n_features;
    const int32_t *indptr, *slots, *label_ptr, *columns;
    const float *values;
    const double *goals, *weights;
    const int8_t *folds;
    int left_out, first_column;
    loss_kind loss;
    double *totals; /* as in `Sweep` of descent.py */
} sweep_job;

/* Lanes are independent, and these loops vectorise only if they are not unrolled first. */
#if defined(__clang__)
#define EACH_LANE(n) _Pragma("clang loop vectorize(assume_safety)") for (int j = 0; j < (n); j++)
#elif defined(__GNUC__)
#define EACH_LANE(n) _Pragma("GCC ivdep") _Pragma("GCC unroll 1") for (int j = 0; j < (n); j++)
#else
#define EACH_LANE(n) for (int j = 0; j < (n); j++)
#endif

/* out += x * row. Left to itself, GCC fuses the loops over features into scalar code. */
#define add_row_narrow(out, x, row) (*(out) += (x) * *(row))
#ifdef __GNUC__
typedef float wide_row __attribute__((vector_size(4 * WIDE), aligned(4), may_alias));
#define add_row_wide(out, x, row) (*(wide_row *)(out) += (x) * *(const wide_row *)(row))
#define prefetch_row(row) __builtin_prefetch(row, 0, 2)
#else
#define prefetch_row(row) ((void)0)
#define add_row_wide(out, x, row) EACH_LANE(WIDE)(out)[j] += (x) * (row)[j]
#endif

/* exp(x) for x <= 0, and log(1 + u) for u in [0, 1]. The C library's do not vectorise. */
#define decay_narrow exp
#define log1p_narrow(u) log(1 + (u))
#define decay_wide exp_of_negative
INLINED float log1p_wide(float u)
{
    const float z = u / (2 + u), s = z * z;
    const float tail = 1 / 7.0f + s * (1 / 9.0f + s * (1 / 11.0f + s * (1 / 13.0f)));
    return 2 * z * (1 + s * (1 / 3.0f + s * (1 / 5.0f + s * tail)));
}

#define REAL double
#define WIDTH 1
#define NAMED(name) name##_narrow
#include "panel_template.h"

#define REAL float
#define WIDTH WIDE
#define NAMED(name) name##_wide
#include "panel_template.h"
