"""How good some held-out scores are, by the metric that the search optimises."""

from __future__ import annotations

from typing import Any

import numpy as np

from ooc_elm.members.member import Verdict
from ooc_elm.model import metrics
from ooc_elm.model.decision import Decision, fit_decision, fit_thresholds
from ooc_elm.passes.draws import HeldOut
from ooc_elm.passes.targets import Targets

# A row counts as partly wrong within this share of the typical margin.
_SOFTNESS = 0.12
# The share of the squared error in the loss, for metrics that move in steps.
_SQUARED_SHARE = 0.1


class Criterion:
    def __init__(self, metric: str, targets: Targets, held: HeldOut) -> None:
        self.metric, self.task = metric, targets.task
        encoded = targets.encode(held.block)
        self.truth, self.weights = encoded.dense(), encoded.weights * held.counts
        if not self.weights.any():
            self.weights = np.ones(held.block.n_rows)

    def squared_error(self, scores: np.ndarray) -> float:
        """The weighted mean over rows, summed over outputs."""
        errors = scores - self.truth
        return float(np.average(np.einsum("ij,ij->i", errors, errors), weights=self.weights))

    def decision(self, scores: np.ndarray) -> Decision:
        return fit_decision(self.task, scores, self.truth, self.weights, self.metric == "macro_f1")

    def summary(self, scores: np.ndarray, decision: Decision) -> dict[str, Any]:
        return metrics.summarise(
            self.task, metrics.count(decision, scores, self.truth, self.weights)
        )

    def __call__(self, scores: np.ndarray) -> Verdict:
        with np.errstate(all="ignore"):
            squared = self.squared_error(scores)
            if not np.isfinite(squared):
                return Verdict(np.nan, np.inf)
            if self.metric in ("accuracy", "balanced_accuracy"):
                value, error = self._accuracy(scores)
            else:
                value = self.summary(scores, self._quick_decision(scores))[self.metric] or 0.0
                if self.metric in ("rmse", "mae", "log_loss", "r2"):
                    return Verdict(value, squared**0.5 if self.metric == "r2" else value)
                error = 1 - value
            return Verdict(
                value, error + _SQUARED_SHARE * squared / max(1, self.truth.sum(axis=1).mean())
            )

    def _quick_decision(self, scores: np.ndarray) -> Decision:
        """Fit only what the metric depends on."""
        if self.task == "multilabel":
            fitted = fit_thresholds(scores, self.truth, self.weights, self.metric == "macro_f1")
            return Decision(self.task, threshold=fitted[0], thresholds=fitted[1])
        return self.decision(scores) if self.metric == "log_loss" else Decision(self.task)

    def _accuracy(self, scores: np.ndarray) -> tuple[float, float]:
        """The accuracy, and an error rate that is smooth, so that a few rows cannot decide."""
        if scores.shape[1] == 1:
            return 1.0, 0.0
        weights, known = self.weights, self.truth.any(axis=1)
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
