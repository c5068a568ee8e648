"""Permutation importance: how much worse a model scores when one column's values change rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from ooc_elm.data.block import Block, pointers_from
from ooc_elm.data.source import BlockSource, RowSource
from ooc_elm.data.view import View
from ooc_elm.errors import DataError, OptionError
from ooc_elm.hidden.rows import count_distinct
from ooc_elm.model.scoring import measure
from ooc_elm.model.state import State
from ooc_elm.objective import metrics
from ooc_elm.options import METRICS
from ooc_elm.passes.draws import SCALING_ROWS, Draw
from ooc_elm.passes.job import Job
from ooc_elm.passes.planner import SLACK_BYTES
from ooc_elm.passes.sizing import Sizing
from ooc_elm.passes.strata import Strata
from ooc_elm.runtime.progress import progress, showing_progress


@dataclass(frozen=True)
class Shuffles:
    """Without `all_rows`, a random sample of at most `n_rows` is scored."""

    repeats: int = 5
    max_columns: int = 100
    all_rows: bool = False
    seed: int = 0
    n_rows: int = SCALING_ROWS

    def __post_init__(self) -> None:
        for name, least in (("repeats", 2), ("max_columns", 1), ("seed", 0)):
            if not isinstance(value := getattr(self, name), Integral) or value < least:
                flag = name.replace("_", "-")
                raise OptionError(f"--{flag} is {value!r}. Give a whole number from {least} up.")


def shuffled(source: RowSource, features: range, donors: Block) -> View:
    """A source whose row i takes `features` from row i of `donors`, which go round."""
    longest_row = source.info.longest_row + donors.longest_row
    swap = partial(_with_donated, features, donors)
    return View(source, f"shuffled {features}", map=swap, copies=10, longest_row=longest_row)


def _with_donated(features: range, donors: Block, block: Block, numbers: np.ndarray) -> Block:
    kept = _with_values(block, ~_is_among(block, features))
    given = donors.take(numbers % donors.n_rows)
    # Each given value goes where its row's features pass the range.
    before = _with_values(kept, kept.indices < features.start).indptr
    places = np.repeat(kept.indptr[:-1] + np.diff(before), np.diff(given.indptr))
    return replace(
        block,
        indptr=kept.indptr + given.indptr,
        indices=np.insert(kept.indices, places, given.indices),
        values=np.insert(kept.values, places, given.values),
    )


def permutation_importance(
    state: State, source: RowSource, job: Job, metric: str | None, effort: Shuffles
) -> dict[str, Any]:
    """What `ooc-elm importance --json` prints."""
    task, info = state.targets.task, source.info
    n_outputs = state.targets.including(info).n_outputs
    sizing = Sizing(info, n_outputs, job.budget)
    job.require(job.budget.baseline_bytes + SLACK_BYTES + 3 * sizing.drawing_bytes(), "Sampling")
    donors = Draw(source, effort.seed, n_outputs, hold_out=False).sample(effort.n_rows)
    if not effort.all_rows and donors.n_rows < info.n_rows:
        strata = Strata.of(source, task, effort.seed)
        sample = Draw(source, effort.seed, n_outputs, False, strata=strata).sample(effort.n_rows)
        source, job = (
            BlockSource(sample, info.name, info.labels, info.target_names),
            job.holding(sample.nbytes),
        )
    job = job.holding(3 * donors.nbytes)

    def summary_of(rows: RowSource) -> dict[str, Any]:
        with showing_progress(None):
            return measure(state, rows, job, skips_wild=True)

    whole = summary_of(source)
    metric = _checked_metric(metric, state, whole)
    if whole[metric] is None:
        raise DataError(f"The {metric} of {info.name} is undefined. Give other rows or --metric.")
    columns, n_columns = _columns(state, donors, effort.max_columns)
    rng, results = np.random.default_rng(effort.seed), []
    sign = -1 if metric in metrics.LOWER_IS_BETTER else 1
    with progress("Shuffling", len(columns), "columns") as advance:
        for name, features in columns.items():
            given = _with_values(donors, _is_among(donors, features))
            orders = (rng.permutation(given.n_rows) for _ in range(effort.repeats))
            scores = [summary_of(shuffled(source, features, given.take(o)))[metric] for o in orders]
            losses = sign * (whole[metric] - np.array(scores)) + 0.0
            spread = float(losses.std(ddof=1))
            results.append({"name": name, "importance": float(losses.mean()), "spread": spread})
            advance(1)
    return {
        "metric": metric,
        "score": whole[metric],
        "n_rows": source.info.n_rows,
        "repeats": effort.repeats,
        "n_columns": n_columns,
        "columns": sorted(results, key=lambda result: -result["importance"]),
    }


def _checked_metric(metric: str | None, state: State, summary: dict[str, Any]) -> str:
    task = state.targets.task
    if metric in (None, "auto"):
        metric = state.settings["metric"]
        return "log_loss" if metric == "accuracy" and metrics.is_lopsided(summary) else metric
    if metric not in METRICS[task] or metric not in summary:
        choices = ", ".join(name for name in METRICS[task] if name in summary)
        raise OptionError(f"--metric {metric} is not for {task}. Use one of {choices}.")
    return str(metric)


def _columns(state: State, sample: Block, most: int) -> tuple[dict[str, range], int]:
    """The features of the `most` columns with the most values, by name, and how many there are."""
    used, counts = count_distinct(sample.indices)
    columns = state.indexing.features_by_column()
    if not columns:
        commonest = np.sort(used[np.argsort(-counts, kind="stable")[:most]]).tolist()
        return {str(index): range(index, index + 1) for index in commonest}, len(used)
    running = np.r_[0, counts.cumsum()]

    def n_values(name: str) -> int:
        first, last = used.searchsorted([columns[name].start, columns[name].stop])
        return int(running[last] - running[first])

    return {n: columns[n] for n in sorted(columns, key=n_values, reverse=True)[:most]}, len(columns)


def _is_among(block: Block, features: range) -> np.ndarray:
    return (block.indices >= features.start) & (block.indices <= features.stop - 1)


def _with_values(block: Block, mask: np.ndarray) -> Block:
    indptr = pointers_from(mask)[block.indptr]
    return replace(block, indptr=indptr, indices=block.indices[mask], values=block.values[mask])
