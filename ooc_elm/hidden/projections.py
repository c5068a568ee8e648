"""The linear half of a node, x . w, in the three forms that weights are kept in.

Each form compiles to a `Projector`: frequent features go through one dense GEMM, and the rest
through a sparse kernel, so no features x nodes matrix is made for wide data.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from ooc_elm.hidden import _sparse
from ooc_elm.hidden.rows import FeatureTable, Rows, count_distinct, slices
from ooc_elm.hidden.scaling import Scaler
from ooc_elm.runtime.blas import block_diagonal_gemm, gemm

# A feature in this share of the rows is cheaper in the GEMM than in the sparse kernel.
DENSE_SHARE = 0.1
# Rows whose products with all drawn rows are held at once; they should stay in cache.
PRODUCT_ROWS = 48
# With this few rows, packing the weights for a GEMM costs more than the product.
_FEW_ROWS = 4


def dense_limit(mean_length: float) -> int:
    """The most features that get real weight rows, for rows of this mean length."""
    return int(max(min(1024, 8 * mean_length + 64), 2 * mean_length))


def projector_bytes(nnz: int, n_features: int, n_dense: int, n_nodes: int) -> int:
    """The peak of compiling drawn rows, with their float64 and float32 forms at once."""
    return 16 * nnz + 30 * n_features + 12 * n_dense * n_nodes


def rank_features(counts: np.ndarray, n_rows: int) -> tuple[np.ndarray, int]:
    """Which features get real weight rows, frequent ones first, and how many are frequent.

    If there are few features, all get them.
    """
    limit = dense_limit(counts.sum() / n_rows)
    frequent = counts >= max(2, DENSE_SHARE * n_rows)
    if frequent.sum() > limit:
        frequent &= counts > np.sort(counts[frequent])[-limit - 1]
    first = np.flatnonzero(frequent)
    return np.r_[first, np.flatnonzero(~frequent)] if len(counts) <= limit else first, len(first)


@dataclass(eq=False)
class _Postings:
    """The drawn rows, listed by feature. `mixing` has each subset's (rows, nodes) block in turn."""

    starts: np.ndarray
    rows: np.ndarray
    entries: np.ndarray
    n_rows: int
    mixing: np.ndarray | None
    node_starts: np.ndarray | None

    def astype(self, dtype: type) -> _Postings:
        mixing: np.ndarray | None = None if self.mixing is None else self.mixing.astype(dtype)
        return replace(self, entries=self.entries.astype(dtype), mixing=mixing)

    def write(self, rows: Rows, slots: np.ndarray, n_dense: int, out: np.ndarray) -> None:
        lists = (slots, rows.values, n_dense, self.starts, self.rows, self.entries)
        if self.mixing is None or self.node_starts is None:
            _sparse.row_products(rows.indptr, *lists, out)
            return
        buffer = np.empty((min(len(rows), PRODUCT_ROWS), self.n_rows), out.dtype)
        for start in range(0, len(rows), PRODUCT_ROWS):
            part = out[start : start + PRODUCT_ROWS]
            products = buffer[: len(part)]
            _sparse.row_products(rows.indptr[start : start + len(part) + 1], *lists, products)
            arrays = (products, self.mixing, self.node_starts, part)
            if not (out.dtype == np.float32 and _sparse.mix_blocks(*arrays)):
                block_diagonal_gemm(*arrays)


@dataclass(eq=False)
class Projector:
    """Computes X @ W. The table's first slots are the rows of `weights`.

    The first `n_frequent` of those go through the GEMM, and the others are added one by one.
    """

    table: FeatureTable
    weights: np.ndarray
    n_frequent: int
    rest: _Postings | RandomWeights | None = None

    def astype(self, dtype: type) -> Projector:
        if self.weights.dtype == dtype:
            return self
        rest = self.rest.astype(dtype) if isinstance(self.rest, _Postings) else self.rest
        return replace(self, weights=self.weights.astype(dtype), rest=rest)

    def __call__(self, rows: Rows) -> np.ndarray:
        n_dense, n_nodes = self.weights.shape
        n_frequent = self.n_frequent if len(rows) > _FEW_ROWS else 0
        slots = self.table.slots(rows.indices)
        out = np.empty((len(rows), n_nodes), self.weights.dtype)
        if self.rest:
            self.rest.write(rows, slots, n_dense, out)
        dense = rows.densified(slots, n_frequent, out.dtype)
        gemm(dense, self.weights[:n_frequent], out, keep=self.rest is not None)
        if n_frequent < n_dense:
            _sparse.add_weight_rows(rows.indptr, slots, rows.values, self.weights, out, n_frequent)
        return out


@dataclass(eq=False)
class DrawnRows:
    """Weights that are drawn rows (kernel centres), or mixtures of them within equal subsets.

    Row j of `mixing` mixes the rows of node j's subset. The rows are kept unscaled.
    """

    rows: Rows
    mixing: np.ndarray | None = None
    node_starts: np.ndarray | None = None

    def __post_init__(self) -> None:
        self.rows.check()
        if self.node_starts is not None and (
            self.node_starts[0] != 0 or (np.diff(self.node_starts) <= 0).any()
        ):
            raise ValueError("the subsets' nodes are out of order")

    def prefix(self, n_nodes: int) -> DrawnRows:
        if self.mixing is None or self.node_starts is None:
            return DrawnRows(Rows.of(self.rows, 0, n_nodes))
        starts = np.r_[self.node_starts[self.node_starts < n_nodes], n_nodes]
        rows = Rows.of(self.rows, 0, (len(starts) - 1) * self.mixing.shape[1])
        return DrawnRows(rows, self.mixing[:n_nodes], starts)

    def compiled_bytes(self) -> int:
        n_nodes = len(self.rows) if self.mixing is None else len(self.mixing)
        mixing_bytes = 0 if self.mixing is None else 3 * self.mixing.nbytes // 2
        return projector_bytes(len(self.rows.values), *self._widths, n_nodes) + mixing_bytes

    @cached_property
    def _widths(self) -> tuple[int, int]:
        """The features that occur, and those that get real weight rows."""
        _, counts = count_distinct(self.rows.indices)
        return len(counts), len(rank_features(counts, len(self.rows))[0])

    def compile(self, scaling: Scaler) -> Projector:
        table, n_frequent, starts = self._list_features(scaling)
        size, n_dense = int(starts[-1]), len(table) - (len(starts) - 1)
        postings = _Postings(
            starts,
            np.empty(size, np.int32),
            np.empty(size),
            len(self.rows),
            self._mixing_blocks() if size else None,
            self.node_starts,
        )
        cursors = starts[:-1].copy()
        n_nodes = len(self.rows) if self.mixing is None else len(self.mixing)
        weights = np.zeros((n_dense, n_nodes))
        for first_row, last_row, nodes in self._groups():
            rows = scaling.apply(Rows.of(self.rows, first_row, last_row))
            slots = table.slots(rows.indices)
            _sparse.fill_postings(
                rows.indptr,
                slots,
                rows.values,
                first_row,
                n_dense,
                cursors,
                postings.rows,
                postings.entries,
            )
            dense = rows.densified(slots, n_dense, np.float64)
            if self.mixing is None:
                weights[:, nodes] = dense.T
            else:
                gemm(dense.T, self.mixing[nodes].T, weights[:, nodes])
        return Projector(table, weights, n_frequent, postings if size else None)

    def _mixing_blocks(self) -> np.ndarray | None:
        if self.mixing is None:
            return None
        blocks = np.empty(self.mixing.shape)
        for _, _, nodes in self._groups():
            blocks[nodes].ravel()[:] = self.mixing[nodes].T.ravel()
        return blocks.ravel()

    def _groups(self) -> list[tuple[int, int, slice]]:
        """Ranges of rows, with the nodes made from them."""
        if self.mixing is None or self.node_starts is None:
            return [(start, stop, slice(start, stop)) for start, stop in slices(self.rows)]
        size = self.mixing.shape[1]
        bounds = enumerate(pairwise(self.node_starts))
        return [(i * size, (i + 1) * size, slice(a, b)) for i, (a, b) in bounds]

    def _list_features(self, scaling: Scaler) -> tuple[FeatureTable, int, np.ndarray]:
        features, counts = count_distinct(self.rows.indices)
        if len(scaling.centred):  # centring puts these into every row
            other = ~np.isin(features, scaling.centred)
            features = np.r_[scaling.centred, features[other]]
            counts = np.r_[np.full(len(scaling.centred), len(self.rows)), counts[other]]
        dense, n_frequent = rank_features(counts, len(self.rows))
        starts = np.r_[0, np.cumsum(np.delete(counts, dense))]
        del counts
        return FeatureTable(np.r_[features[dense], np.delete(features, dense)]), n_frequent, starts


@dataclass(eq=False)
class Weights:
    """A (features, nodes) matrix over the features that occur, the frequent ones first."""

    features: np.ndarray
    matrix: np.ndarray
    n_frequent: int

    def prefix(self, n_nodes: int) -> Weights:
        return replace(self, matrix=self.matrix[:, :n_nodes].copy())

    def compiled_bytes(self) -> int:
        return self.matrix.nbytes // 2 + 32 * len(self.features)

    def compile(self, scaling: Scaler) -> Projector:
        return Projector(FeatureTable(self.features), self.matrix, self.n_frequent)


@dataclass(eq=False)
class RandomWeights:
    """Weights uniform in [-1, 1], computed from (seed, feature, node) when they are needed.

    `frequent` lists the features whose weights are worth keeping in memory.
    """

    seed: int
    first_node: int
    n_nodes: int
    frequent: np.ndarray

    def prefix(self, n_nodes: int) -> RandomWeights:
        return replace(self, n_nodes=n_nodes)

    def compiled_bytes(self) -> int:
        return 12 * len(self.frequent) * self.n_nodes

    def compile(self, scaling: Scaler) -> Projector:
        weights = self.of_features(self.frequent)
        return Projector(FeatureTable(self.frequent), weights, len(weights), self)

    def of_features(self, features: np.ndarray) -> np.ndarray:
        count = len(features)
        out = np.empty((count, self.n_nodes))
        identity = Rows(np.arange(count + 1), features, np.ones(count))
        self.write(identity, np.full(count, -1, np.int32), 0, out)
        return out

    def write(self, rows: Rows, slots: np.ndarray, n_dense: int, out: np.ndarray) -> None:
        out.fill(0)
        _sparse.add_random_weights(
            rows.indptr, rows.indices, slots, rows.values, self.seed, self.first_node, out
        )


Projection = DrawnRows | Weights | RandomWeights
