"""Direct links: ridge on the raw features by conjugate gradients, blended with the nodes."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.hidden.rows import FeatureTable
from ooc_elm.hidden.scaling import Scaling
from ooc_elm.model.state import Linear
from ooc_elm.passes.job import Job
from ooc_elm.passes.planner import SLACK_BYTES, thread_bytes
from ooc_elm.passes.products import NormalTask, normal_footprint, normal_product, used_features
from ooc_elm.passes.targets import Targets
from ooc_elm.ridge.conjugate import conjugate_gradients
from ooc_elm.runtime.progress import progress, showing_progress
from ooc_elm.runtime.team import Team
from ooc_elm.training.criterion import Criterion
from ooc_elm.training.draws import Draw, HeldOut
from ooc_elm.training.dual import DualFit
from ooc_elm.training.nodes import NodeMaker
from ooc_elm.training.options import Options
from ooc_elm.training.pilot import Pilot
from ooc_elm.training.selection import Choice

# The most rows that a fold leaves out, as a share of all.
_FOLD_SHARE = 0.125
# The solution, residual and direction, besides the two matrices of a pass.
_SOLVER_MATRICES = 3
_SPARSE_TRIAL_ROWS, _DENSE_TRIAL_ROWS = 2000, 1000
_FOLD_TOLERANCE, _FINAL_TOLERANCE = 3e-3, 1e-4
# A blend must lower the squared error by this share to be worth its passes and its limits.
PILOT_GAIN, FINAL_GAIN = 0.02, 0.005
LEAST_SHARE = 0.1


@dataclass(eq=False)
class DirectFit:
    """The linear model of all rows, and scores for the held-out rows from fits without them."""

    linear: Linear
    scores: np.ndarray
    passes: int


def try_linear(
    pilot: Pilot, options: Options, scales: list[str], sparse: bool
) -> tuple[dict[str, Any], Choice]:
    """Choose the linear model's scaling and C by exact leave-one-out on some rows."""
    trial = replace(options, method="rkelm", kernel="linear", precision="float64", gain=None)
    budget, held = pilot.job.budget, pilot.draw.held.block
    trial = replace(
        trial, hidden=min(held.n_rows, _SPARSE_TRIAL_ROWS if sparse else _DENSE_TRIAL_ROWS)
    )
    n_rows = max(1, pilot.sizing.largest_hidden(trial, int(trial.hidden or 1)))
    block, plan = held.slice(0, n_rows), pilot.sizing.plan(replace(trial, hidden=n_rows))
    pilot.job.ledger.append(min(budget.total_bytes, plan.planned_bytes))
    results = []
    for scale in [options.direct_scale] if options.direct_scale else scales:
        settings = replace(trial, scale=scale, hidden=n_rows)
        layer = NodeMaker(
            settings, pilot.draw, pilot.job, plan.local.threads, centres=block
        ).build()
        with Team(plan.local.threads) as team:
            fit = DualFit(layer, block, pilot.targets, str(options.metric), True, team)
            choice, _ = fit.choose(options.direct_c)
        del fit, layer
        pilot.record({"method": "linear", "scale": scale}, choice)
        results.append(({"direct": True, "direct_scale": scale, "direct_c": choice.C}, choice))
    return min(results, key=lambda result: result[1].verdict.loss)


def blend(criterion: Criterion, nodes: np.ndarray, linear: np.ndarray) -> tuple[float, float]:
    """The linear scores' best share by squared error, and the share of that error it removes."""
    count = len(linear)
    gap, error = linear - nodes[:count], criterion.truth[:count] - nodes[:count]
    weights = criterion.weights[:count]
    pull, spread, before = (
        weights @ np.einsum("ij,ij->i", a, b) for a, b in ((gap, error), (gap, gap), (error, error))
    )
    share = round(float(np.clip(pull / spread, 0, 1)), 3) if spread > 0 else 0.0
    return share, float((2 * share * pull - share**2 * spread) / before) if before > 0 else 0.0


def feature_limit(n_outputs: int, job: Job) -> int:
    room = job.budget.free_bytes - 2 * SLACK_BYTES - job.budget.cores * thread_bytes(256)
    return max(0, room // (8 * n_outputs * (_SOLVER_MATRICES + 2) + 100))


class LinearSolver:
    """Raises `BudgetError` if the features that occur are too many."""

    def __init__(self, draw: Draw, targets: Targets, options: Options, job: Job) -> None:
        self._source, self._targets, self._options, self._job = draw.source, targets, options, job
        self._scaling: Scaling = draw.statistics.scaling(str(options.direct_scale))
        self.features = used_features(draw.source, feature_limit(targets.n_outputs, job), job, 0)
        self._shape = (len(self.features) + 1, targets.n_outputs)
        self.matrix_bytes = 8 * self._shape[0] * self._shape[1]
        footprint = normal_footprint(draw.info, *self._shape, _SOLVER_MATRICES * self.matrix_bytes)
        self._plan = job.plan(draw.source, footprint, f"With {len(self.features):,} features it")
        self._table = FeatureTable(self.features)
        self._passes = 0

    def fit(self, held: HeldOut) -> DirectFit:
        weights, scores = np.zeros(self._shape), np.zeros((held.block.n_rows, self._shape[1]))
        linear = Linear(self._scaling, self.features, weights)
        n_folds, cap = self._count_folds(held), self._options.direct_passes
        # The fit to all rows starts from the last fold's, so it needs fewer passes.
        fold_cap = max(2, 2 * cap // 3) if n_folds else 0
        with progress("Direct links", None, "passes") as self._advance, showing_progress(None):
            size = 0.0
            for fold in range(n_folds):
                # From zero each time: a start that has seen the fold's rows would leak them.
                weights.fill(0)
                rows = held.block.take(np.arange(fold, held.block.n_rows, n_folds))
                size = self._solve(weights, rows, _FOLD_TOLERANCE, fold_cap)
                scores[fold::n_folds] = linear.scores(rows)
            final_cap = cap if n_folds > 1 else cap - fold_cap
            self._solve(weights, None, _FINAL_TOLERANCE, final_cap, size)
        return DirectFit(linear, scores if n_folds else linear.scores(held.block), self._passes)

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
        penalty = 1 / float(self._options.direct_c or 1)

        def apply(vectors: np.ndarray, subtract_targets: bool = False) -> np.ndarray:
            task = NormalTask(
                self._scaling, self._table, vectors, self._targets, subtract_targets, skipped
            )
            product = normal_product(self._source, task, self._plan, self._job, "")
            product[:-1] += penalty * vectors[:-1]
            self._passes += 1
            self._advance(1)
            return product

        with Team(), np.errstate(all="ignore"):
            residual = apply(weights, subtract_targets=True)
            residual *= -1
            # The intercept's part is large and goes at once, so it would loosen the goal.
            size = size or float(np.linalg.norm(residual[:-1])) or 1.0
            conjugate_gradients(apply, weights, residual, tolerance * size, passes - 1)
        return size
