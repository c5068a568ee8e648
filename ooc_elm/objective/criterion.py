"""How good some held-out scores are, by the metric that the search optimises."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.objective import amount_metrics, metrics
from ooc_elm.objective.amounts import weights_of
from ooc_elm.objective.calibration import Calibration
from ooc_elm.objective.decision import (
    CUT_METRICS,
    LOPSIDED_SHARE,
    Decision,
    fit_cut,
    fit_decision,
    fit_thresholds,
)
from ooc_elm.objective.intervals import Intervals
from ooc_elm.objective.losses import Loss, Pinball, Squared
from ooc_elm.objective.ranking import Ranking
from ooc_elm.objective.targets import Targets
from ooc_elm.runtime.thread_limits import serial_libraries

# A lead is more than chance from this many standard errors.
STANDARD_ERRORS = 2
# A row counts as partly wrong within this share of the typical margin.
_SOFTNESS = 0.12
# The share of the squared error in the loss, for metrics that move in steps.
_SQUARED_SHARE = 0.1
# At its true share, a rare class's precision hangs on a few rows of the others. So it is also
# judged as if it had this share.
_IMAGINED_SHARE = 0.1
# A sum hangs on few rows if it is as uneven as one of so many equal terms, or of this share of all.
_FEW_ROWS, _FEW_SHARE = 20, 0.02


@dataclass(frozen=True)
class Evaluation:
    """`value` is the metric; `loss` is its smoothed form, positive and to be minimised."""

    value: float
    loss: float


class Criterion(ABC):
    """`of` makes the right subclass. `counts` is how many rows each of `rows` stands for.

    `truth` and `weights` are what members fit. `goals` is what scores should be: the same, but
    for several targets, which are fitted with their marks. Scores may be in either form.
    """

    goals: np.ndarray
    is_lopsided = False
    # The least predictions, as the model will have them once all rows have been counted.
    floors: np.ndarray | float = -np.inf

    @staticmethod
    def of(
        metric: str, targets: Targets, rows: Block, counts: np.ndarray | float = 1.0
    ) -> Criterion:
        kind = AmountCriterion if targets.is_regression else ClassCriterion
        return kind(metric, targets, rows, counts)

    def __init__(
        self, metric: str, targets: Targets, rows: Block, counts: np.ndarray | float = 1.0
    ) -> None:
        self.metric, self.targets = metric, targets
        encoded = targets.encode(rows)
        self.truth, self.weights = encoded.dense(), encoded.weights * counts
        if not self.weights.any():
            self.weights = np.ones(rows.n_rows)

    @abstractmethod
    def __call__(self, scores: np.ndarray) -> Evaluation: ...

    @abstractmethod
    def decision(self, scores: np.ndarray) -> Decision:
        """Fit all that lies between such scores and the answers."""

    @abstractmethod
    def summary(self, scores: np.ndarray, decision: Decision) -> dict[str, Any]:
        """Every metric, as `evaluate` gives them."""

    @property
    def mean(self) -> np.ndarray:
        """The constant outputs of least squared error."""
        return np.average(self.truth, axis=0, weights=self.weights)

    @property
    def constant(self) -> np.ndarray:
        """The constant scores of least `error`."""
        return self.mean

    @property
    def is_quadratic(self) -> bool:
        """Whether `error` is the squared error, as it is for the scores of classes."""
        return True

    @property
    def hangs_on_few_rows(self) -> bool:
        """Whether amounts have so heavy a tail that a handful of them decide the squared error."""
        return False

    def comparable(self, scores: np.ndarray) -> np.ndarray:
        """The scores of the first rows in the form of `goals`, and equal to any that is missing."""
        return scores

    def row_errors(self, scores: np.ndarray) -> np.ndarray:
        errors = self.comparable(scores) - self.goals[: len(scores)]
        return np.einsum("ij,ij->i", errors, errors)

    def error(self, scores: np.ndarray) -> float:
        """What a blend minimises: the weighted mean over the first rows, summed over outputs."""
        return float(np.average(self.row_errors(scores), weights=self.weights[: len(scores)]))

    def constant_error(self) -> float:
        return self.error(np.broadcast_to(self.constant, self.goals.shape))

    def beats_constant(self, scores: np.ndarray) -> bool:
        """Whether the error is below the best constant's by more than chance."""
        weights = self.weights / self.weights.sum()
        constant = np.broadcast_to(self.constant, self.goals.shape)
        gains = self.row_errors(constant) - self.row_errors(scores)
        mean = weights @ gains
        return bool(mean > STANDARD_ERRORS * np.linalg.norm(weights * (gains - mean)))


class AmountCriterion(Criterion):
    """The metrics are of whole amounts in their own units, and leave out wild targets."""

    def __init__(
        self, metric: str, targets: Targets, rows: Block, counts: np.ndarray | float = 1.0
    ) -> None:
        super().__init__(metric, targets, rows, counts)
        self._amounts, self._rows = targets.amounts, rows
        goals, _ = self._amounts.goals(rows)
        self._known, self.goals = ~np.isnan(goals), targets.masked().encode(rows).dense()
        self._actual, self._exposure = self._amounts.learned(rows), self._amounts.exposure(rows)
        self._row_weights = weights_of(rows) * counts

    def __call__(self, scores: np.ndarray) -> Evaluation:
        with np.errstate(all="ignore"):
            if not np.isfinite(error := self.error(scores)):
                return Evaluation(np.nan, np.inf)
            loss = error**0.5 if self.is_quadratic else error
            if (
                self.metric == "rmse"
                and self.goals.shape[1] == 1
                and not self._amounts.has_exposure
            ):
                return Evaluation(loss, loss)
            value = self._summary(scores, Calibration())[self.metric] or 0.0
            if self.metric == "mae" and not self._amounts.names:
                return Evaluation(value, value)
            return Evaluation(value, loss)

    def decision(self, scores: np.ndarray) -> Decision:
        amounts, scores = self._amounts, self.targets.unmarked(scores)
        constants = {"mae": self._constant_of(Pinball((0.5,)))[amounts.main_columns]}
        if not self.is_quadratic:
            constants[amounts.loss.metric] = self.constant
        calibration = Calibration(constants={k: v * amounts.scales for k, v in constants.items()})
        if amounts.loss.quantiles:
            weights = self._known * self._row_weights[:, None]
            calibration = calibration.for_quantiles(scores, self.goals, weights, amounts)
        if len(amounts.loss.quantiles) < 2:
            columns = zip(self._predicted(scores, calibration).T, self._actual.T, strict=True)
            intervals = [Intervals.fit(self._rows, *both, self._row_weights) for both in columns]
            calibration = replace(calibration, intervals=intervals)
        return Decision("regression", calibration=calibration)

    def summary(self, scores: np.ndarray, decision: Decision) -> dict[str, Any]:
        return self._summary(scores, decision.calibration)

    @cached_property
    def constant(self) -> np.ndarray:
        return self._constant_of(self._amounts.loss)

    @property
    def is_quadratic(self) -> bool:
        return type(self._amounts.loss) is Squared

    @property
    def hangs_on_few_rows(self) -> bool:
        if not self.is_quadratic or self._amounts.names or self.goals.min() < 0:
            return False
        squares = self.weights * (self.goals - self.mean)[:, 0] ** 2
        shares = squares / (squares.sum() or 1)
        return bool(shares @ shares * min(_FEW_ROWS, _FEW_SHARE * len(shares)) > 1)

    def comparable(self, scores: np.ndarray) -> np.ndarray:
        if not self._amounts.names:
            return scores
        rows = slice(len(scores))
        return np.where(self._known[rows], self.targets.unmarked(scores), self.goals[rows])

    def row_errors(self, scores: np.ndarray) -> np.ndarray:
        values = self._amounts.loss.value(self.comparable(scores), self.goals[: len(scores)])
        return values.sum(axis=1)

    def _constant_of(self, loss: Loss) -> np.ndarray:
        if not self._amounts.names:
            return loss.constant(self.goals, self.weights)
        weights = self._known * self.weights[:, None] + 1e-300
        columns = zip(self.goals.T, weights.T, strict=True)
        return np.concatenate([loss.constant(goals[:, None], own) for goals, own in columns])

    def _predicted(self, scores: np.ndarray, calibration: Calibration) -> np.ndarray:
        rates = calibration.rates(self.targets.unmarked(scores), self._amounts)
        return np.maximum(rates, self.floors) * self._exposure

    def _summary(self, scores: np.ndarray, calibration: Calibration) -> dict[str, Any]:
        constants = {k: rates * self._exposure for k, rates in calibration.constants.items()}
        compared = (self._predicted(scores, calibration), self._actual, self._row_weights)
        counts = amount_metrics.count(self._amounts, *compared, constants)
        return amount_metrics.summarise(self._amounts, counts)


class ClassCriterion(Criterion):
    """Class weights count towards accuracy and log loss alone, whose meaning they change."""

    def __init__(
        self, metric: str, targets: Targets, rows: Block, counts: np.ndarray | float = 1.0
    ) -> None:
        super().__init__(metric, targets, rows, counts)
        self.task, self.goals, self.metric_weights = targets.task, self.truth, self.weights
        if len(targets.class_weights) and metric not in ("accuracy", "log_loss"):
            self.metric_weights = targets.encode(rows, False).weights * counts
        self._shares = self.metric_weights @ self.truth / self.metric_weights.sum()
        self._variance = float(self._shares @ (1 - self._shares))
        # Where one class has nearly all rows, accuracy cannot tell a good model from a constant.
        self.is_lopsided = (
            self.task == "classification" and LOPSIDED_SHARE < self._shares.max() < 1 - 1e-12
        )

    # On a busy machine, BLAS's threads wait far longer for each other than these sums take.
    @serial_libraries()
    def decision(self, scores: np.ndarray) -> Decision:
        per_label = self.metric == "macro_f1"
        decision = fit_decision(self.task, scores, self.truth, self.weights, per_label)
        return self._with_cut(decision, scores)

    def summary(self, scores: np.ndarray, decision: Decision) -> dict[str, Any]:
        counts = metrics.count(decision, scores, self.truth, self.metric_weights)
        return metrics.summarise(self.task, counts)

    @serial_libraries()
    def __call__(self, scores: np.ndarray) -> Evaluation:
        with np.errstate(all="ignore"):
            squared = self.error(scores)
            if not np.isfinite(squared):
                return Evaluation(np.nan, np.inf)
            value, error = self._value_and_error(scores)
            if self.metric in metrics.LOWER_IS_BETTER:
                return Evaluation(value, value)
            if self.is_lopsided:
                ranking = self._ranking_error(scores, squared)
                is_ranking = self.metric in ("accuracy", "average_precision")
                return Evaluation(
                    value, ranking if is_ranking else error + _SQUARED_SHARE * ranking
                )
            return Evaluation(
                value, error + _SQUARED_SHARE * squared / max(1, self.truth.sum(axis=1).mean())
            )

    def _value_and_error(self, scores: np.ndarray) -> tuple[float, float]:
        if self.metric == "accuracy":
            return self._accuracy(scores)
        decision = self._quick_decision(scores)
        if self.metric == "balanced_accuracy":
            return self._accuracy(scores - [0, decision.cut] if decision.cut else scores)
        value = self.summary(scores, decision)[self.metric] or 0.0
        return value, 1 - value

    def _with_cut(self, decision: Decision, scores: np.ndarray) -> Decision:
        if self.task != "classification" or self.metric not in CUT_METRICS:
            return decision
        return replace(decision, cut=fit_cut(self.metric, scores, self.truth, self.metric_weights))

    def _quick_decision(self, scores: np.ndarray) -> Decision:
        """Fit only what the metric depends on."""
        if self.task == "multilabel":
            fitted = fit_thresholds(scores, self.truth, self.weights, self.metric == "macro_f1")
            return Decision(self.task, threshold=fitted[0], thresholds=fitted[1])
        if self.metric == "log_loss":
            return self.decision(scores)
        return self._with_cut(Decision(self.task), scores)

    def _accuracy(self, scores: np.ndarray) -> tuple[float, float]:
        """The accuracy, and an error rate that is smooth, so that a few rows cannot decide."""
        if scores.shape[1] == 1:
            return 1.0, 0.0
        weights, known = self.metric_weights, self.truth.any(axis=1)
        if self.metric == "balanced_accuracy":
            weights = weights / np.maximum(self.truth @ (weights @ self.truth), 1e-300) * known
        rows, actual = np.arange(len(scores)), self.truth.argmax(axis=1)
        others = scores.copy()
        others[rows, actual] = -np.inf
        margins = np.where(known, scores[rows, actual] - others.max(axis=1), -1)
        width = _SOFTNESS * np.median(np.abs(margins)) + 1e-12
        total = weights.sum() or 1
        wrong = 0.5 - 0.5 * np.tanh(margins / width / 2)
        return float(weights @ (margins > 0) / total), float(weights @ wrong / total)

    def _ranking_error(self, scores: np.ndarray, squared: float) -> float:
        """What the lesser classes' average precision and AUC lack, and some squared error."""
        lesser = np.flatnonzero((self._shares > 0) & (self._shares < self._shares.max()))
        merits = []
        for column in lesser:
            order = np.argsort(-scores[:, column], kind="stable")
            weights = self.metric_weights[order]
            positive = weights * self.truth[order, column]
            doubts = np.array([[1], [min(1, self._shares[column] / _IMAGINED_SHARE)]])
            ranking = Ranking(positive + doubts * (weights - positive), positive[None])
            # Precision hardly sees the lower half of the ranking, which AUC does.
            merits.append(ranking.average_precision().mean() + np.nan_to_num(ranking.auc()[0]) - 1)
        shortfall = 1 - float(np.mean(merits)) if merits else 0.0
        return shortfall + _SQUARED_SHARE * squared / self._variance
