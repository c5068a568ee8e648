"""Which task some labels most likely mean."""

from __future__ import annotations

import numpy as np

from ooc_elm.data.labels import LabelSummary, is_hashed

_ALWAYS_CLASSES = 20
_MANY_CLASSES = 100
_SURELY_A_QUANTITY = 1000
# Neighbours' counts differ by this share of what any two differ by, in squares. Classes give 1.
_SMOOTH = 0.3


def infer_task(labels: LabelSummary, n_rows: int) -> tuple[str, bool]:
    """The task that such labels most likely mean, and whether that is doubtful."""
    if labels.multilabel:
        return "multilabel", False
    if labels.keys is None or labels.counts is None:
        return "regression", False
    if labels.kind in ("text", "none") or is_hashed(labels.keys).any():
        return "classification", False
    order = np.argsort(labels.keys.view(np.float64))
    numbers, counts = labels.keys.view(np.float64)[order], labels.counts[order]
    if (numbers % 1).any():
        return "regression", False
    distinct = len(numbers)
    if distinct > _ALWAYS_CLASSES and _is_measured(numbers, counts, n_rows):
        return "regression", distinct <= _SURELY_A_QUANTITY
    # Counts and ages thin out to values that hardly occur; classes seldom do.
    thin_tails = distinct > 5 and counts.min() < min(20, 0.05 * counts.max())
    met_once = distinct > _ALWAYS_CLASSES and counts.min() == 1
    return "classification", bool(thin_tails or met_once or distinct > _SURELY_A_QUANTITY)


def _is_measured(numbers: np.ndarray, counts: np.ndarray, n_rows: int) -> bool:
    """Whether sorted whole numbers, which occur `counts` times, are amounts and not names."""
    distinct, met_once = len(numbers), np.count_nonzero(counts == 1)
    if 2 * distinct > n_rows or (4 * distinct > n_rows and 5 * met_once > distinct):
        return True
    # Classes are numbered from 0 or 1, with -1 for "none", and leave few numbers out.
    span = numbers[-1] - numbers[0]
    if numbers[0] < -1 or (distinct > _MANY_CLASSES and (span > 2 * distinct or numbers[0] > 9)):
        return True
    sizes = np.log(counts.clip(1))
    if np.ptp(counts) == 0 or not np.mean(np.diff(sizes) ** 2) < _SMOOTH * 2 * sizes.var():
        return False
    # Classes that are numbered from the commonest down have smooth counts too.
    is_numbered = numbers[0] <= 1 and span == distinct - 1
    return not (is_numbered and np.corrcoef(numbers, sizes.argsort().argsort())[0, 1] < -0.8)
