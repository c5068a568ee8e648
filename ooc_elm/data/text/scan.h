/* What the scanner of one chunk reads, writes and reports. */
#ifndef OOC_ELM_SCAN_H
#define OOC_ELM_SCAN_H
#include "clones.h"
#include "decimal.h"

#define TEXT_PADDING 64     /* zero bytes needed after a chunk's last line end */
#define MAX_LABEL_BYTES 1000
#define MAX_ROW_LABELS 100000
#define FAULTS_KEPT 5
#define NO_QID (-1) /* as in block.py */
#define LARGE_FROM 0x1p24 /* where float32 loses units that matter, as in rounding.py */
#define LARGE_TO 0x1p63

/* The order is that of FAULT_NAMES in _libsvm.pyx. */
typedef enum {
    FINE,
    BAD_PAIR,
    BAD_VALUE,
    HUGE_VALUE,
    REPEATED_INDEX,
    BAD_LABEL,
    LONG_LABEL,
    MANY_LABELS,
    DOUBTFUL_SET,
    BAD_WEIGHT,
    BAD_QID,
    NUL_IN_COMMENT,
    UNWANTED_ROW,
    NEEDS_WIDE,  /* not the line's fault: scan again with 64-bit indices */
    NO_MEMORY
} Cause;

typedef struct {
    int cause;
    int64_t line, line_start, token_start;
    int64_t index; /* the repeated one */
} Fault;

/* A distinct label of the chunk, with its first spelling on a good line. */
typedef struct {
    double number; /* NaN for text, and for an integer too long for a double */
    int64_t start;
    uint32_t length;
    uint32_t last_visit; /* finds a label that is repeated in a row */
    uint32_t used;
} Label;

/* The first large value that float32 changed. Line 0 is none. */
typedef struct {
    int64_t line, index;
    double value;
} Rounded;

/* Kinds of row whose mixture only the whole file can judge. The order is that of ROW_KINDS. */
enum { ANY_ROW, UNLABELLED, NUMBERED, NAMED, NAMED_WITH_PAIRS, LABEL_SET, WITH_PAIRS, N_KINDS };

typedef struct {
    /* Input: whole lines, followed by TEXT_PADDING zero bytes. */
    const uint8_t *text;
    int64_t size;
    int single, wide, label_weights, multilabel, blank_rows, skip_bad_lines;
    int padded_as_text;      /* whether 3.10 is another label than 3.1 */
    unsigned unwanted_kinds; /* a bit for each kind of row that counts as a bad line */

    /* Output, sized by the caller from a Census. */
    int64_t *indptr, *label_ptr, *qid;
    void *indices, *values;
    double *weights;
    uint32_t *label_ids, *slots; /* slots: a zeroed hash table of 1 + position in `labels` */
    uint64_t slot_mask;
    Label *labels;

    int64_t n_lines, n_rows, nnz, n_label_ids, n_labels, n_faults;
    int64_t max_index;
    int64_t zero_line; /* the first line with index 0; lines count from 1, and 0 is none */
    int64_t first_line[N_KINDS], kind_rows[N_KINDS];
    int has_weights, has_qid;
    uint32_t visit;
    Rounded rounded;
    double padded_label; /* a fraction met with and without a trailing zero, or 0 */
    Fault faults[FAULTS_KEPT];
} Scan;

/* The line being read. It joins the Scan only if all of it is good. */
typedef struct {
    const uint8_t *at; /* the next byte, or after a fault the start of its token */
    int64_t nnz, n_label_ids, qid, min_index, max_index, repeated;
    double weight;
    int has_weight, has_qid;
    unsigned kinds;
} Row;

/* Counts of the bytes that bound the size of the output. */
typedef struct {
    int64_t colons, commas, line_ends, letters;
} Census;

CLONED static void take_census(const uint8_t *text, int64_t size, Census *census) {
    memset(census, 0, sizeof *census);
    for (int64_t start = 0; start < size; start += 64 * 255) {
        /* Byte-wide counters, one a lane, keep the loop in vector registers. */
        uint8_t colons[64] = {0}, commas[64] = {0}, line_ends[64] = {0}, letters[64] = {0};
        int64_t stop = size - start < 64 * 255 ? size : start + 64 * 255;
        for (int64_t at = start; at < stop; at += 64) {
            uint8_t tail[64];
            const uint8_t *bytes = text + at;
            if (stop - at < 64) {
                memset(tail, 0, 64);
                bytes = (const uint8_t *)memcpy(tail, bytes, (size_t)(stop - at));
            }
            for (int i = 0; i < 64; i++) {
                colons[i] += bytes[i] == ':';
                commas[i] += bytes[i] == ',';
                line_ends[i] += (bytes[i] == '\n') | (bytes[i] == '\r');
                letters[i] += (bytes[i] == 'q') | (bytes[i] == 'c');
            }
        }
        for (int i = 0; i < 64; i++) {
            census->colons += colons[i];
            census->commas += commas[i];
            census->line_ends += line_ends[i];
            census->letters += letters[i];
        }
    }
}

INLINE int is_blank(uint8_t c) { return c == ' ' || c == '\t' || c == '\v' || c == '\f'; }
INLINE int is_line_end(uint8_t c) { return c == '\n' || c == '\r'; }
INLINE int ends_row(uint8_t c) { return is_line_end(c) || c == '#'; }
INLINE int ends_token(uint8_t c) { return is_blank(c) || ends_row(c); }

INLINE const uint8_t *skip_blanks(const uint8_t *p) {
    while (is_blank(*p)) p++;
    return p;
}

#endif
