"""Inner loops for tables: finding records, hashing cells and words, and filling CSR rows."""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memchr, memset

ctypedef fused value_t:
    float
    double

cdef enum:
    TAB = 9
    LF = 10
    CR = 13
    CTRL_Z = 26
    SPACE = 32
    QUOTE = 34

cdef uint64_t FNV_START = 0xCBF29CE484222325ULL
cdef uint64_t FNV_PRIME = 0x100000001B3ULL


cdef inline int64_t find(const uint8_t *text, int64_t at, int64_t end, int byte) noexcept nogil:
    cdef const uint8_t *found = <const uint8_t *> memchr(text + at, byte, end - at)
    return end if found == NULL else found - text


cdef int64_t quoted_record_end(
    uint8_t *text, int64_t at, int64_t size, uint8_t sep, int64_t *n_breaks
) noexcept nogil:
    """Return where a record's line end is; -1 in an open quote, -2 after a stray one."""
    cdef int64_t start, breaks_before
    while True:
        start = at
        while at < size and text[at] == SPACE and sep != SPACE:
            at += 1
        if at < size and text[at] == QUOTE:
            # The parser knows a quote only as a field's first byte, so the spaces go inside.
            text[at] = SPACE
            text[start] = QUOTE
            at += 1
            breaks_before = n_breaks[0]
            while True:
                if at == size:
                    return -1
                at += 1
                if text[at - 1] == QUOTE:
                    if at == size or text[at] != QUOTE:
                        break
                    at += 1
                elif text[at - 1] == LF or (text[at - 1] == CR and (at == size or text[at] != LF)):
                    n_breaks[0] += 1
            if n_breaks[0] > breaks_before and at < size and text[at] > SPACE and text[at] != sep:
                return -2
        while at < size and text[at] != sep and text[at] != LF and text[at] != CR:
            at += 1
        if at == size or text[at] != sep:
            return at
        at += 1


cdef inline bint is_empty(const uint8_t *text, int64_t at, int64_t end, uint8_t sep) noexcept nogil:
    cdef uint8_t byte
    while at < end:
        byte = text[at]
        if not (byte == sep or byte == SPACE or byte == TAB or byte == QUOTE or byte == CTRL_Z):
            return False
        at += 1
    return True


def scan_records(uint8_t[::1] data, uint8_t sep, bint is_last):
    """Find the whole records of delimited text, and overwrite the empty ones with line ends.

    Returns each record's offset and line (from 0), the bytes and lines that were passed, and
    whether the next record has a quote that is never closed.
    """
    cdef int64_t size = data.shape[0], at = 0, line = 0, count = 0, end, after, n_breaks
    cdef int64_t next_lf = -1, next_cr = -1, next_quote = -1
    cdef bint unclosed = False
    cdef uint8_t *text = &data[0] if size else NULL
    # A record has a byte and a line end at least. Pages that are not written cost nothing.
    found = np.empty((size // 2 + 1, 2), np.int32)
    cdef int32_t[:, ::1] records = found
    with nogil:
        while at < size:
            if next_lf < at:
                next_lf = find(text, at, size, LF)
            if next_cr < at:
                next_cr = find(text, at, size, CR)
            if next_quote < at:
                next_quote = find(text, at, size, QUOTE)
            end, n_breaks = min(next_lf, next_cr), 0
            if next_quote < end:
                end = quoted_record_end(text, at, size, sep, &n_breaks)
                if end < 0:
                    unclosed = is_last or end == -2
                    break
            if not is_last and (end == size or (end == size - 1 and text[end] == CR)):
                break
            after = min(size, end + 1 + (end + 1 < size and text[end] == CR and text[end + 1] == LF))
            if is_empty(text, at, end, sep):
                memset(text + at, LF, end - at)
            else:
                records[count, 0], records[count, 1] = <int32_t> at, <int32_t> line
                count += 1
            at, line = after, line + 1 + n_breaks
    return found[:count, 0].copy(), found[:count, 1].copy(), at, line, unclosed


cdef inline uint64_t finish(uint64_t state) noexcept nogil:
    state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9ULL
    state = (state ^ (state >> 27)) * 0x94D049BB133111EBULL
    return state ^ (state >> 31)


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
            out[cell] = finish(state)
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
                    out[count] = cell * n_buckets + finish(state) % n_buckets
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
