"""Fitting the weights of all outputs, a few panels at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.data.source import RowSource
from ooc_elm.hidden.rows import slices
from ooc_elm.members.linear import _panels, losses
from ooc_elm.members.linear.batches import ALL_ROWS, PreparedRows, Preparer, merged
from ooc_elm.members.linear.descent import WEIGHT, Descent, Prior, Stopping, Sweep, panel_zeros
from ooc_elm.members.linear.plan import BATCH_BYTES, LinearPlan
from ooc_elm.members.linear.priors import Moments
from ooc_elm.options import LOSSES
from ooc_elm.passes.job import Job
from ooc_elm.passes.loop import Task, run_pass
from ooc_elm.runtime.progress import Advance, showing_progress
from ooc_elm.runtime.team import Team

R = TypeVar("R")


@dataclass(eq=False)
class Effort:
    """The passes of the slowest output, whether all ended by themselves, and their curvatures."""

    passes: int
    converged: bool
    curvatures: np.ndarray


class Probe(NamedTuple):
    """A panel at which the loss is wanted."""

    point: np.ndarray
    first_column: int
    is_measuring: bool


@dataclass(eq=False)
class SweepTask:
    """One pass for some panels. Threads take a panel each, or a shard of its rows."""

    preparer: Preparer
    probes: list[Probe]
    loss: str
    left_out: int
    n_shards: int

    def __call__(self, tiles: Iterator[Block], team: Team) -> list[Sweep]:
        return self.over((_prepare(self.preparer, tile, team) for tile in tiles), team)

    def over(self, groups: Iterable[list[PreparedRows]], team: Team) -> list[Sweep]:
        """Threads wait for each other after each group of batches."""
        n_shards = min(self.n_shards, team.size)
        work = [
            (probe, shard, Sweep.blank(probe.point, probe.is_measuring))
            for probe in self.probes
            for shard in range(n_shards)
        ]
        for batches in groups:
            team.map(partial(self.add, batches, n_shards), work)
        for number, (_, shard, sweep) in enumerate(work):
            if shard:
                work[number - shard][2].add(sweep)
        return [sweep for _, _, sweep in work[::n_shards]]

    def add(
        self, batches: list[PreparedRows], n_shards: int, work: tuple[Probe, int, Sweep]
    ) -> None:
        probe, shard, sweep = work
        what = (probe.first_column, LOSSES.index(self.loss), self.left_out)
        for batch in batches:
            start, stop = (batch.n_rows * i // n_shards for i in (shard, shard + 1))
            if start < stop:
                _panels.sweep(probe.point, sweep.sums, sweep.totals, batch, start, stop, *what)


def _prepare(preparer: Preparer, tile: Block, team: Team) -> list[PreparedRows]:
    bounds = slices(tile, -(-tile.n_rows // team.size))
    return team.map(lambda rows: preparer(tile.slice(*rows)), bounds)


class Solver:
    """Fits weights to a source's rows, which it prepares only once if the plan keeps them."""

    def __init__(self, source: RowSource, preparer: Preparer, plan: LinearPlan, job: Job) -> None:
        self.preparer, self.plan = preparer, plan
        self._source, self._job = source, replace(job, cluster=None)
        self._batches: list[PreparedRows] = []
        if plan.keeps_rows:
            self._pass(self._keep, self._batches.extend)

    def start(self, loss: str, weights: np.ndarray | None = None) -> np.ndarray:
        """The best constant model, (features + 1, outputs), written over `weights` if given."""
        shape, targets = self.plan.shape, self.preparer.targets
        if weights is None:
            weights = np.empty((shape.n_features + 1, shape.n_outputs), shape.dtype)
        weights.fill(0)
        labels = shape.info.labels
        if not targets.is_regression and labels.keys is not None:
            columns = targets.columns(labels.keys) + 1
            counts = np.bincount(columns, labels.counts, shape.n_outputs + 1)[1:]
            shares = (np.minimum(counts, shape.info.n_rows) + 0.5) / (shape.info.n_rows + 1)
            weights[-1] = losses.constant_outputs(loss, shares)
        return weights

    def solve(
        self,
        weights: np.ndarray,
        loss: str,
        prior: Prior,
        stopping: Stopping,
        left_out: int | Block = ALL_ROWS,
        advance: Advance = lambda passes: None,
    ) -> Effort:
        """Improve `weights` in place. Raises `FloatingPointError` if the sums overflow.

        `left_out` is a fold, or rows of which one copy each is not learned. `advance` hears of
        `stopping.passes` passes in all, the ones that were not needed included.
        """
        plan, n_outputs = self.plan, weights.shape[1]
        fold, refunds = (left_out, []) if isinstance(left_out, int) else self._refund(left_out)
        waiting = list(range(n_outputs - plan.shape.n_fitted, n_outputs, plan.width))[::-1]
        running: list[Descent] = []
        effort, n_spent, n_reported = Effort(0, True, np.ones(n_outputs)), 0, 0
        with Team(plan.reading.threads) as team, np.errstate(all="ignore"):
            while running or waiting:
                while waiting and len(running) < plan.at_once:
                    running.append(self._descent(weights, waiting.pop(), loss, prior, stopping))
                self._step(running, loss, fold, refunds, team)
                n_spent += sum(1 + d.is_done * (stopping.passes - d.passes) for d in running)
                _store([descent for descent in running if descent.is_done], weights, effort)
                running = [descent for descent in running if not descent.is_done]
                advance(n_spent // plan.n_panels - n_reported)
                n_reported = n_spent // plan.n_panels
        if plan.shape.n_fitted < n_outputs:
            losses.mirror(loss, weights)
            effort.curvatures[0] = effort.curvatures[1]
        return effort

    def moments(self, curvatures: np.ndarray) -> Moments:
        """Those of all rows, in one pass."""
        probe = Probe(np.zeros((self.plan.shape.n_features + 1, 1)), 0, True)
        with Team(self.plan.reading.threads) as team, np.errstate(all="ignore"):
            (sweep,) = self._sweep(SweepTask(self.preparer, [probe], "squared", ALL_ROWS, 1), team)
        sums, squares = sweep.sums[1:, :-1, 0]
        return Moments(float(sweep.totals[WEIGHT, 0]), sums.copy(), squares.copy(), curvatures)

    def _refund(self, rows: Block) -> tuple[int, list[PreparedRows]]:
        """A row with its weight negated cancels one copy of itself."""
        batches = [self.preparer(rows.slice(*bounds)) for bounds in slices(rows)]
        return ALL_ROWS, [replace(batch, weights=-batch.weights) for batch in batches]

    def _descent(
        self, weights: np.ndarray, first: int, loss: str, prior: Prior, stopping: Stopping
    ) -> Descent:
        columns = weights[:, first : first + self.plan.width]
        start = panel_zeros((len(weights), self.plan.width), self.plan.dtype)
        start[:, : columns.shape[1]] = columns
        # A lane without an output has only negatives. Below their code, they cost no gradient.
        start[-1, columns.shape[1] :] = -(loss == "hinge")
        return Descent(start, columns.shape[1], first, prior, loss == "squared", stopping)

    def _step(
        self, descents: list[Descent], loss: str, fold: int, refunds: list[PreparedRows], team: Team
    ) -> None:
        probes = [Probe(d.trial, d.first_column, d.is_measuring) for d in descents]
        task = SweepTask(self.preparer, probes, loss, fold, self.plan.n_shards)
        sweeps = self._sweep(task, team)

        def absorb(number: int) -> None:
            task.add(refunds, 1, (probes[number], 0, sweeps[number]))
            descents[number].absorb(sweeps[number])

        team.map(absorb, range(len(descents)))

    def _sweep(self, task: SweepTask, team: Team) -> list[Sweep]:
        if self.plan.keeps_rows:
            return task.over([self._batches], team)
        sweeps: list[Sweep] = []

        def absorb(parts: list[Sweep]) -> None:
            for sweep, part in zip(sweeps, parts, strict=False):
                sweep.add(part)
            sweeps[:] = sweeps or parts

        self._pass(task, absorb)
        return sweeps

    def _keep(self, tiles: Iterator[Block], team: Team) -> list[PreparedRows]:
        batches = (batch for tile in tiles for batch in _prepare(self.preparer, tile, team))
        return list(merged(batches, BATCH_BYTES))

    def _pass(self, task: Task[R], absorb: Callable[[R], object]) -> None:
        with showing_progress(None), np.errstate(all="ignore"):
            reading = self.plan.reading
            run_pass(self._source, task, lambda part, _: absorb(part), reading, self._job, "")


def _store(descents: list[Descent], weights: np.ndarray, effort: Effort) -> None:
    for descent in descents:
        own = slice(descent.first_column, descent.first_column + descent.point.shape[1])
        n_own = len(effort.curvatures[own])
        weights[:, own] = descent.point[:, :n_own]
        effort.curvatures[own] = descent.curvatures[:n_own]
        effort.passes = max(effort.passes, descent.passes)
        effort.converged &= descent.has_converged
