/* Decimal text to correctly rounded floats, whatever the locale.

   Each conversion first computes an approximation with a known error. Only when that lies too
   close to the midpoint of two floats to decide does the C library see the digits. */
#ifndef OOC_ELM_DECIMAL_H
#define OOC_ELM_DECIMAL_H
#include <float.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if defined(__GNUC__)
#define INLINE static inline __attribute__((always_inline))
#define LIKELY(x) __builtin_expect(!!(x), 1)
#define trailing_zeros(x) __builtin_ctzll(x)
#else
#define INLINE static __forceinline
#define LIKELY(x) (x)
INLINE int trailing_zeros(uint64_t x) {
    int n = 0;
    for (; !(x & 1); x >>= 1) n++;
    return n;
}
#endif

#define MAX_POWER 300    /* the tables cover 10^-MAX_POWER to 10^MAX_POWER */
#define EXACT_DIGITS 19  /* as many as always fit 64 bits */
#define DECIDING_DIGITS 800 /* a midpoint of two doubles has fewer significant digits */

/* 10^q lies in [mantissa, mantissa + 1) * 2^exponent, and `nearest` is its nearest double. */
typedef struct {
    uint64_t mantissa;
    double nearest;
    int exponent;
} Power;

static Power POWERS[2 * MAX_POWER + 1]; /* filled when the module loads */
static const uint64_t TENS[9] = {1, 10, 100, 1000, 10000, 100000, 1000000, 10000000, 100000000};

INLINE int is_digit(uint8_t c) { return (uint8_t)(c - '0') < 10; }

/* Read up to eight digits at once, without a branch on their number. Touches p[0..7]. */
INLINE int read_digits(const uint8_t *p, uint64_t *value) {
    uint64_t word, others;
    int count;
    memcpy(&word, p, 8);
#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
    word = __builtin_bswap64(word);
#endif
    word ^= 0x3030303030303030u;
    others = ((word + 0x7676767676767676u) | word) & 0x8080808080808080u;
    if (LIKELY(others)) {
        int bit = trailing_zeros(others);
        count = bit >> 3;
        word = (word << 8) << (63 - bit); /* drops what follows the digits */
    } else {
        count = 8;
    }
    word = (word * (10 * 0x100 + 1) >> 8) & 0x00FF00FF00FF00FFu;
    word = (word * (100 * 0x10000 + 1) >> 16) & 0x0000FFFF0000FFFFu;
    *value = word * (10000 * 0x100000000u + 1) >> 32;
    return count;
}

/* Append a run of digits to `value`, which wraps beyond EXACT_DIGITS; return the run's end. */
INLINE const uint8_t *append_digits(const uint8_t *p, uint64_t *value) {
    for (;;) {
        uint64_t group;
        int count = read_digits(p, &group);
        *value = *value * TENS[count] + group;
        if (LIKELY(count < 8)) return p + count;
        p += 8;
    }
}

INLINE uint64_t high_product(uint64_t a, uint64_t b) {
#if defined(__SIZEOF_INT128__)
    return (uint64_t)((unsigned __int128)a * b >> 64);
#else
    uint64_t a0 = (uint32_t)a, a1 = a >> 32, b0 = (uint32_t)b, b1 = b >> 32;
    uint64_t middle = a1 * b0 + (a0 * b0 >> 32);
    return a1 * b1 + (middle >> 32) + ((a0 * b1 + (uint32_t)middle) >> 32);
#endif
}

INLINE int leading_zeros(uint64_t x) {
#if defined(__GNUC__)
    return __builtin_clzll(x);
#else
    int n = 0;
    for (; !(x >> 63); x <<= 1) n++;
    return n;
#endif
}

/* Round digits * 10^power to float32, or return 0 if undecided. The product in double is off by
   a few units of its last place, and float32 drops 29 bits. */
INLINE int try_single(uint64_t digits, int64_t power, double *out) {
    double product;
    uint64_t bits;
    if (power < -37 || power > 38) return 0; /* may be subnormal, or overflows */
    product = (double)digits * POWERS[MAX_POWER + power].nearest;
    memcpy(&bits, &product, 8);
    if ((bits & 0x1FFFFFFF) - (0x10000000 - 8) <= 16 || product > FLT_MAX) return 0;
    *out = (float)product;
    return 1;
}

/* The same for float64; `inexact` says that further digits were dropped. */
INLINE int try_double(uint64_t digits, int64_t power, int inexact, double *out) {
    const Power *ten;
    uint64_t high, half, rest, bits;
    int shift, dropped;
    if (power < -MAX_POWER || power > MAX_POWER - 20) return 0;
    if (digits < (uint64_t)1 << 53 && power >= -22 && power <= 22) { /* both factors are exact */
        *out = power < 0 ? (double)digits / POWERS[MAX_POWER - power].nearest
                         : (double)digits * POWERS[MAX_POWER + power].nearest;
        return 1;
    }
    if (!digits) return 0;
    ten = &POWERS[MAX_POWER + power];
    shift = leading_zeros(digits);
    /* The true product is in [high, high + 2), or up to 2^shift <= 16 more if inexact. */
    high = high_product(digits << shift, ten->mantissa);
    dropped = 10 + (int)(high >> 63);
    half = (uint64_t)1 << (dropped - 1);
    rest = high & (2 * half - 1);
    if (half - rest <= (inexact ? 20u : 2u)) return 0;
    /* Adding the mantissa, leading bit included, lets a carry reach the exponent. */
    bits = (uint64_t)(ten->exponent + 64 - shift + dropped + 1074) << 52;
    bits += (high >> dropped) + (rest > half);
    memcpy(out, &bits, 8);
    return 1;
}

/* Round the digits in [p, end), a point ignored, times 10^power. Any length and any magnitude. */
static double round_long_decimal(const uint8_t *p, const uint8_t *end, int64_t power, int single) {
    char text[DECIDING_DIGITS + 32];
    uint64_t leading = 0;
    int n = 0, sticky = 0;
    int64_t scale;
    double value;
    for (; p < end; p++) {
        if (*p == '.' || (!n && *p == '0')) continue;
        if (n < EXACT_DIGITS) leading = leading * 10 + (*p - '0');
        if (n < DECIDING_DIGITS) {
            text[n++] = (char)*p;
        } else {
            sticky |= *p != '0';
            power++;
        }
    }
    if (!n) return 0.0;
    scale = n > EXACT_DIGITS ? power + n - EXACT_DIGITS : power;
    if (single ? try_single(leading, scale, &value)
               : try_double(leading, scale, n > EXACT_DIGITS, &value))
        return value;
    if (sticky) {
        text[n++] = '1';
        power--;
    }
    /* Written without a point, the number means the same in every locale. */
    snprintf(text + n, 30, "e%d", (int)(power < -9999 ? -9999 : power > 9999 ? 9999 : power));
    return single ? (double)strtof(text, NULL) : strtod(text, NULL);
}

/* Read a number, rounded once to float32 if `single`; return its end, or NULL if there is none.
   An overflow gives infinity. The text must go on for eight bytes beyond the number. */
INLINE const uint8_t *read_number(const uint8_t *p, int single, double *out) {
    const uint8_t *first, *last;
    uint64_t digits = 0, sign = 0, bits;
    int64_t power = 0, count;
    double value;
    if (*p < '.') {
        sign = (uint64_t)(*p == '-') << 63;
        p += *p == '-' || *p == '+';
    }
    first = p;
    if (p[1] == '.' && is_digit(*p))
        digits = *p++ - '0';
    else
        p = append_digits(p, &digits);
    count = p - first;
    if (*p == '.') {
        const uint8_t *fraction = p + 1;
        p = append_digits(fraction, &digits);
        power = fraction - p;
        count -= power;
    }
    if (!count) return NULL;
    last = p;
    if ((*p | 0x20) == 'e') {
        const uint8_t *q = p + 1 + (p[1] == '-' || p[1] == '+');
        int64_t exponent = 0;
        if (!is_digit(*q)) return NULL;
        for (; is_digit(*q); q++)
            if (exponent < (int64_t)1 << 40) exponent = exponent * 10 + (*q - '0');
        power += p[1] == '-' ? -exponent : exponent;
        p = q;
    }
    if (count > EXACT_DIGITS) { /* leading zeros cannot have made `digits` wrap */
        const uint8_t *q = first;
        for (; q < last && (*q == '0' || *q == '.'); q++) count -= *q == '0';
    }
    if (!LIKELY(count <= EXACT_DIGITS && (single ? try_single(digits, power, &value)
                                                 : try_double(digits, power, 0, &value))))
        value = round_long_decimal(first, last, power, single);
    memcpy(&bits, &value, 8);
    bits |= sign;
    memcpy(out, &bits, 8);
    return p;
}

/* Read digits as a number below 2^63; return their end, or NULL if none or too large. */
INLINE const uint8_t *read_whole(const uint8_t *p, int64_t *out) {
    uint64_t value;
    int count = read_digits(p, &value);
    p += count;
    if (!LIKELY(count > 0 && count < 8)) {
        if (!count) return NULL;
        for (; is_digit(*p); p++) {
            if (value > INT64_MAX / 10) return NULL;
            value = value * 10 + (*p - '0');
        }
        if (value > INT64_MAX) return NULL;
    }
    *out = (int64_t)value;
    return p;
}

#endif
