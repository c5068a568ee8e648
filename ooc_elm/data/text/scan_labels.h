/* The start of a line: no label, one, or a set, and perhaps a weight. */
#ifndef OOC_ELM_SCAN_LABELS_H
#define OOC_ELM_SCAN_LABELS_H
#include "scan.h"

static int spells(const uint8_t *p, int64_t length, const char *word) {
    if (length != (int64_t)strlen(word)) return 0;
    for (int64_t i = 0; i < length; i++)
        if ((p[i] | 0x20) != word[i]) return 0;
    return 1;
}

/* Whether a word is a number gone wrong, which must not pass as the name of a class. */
static int is_spoilt_number(const uint8_t *p, int64_t length) {
    if (length > 3 && !memcmp(p, "\xE2\x88\x92", 3)) return 1; /* a typographic minus */
    if (length > 3 && !memcmp(p, "np.", 3) && p[length - 1] == ')') return 1;
    if (*p == '-' || *p == '+') p++, length--;
    return spells(p, length, "nan") || spells(p, length, "inf") || spells(p, length, "infinity");
}

static int is_integer(const uint8_t *p, const uint8_t *end) {
    for (p += !is_digit(*p); p < end && is_digit(*p);) p++;
    return p == end;
}

/* Return the label's position in scan->labels, adding it if it is new. */
static uint32_t find_label(Scan *scan, const uint8_t *p, uint32_t length, double number) {
    const int is_text = number != number;
    uint64_t hash = 0, slot;
    Label *label;
    if (is_text)
        for (uint32_t i = 0; i < length; i++) hash = (hash ^ p[i]) * 0x100000001B3u;
    else
        memcpy(&hash, &number, 8);
    hash = (hash ^ hash >> 32) * 0x9E3779B97F4A7C15u;
    for (slot = hash >> 32;; slot++) {
        uint32_t *entry = &scan->slots[slot & scan->slot_mask];
        if (!*entry) {
            *entry = (uint32_t)++scan->n_labels;
            label = &scan->labels[*entry - 1];
            label->number = number;
            label->last_visit = label->used = 0;
            break;
        }
        label = &scan->labels[*entry - 1];
        if (is_text ? label->length == length && !memcmp(scan->text + label->start, p, length)
                    : label->number == number)
            break;
    }
    if (!label->used) {
        label->start = p - scan->text;
        label->length = length;
    } else if (label->length != length && number != floor(number) &&
               (p[length - 1] == '0' || scan->text[label->start + label->length - 1] == '0')) {
        scan->padded_label = number;
    }
    return (uint32_t)(label - scan->labels);
}

/* Whether the next field is index:value, qid:N or cost:W rather than a label. */
static int starts_pair(const uint8_t *p) {
    while (!ends_token(*p) && *p != ':' && *p != ',') p++;
    return *p == ':';
}

static Cause scan_weight(Row *row, const uint8_t *p) {
    p = read_number(p, 0, &row->weight);
    if (!p || !ends_token(*p) || row->has_weight || !(row->weight >= 0 && row->weight <= FLT_MAX))
        return BAD_WEIGHT;
    row->has_weight = 1;
    row->at = p;
    return FINE;
}

static Cause scan_labels(Scan *scan, Row *row) {
    const uint8_t *p = row->at;
    int members = 0, doubtful = 0;
    if (ends_row(*p) || (!scan->label_weights && starts_pair(p))) {
        row->kinds |= 1 << UNLABELLED;
        return FINE;
    }
    scan->visit++;
    for (;;) {
        const uint8_t *start = p;
        double number;
        uint32_t id;
        p = read_number(start, 0, &number);
        if (p && (ends_token(*p) || *p == ',' || *p == ':')) {
            if (fabs(number) > DBL_MAX) return BAD_LABEL;
            /* "-1,5", "1,000" and "1,0.5" are decimal commas or a CSV, not sets of labels. */
            doubtful |= *start == '-' || (*start == '0' && is_digit(start[1])) ||
                        number != floor(number);
            if (number == 0) number = 0; /* -0 and 0 are one class */
            if (fabs(number) >= 9007199254740992.0 && is_integer(start, p)) number = NAN;
            if (scan->padded_as_text && p[-1] == '0' && number != floor(number)) number = NAN;
            row->kinds |= 1 << NUMBERED;
        } else { /* here '#' is a letter, as in "C#" */
            for (p = start; *p > ' ' && *p != ',' && *p != ':' && *p != 0x7F;) p++;
            if (p == start || *start == '#' || is_spoilt_number(start, p - start)) return BAD_LABEL;
            if (!ends_token(*p) && *p != ',' && *p != ':') return BAD_LABEL;
            number = NAN;
            row->kinds |= 1 << NAMED;
        }
        if (p - start > MAX_LABEL_BYTES) return LONG_LABEL;
        if (++members > MAX_ROW_LABELS) return MANY_LABELS;
        id = find_label(scan, start, (uint32_t)(p - start), number);
        if (scan->labels[id].last_visit == scan->visit)
            doubtful = 1;
        else
            scan->label_ids[row->n_label_ids++] = id;
        scan->labels[id].last_visit = scan->visit;
        start = skip_blanks(p);
        if (*start != ',') break;
        p = skip_blanks(start + 1);
    }
    if (members > 1) {
        if (doubtful && !scan->multilabel) return DOUBTFUL_SET;
        row->kinds |= 1 << LABEL_SET;
    }
    if (*p == ':') return scan->label_weights ? scan_weight(row, p + 1) : BAD_LABEL;
    row->at = p;
    return FINE;
}

#endif
