"""Scores for streamed rows, and the passes that predict and evaluate."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.data.source import RowSource, ShiftedSource, SourceInfo
from ooc_elm.errors import DataError
from ooc_elm.model import metrics
from ooc_elm.model.indexing import Indexing
from ooc_elm.model.state import State
from ooc_elm.passes.gram import encoding_footprint
from ooc_elm.passes.job import Job
from ooc_elm.passes.loop import run_pass
from ooc_elm.passes.planner import Footprint
from ooc_elm.passes.targets import Targets
from ooc_elm.runtime.blas import gemm
from ooc_elm.runtime.records import array_bytes
from ooc_elm.runtime.team import Team

logger = logging.getLogger("ooc_elm")

# Rows whose codes a thread widens to float64 at once.
_SCORED_ROWS = 128


@contextmanager
def rows_for(
    indexing: Indexing, job: Job, data: Any, y: Any = None, **reading: Any
) -> Iterator[RowSource]:
    """Open rows so that their indices mean what they meant in training."""
    with job.rows(data, y, index_base=indexing.base, **reading) as source:
        shift = indexing.shift_for(source.info)
        yield ShiftedSource(source, shift) if shift else source


def code_scores(codes: np.ndarray, coefficients: np.ndarray, team: Team) -> np.ndarray:
    """[1, codes] @ coefficients, summed in float64."""
    if len(codes) == 1:
        return coefficients[0] + codes @ coefficients[1:]
    out = np.tile(coefficients[0], (len(codes), 1))
    team.map(
        lambda rows: gemm(
            codes[rows].astype(np.float64, copy=False), coefficients[1:], out[rows], keep=1
        ),
        [slice(start, start + _SCORED_ROWS) for start in range(0, len(codes), _SCORED_ROWS)],
    )
    return out


def block_scores(state: State, block: Block, team: Team) -> np.ndarray:
    scores = code_scores(state.frozen.layer.codes(block, team), state.coefficients, team)
    if state.linear:
        scores += state.linear.share * (state.linear.scores(block) - scores)
    if not np.isfinite(scores).all():
        raise DataError(
            "Some rows have values so far beyond the training rows' that their scores overflow. "
            "Look for outliers, or train with --scale unit or --precision float64."
        )
    return scores


def block_outputs(state: State, block: Block, team: Team) -> np.ndarray:
    return state.frozen.layer.outputs(state.frozen.layer.codes(block, team))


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

    def __call__(self, tiles: Iterator[Block], team: Team) -> metrics.Counts:
        state, counts = self.state, metrics.Counts()
        columns = self.truth.columns(state.targets.keys)
        for tile in tiles:
            scores, truth = block_scores(state, tile, team), self.truth.encode(tile).dense()
            part = metrics.count(state.decision, scores, truth, np.ones(tile.n_rows), columns)
            metrics.add_counts(counts, part | {"unseen": np.array(state.tally.count_unseen(tile))})
        return counts


def _footprint(state: State, info: SourceInfo, width: int) -> Footprint:
    layer = state.frozen.layer
    table_bytes = 16 * len(state.linear.features) if state.linear else 0
    base = encoding_footprint(
        info, layer.n_hidden, layer.precision, layer.lookup_bytes() + table_bytes
    )
    return replace(
        base,
        shared=base.shared + array_bytes([state.coefficients, state.linear, state.tally]),
        tile_row=base.tile_row + 32 * width,
        flops=base.flops + 4 * layer.n_hidden * state.targets.n_outputs,
    )


def stream_rows(
    state: State,
    source: RowSource,
    job: Job,
    receive: Callable[[np.ndarray], object],
    hidden: bool = False,
) -> None:
    """Hand `receive` the scores, or with `hidden` the node outputs, in row order."""
    width = state.frozen.layer.n_hidden if hidden else state.targets.n_outputs
    footprint = replace(_footprint(state, source.info, width), result_row=8 * width)
    plan = job.plan(source, footprint, "Predicting")
    state.frozen.layer.prepared()
    n_unseen = 0

    def absorb(result: tuple[list[np.ndarray], int], n_done: int) -> None:
        nonlocal n_unseen
        n_unseen += result[1]
        for part in result[0]:
            receive(part)

    task = _RowsTask(state, block_outputs if hidden else block_scores)
    run_pass(source, task, absorb, plan, job, "Predicting")
    note_unseen(n_unseen, source.info.name)


def evaluate_rows(state: State, source: RowSource, job: Job) -> dict[str, Any]:
    info, task = source.info, state.targets.task
    truth = state.targets.including(info)
    base, counts_bytes = (
        _footprint(state, info, 3 * truth.n_outputs),
        metrics.counts_bytes(truth.n_outputs),
    )
    footprint = replace(
        base, held=base.held + counts_bytes, in_process=counts_bytes, in_worker=counts_bytes
    )
    plan = job.plan(source, footprint, "Evaluating")
    state.frozen.layer.prepared()
    counts = metrics.Counts()

    def absorb(part: metrics.Counts, n_done: int) -> None:
        metrics.add_counts(counts, part)

    run_pass(source, _EvaluateTask(state, truth), absorb, plan, job, "Evaluating")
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
