"""Which rows a model has learned: their count, hash sum, classes and features."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.hidden import _sparse
from ooc_elm.objective.targets import Targets

# One bit a feature. Indices past this many bytes share bits, so some new features go uncounted.
MAX_SEEN_BYTES = 1 << 20


@dataclass(eq=False)
class Tally:
    label_counts: np.ndarray
    n_rows: int = 0
    row_hash: int = 0
    largest_index: int = -1
    seen: np.ndarray = field(default_factory=lambda: np.zeros(1, np.uint8))
    # For each target of a regression. Older models did not count them.
    n_negative: np.ndarray | int | None = None

    @classmethod
    def empty(cls, n_outputs: int) -> Tally:
        return cls(np.zeros(n_outputs, np.int64), n_negative=0)

    @property
    def floors(self) -> np.ndarray:
        """The least predictions: 0 for a target that was never negative."""
        return np.where(self.n_negative == 0, 0, -np.inf)

    def count(
        self, block: Block, row_hashes: np.ndarray, columns: np.ndarray, targets: Targets
    ) -> None:
        self._add_negative(targets.count_negative(block))
        self.label_counts += np.bincount(columns + 1, minlength=len(self.label_counts) + 1)[1:]
        self.n_rows += block.n_rows
        self.row_hash = (self.row_hash + int(row_hashes.sum())) % 2**64
        self._widen(int(block.indices.max(initial=-1)))
        _sparse.mark(self.seen, block.indices)

    def add(self, other: Tally, sign: int = 1, outputs: np.ndarray | None = None) -> None:
        """Add or take away other rows. Features stay seen."""
        self.label_counts[slice(None) if outputs is None else outputs] += sign * other.label_counts
        self._add_negative(None if other.n_negative is None else sign * other.n_negative)
        self.n_rows += sign * other.n_rows
        self.row_hash = (self.row_hash + sign * other.row_hash) % 2**64
        self._widen(other.largest_index)
        self.seen[: len(other.seen)] |= other.seen

    def count_unseen(self, block: Block) -> int:
        """The values in `block` of features that no learned row had."""
        return _sparse.count_unmarked(self.seen, self.largest_index, block.indices)

    def has_seen(self, indices: np.ndarray) -> np.ndarray:
        """For each feature, whether some learned row had it."""
        bits = self.seen[(indices >> 3) & (len(self.seen) - 1)] >> (indices & 7) & 1
        return (indices <= self.largest_index) & (bits > 0)

    def _add_negative(self, more: np.ndarray | int | None) -> None:
        own = self.n_negative
        self.n_negative = None if own is None or more is None else own + more

    def _widen(self, index: int) -> None:
        if index > self.largest_index:
            self.largest_index = index
            size = min(MAX_SEEN_BYTES, 1 << (index >> 3).bit_length())
            self.seen = np.r_[self.seen, np.zeros(size - len(self.seen), np.uint8)]
