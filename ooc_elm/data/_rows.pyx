"""Inner loops over CSR rows: hashing, checking, copying, and compressing dense rows."""

from libc.float cimport DBL_MAX, FLT_MAX
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

ctypedef fused index_t:
    int32_t
    int64_t

ctypedef fused value_t:
    float
    double

cdef extern from "_row_loops.h" nogil:
    const uint64_t GOLDEN
    uint64_t mix64(uint64_t)
    void hash_rows_i4_f4(const int64_t *, const int32_t *, const float *, int64_t, uint64_t *)
    void hash_rows_i4_f8(const int64_t *, const int32_t *, const double *, int64_t, uint64_t *)
    void hash_rows_i8_f4(const int64_t *, const int64_t *, const float *, int64_t, uint64_t *)
    void hash_rows_i8_f8(const int64_t *, const int64_t *, const double *, int64_t, uint64_t *)
    int64_t count_falls_i4(const int32_t *, int64_t)
    int64_t count_falls_i8(const int64_t *, int64_t)
    bint any_unusable_f4(const float *, int64_t)
    bint any_unusable_f8(const double *, int64_t)

cdef extern from "_read_spans.h" nogil:
    ctypedef struct Spans:
        const int64_t *offsets
        const int64_t *lengths
        const int64_t *to
        int64_t count, window_bytes

    int64_t read_runs(int, const Spans *, uint8_t *, uint8_t *)


cdef inline bint is_finite(value_t value) noexcept nogil:
    if value_t is float:
        return (value <= FLT_MAX) & (value >= -FLT_MAX)
    else:
        return (value <= DBL_MAX) & (value >= -DBL_MAX)


def hash_features(
    const int64_t[::1] indptr,
    const index_t[::1] indices,
    const value_t[::1] values,
    uint64_t[::1] out,
):
    cdef int64_t n_rows = out.shape[0]
    if n_rows == 0:
        return
    cdef const index_t *first_index = &indices[0] if indices.shape[0] else NULL
    cdef const value_t *first_value = &values[0] if values.shape[0] else NULL
    with nogil:
        if index_t is int32_t and value_t is float:
            hash_rows_i4_f4(&indptr[0], first_index, first_value, n_rows, &out[0])
        elif index_t is int32_t:
            hash_rows_i4_f8(&indptr[0], first_index, first_value, n_rows, &out[0])
        elif value_t is float:
            hash_rows_i8_f4(&indptr[0], first_index, first_value, n_rows, &out[0])
        else:
            hash_rows_i8_f8(&indptr[0], first_index, first_value, n_rows, &out[0])


def hash_targets(
    const int64_t[::1] label_ptr,
    const uint64_t[::1] label_keys,
    const uint64_t[::1] weight_bits,
    uint64_t[::1] hashes,
):
    cdef int64_t row, at
    cdef uint64_t labels
    with nogil:
        for row in range(hashes.shape[0]):
            labels = 0
            for at in range(label_ptr[row], label_ptr[row + 1]):
                labels += mix64(label_keys[at] + GOLDEN)
            hashes[row] = mix64(mix64(hashes[row] + labels) + weight_bits[row])


def pointers_are_valid(const int64_t[::1] pointers, int64_t n_items):
    cdef Py_ssize_t row, last = pointers.shape[0] - 1
    if last < 0 or pointers[0] != 0 or pointers[last] != n_items:
        return False
    for row in range(last):
        if pointers[row] > pointers[row + 1]:
            return False
    return True


cdef bint rows_are_good(
    const int64_t[::1] indptr,
    const index_t[::1] indices,
    const value_t[::1] values,
    int64_t first_row,
    int64_t stop_row,
    int64_t lowest,
    int64_t highest,
) noexcept nogil:
    """Check many rows in flat loops: indices may fall only where a row begins."""
    cdef int64_t row, start, stop, falls, allowed = 0
    cdef int64_t begin = indptr[first_row], count = indptr[stop_row] - begin
    for row in range(first_row, stop_row):
        start, stop = indptr[row], indptr[row + 1]
        if start < 0 or stop < start or stop > min(indices.shape[0], values.shape[0]):
            return False
        if start < stop:
            if indices[start] < lowest or indices[stop - 1] > highest:
                return False
            allowed += start > begin and indices[start] <= indices[start - 1]
    if count == 0:
        return True
    if index_t is int32_t:
        falls = count_falls_i4(&indices[begin], count)
    else:
        falls = count_falls_i8(&indices[begin], count)
    if value_t is float:
        return falls == allowed and not any_unusable_f4(&values[begin], count)
    else:
        return falls == allowed and not any_unusable_f8(&values[begin], count)


def first_bad_row(
    const int64_t[::1] indptr,
    const index_t[::1] indices,
    const value_t[::1] values,
    int64_t lowest,
    int64_t highest,
):
    cdef int64_t row = -1, n_rows = indptr.shape[0] - 1
    with nogil:
        if n_rows > 0 and not rows_are_good(indptr, indices, values, 0, n_rows, lowest, highest):
            for row in range(n_rows):
                if not rows_are_good(indptr, indices, values, row, row + 1, lowest, highest):
                    break
    return row


def copy_spans(
    const uint8_t[::1] source,
    const int64_t[::1] source_starts,
    uint8_t[::1] target,
    const int64_t[::1] target_starts,
    const int64_t[::1] lengths,
):
    cdef Py_ssize_t span
    cdef int64_t length, start, to
    cdef bint outside = not (source_starts.shape[0] == target_starts.shape[0] == lengths.shape[0])
    with nogil:
        for span in range(0 if outside else lengths.shape[0]):
            length, start, to = lengths[span], source_starts[span], target_starts[span]
            outside = (
                min(length, start, to) < 0
                or length > source.shape[0] - start
                or length > target.shape[0] - to
            )
            if outside:
                break
            if length:
                memcpy(&target[to], &source[start], length)
    if outside:
        raise IndexError("a span lies outside its array")


def read_spans(
    int file,
    const int64_t[::1] offsets,
    const int64_t[::1] lengths,
    uint8_t[::1] target,
    const int64_t[::1] to,
    uint8_t[::1] window,
):
    cdef int64_t span, count = offsets.shape[0]
    if not count == lengths.shape[0] == to.shape[0]:
        raise IndexError("the spans' arrays differ in length")
    for span in range(count):
        if min(offsets[span], lengths[span], to[span]) < 0 or lengths[span] > target.shape[0] - to[span]:
            raise IndexError("a span lies outside its array")
    if not (count and target.shape[0]):
        return count
    cdef Spans spans = Spans(&offsets[0], &lengths[0], &to[0], count, window.shape[0])
    with nogil:
        count = read_runs(file, &spans, &window[0], &target[0])
    return count


def compress_dense(
    const value_t[:, :] dense,
    int64_t index_base,
    int64_t[::1] indptr,
    int32_t[::1] indices,
    value_t[::1] values,
):
    cdef int64_t row, column, filled = 0, found = -1
    cdef value_t value
    cdef int finite = 1
    with nogil:
        indptr[0] = 0
        for row in range(dense.shape[0]):
            for column in range(dense.shape[1]):
                # Always writing, and moving on only past a non-zero, avoids a branch.
                value = dense[row, column]
                indices[filled] = <int32_t>(column + index_base)
                values[filled] = value
                filled += value != 0
                finite &= is_finite(value)
            indptr[row + 1] = filled
            if not finite:
                found = row
                break
    return found
