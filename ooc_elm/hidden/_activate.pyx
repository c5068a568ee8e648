"""The fused float32 activation, from a tile of products to shifted values or 8-bit codes."""

from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int8_t


cdef extern from "activate.h":
    ctypedef enum activation:
        pass

    ctypedef struct activation_job:
        activation function
        ptrdiff_t n_rows, n_nodes
        const float *products
        const float *scale
        const float *offset
        const float *shift
        const float *row_terms
        const float *row_scale
        const float *inverse_step
        char *out
        ptrdiff_t out_stride_bytes

    void activate_all(const activation_job *job) nogil


FUNCTIONS = ("identity", "sigmoid", "tanh", "relu", "hardlimit", "decay", "root_decay")


def activate(
    str function,
    const float[:, ::1] products not None,
    const float[::1] scale not None,
    const float[::1] offset not None,
    const float[::1] row_terms,
    const float[::1] row_scale,
    const float[::1] shift not None,
    const float[::1] inverse_step,
    out not None,
):
    """Write ``f(products * scale + offset + outer(row_terms, row_scale)) - shift`` to `out`.

    A value's result does not depend on its place in the array, and is never denormal.

    Parameters
    ----------
    function : str
        One of `FUNCTIONS`. "hardlimit" is ``u >= 0``; "decay" is ``exp(min(u, 0))``, or 0 where
        that is below 1e-18; "root_decay" is the same of ``-sqrt(-u)``.
    products : float32 array of shape (n_rows, n_nodes), in C order
    scale, offset, shift : float32 arrays of shape (n_nodes,)
    row_terms, row_scale : float32 arrays of shapes (n_rows,) and (n_nodes,), or both None
    inverse_step : float32 array of shape (n_nodes,), or None
        If given, results are multiplied by it, rounded and clipped to [-127, 127]. NaN, which
        otherwise stays NaN, then gives 127 or -127.
    out : array of shape (n_rows, n_nodes), with contiguous rows
        int8 if `inverse_step` is given. Otherwise float32, and it may be `products` itself.
    """
    cdef activation_job job
    cdef float[:, :] floats
    cdef int8_t[:, :] codes
    if function not in FUNCTIONS:
        raise ValueError(f"Unknown function {function!r}; choose from {FUNCTIONS}.")
    if (row_terms is None) != (row_scale is None):
        raise ValueError("Give both row_terms and row_scale, or neither.")
    job.function = <activation><int>FUNCTIONS.index(function)
    job.n_rows, job.n_nodes = products.shape[0], products.shape[1]
    job.scale = vector_start("scale", scale, job.n_nodes)
    job.offset = vector_start("offset", offset, job.n_nodes)
    job.shift = vector_start("shift", shift, job.n_nodes)
    job.row_terms = vector_start("row_terms", row_terms, job.n_rows)
    job.row_scale = vector_start("row_scale", row_scale, job.n_nodes)
    job.inverse_step = vector_start("inverse_step", inverse_step, job.n_nodes)
    if out.shape != (job.n_rows, job.n_nodes):
        raise ValueError(f"out has shape {out.shape}; expected {(job.n_rows, job.n_nodes)}.")
    if job.n_rows == 0 or job.n_nodes == 0:
        return
    if job.n_nodes > 1 and out.strides[1] != out.itemsize:
        raise ValueError(f"out has strides {out.strides}; each row must be contiguous.")

    job.products = &products[0, 0]
    if inverse_step is None:
        floats = out
        job.out, job.out_stride_bytes = <char *>&floats[0, 0], floats.strides[0]
    else:
        codes = out
        job.out, job.out_stride_bytes = <char *>&codes[0, 0], codes.strides[0]
    with nogil:
        activate_all(&job)


cdef const float *vector_start(str name, const float[::1] vector, Py_ssize_t length) except? NULL:
    """Check a vector's length and return its address, or NULL if it is None or empty."""
    if vector is None:
        return NULL
    if vector.shape[0] != length:
        raise ValueError(f"{name} has {vector.shape[0]} values; expected {length}.")
    return &vector[0] if length else NULL
