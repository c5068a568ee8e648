"""Rows as the kernel takes them: scaled, with features and labels replaced by their positions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ooc_elm.data.block import Block, pointers_from
from ooc_elm.hidden.rows import FeatureTable
from ooc_elm.hidden.scaling import Scaling
from ooc_elm.objective.targets import Targets

# The fold of rows that are always learned, and the fold to leave out for a fit on all rows.
NO_FOLD, ALL_ROWS = -1, -2
VALUE_BYTES, LABEL_BYTES, ROW_BYTES = 8, 12, 17


@dataclass(eq=False)
class PreparedRows:
    """CSR rows over `n_features` slots, CSR goals over the outputs, and a weight and fold a row."""

    n_features: int
    indptr: np.ndarray
    slots: np.ndarray
    values: np.ndarray
    label_ptr: np.ndarray
    columns: np.ndarray
    goals: np.ndarray
    weights: np.ndarray
    folds: np.ndarray

    @property
    def n_rows(self) -> int:
        return len(self.weights)

    @classmethod
    def concatenate(cls, parts: Sequence[PreparedRows]) -> PreparedRows:
        def joined(name: str) -> np.ndarray:
            arrays = [getattr(part, name) for part in parts]
            if name.endswith("ptr"):
                return pointers_from(np.concatenate(list(map(np.diff, arrays)))).astype(np.int32)
            return np.concatenate(arrays)

        return cls(parts[0].n_features, *map(joined, list(vars(parts[0]))[1:]))


@dataclass(eq=False)
class Preparer:
    """Rows whose hashes are `held` are dealt into `n_folds` folds, in the order of that table."""

    scaling: Scaling
    features: FeatureTable
    targets: Targets
    held: FeatureTable | None = None
    n_folds: int = 0

    def __call__(self, block: Block) -> PreparedRows:
        rows, goals = self.scaling.apply(block), self.targets.encode(block)
        indptr, slots = rows.indptr, self.features.slots(rows.indices)
        values = rows.values.astype(np.float32)
        if len(unknown := np.flatnonzero(slots < 0)):
            indptr, values, slots = (
                indptr - unknown.searchsorted(indptr),
                values[slots >= 0],
                slots[slots >= 0],
            )
        return PreparedRows(
            len(self.features),
            indptr.astype(np.int32),
            slots,
            values,
            goals.pointers.astype(np.int32),
            goals.columns.astype(np.int32),
            goals.values.copy(),
            np.array(goals.weights),
            self._folds(block),
        )

    def _folds(self, block: Block) -> np.ndarray:
        if not (self.held and self.n_folds):
            return np.full(block.n_rows, NO_FOLD, np.int8)
        places = self.held.slots(block.row_hashes().view(np.int64))
        return np.where(places < 0, NO_FOLD, places % self.n_folds).astype(np.int8)


def merged(batches: Iterator[PreparedRows], least_bytes: int) -> Iterator[PreparedRows]:
    """The same rows in batches large enough to hide the cost of a call."""
    pending: list[PreparedRows] = []
    n_bytes = 0
    for batch in batches:
        pending.append(batch)
        n_bytes += VALUE_BYTES * len(batch.values) + (ROW_BYTES + LABEL_BYTES) * batch.n_rows
        if n_bytes >= least_bytes:
            yield PreparedRows.concatenate(pending)
            pending, n_bytes = [], 0
    if pending:
        yield PreparedRows.concatenate(pending)
