/* The finaliser of SplitMix64. Row hashes, hashed words and random weights are defined by it, so
   the file formats depend on it. `data.block.mixed` is the same for NumPy. */
#include <stdint.h>

static inline uint64_t mix64(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL;
    return x ^ (x >> 31);
}
