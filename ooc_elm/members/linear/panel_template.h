/* Included once for each shape of panel, with REAL, WIDTH and NAMED defined. */

/* Score each row, take its loss, and add its gradient while its features are still in cache.
   With `sums`, also add each feature's values and squares, weighted by the loss's curvature. */
CLONED static void NAMED(sweep)(const sweep_job *job, const REAL *point, REAL *gradient,
                                REAL *sums, REAL *squares)
{
    const ptrdiff_t intercept = job->n_features * WIDTH;
    const ptrdiff_t last_ahead = job->indptr[job->n_rows] - AHEAD - 1;
    const int32_t *slots = job->slots;
    const float *values = job->values;
    double slope_total[WIDTH] = {0}, curve_total[WIDTH] = {0};
    double losses[2][WIDTH] = {{0}}, weight_total = 0;

    for (ptrdiff_t r = 0; r < job->n_rows; r++) {
        const ptrdiff_t first = job->indptr[r], stop = job->indptr[r + 1];
        const REAL weight = (REAL)job->weights[r];
        const int is_left_out = job->folds[r] == job->left_out;
        REAL score[WIDTH], other[WIDTH], goal[WIDTH], loss[WIDTH], slope[WIDTH], curve[WIDTH];
        ptrdiff_t k = first;

        /* Two sums, so that one addition need not wait for the last. */
        EACH_LANE(WIDTH) score[j] = point[intercept + j], other[j] = goal[j] = 0;
        for (; k + 1 < stop; k += 2) {
            if (WIDTH > 1 && k < last_ahead) {
                prefetch_row(point + (ptrdiff_t)slots[k + AHEAD] * WIDTH);
                prefetch_row(point + (ptrdiff_t)slots[k + AHEAD + 1] * WIDTH);
            }
            NAMED(add_row)(score, values[k], point + (ptrdiff_t)slots[k] * WIDTH);
            NAMED(add_row)(other, values[k + 1], point + (ptrdiff_t)slots[k + 1] * WIDTH);
        }
        if (k < stop) NAMED(add_row)(score, values[k], point + (ptrdiff_t)slots[k] * WIDTH);
        EACH_LANE(WIDTH) score[j] += other[j];

        for (k = job->label_ptr[r]; k < job->label_ptr[r + 1]; k++) {
            const int32_t lane = job->columns[k] - job->first_column;
            const REAL value = (REAL)job->goals[k];
            EACH_LANE(WIDTH) goal[j] = j == lane ? value : goal[j];
        }
        if (job->loss == LOGISTIC) {
            EACH_LANE(WIDTH) {
                const REAL sign = 2 * goal[j] - 1, margin = sign * score[j];
                const REAL odds = NAMED(decay)(margin < 0 ? margin : -margin);
                const REAL rarer = odds / (1 + odds);
                loss[j] = weight * (NAMED(log1p)(odds) - (margin < 0 ? margin : 0));
                slope[j] = weight * -sign * (margin < 0 ? 1 - rarer : rarer);
                curve[j] = weight * rarer * (1 - rarer);
            }
        } else {
            const int is_squared = job->loss == SQUARED;
            EACH_LANE(WIDTH) {
                const REAL error = score[j] - goal[j];
                curve[j] = is_squared | (error * (1 - 2 * goal[j]) >= 0) ? weight : 0;
                slope[j] = curve[j] * error;
                loss[j] = slope[j] * error / 2;
            }
        }
        EACH_LANE(WIDTH) losses[is_left_out][j] += loss[j];
        if (is_left_out) continue;

        weight_total += weight;
        EACH_LANE(WIDTH) slope_total[j] += slope[j], curve_total[j] += curve[j];
        int matters = 0;
        EACH_LANE(WIDTH) matters |= (slope[j] != 0) | (curve[j] != 0);
        if (!matters) continue;
        for (k = first; k < stop; k++) {
            if (WIDTH > 1 && k < last_ahead)
                prefetch_row(gradient + (ptrdiff_t)slots[k + AHEAD] * WIDTH);
            NAMED(add_row)(gradient + (ptrdiff_t)slots[k] * WIDTH, values[k], slope);
        }
        for (k = first; sums && k < stop; k++) {
            const REAL x = values[k];
            if (WIDTH > 1 && k < last_ahead) {
                prefetch_row(sums + (ptrdiff_t)slots[k + AHEAD] * WIDTH);
                prefetch_row(squares + (ptrdiff_t)slots[k + AHEAD] * WIDTH);
            }
            NAMED(add_row)(sums + (ptrdiff_t)slots[k] * WIDTH, x, curve);
            NAMED(add_row)(squares + (ptrdiff_t)slots[k] * WIDTH, x * x, curve);
        }
    }
    for (int j = 0; j < WIDTH; j++) {
        gradient[intercept + j] += (REAL)slope_total[j];
        if (sums) sums[intercept + j] += (REAL)curve_total[j];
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
