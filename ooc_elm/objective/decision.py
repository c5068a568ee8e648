"""From scores to labels and probabilities, fitted on held-out scores."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ooc_elm.objective import probabilities
from ooc_elm.objective.calibration import Calibration
from ooc_elm.objective.intervals import Intervals

_THRESHOLD_BINS = 512
# A label needs this many held-out positives to get a threshold of its own.
_OWN_THRESHOLD_POSITIVES = 5
# Where one class has more of the rows than this, accuracy says little.
LOPSIDED_SHARE = 0.95
# For two classes, these metrics are best at some other cut than the higher score.
CUT_METRICS = ("f1", "macro_f1", "balanced_accuracy")


@dataclass(eq=False)
class Decision:
    """`link` has the parameters of the probabilities.

    A label of a set is predicted where its score passes its threshold. `threshold` serves labels
    that come later. Of two classes, the second is predicted where its score leads by more than
    `cut`. A regression has only its `calibration`, or in older files the `residuals` of its
    intervals.
    """

    task: str
    link: np.ndarray = field(default_factory=lambda: np.array(probabilities.CLASS_PRIOR))
    threshold: float = 0.5
    thresholds: np.ndarray = field(default_factory=lambda: np.zeros(0))
    cut: float = 0.0
    residuals: np.ndarray | None = None
    calibration: Calibration = Calibration()  # noqa: RUF009

    @property
    def intervals(self) -> Sequence[Intervals]:
        return self.calibration.intervals if self.residuals is None else [Intervals(self.residuals)]

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        if self.task == "multilabel":
            return probabilities.label_probabilities(self.link, scores)
        return probabilities.class_probabilities(self.link, scores)

    def chosen(self, scores: np.ndarray) -> np.ndarray:
        """Each row's column, or a boolean matrix for label sets."""
        if self.cut:
            return (scores[:, 1] - scores[:, 0] > self.cut).astype(np.int64)
        return scores > self.thresholds if self.task == "multilabel" else scores.argmax(axis=1)

    def for_columns(self, old_columns: np.ndarray) -> Decision:
        """The same for other classes, given their former columns, with -1 for a new one."""
        if self.task != "multilabel":
            if old_columns.tolist() == [0, 1]:
                return self
            return replace(self, link=self.link[: len(probabilities.CLASS_PRIOR)], cut=0.0)
        return replace(self, thresholds=np.r_[self.thresholds, self.threshold][old_columns])


def fit_decision(
    task: str, scores: np.ndarray, truth: np.ndarray, weights: np.ndarray, per_label: bool = False
) -> Decision:
    """Fit on (n_rows, n_outputs) scores that no fit has seen, and the 0/1 matrix `truth`."""
    weights = weights * len(weights) / (weights.sum() or 1)
    if task == "classification":
        shares = weights @ truth / len(weights)
        has_rare = len(shares) == 2 and 0 < float(shares.min()) < 1 - LOPSIDED_SHARE
        link = probabilities.fit_classes(scores, truth, weights, with_lead=has_rare)
        return Decision(task, link, cut=float(link[-1]) if has_rare else 0.0)
    link = probabilities.fit_labels(scores, truth, weights)
    return Decision(task, link, *fit_thresholds(scores, truth, weights, per_label))


def fit_cut(metric: str, scores: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> float:
    """The cut between two classes that is best by one of `CUT_METRICS`; 0 for anything else."""
    if metric not in CUT_METRICS or scores.shape[1] != 2 or not (weights @ truth > 0).all():
        return 0.0
    margins, places = np.unique(scores[:, 1] - scores[:, 0], return_inverse=True)
    if len(margins) < 2:
        return 0.0
    # Each class's weight at or below each margin but the last, and above it.
    running = np.array([np.bincount(places, weights * column).cumsum() for column in truth.T])
    totals = running[:, -1]
    below, above = running[:, :-1], totals[:, None] - running[:, :-1]
    if metric == "balanced_accuracy":
        merit = below[0] / totals[0] + above[1] / totals[1]
    else:
        merit = above[1] / (above.sum(axis=0) + totals[1])
        if metric == "macro_f1":
            merit += below[0] / (below.sum(axis=0) + totals[0])
    tied = np.flatnonzero(merit >= merit.max() - 1e-12)
    best = tied[len(tied) // 2]
    return float(margins[best : best + 2].mean())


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
