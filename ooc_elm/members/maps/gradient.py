"""How a small kernel model's error on unseen rows changes when the points move."""

from __future__ import annotations

import numpy as np

from ooc_elm.hidden import _distances
from ooc_elm.runtime.blas import gemm, potrf, syrk, trsm


def point_gradient(
    points: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    n_fitted: int,
    n_centres: int,
    width: float,
    penalty: float,
) -> tuple[float, np.ndarray]:
    """Half the weighted squared error on the rows after `n_fitted`, and its gradient in `points`.

    The model is ridge with an intercept on Laplace kernels around the first `n_centres` points.
    Their width is `width` times the points' root mean square distance from their mean, so the
    error does not depend on the points' overall size.
    """
    centred = (points - points.mean(axis=0)).astype(np.float32)
    squares = float(np.einsum("ij,ij->", centred, centred, dtype=np.float64))
    if not squares > 0:
        return 0.0, np.zeros_like(points)
    rate, centres = 1 / (width * (squares / len(points)) ** 0.5), centred[:n_centres]
    outputs, slopes = np.empty((2, len(points), n_centres), np.float32)
    _distances.kernel(centred, centres, rate, True, outputs, slopes)

    fitted, judged = slice(n_fitted), slice(n_fitted, None)
    weights = weights.astype(np.float32)[:, None]
    shares = weights[fitted] / weights[fitted].sum()
    outputs -= _product(shares.T, outputs[fitted])
    targets = (targets - shares.T @ targets[fitted]).astype(np.float32)
    is_even = weights.min() == weights.max() == 1
    gram = np.zeros((n_centres, n_centres), np.float32)
    syrk(outputs[fitted] if is_even else outputs[fitted] * np.sqrt(weights[fitted]), gram)
    factor = gram.T.astype(np.float64) + penalty * np.eye(n_centres)
    if not potrf(factor):
        return 0.0, np.zeros_like(points)

    def solve(rows: slice, right: np.ndarray) -> np.ndarray:
        solution = _product(outputs[rows].T, right[rows]).astype(np.float64)
        trsm(factor, solution)
        trsm(factor, solution, True)
        return solution.astype(np.float32)

    beta = solve(fitted, weights * targets)
    errors = _product(outputs, beta) - targets
    pulls = weights * errors
    adjoint = solve(judged, pulls)
    # The gradient in the kernel's values is left @ [beta, adjoint].T.
    left = np.hstack([pulls, -pulls])
    left[judged, len(beta.T) :] = 0
    left[fitted, : len(beta.T)] = -weights[fitted] * _product(outputs[fitted], adjoint)
    left[fitted] -= shares * left.sum(axis=0)  # through the intercept
    gemm(left, np.hstack([beta, adjoint]).T, outputs, -rate)
    outputs *= slopes

    # A column of ones gives the sums of each row and column in the same products.
    extended = np.hstack([centred, np.ones((len(centred), 1), np.float32)])
    by_point, by_centre = _product(outputs, extended[:n_centres]), _product(outputs.T, extended)
    gradient = by_point[:, -1:] * centred - by_point[:, :-1]
    gradient[:n_centres] += by_centre[:, -1:] * centres - by_centre[:, :-1]
    gradient -= centred * np.float32(np.einsum("ij,ij->", gradient, centred) / squares)
    return float((pulls[judged] * errors[judged]).sum()) / 2, gradient.astype(np.float64)


def _product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    out = np.empty((len(a), b.shape[1]), np.float32)
    gemm(a, b, out)
    return out
