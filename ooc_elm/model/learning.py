"""Changing what a model has learned. A change returns a new state, or leaves the old whole."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ooc_elm.data.labels import is_hashed
from ooc_elm.data.source import RowSource
from ooc_elm.members.member import Member, Workload, never_learned
from ooc_elm.model.state import State
from ooc_elm.passes.counting import count_rows
from ooc_elm.passes.job import Job
from ooc_elm.passes.tally import Tally
from ooc_elm.passes.targets import Targets
from ooc_elm.runtime.machine import Budget

logger = logging.getLogger("ooc_elm")


def updated(state: State, source: RowSource, job: Job) -> State:
    targets = state.targets.including(source.info)
    if targets is not state.targets:
        _note_new_classes(state.targets, targets, source.info.name)
    state = learned(state, Workload(source, targets, job))
    return replace(state, indexing=state.indexing.having_learned(source.info))


def learned(state: State, work: Workload) -> State:
    """With the workload's rows, whose targets include the state's."""
    state = state.for_targets(work.targets)
    state.tally.add(count_rows(work.source, work.targets, work.job))
    return _with_each_member(state, lambda member: member.updated(work))


def forgotten(state: State, source: RowSource, job: Job) -> State:
    targets, name = state.targets, source.info.name
    if targets.including(source.info).n_outputs > targets.n_outputs:
        raise never_learned(name, "it has a class that the model does not have")
    state, removed = state.for_targets(targets), count_rows(source, targets, job)
    state.tally.add(removed, -1)
    if evidence := _flaw(state.tally):
        raise never_learned(name, evidence)
    work, n_left = Workload(source, targets, job), state.tally.n_rows
    state = _with_each_member(state, lambda member: member.without(work, n_left))
    kept = np.flatnonzero((state.tally.label_counts > 0) | (removed.label_counts == 0))
    # A matrix of label indicators keeps its columns, as it would in training.
    keeps_columns = source.info.is_matrix and targets.task == "multilabel"
    if 0 < len(kept) < targets.n_outputs and not keeps_columns:
        return state.for_targets(targets.only(kept))
    return state


def solved(state: State, C: float, budget: Budget) -> State:
    former_C = state.nodes.C
    return _with_each_member(state, lambda member: member.solved(C, former_C, budget))


def _with_each_member(state: State, change: Callable[[Member], Member]) -> State:
    # The nodes come last, since they learn a few rows in place once nothing else can fail.
    order = sorted(state.members, key=lambda name: name == "nodes")
    changed = {name: change(state.members[name]) for name in order}
    return replace(state, members=state.members | changed)


def _flaw(tally: Tally) -> str | None:
    """Why this cannot be the tally of any rows, if it cannot."""
    if tally.n_rows < 0 or (tally.label_counts < 0).any():
        return "a count of rows would become negative"
    if not tally.n_rows and tally.row_hash:
        return "no row would be left, but the rows' hashes differ"
    return None


def _note_new_classes(old: Targets, new: Targets, name: str) -> None:
    logger.info("%s brings %d new classes.", name, new.n_outputs - old.n_outputs)
    if _has_fractions(new) and not _has_fractions(old):
        logger.warning(
            "%s has labels with fractions, and each becomes a class. If they are the wrong rows, "
            "forget them; if they are quantities, train with --task regression.",
            name,
        )


def _has_fractions(targets: Targets) -> bool:
    return bool((targets.keys[~is_hashed(targets.keys)].view(np.float64) % 1).any())
