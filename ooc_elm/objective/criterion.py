"""How good some held-out scores are, by the metric that the search optimises."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.objective import metrics
from ooc_elm.objective.decision import (
    CUT_METRICS,
    LOPSIDED_SHARE,
    Decision,
    fit_cut,
    fit_decision,
    fit_thresholds,
)
from ooc_elm.objective.losses import weighted_quantile
from ooc_elm.objective.targets import Targets
from ooc_elm.runtime.thread_limits import serial_libraries

# A row counts as partly wrong within this share of the typical margin.
_SOFTNESS = 0.12
# The share of the squared error in the loss, for metrics that move in steps.
_SQUARED_SHARE = 0.1
# At its true share, a rare class's precision hangs on a few rows of the others. So it is also
# judged as if it had this share.
_IMAGINED_SHARE = 0.1


@dataclass(frozen=True)
class Evaluation:
    """`value` is the metric; `loss` is its smoothed form, positive and to be minimised."""

    value: float
    loss: float


class Criterion:
    """`weights` are those that the fit minimises with, and `metric_weights` those of the metric.

    Class weights count towards accuracy and log loss, whose meaning they are meant to change.
    `counts` says how many rows of a plain random sample each of `rows` stands for.
    """

    def __init__(
        self, metric: str, targets: Targets, rows: Block, counts: np.ndarray | float = 1.0
    ) -> None:
        self.metric, self.task = metric, targets.task
        encoded = targets.encode(rows)
        self.truth, self.weights = encoded.dense(), encoded.weights * counts
        if not self.weights.any():
            self.weights = np.ones(rows.n_rows)
        self.metric_weights = self.weights
        if len(targets.class_weights) and metric not in ("accuracy", "log_loss"):
            self.metric_weights = targets.encode(rows, False).weights * counts
        self._shares = self.metric_weights @ self.truth / self.metric_weights.sum()
        self._variance = float(self._shares @ (1 - self._shares))
        # Where one class has nearly all rows, accuracy cannot tell a good model from a constant.
        self.is_lopsided = (
            self.task == "classification" and LOPSIDED_SHARE < self._shares.max() < 1 - 1e-12
        )

    @property
    def mean(self) -> np.ndarray:
        """The constant scores of least squared error."""
        return np.average(self.truth, axis=0, weights=self.weights)

    def squared_error(self, scores: np.ndarray) -> float:
        """The weighted mean over rows, summed over outputs."""
        errors = scores - self.truth
        return float(np.average(np.einsum("ij,ij->i", errors, errors), weights=self.weights))

    # On a busy machine, BLAS's threads wait far longer for each other than these sums take.
    @serial_libraries()
    def decision(self, scores: np.ndarray) -> Decision:
        per_label = self.metric == "macro_f1"
        decision = fit_decision(self.task, scores, self.truth, self.weights, per_label)
        return self._with_cut(decision, scores)

    def summary(self, scores: np.ndarray, decision: Decision) -> dict[str, Any]:
        counts = metrics.count(decision, scores, self.truth, self.metric_weights)
        summary = metrics.summarise(self.task, counts)
        if self.task == "regression":
            values, weights = self.truth[:, 0], self.weights
            median = weighted_quantile(values, weights, 0.5)
            summary["constant"]["mae"] = float(np.average(np.abs(values - median), weights=weights))
        return summary

    @serial_libraries()
    def __call__(self, scores: np.ndarray) -> Evaluation:
        with np.errstate(all="ignore"):
            squared = self.squared_error(scores)
            if not np.isfinite(squared):
                return Evaluation(np.nan, np.inf)
            value, error = self._value_and_error(scores, squared)
            if self.metric in (*metrics.LOWER_IS_BETTER, "r2"):
                return Evaluation(value, squared**0.5 if self.metric == "r2" else value)
            if self.is_lopsided:
                ranking = self._ranking_error(scores, squared)
                is_ranking = self.metric in ("accuracy", "average_precision")
                return Evaluation(
                    value, ranking if is_ranking else error + _SQUARED_SHARE * ranking
                )
            return Evaluation(
                value, error + _SQUARED_SHARE * squared / max(1, self.truth.sum(axis=1).mean())
            )

    def _value_and_error(self, scores: np.ndarray, squared: float) -> tuple[float, float]:
        if self.metric == "rmse":
            return squared**0.5, squared**0.5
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
        precisions, misorders = [], []
        for column in lesser:
            order = np.argsort(-scores[:, column], kind="stable")
            weights = self.metric_weights[order]
            positive = weights * self.truth[order, column]
            found, false = positive.cumsum(), (weights - positive).cumsum()
            for doubt in (1, min(1, self._shares[column] / _IMAGINED_SHARE)):
                precisions.append(positive @ (found / (found + doubt * false + 1e-300)) / found[-1])
            # Precision hardly sees the lower half of the ranking, which AUC does.
            misorders.append(positive @ false / (found[-1] * false[-1] + 1e-300))
        shortfall = 1 - float(np.mean(precisions) - np.mean(misorders)) if precisions else 0.0
        return shortfall + _SQUARED_SHARE * squared / self._variance
