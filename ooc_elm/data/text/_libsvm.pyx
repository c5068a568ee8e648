"""Python's side of the compiled LIBSVM scanner and formatter."""

from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

import numpy as np


cdef extern from "scan_rows.h" nogil:
    enum:
        TEXT_PADDING, MAX_LABEL_BYTES, MAX_ROW_LABELS, FAULTS_KEPT, MAX_POWER, N_KINDS
        NEEDS_WIDE, NO_MEMORY, NO_QID

    ctypedef struct Power:
        uint64_t mantissa
        double nearest
        int exponent

    ctypedef struct Fault:
        int cause
        int64_t line, line_start, token_start, index

    ctypedef struct Label:
        double number
        int64_t start
        uint32_t length, used

    ctypedef struct Rounded:
        int64_t line, index
        double value

    ctypedef struct Census:
        int64_t colons, commas, line_ends, letters

    ctypedef struct Scan:
        const uint8_t *text
        int64_t size
        int single, wide, label_weights, multilabel, blank_rows, skip_bad_lines, padded_as_text
        unsigned unwanted_kinds
        int64_t *indptr
        int64_t *label_ptr
        int64_t *qid
        void *indices
        void *values
        double *weights
        uint32_t *label_ids
        uint32_t *slots
        uint64_t slot_mask
        Label *labels
        int64_t n_lines, n_rows, nnz, n_label_ids, n_labels, n_faults, max_index, zero_line
        int64_t first_line[N_KINDS]
        int64_t kind_rows[N_KINDS]
        int has_weights, has_qid
        Rounded rounded
        double padded_label
        Fault faults[FAULTS_KEPT]

    Power POWERS[]
    void take_census(const uint8_t *text, int64_t size, Census *census)
    void prepare_vectors()
    int scan_chunk(Scan *scan)


cdef extern from "format.h":
    enum:
        NUMBER_BYTES

    char *write_whole(char *out, int64_t value)
    char *write_number(char *out, double value, int single) except NULL


ctypedef fused index_t:
    int32_t
    int64_t

ctypedef fused value_t:
    float
    double

PADDING = TEXT_PADDING
LABEL_BYTES_LIMIT = MAX_LABEL_BYTES
ROW_LABELS_LIMIT = MAX_ROW_LABELS
FAULTS_LISTED = FAULTS_KEPT
FAULT_NAMES = (
    "fine", "pair", "value", "huge value", "repeated index", "label", "long label", "many labels",
    "doubtful set", "weight", "qid", "nul", "unwanted row",
)
ROW_KINDS = ("any", "unlabelled", "numbered", "named", "named with pairs", "set", "with pairs")


cdef void fill_powers() except *:
    cdef int q
    cdef object exact = 1, bits
    for q in range(MAX_POWER + 1):
        bits = exact.bit_length()
        POWERS[MAX_POWER + q] = Power((exact << 64) >> bits, float(exact), bits - 64)
        if q:
            POWERS[MAX_POWER - q] = Power((1 << (bits + 63)) // exact, 1 / exact, -bits - 63)
        exact *= 10


fill_powers()
prepare_vectors()


cdef void *address(array) except? NULL:
    cdef uint8_t[::1] raw
    if array is None:
        return NULL
    raw = array.view(np.uint8)
    return &raw[0]


cdef class Chunk:
    """The rows, labels and faults of some whole lines; see the stub for the attributes."""

    cdef readonly object indptr, indices, values, label_ptr, label_ids, weights, qid
    cdef readonly object label_numbers, label_ends, label_text, faults, kinds, rounded
    cdef readonly double padded_label
    cdef readonly int64_t n_lines, n_rows, n_faults, max_index, zero_line


def scan_lines(
    uint8_t[::1] text, int64_t size, *, bint single, bint label_weights, bint multilabel,
    bint blank_rows, bint skip_bad_lines, unwanted_kinds,
    bint padded_as_text=False,
):
    cdef Census census
    cdef Scan start, scan
    cdef int status
    cdef Chunk chunk = Chunk()
    if not 0 < size <= min(text.shape[0] - TEXT_PADDING, 1 << 30) or text[size - 1] not in b"\r\n":
        raise ValueError("the text must be whole lines, with room for padding after them")
    memset(&text[size], 0, TEXT_PADDING)
    with nogil:
        take_census(&text[0], size, &census)

    # A line stops at MAX_ROW_LABELS, however many commas it has.
    max_labels = min(census.line_ends + census.commas, census.line_ends * (MAX_ROW_LABELS + 1))
    indptr = np.empty(census.line_ends + 1, np.int64)
    label_ptr = np.empty(census.line_ends + 1, np.int64)
    values = np.empty(census.colons + 1, np.float32 if single else np.float64)
    label_ids = np.empty(max_labels, np.uint32)
    labels = np.empty(max_labels * sizeof(Label), np.uint8)
    weights = np.empty(census.line_ends) if census.letters or label_weights else None
    qid = np.empty(census.line_ends, np.int64) if census.letters else None

    memset(&start, 0, sizeof(start))
    start.text, start.size, start.single = &text[0], size, single
    start.label_weights, start.multilabel = label_weights, multilabel
    start.blank_rows, start.skip_bad_lines = blank_rows, skip_bad_lines
    start.padded_as_text = padded_as_text
    for kind in unwanted_kinds:
        start.unwanted_kinds |= 1 << ROW_KINDS.index(kind)
    start.indptr, start.label_ptr = <int64_t *>address(indptr), <int64_t *>address(label_ptr)
    start.values, start.label_ids = address(values), <uint32_t *>address(label_ids)
    start.weights, start.qid = <double *>address(weights), <int64_t *>address(qid)
    start.labels = <Label *>address(labels)
    for index_type in (np.int32, np.int64):
        indices = np.empty(census.colons + 1, index_type)
        slots = np.zeros(1 << int(max_labels * 5 // 4).bit_length(), np.uint32)
        scan = start
        scan.wide, scan.indices = index_type is np.int64, address(indices)
        scan.slots, scan.slot_mask = <uint32_t *>address(slots), len(slots) - 1
        with nogil:
            status = scan_chunk(&scan)
        if status != NEEDS_WIDE:
            break
    if status == NO_MEMORY:
        raise MemoryError

    chunk.indptr, chunk.label_ptr = indptr[: scan.n_rows + 1], label_ptr[: scan.n_rows + 1]
    chunk.indices, chunk.values = indices[: scan.nnz], values[: scan.nnz]
    chunk.label_ids = label_ids[: scan.n_label_ids]
    chunk.weights = weights[: scan.n_rows] if scan.has_weights else None
    chunk.qid = qid[: scan.n_rows] if scan.has_qid else None
    report(&scan, chunk)
    copy_labels(&scan, chunk)
    return chunk


cdef void report(Scan *scan, Chunk chunk) except *:
    cdef int i
    cdef Fault fault
    chunk.n_lines, chunk.n_rows, chunk.n_faults = scan.n_lines, scan.n_rows, scan.n_faults
    chunk.max_index, chunk.zero_line = scan.max_index, scan.zero_line
    chunk.padded_label = scan.padded_label
    if scan.rounded.line:
        chunk.rounded = (scan.rounded.line, scan.rounded.index, scan.rounded.value)
    chunk.kinds, chunk.faults = {}, []
    for i in range(N_KINDS):
        if scan.kind_rows[i]:
            chunk.kinds[ROW_KINDS[i]] = (scan.first_line[i], scan.kind_rows[i])
    for i in range(min(scan.n_faults, FAULTS_KEPT)):
        fault = scan.faults[i]
        line, rest = excerpt(scan, fault.line_start), excerpt(scan, fault.token_start)
        chunk.faults.append((FAULT_NAMES[fault.cause], fault.line, line, rest, fault.index))


cdef bytes excerpt(Scan *scan, int64_t start):
    cdef int64_t end = start
    while end - start < 400 and scan.text[end] not in b"\r\n":
        end += 1
    return scan.text[start:end]


cdef void copy_labels(Scan *scan, Chunk chunk) except *:
    """Copy the spellings out of the text, whose buffer is about to be used again."""
    cdef int64_t i, total = 0
    chunk.label_numbers = np.empty(scan.n_labels)
    chunk.label_ends = np.zeros(scan.n_labels + 1, np.int64)
    cdef double[::1] numbers = chunk.label_numbers
    cdef int64_t[::1] ends = chunk.label_ends
    for i in range(scan.n_labels):
        numbers[i] = scan.labels[i].number
        total += scan.labels[i].length if scan.labels[i].used else 0
        ends[i + 1] = total
    chunk.label_text = PyBytes_FromStringAndSize(NULL, total)
    cdef char *out = chunk.label_text
    for i in range(scan.n_labels):
        memcpy(out + ends[i], scan.text + scan.labels[i].start, ends[i + 1] - ends[i])


def format_rows(
    const int64_t[::1] indptr, const index_t[::1] indices, const value_t[::1] values,
    const int64_t[::1] label_ptr, const int64_t[::1] label_ids, const double[::1] label_numbers,
    list label_names, const double[::1] weights, const int64_t[::1] qid, int64_t index_base,
    bint pair_needed,
):
    cdef int64_t row, at, n_rows = indptr.shape[0] - 1, size
    cdef bytes name
    cdef char *out
    cdef char *line
    check_pointers(indptr, n_rows, min(indices.shape[0], values.shape[0]))
    check_pointers(label_ptr, n_rows, label_ids.shape[0])
    if (weights is not None and len(weights) != n_rows) or (qid is not None and len(qid) != n_rows):
        raise ValueError("there must be one weight and one qid a row")
    size = (indptr[n_rows] - indptr[0] + 2 * n_rows) * 2 * NUMBER_BYTES
    for at in range(label_ptr[0], label_ptr[n_rows]):
        if not 0 <= label_ids[at] < min(len(label_names), label_numbers.shape[0]):
            raise ValueError("a label is outside its table")
        name = label_names[label_ids[at]]
        size += 1 + (NUMBER_BYTES if name is None else len(name))

    cdef char *text = <char *>PyMem_Malloc(size + 1)
    if not text:
        raise MemoryError
    try:
        out = text
        for row in range(n_rows):
            line = out
            for at in range(label_ptr[row], label_ptr[row + 1]):
                if at > label_ptr[row]:
                    out = put(out, b",", 1)
                name = label_names[label_ids[at]]
                if name is None:
                    out = write_number(out, label_numbers[label_ids[at]], False)
                else:
                    out = put(out, name, len(name))
            if indptr[row] == indptr[row + 1] and out == line:
                pair_needed = True  # a blank line would not be a row
            if qid is not None and qid[row] != NO_QID:
                out = write_whole(put(out, b" qid:", 5), qid[row])
            if weights is not None and weights[row] != 1:
                out = write_number(put(out, b" cost:", 6), weights[row], False)
            for at in range(indptr[row], indptr[row + 1]):
                out = write_whole(put(out, b" ", 1), indices[at])
                out = write_number(put(out, b":", 1), values[at], value_t is float)
            if pair_needed and indptr[row] == indptr[row + 1]:
                out = put(write_whole(put(out, b" ", 1), index_base), b":0", 2)
            pair_needed = False
            out = put(out, b"\n", 1)
        return PyBytes_FromStringAndSize(text, out - text)
    finally:
        PyMem_Free(text)


cdef inline char *put(char *out, const char *piece, size_t length) noexcept:
    memcpy(out, piece, length)
    return out + length


cdef void check_pointers(const int64_t[::1] pointers, int64_t n_rows, int64_t limit) except *:
    cdef int64_t row
    if n_rows < 0 or pointers.shape[0] != n_rows + 1 or pointers[0] < 0 or pointers[n_rows] > limit:
        raise ValueError("row pointers are outside their arrays")
    for row in range(n_rows):
        if pointers[row] > pointers[row + 1]:
            raise ValueError("row pointers decrease")
