"""The network's arithmetic: scoring rows, and learning batches on any number of threads."""

import numpy as np

from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int32_t, int64_t, uint16_t, uintptr_t
from libc.string cimport memcpy


cdef extern from "steps.h" nogil:
    enum:
        MAX_PRODUCTS
        SHARDS
    ctypedef void (*product_function)(int, int, int, float *, float *, float *, int, void *) noexcept nogil
    ctypedef struct product_kernel:
        const char *name
        product_function multiply
    ctypedef struct network:
        ptrdiff_t width, depth, outputs, narrow, n_wide
        float *wide_table
        float *narrow_table
        float *dense
        product_function multiply
    ctypedef struct token_rows:
        const int64_t *indptr
        const int32_t *tokens
        const float *weights
    ctypedef struct history:
        pass
    ctypedef struct batch_index:
        int32_t *tokens
        int32_t *starts
        int32_t *rows
        float *weights
    ctypedef struct optimiser:
        ptrdiff_t n_tokens, n_knots, n_numbers, dense_floats
        const int32_t *knot_starts
        const int32_t *ramp_starts
        const int32_t *terms
        const float *term_weights
        const float *rates
        const float *decays
        const uint16_t *groups
        history *histories
        int32_t *places
        float *back
        float *first
        float *second
        float *gradients
        float *inner
        float matrix_decay, head_rate
    ctypedef struct step:
        pass
    int find_products(product_kernel *)
    ptrdiff_t block_floats(network *)
    void embed(network *, token_rows *, const int64_t *, ptrdiff_t, float *)
    void forward(network *, ptrdiff_t, float *, float *, float *)
    void backward(network *, float *, ptrdiff_t, float *, float *, float *, float *, float *)
    void index_batch(optimiser *, token_rows *, const int64_t *, ptrdiff_t, batch_index *)
    void compose_knots(network *, optimiser *, ptrdiff_t, ptrdiff_t)
    void step_embeddings(network *, optimiser *, step, batch_index *, int, int, float *, double *)
    void step_matrix(network *, optimiser *, step, ptrdiff_t, ptrdiff_t, float *)
    void step_biases_and_head(network *, optimiser *, step, float *)

cdef extern from "tickets.h" nogil:
    enum:
        NO_SUBNORMALS
    int64_t take_ticket(int64_t *)
    void wait_for(int64_t *, int64_t)
    unsigned float_mode()
    void set_float_mode(unsigned)

cdef enum:
    PARTS = 4
    SCORING_ROWS = 64
    MOST_RAMPS = 160

N_SHARDS, N_PARTS = SHARDS, PARTS

cdef product_kernel found[MAX_PRODUCTS]
cdef list names = [found[k].name.decode("ascii") for k in range(find_products(found))]
cdef int exact = [name.endswith("16") for name in names].index(False)


def kernels():
    """Return the names of the matrix products that this CPU can run, fastest first."""
    return list(names)


def aligned(shape):
    """Return float32 zeros that start at a cache line."""
    size = int(np.prod(shape))
    block = np.zeros(size + 16, np.float32)
    start = -block.ctypes.data % 64 // 4
    return block[start : start + size].reshape(shape)


def work_floats(Py_ssize_t n_rows, Py_ssize_t width, Py_ssize_t depth, Py_ssize_t outputs):
    """Return the size of a thread's work space for tiles of so many rows."""
    widest = max(2 * width, outputs)
    tile = n_rows * (depth * (4 * width + 16) + 2 * width)
    packed = (n_rows * (widest + width) + widest * width) // 2
    return max(tile + packed, 8 * width * width, width * outputs, MOST_RAMPS * width)


cdef void *start_of(array, dtype) except? NULL:
    if array.dtype != dtype or not array.flags.c_contiguous:
        raise ValueError(f"expected a contiguous array of {np.dtype(dtype)}")
    return <void *><uintptr_t>array.ctypes.data


cdef class Layers:
    """A network's weights as the kernels see them. It keeps their arrays alive."""

    cdef network net
    cdef Py_ssize_t n_tokens
    cdef object arrays

    def __init__(self, wide, narrow, dense, Py_ssize_t depth, Py_ssize_t n_wide):
        cdef Py_ssize_t width = wide.shape[1]
        self.net.width, self.net.depth, self.net.n_wide = width, depth, n_wide
        self.n_tokens = n_wide + len(narrow)
        self.net.narrow = narrow.shape[1] if len(narrow) else 0
        self.net.outputs, extra = divmod(len(dense) - depth * block_floats(&self.net), width + 1)
        if (
            extra or width % 32 or self.net.outputs % 32 or min(width, self.net.outputs) <= 0
            or depth < 0 or self.net.narrow > 32 or not 0 <= n_wide <= len(wide)
        ):
            raise ValueError("the network's arrays do not match")
        self.arrays = wide, narrow, dense
        self.net.wide_table = <float *>start_of(wide, np.float32)
        self.net.narrow_table = <float *>start_of(narrow, np.float32)
        self.net.dense = <float *>start_of(dense, np.float32)
        self.net.multiply = found[exact].multiply

    def outputs(self, indptr, tokens, weights, float[:, ::1] raw):
        """Write each row's first raw outputs."""
        if raw.shape[0] != len(indptr) - 1 or raw.shape[1] > self.net.outputs:
            raise ValueError("the outputs do not match the rows")
        self.run(self.checked(indptr, tokens, weights), raw.shape[0], raw, None)

    def hidden(self, indptr, tokens, weights, double[:, ::1] codes):
        """Write each row's last hidden layer."""
        if codes.shape[0] != len(indptr) - 1 or codes.shape[1] != self.net.width:
            raise ValueError("the outputs do not match the rows")
        self.run(self.checked(indptr, tokens, weights), codes.shape[0], None, codes)

    cdef run(self, token_rows source, Py_ssize_t n_rows, float[:, ::1] raw, double[:, ::1] codes):
        cdef network *net = &self.net
        cdef Py_ssize_t tile, first, count, padded, r
        cdef Py_ssize_t most = min(SCORING_ROWS, n_rows + (-n_rows & 7))
        cdef int64_t rows[SCORING_ROWS]
        cdef float[::1] space = np.empty(
            most * (net.depth * (4 * net.width + 16) + 2 * net.width + net.outputs) + 32, np.float32
        )
        cdef float *inner = &space[0] + (-<uintptr_t>&space[0] & 63) // 4
        cdef float *last = NULL if raw is None else inner + most * net.width
        cdef double *out
        with nogil:
            for tile in range((n_rows + SCORING_ROWS - 1) // SCORING_ROWS):
                first = tile * SCORING_ROWS
                count = min(SCORING_ROWS, n_rows - first)
                padded = count + (-count & 7)
                for r in range(padded):
                    rows[r] = first + r if r < count else -1
                embed(net, &source, rows, padded, inner)
                forward(net, padded, inner, last, inner + most * (net.width + net.outputs))
                if last:
                    for r in range(count):
                        memcpy(&raw[first + r, 0], last + r * net.outputs, 4 * raw.shape[1])
                else:
                    out = &codes[first, 0]
                    for r in range(count * net.width):
                        out[r] = inner[r]

    cdef token_rows checked(self, const int64_t[::1] indptr, const int32_t[::1] tokens,
                            const float[::1] weights) except *:
        is_outside = tokens.shape[0] and np.asarray(tokens).view(np.uint32).max() >= self.n_tokens
        if is_outside or indptr[indptr.shape[0] - 1] > tokens.shape[0]:
            raise ValueError("the tokens do not match the network")
        cdef token_rows rows
        rows.indptr = &indptr[0]
        if tokens.shape[0]:
            rows.tokens, rows.weights = &tokens[0], &weights[0]
        return rows


cdef class Batches:
    """Some batches to learn. Every thread calls `work`, and takes the next task until none is left.

    A batch is two phases of tasks: its shards of rows, and then the steps. The tasks and the
    order of every sum are fixed, so the result does not depend on the number of threads.

    Parameters
    ----------
    state
        A `Descent`, whose arrays are changed in place.
    order : int64, (n_batches, n_rows)
        The rows of each batch, with -1 for none. `n_rows` is a multiple of 32 * `N_SHARDS`.
    steps : float32, (n_batches, 3)
        Each batch's rate, the sum of all rates so far, and its number from 1.
    differentiate : callable
        Given a shard's raw outputs and its first place in `order.ravel()`, it overwrites them
        with the loss's gradient.
    pulls : float64, (N_PARTS, n_groups), optional
        If given, nothing is learned, and it gains the derivative in each group's size.
    """

    cdef network net
    cdef optimiser state
    cdef token_rows source
    cdef batch_index indexes[2]
    cdef const int64_t[:, ::1] order
    cdef const float[:, ::1] steps
    cdef double[:, ::1] pulls
    cdef float[:, :, ::1] raw
    cdef int64_t taken, done, asked, answered
    cdef bint has_failed
    cdef object kept, differentiate, shards, error

    def __init__(self, state, rows, order, steps, differentiate, pulls=None):
        cdef Layers layers = state.layers
        cdef optimiser *o = &self.state
        cdef int side
        self.net, self.source = layers.net, layers.checked(rows.indptr, rows.indices, rows.values)
        self.net.multiply = found[names.index(state.kernel)].multiply
        self.order, self.steps, self.differentiate, self.pulls = order, steps, differentiate, pulls
        ramps, n_rows, n_dense = state.ramps, order.shape[1], len(state.back)
        o.n_tokens, o.n_numbers, o.dense_floats = layers.n_tokens, len(ramps.starts) - 1, n_dense
        o.n_knots, o.matrix_decay, o.head_rate = len(ramps.terms), state.decays[0], state.head_rate
        o.knot_starts = <int32_t *>start_of(ramps.knot_starts, np.int32)
        o.ramp_starts = <int32_t *>start_of(ramps.starts, np.int32)
        o.terms = <int32_t *>start_of(ramps.terms, np.int32)
        o.term_weights = <float *>start_of(ramps.term_weights, np.float32)
        o.rates = <float *>start_of(state.rates, np.float32)
        o.decays = <float *>start_of(state.decays, np.float32)
        o.groups = <uint16_t *>start_of(state.groups, np.uint16)
        o.histories = <history *>start_of(state.histories, np.float32)
        o.places = <int32_t *>start_of(state.places, np.int32)
        o.back = <float *>start_of(state.back, np.float32)
        o.first = <float *>start_of(state.first, np.float32)
        o.second = <float *>start_of(state.second, np.float32)
        gradients, inner = aligned((SHARDS, n_dense)), aligned((n_rows, self.net.width))
        o.gradients = <float *>start_of(gradients, np.float32)
        o.inner = <float *>start_of(inner, np.float32)
        lengths = np.where(order < 0, 0, rows.indptr[order + 1] - rows.indptr[order])
        longest = lengths.sum(axis=1).max(initial=0)
        lists = np.empty((2, 4, o.n_knots + longest + 1), np.int32)
        for side in range(2):
            self.indexes[side].tokens = <int32_t *>start_of(lists[side, 0], np.int32)
            self.indexes[side].starts = <int32_t *>start_of(lists[side, 1], np.int32)
            self.indexes[side].rows = <int32_t *>start_of(lists[side, 2], np.int32)
            self.indexes[side].weights = <float *>start_of(lists[side, 3], np.int32)
        self.raw = raw = aligned((SHARDS, n_rows // SHARDS, self.net.outputs))
        self.shards = list(raw[:, :, : state.n_outputs])
        self.kept = state, rows, gradients, inner, lists
        compose_knots(&self.net, o, 0, o.n_knots)
        if len(order):
            index_batch(o, &self.source, &self.order[0, 0], n_rows, &self.indexes[0])

    def work(self, _=None):
        cdef network *net = &self.net
        cdef Py_ssize_t n_rows = self.raw.shape[1], n_tasks = SHARDS + 2 * net.depth + PARTS + 2
        cdef float[::1] space = aligned(work_floats(n_rows, net.width, net.depth, net.outputs))
        cdef int64_t ticket, batch, task
        cdef unsigned mode = float_mode()
        with nogil:
            set_float_mode(mode | NO_SUBNORMALS)
            while True:
                ticket = take_ticket(&self.taken)
                batch, task = ticket // n_tasks, ticket % n_tasks
                if batch >= self.order.shape[0]:
                    break
                # The next batch's index needs nothing of this one, so it fills the wait.
                wait_for(&self.done, batch * n_tasks + (SHARDS + 1 if task > SHARDS else 0))
                if self.has_failed:
                    pass
                elif task < SHARDS:
                    self.shard(batch, task, &space[0])
                else:
                    self.advance(batch, task - SHARDS, &space[0])
                take_ticket(&self.done)
            set_float_mode(mode)
        if self.has_failed:
            raise self.error

    cdef void shard(self, Py_ssize_t batch, Py_ssize_t shard, float *hidden) noexcept nogil:
        cdef network *net = &self.net
        cdef Py_ssize_t n_rows = self.raw.shape[1], first = shard * n_rows
        cdef float *raw = &self.raw[shard, 0, 0]
        cdef float *work = hidden + n_rows * net.width
        embed(net, &self.source, &self.order[batch, first], n_rows, hidden)
        forward(net, n_rows, hidden, raw, work)
        # Queueing here keeps a thread from falling asleep on the interpreter's lock.
        wait_for(&self.answered, take_ticket(&self.asked))
        with gil:
            try:
                self.differentiate(self.shards[shard], batch * SHARDS * n_rows + first)
            except BaseException as error:
                self.error, self.has_failed = error, True
        take_ticket(&self.answered)
        backward(net, self.state.back, n_rows, hidden, raw, work,
                 self.state.gradients + shard * self.state.dense_floats,
                 self.state.inner + first * net.width)

    cdef void advance(self, Py_ssize_t batch, Py_ssize_t task, float *work) noexcept nogil:
        """The longest tasks come first."""
        cdef network *net = &self.net
        cdef optimiser *o = &self.state
        cdef step now = (<step *>&self.steps[batch, 0])[0]
        cdef Py_ssize_t w = net.width, depth = net.depth, part = task - 1 - 2 * depth
        if task == 0:
            if batch + 1 < self.order.shape[0]:
                index_batch(o, &self.source, &self.order[batch + 1, 0], self.order.shape[1],
                            &self.indexes[(batch + 1) % 2])
        elif 0 <= part < PARTS:
            step_embeddings(net, o, now, &self.indexes[batch % 2], part, PARTS, work,
                            NULL if self.pulls is None else &self.pulls[part, 0])
        elif self.pulls is not None:
            return
        elif task <= depth:
            step_matrix(net, o, now, (task - 1) * block_floats(net), 2 * w, work)
        elif task <= 2 * depth:
            step_matrix(net, o, now, (task - 1 - depth) * block_floats(net) + 2 * w * w, w, work)
        else:
            step_biases_and_head(net, o, now, work)
