"""Probabilities from scores, by maximum likelihood on held-out rows.

Least-squares scores crowd around 0 and 1, so one temperature leaves close calls too timid and
clear ones too bold. For classes the logits are a * asinh(b * (score - c - d * top score)), which
rises with the score, so the likeliest class is the predicted one. Label sets get Platt's sigmoid.

Least squares seldom lifts a rare class's score to a half. So where one of two classes is rare, a
fifth parameter is the lead of the second class's score at which both are equally likely.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ooc_elm.objective.losses import sigmoid

# (log a, log b, c, d) for classes and (slope, bias) for label sets, where the rows say nothing.
CLASS_PRIOR = (1.0, 1.0, 0.3, 0.0)
LABEL_PRIOR = (4.0, -2.0)
_PRIOR_WEIGHT = 0.5
_LEAD = np.array([0.5, -0.5])
_MOST_STEPS, _NUDGE, _LEAST_GAIN = 40, 1e-5, 1e-4
# So many scores, or so many rows, settle four parameters.
_FITTED_SCORES, _FITTED_ROWS = 150_000, 20_000

# The loss at some parameters, with its gradient.
_Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]


def class_probabilities(link: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return _softmax(np.exp(link[0]) * np.arcsinh(_stretched(link, _levelled(link, scores))))


def label_probabilities(link: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return sigmoid(link[0] * scores + link[1])


def unshifted(probabilities: np.ndarray, class_weights: np.ndarray) -> np.ndarray:
    """Undo class weights, which multiply each class's odds. A class of weight 0 stays at 0."""
    odds = probabilities / np.where(class_weights > 0, class_weights, np.inf)
    return odds / odds.sum(axis=1, keepdims=True).clip(1e-300)


def fit_classes(
    scores: np.ndarray, truth: np.ndarray, weights: np.ndarray, with_lead: bool = False
) -> np.ndarray:
    step = 1 + max(scores.size // _FITTED_SCORES, len(scores) // _FITTED_ROWS)
    # By columns, since NumPy is slow to reduce many short rows.
    scores, truth = np.asfortranarray(scores[::step]), np.asfortranarray(truth[::step])
    weights = weights[::step]
    # One imagined row of doubt keeps the fit finite when no held-out row is wrong.
    doubt = 1 / (len(scores) + 2)
    goal = (1 - doubt) * truth + doubt / truth.shape[1]
    weights = weights * truth.any(axis=1)

    def objective(link: np.ndarray) -> tuple[float, np.ndarray]:
        level = _levelled(link, scores)
        a, b, u = np.exp(link[0]), np.exp(link[1]), _stretched(link, level)
        logits = a * np.arcsinh(u)
        p = _softmax(logits)
        loss = -weights @ np.einsum("ij,ij->i", goal, np.log(p + 1e-300))
        by_logit = (p - goal) * weights[:, None]
        by_u = by_logit * a / np.sqrt(1 + u * u)
        by_shift = -b * by_u.sum(axis=1)
        gradient = [(by_logit * logits).sum(), (by_u * u).sum(), by_shift.sum()]
        gradient.append(by_shift @ level.max(axis=1))
        if with_lead:
            by_top = link[3] * by_shift @ _LEAD[level.argmax(axis=1)]
            gradient.append(b * (by_u @ _LEAD).sum() + by_top)
        return loss, np.array(gradient)

    return _minimise(objective, np.array([*CLASS_PRIOR, *[0.0] * with_lead]))


def fit_labels(scores: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> np.ndarray:
    # A leave-one-out score can be wild, and one such row would flatten all probabilities.
    scores, doubt = scores.clip(-2, 3), 1 / (scores.size + 2)
    goal, weights = truth * (1 - 2 * doubt) + doubt, weights[:, None]

    def objective(link: np.ndarray) -> tuple[float, np.ndarray]:
        p = label_probabilities(link, scores).clip(1e-15, 1 - 1e-15)
        loss = -(weights * (goal * np.log(p) + (1 - goal) * np.log1p(-p))).sum()
        errors = weights * (p - goal)
        return loss, np.array([np.vdot(errors, scores), errors.sum()])

    return np.maximum(_minimise(objective, np.array(LABEL_PRIOR)), [0.1, -np.inf])


def _levelled(link: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return scores + link[4] * _LEAD if len(link) > len(CLASS_PRIOR) else scores


def _stretched(link: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return np.exp(link[1]) * (scores - (link[2] + link[3] * scores.max(axis=1, keepdims=True)))


def _softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def _minimise(objective: _Objective, prior: np.ndarray) -> np.ndarray:
    """The best parameters, with a weak pull towards `prior`, by Newton's method.

    Importing scipy.optimize would take 35 MB of the budget and a third of a second.
    """

    def penalised(point: np.ndarray) -> tuple[float, np.ndarray]:
        with np.errstate(all="ignore"):
            loss, gradient = objective(point)
        gap = point - prior
        if not np.isfinite([loss, *gradient]).all():
            return np.inf, gap
        return loss + _PRIOR_WEIGHT * gap @ gap / 2, gradient + _PRIOR_WEIGHT * gap

    point, (loss, gradient) = prior, penalised(prior)
    for _ in range(_MOST_STEPS):
        rows = [penalised(point + nudge)[1] - gradient for nudge in _NUDGE * np.eye(len(prior))]
        curvatures, axes = np.linalg.eigh((np.array(rows) + np.transpose(rows)) / (2 * _NUDGE))
        # The loss is not convex, so each axis is taken to bend upwards.
        step = -axes @ (gradient @ axes / np.maximum(np.abs(curvatures), _PRIOR_WEIGHT))
        step /= max(1, np.abs(step).max())
        while -gradient @ step > _LEAST_GAIN and (tried := penalised(point + step))[0] >= loss:
            step /= 2
        if not -gradient @ step > _LEAST_GAIN:
            break
        point, (loss, gradient) = point + step, tried
    return point
