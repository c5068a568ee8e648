"""The nodes member: its sums move as it learns, and its hidden layer stays."""

from __future__ import annotations

import logging
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.errors import ModelError
from ooc_elm.head.accumulate import Accumulator
from ooc_elm.head.solver import Factor, is_semidefinite
from ooc_elm.head.sums import Addable, PackedSums, ScaledSums, Sums, unpacked, with_cross
from ooc_elm.members.member import (
    Additive,
    never_learned,
    other_rows,
    refusal_if_slim,
    select_columns,
)
from ooc_elm.members.nodes.fitting import gram_pass, sum_and_choose
from ooc_elm.members.nodes.layered import LayeredMember
from ooc_elm.members.nodes.methods.making import make_layer
from ooc_elm.members.nodes.methods.method import NodeSettings
from ooc_elm.members.nodes.planning import NodePlanner, NodesPlan, gram_seconds
from ooc_elm.members.problem import Fitted, MemberPlan, Problem, Workload
from ooc_elm.passes.draws import Draw
from ooc_elm.passes.gram import GramTask, gram_footprint, overflow_error, solving_bytes
from ooc_elm.passes.job import Job
from ooc_elm.passes.planner import SLACK_BYTES
from ooc_elm.passes.sizing import Sizing
from ooc_elm.passes.tally import Tally
from ooc_elm.runtime.machine import Budget
from ooc_elm.runtime.records import UNSTORED
from ooc_elm.runtime.team import Team

logger = logging.getLogger("ooc_elm")

# Rounding that the sums may hold, as a share of all that ever passed through them.
_ROUNDING = {"float64": 1e-10, "float32": 2e-6, "int8": 1e-10}
_SMALL_CHUNK_VALUES = 1 << 17
# Rotations add rounding, so the factor is renewed from the sums after this many rows a node.
_ROWS_PER_NODE_BEFORE_RENEWAL = 20
_MOST_INDICATORS = 512


@dataclass(eq=False)
class NodesMember(LayeredMember, Additive):
    """After a few rows are rotated into `factor`, the coefficients are stale until read."""

    sums: Addable | None = field(default=None, metadata=UNSTORED)
    factor: Factor | None = field(default=None, metadata=UNSTORED)

    @classmethod
    def plan(cls, settings: NodeSettings, sizing: Sizing) -> NodesPlan:
        return NodePlanner(sizing).checked_plan(settings)

    @classmethod
    def fit(cls, settings: NodeSettings, problem: Problem) -> Fitted:
        summed = sum_and_choose(settings, problem)
        layer, choice, plan = summed.layer, summed.choice, summed.plan
        C = choice.C if "C" in settings.free else float(settings.C or 1)
        with problem.stopwatch("solve"):
            unsolved = cls(layer, not settings.plain, C, np.zeros(0))
            member = unsolved._solve(summed.totals.sums, plan.local.threads)
        final = replace(settings, hidden=layer.n_hidden, precision=layer.precision, C=C)
        report = {"curve": choice.curve}
        details = (final.options(), report, summed.warnings, summed.totals.tally, plan)
        return Fitted(member, choice.scores, *details)

    def current_coefficients(self) -> np.ndarray:
        if self.is_stale and self.factor:
            with Team() as team:
                self.coefficients = self.factor.coefficients(team)
            self.is_stale = False
        return self.coefficients

    def refusal(self, action: str) -> str | None:
        return refusal_if_slim(self.sums, action)

    def frozen_parts(self) -> dict[str, Any]:
        return {
            "the scaling fitted to their rows": self.layer.scaling,
            "the hidden nodes drawn from their rows": self.layer.parts,
        }

    def for_columns(self, old_columns: np.ndarray) -> NodesMember:
        coefficients = select_columns(self.current_coefficients(), old_columns)
        sums = self.sums and with_cross(self.sums, select_columns(self.sums.cross.T, old_columns).T)
        factor = self.factor.following(sums) if self.factor and isinstance(sums, Sums) else None
        return replace(self, coefficients=coefficients, sums=sums, factor=factor)

    def for_categories(self, features: np.ndarray) -> NodesMember:
        """Frozen nodes cannot see them, so each gets a node that was 0 in all the earlier rows."""
        layer = self.layer
        features = features[: _MOST_INDICATORS - len(layer.indicators)]
        if not len(features):
            return self
        steps = np.full(len(features), self.C**-0.5)  # Each effect is shrunk by one row's weight.
        layer = replace(
            layer,
            indicators=np.r_[layer.indicators, np.sort(features)],
            indicator_steps=np.r_[layer.indicator_steps, steps],
        )
        coefficients = np.pad(self.current_coefficients(), ((0, len(features)), (0, 0)))
        cross = np.pad(self._sums.cross, ((0, 0), (0, len(features))))
        sums = with_cross(ScaledSums(self._sums, 1.0), cross)
        return NodesMember(layer, self.has_intercept, self.C, coefficients, sums)

    def emptied(self) -> NodesMember:
        zeros = np.zeros_like(self.coefficients)
        sums = PackedSums([], zeros.T.copy(), 0.0)
        return NodesMember(self.layer, self.has_intercept, self.C, zeros, sums)

    def faded(self, factor: float) -> NodesMember:
        sums = ScaledSums(self._sums, factor)
        return NodesMember(self.layer, self.has_intercept, self.C, self.coefficients, sums)

    def slim(self) -> NodesMember:
        return NodesMember(self.layer, self.has_intercept, self.C, self.current_coefficients())

    def solved(self, C: float, former_C: float, budget: Budget) -> NodesMember:
        self._require_solving(budget)
        self.current_coefficients()
        self.factor = None  # its triangle is about to be overwritten
        return replace(self, C=C)._solve(unpacked(self._sums), budget.cores)

    def merged(self, other: NodesMember, job: Job) -> NodesMember:
        self._require_solving(job.budget)
        sums = unpacked(self._sums)
        sums.add(other._sums)
        return replace(self, sums=sums)

    def plan_update(self, work: Workload, other_bytes: int = 0) -> MemberPlan:
        layer, info = self.layer, work.source.info
        solving = self._require_solving(work.job.budget, other_bytes)
        footprint = gram_footprint(
            info, layer.n_hidden, work.targets.n_outputs, layer.precision, layer.lookup_bytes()
        )
        plan = work.job.plan(work.source, footprint, f"A pass with {layer.n_hidden} hidden nodes")
        tables = work.job.budget.baseline_bytes + SLACK_BYTES + layer.lookup_bytes()
        phases = {"layer": tables, "gram": plan.planned_bytes, "solve": solving}
        return MemberPlan(phases, gram_seconds(info.n_rows, footprint, layer.precision, plan), plan)

    def updated(self, work: Workload) -> NodesMember:
        info = work.source.info
        # Beyond this many rows, a new factorisation is faster than rotations.
        if info.n_rows <= max(8, self.layer.n_hidden // 64) and info.nnz <= _SMALL_CHUNK_VALUES:
            ready = self if self.factor else self.solved(self.C, self.C, work.job.budget)
            return ready._rotate_in(work)
        task = GramTask(self.layer, work.targets)
        sums = gram_pass(task, self.plan_update(work).main_pass, work).sums
        sums.add(self._sums)
        with work.stopwatch("solve"):
            return self._solve(sums, work.job.budget.cores)

    def without(self, work: Workload, n_rows_left: int) -> NodesMember:
        layer, budget = self.layer, work.job.budget
        # Forgetting holds two triangles, each of which ends its columns inside a page.
        plan = self.plan_update(work, 8704 * layer.n_hidden).main_pass
        removed = gram_pass(GramTask(layer, work.targets), plan, work)
        sums = Sums(layer.n_hidden, work.targets.n_outputs)
        if n_rows_left:
            sums.add(self._sums)
            sums.add(removed.sums, -1)
        gross_weight = sums.weight + 2 * removed.sums.weight
        del removed
        if n_rows_left and (evidence := self._flaw(sums, gross_weight, n_rows_left, budget)):
            raise never_learned(work.source.info.name, evidence)
        return self._solve(sums, budget.cores)

    def grown(self, settings: NodeSettings, work: Workload, learned: Tally) -> NodesMember:
        """With `settings.hidden` nodes in all, from one pass that computes only the new sums."""
        layer, planner, info = self.layer, NodePlanner(work.sizing), work.source.info
        plan = planner.checked_plan(settings)

        def reserve(new_bytes: int) -> None:
            nonlocal plan
            whole = replace(planner, layer_bytes=new_bytes + layer.lookup_bytes())
            plan = whole.checked_plan(settings)

        if info.n_rows != learned.n_rows:
            counts = f"it has {info.n_rows:,} rows, and the model {learned.n_rows:,}"
            raise other_rows(info.name, counts)
        n_outputs, stream = work.targets.n_outputs, 1 + layer.n_hidden
        draw = Draw(work.source, settings.seed, n_outputs, hold_out=False, stream=stream)
        added = make_layer(settings, draw, work.job, plan.local.threads, reserve, extended=layer)
        wider = replace(layer, parts=[*layer.parts, *added.parts])
        del draw, added
        # Indicators stay last, so beside them all the sums are made anew.
        n_kept = 0 if len(layer.indicators) else layer.n_hidden
        task = GramTask(wider, work.targets, first_node=n_kept)
        totals = gram_pass(task, plan.main_pass, work)
        if totals.tally.row_hash != learned.row_hash:
            raise other_rows(info.name, "the rows' hashes differ")
        if n_kept:
            totals.sums.add(self._sums)
        return replace(self, layer=wider)._solve(totals.sums, plan.local.threads)

    @property
    def _sums(self) -> Addable:
        if self.sums is None:
            raise ModelError(str(self.refusal("solve")))
        return self.sums

    def _solve(self, sums: Sums, threads: int) -> NodesMember:
        factor = Factor(sums, self.coding)
        with Team(threads) as team:
            C = factor.factorise_near(self.C, team)
            coefficients = factor.coefficients(team)
        if C != self.C:
            logger.warning(
                "C = %g is beyond the precision of the sums, so C = %g is used. "
                "Scale the inputs (--scale), or train with --precision float64.",
                self.C,
                C,
            )
        return NodesMember(self.layer, self.has_intercept, C, coefficients, sums, factor)

    def _require_solving(self, budget: Budget, other_bytes: int = 0) -> int:
        n_hidden = self.layer.n_hidden
        needed = budget.baseline_bytes + SLACK_BYTES + self.layer.lookup_bytes() + other_bytes
        needed += solving_bytes(n_hidden, self.coefficients.shape[1], budget.cores)
        budget.require_total(needed, f"Solving for {n_hidden} hidden nodes")
        return needed

    def _rotate_in(self, work: Workload) -> NodesMember:
        """Learn a few rows in O(n_hidden**2) each, in place: a copy of the sums would cost more."""
        blocks, factor = list(work.source.blocks(owned=True)), self.factor
        assert factor is not None
        block = blocks[0] if len(blocks) == 1 else Block.concatenate(blocks)
        targets = work.targets.encode(block)
        with Team() as team, np.errstate(all="ignore"):
            codes = self.layer.codes(block, team).astype(np.float64, copy=False)
            largest = max(np.abs(codes).max(), np.abs(targets.values).max(initial=1))
            if not np.isfinite(largest**2 * targets.weights.max() * block.n_rows):
                raise overflow_error(work.source.info.name)
            was_empty = factor.sums.weight <= 0
            factor.add_rows(codes, targets.weights)
            accumulator = Accumulator(factor.sums, team)
            accumulator.add(codes, targets)
            accumulator.finish()
        if was_empty or factor.rows_added > _ROWS_PER_NODE_BEFORE_RENEWAL * factor.sums.size:
            return self._solve(factor.sums, work.job.budget.cores)
        # Another object, since other threads may still be scoring with this one's coefficients.
        return replace(self, is_stale=True)

    def _flaw(self, sums: Sums, gross_weight: float, n_rows: int, budget: Budget) -> str | None:
        """Why these cannot be the sums of any rows, if they cannot."""
        layer = self.layer
        if sums.weight < -1e-9 * gross_weight:
            return "the rows' weights would become negative"
        shift, step = layer.coding
        magnitude = sums.gross_trace + gross_weight * float(((shift / step) ** 2).sum())
        tolerance = _ROUNDING[layer.precision] * magnitude + 1e-300
        if layer.precision == "int8" or layer.response.has_jumps:
            # Rounding can put a row's code on the other side of a step than when it was learned.
            jump = float((1 / step).max()) if layer.response.has_jumps else 1.0
            tolerance += 2 * jump * (sums.gross_trace * gross_weight / n_rows) ** 0.5
        with Team(budget.cores) as team:
            is_sound = is_semidefinite(sums, tolerance, team)
        return None if is_sound else "the Gram matrix would become indefinite"
