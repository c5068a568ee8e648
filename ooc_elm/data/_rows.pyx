"""Inner loops over CSR rows: hashing, checking, copying, and compressing dense rows."""

from libc.float cimport DBL_MAX, FLT_MAX
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

ctypedef fused index_t:
    int32_t
    int64_t

ctypedef fused value_t:
    float
    double

# The hashes are part of the file formats: see docs/store-format.md before changing anything.
cdef uint64_t GOLDEN = 0x9E3779B97F4A7C15ULL


cdef inline uint64_t mix(uint64_t x) noexcept nogil:
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL
    return x ^ (x >> 31)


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
    cdef int64_t row, at
    cdef uint64_t total, term
    cdef uint32_t bits
    cdef float rounded
    with nogil:
        for row in range(out.shape[0]):
            total = GOLDEN
            for at in range(indptr[row], indptr[row + 1]):
                rounded = <float>values[at]
                memcpy(&bits, &rounded, 4)
                term = mix(<uint64_t>indices[at] * GOLDEN + bits)
                # A float32 store drops what rounds to zero, and must hash the same.
                total += term if bits << 1 else 0
            out[row] = mix(total)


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
                labels += mix(label_keys[at] + GOLDEN)
            hashes[row] = mix(mix(hashes[row] + labels) + weight_bits[row])


def pointers_are_valid(const int64_t[::1] pointers, int64_t n_items):
    cdef Py_ssize_t row, last = pointers.shape[0] - 1
    if last < 0 or pointers[0] != 0 or pointers[last] != n_items:
        return False
    for row in range(last):
        if pointers[row] > pointers[row + 1]:
            return False
    return True


def first_bad_row(
    const int64_t[::1] indptr,
    const index_t[::1] indices,
    const value_t[::1] values,
    int64_t lowest,
    int64_t highest,
):
    cdef int64_t row, at, start, stop, found = -1
    cdef int64_t n_items = min(indices.shape[0], values.shape[0])
    cdef int bad
    with nogil:
        for row in range(indptr.shape[0] - 1):
            start, stop = indptr[row], indptr[row + 1]
            bad = start < 0 or stop < start or stop > n_items
            if not bad and start < stop:
                bad = indices[start] < lowest or indices[stop - 1] > highest
                # Without early exits, the compiler vectorises both loops.
                for at in range(start + 1, stop):
                    bad |= indices[at] <= indices[at - 1]
                for at in range(start, stop):
                    bad |= (values[at] == 0) | (is_finite(values[at]) ^ 1)
            if bad:
                found = row
                break
    return found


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
