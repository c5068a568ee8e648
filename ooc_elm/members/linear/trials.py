"""Choosing the linear member's scaling, loss and C by real fits, on all rows or a large sample."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from ooc_elm.data.block import Block, mixed
from ooc_elm.data.source import BlockSource, RowSource
from ooc_elm.head.penalties import penalty_at, position_of
from ooc_elm.hidden.rows import Rows, slices
from ooc_elm.members import rules
from ooc_elm.members.linear.descent import Stopping
from ooc_elm.members.linear.fitting import Folds, LinearSettings, choose_features, open_solver
from ooc_elm.members.linear.member import likely_shape
from ooc_elm.members.linear.model import LinearModel
from ooc_elm.members.linear.plan import pass_seconds, read_seconds
from ooc_elm.members.linear.priors import Penalty
from ooc_elm.members.linear.solver import Solver
from ooc_elm.members.problem import Problem, TrialLog
from ooc_elm.objective.criterion import Criterion, Evaluation
from ooc_elm.objective.metrics import LOWER_IS_BETTER
from ooc_elm.options import Request
from ooc_elm.passes.loop import run_pass
from ooc_elm.passes.planner import Footprint
from ooc_elm.runtime.progress import Advance, progress, showing_progress
from ooc_elm.runtime.records import array_bytes
from ooc_elm.runtime.team import Team


@dataclass(eq=False)
class LinearTrial:
    """`scores` are the held-out rows'."""

    settings: LinearSettings
    evaluation: Evaluation
    scores: np.ndarray


class LinearSearch:
    """Walks along C with warm starts, and then tries the other scalings and losses.

    What it tries is bounded by estimated work, so without --time it repeats itself.
    """

    def __init__(self, request: Request, problem: Problem, log: TrialLog) -> None:
        self._request, self._problem, self._log = request, problem, log
        targets, held = problem.targets, problem.held
        self._job = problem.job.holding(problem.sizing.sample_bytes())
        self._clock = problem.clock.share(rules.LINEAR_SEARCH_TIME_SHARE)
        affordable = self._clock.affordable_seconds() * self._job.budget.cores
        self._trial_seconds = min(
            rules.LINEAR_TRIAL_SECONDS, affordable / rules.LINEAR_SHORT_SEARCH
        )
        self._source, self._folds = self._sample()
        if self._source is not problem.source:
            self._job = self._job.holding(array_bytes(self._source))
        # With two classes every metric follows the ranking, which is far less noisy to measure.
        is_binary = targets.task == "classification" and targets.n_outputs == 2
        self._criterion = Criterion.of(
            "auc" if is_binary else str(request.metric), targets, held.block, held.counts
        )
        truth, n_telling = self._criterion.truth, held.block.n_rows
        self._variance = 1.0
        if targets.task == "classification":
            n_telling -= int(truth.sum(axis=0).max())
            shares = np.average(truth, axis=0, weights=self._criterion.weights)
            self._variance = max(1 - float(shares @ shares), 1 / problem.source.info.n_rows)
        self._tie = rules.LINEAR_TIE / max(1, n_telling) ** 0.5
        whole = pass_seconds(likely_shape(problem.sizing))
        self._seconds_left = max(rules.LINEAR_SEARCH_SECONDS, rules.LINEAR_SEARCH_PASSES * whole)
        self._scaling = cache(problem.draw.statistics.scaling)
        self._features = np.zeros(0, np.int64)
        self._solver: Solver | None = None
        self._weights: list[np.ndarray] = []
        self._advance: Advance = lambda n_trials: None

    def best(self, scales: list[str]) -> LinearTrial:
        """The first scaling and loss are the likeliest, so others must win by more than a tie."""
        first, *losses = self._losses()
        with progress("Searching direct links", None, "trials") as self._advance:
            best = self._walk(self._start(scales[0], first))
            for scale in scales[1:]:
                if self._has_time(is_extra=scale != scales[1]):
                    # Its C follows from the best one's, so it walks only if it starts ahead.
                    start = self._rescaled(best.settings, scale)
                    best = self._challenge(best, start, 1 - self._tie / 2)
            for loss in losses:
                if self._has_time(is_extra=True):
                    start = self._start(best.settings.scale, loss)
                    best = self._challenge(best, start, rules.CLOSE)
        self._solver, self._weights = None, []
        return best

    def _has_time(self, is_extra: bool = False) -> bool:
        return not (self._clock.has_run_out() or (is_extra and self._seconds_left <= 0))

    def _losses(self) -> list[str]:
        request, targets = self._request, self._problem.targets
        if request.direct_loss or request.direct_c or targets.is_regression:
            return [request.direct_loss or "squared"]
        if targets.n_outputs == 2:
            return ["logistic"]
        if targets.n_outputs > rules.MASKING_CLASSES:
            return ["hinge"]
        return ["squared", "hinge", "logistic"]

    def _start(self, scale: str, loss: str) -> LinearSettings:
        strength = rules.LOGISTIC_C if loss == "logistic" else self._variance
        C = self._request.direct_c or penalty_at(position_of(strength / self._row_square(scale)))
        return LinearSettings(scale, C, self._request.direct_passes, loss)

    def _rescaled(self, settings: LinearSettings, scale: str) -> LinearSettings:
        C = settings.C * self._row_square(settings.scale) / self._row_square(scale)
        return replace(
            settings, scale=scale, C=self._request.direct_c or penalty_at(position_of(C))
        )

    def _row_square(self, scale: str) -> float:
        """The mean squared length of a scaled row, against which the penalty counts."""
        sample = self._problem.draw.calibration
        rows = Rows.of(sample, *next(slices(sample)))
        with np.errstate(all="ignore"):
            square = float(self._scaling(scale).apply(rows).squared_norms().mean())
        return square if 0 < square < np.inf else 1.0

    def _challenge(self, best: LinearTrial, start: LinearSettings, slack: float) -> LinearTrial:
        other = self._walk(start, best.evaluation.loss * slack)
        if other.settings.loss == best.settings.loss:
            return other if other.evaluation.loss < best.evaluation.loss * (1 - self._tie) else best
        # Each loss spreads its scores in its own way, which the smoothed loss must not reward.
        wins = other.evaluation.loss * max(rules.PLATEAU, 1 + self._tie) < best.evaluation.loss
        return other if wins and not self._loses_by_metric(other, best) else best

    def _loses_by_metric(self, trial: LinearTrial, best: LinearTrial) -> bool:
        is_lower = trial.evaluation.value < best.evaluation.value
        return is_lower and self._criterion.metric not in LOWER_IS_BETTER

    def _walk(self, start: LinearSettings, hopeless: float = np.inf) -> LinearTrial:
        if not (self._solver and self._solver.preparer.scaling.kind == start.scale):
            self._open(start.scale)
        assert self._solver
        for weights in self._weights:
            self._solver.start(start.loss, weights)
        best = first = self._try(start)
        if self._request.direct_c or not first.evaluation.loss < hopeless:
            return best
        tried = [first]
        for step in (-1, 1):
            for distance in range(1, rules.LINEAR_REACH + 1):
                if not self._has_time():
                    break
                C = penalty_at(position_of(start.C) + step * distance)
                tried.append(self._try(replace(start, C=C)))
                if not self._improves(tried[-1], best):
                    break
                best = tried[-1]
            if best is not first:
                break
        return self._confirmed(best, tried)

    def _confirmed(self, best: LinearTrial, tried: list[LinearTrial]) -> LinearTrial:
        """Ending early flatters a large C, so the winner goes on and must still beat the next."""
        smaller = [trial for trial in tried if trial.settings.C < best.settings.C]
        if not (smaller and self._source is self._problem.source and self._has_time(is_extra=True)):
            return best
        rival, settled = max(smaller, key=lambda t: t.settings.C), self._try(best.settings)
        return settled if settled.evaluation.loss < rival.evaluation.loss else rival

    def _improves(self, trial: LinearTrial, best: LinearTrial) -> bool:
        """A larger C must not lose by the metric itself.

        The smoothed loss likes scores that are shrunk less, and a trial ends before it overfits.
        """
        if trial.settings.C > best.settings.C and self._loses_by_metric(trial, best):
            return False
        return trial.evaluation.loss < best.evaluation.loss * (1 - self._tie / 2)

    def _open(self, scale: str) -> None:
        self._solver, self._weights = None, []
        source, targets, n_fits = self._source, self._problem.targets, max(1, self._folds.count)
        scaling = self._scaling(scale)
        # Each fold keeps its own weights, since another's have seen its rows.
        others = (n_fits - 1) * likely_shape(self._problem.sizing).weight_bytes
        job = self._job.holding(others)
        if len(scaling.centred) or not len(self._features):
            with showing_progress(None):
                self._features, _ = choose_features(source, targets, scaling, job)
            self._features = self._features[: max(self._most_features(), len(scaling.centred))]
        self._solver = open_solver(source, targets, scaling, self._features, job, self._folds)
        self._weights = [self._solver.start("squared") for _ in range(n_fits)]
        self._seconds_left -= read_seconds(self._solver.plan.shape)

    def _most_features(self) -> int:
        """On a sample, the solver's work on the weights must not outweigh that on the rows."""
        shape = likely_shape(self._problem.sizing)
        if self._source is self._problem.source:
            return len(self._features)
        each = pass_seconds(replace(shape, n_features=1)) - pass_seconds(
            replace(shape, n_features=0)
        )
        return max(rules.WIDE_FEATURES, int(self._trial_seconds / 2 / each))

    def _try(self, settings: LinearSettings) -> LinearTrial:
        solver, folds, loss = self._solver, self._folds, settings.loss
        assert solver
        stopping = Stopping(
            min(settings.passes, rules.LINEAR_TRIAL_PASSES), *rules.LINEAR_TRIAL_END
        )
        scores, n_fits = np.zeros(self._criterion.truth.shape), len(self._weights)
        scaling, features = solver.preparer.scaling, solver.preparer.features
        for fold, weights in enumerate(self._weights):
            is_watched = folds.count and folds.distinct
            until = stopping if is_watched else replace(stopping, patience=None)
            effort = solver.solve(weights, loss, Penalty(settings.C), until, folds.left_out(fold))
            model = LinearModel(scaling, features.keys, weights, loss)
            model.table = features
            scores[fold::n_fits] = model.codes(folds.rows(fold))
            self._seconds_left -= effort.passes * pass_seconds(solver.plan.shape)
        evaluation = self._criterion(scores)
        line = {"method": "linear", "scale": settings.scale, "loss": loss, "C": settings.C}
        sizes = {"n_rows": self._source.info.n_rows, "n_hidden": 0}
        self._log.append(line | sizes | {"score": evaluation.value})
        self._advance(1)
        return LinearTrial(settings, evaluation, scores)

    def _sample(self) -> tuple[RowSource, Folds]:
        """All rows, or the share whose passes are quick and stay in memory, by their hashes."""
        problem, job = self._problem, self._job
        source, shape = problem.source, likely_shape(problem.sizing)
        info, folds = source.info, Folds.of(problem.held, source.info.n_rows)
        n_bytes = problem.sizing.rows_bytes(info.n_rows)
        quick = self._trial_seconds / pass_seconds(replace(shape, n_features=0))
        if quick >= 1 and 3 * shape.batch_bytes < job.budget.free_bytes:
            return source, folds
        # The sample is held twice while it is joined, and then once more as prepared.
        share = min(quick, job.budget.free_bytes / 5 / n_bytes)
        share = max(share, 4 * problem.held.block.n_rows / info.n_rows * (quick < 1))
        if share >= 1:
            return source, folds

        def is_sampled(block: Block) -> np.ndarray:
            return mixed(block.row_hashes() ^ np.uint64(self._request.seed)) < share * 2.0**64

        def collect(tiles: Iterator[Block], team: Team) -> list[Block]:
            return [tile.take(np.flatnonzero(is_sampled(tile))) for tile in tiles]

        parts: list[Block] = []
        footprint = Footprint(held=int(2.2 * share * n_bytes))
        local = replace(job, cluster=None, budget=replace(job.budget, cores=1))
        plan = local.plan(source, footprint, "The sample for the direct links")
        run_pass(source, collect, lambda part, _: parts.extend(part), plan, local, "Sampling")
        sample = BlockSource(Block.concatenate(parts), info.name)
        # Not every held-out row has a copy in the sample that could be taken back.
        return sample, replace(folds, distinct=True)
