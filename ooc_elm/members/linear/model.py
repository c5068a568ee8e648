"""The fitted weights, and how they score rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.hidden import _sparse
from ooc_elm.hidden.rows import FeatureTable, Rows, slices
from ooc_elm.hidden.scaling import Scaling
from ooc_elm.members.linear import losses
from ooc_elm.members.linear.priors import Moments


@dataclass(eq=False)
class LinearModel:
    """`weights` is (features + 1, n_outputs), with the intercept last.

    A model from release 1.0.0 has no `moments`, and learns only by being fitted again.
    """

    scaling: Scaling
    features: np.ndarray
    weights: np.ndarray
    loss: str = "squared"
    C: float = 1.0
    passes: int = 30
    moments: Moments | None = None

    @cached_property
    def table(self) -> FeatureTable:
        return FeatureTable(self.features)

    def codes(self, block: Block) -> np.ndarray:
        """Float64 scores on the scale of the targets."""
        out = np.tile(self.weights[-1], (block.n_rows, 1))
        for start, stop in slices(block):
            rows = self.scaling.apply(Rows.of(block, start, stop))
            slots = self.table.slots(rows.indices)
            _sparse.add_weight_rows(
                rows.indptr, slots, rows.values, self.weights[:-1], out[start:stop]
            )
        return losses.to_codes(self.loss, out.astype(np.float64, copy=False))

    def weights_for(self, features: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """A copy for other features, of which the new ones have zeros."""
        slots = self.table.slots(features)
        # Slot -1 is the intercept's, which is right only for the last row.
        weights = self.weights.astype(dtype, copy=False)[np.r_[slots, -1]]
        weights[:-1][slots < 0] = 0
        return weights

    def in_columns(self, old_columns: np.ndarray) -> tuple[np.ndarray, Moments | None]:
        """The weights and moments for other classes. A new class, -1, has had only negatives."""
        is_new, moments = old_columns < 0, self.moments
        weights = self.weights.take(old_columns, axis=1)
        weights[:, is_new] = 0
        weights[-1, is_new] = losses.absent_output(self.loss, len(old_columns))
        if moments:
            typical = np.median(moments.curvatures)
            curvatures = np.where(is_new, typical, moments.curvatures[old_columns])
            moments = Moments(moments.weight, moments.sums, moments.squares, curvatures)
        return weights, moments
