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
from ooc_elm.objective import metrics
from ooc_elm.objective.targets import Targets
from ooc_elm.passes.job import Job
from ooc_elm.passes.loop import run_pass
from ooc_elm.passes.planner import Footprint
from ooc_elm.runtime.records import array_bytes
from ooc_elm.runtime.team import Team

logger = logging.getLogger("ooc_elm")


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
        if targets and targets.task == "regression":
            rows = as_amounts(rows)
        elif targets:
            classes = dict(zip(targets.keys.tolist(), targets.names, strict=True))
            rows = as_classes(rows, classes, targets.kind)
        yield rows


def block_scores(state: State, block: Block, team: Team) -> np.ndarray:
    """The members' scores, each times its share. A member without a share is not asked."""
    first, *others = (
        state.members[name].scores(block, team) * share
        for name, share in state.shares.items()
        if share
    )
    scores = sum(others, first)
    if not np.isfinite(scores).all():
        raise DataError(
            "Some rows have values so far beyond the training rows' that their scores overflow. "
            "Look for outliers, or train with --scale unit or --precision float64."
        )
    return scores


def block_outputs(state: State, block: Block, team: Team) -> np.ndarray:
    return state.required_nodes("transform").outputs(block, team)


@dataclass(eq=False)
class _RowsTask:
    state: State
    function: Callable[[State, Block, Team], np.ndarray]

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
    weighted: bool

    def __call__(self, tiles: Iterator[Block], team: Team) -> metrics.Counts:
        state, counts = self.state, metrics.Counts()
        columns = self.truth.columns(state.targets.keys)
        for tile in tiles:
            scores, truth = block_scores(state, tile, team), self.truth.encode(tile).dense()
            weights = tile.weights if self.weighted else None
            weights = np.ones(tile.n_rows) if weights is None else weights
            part = metrics.count(state.decision, scores, truth, weights, columns)
            metrics.add_counts(counts, part | {"unseen": np.array(state.tally.count_unseen(tile))})
        return counts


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
    hidden: bool = False,
) -> None:
    """Hand `receive` the scores, or with `hidden` the node outputs, in row order."""
    width = state.describe()["n_hidden"] if hidden else state.targets.n_outputs
    footprint = _blend_footprint(_member_footprints(state, source.info), width)
    footprint = replace(footprint, tile_rows=0) if hidden else footprint
    plan = job.plan(source, replace(footprint, result_row=8 * width), "Predicting")
    state = _for_scoring(state)
    n_unseen = 0

    def absorb(result: tuple[list[np.ndarray], int], n_done: int) -> None:
        nonlocal n_unseen
        n_unseen += result[1]
        for part in result[0]:
            receive(part)

    task = _RowsTask(state, block_outputs if hidden else block_scores)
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


def count_rows(state: State, source: RowSource, job: Job, weighted: bool = False) -> metrics.Counts:
    """The counts of the metrics, with a column for each class of the model or the rows."""
    info = source.info
    truth = state.targets.including(info)
    footprint = evaluation_footprint(_member_footprints(state, info), truth.n_outputs)
    plan = job.plan(source, footprint, "Evaluating")
    state = _for_scoring(state)
    counts = metrics.Counts()

    def absorb(part: metrics.Counts, n_done: int) -> None:
        metrics.add_counts(counts, part)

    run_pass(source, _EvaluateTask(state, truth, weighted), absorb, plan, job, "Evaluating")
    return counts


def evaluate_rows(state: State, source: RowSource, job: Job) -> dict[str, Any]:
    info, task = source.info, state.targets.task
    counts, truth = count_rows(state, source, job), state.targets.including(info)
    result = {"n_rows": info.n_rows, "task": task, **metrics.summarise(task, counts)}
    result["n_unseen_values"] = int(counts["unseen"])
    note_unseen(result["n_unseen_values"], info.name)
    if task != "regression":
        result["classes"] = truth.names
    if n_new := truth.n_outputs - state.targets.n_outputs:
        logger.warning(
            "%s has %d classes that the model never saw; they count as missed.", info.name, n_new
        )
    return result


def note_unseen(n_values: int, name: str) -> None:
    if n_values:
        logger.info("%s has %s values of features that the model never saw.", name, f"{n_values:,}")
