"""Finding the records of delimited text, and counting their cells."""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memchr, memset

cdef enum:
    TAB = 9
    LF = 10
    CR = 13
    CTRL_Z = 26
    SPACE = 32
    QUOTE = 34
    PLAIN_QUOTE = 255  # No UTF-8 text has this byte.

cdef enum:
    OPEN = -1
    STRAY = -2


cdef inline int64_t find(const uint8_t *text, int64_t at, int64_t end, int byte) noexcept nogil:
    cdef const uint8_t *found = <const uint8_t *> memchr(text + at, byte, end - at)
    return end if found == NULL else found - text


cdef inline int32_t plain_cells(
    const uint8_t *text, int64_t at, int64_t end, uint8_t sep
) noexcept nogil:
    cdef int32_t count = 1
    cdef int64_t place
    for place in range(at, end):
        count += text[place] == sep
    return count


cdef inline int64_t next_line(const uint8_t *text, int64_t end, int64_t size) noexcept nogil:
    return min(size, end + 1 + (end + 1 < size and text[end] == CR and text[end + 1] == LF))


cdef int64_t quoted_record_end(
    uint8_t *text, int64_t at, int64_t size, uint8_t sep, int64_t *n_breaks, int32_t *n_cells
) noexcept nogil:
    """Return where a record's line end is; OPEN inside a quote, or STRAY after a doubtful one."""
    cdef int64_t start, breaks_before
    n_cells[0] = 1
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
                    return OPEN
                at += 1
                if text[at - 1] == QUOTE:
                    if at == size or text[at] != QUOTE:
                        break
                    at += 1
                elif text[at - 1] == LF or (text[at - 1] == CR and (at == size or text[at] != LF)):
                    n_breaks[0] += 1
            while at < size and text[at] == SPACE and sep != SPACE:
                at += 1
            if at < size and text[at] > SPACE and text[at] != sep:
                if sep == TAB or n_breaks[0] > breaks_before:
                    return STRAY
        while at < size and text[at] != sep and text[at] != LF and text[at] != CR:
            at += 1
        if at == size or text[at] != sep:
            return at
        at += 1
        n_cells[0] += 1


cdef bint next_line_is_a_row(
    const uint8_t *text, int64_t end, int64_t size, int32_t width
) noexcept nogil:
    cdef int64_t start = next_line(text, end, size), stop = start
    while stop < size and text[stop] != LF and text[stop] != CR:
        stop += 1
    return width > 1 and plain_cells(text, start, stop, TAB) >= width


cdef void mark_plain_quotes(uint8_t *text, int64_t start, int64_t end) noexcept nogil:
    cdef int64_t at
    for at in range(start, end):
        if text[at] == QUOTE and (at == start or text[at - 1] == TAB):
            text[at] = PLAIN_QUOTE


cdef inline bint is_empty(const uint8_t *text, int64_t at, int64_t end, uint8_t sep) noexcept nogil:
    cdef uint8_t byte
    while at < end:
        byte = text[at]
        if not (byte == sep or byte == SPACE or byte == TAB or byte == QUOTE or byte == CTRL_Z):
            return False
        at += 1
    return True


def scan_records(uint8_t[::1] data, uint8_t sep, int32_t width, bint is_last):
    """Find the whole records of a table of `width` columns, and overwrite empty ones.

    Returns three rows: each record's offset, line (from 0) and number of cells, which is 0 for
    `width` empty cells. Then come the bytes and lines that were passed, and whether the next
    record has a quote that is never closed.

    Some writers of tab-separated text quote cells and others never do. Where a line is a row only
    without quoting, the quotes that start its cells are overwritten with the byte 255.
    """
    cdef int64_t size = data.shape[0], at = 0, line = 0, count = 0, end, plain_end, n_breaks
    cdef int64_t next_lf = -1, next_cr = -1, next_quote = -1
    cdef int32_t n_cells
    cdef bint unclosed = False, misfits
    cdef uint8_t *text = &data[0] if size else NULL
    found = np.empty((size + 1, 3), np.int32)  # Pages that are not written cost nothing.
    cdef int32_t[:, ::1] records = found
    with nogil:
        while at < size:
            if next_lf < at:
                next_lf = find(text, at, size, LF)
            if next_cr < at:
                next_cr = find(text, at, size, CR)
            if next_quote < at:
                next_quote = find(text, at, size, QUOTE)
            end = plain_end = min(next_lf, next_cr)
            n_breaks = 0
            if next_quote >= end:
                n_cells = plain_cells(text, at, end, sep)
            else:
                end = quoted_record_end(text, at, size, sep, &n_breaks, &n_cells)
                if not is_last and (plain_end >= size - 1 or end == size):
                    break
                if sep == TAB and plain_cells(text, at, plain_end, sep) == width:
                    misfits = end == STRAY or (is_last if end == OPEN else n_cells != width)
                    if misfits or (n_breaks and next_line_is_a_row(text, plain_end, size, width)):
                        mark_plain_quotes(text, at, plain_end)
                        end, n_cells, n_breaks = plain_end, width, 0
                if end < 0:
                    unclosed = is_last or end == STRAY
                    break
            if not is_last and (end == size or (end == size - 1 and text[end] == CR)):
                break
            if is_empty(text, at, end, sep):
                n_cells = 0 if n_cells == width and text[at] != CTRL_Z else -1
                memset(text + at, LF, end - at)
            if n_cells >= 0:
                records[count, 0], records[count, 1] = <int32_t> at, <int32_t> line
                records[count, 2] = n_cells
                count += 1
            at, line = next_line(text, end, size), line + 1 + n_breaks
    return found[:count].T, at, line, unclosed
