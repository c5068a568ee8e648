"""Fits with one weight a row: kelm, and the linear model's trials on the pilot sample."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.errors import DataError
from ooc_elm.hidden.layer import Layer
from ooc_elm.passes.gram import overflow_error
from ooc_elm.passes.targets import Targets
from ooc_elm.ridge.dual import DualRidge
from ooc_elm.runtime.team import Team
from ooc_elm.training.criterion import Criterion, penalty_at, position_of, walk
from ooc_elm.training.draws import HeldOut
from ooc_elm.training.selection import Choice

_KERNEL_ROWS = 256


class DualFit:
    """Kernel ridge on `block`, whose rows are also the centres of `layer`, in the same order."""

    def __init__(
        self, layer: Layer, block: Block, targets: Targets, metric: str, intercept: bool, team: Team
    ) -> None:
        self._team, self._layer = team, layer
        self.criterion = Criterion(metric, targets, HeldOut(block, "leave-one-out", False))
        self._ridge = DualRidge(self.criterion.truth, self.criterion.weights, intercept)
        for start in range(0, block.n_rows, _KERNEL_ROWS):
            kernel = layer.outputs(layer.codes(block.slice(start, start + _KERNEL_ROWS), team))
            if not np.isfinite(kernel).all():
                raise overflow_error("The kernel matrix")
            self._ridge.kernel[:, start : start + _KERNEL_ROWS] = kernel.T

    def choose(self, C: float | None, start: float | None = None) -> tuple[Choice, np.ndarray]:
        """C by leave-one-out unless it is given, and the coefficients of [1, codes] for it."""
        fits: dict[float, tuple[Choice, np.ndarray]] = {}

        def loss_with(C: float) -> float:
            solved = self._ridge.solve(C, self._team)
            if solved is None:
                return np.inf
            coefficients, scores = solved
            fits[C] = Choice(C, len(scores), self.criterion(scores), scores), coefficients
            return fits[C][0].verdict.loss

        if C is None:
            size = np.abs(self._ridge.kernel.diagonal()).mean() * self.criterion.weights.mean()
            first = position_of(start or 1 / (size or 1))
            C = penalty_at(walk(lambda position: loss_with(penalty_at(position)), first, (1,), 16))
        else:
            loss_with(C)
        if C not in fits:
            raise DataError(
                f"The kernel matrix is not positive definite with C = {C:g}. "
                "Lower -C, or use --method rkelm, which takes any kernel."
            )
        choice, coefficients = fits[C]
        coefficients[0] += self._layer.coding[0] @ coefficients[1:]
        curve = [
            {"C": c, "n_hidden": choice.n_hidden, "score": fits[c][0].verdict.value}
            for c in sorted(fits)
        ]
        return replace(choice, curve=curve), coefficients
