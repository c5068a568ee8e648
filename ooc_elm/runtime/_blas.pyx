"""BLAS and LAPACK on strided views, in place and without the GIL.

SciPy's Python wrappers hold the GIL and silently copy a sliced or C-ordered output.
"""

from cython cimport floating
from libc.stdint cimport int64_t
from scipy.linalg.cython_blas cimport dgemm, dsyrk, dtrsm, sgemm, ssyrk
from scipy.linalg.cython_lapack cimport dpotrf


cdef struct Layout:
    bint by_rows  # Fortran then sees the transpose
    int leading


cdef Layout layout(Py_ssize_t* shape, Py_ssize_t* strides, Py_ssize_t item) except *:
    if (shape[0] == 1 or strides[0] == item) and (shape[1] == 1 or strides[1] >= shape[0] * item):
        return Layout(False, shape[0] if shape[1] == 1 else strides[1] // item)
    if (shape[1] == 1 or strides[1] == item) and (shape[0] == 1 or strides[0] >= shape[1] * item):
        return Layout(True, shape[1] if shape[0] == 1 else strides[0] // item)
    raise ValueError("BLAS needs contiguous rows or contiguous columns")


def gemm(const floating[:, :] a, const floating[:, :] b, floating[:, :] out,
         double alpha=1, double keep=0):
    """out = alpha * a @ b + keep * out."""
    cdef int m = out.shape[0], n = out.shape[1], k = a.shape[1]
    if a.shape[0] != m or b.shape[0] != k or b.shape[1] != n:
        raise ValueError("gemm: shapes differ")
    if not (m and n and k):
        if not keep:
            out[:, :] = 0
        return
    cdef Layout la = layout(a.shape, a.strides, sizeof(floating))
    cdef Layout lb = layout(b.shape, b.strides, sizeof(floating))
    cdef Layout lc = layout(out.shape, out.strides, sizeof(floating))
    cdef floating* pa = <floating*>&a[0, 0]
    cdef floating* pb = <floating*>&b[0, 0]
    cdef floating* pc = &out[0, 0]
    if lc.by_rows:
        pa, pb, la, lb, m, n = pb, pa, lb, la, n, m
    cdef char ta = b"N" if la.by_rows == lc.by_rows else b"T"
    cdef char tb = b"N" if lb.by_rows == lc.by_rows else b"T"
    cdef floating x = alpha, y = keep
    with nogil:
        if floating is float:
            sgemm(&ta, &tb, &m, &n, &k, &x, pa, &la.leading, pb, &lb.leading, &y, pc, &lc.leading)
        else:
            dgemm(&ta, &tb, &m, &n, &k, &x, pa, &la.leading, pb, &lb.leading, &y, pc, &lc.leading)


def block_diagonal_gemm(const floating[:, ::1] a, const floating[::1] blocks,
                        const int64_t[::1] starts, floating[:, ::1] out):
    """out = a @ M. M's blocks, equally high, begin at the columns `starts` and lie end to end."""
    cdef int size = blocks.shape[0] // max(1, out.shape[1]), n = out.shape[0], width
    cdef int ld_in = a.shape[1], ld_out = out.shape[1]
    cdef Py_ssize_t n_blocks = starts.shape[0] - 1, s
    cdef floating one = 1, zero = 0
    if not (a.shape[0] == n and ld_in == size * n_blocks
            and starts[n_blocks] == ld_out and blocks.shape[0] == <Py_ssize_t>size * ld_out):
        raise ValueError("block_diagonal_gemm: shapes differ")
    with nogil:
        for s in range(n_blocks):
            width = starts[s + 1] - starts[s]
            if floating is float:
                sgemm(b"N", b"N", &width, &n, &size, &one, <float*>&blocks[starts[s] * size],
                      &width, <float*>&a[0, s * size], &ld_in, &zero, &out[0, starts[s]], &ld_out)
            else:
                dgemm(b"N", b"N", &width, &n, &size, &one, <double*>&blocks[starts[s] * size],
                      &width, <double*>&a[0, s * size], &ld_in, &zero, &out[0, starts[s]], &ld_out)


def syrk(const floating[:, :] a, floating[:, :] out, double alpha=1):
    """The upper triangle of out += alpha * a.T @ a."""
    cdef int n = a.shape[1], k = a.shape[0]
    if out.shape[0] != n or out.shape[1] != n:
        raise ValueError("syrk: shapes differ")
    if not (n and k):
        return
    cdef Layout la = layout(a.shape, a.strides, sizeof(floating))
    cdef Layout lc = layout(out.shape, out.strides, sizeof(floating))
    cdef char side = b"L" if lc.by_rows else b"U"
    cdef char trans = b"N" if la.by_rows else b"T"
    cdef floating* pa = <floating*>&a[0, 0]
    cdef floating* pc = &out[0, 0]
    cdef floating x = alpha, one = 1
    with nogil:
        if floating is float:
            ssyrk(&side, &trans, &n, &k, &x, pa, &la.leading, &one, pc, &lc.leading)
        else:
            dsyrk(&side, &trans, &n, &k, &x, pa, &la.leading, &one, pc, &lc.leading)


def potrf(double[:, :] a):
    """Factorise the lower triangle in place; False if it is not positive definite."""
    cdef int n = a.shape[0], info = 0
    if a.shape[1] != n:
        raise ValueError("potrf: not square")
    cdef Layout la = layout(a.shape, a.strides, sizeof(double))
    cdef char side = b"U" if la.by_rows else b"L"
    cdef double* pa = &a[0, 0]
    with nogil:
        dpotrf(&side, &n, pa, &la.leading, &info)
    return info == 0


def trsm(const double[:, :] lower, double[:, :] b, bint transposed=False):
    """b = inverse(lower) @ b, or with the transpose of `lower`."""
    cdef int m = b.shape[0], n = b.shape[1]
    if lower.shape[0] != m or lower.shape[1] != m:
        raise ValueError("trsm: shapes differ")
    if not (m and n):
        return
    cdef Layout la = layout(lower.shape, lower.strides, sizeof(double))
    cdef Layout lb = layout(b.shape, b.strides, sizeof(double))
    cdef char side = b"R" if lb.by_rows else b"L"
    cdef char half = b"U" if la.by_rows else b"L"
    cdef char trans = b"T" if transposed ^ la.by_rows ^ lb.by_rows else b"N"
    cdef char unit = b"N"
    cdef double one = 1
    cdef double* pa = <double*>&lower[0, 0]
    cdef double* pb = &b[0, 0]
    if lb.by_rows:
        m, n = n, m
    with nogil:
        dtrsm(&side, &half, &trans, &unit, &m, &n, &one, pa, &la.leading, pb, &lb.leading)
