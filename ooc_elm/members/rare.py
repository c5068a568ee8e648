"""A detector for rare classes, which the blend may miss however clearly they stand apart.

Members are tuned and blended for the error over all rows, in which fifteen of 30,000 count for
nothing. So each rare class gets a small logistic model of its own, fitted on a sample that has
nearly all of its rows. Where that gives the class a probability p, it takes p of the row's scores.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ooc_elm.data.block import Block, mixed
from ooc_elm.hidden.bags import Bag
from ooc_elm.hidden.graph import scaled
from ooc_elm.hidden.rows import FeatureTable, Rows, slices
from ooc_elm.hidden.scaling import Scaling
from ooc_elm.members.problem import Problem
from ooc_elm.objective.losses import sigmoid
from ooc_elm.runtime.thread_limits import serial_libraries

# A class is told by its most telling features among the commonest.
_CANDIDATES, _TELLING = 128, 12
_MOST_CLASSES, _FEWEST_ROWS, _FOLDS = 8, 5, 3
_PENALTY, _SQUARES_PENALTY, _MOST_STEPS = 0.5, 0.01, 30
# A class is compact in a feature if it has less than this share of the others' variance.
_COMPACT_SHARE = 0.1
_SLICE_ROWS = 1024


@dataclass(frozen=True, eq=False)
class Detector:
    """The logits of the classes in `columns` are [z, z * z, 1] @ `weights`.

    z is a row's `features` after `scaling`. Later changes to the model leave it as it is.
    """

    scaling: Scaling
    features: np.ndarray
    weights: np.ndarray
    columns: np.ndarray

    @cached_property
    def _table(self) -> FeatureTable:
        return FeatureTable(self.features)

    def applied(self, block: Block, scores: np.ndarray) -> np.ndarray:
        points = _points(block, self.scaling, self._table)
        return _mixed_in(scores, self.columns, sigmoid(_terms(points) @ self.weights))

    def traced(self, rows: Bag, scores: Any, n_classes: int) -> Any:
        """`applied` in an ONNX graph."""
        points = scaled(self.scaling, rows).dense(self.features)
        terms = np.concatenate([points, points * points], axis=1)
        chances = sigmoid(terms @ self.weights[:-1] + self.weights[-1])
        chances /= np.maximum(chances.sum(axis=1, keepdims=True), 1)
        lifts = chances @ (self.columns[:, None] == np.arange(n_classes))
        return scores * (1 - chances.sum(axis=1, keepdims=True)) + lifts

    def for_columns(self, old_columns: np.ndarray) -> Detector | None:
        """The same for other classes, given their former columns."""
        kept, columns = np.nonzero(self.columns[:, None] == old_columns)
        return replace(self, weights=self.weights[:, kept], columns=columns) if len(kept) else None


@serial_libraries()
def fit_detector(problem: Problem, scores: np.ndarray) -> tuple[Detector | None, np.ndarray]:
    """For the rare classes that it finds better than the blend does, with the held-out scores."""
    draw, held, criterion, request = problem.draw, problem.held, problem.criterion, problem.request
    is_auto = request.method in (None, "network") and not request.plain
    keys = draw.strata.rare_keys[draw.strata.rare_counts >= _FEWEST_ROWS]
    if not (len(keys) and (is_auto if request.detect_rare is None else request.detect_rare)):
        return None, scores
    statistics, pool = draw.statistics, draw.statistics_rows
    if statistics.is_sparse and not problem.source.info.columns:
        return None, scores  # the linear member is such a model already
    if held.scheme == "hold-out":
        pool = Block.concatenate([pool, held.block])
    encoded, scaling = problem.targets.encode(pool), statistics.scaling_for_nodes("standard")
    weights = encoded.weights * draw.strata.factors(pool)
    commonest = statistics.features[np.argsort(-statistics.counts, kind="stable")[:_CANDIDATES]]
    points, held_points = (_points(b, scaling, FeatureTable(commonest)) for b in (pool, held.block))
    folds, held_folds = (mixed(b.feature_hashes()) % np.uint64(_FOLDS) for b in (pool, held.block))

    def held_error(scores: np.ndarray) -> float:
        return float(criterion.weights @ (scores.argmax(axis=1) != criterion.truth.argmax(axis=1)))

    columns = problem.targets.columns(keys)
    truth = criterion.truth[:, columns]
    # A few held-out rows that were all found prove little.
    recalls = (truth * (scores.argmax(axis=1)[:, None] == columns)).sum(0) / (truth.sum(0) + 2)
    found = {}
    for at in np.argsort(recalls, kind="stable")[:_MOST_CLASSES]:
        is_own = encoded.columns == columns[at]
        chances, held_chances = np.zeros(pool.n_rows), np.zeros((held.block.n_rows, 1))
        for fold in range(_FOLDS):
            telling, fitted = _fit(points, is_own, weights * (folds != fold))
            for out, rows, own in (
                (chances, points, folds),
                (held_chances[:, 0], held_points, held_folds),
            ):
                out[own == fold] = sigmoid(_terms(rows[np.ix_(own == fold, telling)]) @ fitted)
        hits, false_alarms = (weights @ ((chances > 0.5) & side) for side in (is_own, ~is_own))
        after = _mixed_in(scores, columns[[at]], held_chances)
        is_harmless = held_error(after) < held_error(scores) + 2.5 * criterion.weights.mean()
        if is_harmless and hits > max(false_alarms, recalls[at] * (weights @ is_own)):
            found[columns[at]], scores = _fit(points, is_own, weights), after
    if not found:
        return None, scores
    used = np.unique(np.concatenate([telling for telling, _ in found.values()]))
    matrix = np.zeros((2 * len(used) + 1, len(found)))
    for number, (telling, fitted) in enumerate(found.values()):
        places = used.searchsorted(telling)
        matrix[np.r_[places, len(used) + places, -1], number] = fitted
    return Detector(scaling, commonest[used], matrix, np.array(list(found))), scores


def _fit(points: np.ndarray, is_own: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """The telling features, and the weights of their terms, by Newton's method."""
    own, others = weights * is_own, weights * ~is_own
    if not (own.any() and others.any()):
        return np.zeros(0, np.int64), np.array([-30.0])
    # Every sampled row counts about once, and the intercept restores the class's true share.
    own_weight, other_weight = own[own > 0].mean(), others[others > 0].mean()
    counts = own / own_weight + others / other_weight
    shares = np.array([own / own.sum(), others / others.sum()], points.dtype)
    means = shares @ points
    variances = np.einsum("ki,ij,ij->kj", shares, points, points) - means**2
    # A class lies to one side of the others, or is compact; only then may squares close it in.
    is_compact = variances[0] < _COMPACT_SHARE * variances[1]
    merits = (means[0] - means[1]) ** 2 + is_compact * variances[1]
    telling = np.argsort(-merits, kind="stable")[:_TELLING]
    terms, size = _terms(points[:, telling]), len(telling)
    penalties = np.r_[[_PENALTY] * size, np.where(is_compact[telling], _SQUARES_PENALTY, 1e9), 1e-6]
    fitted = np.r_[np.zeros(2 * size), np.log((counts @ is_own) / (counts @ ~is_own))]
    for _ in range(_MOST_STEPS):
        chances = sigmoid(terms @ fitted)
        curvature = terms.T @ (terms * (counts * chances * (1 - chances))[:, None])
        gradient = terms.T @ (counts * (chances - is_own)) + penalties * fitted
        step = np.linalg.solve(curvature + np.diag(penalties), gradient)
        # No row of the class may move far at once, or Newton's method would overshoot.
        reach = np.abs(terms[own > 0] @ step).max()
        fitted -= step / max(1, reach / 3)
        if reach < 0.01:
            break
    fitted[-1] += np.log(own_weight / other_weight)
    return telling, fitted


def _points(block: Block, scaling: Scaling, table: FeatureTable) -> np.ndarray:
    points = np.empty((block.n_rows, len(table)), np.float32)
    for start, stop in slices(block, _SLICE_ROWS):
        rows = scaling.apply(Rows.of(block, start, stop))
        points[start:stop] = rows.densified(table.slots(rows.indices), len(table), np.float32)
    return points


def _terms(points: np.ndarray) -> np.ndarray:
    return np.c_[points, points * points, np.ones(len(points))]


def _mixed_in(scores: np.ndarray, columns: np.ndarray, chances: np.ndarray) -> np.ndarray:
    chances = chances / np.maximum(chances.sum(axis=1, keepdims=True), 1)
    scores = scores * (1 - chances.sum(axis=1, keepdims=True))
    scores[:, columns] += chances
    return scores
