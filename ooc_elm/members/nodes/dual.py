"""The dual member: kernel ridge with one weight a row, which is how kelm is solved."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.errors import DataError
from ooc_elm.head.dual import DualRidge
from ooc_elm.head.penalties import penalty_at, position_of, walk
from ooc_elm.head.sums import SparseTargets
from ooc_elm.hidden.layer import Layer
from ooc_elm.members.member import ACTIONS
from ooc_elm.members.nodes.fitting import layer_within_budget
from ooc_elm.members.nodes.layered import LayeredMember, code_scores, require_weight
from ooc_elm.members.nodes.methods.method import NodeSettings
from ooc_elm.members.nodes.planning import NodePlanner, NodesPlan
from ooc_elm.members.nodes.selection import Choice
from ooc_elm.members.problem import Fitted, Problem
from ooc_elm.objective.criterion import Criterion
from ooc_elm.passes.counting import count_rows
from ooc_elm.passes.gram import overflow_error
from ooc_elm.passes.sizing import Sizing
from ooc_elm.runtime.progress import step
from ooc_elm.runtime.team import Team

_KERNEL_ROWS = 256


@dataclass(eq=False)
class DualMember(LayeredMember):
    holds_all_rows: ClassVar[bool] = True

    @classmethod
    def plan(cls, settings: NodeSettings, sizing: Sizing) -> NodesPlan:
        return NodePlanner(sizing, n_held=sizing.info.n_rows).checked_plan(settings)

    @classmethod
    def fit(cls, settings: NodeSettings, problem: Problem) -> Fitted:
        planner = NodePlanner(problem.sizing, n_held=problem.source.info.n_rows)
        with problem.stopwatch("layer"):
            made = layer_within_budget(settings.fixed(hidden=settings.hidden), problem, planner)
        plan = replace(planner, layer_bytes=made.n_bytes).checked_plan(settings)
        require_weight(problem)
        with problem.stopwatch("solve"), step("Solving"), Team(plan.local.threads) as team:
            assert problem.centres
            rows, validation = problem.centres, None
            if problem.is_validated:
                validation = problem.targets.encode(rows), problem.held.block
            fit = DualFit(made.layer, rows, problem.criterion, not settings.plain, team, validation)
            choice, coefficients = fit.choose(None if "C" in settings.free else settings.C)
        del fit
        member = cls(made.layer, not settings.plain, choice.C, coefficients)
        options = settings.options() | {"C": choice.C, "hidden": None}
        tally = count_rows(problem.source, problem.targets, problem.job)
        return Fitted(member, choice.scores, options, {"curve": choice.curve}, [], tally, plan)

    def refusal(self, action: str) -> str:
        return f"A kelm model cannot {ACTIONS[action]}: it has no sums. Use --method rkelm."


class DualFit:
    """Kernel ridge on `block`, whose rows are also the centres of `layer`, in the same order.

    `criterion` gets the leave-one-out scores of `block`. If it has other rows, `validation` has
    the targets of `block`, and those rows.
    """

    def __init__(
        self,
        layer: Layer,
        block: Block,
        criterion: Criterion,
        intercept: bool,
        team: Team,
        validation: tuple[SparseTargets, Block] | None = None,
    ) -> None:
        self._team, self._layer, self._criterion = team, layer, criterion
        truth, weights, self._validation = criterion.truth, criterion.weights, None
        if validation:
            targets, self._validation = validation
            truth, weights = targets.dense(), targets.weights
        self._ridge, self._mean_weight = DualRidge(truth, weights, intercept), weights.mean()
        for start in range(0, block.n_rows, _KERNEL_ROWS):
            kernel = layer.outputs(layer.codes(block.slice(start, start + _KERNEL_ROWS), team))
            if not np.isfinite(kernel).all():
                raise overflow_error("The kernel matrix")
            self._ridge.kernel[:, start : start + _KERNEL_ROWS] = kernel.T

    def choose(self, C: float | None, start: float | None = None) -> tuple[Choice, np.ndarray]:
        """The best C unless it is given, and the coefficients of [1, codes] for it."""
        fits: dict[float, tuple[Choice, np.ndarray]] = {}

        def loss_with(C: float) -> float:
            solved = self._ridge.solve(C, self._team)
            if solved is None:
                return np.inf
            coefficients, scores = solved
            coefficients[0] += self._layer.coding[0] @ coefficients[1:]
            if self._validation:
                scores = self._scores(self._validation, coefficients)
            fits[C] = Choice(C, self._layer.n_hidden, self._criterion(scores), scores), coefficients
            return fits[C][0].evaluation.loss

        if C is None:
            size = np.abs(self._ridge.kernel.diagonal()).mean() * self._mean_weight
            first = position_of(start or 1 / (size or 1))
            C = penalty_at(walk(lambda position: loss_with(penalty_at(position)), first, (1,), 16))
        else:
            loss_with(C)
        if C not in fits:
            raise DataError(
                f"The kernel matrix is not positive definite with C = {C:g}. "
                "Lower -C, or use --method rkelm, which takes any kernel."
            )
        choice, coefficients = fits[C]
        curve = [
            {"C": c, "n_hidden": choice.n_hidden, "score": fits[c][0].evaluation.value}
            for c in sorted(fits)
        ]
        return replace(choice, curve=curve), coefficients

    def _scores(self, block: Block, coefficients: np.ndarray) -> np.ndarray:
        tiles = (block.slice(at, at + _KERNEL_ROWS) for at in range(0, block.n_rows, _KERNEL_ROWS))
        codes = (self._layer.codes(tile, self._team) for tile in tiles)
        return np.concatenate([code_scores(part, coefficients, self._team) for part in codes])
