"""From scores to labels and probabilities, fitted on held-out scores."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

_THRESHOLD_BINS = 512
# A label needs this many held-out positives to get a threshold of its own.
_OWN_THRESHOLD_POSITIVES = 5


@dataclass(eq=False)
class Decision:
    """Probabilities are softmax(sharpness * scores), so the likeliest class is the predicted one.

    For label sets they are sigmoid(sharpness * score + bias), and a label is predicted where its
    score passes its threshold. `threshold` serves labels that come later.
    """

    task: str
    sharpness: float = 4.0
    bias: float = -2.0
    threshold: float = 0.5
    thresholds: np.ndarray = field(default_factory=lambda: np.zeros(0))

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        if self.task == "multilabel":
            return _sigmoid(self.sharpness * scores + self.bias)
        return _softmax(self.sharpness * scores)

    def chosen(self, scores: np.ndarray) -> np.ndarray:
        """Each row's column; a boolean matrix for label sets; the values for regression."""
        if self.task == "regression":
            return scores[:, 0]
        return scores > self.thresholds if self.task == "multilabel" else scores.argmax(axis=1)

    def for_columns(self, old_columns: np.ndarray) -> Decision:
        """The same for other classes, given their former columns, with -1 for a new one."""
        if self.task != "multilabel":
            return self
        return replace(self, thresholds=np.r_[self.thresholds, self.threshold][old_columns])


def fit_decision(
    task: str, scores: np.ndarray, truth: np.ndarray, weights: np.ndarray, per_label: bool = False
) -> Decision:
    """Fit on (n_rows, n_outputs) scores that no fit has seen, and the 0/1 matrix `truth`."""
    if task == "regression":
        return Decision(task)
    weights = weights * len(weights) / (weights.sum() or 1)
    if task == "classification":
        return Decision(task, _fit_sharpness(scores, truth, weights))
    sharpness, bias = _fit_platt(scores, truth, weights)
    return Decision(task, sharpness, bias, *fit_thresholds(scores, truth, weights, per_label))


def fit_thresholds(
    scores: np.ndarray, truth: np.ndarray, weights: np.ndarray, per_label: bool
) -> tuple[float, np.ndarray]:
    """The threshold of best micro F1, and each label's, which with `per_label` is its own best."""
    n_labels = scores.shape[1]
    bins = (scores.clip(0, 1 - 1e-9) * _THRESHOLD_BINS).astype(np.int64)
    if per_label:
        bins += np.arange(n_labels) * _THRESHOLD_BINS
    shape = (n_labels if per_label else 1, _THRESHOLD_BINS)

    def at_or_above(amounts: np.ndarray) -> np.ndarray:
        counts = np.bincount(bins.ravel(), amounts.ravel(), shape[0] * shape[1]).reshape(shape)
        return counts[:, ::-1].cumsum(axis=1)[:, ::-1]

    def best(hits: np.ndarray, predicted: np.ndarray) -> float:
        f1 = hits / np.maximum(predicted + hits[0], 1e-12)
        tied = np.flatnonzero(f1[1:] >= f1[1:].max() - 1e-12) + 1
        return float(tied[len(tied) // 2] / _THRESHOLD_BINS)

    hits = at_or_above(truth * weights[:, None])
    predicted = at_or_above(np.broadcast_to(weights[:, None], scores.shape))
    shared = best(hits.sum(axis=0), predicted.sum(axis=0))
    thresholds = np.full(n_labels, shared)
    if per_label:
        for label in np.flatnonzero(truth.sum(axis=0) >= _OWN_THRESHOLD_POSITIVES):
            thresholds[label] = best(hits[label], predicted[label])
    return shared, thresholds


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-logits.clip(-700, 700)))


def _softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def _fit_sharpness(scores: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> float:
    """Minimise the log loss, which is convex, by bisection on its slope."""
    # A leave-one-out score can be wild, and one such row would flatten all probabilities.
    scores = scores.clip(-2, 3)
    # One imagined row of doubt keeps the sharpness finite when no held-out row is wrong.
    doubt = 1 / (len(scores) + 2)
    goal = (1 - doubt) * (truth * scores).sum(axis=1) + doubt * scores.mean(axis=1)
    known = weights * truth.any(axis=1)
    low, high = np.log(0.1), np.log(1e4)
    for _ in range(16):
        middle = (low + high) / 2
        expected = (_softmax(np.exp(middle) * scores) * scores).sum(axis=1)
        low, high = (low, middle) if known @ (expected - goal) > 0 else (middle, high)
    return float(np.exp(middle))


def _fit_platt(scores: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Logistic regression of the labels on their scores, by damped Newton steps."""
    x, w = scores.clip(-2, 3).ravel(), np.repeat(weights, scores.shape[1])
    doubt = 1 / (x.size + 2)
    y = truth.ravel() * (1 - 2 * doubt) + doubt
    fitted = np.array([4.0, -2.0])
    for _ in range(30):
        p = _sigmoid(fitted[0] * x + fitted[1])
        error, curve = w * (p - y), w * p * (1 - p)
        hessian = np.array([[curve @ x**2, curve @ x], [curve @ x, curve.sum()]])
        step = np.linalg.solve(hessian + 1e-6 * np.eye(2), [error @ x, error.sum()])
        fitted -= step / max(1, np.abs(step).max() / 2)
        if np.abs(step).max() < 1e-4:
            break
    return max(float(fitted[0]), 0.1), float(fitted[1])
