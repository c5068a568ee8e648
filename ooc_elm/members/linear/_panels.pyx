"""Loops over panels: float64 with one output, or float32 with `WIDE_PANEL`.

A batch's pointers and slots are made by `Preparer`, and are not checked again.
"""

from cython cimport floating
from libc.stdint cimport int8_t, int32_t

import numpy as np


cdef extern from "panels.h" nogil:
    enum: WIDE
    ctypedef enum loss_kind:
        pass
    ctypedef struct sweep_job:
        Py_ssize_t n_rows, n_features
        const int32_t* indptr
        const int32_t* slots
        const int32_t* label_ptr
        const int32_t* columns
        const float* values
        const double* goals
        const double* weights
        const int8_t* folds
        int left_out, first_column
        loss_kind loss
        double* totals
    void sweep_narrow(const sweep_job*, const double*, double*, double*, double*)
    void sweep_wide(const sweep_job*, const float*, float*, float*, float*)
    void combine_narrow(double*, const double*, const double*, const double*, const double*,
                        Py_ssize_t)
    void combine_wide(float*, const double*, const float*, const double*, const float*, Py_ssize_t)
    void dots_narrow(const double*, const double*, Py_ssize_t, double*)
    void dots_wide(const float*, const float*, Py_ssize_t, double*)


WIDE_PANEL = WIDE


cdef int require(bint holds) except -1:
    if not holds:
        raise ValueError("the arrays' shapes do not agree")
    return 0


cdef int require_width(Py_ssize_t width, size_t itemsize) except -1:
    return require(width == (WIDE if itemsize == sizeof(float) else 1))


def sweep(const floating[:, ::1] point, floating[:, :, ::1] out, double[:, ::1] totals, batch,
          Py_ssize_t start, Py_ssize_t stop, int first_column, int loss, int left_out):
    """Add the gradient of some rows to `out[0]`, and their moments to `out[1:]` if it has them."""
    cdef const int32_t[::1] indptr = batch.indptr, slots = batch.slots
    cdef const int32_t[::1] label_ptr = batch.label_ptr, columns = batch.columns
    cdef const float[::1] values = batch.values
    cdef const double[::1] goals = batch.goals, weights = batch.weights
    cdef const int8_t[::1] folds = batch.folds
    cdef floating* sums = NULL
    cdef floating* squares = NULL
    cdef sweep_job job
    require_width(point.shape[1], sizeof(floating))
    require(point.shape[0] == batch.n_features + 1)
    require(out.shape[1] == point.shape[0] and out.shape[2] == point.shape[1])
    require(out.shape[0] in (1, 3) and totals.shape[0] == 4 and totals.shape[1] == point.shape[1])
    require(0 <= start < stop <= weights.shape[0])
    if out.shape[0] == 3:
        sums, squares = &out[1, 0, 0], &out[2, 0, 0]
    job.n_rows, job.n_features = stop - start, point.shape[0] - 1
    job.indptr, job.label_ptr = &indptr[start], &label_ptr[start]
    job.weights, job.folds = &weights[start], &folds[start]
    if slots.shape[0]:
        job.slots, job.values = &slots[0], &values[0]
    if columns.shape[0]:
        job.columns, job.goals = &columns[0], &goals[0]
    job.left_out, job.first_column, job.loss = left_out, first_column, <loss_kind>loss
    job.totals = &totals[0, 0]
    with nogil:
        if floating is float:
            sweep_wide(&job, &point[0, 0], &out[0, 0, 0], sums, squares)
        else:
            sweep_narrow(&job, &point[0, 0], &out[0, 0, 0], sums, squares)


def combine(floating[:, ::1] out, const double[::1] a, const floating[:, ::1] x,
            const double[::1] b, const floating[:, ::1] y):
    """out = a * x + b * y, with a factor for each output."""
    cdef Py_ssize_t n = out.shape[0] * out.shape[1]
    require_width(out.shape[1], sizeof(floating))
    require(out.shape[0] == x.shape[0] == y.shape[0])
    require(out.shape[1] == x.shape[1] == y.shape[1] == a.shape[0] == b.shape[0])
    if n:
        with nogil:
            if floating is float:
                combine_wide(&out[0, 0], &a[0], &x[0, 0], &b[0], &y[0, 0], n)
            else:
                combine_narrow(&out[0, 0], &a[0], &x[0, 0], &b[0], &y[0, 0], n)


def dots(const floating[:, ::1] x, const floating[:, ::1] y):
    """Each output's product of x and y."""
    cdef Py_ssize_t n = x.shape[0] * x.shape[1]
    result = np.zeros(x.shape[1])
    cdef double[::1] out = result
    require_width(x.shape[1], sizeof(floating))
    require(x.shape[0] == y.shape[0] and x.shape[1] == y.shape[1])
    if n:
        with nogil:
            if floating is float:
                dots_wide(&x[0, 0], &y[0, 0], n, &out[0])
            else:
                dots_narrow(&x[0, 0], &y[0, 0], n, &out[0])
    return result
