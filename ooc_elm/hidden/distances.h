/* Distances between dense float32 points, fused with a kernel or with the search for the nearest.

   They are sums of squared differences, not |a|^2 - 2ab + |b|^2: near a centre the square root of
   the Laplace kernel would magnify that formula's rounding. Every pair takes the same path, so a
   result does not depend on which other points are in the call. */
#ifndef OOC_ELM_DISTANCES_H
#define OOC_ELM_DISTANCES_H
#include "activate.h"

enum { LANES = 32, POINTS = 4, MAX_DIMS = 256 };

/* Up to LANES points, transposed. The last is repeated to fill the panel. */
INLINED void pack_panel(const float *points, ptrdiff_t count, ptrdiff_t dims, float *panel)
{
    for (ptrdiff_t lane = 0; lane < LANES; lane++) {
        const float *point = points + (lane < count ? lane : count - 1) * dims;
        for (ptrdiff_t k = 0; k < dims; k++)
            panel[k * LANES + lane] = point[k];
    }
}

INLINED void panel_squares(const float *panel, const float *points, ptrdiff_t count, ptrdiff_t dims,
                           float out[POINTS][LANES])
{
    const float *a = points, *b = a + (count > 1) * dims, *c = b + (count > 2) * dims,
                *d = c + (count > 3) * dims;
    float sa[LANES] = {0}, sb[LANES] = {0}, sc[LANES] = {0}, sd[LANES] = {0};
    for (ptrdiff_t k = 0; k < dims; k++, panel += LANES) {
        const float ak = a[k], bk = b[k], ck = c[k], dk = d[k];
        for (int lane = 0; lane < LANES; lane++) {
            const float x = panel[lane];
            sa[lane] += (x - ak) * (x - ak);
            sb[lane] += (x - bk) * (x - bk);
            sc[lane] += (x - ck) * (x - ck);
            sd[lane] += (x - dk) * (x - dk);
        }
    }
    memcpy(out[0], sa, sizeof sa);
    memcpy(out[1], sb, sizeof sb);
    memcpy(out[2], sc, sizeof sc);
    memcpy(out[3], sd, sizeof sd);
}

typedef struct {
    const float *points, *centres;
    ptrdiff_t n_points, n_centres, dims;
    float rate;
    int is_laplace;
    float *narrow; /* the output in one of two types; the other is NULL */
    double *wide;
    float *slopes; /* NULL, or kernel / distance, which is 0 at a centre itself */
} kernel_job;

INLINED void put_floats(float *out, const float *values, ptrdiff_t count)
{
    if (count == LANES)
        memcpy(out, values, LANES * sizeof(float));
    else
        memcpy(out, values, count * sizeof(float));
}

/* exp(-rate d) or exp(-(rate d)^2) for every point and centre. */
CLONED static void kernel_values(const kernel_job *job)
{
    const ptrdiff_t dims = job->dims, n_centres = job->n_centres;
    const float rate = job->rate;
    const int is_laplace = job->is_laplace;
    float panel[MAX_DIMS * LANES], squares[POINTS][LANES], values[LANES], slopes[LANES];
    for (ptrdiff_t first = 0; first < n_centres; first += LANES) {
        const ptrdiff_t width = n_centres - first < LANES ? n_centres - first : LANES;
        pack_panel(job->centres + first * dims, width, dims, panel);
        for (ptrdiff_t row = 0; row < job->n_points; row += POINTS) {
            const ptrdiff_t count = job->n_points - row < POINTS ? job->n_points - row : POINTS;
            panel_squares(panel, job->points + row * dims, count, dims, squares);
            for (ptrdiff_t i = 0; i < count; i++) {
                const ptrdiff_t at = (row + i) * n_centres + first;
                float *reach = squares[i];
                if (is_laplace)
                    for (int lane = 0; lane < LANES; lane++)
                        reach[lane] = rate * sqrtf(reach[lane]);
                else
                    for (int lane = 0; lane < LANES; lane++)
                        reach[lane] *= rate * rate;
                for (int lane = 0; lane < LANES; lane++)
                    values[lane] = exp_of_negative(-reach[lane]);
                if (job->narrow)
                    put_floats(job->narrow + at, values, width);
                else
                    for (ptrdiff_t lane = 0; lane < width; lane++)
                        job->wide[at + lane] = values[lane];
                if (job->slopes) {
                    for (int lane = 0; lane < LANES; lane++)
                        slopes[lane] = reach[lane] > 1e-4f ? rate * values[lane] / reach[lane] : 0;
                    put_floats(job->slopes + at, slopes, width);
                }
            }
        }
    }
}

/* For each point, the first of the anchors that are nearest to it. */
CLONED static void nearest_anchors(const float *points, ptrdiff_t n_points, const float *anchors,
                                   ptrdiff_t n_anchors, ptrdiff_t dims, int32_t *out)
{
    float panel[MAX_DIMS * LANES], squares[POINTS][LANES], least[LANES];
    int32_t best[LANES];
    for (ptrdiff_t first = 0; first < n_points; first += LANES) {
        const ptrdiff_t width = n_points - first < LANES ? n_points - first : LANES;
        pack_panel(points + first * dims, width, dims, panel);
        for (int lane = 0; lane < LANES; lane++) {
            least[lane] = FLT_MAX;
            best[lane] = 0;
        }
        for (ptrdiff_t anchor = 0; anchor < n_anchors; anchor += POINTS) {
            const ptrdiff_t count = n_anchors - anchor < POINTS ? n_anchors - anchor : POINTS;
            panel_squares(panel, anchors + anchor * dims, count, dims, squares);
            for (ptrdiff_t i = 0; i < count; i++)
                for (int lane = 0; lane < LANES; lane++) {
                    const int is_nearer = squares[i][lane] < least[lane];
                    best[lane] = is_nearer ? (int32_t)(anchor + i) : best[lane];
                    least[lane] = is_nearer ? squares[i][lane] : least[lane];
                }
        }
        memcpy(out + first, best, width * sizeof(int32_t));
    }
}

#endif
