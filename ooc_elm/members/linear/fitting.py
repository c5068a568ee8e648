"""Training the linear model: from nothing, again from its weights, or on more rows alone."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.data.source import RowSource
from ooc_elm.hidden.rows import FeatureTable
from ooc_elm.hidden.scaling import Scaling
from ooc_elm.members.linear.batches import Preparer
from ooc_elm.members.linear.descent import Stopping
from ooc_elm.members.linear.model import LinearModel
from ooc_elm.members.linear.plan import LinearPlan, Shape, feature_limit, pass_seconds, plan_linear
from ooc_elm.members.linear.priors import Anchor, Moments, Penalty
from ooc_elm.members.linear.solver import Solver
from ooc_elm.objective.targets import Targets
from ooc_elm.passes.draws import HeldOut
from ooc_elm.passes.feature_counts import count_features
from ooc_elm.passes.gram import OverflowingRows
from ooc_elm.passes.job import Job
from ooc_elm.runtime.progress import Advance, progress

logger = logging.getLogger("ooc_elm")
M = TypeVar("M", bound=LinearModel)

# The tolerance for passes of up to so many seconds. Accuracy stops changing at about the last,
# which is also all that held-out scores need.
_TOLERANCES = {0.01: 1e-10, 0.5: 3e-5, math.inf: 5e-4}
_FOLD_TOLERANCE = 3e-4
# The most rows that a fold leaves out, as a share of all.
_FOLD_SHARE = 0.125
# Fewer features than this are not worth keeping if there are more.
LEAST_FEATURES = 1000


@dataclass(frozen=True)
class LinearSettings:
    scale: str
    C: float
    passes: int
    loss: str = "squared"


@dataclass(eq=False)
class Folds:
    """Held-out rows, dealt in turn into `count` folds; with none, they are not among the rows.

    With `distinct`, a row's copies leave with it.
    """

    block: Block
    count: int
    distinct: bool = True

    @classmethod
    def of(cls, held: HeldOut, n_rows: int) -> Folds:
        count, n_held = int(held.scheme != "validation"), held.block.n_rows
        if held.scheme == "leave-one-out":
            count = min(n_held, math.ceil(n_held / (_FOLD_SHARE * n_rows)))
        return cls(held.block, count, held.distinct)

    def left_out(self, fold: int) -> int | Block:
        """The fold as `Solver.solve` takes it."""
        return self.rows(fold) if self.count and not self.distinct else fold

    def rows(self, fold: int) -> Block:
        if self.count <= 1:
            return self.block
        return self.block.take(np.arange(fold, self.block.n_rows, self.count))


@dataclass(eq=False)
class LinearFit:
    """`scores` are the held-out rows', from fits without them. `n_used` features occur."""

    model: LinearModel
    scores: np.ndarray
    passes: int
    converged: bool
    n_used: int


def fit_linear(
    source: RowSource,
    targets: Targets,
    scaling: Scaling,
    settings: LinearSettings,
    folds: Folds,
    job: Job,
) -> LinearFit:
    """Raises `BudgetError` if too few features fit, and `OverflowingRows`."""
    features, n_used = choose_features(source, targets, scaling, job)
    _note_dropped(features, n_used)
    solver = open_solver(source, targets, scaling, features, job, folds)
    loss, penalty, cap = settings.loss, Penalty(settings.C), settings.passes
    model = LinearModel(scaling, features, solver.start(loss), loss, settings.C, cap)
    model.table = solver.preparer.features
    # The fit to all rows starts from the last fold's, so it needs fewer passes.
    fold_cap = max(2, 2 * cap // 3) if folds.count else 0
    final_cap = cap if folds.count > 1 else cap - fold_cap
    fold_tolerance = max(_FOLD_TOLERANCE, _stopping(solver, cap).tolerance)
    scores, n_passes = np.zeros((folds.block.n_rows, targets.n_outputs)), 0
    with _fitting(folds.count * fold_cap + final_cap) as advance:
        for fold in range(folds.count):
            # From nothing each time: a start that has seen the fold's rows would leak them.
            solver.start(loss, model.weights)
            stopping, left_out = Stopping(fold_cap, fold_tolerance), folds.left_out(fold)
            effort = solver.solve(model.weights, loss, penalty, stopping, left_out, advance)
            scores[fold :: folds.count] = model.codes(folds.rows(fold))
            n_passes += effort.passes
        # It may also take the passes that a single fold did not need, which were reported already.
        spare = fold_cap - n_passes if folds.count == 1 else 0
        stopping = _stopping(solver, final_cap + spare)
        effort = solver.solve(
            model.weights, loss, penalty, stopping, advance=_after(spare, advance)
        )
        model.moments = solver.moments(effort.curvatures)
    scores = scores if folds.count else model.codes(folds.block)
    return LinearFit(model, scores, n_passes + effort.passes, effort.converged, n_used)


def refit_linear(model: M, source: RowSource, targets: Targets, job: Job) -> M:
    """The model of these rows alone, found from the old weights, whose columns are `targets`'."""
    features, n_used = choose_features(source, targets, model.scaling, job)
    _note_dropped(features, n_used)
    solver = open_solver(source, targets, model.scaling, features, job)
    is_empty = not model.weights.any()
    dtype = solver.plan.shape.dtype
    weights = solver.start(model.loss) if is_empty else model.weights_for(features, dtype)
    with _fitting(model.passes) as advance:
        stopping = _stopping(solver, model.passes)
        effort = solver.solve(weights, model.loss, Penalty(model.C), stopping, advance=advance)
        moments = solver.moments(effort.curvatures)
    return replace(model, features=features, weights=weights, moments=moments)


def update_linear(model: M, source: RowSource, targets: Targets, job: Job) -> M:
    """Learn more rows, with the model's moments standing in for the old ones."""
    assert model.moments
    features, n_used = choose_features(source, targets, model.scaling, job, model.features)
    _note_dropped(features, n_used)
    solver = open_solver(source, targets, model.scaling, features, job, is_update=True)
    weights = model.weights_for(features, solver.plan.shape.dtype)
    slots, old = model.table.slots(features), model.moments
    old = replace(old, sums=np.r_[old.sums, 0][slots], squares=np.r_[old.squares, 0][slots])
    # Each panel is read from `weights` for the last time before it is written back.
    anchor = Anchor(weights, old, model.C)
    with _fitting(model.passes) as advance:
        stopping = _stopping(solver, model.passes)
        effort = solver.solve(weights, model.loss, anchor, stopping, advance=advance)
        new = solver.moments(effort.curvatures)
    totals = old.weight + new.weight, old.sums + new.sums, old.squares + new.squares
    moments = Moments(*totals, effort.curvatures)
    return replace(model, features=features, weights=weights, moments=moments)


def choose_features(
    source: RowSource, targets: Targets, scaling: Scaling, job: Job, known: np.ndarray | None = None
) -> tuple[np.ndarray, int]:
    """The `known` features and the commonest others that fit, and how many there are in all."""
    info, needed = source.info, scaling.centred if known is None else known
    most = min(info.n_features, info.nnz + info.longest_row) + len(needed)
    shape = Shape.of(info, targets, most, len(scaling.centred), known is not None)
    limit = max(feature_limit(shape, job.budget), min(most, LEAST_FEATURES), len(needed))
    counted = count_features(source, limit, job)
    is_new = FeatureTable(needed).slots(counted.features) < 0
    # Commonest first, which also keeps the weights that most rows need together in the cache.
    others = counted.features[is_new][np.argsort(-counted.counts[is_new], kind="stable")]
    features = np.r_[needed, others[: limit - len(needed)]]
    n_used = counted.n_used + len(needed) - int((~is_new).sum())
    _require(replace(shape, n_features=len(features)), job)
    return features, n_used


def open_solver(
    source: RowSource,
    targets: Targets,
    scaling: Scaling,
    features: np.ndarray,
    job: Job,
    folds: Folds | None = None,
    is_update: bool = False,
) -> Solver:
    shape = Shape.of(source.info, targets, len(features), len(scaling.centred), is_update)
    preparer = Preparer(scaling, FeatureTable(features), targets)
    if folds and folds.distinct and folds.count:
        held = FeatureTable(folds.block.row_hashes().view(np.int64))
        preparer = replace(preparer, held=held, n_folds=folds.count)
    return Solver(source, preparer, _require(shape, job), job)


def _require(shape: Shape, job: Job) -> LinearPlan:
    plan = plan_linear(shape, job.budget)
    job.require(plan.planned_bytes, f"With {shape.n_features:,} features it")
    return plan


def _note_dropped(features: np.ndarray, n_used: int) -> None:
    if len(features) < n_used:
        logger.warning(
            "The direct links keep the commonest %s of %s features. A larger --mem keeps more.",
            f"{len(features):,}",
            f"{n_used:,}",
        )


def _stopping(solver: Solver, passes: int) -> Stopping:
    seconds = pass_seconds(solver.plan.shape)
    return Stopping(passes, next(value for most, value in _TOLERANCES.items() if seconds < most))


def _after(n_skipped: int, advance: Advance) -> Advance:
    def skipping(n_passes: int) -> None:
        nonlocal n_skipped
        advance(max(0, n_passes - n_skipped))
        n_skipped = max(0, n_skipped - n_passes)

    return skipping


@contextmanager
def _fitting(passes: int) -> Iterator[Advance]:
    try:
        with progress("Direct links", passes, "passes") as advance:
            yield advance
    except FloatingPointError:
        raise OverflowingRows("They overflow. See --direct-scale.") from None
