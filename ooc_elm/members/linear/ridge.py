"""Ridge on the raw features by conjugate gradients, one pass over the rows a step."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.hidden.rows import FeatureTable
from ooc_elm.members.member import Problem
from ooc_elm.passes.draws import HeldOut
from ooc_elm.passes.job import Job
from ooc_elm.passes.planner import SLACK_BYTES, thread_bytes
from ooc_elm.passes.products import NormalTask, normal_footprint, normal_product, used_features
from ooc_elm.ridge.conjugate import conjugate_gradients
from ooc_elm.runtime.progress import progress, showing_progress
from ooc_elm.runtime.team import Team

# The most rows that a fold leaves out, as a share of all.
_FOLD_SHARE = 0.125
# The solution, residual and direction, besides the two matrices of a pass.
SOLVER_MATRICES = 3
_FOLD_TOLERANCE, _FINAL_TOLERANCE = 3e-3, 1e-4


@dataclass(frozen=True)
class LinearSettings:
    scale: str
    C: float
    passes: int


def feature_limit(n_outputs: int, job: Job) -> int:
    room = job.budget.free_bytes - 2 * SLACK_BYTES - job.budget.cores * thread_bytes(256)
    return max(0, room // (8 * n_outputs * (SOLVER_MATRICES + 2) + 100))


class LinearSolver:
    """Raises `BudgetError` if the features that occur are too many."""

    def __init__(self, settings: LinearSettings, problem: Problem) -> None:
        source, targets, job = problem.source, problem.targets, problem.job
        self._source, self._targets, self._job = source, targets, job
        self._settings, self._held = settings, problem.held
        self.scaling = problem.draw.statistics.scaling(settings.scale)
        self.features = used_features(source, feature_limit(targets.n_outputs, job), job, 0)
        shape = (len(self.features) + 1, targets.n_outputs)
        footprint = normal_footprint(source.info, *shape, SOLVER_MATRICES * 8 * math.prod(shape))
        self._plan = job.plan(source, footprint, f"With {len(self.features):,} features it")
        self._table = FeatureTable(self.features)
        self.weights, self.n_passes = np.zeros(shape), 0

    def fit(self, scores_of: Callable[[Block], np.ndarray]) -> np.ndarray:
        """Fit `weights` to all rows, and return held-out scores from fits without those rows."""
        held, weights = self._held, self.weights
        scores = np.zeros((held.block.n_rows, weights.shape[1]))
        n_folds, cap = self._count_folds(held), self._settings.passes
        # The fit to all rows starts from the last fold's, so it needs fewer passes.
        fold_cap = max(2, 2 * cap // 3) if n_folds else 0
        with progress("Direct links", None, "passes") as self._advance, showing_progress(None):
            size = 0.0
            for fold in range(n_folds):
                # From zero each time: a start that has seen the fold's rows would leak them.
                weights.fill(0)
                rows = held.block.take(np.arange(fold, held.block.n_rows, n_folds))
                size = self._solve(weights, rows, _FOLD_TOLERANCE, fold_cap)
                scores[fold::n_folds] = scores_of(rows)
            final_cap = cap if n_folds > 1 else cap - fold_cap
            self._solve(weights, None, _FINAL_TOLERANCE, final_cap, size)
        return scores if n_folds else scores_of(held.block)

    def _count_folds(self, held: HeldOut) -> int:
        if held.scheme != "leave-one-out":
            return int(held.scheme == "hold-out")
        n_held = held.block.n_rows
        return min(n_held, math.ceil(n_held / (_FOLD_SHARE * self._source.info.n_rows)))

    def _solve(
        self,
        weights: np.ndarray,
        without: Block | None,
        tolerance: float,
        passes: int,
        size: float = 0,
    ) -> float:
        """Improve `weights` in place, and return `size`, the residual's length at zero."""
        skipped = FeatureTable(without.row_hashes().view(np.int64)) if without else None
        penalty = 1 / self._settings.C

        def apply(vectors: np.ndarray, subtract_targets: bool = False) -> np.ndarray:
            task = NormalTask(
                self.scaling, self._table, vectors, self._targets, subtract_targets, skipped
            )
            product = normal_product(self._source, task, self._plan, self._job, "")
            product[:-1] += penalty * vectors[:-1]
            self.n_passes += 1
            self._advance(1)
            return product

        with Team(), np.errstate(all="ignore"):
            residual = apply(weights, subtract_targets=True)
            residual *= -1
            # The intercept's part is large and goes at once, so it would loosen the goal.
            size = size or float(np.linalg.norm(residual[:-1])) or 1.0
            conjugate_gradients(apply, weights, residual, tolerance * size, passes - 1)
        return size
