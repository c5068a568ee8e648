"""The warnings that keep a bad model from coming silently."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ooc_elm.data.block import NO_QID
from ooc_elm.members.problem import Problem
from ooc_elm.model.fitting.amounts import wild_warnings
from ooc_elm.objective.criterion import Criterion
from ooc_elm.objective.decision import Decision
from ooc_elm.objective.metrics import LOWER_IS_BETTER

# Scores that follow the targets by fewer standard errors may do so by luck. The best of several
# settings is judged, so this is more than the usual two.
_LEAST_EVIDENCE = 3
_FEWEST_ROWS, _FEWEST_RARE_ROWS, _FEWEST_GROUPS = 100, 10, 10
# Among many classes, some are missed on a few held-out rows by chance.
_CLASSES_FOR_A_ROW, _MOST_MISSED_ROWS = 10, 12
# Small classes are missed by more than chance if those with so many rows make up this share.
_SMALL_CLASS_ROWS, _MISSED_SHARE = 3, 0.05
_NAMED_CLASSES = 5


def warnings_about(
    problem: Problem,
    criterion: Criterion,
    scores: np.ndarray,
    decision: Decision,
    summary: dict[str, Any],
) -> list[str]:
    """`scores` are those of the held-out rows, and `summary` has their metrics."""
    is_classification = criterion.targets.task == "classification"
    if is_classification and problem.targets.n_outputs < 2:
        return []
    is_related = evidence(scores, criterion.goals, criterion.weights) > _LEAST_EVIDENCE
    found = [*_no_better(criterion, summary, is_related), *_too_few(problem, criterion)]
    if is_classification:
        found += _never_predicted(problem, criterion, decision.chosen(scores), is_related)
    return found + wild_warnings(problem.targets.amounts, problem.source.info.name)


def evidence(scores: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> float:
    """The covariance of scores and targets, in deviations of what unrelated scores would give."""
    shares = weights / weights.sum()
    scores, truth = scores - shares @ scores, truth - shares @ truth
    scores, truth = (part / (np.abs(part).max() or 1) for part in (scores, truth))
    truth *= shares[:, None]
    covariance = np.vdot(scores, truth)
    scores *= np.sqrt(shares)[:, None]
    if scores.shape[1] < len(scores):
        variance = np.vdot(scores.T @ scores, truth.T @ truth)
    else:
        variance = np.sum((scores @ truth.T) ** 2)
    return float(covariance / np.sqrt(variance)) if variance > 0 else 0.0


def _no_better(criterion: Criterion, summary: dict[str, Any], is_related: bool) -> Iterator[str]:
    metric = "auc" if criterion.is_lopsided and criterion.metric == "accuracy" else criterion.metric
    ours, theirs = summary[metric], summary["constant"].get(metric)
    if ours is None or theirs is None or not np.ptp(criterion.goals, axis=0).any():
        return
    is_ahead = ours < theirs if metric in LOWER_IS_BETTER else ours > theirs
    if is_ahead and is_related:
        return
    advice = "Check that the labels belong to these rows, and that the features bear on them."
    if is_related:
        advice = "Its scores do follow the labels, so other settings or another --metric may help."
    yield (
        f"The model is no better than a constant: on held-out rows its {metric} is {ours:.4g} "
        f"and the constant's {theirs:.4g}{', a lead that may be luck' * is_ahead}. {advice}"
    )


def _never_predicted(
    problem: Problem, criterion: Criterion, chosen: np.ndarray, is_related: bool
) -> Iterator[str]:
    n_classes, names = problem.targets.n_outputs, problem.targets.names
    least = min(1 + n_classes // _CLASSES_FOR_A_ROW, _MOST_MISSED_ROWS)
    sizes = (criterion.weights > 0) @ criterion.truth
    missed_rows = sizes * (np.bincount(chosen, minlength=n_classes) == 0)
    if missed_rows[missed_rows >= _SMALL_CLASS_ROWS].sum() > _MISSED_SHARE * sizes.sum():
        least = min(least, _SMALL_CLASS_ROWS)
    missed = np.flatnonzero(missed_rows >= least)
    if not len(missed):
        return
    listed = ", ".join(repr(names[k]) for k in missed[:_NAMED_CLASSES])
    if len(missed) > _NAMED_CLASSES:
        listed += f" and {len(missed) - _NAMED_CLASSES:,} more"
    text = (
        f"The model never predicts the class{'es' * (len(missed) > 1)} {listed} on held-out rows."
    )
    if is_related:
        cut = "--metric f1, --metric balanced_accuracy or " * (n_classes == 2)
        text += f" Rank rows by predict --proba, or train with {cut}--class-weight balanced."
    yield text


def _too_few(problem: Problem, criterion: Criterion) -> Iterator[str]:
    block, counted = problem.held.block, criterion.weights > 0
    n_rows = int(counted.sum())
    by_class = counted @ criterion.truth
    n_lesser = int(by_class.sum() - by_class.max())
    groups = np.unique(block.qid) if block.qid is not None else np.array([NO_QID])
    if n_rows < _FEWEST_ROWS:
        few = f"{n_rows} held-out row{'s' * (n_rows != 1)}"
    elif criterion.targets.task == "classification" and n_lesser < _FEWEST_RARE_ROWS:
        few = f"{n_lesser} held-out row{'s' * (n_lesser != 1)} outside the commonest class"
    elif problem.held.split == "groups" and NO_QID not in groups and len(groups) < _FEWEST_GROUPS:
        few = f"{len(groups)} held-out group{'s' * (len(groups) != 1)}"
    else:
        return
    yield (
        f"The model was chosen on too few rows: {few}. Its settings, probabilities and held-out "
        "score are uncertain. Give more rows, or check it on others with evaluate."
    )
