/* Included once for each shape of panel, with REAL, WIDTH and NAMED defined. */

enum { NAMED(STRIP_ROWS) = STRIP_LANES / WIDTH };

INLINED void NAMED(score_row)(const sweep_job *job, ptrdiff_t r, const REAL *point, REAL *out)
{
    const ptrdiff_t stop = job->indptr[r + 1], last_ahead = job->indptr[job->n_rows] - AHEAD - 1;
    const int32_t *slots = job->slots;
    const float *values = job->values;
    ptrdiff_t k = job->indptr[r];
    REAL even[WIDTH], odd[WIDTH]; /* so that one addition need not wait for the last */

    EACH_LANE(WIDTH) even[j] = point[job->n_features * WIDTH + j], odd[j] = 0;
    for (; k + 1 < stop; k += 2) {
        if (WIDTH > 1 && k < last_ahead) {
            prefetch_row(point + (ptrdiff_t)slots[k + AHEAD] * WIDTH);
            prefetch_row(point + (ptrdiff_t)slots[k + AHEAD + 1] * WIDTH);
        }
        NAMED(add_row)(even, values[k], point + (ptrdiff_t)slots[k] * WIDTH);
        NAMED(add_row)(odd, values[k + 1], point + (ptrdiff_t)slots[k + 1] * WIDTH);
    }
    if (k < stop) NAMED(add_row)(even, values[k], point + (ptrdiff_t)slots[k] * WIDTH);
    EACH_LANE(WIDTH) out[j] = even[j] + odd[j];
}

/* The loss of n scores, and its first and second derivatives. */
INLINED void NAMED(judge)(loss_kind kind, int n, const REAL *score, const REAL *goal, REAL *loss,
                          REAL *slope, REAL *curve)
{
    if (kind == LOGISTIC) {
        EACH_LANE(n) curve[j] = NAMED(decay)(score[j] < 0 ? score[j] : -score[j]);
        EACH_LANE(n) loss[j] = NAMED(log1p)(curve[j]);
        EACH_LANE(n) {
            const REAL sign = 2 * goal[j] - 1, margin = sign * score[j];
            const REAL rarer = curve[j] / (1 + curve[j]);
            loss[j] -= margin < 0 ? margin : 0;
            slope[j] = -sign * (margin < 0 ? 1 - rarer : rarer);
            curve[j] = rarer * (1 - rarer);
        }
    } else {
        EACH_LANE(n) {
            const REAL error = score[j] - goal[j];
            curve[j] = (kind == SQUARED) | (error * (1 - 2 * goal[j]) >= 0) ? 1 : 0;
            slope[j] = curve[j] * error;
            loss[j] = slope[j] * error / 2;
        }
    }
}

/* Add a row's gradient. With `sums`, also its values and their squares, weighted by `curve`. */
INLINED void NAMED(spread_row)(const sweep_job *job, ptrdiff_t r, const REAL *slope,
                               const REAL *curve, REAL *gradient, REAL *sums, REAL *squares)
{
    const ptrdiff_t stop = job->indptr[r + 1], last_ahead = job->indptr[job->n_rows] - AHEAD;
    const int32_t *slots = job->slots;
    const float *values = job->values;

    for (ptrdiff_t k = job->indptr[r]; k < stop; k++) {
        const ptrdiff_t at = (ptrdiff_t)slots[k] * WIDTH;
        const REAL x = values[k];
        if (WIDTH > 1 && k < last_ahead) {
            const ptrdiff_t ahead = (ptrdiff_t)slots[k + AHEAD] * WIDTH;
            prefetch_row(gradient + ahead);
            if (sums) prefetch_row(sums + ahead), prefetch_row(squares + ahead);
        }
        NAMED(add_row)(gradient + at, x, slope);
        if (sums) NAMED(add_row)(sums + at, x, curve), NAMED(add_row)(squares + at, x * x, curve);
    }
}

/* Score a few rows, take their losses, and add their gradients while they are still in cache. */
CLONED static void NAMED(sweep)(const sweep_job *job, const REAL *point, REAL *gradient,
                                REAL *sums, REAL *squares)
{
    double slope_total[WIDTH] = {0}, curve_total[WIDTH] = {0};
    double losses[2][WIDTH] = {{0}}, weight_total = 0;
    REAL score[STRIP_LANES], goal[STRIP_LANES];
    REAL loss[STRIP_LANES], slope[STRIP_LANES], curve[STRIP_LANES];

    for (ptrdiff_t first = 0; first < job->n_rows; first += NAMED(STRIP_ROWS)) {
        const ptrdiff_t left = job->n_rows - first;
        const int n_rows = left < NAMED(STRIP_ROWS) ? (int)left : NAMED(STRIP_ROWS);

        EACH_LANE(STRIP_LANES) goal[j] = 0;
        for (int i = 0; i < n_rows; i++) {
            NAMED(score_row)(job, first + i, point, score + i * WIDTH);
            for (int32_t k = job->label_ptr[first + i]; k < job->label_ptr[first + i + 1]; k++) {
                const int32_t lane = job->columns[k] - job->first_column;
                REAL *own = goal + i * WIDTH, value = (REAL)job->goals[k];
                EACH_LANE(WIDTH) own[j] = j == lane ? value : own[j];
            }
        }
        NAMED(judge)(job->loss, n_rows * WIDTH, score, goal, loss, slope, curve);
        for (int i = 0; i < n_rows; i++) {
            const REAL weight = (REAL)job->weights[first + i];
            const int is_left_out = job->folds[first + i] == job->left_out, at = i * WIDTH;
            REAL pull[WIDTH], bend[WIDTH];
            int matters = 0;

            EACH_LANE(WIDTH) losses[is_left_out][j] += weight * loss[at + j];
            if (is_left_out) continue;
            EACH_LANE(WIDTH) pull[j] = weight * slope[at + j], bend[j] = weight * curve[at + j];
            EACH_LANE(WIDTH) slope_total[j] += pull[j], curve_total[j] += bend[j];
            EACH_LANE(WIDTH) matters |= (pull[j] != 0) | (bend[j] != 0);
            weight_total += weight;
            if (matters) NAMED(spread_row)(job, first + i, pull, bend, gradient, sums, squares);
        }
    }
    for (int j = 0; j < WIDTH; j++) {
        gradient[job->n_features * WIDTH + j] += (REAL)slope_total[j];
        job->totals[j] += losses[0][j];
        job->totals[WIDTH + j] += losses[1][j];
        job->totals[2 * WIDTH + j] += weight_total;
        job->totals[3 * WIDTH + j] += curve_total[j];
    }
}

/* out = a * x + b * y over n values, with a factor for each output. `out` may be x or y. */
CLONED static void NAMED(combine)(REAL *out, const double *a, const REAL *x, const double *b,
                                  const REAL *y, ptrdiff_t n)
{
    REAL first[WIDE], second[WIDE];
    ptrdiff_t i = 0;
    EACH_LANE(WIDE) first[j] = (REAL)a[j % WIDTH], second[j] = (REAL)b[j % WIDTH];
    for (; i + WIDE <= n; i += WIDE)
        EACH_LANE(WIDE) out[i + j] = first[j] * x[i + j] + second[j] * y[i + j];
    for (; i < n; i++) out[i] = first[0] * x[i] + second[0] * y[i];
}

/* Add each output's product of x and y, over n values, to `out`. */
CLONED static void NAMED(dots)(const REAL *x, const REAL *y, ptrdiff_t n, double *out)
{
    double lanes[WIDE] = {0};
    ptrdiff_t i = 0;
    for (; i + WIDE <= n; i += WIDE) EACH_LANE(WIDE) lanes[j] += (double)x[i + j] * y[i + j];
    for (; i < n; i++) lanes[0] += (double)x[i] * y[i];
    for (int j = 0; j < WIDE; j++) out[j % WIDTH] += lanes[j];
}

#undef REAL
#undef WIDTH
#undef NAMED
