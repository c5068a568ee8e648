"""Loops over sparse rows. Row pointers are checked by `Rows`; slots are checked here."""

from cython cimport floating
from libc.math cimport copysign, fabs, log1p, sqrt
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memset


cdef extern from "_vectors.h" nogil:
    uint64_t mix64(uint64_t)
    void prefetch(const void*)
    void prefetch_row(const void*, size_t)
    void axpy_float(float*, const float*, float, Py_ssize_t)
    void axpy_double(double*, const double*, double, Py_ssize_t)
    void random_axpy_float(float*, uint64_t, uint32_t, float, uint32_t)
    void random_axpy_double(double*, uint64_t, uint32_t, double, uint32_t)


cdef extern from "mixing.h" nogil:
    enum:
        MIXED_ROWS
        NARROWEST_MIXED
    ctypedef void (*mixer)(Py_ssize_t, Py_ssize_t, Py_ssize_t, const float*, Py_ssize_t,
                           const float*, float*, Py_ssize_t) noexcept nogil
    mixer find_mixer(int)


cdef enum:
    AHEAD = 12  # values between a prefetch and its use
    PICKED = 2048


ctypedef fused index_t:
    int32_t
    int64_t


cdef int require(bint holds) except -1:
    if not holds:
        raise ValueError("the arrays' shapes do not agree")
    return 0


cdef inline void axpy(floating* out, const floating* x, double factor, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    if n < 8:
        for i in range(n):
            out[i] += <floating>factor * x[i]
    elif floating is float:
        axpy_float(out, x, factor, n)
    else:
        axpy_double(out, x, factor, n)


cdef inline Py_ssize_t home(int64_t key, uint64_t n_cells) noexcept nogil:
    return ((<uint64_t>key * 0x9e3779b97f4a7c15ULL) >> 32) * n_cells >> 32


def fill_table(const int64_t[::1] keys, int32_t[::1] cells):
    """Enter each key's position into an open-addressing table full of -1."""
    cdef Py_ssize_t slot, at, n = cells.shape[0]
    require(n > keys.shape[0])
    with nogil:
        for slot in range(keys.shape[0]):
            at = home(keys[slot], n)
            while cells[at] >= 0:
                at = at + 1 if at + 1 < n else 0
            cells[at] = slot


def look_up(const int64_t[::1] keys, const int32_t[::1] cells, const int64_t[::1] wanted,
            int32_t[::1] slots):
    cdef Py_ssize_t k, at, n = cells.shape[0]
    cdef int32_t slot
    require(slots.shape[0] == wanted.shape[0])
    with nogil:
        # The first probes do not branch, so their cache misses overlap.
        for k in range(wanted.shape[0]):
            slots[k] = cells[home(wanted[k], n)]
        for k in range(wanted.shape[0]):
            slot = slots[k]
            if slot >= 0 and keys[slot] != wanted[k]:
                at = home(wanted[k], n)
                while slot >= 0 and keys[slot] != wanted[k]:
                    at = at + 1 if at + 1 < n else 0
                    slot = cells[at]
                slots[k] = slot


def look_up_directly(const int32_t[::1] cells, const int64_t[::1] wanted, int32_t[::1] slots):
    """For a table with a cell for every key, and a last one for all others."""
    cdef Py_ssize_t k
    cdef uint64_t last = cells.shape[0] - 1
    require(slots.shape[0] == wanted.shape[0] and cells.shape[0] > 0)
    with nogil:
        for k in range(wanted.shape[0]):
            slots[k] = cells[min(<uint64_t>wanted[k], last)]


def mark(uint8_t[::1] bits, const index_t[::1] indices):
    """Set each index's bit, modulo the number of bits, which is a power of two."""
    cdef Py_ssize_t k
    cdef uint64_t mask = bits.shape[0] - 1
    require(bits.shape[0] > 0)
    with nogil:
        for k in range(indices.shape[0]):
            bits[(indices[k] >> 3) & mask] |= 1 << (indices[k] & 7)


def count_unmarked(const uint8_t[::1] bits, int64_t largest, const index_t[::1] indices):
    cdef Py_ssize_t k, count = 0
    cdef uint64_t mask = bits.shape[0] - 1
    require(bits.shape[0] > 0)
    with nogil:
        for k in range(indices.shape[0]):
            count += indices[k] > largest or not bits[(indices[k] >> 3) & mask] >> (indices[k] & 7) & 1
    return count


def squared_norms(const int64_t[::1] indptr, const double[::1] values, double[::1] out):
    cdef Py_ssize_t r, k
    cdef double total
    require(indptr.shape[0] == out.shape[0] + 1)
    with nogil:
        for r in range(out.shape[0]):
            total = 0
            for k in range(indptr[r], indptr[r + 1]):
                total += values[k] * values[k]
            out[r] = total


def dampen(double[::1] values):
    """sign(x) * log(1 + |x|) in place. In text, a value is often that of its neighbour."""
    cdef Py_ssize_t k
    cdef double last = 0, result = 0
    with nogil:
        for k in range(values.shape[0]):
            if values[k] != last:
                last = values[k]
                result = copysign(log1p(fabs(last)), last)
            values[k] = result


def normalise(const int64_t[::1] indptr, double[::1] values):
    """Scale each row in place to length 1, without overflow in its squares."""
    cdef Py_ssize_t r, k
    cdef double total, largest
    with nogil:
        for r in range(indptr.shape[0] - 1):
            total = 0
            for k in range(indptr[r], indptr[r + 1]):
                total += values[k] * values[k]
            if not 1e-290 < total < 1e290:
                largest = total = 0
                for k in range(indptr[r], indptr[r + 1]):
                    largest = max(largest, fabs(values[k]))
                if largest == 0:
                    continue
                for k in range(indptr[r], indptr[r + 1]):
                    values[k] /= largest
                    total += values[k] * values[k]
            total = 1 / sqrt(total)
            for k in range(indptr[r], indptr[r + 1]):
                values[k] *= total


def subtract_row(const int64_t[::1] indptr, const int64_t[::1] indices, const double[::1] values,
                 const int64_t[::1] features, const double[::1] centres,
                 int64_t[::1] new_indptr, int64_t[::1] new_indices, double[::1] new_values):
    """Subtract one sorted sparse row from every sorted row."""
    cdef Py_ssize_t n = indptr.shape[0] - 1, m = features.shape[0], r, k, f, at = 0
    require(centres.shape[0] == m and new_indptr.shape[0] == n + 1)
    require(min(new_indices.shape[0], new_values.shape[0]) >= indptr[n] + n * m)
    with nogil:
        new_indptr[0] = 0
        for r in range(n):
            k, f = indptr[r], 0
            while k < indptr[r + 1] or f < m:
                if f == m or (k < indptr[r + 1] and indices[k] < features[f]):
                    new_indices[at], new_values[at] = indices[k], values[k]
                    k += 1
                else:
                    new_indices[at], new_values[at] = features[f], -centres[f]
                    if k < indptr[r + 1] and indices[k] == features[f]:
                        new_values[at] += values[k]
                        k += 1
                    f += 1
                at += 1
            new_indptr[r + 1] = at


def squash(double[::1] values, const int32_t[::1] slots, const double[:, ::1] fences,
           double most_widths):
    """Apply each value's fence in place; see `fences`. Any other slot has the last fence."""
    cdef Py_ssize_t k
    cdef uint32_t last = fences.shape[0] - 1
    cdef const double* fence
    cdef double x, edge
    require(slots.shape[0] == values.shape[0] and fences.shape[0] > 0 and fences.shape[1] == 7)
    with nogil:
        for k in range(values.shape[0]):
            x, fence = values[k], &fences[min(<uint32_t>slots[k], last), 0]
            if x < fence[0] or x > fence[1]:
                x = fence[4] if x < fence[2] else fence[5] if x > fence[3] else x
                edge = min(max(x, fence[0]), fence[1])
                values[k] = edge + fence[6] * copysign(
                    min(log1p(fabs(x - edge) / fence[6]), most_widths), x - edge)


def complete_columns(const int64_t[::1] indptr, const int64_t[::1] indices, double[::1] values,
                     const double[::1] factors, const int64_t[:, ::1] columns,
                     const double[::1] totals):
    """Give each column's stand-in what a row's values lack of the column's total.

    `columns` has sorted (start, stop, stand-in) indices. Values whose factor is 0 do not count.
    """
    cdef Py_ssize_t r, c, k, at
    cdef double lacking
    require(indices.shape[0] == values.shape[0] == factors.shape[0])
    require(columns.shape[0] == totals.shape[0] and columns.shape[1] == 3)
    with nogil:
        for r in range(indptr.shape[0] - 1):
            k = indptr[r]
            for c in range(columns.shape[0]):
                lacking, at = totals[c], -1
                while k < indptr[r + 1] and indices[k] < columns[c, 1]:
                    if indices[k] >= columns[c, 0] and factors[k] != 0:
                        lacking -= values[k]
                    if indices[k] == columns[c, 2]:
                        at = k
                    k += 1
                if at >= 0:
                    values[at] += lacking


def densify(const int64_t[::1] indptr, const int32_t[::1] slots, const double[::1] values,
            floating[:, ::1] out):
    """Write the values whose slots are columns of `out`."""
    cdef Py_ssize_t r, k
    cdef uint32_t width = out.shape[1]
    require(indptr.shape[0] == out.shape[0] + 1)
    with nogil:
        for r in range(out.shape[0]):
            for k in range(indptr[r], indptr[r + 1]):
                if <uint32_t>slots[k] < width:
                    out[r, slots[k]] = values[k]


def add_weight_rows(const int64_t[::1] indptr, const int32_t[::1] slots, const double[::1] values,
                    const floating[:, ::1] weights, floating[:, ::1] out, int32_t first=0):
    """out += X @ weights, over the slots from `first` on that are rows of `weights`."""
    cdef Py_ssize_t r, k
    cdef int32_t height = weights.shape[0]
    require(first >= 0)
    require(indptr.shape[0] == out.shape[0] + 1 and weights.shape[1] == out.shape[1])
    with nogil:
        for r in range(out.shape[0]):
            for k in range(indptr[r], indptr[r + 1]):
                if k + AHEAD < slots.shape[0] and first <= slots[k + AHEAD] < height:
                    prefetch_row(&weights[slots[k + AHEAD], 0], out.shape[1] * sizeof(floating))
                if first <= slots[k] < height:
                    axpy(&out[r, 0], &weights[slots[k], 0], values[k], out.shape[1])


def add_transposed(const int64_t[::1] indptr, const int32_t[::1] slots, const double[::1] values,
                   const double[:, ::1] factors, double[:, ::1] out, uint32_t share,
                   uint32_t n_shares):
    """out += X.T @ factors, for one thread's share of the rows of `out`."""
    cdef Py_ssize_t r = 0, k, i, count, first = indptr[0], stop = indptr[indptr.shape[0] - 1]
    cdef Py_ssize_t width = out.shape[1]
    cdef uint32_t height = out.shape[0], slot
    cdef Py_ssize_t own[PICKED]
    require(indptr.shape[0] == factors.shape[0] + 1 and factors.shape[1] == width)
    with nogil:
        while first < stop:
            # Picked out without a branch, which would be mispredicted half of the time.
            count = 0
            for k in range(first, min(first + PICKED, stop)):
                slot, own[count] = slots[k], k
                count += (slot < height) & (home(slot >> 3, n_shares) == share)
            for i in range(count):
                k = own[i]
                while k >= indptr[r + 1]:
                    r += 1
                prefetch_row(&out[slots[own[min(i + AHEAD, count - 1)]], 0], width * sizeof(double))
                axpy(&out[slots[k], 0], &factors[r, 0], values[k], width)
            first += PICKED


def add_random_weights(const int64_t[::1] indptr, const int64_t[::1] indices,
                       const int32_t[::1] slots, const double[::1] values, uint64_t seed,
                       uint32_t first_node, floating[:, ::1] out):
    """out += X @ W for the features with no slot, where W is a function of seed and index."""
    cdef Py_ssize_t r, k
    cdef uint64_t key
    require(indptr.shape[0] == out.shape[0] + 1)
    with nogil:
        seed = mix64(seed + 1)
        for r in range(out.shape[0]):
            for k in range(indptr[r], indptr[r + 1]):
                if slots[k] < 0:
                    key = mix64(seed + <uint64_t>indices[k] * 0x9e3779b97f4a7c15ULL)
                    if floating is float:
                        random_axpy_float(&out[r, 0], key, first_node, values[k], out.shape[1])
                    else:
                        random_axpy_double(&out[r, 0], key, first_node, values[k], out.shape[1])


def fill_postings(const int64_t[::1] indptr, const int32_t[::1] slots, const double[::1] values,
                  int32_t first_row, int32_t n_dense, int64_t[::1] cursors, int32_t[::1] rows,
                  double[::1] entries):
    """Append each value in a slot from n_dense on to that feature's list of rows."""
    cdef Py_ssize_t r, k, at
    for r in range(indptr.shape[0] - 1):
        for k in range(indptr[r], indptr[r + 1]):
            if slots[k] >= n_dense:
                at = cursors[slots[k] - n_dense]
                require(at < rows.shape[0])
                rows[at], entries[at] = first_row + r, values[k]
                cursors[slots[k] - n_dense] = at + 1


def row_products(const int64_t[::1] indptr, const int32_t[::1] slots, const double[::1] values,
                 int32_t n_dense, const int64_t[::1] starts, const int32_t[::1] rows,
                 const floating[::1] entries, floating[:, ::1] out):
    """out = X @ R.T over the slots from n_dense on, for rows R held as lists by feature."""
    cdef Py_ssize_t r, k, at, slot, last = slots.shape[0] - 1
    cdef floating value
    cdef floating* line
    require(indptr.shape[0] == out.shape[0] + 1)
    with nogil:
        for r in range(out.shape[0]):
            line = &out[r, 0]
            memset(line, 0, out.shape[1] * sizeof(floating))
            for k in range(indptr[r], indptr[r + 1]):
                at = starts[max(slots[min(k + AHEAD // 2, last)] - n_dense, 0)]
                prefetch(&rows[0] + at)
                prefetch(&entries[0] + at)
                prefetch(&starts[max(slots[min(k + AHEAD, last)] - n_dense, 0)])
                slot = slots[k] - n_dense
                if slot >= 0:
                    value = values[k]
                    for at in range(starts[slot], starts[slot + 1]):
                        line[rows[at]] += value * entries[at]


def mix_blocks(const float[:, ::1] a, const float[::1] blocks, const int64_t[::1] starts,
               float[:, ::1] out, int lanes=16):
    """As `blas.block_diagonal_gemm`, or False if no kernel suits the CPU and the shapes."""
    cdef Py_ssize_t n = out.shape[0], n_blocks = starts.shape[0] - 1, s
    cdef Py_ssize_t size = blocks.shape[0] // max(1, out.shape[1])
    cdef mixer multiply = find_mixer(lanes)
    require(a.shape[0] == n and a.shape[1] == size * n_blocks and starts[0] == 0)
    require(starts[n_blocks] == out.shape[1] and blocks.shape[0] == size * out.shape[1])
    for s in range(n_blocks):
        if not multiply or n < MIXED_ROWS or starts[s + 1] - starts[s] < NARROWEST_MIXED:
            return False
    with nogil:
        for s in range(n_blocks):
            multiply(n, size, starts[s + 1] - starts[s], &a[0, s * size], a.shape[1],
                     &blocks[starts[s] * size], &out[0, starts[s]], out.shape[1])
    return True
