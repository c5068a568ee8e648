"""Changing what a model has learned. A change returns a new state, or leaves the old whole."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np

from ooc_elm.data.labels import is_hashed
from ooc_elm.data.source import RowSource, SourceInfo
from ooc_elm.data.view import View, faded
from ooc_elm.errors import ModelError
from ooc_elm.members.member import (
    Additive,
    LostDigits,
    Member,
    Updatable,
    lost_digits,
    never_learned,
)
from ooc_elm.members.nodes.member import NodesMember
from ooc_elm.members.problem import Workload
from ooc_elm.model.changes import cancellation, refitting
from ooc_elm.model.changes.history import History, Matches, fingerprint
from ooc_elm.model.changes.refitting import Refit
from ooc_elm.model.fitting.amounts import with_later_wild
from ooc_elm.model.state import State
from ooc_elm.objective.targets import Targets
from ooc_elm.passes.counting import count_rows
from ooc_elm.passes.job import Job
from ooc_elm.passes.tally import Tally
from ooc_elm.runtime.machine import Budget, release_memory
from ooc_elm.runtime.records import array_bytes

logger = logging.getLogger("ooc_elm")


def updated(
    state: State,
    source: RowSource,
    job: Job,
    all_rows: RowSource | None = None,
    half_life: float | None = None,
    again: bool = False,
) -> State:
    """With the source's rows too. `all_rows` has them and all earlier ones, for a refit."""
    former, targets, info = state.targets, state.targets.including(source.info), source.info
    added, history = count_rows(source, targets, job), state.history.begun(state.tally)
    seen = history.batches.matches(source, state.tally)
    n_repeated = info.n_rows if history.batches.times(fingerprint(added)) else seen.n_repeated
    # A refit that has the rows twice shows that they are meant to count twice.
    again = again or bool(all_rows and all_rows.info.n_rows == state.tally.n_rows + info.n_rows)
    if n_repeated and not again and _is_distinctive(info):
        logger.warning(
            "The model has already learned %s rows of %s, so they are left out. Add --again if "
            "they are meant to count twice.",
            "the" if n_repeated == info.n_rows else f"the first {n_repeated:,}",
            info.name,
        )
        if n_repeated == info.n_rows:
            return refitted(state, all_rows, job) if all_rows else state
        rest = View(source, f"from {n_repeated}", rows=[range(n_repeated, info.n_rows)])
        return updated(state, rest, job, all_rows, half_life)
    if (tamed := with_later_wild(targets, source)) is not targets:
        targets, added = tamed, count_rows(source, tamed, job)
    categories = state.indexing.new_categories(info)
    state = replace(
        state.for_targets(targets),
        indexing=state.indexing.having_learned(info),
        history=_having_learned(state, history, info, added, seen),
    )
    state.tally.add(added)
    if all_rows and len(categories):
        refit = Refit.checked(all_rows, state, job)
        state = refitting.retrained(state.with_all_members(), refit, job)
    elif all_rows:
        state = _with_refit(state, all_rows, job, _learning(source), targets)
    else:
        members = {name: m.for_categories(categories) for name, m in state.updatable.items()}
        state = _learned_alone(replace(state, members={**members}), source, job, half_life)
    if targets.n_outputs > former.n_outputs:
        _note_new_classes(former, targets, source.info.name)
    return state


def forgotten(
    state: State, source: RowSource, job: Job, all_rows: RowSource | None = None
) -> State:
    """Without the source's rows. `all_rows` has those that remain, for a refit."""
    targets, name = state.targets, source.info.name
    if targets.including(source.info).n_outputs > targets.n_outputs:
        raise never_learned(name, "it has a class that the model does not have")
    removed, history = count_rows(source, targets, job), state.history.begun(state.tally)
    if not all_rows:  # which proves the forget right or wrong
        _require_forgettable(state, history, source.info, removed)
    state = replace(state.for_targets(targets), history=history)
    state.tally.add(removed, -1)
    if evidence := _flaw(state.tally):
        raise never_learned(name, evidence)
    history, n_stored = _having_forgotten(state, source, removed)
    state = replace(state, history=history)
    # A matrix of label indicators keeps its columns, as it would in training.
    keeps_columns = source.info.is_matrix and targets.task == "multilabel"
    kept = np.flatnonzero((state.tally.label_counts > 0) | (removed.label_counts == 0))
    if 0 < len(kept) < targets.n_outputs and not keeps_columns:
        targets = targets.only(kept)
    if all_rows:
        return _with_refit(state, all_rows, job, _forgetting(source), targets)
    state = _forgetting(source)(state, job).for_targets(targets)
    if n_stored:
        logger.warning(
            "%s of the forgotten rows are still held in the model, as centres or subset rows. "
            "Their labels no longer count. To erase them, give --refit with the rows that remain, "
            "or run `merge MODEL --refit DATA` later.",
            f"{n_stored:,}",
        )
    return state


def refitted(state: State, all_rows: RowSource, job: Job) -> State:
    return _with_refit(state, all_rows, job, lambda state, job: state, state.targets)


def learned_afresh(state: State, work: Workload) -> State:
    """An emptied state with the workload's rows, whose targets it has."""
    work = replace(work, targets=with_later_wild(work.targets, work.source))
    state = replace(
        state, targets=work.targets, tally=count_rows(work.source, work.targets, work.job)
    )
    return _with_each_member(state, work, lambda member, work: member.refit(work))


def solved(state: State, C: float, budget: Budget) -> State:
    if (former_C := state.C) is None:
        raise ModelError("This model has no sums to solve again. Train with another --direct-c.")
    members = state.members | {n: m.solved(C, former_C, budget) for n, m in state.additive.items()}
    history = state.history.begun(state.tally).counting(changes_of_c=int(former_C != C))
    return replace(state, members=members, history=history)


# Gives the exact members of a state the change that its tally and history already have.
_Step = Callable[[State, Job], State]


def _with_refit(
    state: State, all_rows: RowSource, job: Job, step: _Step, targets: Targets
) -> State:
    """`targets` has the classes that are left after the step."""
    state, refit = state.with_all_members(), Refit.checked(all_rows, state, job)
    if refitting.needs_new_frozen_part(state, refit):
        return refitting.retrained(state, refit, job)
    exact: dict[str, Member] = dict(state.additive)
    if exact and not refitting.needs_new_sums(state):
        # The others' refit can still fail, so the nodes must learn in a copy.
        if state.inexact and (nodes := state.additive.get("nodes")):
            exact["nodes"] = nodes.faded(1.0)
        try:
            after = step(replace(state, members=exact), job)
            state = replace(after, members=state.members | after.members)
            job = job.holding(array_bytes(after.members))
        except LostDigits:
            state = replace(state, history=replace(state.history, is_spoiled=True))
    return refitting.refitted(state.for_targets(targets), refit, job)


def _learning(source: RowSource) -> _Step:
    def step(state: State, job: Job) -> State:
        work = Workload(source, state.targets, job)
        return _with_each_member(state, work, lambda member, work: member.updated(work))

    return step


def _forgetting(source: RowSource) -> _Step:
    def step(state: State, job: Job) -> State:
        work, n_left, sums = Workload(source, state.targets, job), state.tally.n_rows, state.sums
        peak = max(state.history.peak, cancellation.magnitude(sums)) if n_left and sums else 0.0
        state = _with_each_member(state, work, lambda m, w: cast(Additive, m).without(w, n_left))
        nodes = cast(NodesMember, state.nodes)
        if sums and n_left and cancellation.has_lost_digits(nodes, peak, n_left):
            raise lost_digits(source.info.name)
        is_spoiled = state.history.is_spoiled and n_left > 0
        return replace(state, history=replace(state.history, peak=peak, is_spoiled=is_spoiled))

    return step


def _learned_alone(state: State, source: RowSource, job: Job, half_life: float | None) -> State:
    history = replace(state.history, approximate=state.inexact)
    if half_life:
        factor = 0.5 ** (source.info.n_rows / half_life)
        state = replace(
            state, members={name: m.faded(factor) for name, m in state.updatable.items()}
        )
        source, history = faded(source, half_life), replace(history, has_faded=True)
    return _learning(source)(replace(state, history=history), job)


def _with_each_member(
    state: State, work: Workload, change: Callable[[Updatable, Workload], Member]
) -> State:
    # The nodes come last, since they learn a few rows in place once nothing else can fail.
    *others, last = sorted(state.members, key=lambda name: name == "nodes")
    members = dict(state.members)
    for name in others:
        members[name] = change(state.updatable[name], work)
        work = work.holding(array_bytes(members[name]))
        release_memory()
    return replace(state, members=members | {last: change(state.updatable[last], work)})


def _is_distinctive(info: SourceInfo) -> bool:
    """A stream that comes one row at a time may well repeat a row."""
    return info.n_rows > 1 or not info.is_matrix


def _having_learned(
    state: State, history: History, info: SourceInfo, added: Tally, seen: Matches
) -> History:
    batches, batch = history.batches, fingerprint(added)
    times = batches.times(batch) or 0
    is_late = batches.is_late(batch) or not times
    batches = batches.struck(seen.is_met, forgotten=True)
    if _is_distinctive(info) or state.has_learned_layer:
        batches = batches.noting(batch, seen.marker, times + 1, is_late)
    return replace(history, batches=batches).counting(rows_learned=added.n_rows)


def _having_forgotten(state: State, source: RowSource, removed: Tally) -> tuple[History, int]:
    """The history, and how many of the rows the frozen part stores."""
    history, batch = state.history, fingerprint(removed)
    batches, times = history.batches, history.batches.times(batch) or 1
    is_late, seen = (
        batches.is_late(batch),
        batches.matches(source, state.tally, state.stored_rows()),
    )
    is_summarised = any(member.origins().has_unlisted_rows for member in state.members.values())
    is_summarised = is_summarised or state.detector is not None
    holds = history.holds_forgotten or seen.n_stored > 0 or (is_summarised and not is_late)
    batches = batches.struck(seen.is_met | (state.tally.n_rows == 0), forgotten=False)
    if _is_distinctive(source.info) or state.has_learned_layer:
        batches = batches.noting(batch, seen.marker, times - 1, is_late)
    history = replace(history, batches=batches, holds_forgotten=holds)
    return history.counting(rows_forgotten=removed.n_rows), seen.n_stored


def _require_forgettable(state: State, history: History, info: SourceInfo, removed: Tally) -> None:
    state.require_exact("forget")
    n_first = info.schema.n_first_features if info.schema else np.inf
    has_added = removed.largest_index >= state.indexing.base + n_first
    if has_added and history.batches.times(fingerprint(removed)) is None:
        raise ModelError(
            f"{info.name} has categories that an update added, and the model cannot tell whether "
            "it learned these rows before or after that. Forget a whole update, or give --refit "
            "with the rows that remain."
        )
    if history.has_faded:
        raise ModelError(
            "This model was updated with --half-life, so the weight that each row has now is "
            "unknown, and it cannot be taken out. Give --refit with the rows that remain."
        )
    times = history.batches.times(batch := fingerprint(removed))
    if times == 0 and (_is_distinctive(info) or state.has_learned_layer):
        raise ModelError(
            f"The model has already forgotten the rows of {info.name}, and is unchanged. If it "
            "learned another copy of them, give --refit with the rows that remain."
        )
    if state.has_learned_layer and not (history.batches.is_late(batch) or (times or 0) > 1):
        raise ModelError(
            f"The rows of {info.name} are not those of one earlier update, so they may have shaped "
            "the network's hidden layer, which would go on knowing them. The model is unchanged. "
            "Give --refit with the rows that remain, or train with --updatable."
        )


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
