"""The linear member, which the flags call direct links: ridge on the raw features."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.data.source import SourceInfo
from ooc_elm.hidden import _sparse
from ooc_elm.hidden.rows import FeatureTable, Rows, slices
from ooc_elm.hidden.scaling import Scaling
from ooc_elm.members.linear.ridge import SOLVER_MATRICES, LinearSettings, LinearSolver
from ooc_elm.members.member import (
    FLOPS_A_SECOND,
    Fitted,
    Member,
    MemberPlan,
    Problem,
    Workload,
    select_columns,
)
from ooc_elm.passes.gram import OverflowingRows
from ooc_elm.passes.job import Job
from ooc_elm.passes.planner import Footprint, plan_pass
from ooc_elm.passes.products import normal_footprint
from ooc_elm.passes.sizing import Sizing
from ooc_elm.runtime.machine import Budget
from ooc_elm.runtime.records import array_bytes
from ooc_elm.runtime.team import Team


@dataclass(eq=False)
class LinearMember(Member):
    """`weights` is (features + 1, n_outputs), with the intercept last."""

    scaling: Scaling
    features: np.ndarray
    weights: np.ndarray

    title: ClassVar[str] = "direct links"
    exact: ClassVar[frozenset[str]] = frozenset({"grow"})
    report_key: ClassVar[str] = "direct"
    absent: ClassVar[dict[str, Any]] = {"direct": False, "direct_scale": None, "direct_c": None}

    @classmethod
    def plan(cls, settings: LinearSettings, sizing: Sizing) -> MemberPlan:
        info, held = sizing.info, sizing.holding(sizing.sample_bytes())
        shape = (sizing.census.distinct(info, info.nnz) + 1, sizing.n_outputs)
        footprint = normal_footprint(info, *shape, SOLVER_MATRICES * 8 * shape[0] * shape[1])
        plan = plan_pass(info, footprint, held.budget, sizing.shareable, sizing.cluster)
        flops = settings.passes * info.n_rows * footprint.flops / (plan.processes * plan.threads)
        return MemberPlan({"direct": plan.planned_bytes}, flops / FLOPS_A_SECOND, plan)

    @classmethod
    def fit(cls, settings: LinearSettings, problem: Problem) -> Fitted:
        with problem.stopwatch("direct"):
            solver = LinearSolver(settings, problem.holding(problem.sizing.sample_bytes()))
            member = cls(solver.scaling, solver.features, solver.weights)
            scores = solver.fit(lambda block: member.scores(block, Team()))
        if not (np.isfinite(member.weights).all() and np.isfinite(scores).all()):
            raise OverflowingRows("They overflow. See --direct-scale.")
        options = {"direct": True, "direct_scale": settings.scale, "direct_c": settings.C}
        report = {"passes": solver.n_passes, "n_features": len(member.features)}
        return Fitted(member, scores, options, report)

    @cached_property
    def _table(self) -> FeatureTable:
        return FeatureTable(self.features)

    def scores(self, block: Block, team: Team) -> np.ndarray:
        out = np.tile(self.weights[-1], (block.n_rows, 1))
        for start, stop in slices(block):
            rows = self.scaling.apply(Rows.of(block, start, stop))
            slots = self._table.slots(rows.indices)
            _sparse.add_weight_rows(
                rows.indptr, slots, rows.values, self.weights[:-1], out[start:stop]
            )
        return out

    def scoring_footprint(self, info: SourceInfo) -> Footprint:
        table = 16 * len(self.features)
        return Footprint(held=table, shared=table + array_bytes(self))

    def prepare(self) -> None:
        _ = self._table

    def refusal(self, action: str) -> str | None:
        if action not in ("forget", "merge"):
            return None
        return (
            f"A model with direct links cannot {action} exactly, since their weights are not "
            "sums over rows. Train with --no-direct."
        )

    def frozen_parts(self) -> dict[str, Any]:
        return {"the direct links' scaling": self.scaling}

    def for_columns(self, old_columns: np.ndarray) -> LinearMember:
        return replace(self, weights=select_columns(self.weights, old_columns))

    # The weights are not sums over rows, so they stay as they were fitted.

    def emptied(self) -> LinearMember:
        return self

    def plan_update(self, work: Workload) -> None:
        return None

    def updated(self, work: Workload) -> LinearMember:
        return self

    def without(self, work: Workload, n_rows_left: int) -> LinearMember:
        return self

    def merged(self, other: LinearMember, job: Job) -> LinearMember:
        return self

    def solved(self, C: float, former_C: float, budget: Budget) -> LinearMember:
        return self

    def slim(self) -> LinearMember:
        return self
