"""Probabilities from scores, by maximum likelihood on held-out rows.

Least-squares scores crowd around 0 and 1, so one temperature leaves close calls too timid and
clear ones too bold. For classes the logits are a * asinh(b * (score - c - d * top score)), which
rises with the score, so the likeliest class is the predicted one. Label sets get Platt's sigmoid.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

# (log a, log b, c, d) for classes and (slope, bias) for label sets, where the rows say nothing.
CLASS_PRIOR = (1.0, 1.0, 0.3, 0.0)
LABEL_PRIOR = (4.0, -2.0)
_PRIOR_WEIGHT = 0.5
_MAX_STEPS = 30

# The loss at some parameters, with its gradient and expected curvature.
_Objective = Callable[[np.ndarray], tuple[float, np.ndarray, np.ndarray]]


def class_probabilities(link: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return _softmax(np.exp(link[0]) * np.arcsinh(_stretched(link, scores)))


def label_probabilities(link: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-(link[0] * scores + link[1]).clip(-700, 700)))


def fit_classes(scores: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> np.ndarray:
    # One imagined row of doubt keeps the fit finite when no held-out row is wrong.
    doubt = 1 / (len(scores) + 2)
    goal = (1 - doubt) * truth + doubt / truth.shape[1]
    weights, top = weights * truth.any(axis=1), scores.max(axis=1, keepdims=True)

    def objective(link: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        a, b, u = np.exp(link[0]), np.exp(link[1]), _stretched(link, scores)
        logits, slope = a * np.arcsinh(u), a / np.hypot(1, u)
        p = _softmax(logits)
        jacobian = [logits, slope * u, -b * slope, -b * slope * top]
        for column in jacobian:
            column -= np.einsum("ij,ij->i", p, column)[:, None]
        loss = -weights @ np.einsum("ij,ij->i", goal, np.log(p + 1e-300))
        return loss, *_derivatives(jacobian, (p - goal) * weights[:, None], p * weights[:, None])

    return _minimise(objective, np.array(CLASS_PRIOR))


def fit_labels(scores: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> np.ndarray:
    # A leave-one-out score can be wild, and one such row would flatten all probabilities.
    scores, doubt = scores.clip(-2, 3), 1 / (scores.size + 2)
    goal, weights = truth * (1 - 2 * doubt) + doubt, weights[:, None]

    def objective(link: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        p = label_probabilities(link, scores).clip(1e-15, 1 - 1e-15)
        loss = -(weights * (goal * np.log(p) + (1 - goal) * np.log1p(-p))).sum()
        jacobian = [scores, np.ones_like(scores)]
        return loss, *_derivatives(jacobian, weights * (p - goal), weights * p * (1 - p))

    return np.maximum(_minimise(objective, np.array(LABEL_PRIOR)), [0.1, -np.inf])


def _stretched(link: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return np.exp(link[1]) * (scores - (link[2] + link[3] * scores.max(axis=1, keepdims=True)))


def _softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def _derivatives(
    jacobian: list[np.ndarray], errors: np.ndarray, curvatures: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    gradient = [np.vdot(column, errors) for column in jacobian]
    weighted = (column * curvatures for column in jacobian)
    return np.array(gradient), np.array([[np.vdot(a, b) for b in jacobian] for a in weighted])


def _minimise(objective: _Objective, prior: np.ndarray) -> np.ndarray:
    """Levenberg-Marquardt steps, with a weak pull towards `prior`."""

    def penalised(point: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        with np.errstate(all="ignore"):
            loss, gradient, curvature = objective(point)
        pull = _PRIOR_WEIGHT * (point - prior)
        return loss + pull @ (point - prior) / 2, gradient + pull, curvature

    point, damping = prior, 0.01
    loss, gradient, curvature = penalised(point)
    for _ in range(_MAX_STEPS if np.isfinite(curvature).all() else 0):
        stiffness = np.diag(_PRIOR_WEIGHT + damping * curvature.diagonal())
        step = np.linalg.solve(curvature + stiffness, gradient)
        moved = point - step / max(1, np.abs(step).max() / 2)
        trial = penalised(moved)
        if not trial[0] <= loss:
            damping *= 10
            continue
        gain, point, damping = loss - trial[0], moved, damping / 10
        loss, gradient, curvature = trial
        if gain < 0.01:
            break
    return point
