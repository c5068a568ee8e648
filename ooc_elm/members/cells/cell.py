"""One cell: a small RKELM on points that are measured from the cell's anchor."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ooc_elm.errors import ModelError
from ooc_elm.head.accumulate import Accumulator
from ooc_elm.head.solver import Coding, Factor, is_semidefinite
from ooc_elm.head.sums import PackedSums, SparseTargets, Sums, packed_size
from ooc_elm.hidden import _distances
from ooc_elm.runtime.blas import gemm
from ooc_elm.runtime.shelf import pack, unpack
from ooc_elm.runtime.team import Team

KERNEL_ROWS = 512
_WIDTH_PAIRS = 512
# The small model that finds the hard rows has this share of the centres, and this C.
_SCOUT_SHARE, _SCOUT_C = 0.25, 30
# A row's odds of becoming a centre are its squared error plus this many times the mean one.
_CLASS_ODDS_FLOOR = 0.1
_ROUNDING = 1e-10


@dataclass(frozen=True)
class CellShape:
    """`width` is the kernel's, in mean distances between two rows of the cell."""

    n_nodes: int
    kernel: str
    width: float


@dataclass(eq=False)
class Centres:
    """A cell's frozen part. `reach` is the distance from the anchor within which its rows lay."""

    points: np.ndarray
    rate: float
    is_laplace: bool
    reach: float
    row_hashes: np.ndarray

    @classmethod
    def draw(
        cls,
        points: np.ndarray,
        hashes: np.ndarray,
        targets: SparseTargets,
        shape: CellShape,
        by_error: bool,
        rng: np.random.Generator,
    ) -> Centres:
        """From rows in random order; `by_error`, likelier where a smaller model errs."""
        if not len(points):
            return cls(np.zeros((1, points.shape[1]), np.float32), 1.0, True, 1.0, hashes)
        steps = np.linalg.norm(np.diff(points[: _WIDTH_PAIRS + 1], axis=0), axis=1)
        reach = float(np.sqrt(np.einsum("ij,ij->i", points, points).max())) or 1.0
        spread = max(float(steps.mean()) if len(steps) else 0.0, 0.01 * reach)
        distinct = np.sort(np.unique(hashes, return_index=True)[1])
        rate, is_laplace = 1 / (shape.width * spread), shape.kernel == "laplace"

        def at(rows: np.ndarray) -> Centres:
            return cls(points[rows], rate, is_laplace, reach, hashes[rows])

        if by_error and len(distinct) > shape.n_nodes:
            scout = at(distinct[: max(1, int(_SCOUT_SHARE * shape.n_nodes))])
            errors = scout._errors(points, targets)[distinct]
            odds = errors + _CLASS_ODDS_FLOOR * errors.mean() + 1e-300
            distinct = distinct[np.argsort(rng.exponential(size=len(odds)) / odds)]
        return at(distinct[: shape.n_nodes])

    def __len__(self) -> int:
        return len(self.points)

    def tiles(self, points: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """The kernel's values for some rows at a time, in an array that is used again."""
        buffer = np.empty((min(len(points), KERNEL_ROWS), len(self)))
        for start in range(0, len(points), KERNEL_ROWS):
            rows = slice(start, min(start + KERNEL_ROWS, len(points)))
            codes = buffer[: rows.stop - start]
            _distances.kernel(points[rows], self.points, self.rate, self.is_laplace, codes)
            yield rows, codes

    def packed(self) -> np.ndarray:
        numbers = np.array([self.rate, self.is_laplace, self.reach])
        return pack([self.points, numbers, self.row_hashes])

    @classmethod
    def unpacked(cls, content: np.ndarray) -> Centres:
        points, numbers, hashes = unpack(content)
        rate, is_laplace, reach = numbers.tolist()
        return cls(points, rate, bool(is_laplace), reach, hashes)

    def _errors(self, points: np.ndarray, targets: SparseTargets) -> np.ndarray:
        """Each row's weighted squared error under a model on these centres."""
        sums = CellSums.empty(len(self))
        sums.add_rows(self, points, targets)
        solution = sums.solve(_SCOUT_C / (targets.weights.mean() or 1))
        local, errors = sums.localised(targets), np.empty(len(points))
        for rows, codes in self.tiles(points):
            misses = solution.of_codes(codes) - rows_of(local, rows).dense()
            errors[rows] = np.einsum("ij,ij->i", misses, misses)
        return errors * targets.weights


@dataclass(eq=False)
class Solution:
    """`coefficients` is (1 + nodes, outputs), for the outputs that occur in the cell, `ids`."""

    ids: np.ndarray
    coefficients: np.ndarray
    means: np.ndarray

    def of_codes(self, codes: np.ndarray) -> np.ndarray:
        out = np.tile(self.coefficients[0], (len(codes), 1))
        gemm(codes, self.coefficients[1:], out, keep=1)
        return out

    def scores(self, centres: Centres, points: np.ndarray) -> np.ndarray:
        """From two to four times the cell's reach, they fade into the mean of its targets."""
        out = np.empty((len(points), len(self.ids)))
        for rows, codes in centres.tiles(points):
            out[rows] = self.of_codes(codes)
        squares = np.einsum("ij,ij->i", points, points)
        if len(far := np.flatnonzero(squares > 4 * centres.reach**2)):
            trust = (2 - np.sqrt(squares[far, None]) / (2 * centres.reach)).clip(0, 1)
            out[far] = self.means + trust * (out[far] - self.means)
        return out

    def packed(self) -> np.ndarray:
        return pack([self.ids, self.coefficients, self.means])

    @classmethod
    def unpacked(cls, content: np.ndarray) -> Solution:
        return cls(*unpack(content))


@dataclass(eq=False)
class CellSums:
    """A cell's sums, with a row of `cross` for each output that it has met. `ids` names those."""

    sums: Sums
    ids: np.ndarray
    n_rows: int = 0
    gross_weight: float = 0.0

    @classmethod
    def empty(cls, n_nodes: int) -> CellSums:
        return cls(Sums(n_nodes, 0), np.zeros(0, np.int64))

    def add_rows(self, centres: Centres, points: np.ndarray, targets: SparseTargets) -> None:
        """The targets' columns are output ids."""
        self._include(targets.columns[targets.columns >= 0])
        local, accumulator = self.localised(targets), Accumulator(self.sums, Team())
        for rows, codes in centres.tiles(points):
            accumulator.add(codes, rows_of(local, rows))
        accumulator.finish()
        self.n_rows += len(points)
        self.gross_weight += float(targets.weights.sum())

    def add_packed(
        self, content: np.ndarray, factor: float = 1, new_ids: np.ndarray | None = None
    ) -> None:
        """Add a multiple of what `packed` gave. `new_ids` translates its ids; -1 drops one."""
        gram, cross, ids, numbers = unpack(content)
        size = self.sums.size
        if gram.shape != (packed_size(size),) or cross.shape != (len(ids), size):
            raise ModelError("A cell's sums do not match its centres. Restore a copy of the model.")
        if new_ids is not None:
            ids, cross = new_ids[ids][new_ids[ids] >= 0], cross[new_ids[ids] >= 0]
        self._include(ids)
        n_rows, gross_weight, gross_trace = numbers.tolist()
        other = PackedSums([(0, size, gram)], cross, gross_trace)
        self.sums.add(other, factor, np.searchsorted(self.ids, ids))
        self.n_rows += -int(n_rows) if factor < 0 else int(n_rows)
        self.gross_weight += gross_weight

    def localised(self, targets: SparseTargets) -> SparseTargets:
        """With this cell's own columns in place of ids."""
        columns = np.where(targets.columns >= 0, np.searchsorted(self.ids, targets.columns), -1)
        return replace(targets, columns=columns, n_outputs=len(self.ids))

    def solve(self, C: float) -> Solution:
        return self._solution(self._factor(C))

    def left_out_scores(
        self, C: float, centres: Centres, points: np.ndarray, targets: SparseTargets
    ) -> np.ndarray:
        """Each row's scores without it. Its weight must be that of all its copies."""
        factor, out = self._factor(C), self.localised(targets).dense()
        solution = self._solution(factor)
        for rows, codes in centres.tiles(points):
            whitened = factor.whitened_rows(codes, Team())
            lengths = np.einsum("ij,ij->i", whitened, whitened)
            leverage = np.minimum(lengths * targets.weights[rows], 1 - 1e-10)[:, None]
            out[rows] = (solution.of_codes(codes) - leverage * out[rows]) / (1 - leverage)
        return out

    def could_be_of_rows(self) -> bool:
        """Whether these could be sums of squares, which they stop being if unseen rows leave."""
        tolerance = _ROUNDING * (self.sums.gross_trace + self.gross_weight)
        return self.sums.weight > -tolerance and is_semidefinite(self.sums, tolerance, Team())

    def packed(self) -> np.ndarray:
        gram = np.concatenate([values for _, _, values in self.sums.pieces()])
        numbers = np.array([self.n_rows, self.gross_weight, self.sums.gross_trace], np.float64)
        return pack([gram, self.sums.cross, self.ids, numbers])

    def _include(self, ids: np.ndarray) -> None:
        everyone = np.union1d(self.ids, ids)
        if len(everyone) > len(self.ids):
            cross = np.zeros((len(everyone), self.sums.size))
            cross[np.searchsorted(everyone, self.ids)] = self.sums.cross
            self.ids, self.sums.cross = everyone, cross

    def _factor(self, C: float) -> Factor:
        n_nodes = self.sums.size - 1
        factor = Factor(self.sums, Coding(np.zeros(n_nodes), np.ones(n_nodes), True))
        factor.factorise_near(C, Team())
        return factor

    def _solution(self, factor: Factor) -> Solution:
        coefficients = np.ascontiguousarray(factor.coefficients(Team()))
        return Solution(self.ids, coefficients, self.sums.cross[:, 0] / (self.sums.weight or 1))


def rows_of(targets: SparseTargets, rows: slice) -> SparseTargets:
    pointers = targets.pointers[rows.start : rows.stop + 1]
    items = slice(pointers[0], pointers[-1])
    parts = (targets.columns[items], targets.values[items], targets.weights[rows])
    return SparseTargets(pointers - pointers[0], *parts, targets.n_outputs)
