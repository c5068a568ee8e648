"""How well probabilities rank each class's rows, from histograms that can be added up."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ooc_elm.objective.losses import sigmoid

_CELLS = 1 << 17
_LOGIT_RANGE = 36
_CURVE_POINTS = 40
_CALIBRATION_GROUPS = 10


def n_cells(n_classes: int) -> int:
    """The cells of one class's histogram, which are evenly spaced in log odds."""
    return max(64, _CELLS // n_classes)


def histograms(
    probabilities: np.ndarray, truth: np.ndarray, weights: np.ndarray
) -> dict[str, np.ndarray]:
    """The weight in each class's cells: of all rows, and of those that have the class."""
    n_classes = probabilities.shape[1]
    size = n_cells(n_classes)
    clipped = probabilities.clip(1e-15, 1 - 1e-15)
    position = np.log(clipped / (1 - clipped)) / (2 * _LOGIT_RANGE) + 0.5
    cells = (position * size).astype(np.int64) + np.arange(n_classes) * size
    rows, columns = np.nonzero(truth)
    return {
        "ranked": np.bincount(cells.ravel(), np.repeat(weights, n_classes), n_classes * size),
        "ranked_positive": np.bincount(cells[rows, columns], weights[rows], n_classes * size),
    }


@dataclass(eq=False)
class Ranking:
    """(n_classes, n_cells) weights from the likeliest cell down: each class against the rest."""

    everything: np.ndarray
    positive: np.ndarray

    @classmethod
    def of(cls, counts: dict[str, np.ndarray]) -> Ranking:
        shape = len(counts["actual"]), -1
        return cls(*(counts[key].reshape(shape)[:, ::-1] for key in ("ranked", "ranked_positive")))

    def auc(self) -> np.ndarray:
        """Each class's area under the ROC curve, or NaN."""
        negative = self.everything - self.positive
        pairs = self.positive.sum(axis=1) * negative.sum(axis=1)
        ordered = (negative * (self.positive.cumsum(axis=1) - self.positive / 2)).sum(axis=1)
        return ordered / np.where(pairs > 1e-9, pairs, np.nan)

    def average_precision(self) -> np.ndarray:
        """Each class's precision, averaged over the places of its rows; NaN if it has none."""
        precision = self.positive.cumsum(axis=1) / self.everything.cumsum(axis=1).clip(1e-300)
        total = self.positive.sum(axis=1)
        return (precision * self.positive).sum(axis=1) / np.where(total > 0, total, np.nan)

    def curves(self, column: int) -> dict[str, Any]:
        """A few points of one class's ROC, precision-recall and calibration curves."""
        everything, positive = self.everything[column], self.positive[column]
        found, flagged = positive.cumsum(), everything.cumsum()
        false = (flagged - found).clip(0)
        steps = np.linspace(1e-9, 1 - 1e-9, _CURVE_POINTS)
        at = np.union1d(found.searchsorted(steps * found[-1]), flagged.searchsorted(flagged[-1]))
        return {
            "column": column,
            "share": float(found[-1] / flagged[-1]),
            "recall": (found[at] / found[-1]).tolist(),
            "precision": (found[at] / flagged[at]).tolist(),
            "false_positive_rate": (false[at] / (false[-1] or 1)).tolist(),
            "calibration": _calibration(everything, positive),
        }


def _calibration(everything: np.ndarray, positive: np.ndarray) -> list[dict[str, float]]:
    """Groups that each expect as many positives; equal rows would put a rare class in one."""
    size = len(everything)
    logits = (0.5 - (np.arange(size) + 0.5) / size) * 2 * _LOGIT_RANGE
    expected = everything * sigmoid(logits)
    before = (expected.cumsum() - expected) / expected.sum()
    groups = (before * _CALIBRATION_GROUPS).astype(np.int64).clip(0, _CALIBRATION_GROUPS - 1)
    sums = (np.bincount(groups, amounts).tolist() for amounts in (everything, expected, positive))
    return [
        {"rows": rows, "confidence": sure / rows, "accuracy": present / rows}
        for rows, sure, present in zip(*sums, strict=True)
        if rows
    ]
