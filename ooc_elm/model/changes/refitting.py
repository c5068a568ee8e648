"""`--refit`: with all the rows at hand, making every part of a changed model exact again."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from ooc_elm.data.source import RowSource
from ooc_elm.errors import ModelError
from ooc_elm.members.member import other_rows
from ooc_elm.members.problem import Workload
from ooc_elm.model.changes.history import History
from ooc_elm.model.fitting.inputs import Inputs, define_targets
from ooc_elm.model.fitting.members import fit_model
from ooc_elm.model.state import State
from ooc_elm.options import Request
from ooc_elm.passes.census import Census
from ooc_elm.passes.counting import count_rows
from ooc_elm.passes.job import Job
from ooc_elm.passes.tally import Tally
from ooc_elm.runtime.machine import release_memory
from ooc_elm.runtime.records import array_bytes

logger = logging.getLogger("ooc_elm")


@dataclass(frozen=True, eq=False)
class Refit:
    """All the rows of a changed model, checked against its tally and counted afresh."""

    source: RowSource
    tally: Tally

    @classmethod
    def checked(cls, source: RowSource, state: State, job: Job) -> Refit:
        """`state` has the tally and the classes that the change will leave."""
        name, expected = f"--refit {source.info.name}", state.tally
        if source.info.n_rows != expected.n_rows:
            raise _wrong_rows(
                name, f"it has {source.info.n_rows:,} rows, and the result {expected.n_rows:,}"
            )
        state.targets.including(source.info)
        tally = count_rows(source, state.targets, job)
        # A value that was rare when its row was learned may have got a feature since.
        is_alike = np.array_equal(tally.label_counts, expected.label_counts)
        may_differ = is_alike and state.indexing.table_schema.added
        if tally.row_hash != expected.row_hash and not may_differ:
            raise _wrong_rows(name, "the rows' hashes differ")
        return cls(source, tally)


def needs_new_frozen_part(state: State, refit: Refit) -> bool:
    """Whether it can learn from the rows, or has anything of forgotten ones, even a feature."""
    is_recoded = refit.tally.row_hash != state.tally.row_hash
    if state.has_learned_layer or state.history.holds_forgotten or is_recoded:
        return True
    listed = np.concatenate([member.origins().features for member in state.members.values()])
    return bool((state.tally.has_seen(listed) & ~refit.tally.has_seen(listed)).any())


def needs_new_sums(state: State) -> bool:
    return state.history.has_faded or state.history.is_spoiled


def refitted(state: State, refit: Refit, job: Job) -> State:
    """Fit again, from their present weights, the members that are not exact, and no others."""
    _note_end_of_fading(state.history)
    names: Iterable[str] = state.members if needs_new_sums(state) else state.inexact
    members, history = dict(state.members), replace(state.history, approximate=[])
    if needs_new_sums(state):
        history = replace(history, has_faded=False, is_spoiled=False, peak=0.0)
    for name in names:
        census = Census.of(refit.source, job.budget)
        work = Workload(refit.source, state.targets, job, census=census)
        members[name] = state.updatable[name].refit(work)
        job = job.holding(array_bytes(members[name]))
        release_memory()
    tally = replace(refit.tally, label_counts=state.tally.label_counts)
    return replace(state, members=members, tally=tally, history=history)


def retrained(state: State, refit: Refit, job: Job) -> State:
    """Train on the rows with the model's own settings, so that nothing of any other row is left."""
    logger.info(
        "The hidden layer is made afresh from %s, with the same settings, so the model no longer "
        "merges with older shards.",
        refit.source.info.name,
    )
    _note_end_of_fading(state.history)
    nodes = {"hidden": state.nodes.layer.n_hidden, "C": state.C} if state.nodes else {}
    request = Request.take_from(state.settings | nodes)
    request, targets = define_targets(request, refit.source)
    fresh = fit_model(Inputs.of(refit.source, targets, job, request, indexing=state.indexing))
    history = History(state.history.batches.all_early())
    return replace(fresh, history=history)


def _note_end_of_fading(history: History) -> None:
    if history.has_faded:
        logger.info("--refit gives every row its full weight again, whatever --half-life did.")


def _wrong_rows(name: str, evidence: str) -> ModelError:
    return ModelError(f"{other_rows(name, evidence)} The model is unchanged.")
