"""Changing what a model has learned: the sums move, and the frozen part stays."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.data.labels import is_hashed
from ooc_elm.data.source import RowSource
from ooc_elm.errors import ModelError
from ooc_elm.hidden.rows import FeatureTable
from ooc_elm.model.state import State, select_columns
from ooc_elm.passes.gram import (
    GramTask,
    MarkedRows,
    Totals,
    accumulate,
    gram_footprint,
    overflow_error,
    solving_bytes,
)
from ooc_elm.passes.job import Job
from ooc_elm.passes.planner import SLACK_BYTES, require
from ooc_elm.passes.targets import Targets
from ooc_elm.ridge.accumulate import Accumulator
from ooc_elm.ridge.solver import Factor, is_semidefinite
from ooc_elm.ridge.sums import Addable, Sums, unpacked
from ooc_elm.runtime.machine import Budget, release_memory
from ooc_elm.runtime.team import Team

logger = logging.getLogger("ooc_elm")

# Rounding that the sums may hold, as a share of all that ever passed through them.
_ROUNDING = {"float64": 1e-10, "float32": 2e-6, "int8": 1e-10}
_SMALL_CHUNK_VALUES = 1 << 17
# Rotations add rounding, so the factor is renewed from the sums after this many rows a node.
_ROWS_PER_NODE_BEFORE_RENEWAL = 20


@dataclass(eq=False)
class Learner:
    """A model's state with its sums. Every change is whole, or leaves both as they were."""

    _state: State
    sums: Addable | None
    _factor: Factor | None = None
    _stale: bool = False

    @property
    def state(self) -> State:
        """The state, with coefficients that are up to date."""
        if self._stale and self._factor:
            with Team() as team:
                self._state.coefficients = self._factor.coefficients(team)
            self._stale = False
        return self._state

    @property
    def unsolved(self) -> State:
        """The state, for callers that do not read the coefficients."""
        return self._state

    def sums_for(self, action: str) -> Addable:
        """The sums, or the reason why the model cannot do `action`."""
        if self._state.frozen.settings["method"] == "kelm":
            raise ModelError(f"A kelm model cannot {action}: it has no sums. Use --method rkelm.")
        if self.sums is None:
            raise ModelError(
                f"This model was saved slim, without the sums that it needs to {action}. "
                "Use the full model, or train again without --slim."
            )
        if self._state.linear and action in ("forget", "merge"):
            raise ModelError(
                f"A model with direct links cannot {action} exactly, since their weights are not "
                "sums over rows. Train with --no-direct."
            )
        return self.sums

    def solve(self, state: State, sums: Sums, budget: Budget) -> None:
        """Adopt a state and its sums, and solve for its C."""
        factor = Factor(sums, state.frozen.coding)
        self._factor = None
        with Team(budget.cores) as team:
            asked, state.C = state.C, factor.factorise_near(state.C, team)
            state.coefficients = factor.coefficients(team)
        if asked != state.C:
            logger.warning(
                "C = %g is beyond the precision of the sums, so C = %g is used. "
                "Scale the inputs (--scale), or train with --precision float64.",
                asked,
                state.C,
            )
        self._state, self.sums, self._factor, self._stale = state, sums, factor, False

    def update(self, source: RowSource, job: Job) -> None:
        self._learn(source, job)
        frozen = self._state.frozen
        self._state.frozen = replace(frozen, indexing=frozen.indexing.having_learned(source.info))

    def _learn(self, source: RowSource, job: Job) -> None:
        old = self.sums_for("learn more rows")
        info, layer = source.info, self._state.frozen.layer
        targets = self._state.targets.including(info)
        if targets is not self._state.targets:
            _note_new_classes(self._state.targets, targets, info.name)
        # Beyond this many rows, a new factorisation is faster than rotations.
        if info.n_rows <= max(8, layer.n_hidden // 64) and info.nnz <= _SMALL_CHUNK_VALUES:
            if self._factor is None or targets is not self._state.targets:
                self._prepare_rotations(self._state.for_targets(targets), old, job.budget)
            blocks = list(source.blocks(owned=True))
            self._rotate_in(
                blocks[0] if len(blocks) == 1 else Block.concatenate(blocks), job, info.name
            )
            return
        state = self._state.for_targets(targets)
        added = _sums_of(source, state, job)
        added.sums.add(old, outputs=outputs_of(self._state, state))
        state.tally.add(added.tally)
        self.solve(state, added.sums, job.budget)

    def forget(self, source: RowSource, job: Job) -> None:
        old, name = self.sums_for("forget"), source.info.name
        targets = self._state.targets
        if targets.including(source.info).n_outputs > targets.n_outputs:
            raise _never_learned(name, "it has a class that the model does not have")
        state = self._state.for_targets(targets)
        held = np.unique(np.concatenate([part.row_hashes for part in state.frozen.layer.parts]))
        removed = _sums_of(
            source, state, job, MarkedRows(FeatureTable(held.view(np.int64)), by_features=True)
        )
        state.tally.add(removed.tally, -1)
        n_held, emptied = int(removed.copies.sum()), removed.tally.label_counts > 0
        sums = Sums(state.frozen.layer.n_hidden, targets.n_outputs)
        if state.tally.n_rows:
            sums.add(old)
            sums.add(removed.sums, -1)
        gross_weight = sums.weight + 2 * removed.sums.weight
        del removed
        _check_remainder(state, sums, gross_weight, name, job.budget)
        kept = np.flatnonzero((state.tally.label_counts > 0) | ~emptied)
        # A matrix of label indicators keeps its columns, as it would in training.
        if 0 < len(kept) < len(emptied) and not (
            source.info.is_matrix and targets.task == "multilabel"
        ):
            state, sums.cross = state.for_targets(targets.only(kept)), sums.cross[kept]
        self.solve(state, sums, job.budget)
        if n_held:
            logger.warning(
                "%s of the forgotten rows are still held in the hidden layer, as centres or "
                "subset rows. Their labels no longer count; to remove their features, train again.",
                f"{n_held:,}",
            )

    def _prepare_rotations(self, state: State, old: Addable, budget: Budget) -> None:
        require_solving(state, budget)
        sums = unpacked(old)
        outputs = outputs_of(state, self._state)
        if outputs is not None:
            sums.cross = select_columns(sums.cross.T, outputs).T.copy()
        if self._factor:
            self._state, self._stale = state, True
        else:
            self.solve(state, sums, budget)

    def _rotate_in(self, block: Block, job: Job, name: str) -> None:
        """Learn a few rows in O(n_hidden**2) each."""
        state, factor = self._state, self._factor
        assert factor is not None
        targets = state.targets.encode(block)
        with Team() as team, np.errstate(all="ignore"):
            codes = state.frozen.layer.codes(block, team).astype(np.float64, copy=False)
            largest = max(np.abs(codes).max(), np.abs(targets.values).max(initial=1))
            if not np.isfinite(largest**2 * targets.weights.max() * block.n_rows):
                raise overflow_error(name)
            was_empty = factor.sums.weight <= 0
            factor.add_rows(codes, targets.weights)
            accumulator = Accumulator(factor.sums, team)
            accumulator.add(codes, targets)
            accumulator.finish()
        state.tally.count(block, block.row_hashes(), targets.columns)
        self._stale = True
        if was_empty or factor.rows_added > _ROWS_PER_NODE_BEFORE_RENEWAL * factor.sums.size:
            self.solve(state, factor.sums, job.budget)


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


def outputs_of(part: State, whole: State) -> np.ndarray | None:
    """Where the classes of `part` are among those of `whole`."""
    return None if whole.targets.task == "regression" else whole.targets.columns(part.targets.keys)


def require_solving(state: State, budget: Budget, other_bytes: int = 0) -> None:
    layer = state.frozen.layer
    solving = solving_bytes(layer.n_hidden, state.targets.n_outputs, budget.cores)
    needed = budget.baseline_bytes + SLACK_BYTES + layer.lookup_bytes() + solving + other_bytes
    require(needed, budget, f"Solving for {layer.n_hidden} hidden nodes")


def _sums_of(source: RowSource, state: State, job: Job, watch: MarkedRows | None = None) -> Totals:
    layer, n_outputs = state.frozen.layer, state.targets.n_outputs
    # Forgetting holds two triangles, each of which ends its columns inside a page.
    require_solving(state, job.budget, 8704 * layer.n_hidden if watch else 0)
    footprint = gram_footprint(
        source.info, layer.n_hidden, n_outputs, layer.precision, layer.lookup_bytes()
    )
    plan = job.plan(source, footprint, f"A pass with {layer.n_hidden} hidden nodes")
    totals = accumulate(source, GramTask(layer, state.targets, watch), plan, job)
    release_memory()
    return totals


def _never_learned(name: str, evidence: str) -> ModelError:
    return ModelError(
        f"{name} has rows that the model never learned: {evidence}. The model is unchanged. "
        "Give the rows exactly as they were learned, with the same labels and weights."
    )


def _check_remainder(
    state: State, sums: Sums, gross_weight: float, name: str, budget: Budget
) -> None:
    tally, layer = state.tally, state.frozen.layer
    if tally.n_rows < 0 or (tally.label_counts < 0).any():
        raise _never_learned(name, "a count of rows would become negative")
    if not tally.n_rows:
        if tally.row_hash:
            raise _never_learned(name, "no row would be left, but the rows' hashes differ")
        return
    if sums.weight < -1e-9 * gross_weight:
        raise _never_learned(name, "the rows' weights would become negative")
    shift, step = layer.coding
    magnitude = sums.gross_trace + gross_weight * float(((shift / step) ** 2).sum())
    tolerance = _ROUNDING[layer.precision] * magnitude + 1e-300
    if layer.precision == "int8" or layer.response.has_jumps:
        # Rounding can put a row's code on the other side of a step than when it was learned.
        jump = float((1 / step).max()) if layer.response.has_jumps else 1.0
        tolerance += 2 * jump * (sums.gross_trace * gross_weight / tally.n_rows) ** 0.5
    with Team(budget.cores) as team:
        if not is_semidefinite(sums, tolerance, team):
            raise _never_learned(name, "the Gram matrix would become indefinite")
