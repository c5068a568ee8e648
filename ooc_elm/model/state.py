"""What a model consists of. These records' fields are also the fields of the model file."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.hidden import _sparse
from ooc_elm.hidden.layer import Layer, Nodes
from ooc_elm.hidden.projections import DrawnRows, RandomWeights, Weights
from ooc_elm.hidden.responses import Response
from ooc_elm.hidden.rows import FeatureTable, Rows, slices
from ooc_elm.hidden.scaling import Scaling
from ooc_elm.model.decision import Decision
from ooc_elm.model.indexing import Indexing
from ooc_elm.passes.tally import Tally
from ooc_elm.passes.targets import Targets
from ooc_elm.ridge.solver import Coding


@dataclass(eq=False)
class Linear:
    """Direct links: ridge on the raw features, whose scores have `share` of the model's.

    `weights` is (features + 1, n_outputs), with the intercept last.
    """

    scaling: Scaling
    features: np.ndarray
    weights: np.ndarray
    share: float = 0.5

    @cached_property
    def table(self) -> FeatureTable:
        return FeatureTable(self.features)

    def scores(self, block: Block) -> np.ndarray:
        out = np.tile(self.weights[-1], (block.n_rows, 1))
        for start, stop in slices(block):
            rows = self.scaling.apply(Rows.of(block, start, stop))
            slots = self.table.slots(rows.indices)
            _sparse.add_weight_rows(
                rows.indptr, slots, rows.values, self.weights[:-1], out[start:stop]
            )
        return out


@dataclass(eq=False)
class Frozen:
    """What is fixed when training starts. `settings` has the resolved options that made it."""

    settings: dict[str, Any]
    layer: Layer
    indexing: Indexing

    @property
    def coding(self) -> Coding:
        return Coding(*self.layer.coding, intercept=not self.settings["plain"])


@dataclass(eq=False)
class State:
    """A model without its sums. `coefficients` is (1 + n_hidden, n_outputs), for [1, codes]."""

    frozen: Frozen
    targets: Targets
    tally: Tally
    C: float
    coefficients: np.ndarray
    decision: Decision
    linear: Linear | None
    report: dict[str, Any]

    def for_targets(self, targets: Targets) -> State:
        """A copy for other classes, whose coefficients must be solved again."""
        old = (
            self.targets.columns(targets.keys) if targets.task != "regression" else np.zeros(1, int)
        )
        tally = replace(
            self.tally,
            label_counts=select_columns(self.tally.label_counts, old),
            seen=self.tally.seen.copy(),
        )
        linear = self.linear
        if linear and targets is not self.targets:
            linear = replace(linear, weights=select_columns(linear.weights, old))
        decision = self.decision.for_columns(old)
        return replace(self, targets=targets, tally=tally, decision=decision, linear=linear)


def select_columns(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Pick along the last axis, with zeros for -1."""
    return np.ascontiguousarray(np.where(columns >= 0, values[..., columns], 0))


RECORDS = (
    State,
    Frozen,
    Indexing,
    Linear,
    Decision,
    Tally,
    Targets,
    Layer,
    Nodes,
    Response,
    Scaling,
    Rows,
    DrawnRows,
    RandomWeights,
    Weights,
)
