"""Inner loops for tables: hashing cells and words, and filling CSR rows."""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t

ctypedef fused value_t:
    float
    double

cdef uint64_t FNV_START = 0xCBF29CE484222325ULL
cdef uint64_t FNV_PRIME = 0x100000001B3ULL


cdef extern from "splitmix.h" nogil:
    uint64_t mix64(uint64_t)


def hash_cells(const int32_t[::1] offsets, const uint8_t[::1] data):
    """Hash each string: FNV-1a, then the finaliser of SplitMix64."""
    hashes = np.empty(offsets.shape[0] - 1, np.uint64)
    cdef uint64_t[::1] out = hashes
    cdef int64_t cell, at
    cdef uint64_t state
    with nogil:
        for cell in range(out.shape[0]):
            state = FNV_START
            for at in range(offsets[cell], offsets[cell + 1]):
                state = (state ^ data[at]) * FNV_PRIME
            out[cell] = mix64(state)
    return hashes


cdef inline bint in_word(uint8_t byte) noexcept nogil:
    return byte >= 128 or 97 <= byte <= 122 or 48 <= byte <= 57


def hash_words(const int32_t[::1] offsets, const uint8_t[::1] data, uint64_t n_buckets):
    """Return ``cell * n_buckets + bucket`` for each word of lower-case strings."""
    cdef int64_t n_cells = offsets.shape[0] - 1, cell, at, end, count = 0
    found = np.empty((offsets[n_cells] - offsets[0] + n_cells) // 2 + 1, np.int64)
    cdef int64_t[::1] out = found
    cdef uint64_t state
    with nogil:
        for cell in range(n_cells):
            at, end = offsets[cell], offsets[cell + 1]
            while at < end:
                if in_word(data[at]):
                    state = FNV_START
                    while at < end and in_word(data[at]):
                        state = (state ^ data[at]) * FNV_PRIME
                        at += 1
                    out[count] = cell * n_buckets + mix64(state) % n_buckets
                    count += 1
                at += 1
    return found[:count]


def count_values(const int64_t[::1] rows, const value_t[::1] values, int64_t[::1] lengths):
    """Add each non-zero value to the length of its row."""
    cdef int64_t item
    with nogil:
        for item in range(rows.shape[0]):
            lengths[rows[item]] += values[item] != 0


def place_values(
    const int64_t[::1] rows,
    const int32_t[::1] steps,
    int32_t first_index,
    const value_t[::1] values,
    int64_t[::1] cursors,
    int32_t[::1] all_indices,
    value_t[::1] all_values,
):
    """Append each non-zero value to its row, as index ``first_index + step``; None is step 0."""
    cdef int64_t item, at
    cdef bint stepped = steps is not None
    with nogil:
        for item in range(rows.shape[0]):
            if values[item] != 0:
                at = cursors[rows[item]]
                cursors[rows[item]] = at + 1
                all_indices[at] = first_index + (steps[item] if stepped else 0)
                all_values[at] = values[item]
