"""Adding up models that share one frozen part."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ooc_elm.errors import ModelError, OptionError
from ooc_elm.model.archive import loading_bytes
from ooc_elm.model.changes.changing import checked_penalty, rows_to_refit
from ooc_elm.model.changes.learning import refitted, solved
from ooc_elm.model.model import Model, as_model
from ooc_elm.model.state import State
from ooc_elm.passes.job import Job, open_job
from ooc_elm.runtime.machine import release_memory
from ooc_elm.runtime.records import array_bytes, digest

logger = logging.getLogger("ooc_elm")

_NAMED_SETTINGS = ("plain", "scale", "activation", "kernel", "gamma", "degree", "gain", "offset")


def merge(
    models: Iterable[Model | str | Path],
    *,
    C: float | None = None,
    refit: Any = None,
    again: bool = False,
    mem: str | int | None = None,
    jobs: int | None = None,
    **run: Any,
) -> Model:
    """A new model that has learned the rows of all `models`, which stay as they are.

    They must share a hidden layer, as `train(..., like=model)` gives. C is the first one's unless
    given. Models named by path are read one at a time. `refit` has the rows of them all, as in
    `Model.update`, and `**run` says how to read it. Direct links need it. A batch that two models
    have learned counts twice only with `again`.
    """
    items: list[Model | str | Path]
    items = [models] if isinstance(models, Model | str | Path) else list(models)
    if not items:
        raise OptionError("There is nothing to merge. Give at least one model.")
    C = None if C is None else checked_penalty(C)
    with open_job(refit, mem=mem, jobs=jobs, **run) as job:
        # The sum so far, and the model being added to it.
        model_bytes = max(map(_model_bytes, items))
        job.budget.require(2 * model_bytes, f"Merging {len(items)} models")
        total = _added(items, C, refit is not None, again, job.holding(2 * model_bytes))
        release_memory()
        if refit is not None:
            job = job.holding(array_bytes(total))
        with rows_to_refit(refit, total.indexing, total.targets, job) as all_rows:
            return Model(refitted(total, all_rows, job) if all_rows else total)


def _added(
    items: list[Model | str | Path], C: float | None, will_refit: bool, again: bool, job: Job
) -> State:
    """The solved sum. Members without sums are those of the last model, for a refit to start at."""

    def prepared(state: State) -> State:
        state.require("merge" if len(items) > 1 else "solve")
        if len(items) > 1 and not will_refit:
            state.require_exact("merge")
        state = state.with_all_members() if will_refit else state
        return replace(state, history=state.history.begun(state.tally))

    with as_model(items[0], job.budget.total_bytes)._unchanging() as first:
        first = prepared(first)
        total = replace(_sum(first.emptied(first.targets), first, job), history=first.history)
    hashes = {first.tally.row_hash}
    del first
    for number, item in enumerate(items[1:], 2):
        name = f"model {number}" if isinstance(item, Model) else str(item)
        with as_model(item)._unchanging() as other:
            other = prepared(other)
            if difference := _difference(total, other):
                raise ModelError(
                    f"Cannot merge {name} with the first model: they differ in {difference}. "
                    "Train the shards with --like MODEL, so that they share one hidden layer."
                )
            if not again and other.tally.n_rows and other.tally.row_hash in hashes:
                logger.warning(
                    "%s has the same rows as an earlier model, so it is left out. Add --again if "
                    "they are meant to count twice.",
                    name,
                )
            elif not again and total.history.batches.n_shared(other.history.batches):
                raise ModelError(
                    f"{name} has rows that an earlier model has already learned. Merge shards of "
                    "different rows, or add --again if they are meant to count twice."
                )
            else:
                if C is None and total.C != other.C:
                    logger.info("%s has C = %g; the first's %g is used.", name, other.C, total.C)
                hashes.add(other.tally.row_hash)
                history = total.history.joined(other.history)
                total = replace(_sum(total, other, job), history=history)
        del other
        release_memory()
    C = C or total.C
    return solved(total, C, job.budget) if C else total


def _model_bytes(item: Model | str | Path) -> int:
    if isinstance(item, str | os.PathLike):
        return loading_bytes(item)
    return 2 * array_bytes(as_model(item)._snapshot().slim())


def _sum(total: State, other: State, job: Job) -> State:
    targets = total.targets.union(other.targets)
    if targets.n_outputs > other.targets.n_outputs or targets is not total.targets:
        # Both are copied with a column for every class, in their coefficients and their sums.
        column_bytes = 8 * (total.nodes.layer.n_hidden + 1 if total.nodes else 0)
        job.budget.require(
            6 * column_bytes * targets.n_outputs, f"Merging {targets.n_outputs:,} classes"
        )
    if targets.is_regression:
        targets = replace(targets, amounts=targets.amounts.with_wild(other.targets.amounts.wild))
    total, other = total.for_targets(targets), other.for_targets(targets)
    total.tally.add(other.tally)
    members = {name: m.merged(other.members[name], job) for name, m in total.additive.items()}
    return replace(total, members=other.members | members)


def _difference(a: State, b: State) -> str | None:
    """Name the first thing in which two frozen parts differ."""
    nodes = [state.nodes.describe() if state.nodes else {} for state in (a, b)]
    values = {
        "task": (a.targets.task, b.targets.task),
        "method": (a.settings["method"], b.settings["method"]),
        "the number of hidden nodes": tuple(one.get("n_hidden") for one in nodes),
        **{name: (a.settings.get(name), b.settings.get(name)) for name in _NAMED_SETTINGS},
        "precision": tuple(one.get("precision") for one in nodes),
        "seed": (a.settings["seed"], b.settings["seed"]),
        "index base": (a.indexing.base, b.indexing.base),
        "columns": (a.indexing.table_schema.columns, b.indexing.table_schema.columns),
        "their members": tuple(", ".join(sorted(state.members)) for state in (a, b)),
    }
    for name, (ours, theirs) in values.items():
        if ours != theirs:
            return f"{name} ({ours} and {theirs})"
    if a.indexing.table_schema.added != b.indexing.table_schema.added:
        return "the categories that their updates added"
    ours, theirs = a.frozen_parts(), b.frozen_parts()
    return next((name for name in ours if digest(ours[name]) != digest(theirs[name])), None)
