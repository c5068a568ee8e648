"""Scores for streamed rows, and the passes that predict and evaluate."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.data.relabel import as_amounts, as_classes
from ooc_elm.data.source import RowSource, SourceInfo
from ooc_elm.errors import DataError
from ooc_elm.model.indexing import Indexing
from ooc_elm.model.state import State
from ooc_elm.objective import amount_metrics, metrics
from ooc_elm.objective.amounts import BadTarget, weights_of
from ooc_elm.objective.targets import Targets
from ooc_elm.passes.job import Job, open_job
from ooc_elm.passes.loop import run_pass
from ooc_elm.passes.planner import Footprint
from ooc_elm.runtime.records import array_bytes
from ooc_elm.runtime.team import Team

logger = logging.getLogger("ooc_elm")

# Gives a row of numbers for each row of a block. It must pickle.
BlockFunction = Callable[[State, Block, Team], np.ndarray]


@contextmanager
def rows_for(
    indexing: Indexing,
    job: Job,
    data: Any,
    y: Any = None,
    targets: Targets | None = None,
    **wanted: Any,
) -> Iterator[RowSource]:
    """Open rows so that their indices, and with `targets` their labels, mean what they did."""
    schema = indexing.table_schema
    with job.rows(data, y, index_base=indexing.base, schema=schema, **wanted) as source:
        rows = indexing.aligned(source)
        if targets and targets.is_regression:
            rows = as_amounts(rows)
        elif targets:
            classes = dict(zip(targets.keys.tolist(), targets.names, strict=True))
            rows = as_classes(rows, classes, targets.kind)
        with placing_faults(targets, rows):
            yield rows


@contextmanager
def placing_faults(targets: Targets | None, source: RowSource) -> Iterator[None]:
    """Find the row of a bad target, which the pass that met it cannot know."""
    try:
        yield
    except BadTarget as error:
        first, amounts = 1, targets and targets.amounts
        for block in source.blocks() if amounts else ():
            if amounts and (fault := amounts.first_fault(block)):
                place = f"{source.info.name}, data row {first + fault[0]}"
                raise DataError(f"{place}: {fault[1]}") from error
            first += block.n_rows
        raise


def block_scores(state: State, block: Block, team: Team) -> np.ndarray:
    """The members' scores, each times its share. A member without a share is not asked."""
    first, *others = (
        state.targets.unmarked(state.members[name].scores(block, team)) * share
        for name, share in state.shares.items()
        if share
    )
    scores = sum(others, first)
    if state.detector:
        scores = state.detector.applied(block, scores)
    if not np.isfinite(scores).all():
        raise DataError(
            "Some rows have values so far beyond the training rows' that their scores overflow. "
            "Look for outliers, or train with --scale unit or --precision float64."
        )
    return scores


def block_rates(state: State, block: Block, team: Team) -> np.ndarray:
    """A regression's values for one unit of exposure, which may still be negative."""
    return state.decision.calibration.rates(block_scores(state, block, team), state.targets.amounts)


def block_amounts(state: State, block: Block, team: Team) -> np.ndarray:
    """A regression's predictions."""
    rates = np.maximum(block_rates(state, block, team), state.floors)
    return rates * state.targets.amounts.exposure(block)


def block_intervals(cover: float, state: State, block: Block, team: Team) -> np.ndarray:
    """Each target's prediction, low bound and high bound, side by side."""
    columns = zip(state.decision.intervals, block_amounts(state, block, team).T, strict=True)
    parts = np.stack([own.around(block, predicted, cover) for own, predicted in columns], axis=2)
    return np.maximum(parts, state.floors).transpose(0, 2, 1).reshape(block.n_rows, -1)


def block_outputs(state: State, block: Block, team: Team) -> np.ndarray:
    return state.required_nodes("transform").outputs(block, team)


@dataclass(eq=False)
class _RowsTask:
    state: State
    function: BlockFunction

    def __call__(self, tiles: Iterator[Block], team: Team) -> tuple[list[np.ndarray], int]:
        parts, n_unseen = [], 0
        for tile in tiles:
            parts.append(self.function(self.state, tile, team))
            n_unseen += self.state.tally.count_unseen(tile)
        return parts, n_unseen


@dataclass(eq=False)
class _EvaluateTask:
    state: State
    truth: Targets
    skips_wild: bool

    def __call__(self, tiles: Iterator[Block], team: Team) -> metrics.Counts:
        counts, count = (
            metrics.Counts(),
            self._amounts if self.truth.is_regression else self._classes,
        )
        for tile in tiles:
            unseen = np.array(self.state.tally.count_unseen(tile))
            metrics.add_counts(counts, count(tile, team) | {"unseen": unseen})
        return counts

    def _classes(self, tile: Block, team: Team) -> metrics.Counts:
        state, columns = self.state, self.truth.columns(self.state.targets.keys)
        scores, truth = block_scores(state, tile, team), self.truth.encode(tile).dense()
        return metrics.count(state.decision, scores, truth, weights_of(tile), columns)

    def _amounts(self, tile: Block, team: Team) -> metrics.Counts:
        state, amounts = self.state, self.truth.amounts
        amounts.check(tile)
        actual = amounts.actual(tile)
        if self.skips_wild or amounts.loss.refusal(actual):  # which a wild one may not pass
            actual = amounts.learned(tile)
        exposure, rates = amounts.exposure(tile), state.decision.calibration.constants
        constants = {metric: rate * exposure for metric, rate in rates.items()}
        predicted = block_amounts(state, tile, team)
        return amount_metrics.count(amounts, predicted, actual, weights_of(tile), constants)


def _member_footprints(state: State, info: SourceInfo) -> list[Footprint]:
    first, *others = (member.scoring_footprint(info) for member in state.members.values())
    return [replace(first, shared=first.shared + array_bytes(state.tally)), *others]


def _blend_footprint(parts: list[Footprint], width: int) -> Footprint:
    """The members score a tile one after another, so only what they keep adds up."""
    return Footprint(
        held=sum(part.held for part in parts),
        shared=sum(part.shared for part in parts),
        in_process=max(part.in_process for part in parts),
        in_worker=max(part.in_worker for part in parts),
        tile_row=max(part.tile_row for part in parts) + (16 + 16 * len(parts)) * width,
        slice_row=max(part.slice_row for part in parts),
        thread=max(part.thread for part in parts),
        tile_rows=max(part.tile_rows for part in parts),
        n_hidden=max(part.n_hidden for part in parts),
        flops=sum(part.flops for part in parts),
    )


def _for_scoring(state: State) -> State:
    """Without the sums, which workers do not need, and with every look-up table built."""
    slim = state.slim()
    for member in slim.members.values():
        member.prepare()
    return slim


def stream_rows(
    state: State,
    source: RowSource,
    job: Job,
    receive: Callable[[np.ndarray], object],
    function: BlockFunction = block_scores,
    width: int | None = None,
    adapted: Callable[[Footprint], Footprint] = lambda usual: usual,
) -> None:
    """Hand `receive` the scores, or the `width` columns of another function, in row order.

    `adapted` gives that function's footprint from that of scoring.
    """
    state.targets.check_exposure(source.info)
    width = width or state.targets.n_scores
    parts = _member_footprints(state, source.info)
    footprint = _blend_footprint(parts, max(width, state.targets.n_outputs))
    footprint = replace(footprint, tile_rows=0) if function is block_outputs else footprint
    plan = job.plan(source, replace(adapted(footprint), result_row=8 * width), "Predicting")
    state = _for_scoring(state)
    n_unseen = 0

    def absorb(result: tuple[list[np.ndarray], int], n_done: int) -> None:
        nonlocal n_unseen
        n_unseen += result[1]
        for part in result[0]:
            receive(part)

    task = _RowsTask(state, function)
    run_pass(source, task, absorb, plan, job, "Predicting")
    note_unseen(n_unseen, source.info.name)


def evaluation_footprint(members: list[Footprint], n_outputs: int) -> Footprint:
    """What evaluating needs, given what each member needs for scoring."""
    base, counts_bytes = _blend_footprint(members, 3 * n_outputs), metrics.counts_bytes(n_outputs)
    return replace(
        base,
        held=base.held + counts_bytes,
        in_process=base.in_process + counts_bytes,
        in_worker=base.in_worker + counts_bytes,
    )


def gathered(
    state: State,
    data: Any,
    run: dict[str, Any],
    function: BlockFunction,
    width: int,
    convert: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """What `stream_rows` gives for all of `data`, converted, in one array."""
    with (
        open_job(data, **run) as job,
        rows_for(state.indexing, job, data, labelled=False) as source,
    ):
        example = convert(np.zeros((1, width)))
        out, n_done = np.empty((source.info.n_rows, *example.shape[1:]), example.dtype), 0

        def receive(part: np.ndarray) -> None:
            nonlocal n_done
            out[n_done : n_done + len(part)] = convert(part)
            n_done += len(part)

        stream_rows(state, source, job, receive, function, width)
    return out


def measure(state: State, source: RowSource, job: Job, skips_wild: bool = False) -> dict[str, Any]:
    """Every metric, with each row counted by its weight and a place for each class that it has."""
    info = source.info
    truth = state.targets.including(info)
    footprint = evaluation_footprint(_member_footprints(state, info), truth.n_outputs)
    plan = job.plan(source, footprint, "Evaluating")
    state = _for_scoring(state)
    counts = metrics.Counts()

    def absorb(part: metrics.Counts, n_done: int) -> None:
        metrics.add_counts(counts, part)

    run_pass(source, _EvaluateTask(state, truth, skips_wild), absorb, plan, job, "Evaluating")
    unseen = {"n_unseen_values": int(counts["unseen"])}
    if truth.is_regression:
        return amount_metrics.summarise(truth.amounts, counts) | unseen
    return metrics.summarise(truth.task, counts) | unseen | {"classes": truth.names}


def evaluate_rows(state: State, source: RowSource, job: Job) -> dict[str, Any]:
    info, truth = source.info, state.targets.including(source.info)
    result: dict[str, Any] = {"n_rows": info.n_rows, "task": truth.task}
    result |= measure(state, source, job)
    note_unseen(result["n_unseen_values"], info.name)
    if n_new := truth.n_outputs - state.targets.n_outputs:
        logger.warning(
            "%s has %d classes that the model never saw; they count as missed.", info.name, n_new
        )
    return result


def note_unseen(n_values: int, name: str) -> None:
    if n_values:
        logger.info("%s has %s values of features that the model never saw.", name, f"{n_values:,}")
