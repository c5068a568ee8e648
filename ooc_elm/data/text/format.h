/* Numbers to their shortest decimal text. Each writer returns the end of what it wrote. */
#ifndef OOC_ELM_FORMAT_H
#define OOC_ELM_FORMAT_H
#include <Python.h>

#include "decimal.h"

#define NUMBER_BYTES 26 /* no number written here is longer */

static char *write_whole(char *out, int64_t value) {
    char digits[20], *first = digits + 20;
    uint64_t rest = value < 0 ? 0 - (uint64_t)value : (uint64_t)value;
    do *--first = (char)('0' + rest % 10);
    while (rest /= 10);
    if (value < 0) *out++ = '-';
    while (first < digits + 20) *out++ = *first++;
    return out;
}

/* Write digits * 10^power, with an exponent where Python's repr would use one. */
static char *write_decimal(char *out, uint64_t digits, int power) {
    char text[20];
    int count, point;
    for (; digits % 10 == 0; digits /= 10) power++;
    count = (int)(write_whole(text, (int64_t)digits) - text);
    point = count + power;
    if (point < -3 || point > 16) {
        for (int i = 0; i < count; i++) {
            if (i == 1) *out++ = '.';
            *out++ = text[i];
        }
        *out++ = 'e';
        return write_whole(out, point - 1);
    }
    if (point <= 0) {
        *out++ = '0';
        *out++ = '.';
        for (int i = point; i < 0; i++) *out++ = '0';
    }
    for (int i = 0; i < count || i < point; i++) {
        if (i && i == point) *out++ = '.';
        *out++ = i < count ? text[i] : '0';
    }
    return out;
}

static int reads_back(uint64_t digits, int power, int single, double value) {
    double read;
    if (!(single ? try_single(digits, power, &read) : try_double(digits, power, 0, &read))) {
        char text[20];
        char *end = write_whole(text, (int64_t)digits);
        read = round_long_decimal((uint8_t *)text, (uint8_t *)end, power, single);
    }
    return read == value;
}

/* Write the fewest digits that read back as `value`; NULL means a Python error. Needs the GIL.

   A normal float32 has at most one spelling of 6 digits, and a float64 of 15, so trying that
   length and dropping its zeros finds every shorter one. */
static char *write_number(char *out, double value, int single) {
    char *text;
    if (fabs(value) < (single ? 1e6 : 1e15) && value == (double)(int64_t)value)
        return write_whole(out, (int64_t)value);
    if (value < 0) *out++ = '-', value = -value;
    if (value > 1e-280 && value < 1e280) {
        int binary, leading, count = !single ? 15 : value < FLT_MIN ? 1 : 6;
        frexp(value, &binary);
        leading = (int)floor((binary - 1) * 0.30102999566398120);
        leading += value >= POWERS[MAX_POWER + leading + 1].nearest;
        for (; count <= (single ? 9 : 15); count++) {
            int power = leading + 1 - count;
            uint64_t digits = (uint64_t)(value * POWERS[MAX_POWER - power].nearest + 0.5);
            if (reads_back(digits, power, single, value)) return write_decimal(out, digits, power);
        }
    }
    if (!(text = PyOS_double_to_string(value, 'r', 0, 0, NULL))) return NULL;
    for (const char *c = text; *c; c++) *out++ = *c;
    PyMem_Free(text);
    return out;
}

#endif
