"""Choosing C and the number of nodes from the sums of one pass."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ooc_elm.head.penalties import TIE, penalty_at, position_of, walk
from ooc_elm.head.solver import Coding, Factor
from ooc_elm.hidden.layer import Layer
from ooc_elm.members.nodes.layered import code_scores
from ooc_elm.members.problem import Problem
from ooc_elm.objective.criterion import Evaluation
from ooc_elm.passes.gram import OverflowingRows, Totals
from ooc_elm.runtime.progress import progress
from ooc_elm.runtime.team import Team

SCORED_ROWS = 512
MAX_PREFIXES = 6
# The relative error of an entry of a Gram matrix that was summed in float32.
_FLOAT32_ERROR = 1e-7
_REACH = 24
# Far below this C times the nodes' summed squares, every fit is a constant: a walk finds no slope.
_LEAST_FREEDOM = 100
# Shares of the variance explained: below the first a signal is faint, and below the second chance.
_FAINT, _CHANCE = 0.1, 0.001
# Against a perfect fit any rounding looks large; it is judged against this share of the variance.
_LEAST_ERROR = 1e-8


@dataclass(eq=False)
class Choice:
    """`noise` estimates the share of the squared held-out error that rounding causes.

    For float64 sums, it is the share that float32 would cause. `last_gain` is the share of the
    loss that the second half of the nodes removed, if the first was scored too.
    """

    C: float
    n_hidden: int
    evaluation: Evaluation
    scores: np.ndarray
    noise: float = 0.0
    curve: list[dict[str, Any]] = field(default_factory=list)
    last_gain: float = 1.0


def prefixes_of(n_hidden: int) -> list[int]:
    return [n for k in reversed(range(MAX_PREFIXES)) if (n := n_hidden >> k) >= 10 or not k]


@dataclass(eq=False)
class Selection:
    """Scores the held-out rows for any C. `code_errors` is each node's rounding, in code units."""

    totals: Totals
    layer: Layer
    intercept: bool
    problem: Problem
    team: Team
    keep_codes: bool = True
    code_errors: np.ndarray | None = None

    def __post_init__(self) -> None:
        self.held, self.criterion = self.problem.held, self.problem.criterion
        self._factor = Factor(self.totals.sums, Coding(*self.layer.coding, self.intercept))
        self._codes: dict[int, np.ndarray] = {}
        self._target_spread = float(self.criterion.truth.var(axis=0).sum())
        self._constant_error = self.criterion.constant_error()
        # All copies of a left-out row leave with it.
        weights = self.problem.targets.encode(self.held.block).weights
        self._left_weights = weights * self.totals.copies if self.held.distinct else weights

    def choose(self, C: float | None, sizes: list[int], start: float | None = None) -> Choice:
        """The best of `sizes` nodes, with C or else with the best C on a walk from `start`."""
        curve: list[dict[str, Any]] = []
        noises: dict[int, float] = {}
        kept: dict[int, Choice] = {}

        def loss_at(position: int) -> float:
            choice = self._choice(penalty_at(position), sizes, curve)
            advance(1)
            noises[position] = choice.noise if choice else np.inf
            if not choice:
                return np.inf
            kept[position] = choice
            least = min(other.evaluation.loss for other in kept.values())
            for stale in [
                p for p, other in kept.items() if other.evaluation.loss > least * (1 + TIE)
            ]:
                del kept[stale]
            return choice.evaluation.loss

        with progress("Choosing C", None, "solves") as advance:
            if C is not None:
                best = self._choice(C, sizes, curve) or self._nearest(C, sizes, curve)
            else:
                strides = (2, 1) if start is None else (1,)
                position = walk(loss_at, position_of(self._first_C(start)), strides, _REACH)
                if position not in kept:
                    raise OverflowingRows(
                        "No C gives finite scores. Scale the inputs: --scale maxabs."
                    )
                best = kept[position]
                # The walk may have stopped only because rounding spoiled the next C.
                best.noise = max(best.noise, noises.get(position + 1, 0) / 10)
        best.curve = sorted(curve, key=lambda point: (point["n_hidden"], point["C"]))
        return best

    def _first_C(self, start: float | None) -> float:
        spreads = self.totals.sums.variances() * self.layer.coding[1] ** 2
        if not spreads.sum() > 0:
            return start or 1.0
        return max(start, _LEAST_FREEDOM / spreads.sum()) if start else 1e3 / spreads.mean()

    def _nearest(self, C: float, sizes: list[int], curve: list[dict[str, Any]]) -> Choice:
        choice = self._choice(self._factor.factorise_near(C, self.team), sizes, curve)
        assert choice is not None
        choice.noise = np.inf
        return choice

    def _choice(self, C: float, sizes: list[int], curve: list[dict[str, Any]]) -> Choice | None:
        if not self._factor.factorise(C, self.team):
            return None
        whitened = self._factor.whitened_targets(self.team)
        if self.held.scheme == "leave-one-out":
            all_scores = self._left_out_scores(whitened, sizes)
        else:
            all_scores = self._held_scores(whitened, sizes)
        evaluations = [self._evaluation(scores) for scores in all_scores]
        curve += [
            {"C": C, "n_hidden": n, "score": v.value}
            for n, v in zip(sizes, evaluations, strict=True)
        ]
        least = min(evaluation.loss for evaluation in evaluations)
        best = next(
            i for i, evaluation in enumerate(evaluations) if evaluation.loss <= least * (1 + TIE)
        )
        choice = Choice(C, sizes[best], evaluations[best], all_scores[best])
        if sizes[1:] and evaluations[-2].loss > 0:
            choice.last_gain = 1 - evaluations[-1].loss / evaluations[-2].loss
        error = max(self.criterion.error(choice.scores), _LEAST_ERROR * self._target_spread)
        choice.noise = self._rounding(whitened[: choice.n_hidden + 1]) / (error or 1)
        return choice

    def _evaluation(self, scores: np.ndarray) -> Evaluation:
        """Ties are shares of the loss, here and in the search. They would swallow a faint signal
        whole, so where little is explained, the loss also grows as that little shrinks.
        """
        evaluation, constant = self.criterion(scores), self._constant_error
        explained = 1 - self.criterion.error(scores) / constant if constant else 1
        faintness = _FAINT / min(_FAINT, max(_CHANCE, explained))
        return Evaluation(evaluation.value, evaluation.loss * faintness**_FAINT)

    def _tiles(self) -> Iterator[tuple[slice, np.ndarray]]:
        block = self.held.block
        for start in range(0, block.n_rows, SCORED_ROWS):
            codes = self._codes.get(start)
            if codes is None:
                codes = self.layer.codes(block.slice(start, start + SCORED_ROWS), self.team)
                if self.keep_codes:
                    self._codes[start] = codes
            yield slice(start, start + SCORED_ROWS), codes

    def _held_scores(self, whitened: np.ndarray, sizes: list[int]) -> list[np.ndarray]:
        solutions = [self._factor.coefficients(self.team, whitened[: n + 1]) for n in sizes]
        scores = [np.empty_like(self.criterion.truth) for _ in sizes]
        for rows, codes in self._tiles():
            for out, solution in zip(scores, solutions, strict=True):
                out[rows] = code_scores(codes[:, : len(solution) - 1], solution, self.team)
        return scores

    def _left_out_scores(self, whitened: np.ndarray, sizes: list[int]) -> list[np.ndarray]:
        """Exact: a row with leverage h and fit f is predicted as (f - h t) / (1 - h) without it."""
        truth = self.criterion.truth
        scores = [np.empty_like(truth) for _ in sizes]
        for rows, codes in self._tiles():
            features = self._factor.whitened_rows(codes, self.team)
            fit, length, first = np.zeros_like(truth[rows]), np.zeros(len(codes)), 0
            for out, n_hidden in zip(scores, sizes, strict=True):
                part = features[:, first : n_hidden + 1]
                fit += part @ whitened[first : n_hidden + 1]
                length += np.einsum("ij,ij->i", part, part)
                leverage = np.minimum(length * self._left_weights[rows], 1 - 1e-10)[:, None]
                out[rows] = (fit - leverage * truth[rows]) / (1 - leverage)
                first = n_hidden + 1
        return scores

    def _rounding(self, whitened: np.ndarray) -> float:
        """The squared change of a row's scores that rounding in the codes and sums would cause."""
        solution = self._factor.coefficients(self.team, whitened)
        size, change = len(solution), 0.0
        if self.code_errors is not None:
            change += float(self.code_errors[: size - 1] ** 2 @ (solution[1:] ** 2).sum(axis=1))
        if self.layer.precision != "int8":
            lengths = np.sqrt(np.r_[0, self.totals.sums.gram.diagonal()[1:size]])[:, None]
            signs = np.random.default_rng(0).standard_normal((size, 4)) / 2
            push = _FLOAT32_ERROR * np.linalg.norm(lengths * solution) * lengths * signs
            _, codes = next(self._tiles())
            moved = code_scores(
                codes[:, : size - 1], self._factor.response(push, self.team), self.team
            )
            change += float((moved**2).sum(axis=1).mean())
        return change
