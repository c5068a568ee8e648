"""Which task some labels mean, as far as they themselves can tell."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ooc_elm.data.labels import LabelSummary, is_hashed, number_spelled
from ooc_elm.data.source import RowSource, SourceInfo
from ooc_elm.errors import OptionError
from ooc_elm.passes.strata import weighted_labels

CLASSES, AMOUNTS = "classification", "regression"

_FEW_VALUES, _MANY_CLASSES, _SURELY_AMOUNTS = 20, 100, 1000
# Neighbours' counts differ by this share of what any two differ by, in squares. Classes give 1.
_SMOOTH = 0.3
# A value with no more rows than this hardly occurs.
_HARDLY = 5


def task_of(source: RowSource) -> str:
    """The task that the rows mean. Where they do not settle it, the user is asked."""
    info = source.info
    if info.extra:
        return AMOUNTS
    labels, n_rows = _labels_that_count(source)
    task, is_doubtful = infer_task(labels, n_rows)
    if is_doubtful or _has_doubtful_codes(info):
        names = labels.names or ()
        raise OptionError(
            f"{info.name} has {len(names):,} different numbers to predict, such as "
            f"{' and '.join(names[:2])}, which could be classes or amounts. Give --task "
            "classification or --task regression."
        )
    return task


def infer_task(labels: LabelSummary, n_rows: int) -> tuple[str, bool]:
    """The task that such labels most likely mean, and whether that is doubtful."""
    if labels.multilabel:
        return "multilabel", False
    if labels.keys is None or labels.counts is None:
        return AMOUNTS, False
    if labels.kind in ("text", "none") or is_hashed(labels.keys).any():
        return CLASSES, False
    order = np.argsort(labels.keys.view(np.float64))
    numbers, counts = labels.keys.view(np.float64)[order], labels.counts[order]
    if (numbers % 1).any():
        return AMOUNTS, False
    judge = _among_few if len(numbers) <= _FEW_VALUES else _among_many
    return judge(numbers, counts.clip(1), n_rows)


def _among_few(numbers: np.ndarray, counts: np.ndarray, n_rows: int) -> tuple[str, bool]:
    """Few whole numbers are classes, unless they thin out step by step, as counts do."""
    distinct, most = len(numbers), counts.max()
    if distinct > 5 and 2 * distinct > n_rows and np.ptp(numbers) > 2 * distinct:
        return AMOUNTS, False
    if numbers.tolist() == [0, 1, 2] and counts[1] < 0.4 * counts[0]:
        # Rare events, if twos are about as common as chance would make them.
        by_chance = counts[1] / counts[0] * counts[1] / 2
        return CLASSES, _dies_out(counts) and bool(by_chance / 3 < counts[2] < 2 * by_chance + 2)
    if distinct < 4 or counts[-2] > 0.4 * most:
        return CLASSES, False
    thin = 0.1 * most if distinct > 5 else min(max(0.01 * most, _HARDLY), 0.1 * most)
    # Counts often have more zeros than their other values suggest.
    if counts[-1] > thin or not _has_one_peak(counts[int(numbers[0] == 0 and distinct > 5) :]):
        return CLASSES, False
    is_count = _dies_out(counts) and (numbers[0] == 0 or distinct > 7)
    return AMOUNTS, not is_count


def _among_many(numbers: np.ndarray, counts: np.ndarray, n_rows: int) -> tuple[str, bool]:
    distinct, met_once, span = len(numbers), np.count_nonzero(counts == 1), np.ptp(numbers)
    if 2 * distinct > n_rows or (4 * distinct > n_rows and 5 * met_once > distinct):
        return AMOUNTS, False
    if numbers[0] < -1:  # which stands for "none" among classes
        return AMOUNTS, False
    sizes, is_dense = np.log(counts), span <= 2 * distinct
    is_smooth = bool(np.ptp(counts)) and np.mean(np.diff(sizes) ** 2) < _SMOOTH * 2 * sizes.var()
    if numbers[0] <= 1 and is_dense:
        # Classes that are numbered from the commonest down have smooth counts too.
        is_ranked = span == distinct - 1 and _correlation(numbers, sizes) < -0.8
        if is_smooth:
            return (CLASSES, _dies_out(counts)) if is_ranked else (AMOUNTS, False)
        return CLASSES, bool(_are_neighbours_alike(sizes) and met_once)
    if is_smooth or _are_neighbours_alike(sizes):
        return AMOUNTS, False
    if distinct > _SURELY_AMOUNTS and (is_dense or 10 * met_once > distinct):
        return AMOUNTS, False
    return CLASSES, not (is_dense and numbers[0] <= 9)


def _has_one_peak(counts: np.ndarray) -> bool:
    """Whether the counts fall away on both sides of the largest, within their noise."""
    roots = np.sqrt(counts)  # whose standard deviation is 1/2
    sides = roots[roots.argmax() :], roots[roots.argmax() :: -1]
    return all((side <= 1.1 * np.minimum.accumulate(side) + 2).all() for side in sides)


def _dies_out(counts: np.ndarray) -> bool:
    """Whether one more value would hardly have occurred. A list of classes just stops."""
    return bool(counts[-1] * min(1, counts[-1] / counts[-2]) <= _HARDLY)


def _are_neighbours_alike(sizes: np.ndarray) -> bool:
    return _correlation(sizes[:-1], sizes[1:]) > max(0.1, 3 / np.sqrt(len(sizes)))


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Spearman's, in which equal values share a rank."""
    if not (np.ptp(first) and np.ptp(second)):
        return 0.0
    ranks = [np.sort(values).searchsorted(values) for values in (first, second)]
    return float(np.corrcoef(ranks).min())


def _has_doubtful_codes(info: SourceInfo) -> bool:
    """Whether a file's labels were kept as written, as 3.10 or 00125, yet could be amounts."""
    names = info.labels.names or ()
    is_coded = info.schema.target_kind == "code" if info.schema else not info.is_matrix
    if not is_coded or info.labels.kind != "text" or info.labels.multilabel:
        return False
    numbers = [number for number in map(number_spelled, names) if number is not None]
    are_many = len(names) > _MANY_CLASSES
    return len(numbers) == len(names) and (are_many or any(number % 1 for number in numbers))


def _labels_that_count(source: RowSource) -> tuple[LabelSummary, int]:
    """The labels of the rows that have weight, and those rows' number."""
    info, labels = source.info, weighted_labels(source)
    if labels is info.labels or labels.keys is None or labels.counts is None:
        return labels, info.n_rows
    if not (is_met := labels.counts > 0).any():
        return info.labels, info.n_rows
    names = tuple(name for name, met in zip(labels.names or (), is_met, strict=False) if met)
    met = replace(labels, keys=labels.keys[is_met], counts=labels.counts[is_met], names=names)
    return met, int(labels.counts.sum())
