/* Runs of ordinary pairs, such as " 17:-0.25", read with AVX2 and no branch on their shape.
   It stops at anything else, and the general loop in scan_rows.h gives the same results. */
#ifndef OOC_ELM_SCAN_VECTOR_H
#define OOC_ELM_SCAN_VECTOR_H
#include "scan.h"

/* The pairs of one row so far. */
typedef struct {
    int64_t nnz, previous_index;
    int unsorted, zeros;
} Run;

#if defined(__x86_64__) && defined(__GNUC__)
#include <immintrin.h>
#define VECTOR __attribute__((target("avx2,bmi,bmi2")))
#define LOAD(bytes) _mm_loadu_si128((const __m128i *)(bytes))

#define PAIR_BYTES 16
#define INDEX_DIGITS 8

/* One way to write a pair: so many digits, a colon, perhaps a minus, digits, perhaps a point. */
typedef struct {
    uint8_t moves[2][16]; /* right-align the digits of the index, and those of the value */
    uint8_t marks[16];    /* the bytes that are not digits; 0 elsewhere */
    uint8_t is_mark[16];
    double divisor; /* a signed power of ten */
} Shape;

static int has_vectors;
static Shape SHAPES[1 + 780]; /* as many as prepare_vectors makes */
/* A pair's key has a bit for each byte that is no digit, its end included. 0 is no shape. */
static uint16_t SHAPE_BY_KEY[2 << PAIR_BYTES];

static void add_shape(int id, int colon, int negative, int point, int length) {
    Shape *shape = &SHAPES[id];
    uint32_t key = 1u << length;
    memset(shape->moves, 0x80, sizeof shape->moves);
    shape->marks[colon] = ':';
    shape->marks[colon + 1] = negative ? '-' : 0;
    if (point < length) shape->marks[point] = '.';
    shape->divisor = negative ? -1 : 1;
    for (int at = length - 1, next[2] = {15, 15}; at >= 0; at--) {
        if (shape->marks[at]) {
            key |= 1u << at;
            shape->is_mark[at] = 0xFF;
        } else {
            shape->moves[at > colon][next[at > colon]--] = (uint8_t)at;
            if (at > point) shape->divisor *= 10;
        }
    }
    SHAPE_BY_KEY[key] = (uint16_t)id;
}

static void prepare_vectors(void) {
    int id = 0;
    has_vectors = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2");
    for (int colon = 1; colon <= INDEX_DIGITS; colon++)
        for (int negative = 0; negative < 2; negative++)
            for (int length = colon + negative + 2; length <= PAIR_BYTES; length++)
                for (int point = colon + negative + 2; point <= length; point++)
                    if (point != length - 1) add_shape(++id, colon, negative, point, length);
}

VECTOR INLINE const uint8_t *read_run(const uint8_t *p, const Scan *scan, Run *out, int single) {
    /* Read through a volatile, or GCC builds each constant anew for every pair. */
    static const volatile int32_t constants[6] = {
        0x21212121, 0x30303030, 0x39393939, 0x010A010A, 0x00010064, 0x00012710};
    const __m256i after_blank = _mm256_set1_epi32(constants[0]);
    const __m256i zero = _mm256_set1_epi32(constants[1]), nine = _mm256_set1_epi32(constants[2]);
    const __m256i by_10 = _mm256_set1_epi32(constants[3]), by_100 = _mm256_set1_epi32(constants[4]);
    const __m256i by_10000 = _mm256_set1_epi32(constants[5]);
    int32_t *indices = (int32_t *)scan->indices;
    void *values = scan->values;
    Run run = *out;
    while (*p == ' ') {
        const __m256i bytes = _mm256_loadu_si256((const __m256i *)(p + 1));
        uint32_t length = _tzcnt_u32(_mm256_movemask_epi8(_mm256_cmpgt_epi8(after_blank, bytes)));
        uint32_t others = _mm256_movemask_epi8(
            _mm256_or_si256(_mm256_cmpgt_epi8(zero, bytes), _mm256_cmpgt_epi8(bytes, nine)));
        const uint8_t *end = p + 1 + length;
        const Shape *shape;
        __m256i digits;
        uint64_t halves, bits;
        int64_t index;
        double value;

        if (!LIKELY(length <= PAIR_BYTES && (LIKELY(*end == ' ') || is_line_end(*end)))) break;
        shape = &SHAPES[SHAPE_BY_KEY[_bzhi_u32(others, length + 1)]];
        if (!LIKELY(shape != SHAPES &&
                    _mm_testz_si128(_mm_xor_si128(LOAD(p + 1), LOAD(shape->marks)),
                                    LOAD(shape->is_mark))))
            break;

        /* Join neighbouring digits three times, in one lane for each of the two numbers. */
        digits = _mm256_sub_epi8(_mm256_broadcastsi128_si256(LOAD(p + 1)), zero);
        digits = _mm256_shuffle_epi8(digits, _mm256_loadu_si256((const __m256i *)shape->moves));
        digits = _mm256_madd_epi16(_mm256_maddubs_epi16(digits, by_10), by_100);
        digits = _mm256_madd_epi16(_mm256_packus_epi32(digits, digits), by_10000);
        index = _mm256_extract_epi32(digits, 1);
        halves = (uint64_t)_mm256_extract_epi64(digits, 2);

        /* Both operands are exact, so the quotient is correctly rounded. Rounding it again is
           wrong only if it fell exactly between two float32 values. */
        value = (double)(int64_t)((halves & 0xFFFFFFFF) * 100000000 + (halves >> 32));
        value /= shape->divisor;
        memcpy(&bits, &value, 8);
        if (single && !LIKELY((bits & 0x1FFFFFFF) != 0x10000000)) break;
        if (single && !LIKELY(fabs(value) < LARGE_FROM) && (bits & 0x1FFFFFFF) && !scan->rounded.line)
            break; /* for the general loop to note */
        if (single) ((float *)values)[run.nnz] = (float)value;
        else ((double *)values)[run.nnz] = value;
        indices[run.nnz++] = (int32_t)index;
        run.unsorted |= index <= run.previous_index;
        run.zeros |= !halves;
        run.previous_index = index;
        p = end;
    }
    *out = run;
    return p;
}

/* Return the end of the last pair read. Needs `has_vectors`, and 32-bit indices. */
VECTOR static const uint8_t *scan_ordinary_pairs(const uint8_t *p, const Scan *scan, Run *run) {
    return scan->single ? read_run(p, scan, run, 1) : read_run(p, scan, run, 0);
}

#else
static const int has_vectors = 0;
static void prepare_vectors(void) {}
static const uint8_t *scan_ordinary_pairs(const uint8_t *p, const Scan *scan, Run *run) { return p; }
#endif

#endif
