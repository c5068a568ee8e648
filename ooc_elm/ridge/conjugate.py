"""Conjugate gradients for several right-hand sides at once."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np


def _dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", a, b)


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    # A class with no rows has nothing to solve, and gives 0 / 0.
    return np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 0)


def conjugate_gradients(
    apply: Callable[[np.ndarray], np.ndarray],
    solution: np.ndarray,
    residual: np.ndarray,
    goal: float,
    max_steps: int,
) -> int:
    """Improve `solution` in place until the residual's length is below `goal`; count the steps.

    `apply` multiplies by the matrix and returns a new array; `residual` is overwritten.
    """
    direction = residual.copy()
    squares = _dots(residual, residual)
    for step in range(max_steps):
        if not squares.sum() > goal**2:
            return step
        product = apply(direction)
        length = _ratio(squares, _dots(direction, product))
        product *= length
        residual -= product
        solution += np.multiply(direction, length, out=product)
        del product
        previous, squares = squares, _dots(residual, residual)
        direction *= _ratio(squares, previous)
        direction += residual
    return max_steps
