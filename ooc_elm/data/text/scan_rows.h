/* The scanner: whole lines of LIBSVM text to CSR arrays. It needs no interpreter. */
#ifndef OOC_ELM_SCAN_ROWS_H
#define OOC_ELM_SCAN_ROWS_H
#include "scan_labels.h"
#include "scan_vector.h"

typedef struct {
    int64_t index;
    double value;
} Pair;

INLINE void put_pair(void *indices, void *values, int64_t at, Pair pair, int single, int wide) {
    if (wide) ((int64_t *)indices)[at] = pair.index;
    else ((int32_t *)indices)[at] = (int32_t)pair.index;
    if (single) ((float *)values)[at] = (float)pair.value;
    else ((double *)values)[at] = pair.value;
}

INLINE Pair get_pair(const Scan *scan, int64_t at) {
    Pair pair;
    pair.index = scan->wide ? ((int64_t *)scan->indices)[at] : ((int32_t *)scan->indices)[at];
    pair.value = scan->single ? ((float *)scan->values)[at] : ((double *)scan->values)[at];
    return pair;
}

static int by_index(const void *a, const void *b) {
    int64_t left = ((const Pair *)a)->index, right = ((const Pair *)b)->index;
    return (left > right) - (left < right);
}

static Cause sort_row(Scan *scan, Row *row) {
    const int64_t count = row->nnz - scan->nnz;
    Pair *pairs = (Pair *)malloc((size_t)count * sizeof(Pair));
    Cause cause = FINE;
    if (!pairs) return NO_MEMORY;
    for (int64_t i = 0; i < count; i++) pairs[i] = get_pair(scan, scan->nnz + i);
    qsort(pairs, (size_t)count, sizeof(Pair), by_index);
    for (int64_t i = 0; i < count && !cause; i++) {
        put_pair(scan->indices, scan->values, scan->nnz + i, pairs[i], scan->single, scan->wide);
        if (i && pairs[i].index == pairs[i - 1].index) {
            row->repeated = pairs[i].index;
            cause = REPEATED_INDEX;
        }
    }
    free(pairs);
    return cause;
}

static void drop_zeros(Scan *scan, Row *row) {
    int64_t kept = scan->nnz;
    for (int64_t at = scan->nnz; at < row->nnz; at++) {
        Pair pair = get_pair(scan, at);
        put_pair(scan->indices, scan->values, kept, pair, scan->single, scan->wide);
        kept += pair.value != 0;
    }
    row->nnz = kept;
}

/* Read qid:N or cost:W. */
static Cause scan_named_field(Row *row) {
    const uint8_t *p = row->at;
    int negative;
    if (!memcmp(p, "cost:", 5)) return scan_weight(row, skip_blanks(p + 5));
    if (memcmp(p, "qid:", 4)) return BAD_PAIR;
    p = skip_blanks(p + 4);
    negative = *p == '-';
    p = read_whole(p + negative, &row->qid);
    if (!p || !ends_token(*p) || row->has_qid) return BAD_QID;
    if (negative) row->qid = -row->qid;
    row->has_qid = 1;
    row->at = p;
    return FINE;
}

/* Note a value, written from `start` to `end`, if float32 has lost its last digits. */
static void check_large_value(Scan *scan, Pair pair, const uint8_t *start, const uint8_t *end) {
    const uint8_t *p = start;
    double exact;
    while (p < end && (*p | 0x20) != 'e') p++;
    if (p < end && p - start <= FLT_DIG + 2) return; /* as short as 1.23457e9 */
    read_number(start, 0, &exact);
    if (exact != pair.value && fabs(exact) < LARGE_TO) {
        Rounded rounded = {scan->n_lines, pair.index, exact};
        scan->rounded = rounded;
    }
}

/* The general loop, compiled once for each pair of types. Blanks, names and faults are tested for
   only after the ordinary reading has failed. */
INLINE Cause scan_pairs(Scan *scan, Row *row, const int single, const int wide) {
    void *indices = scan->indices, *values = scan->values;
    const uint8_t *p = row->at;
    Run run = {row->nnz, -1, 0, 0};
    int tries = has_vectors && !wide ? 4 : 0; /* spent by each try that reads nothing */
    Cause cause;
    for (;;) {
        Pair pair;
        const uint8_t *start, *end, *colon;
        if (tries) {
            Run longer = run; /* a copy, so that `run` can stay in registers */
            p = scan_ordinary_pairs(p, scan, &longer);
            tries -= longer.nnz == run.nnz;
            run = longer;
        }
        colon = read_whole(++p, &pair.index);
        if (!LIKELY(p[-1] == ' ' && colon && *colon == ':')) {
            row->at = p = skip_blanks(p - 1);
            if (ends_row(*p)) break;
            colon = read_whole(p + (*p == '+'), &pair.index);
            if (!colon || *colon != ':') {
                if ((cause = scan_named_field(row))) return cause;
                p = row->at;
                continue;
            }
        }
        start = LIKELY(colon[1] > ' ') ? colon + 1 : skip_blanks(colon + 1);
        end = read_number(start, single, &pair.value);
        if (!LIKELY(end && (*end == ' ' || ends_token(*end)))) return row->at = p, BAD_VALUE;
        if (!LIKELY(fabs(pair.value) < LARGE_FROM)) {
            if (!(fabs(pair.value) <= DBL_MAX)) return row->at = p, HUGE_VALUE;
            if (single && !scan->rounded.line) check_large_value(scan, pair, start, end);
        }
        if (!wide && !LIKELY(pair.index < INT32_MAX)) return NEEDS_WIDE;
        put_pair(indices, values, run.nnz++, pair, single, wide);
        run.unsorted |= pair.index <= run.previous_index;
        run.zeros |= pair.value == 0;
        run.previous_index = pair.index;
        p = end;
    }
    if (run.nnz == row->nnz) return FINE;
    row->nnz = run.nnz;
    if (run.unsorted && (cause = sort_row(scan, row))) return cause;
    row->kinds |= 1 << WITH_PAIRS | (row->kinds >> NAMED & 1) << NAMED_WITH_PAIRS;
    row->min_index = get_pair(scan, scan->nnz).index;
    row->max_index = get_pair(scan, run.nnz - 1).index;
    if (run.zeros) drop_zeros(scan, row);
    return FINE;
}

CLONED static Cause scan_fields(Scan *scan, Row *row) {
    Cause cause = scan_labels(scan, row);
    if (cause) return cause;
    if (scan->single) return scan->wide ? scan_pairs(scan, row, 1, 1) : scan_pairs(scan, row, 1, 0);
    return scan->wide ? scan_pairs(scan, row, 0, 1) : scan_pairs(scan, row, 0, 0);
}

static void keep_row(Scan *scan, const Row *row) {
    for (int64_t i = scan->n_label_ids; i < row->n_label_ids; i++)
        scan->labels[scan->label_ids[i]].used = 1;
    for (int kind = 0; kind < N_KINDS; kind++)
        if (row->kinds >> kind & 1 && !scan->kind_rows[kind]++)
            scan->first_line[kind] = scan->n_lines;
    if (row->min_index == 0 && !scan->zero_line) scan->zero_line = scan->n_lines;
    if (row->max_index > scan->max_index) scan->max_index = row->max_index;
    if (scan->weights) scan->weights[scan->n_rows] = row->weight;
    if (scan->qid) scan->qid[scan->n_rows] = row->qid;
    scan->has_weights |= row->has_weight;
    scan->has_qid |= row->has_qid;
    scan->n_rows++;
    scan->indptr[scan->n_rows] = scan->nnz = row->nnz;
    scan->label_ptr[scan->n_rows] = scan->n_label_ids = row->n_label_ids;
}

static void note_fault(Scan *scan, const Row *row, Cause cause, const uint8_t *line) {
    if (scan->n_faults < FAULTS_KEPT) {
        Fault fault = {cause, scan->n_lines, line - scan->text, row->at - scan->text, row->repeated};
        scan->faults[scan->n_faults] = fault;
    }
    scan->n_faults++;
}

/* Scan the chunk, to its first fault unless bad lines are skipped.
   Returns FINE, NEEDS_WIDE or NO_MEMORY; the faults of lines are listed in the Scan. */
static Cause scan_chunk(Scan *scan) {
    const uint8_t *p = scan->text, *end = p + scan->size, *returns_end = p;
    scan->indptr[0] = scan->label_ptr[0] = 0;
    scan->max_index = -1;
    while (p < end) {
        const uint8_t *line = p;
        Row row = {p, scan->nnz, scan->n_label_ids, NO_QID, -1, -1, -1, 1.0, 0, 0, 1 << ANY_ROW};
        Cause cause = FINE;
        int is_row;
        scan->n_lines++;
        while (*p == 0xEF && p[1] == 0xBB && p[2] == 0xBF) p += 3; /* files joined by cat */
        row.at = p = skip_blanks(p);
        is_row = *p != '#' && (scan->blank_rows || !is_line_end(*p));
        if (is_row) cause = scan_fields(scan, &row);
        if (cause >= NEEDS_WIDE) return cause;
        for (p = row.at; !is_line_end(*p); p++)
            if (!*p && !cause) cause = NUL_IN_COMMENT, row.at = p;
        if (is_row && !cause && row.kinds & scan->unwanted_kinds) cause = UNWANTED_ROW;
        if (cause) {
            note_fault(scan, &row, cause, line);
            if (scan->rounded.line == scan->n_lines) scan->rounded.line = 0;
            if (!scan->skip_bad_lines) break;
        } else if (is_row) {
            keep_row(scan, &row);
        }
        /* Any number of CRs and then LF end one line; without the LF, each CR ends one. */
        if (returns_end <= p)
            for (returns_end = p; returns_end < end && *returns_end == '\r';) returns_end++;
        p = returns_end < end && *returns_end == '\n' ? returns_end + 1 : p + 1;
    }
    return FINE;
}

#endif
