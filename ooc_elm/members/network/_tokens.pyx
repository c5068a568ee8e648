"""Rows of features as rows of tokens."""

from cython cimport floating
from libc.math cimport fabs, floor
from libc.stdint cimport int32_t, int64_t, uint8_t

# A code's key is FIRST_CODE + number * CODE_SPAN + CODE_SPAN / 2 + value.
FIRST_CODE, CODE_SPAN = 4611686018427387904, 2199023255552
cdef int64_t first_code = FIRST_CODE, code_span = CODE_SPAN
cdef double largest_code = CODE_SPAN // 2


cdef inline int64_t code_key(int64_t number, double value) noexcept nogil:
    return first_code + number * code_span + <int64_t>(value + largest_code)


def keys_and_knots(
    const int64_t[::1] indptr,
    const int64_t[::1] indices,
    const floating[::1] values,
    const int32_t[::1] numbers,
    const int32_t[::1] knot_starts,
    const double[::1] knots,
    const int32_t[::1] filled,
    const uint8_t[::1] is_coded,
    int64_t[::1] out_indptr,
    int64_t[::1] keys,
    float[::1] weights,
    uint8_t[::1] is_knot,
):
    """List each row's items: the knots around each number, its code, and every other feature.

    `numbers` has each value's place among the numbers, or -1. Those in `filled`, which rise,
    count as 0 where they are absent. A knot's key is its own number, and a feature's is its
    index. The outputs need room for three items a value or filled number.
    """
    cdef Py_ssize_t row, at, count = 0, due, low, size, half
    cdef int32_t number
    cdef double value, share
    with nogil:
        out_indptr[0] = 0
        for row in range(indptr.shape[0] - 1):
            at, due = indptr[row], 0
            while at < indptr[row + 1] or due < filled.shape[0]:
                if at < indptr[row + 1] and numbers[at] < 0:
                    keys[count], weights[count], is_knot[count] = indices[at], values[at], 0
                    count, at = count + 1, at + 1
                    continue
                if at == indptr[row + 1] or (due < filled.shape[0] and filled[due] < numbers[at]):
                    number, value = filled[due], 0
                else:
                    number, value = numbers[at], values[at]
                    at += 1
                if due < filled.shape[0] and filled[due] == number:
                    due += 1
                low, size = knot_starts[number], knot_starts[number + 1] - knot_starts[number] - 1
                while size > 1:
                    half = size // 2
                    low += half * (knots[low + half] <= value)
                    size -= half
                share = min(1, max(0, (value - knots[low]) / (knots[low + 1] - knots[low])))
                if share < 1:
                    keys[count], weights[count], is_knot[count] = low, 1 - share, 1
                    count += 1
                if share > 0:
                    keys[count], weights[count], is_knot[count] = low + 1, share, 1
                    count += 1
                if is_coded[number] and value == floor(value) and fabs(value) < largest_code:
                    keys[count], weights[count], is_knot[count] = code_key(number, value), 1, 0
                    count += 1
            out_indptr[row + 1] = count
    return count


def resolve(
    int64_t[::1] indptr,
    const int64_t[::1] keys,
    float[::1] weights,
    const uint8_t[::1] is_knot,
    int32_t[::1] tokens,
    int32_t n_knots,
    const float[::1] scales,
    float limit,
):
    """In place, turn places in the vocabulary into tokens, and drop the items that have none.

    Weights are scaled, if there are `scales`, and kept within the `limit`.
    """
    cdef Py_ssize_t row, at = 0, count = 0
    cdef float weight
    cdef bint is_scaled = scales.shape[0]
    with nogil:
        for row in range(1, indptr.shape[0]):
            while at < indptr[row]:
                if is_knot[at]:
                    tokens[count], weights[count] = keys[at], weights[at]
                    count += 1
                elif tokens[at] >= 0:
                    weight = weights[at] * scales[tokens[at]] if is_scaled else weights[at]
                    tokens[count] = n_knots + tokens[at]
                    weights[count] = min(limit, max(-limit, weight))
                    count += 1
                at += 1
            indptr[row] = count
    return count
