"""Loops over the triangles of column-major matrices, and over sparse targets."""

from libc.math cimport hypot
from libc.stdint cimport int8_t, int32_t, int64_t
from libc.string cimport memcpy, memset


cdef extern from "_loops.h" nogil:
    void add_int8(double*, const int8_t*, double, Py_ssize_t)
    void add_int32(double*, const int32_t*, double, Py_ssize_t)
    void add_float(double*, const float*, double, Py_ssize_t)
    void add_double(double*, const double*, double, Py_ssize_t)
    void rotate(double*, double*, double, double, Py_ssize_t)


ctypedef fused code_t:
    int8_t
    float
    double

ctypedef fused partial_t:
    int32_t
    float


cdef int require(bint holds) except -1:
    if not holds:
        raise ValueError("the arrays' shapes or strides do not agree")
    return 0


cdef int require_square(Py_ssize_t* shape, Py_ssize_t* strides, Py_ssize_t size) except -1:
    return require(shape[0] == shape[1] >= size and (strides[0] == 8 or shape[0] == 1))


def drain(partial_t[::1, :] partial, double[:, :] total, Py_ssize_t first, Py_ssize_t last,
          double factor):
    """Add columns of the upper triangle of `factor * partial` to `total`, and zero them."""
    require_square(total.shape, total.strides, last)
    require(0 <= first and partial.shape[0] >= last and partial.shape[1] >= last)
    cdef Py_ssize_t j
    with nogil:
        for j in range(first, last):
            if partial_t is float:
                add_float(&total[0, j], &partial[0, j], factor, j + 1)
            else:
                add_int32(&total[0, j], &partial[0, j], factor, j + 1)
            memset(&partial[0, j], 0, (j + 1) * sizeof(partial_t))


def pack(const double[:, :] upper, Py_ssize_t first, Py_ssize_t last, double[::1] out):
    """Copy columns of the upper triangle end to end."""
    require_square(upper.shape, upper.strides, last)
    require(0 <= first and out.shape[0] == (last * (last + 1) - first * (first + 1)) // 2)
    cdef Py_ssize_t j, at = 0
    with nogil:
        for j in range(first, last):
            memcpy(&out[at], &upper[0, j], (j + 1) * sizeof(double))
            at += j + 1


def add_packed(const double[::1] packed, double[:, :] upper, Py_ssize_t first, Py_ssize_t last,
               double factor):
    """Add what `pack` wrote, times `factor`, to the same columns of `upper`."""
    require_square(upper.shape, upper.strides, last)
    require(0 <= first and packed.shape[0] == (last * (last + 1) - first * (first + 1)) // 2)
    cdef Py_ssize_t j, at = 0
    with nogil:
        for j in range(first, last):
            add_double(&upper[0, j], &packed[at], factor, j + 1)
            at += j + 1


def mirror(const double[:, :] upper, double[:, :] lower, const double[::1] u, const double[::1] v,
           Py_ssize_t first, Py_ssize_t last):
    """Set rows first..last of the lower triangle to upper.T + u v' + v u'."""
    require_square(upper.shape, upper.strides, last)
    require_square(lower.shape, lower.strides, last)
    require(0 <= first and u.shape[0] >= last and v.shape[0] >= last)
    cdef Py_ssize_t i, j, top = first, bottom
    with nogil:
        while top < last:  # in bands, so that the strided reads stay in cache
            bottom = min(top + 32, last)
            for j in range(bottom):
                for i in range(max(top, j), bottom):
                    lower[i, j] = upper[j, i] + u[i] * v[j] + v[i] * u[j]
            top = bottom


def add_rows_to_factor(double[:, :] lower, double[:, ::1] rows):
    """Turn the Cholesky factor of A into that of A + rows' rows by rotations; `rows` is lost."""
    cdef Py_ssize_t n = rows.shape[1], j, r
    require_square(lower.shape, lower.strides, n)
    cdef double length
    with nogil:
        for j in range(n):
            for r in range(rows.shape[0]):
                length = hypot(lower[j, j], rows[r, j])
                rotate(&lower[j, j], &rows[r, j], lower[j, j] / length, rows[r, j] / length, n - j)


cdef inline void add_codes(double* out, const code_t* x, double factor, Py_ssize_t n) noexcept nogil:
    if code_t is int8_t:
        add_int8(out, x, factor, n)
    elif code_t is float:
        add_float(out, x, factor, n)
    else:
        add_double(out, x, factor, n)


def add_targets(const code_t[:, ::1] codes, const int64_t[::1] pointers, const int64_t[::1] columns,
                const double[::1] values, const double[::1] weights, double[:, :] cross,
                double[::1] totals, Py_ssize_t first, Py_ssize_t last):
    """For nodes first..last: cross += T' W codes for sparse T, and totals += 1' W codes."""
    cdef Py_ssize_t n = codes.shape[0], r, k, width = last - first
    require(pointers.shape[0] == n + 1 and weights.shape[0] == n and 0 <= first < last)
    require(last <= min(codes.shape[1], cross.shape[1], totals.shape[0]))
    require(pointers[n] <= min(columns.shape[0], values.shape[0]))
    require(cross.strides[1] == 8 or cross.shape[1] == 1)
    with nogil:
        for r in range(n):
            add_codes(&totals[first], &codes[r, first], weights[r], width)
            for k in range(pointers[r], pointers[r + 1]):
                if 0 <= columns[k] < cross.shape[0]:
                    add_codes(
                        &cross[columns[k], first], &codes[r, first], weights[r] * values[k], width
                    )
