"""The linear member once it is trained: how it scores rows, and how it learns more."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.data.source import SourceInfo
from ooc_elm.hidden.bags import Bag
from ooc_elm.hidden.graph import scaled
from ooc_elm.members.linear import fitting, losses
from ooc_elm.members.linear.fitting import LinearSettings
from ooc_elm.members.linear.model import LinearModel
from ooc_elm.members.linear.plan import Shape, feature_limit, plan_linear
from ooc_elm.members.linear.priors import Moments
from ooc_elm.members.member import Origins, Updatable
from ooc_elm.members.problem import MemberPlan, Workload
from ooc_elm.passes.planner import Footprint
from ooc_elm.passes.sizing import Sizing
from ooc_elm.runtime.machine import Budget
from ooc_elm.runtime.records import array_bytes
from ooc_elm.runtime.team import Team

logger = logging.getLogger("ooc_elm")

# The passes that each loss usually takes, with those of the fit without the held-out rows.
_LIKELY_PASSES = {"squared": 14, "hinge": 22, "logistic": 22}


@dataclass(eq=False)
class LinearMember(LinearModel, Updatable):
    """Its weights are not sums over rows: `refit` is exact, and `updated` is approximate."""

    def describe(self) -> dict[str, Any]:
        return {}

    def scores(self, block: Block, team: Team) -> np.ndarray:
        return self.codes(block)

    def traced(self, rows: Bag) -> Any:
        outputs = scaled(self.scaling, rows).times(self.features, self.weights[:-1])
        return losses.to_codes(self.loss, (outputs + self.weights[-1]).astype(float))

    def scoring_footprint(self, info: SourceInfo) -> Footprint:
        table = 16 * len(self.features)
        return Footprint(held=table, shared=table + array_bytes(self))

    def prepare(self) -> None:
        _ = self.table

    def origins(self) -> Origins:
        return Origins(features=self.scaling.features)

    def frozen_parts(self) -> dict[str, Any]:
        return {"the direct links' scaling": self.scaling}

    def for_columns(self, old_columns: np.ndarray) -> LinearMember:
        if np.array_equal(old_columns, np.arange(self.weights.shape[1])):
            return self
        weights, moments = self.in_columns(old_columns)
        return replace(self, weights=weights, moments=moments)

    def emptied(self) -> LinearMember:
        none, n_outputs = np.zeros(0), self.weights.shape[1]
        weights = np.zeros((1, n_outputs), self.weights.dtype)
        moments = Moments(0.0, none, none, np.ones(n_outputs))
        return replace(self, features=np.zeros(0, np.int64), weights=weights, moments=moments)

    def plan_update(self, work: Workload) -> MemberPlan | None:
        if self.moments is None:
            return None
        shape = likely_shape(work.sizing)
        shape = replace(shape, n_features=shape.n_features + len(self.features), is_update=True)
        settings = LinearSettings(self.scaling.kind, self.C, self.passes, self.loss)
        return _plan(shape, work.job.budget, settings)

    def refit(self, work: Workload) -> LinearMember:
        """The member of exactly these rows, found from the weights that it has."""
        with work.stopwatch("direct"):
            return fitting.refit_linear(self, work.source, work.targets, work.job)

    def updated(self, work: Workload) -> LinearMember:
        if self.moments is None:
            logger.warning(
                "The direct links learn nothing from these rows, since release 1.0.0 kept no "
                "statistics for them. Give all the rows with --refit."
            )
            return self
        if not self.moments.weight:
            return self.refit(work)
        with work.stopwatch("direct"):
            return fitting.update_linear(self, work.source, work.targets, work.job)

    def faded(self, factor: float) -> LinearMember:
        if not (old := self.moments):
            return self
        totals = (factor * old.weight, factor * old.sums, factor * old.squares)
        return replace(self, moments=Moments(*totals, old.curvatures))

    def slim(self) -> LinearMember:
        return replace(self, moments=None)


def plan_fit(settings: LinearSettings, sizing: Sizing) -> MemberPlan:
    return _plan(likely_shape(sizing), sizing.holding(sizing.sample_bytes()).budget, settings)


def likely_shape(sizing: Sizing) -> Shape:
    """The sizes of a fit before its features are counted."""
    info, n_outputs = sizing.info, sizing.n_outputs
    is_binary = n_outputs == 2 and not info.labels.multilabel
    n_features = min(info.n_features, sizing.census.distinct(info, info.nnz))
    return Shape(info, n_features, n_outputs, n_outputs - is_binary)


def _plan(shape: Shape, budget: Budget, settings: LinearSettings) -> MemberPlan:
    plan = plan_linear(replace(shape, n_features=feature_limit(shape, budget)), budget)
    seconds = plan.seconds(min(settings.passes, _LIKELY_PASSES[settings.loss]))
    return MemberPlan({"direct": plan.planned_bytes}, seconds, plan.reading)
