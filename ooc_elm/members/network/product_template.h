/* One matrix product from its macros: a block of ROWS by two vectors stays in registers. */
TARGET static void NAME(int m, int n, int k, const ITEM *a, ptrdiff_t a_row, ptrdiff_t a_step,
                        const ITEM *b, float *c, int add)
{
    typedef float vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
    for (int j = 0; j < n; j += 2 * LANES)
        for (int i = 0; i < m; i += ROWS) {
            vector sums[ROWS][2];
            _Pragma("GCC unroll 8") for (int r = 0; r < ROWS; r++) {
                const vector *old = (const vector *)(c + (ptrdiff_t)(i + r) * n + j), zero = {0};
                sums[r][0] = add ? old[0] : zero;
                sums[r][1] = add ? old[1] : zero;
            }
            const ITEM *left = a + i * a_row, *right = b + j;
            for (int s = 0; s < k; s++, left += a_step, right += n) {
                const vector low = ((const vector *)right)[0], high = ((const vector *)right)[1];
                _Pragma("GCC unroll 8") for (int r = 0; r < ROWS; r++) {
                    sums[r][0] = ADD_PRODUCT(sums[r][0], left[r * a_row], low);
                    sums[r][1] = ADD_PRODUCT(sums[r][1], left[r * a_row], high);
                }
            }
            _Pragma("GCC unroll 8") for (int r = 0; r < ROWS; r++) {
                vector *out = (vector *)(c + (ptrdiff_t)(i + r) * n + j);
                out[0] = sums[r][0];
                out[1] = sums[r][1];
            }
        }
}
#undef NAME
#undef TARGET
#undef LANES
#undef ROWS
