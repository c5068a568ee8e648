"""Adding up models that share one frozen part."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from pathlib import Path

from ooc_elm.errors import ModelError, OptionError
from ooc_elm.model.learning import outputs_of, require_solving
from ooc_elm.model.model import Model, as_model, checked_penalty
from ooc_elm.model.state import State, select_columns
from ooc_elm.ridge.sums import Sums
from ooc_elm.runtime.machine import Budget
from ooc_elm.runtime.records import array_bytes, digest

logger = logging.getLogger("ooc_elm")

_NAMED_SETTINGS = ("plain", "scale", "activation", "kernel", "gamma", "degree", "gain", "offset")


def merge(
    models: Iterable[Model | str | Path],
    *,
    C: float | None = None,
    mem: str | int | None = None,
    jobs: int | None = None,
) -> Model:
    """A new model that has learned the rows of all `models`, which stay as they are.

    They must share a hidden layer, as `train(..., like=model)` gives. C is the first one's unless
    given. Models named by path are read one at a time.
    """
    budget = Budget.resolve(mem, jobs)
    items = [models] if isinstance(models, Model | str | Path) else list(models)
    if not items:
        raise OptionError("There is nothing to merge. Give at least one model.")
    first = as_model(items[0], mem)._learner
    first_sums = first.sums_for("merge" if len(items) > 1 else "be solved again")
    state = first.unsolved.for_targets(first.unsolved.targets)
    state.C = state.C if C is None else checked_penalty(C)
    require_solving(state, budget, 2 * array_bytes(state))
    sums = Sums(state.frozen.layer.n_hidden, state.targets.n_outputs)
    sums.add(first_sums)
    hashes = {state.tally.row_hash}
    for number, item in enumerate(items[1:], 2):
        learner = as_model(item)._learner
        name, other = f"model {number}" if isinstance(item, Model) else str(item), learner.unsolved
        other_sums = learner.sums_for("merge")
        if difference := _difference(state, other):
            raise ModelError(
                f"Cannot merge {name} with the first model: they differ in {difference}. "
                "Train the shards with --like MODEL, so that they share one hidden layer."
            )
        if other.tally.n_rows and other.tally.row_hash in hashes:
            logger.warning("%s learned the same rows as an earlier model; they count twice.", name)
        if C is None and other.C != state.C:
            logger.info("%s has C = %g; the first model's %g is used.", name, other.C, state.C)
        hashes.add(other.tally.row_hash)
        widened = state.for_targets(state.targets.union(other.targets))
        if (columns := outputs_of(widened, state)) is not None:
            require_solving(widened, budget, 2 * array_bytes(state))
            sums.cross = select_columns(sums.cross.T, columns).T.copy()
        state = widened
        sums.add(other_sums, outputs=outputs_of(other, state))
        state.tally.add(other.tally, outputs=outputs_of(other, state))
    merged = Model(state, sums)
    merged._learner.solve(state, sums, budget)
    return merged


def _difference(a: State, b: State) -> str | None:
    """Name the first thing in which two frozen parts differ."""
    x, y = a.frozen, b.frozen
    values = {
        "task": (a.targets.task, b.targets.task),
        "method": (x.settings["method"], y.settings["method"]),
        "the number of hidden nodes": (x.layer.n_hidden, y.layer.n_hidden),
        **{name: (x.settings.get(name), y.settings.get(name)) for name in _NAMED_SETTINGS},
        "precision": (x.layer.precision, y.layer.precision),
        "seed": (x.settings["seed"], y.settings["seed"]),
        "index base": (x.indexing.base, y.indexing.base),
    }
    for name, (ours, theirs) in values.items():
        if ours != theirs:
            return f"{name} ({ours} and {theirs})"
    records = {
        "the scaling fitted to their rows": (x.layer.scaling, y.layer.scaling),
        "the hidden nodes drawn from their rows": (x.layer.parts, y.layer.parts),
        "class weights": tuple((s.targets.weighted_keys, s.targets.class_weights) for s in (a, b)),
    }
    return next((name for name, (p, q) in records.items() if digest(p) != digest(q)), None)
