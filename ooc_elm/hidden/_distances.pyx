"""Kernels on dense float32 points, and the interpolation that bends a column before it is mapped."""

from cython cimport floating
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int32_t


cdef extern from "distances.h":
    enum:
        MAX_DIMS

    ctypedef struct kernel_job:
        const float *points
        const float *centres
        ptrdiff_t n_points, n_centres, dims
        float rate
        int is_laplace
        float *narrow
        double *wide
        float *slopes

    void kernel_values(const kernel_job *job) nogil
    void nearest_anchors(const float *points, ptrdiff_t n_points, const float *anchors,
                         ptrdiff_t n_anchors, ptrdiff_t dims, int32_t *out) nogil


MOST_DIMENSIONS = MAX_DIMS


cdef require(bint condition):
    if not condition:
        raise ValueError("the arrays' shapes do not match")


def kernel(const float[:, ::1] points, const float[:, ::1] centres, float rate, bint is_laplace,
           floating[:, ::1] out, float[:, ::1] slopes=None):
    """out = exp(-rate d) or exp(-(rate d)^2), computed in float32 whatever its type.

    For the Laplace kernel, `slopes` gets out / d, and 0 where a point is the centre.
    """
    cdef kernel_job job
    job.n_points, job.n_centres, job.dims = points.shape[0], centres.shape[0], points.shape[1]
    require(0 < job.dims <= MAX_DIMS and centres.shape[1] == job.dims)
    require(out.shape[0] == job.n_points and out.shape[1] == job.n_centres)
    require(slopes is None or (slopes.shape[0] == job.n_points and slopes.shape[1] == job.n_centres))
    if not (job.n_points and job.n_centres):
        return
    job.points, job.centres = &points[0, 0], &centres[0, 0]
    job.rate, job.is_laplace = rate, is_laplace
    job.narrow, job.wide, job.slopes = NULL, NULL, NULL
    if floating is float:
        job.narrow = &out[0, 0]
    else:
        job.wide = &out[0, 0]
    if slopes is not None:
        job.slopes = &slopes[0, 0]
    with nogil:
        kernel_values(&job)


def nearest(const float[:, ::1] points, const float[:, ::1] anchors, int32_t[::1] out):
    """The position of each point's nearest anchor."""
    cdef ptrdiff_t n_points = points.shape[0], dims = points.shape[1]
    require(0 < dims <= MAX_DIMS and anchors.shape[1] == dims and anchors.shape[0] > 0)
    require(out.shape[0] == n_points)
    if n_points:
        with nogil:
            nearest_anchors(&points[0, 0], n_points, &anchors[0, 0], anchors.shape[0], dims, &out[0])


def interpolate(const double[:, ::1] columns, const double[:, ::1] knots, int32_t[:, ::1] slots,
                double[:, ::1] shares):
    """For each value, the two knots around it, numbered over all columns, and their shares.

    A column's knots rise, and may repeat. A value beyond them counts as the outer one.
    """
    cdef Py_ssize_t n_columns = columns.shape[1], n_knots = knots.shape[1], row, column, k, below
    cdef double value, gap, share
    require(knots.shape[0] == n_columns and n_knots >= 2)
    require(slots.shape[0] == shares.shape[0] == columns.shape[0])
    require(slots.shape[1] == shares.shape[1] == 2 * n_columns)
    with nogil:
        for row in range(columns.shape[0]):
            for column in range(n_columns):
                value, below = columns[row, column], 0
                for k in range(1, n_knots - 1):
                    below += knots[column, k] <= value
                gap = knots[column, below + 1] - knots[column, below]
                share = (value - knots[column, below]) / gap if gap > 0 else 0
                share = 1 if share > 1 else share if share > 0 else 0
                slots[row, 2 * column] = <int32_t>(column * n_knots + below)
                slots[row, 2 * column + 1] = <int32_t>(column * n_knots + below + 1)
                shares[row, 2 * column] = 1 - share
                shares[row, 2 * column + 1] = share
