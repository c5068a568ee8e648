/* The loops of _rows.pyx that gain from wide vectors, once for each pair of dtypes. */
#include <string.h>

#include "clones.h"
#include "splitmix.h"

/* The hashes are part of the file formats: see docs/store-format.md before changing anything. */
#define GOLDEN 0x9E3779B97F4A7C15ULL

/* A value that rounds to zero is masked out, because a float32 store would drop it. */
#define DEFINE_HASH_ROWS(NAME, INDEX, VALUE)                                               \
    CLONED static void NAME(const int64_t *indptr, const INDEX *indices,                   \
                            const VALUE *values, int64_t n_rows, uint64_t *out) {          \
        for (int64_t row = 0; row < n_rows; row++) {                                       \
            uint64_t total = GOLDEN;                                                       \
            for (int64_t at = indptr[row]; at < indptr[row + 1]; at++) {                   \
                float rounded = (float)values[at];                                         \
                uint32_t bits;                                                             \
                memcpy(&bits, &rounded, sizeof bits);                                      \
                uint64_t mask = 0 - (uint64_t)((bits & 0x7FFFFFFF) != 0);                  \
                total += mix64((uint64_t)indices[at] * GOLDEN + bits) & mask;              \
            }                                                                              \
            out[row] = mix64(total);                                                       \
        }                                                                                  \
    }

DEFINE_HASH_ROWS(hash_rows_i4_f4, int32_t, float)
DEFINE_HASH_ROWS(hash_rows_i4_f8, int32_t, double)
DEFINE_HASH_ROWS(hash_rows_i8_f4, int64_t, float)
DEFINE_HASH_ROWS(hash_rows_i8_f8, int64_t, double)

/* How many indices do not exceed the one before. */
#define DEFINE_COUNT_FALLS(NAME, INDEX)                                                    \
    CLONED static int64_t NAME(const INDEX *indices, int64_t count) {                      \
        int64_t falls = 0;                                                                 \
        for (int64_t at = 1; at < count; at++) falls += indices[at] <= indices[at - 1];    \
        return falls;                                                                      \
    }

DEFINE_COUNT_FALLS(count_falls_i4, int32_t)
DEFINE_COUNT_FALLS(count_falls_i8, int64_t)

/* Whether any value is zero, infinite or NaN; x - x is 0 only for a finite x. */
#define DEFINE_ANY_UNUSABLE(NAME, VALUE)                                                   \
    CLONED static int NAME(const VALUE *values, int64_t count) {                           \
        int found = 0;                                                                     \
        for (int64_t at = 0; at < count; at++)                                             \
            found |= (values[at] == 0) | (values[at] - values[at] != 0);                   \
        return found;                                                                      \
    }

DEFINE_ANY_UNUSABLE(any_unusable_f4, float)
DEFINE_ANY_UNUSABLE(any_unusable_f8, double)
