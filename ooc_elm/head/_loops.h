/* The vectorised inner loops of _triangles.pyx. */
#include <stddef.h>
#include "clones.h"

#define DEFINE_ADD(name, type)                                                          \
    CLONED static void name(double *out, const type *x, double factor, ptrdiff_t n) {   \
        for (ptrdiff_t i = 0; i < n; i++) out[i] += factor * x[i];                      \
    }
DEFINE_ADD(add_int8, int8_t)
DEFINE_ADD(add_int32, int32_t)
DEFINE_ADD(add_float, float)
DEFINE_ADD(add_double, double)

CLONED static void rotate(double *column, double *x, double c, double s, ptrdiff_t n) {
    for (ptrdiff_t i = 0; i < n; i++) {
        double kept = column[i];
        column[i] = c * kept + s * x[i];
        x[i] = c * x[i] - s * kept;
    }
}
