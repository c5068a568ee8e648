"""BLAS and LAPACK on strided views, in place and without the GIL.

SciPy's Python wrappers hold the GIL and silently copy a sliced or C-ordered output.
"""

from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer
from cython cimport floating
from libc.stdint cimport int64_t


# SciPy's `blas_int`. Its width is that of the SciPy at hand, which need not be the build's.
cdef union Integer:
    int narrow
    int64_t wide


ctypedef void (*Gemm)(char*, char*, Integer*, Integer*, Integer*, void*, void*, Integer*, void*,
                      Integer*, void*, void*, Integer*) noexcept nogil
ctypedef void (*Syrk)(char*, char*, Integer*, Integer*, void*, void*, Integer*, void*, void*,
                      Integer*) noexcept nogil
ctypedef void (*Trsm)(char*, char*, char*, char*, Integer*, Integer*, void*, void*, Integer*,
                      void*, Integer*) noexcept nogil
ctypedef void (*Potrf)(char*, Integer*, void*, Integer*, Integer*) noexcept nogil

cdef Gemm sgemm, dgemm
cdef Syrk ssyrk, dsyrk
cdef Trsm dtrsm
cdef Potrf dpotrf
cdef bint wide_integers


def link(routines, bint ilp64):
    """Use these routines from now on. Each name has an address, or a capsule that holds one."""
    global sgemm, dgemm, ssyrk, dsyrk, dtrsm, dpotrf, wide_integers
    sgemm, dgemm = <Gemm>address(routines["sgemm"]), <Gemm>address(routines["dgemm"])
    ssyrk, dsyrk = <Syrk>address(routines["ssyrk"]), <Syrk>address(routines["dsyrk"])
    dtrsm, dpotrf = <Trsm>address(routines["dtrsm"]), <Potrf>address(routines["dpotrf"])
    wide_integers = ilp64


cdef void* address(routine) except NULL:
    if isinstance(routine, int):
        return <void*><size_t>routine
    return PyCapsule_GetPointer(routine, PyCapsule_GetName(routine))


cdef inline Integer integer(Py_ssize_t value) noexcept nogil:
    cdef Integer result
    result.wide = value
    if not wide_integers:
        result.narrow = <int>value
    return result


cdef void multiply(char ta, char tb, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k, floating alpha,
                   const floating* a, Py_ssize_t lda, const floating* b, Py_ssize_t ldb,
                   floating keep, floating* c, Py_ssize_t ldc) noexcept nogil:
    """GEMM with Fortran's arguments, by value."""
    cdef Integer im = integer(m), jn = integer(n), ik = integer(k)
    cdef Integer ia = integer(lda), ib = integer(ldb), ic = integer(ldc)
    cdef Gemm routine = sgemm if floating is float else dgemm
    routine(&ta, &tb, &im, &jn, &ik, &alpha, <void*>a, &ia, <void*>b, &ib, &keep, c, &ic)


cdef struct Layout:
    bint by_rows  # Fortran then sees the transpose
    Py_ssize_t leading


cdef Layout layout(Py_ssize_t* shape, Py_ssize_t* strides, Py_ssize_t item) except *:
    if (shape[0] == 1 or strides[0] == item) and (shape[1] == 1 or strides[1] >= shape[0] * item):
        return Layout(False, shape[0] if shape[1] == 1 else strides[1] // item)
    if (shape[1] == 1 or strides[1] == item) and (shape[0] == 1 or strides[0] >= shape[1] * item):
        return Layout(True, shape[1] if shape[0] == 1 else strides[0] // item)
    raise ValueError("BLAS needs contiguous rows or contiguous columns")


def gemm(const floating[:, :] a, const floating[:, :] b, floating[:, :] out,
         double alpha=1, double keep=0):
    """out = alpha * a @ b + keep * out."""
    cdef Py_ssize_t m = out.shape[0], n = out.shape[1], k = a.shape[1]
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
        multiply(ta, tb, m, n, k, x, pa, la.leading, pb, lb.leading, y, pc, lc.leading)


def block_diagonal_gemm(const floating[:, ::1] a, const floating[::1] blocks,
                        const int64_t[::1] starts, floating[:, ::1] out):
    """out = a @ M. M's blocks, equally high, begin at the columns `starts` and lie end to end."""
    cdef Py_ssize_t size = blocks.shape[0] // max(1, out.shape[1]), n = out.shape[0], width
    cdef Py_ssize_t ld_in = a.shape[1], ld_out = out.shape[1]
    cdef Py_ssize_t n_blocks = starts.shape[0] - 1, s
    cdef floating one = 1, zero = 0
    if not (a.shape[0] == n and ld_in == size * n_blocks
            and starts[n_blocks] == ld_out and blocks.shape[0] == size * ld_out):
        raise ValueError("block_diagonal_gemm: shapes differ")
    with nogil:
        for s in range(n_blocks):
            width = starts[s + 1] - starts[s]
            multiply(c"N", c"N", width, n, size, one, &blocks[starts[s] * size], width,
                     &a[0, s * size], ld_in, zero, &out[0, starts[s]], ld_out)


def syrk(const floating[:, :] a, floating[:, :] out, double alpha=1):
    """The upper triangle of out += alpha * a.T @ a."""
    if out.shape[0] != a.shape[1] or out.shape[1] != a.shape[1]:
        raise ValueError("syrk: shapes differ")
    if not (a.shape[0] and a.shape[1]):
        return
    cdef Layout la = layout(a.shape, a.strides, sizeof(floating))
    cdef Layout lc = layout(out.shape, out.strides, sizeof(floating))
    cdef char side = b"L" if lc.by_rows else b"U"
    cdef char trans = b"N" if la.by_rows else b"T"
    cdef floating* pa = <floating*>&a[0, 0]
    cdef floating* pc = &out[0, 0]
    cdef floating x = alpha, one = 1
    cdef Integer n = integer(a.shape[1]), k = integer(a.shape[0])
    cdef Integer lda = integer(la.leading), ldc = integer(lc.leading)
    cdef Syrk routine = ssyrk if floating is float else dsyrk
    with nogil:
        routine(&side, &trans, &n, &k, &x, pa, &lda, &one, pc, &ldc)


def potrf(double[:, :] a):
    """Factorise the lower triangle in place; False if it is not positive definite."""
    if a.shape[1] != a.shape[0]:
        raise ValueError("potrf: not square")
    cdef Layout la = layout(a.shape, a.strides, sizeof(double))
    cdef char side = b"U" if la.by_rows else b"L"
    cdef double* pa = &a[0, 0]
    cdef Integer n = integer(a.shape[0]), lda = integer(la.leading), info = integer(0)
    with nogil:
        dpotrf(&side, &n, pa, &lda, &info)
    return info.wide == 0


def trsm(const double[:, :] lower, double[:, :] b, bint transposed=False):
    """b = inverse(lower) @ b, or with the transpose of `lower`."""
    cdef Py_ssize_t m = b.shape[0], n = b.shape[1]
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
    cdef Integer im = integer(m), jn = integer(n)
    cdef Integer lda = integer(la.leading), ldb = integer(lb.leading)
    with nogil:
        dtrsm(&side, &half, &trans, &unit, &im, &jn, &one, pa, &lda, pb, &ldb)
