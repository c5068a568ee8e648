"""Ridge regression with a kernel matrix of all rows, and its exact leave-one-out scores."""

from __future__ import annotations

import numpy as np

from ooc_elm.head import _triangles, cholesky
from ooc_elm.runtime.team import Team

_COLUMNS = 256


class DualRidge:
    """Solves (K + inverse(C W)) beta = T. Fill `kernel`'s upper triangle, then call `solve`."""

    def __init__(self, targets: np.ndarray, weights: np.ndarray, intercept: bool) -> None:
        self._targets, self._intercept = targets, intercept
        self._weights = np.maximum(weights, 1e-30)
        self._matrix = np.zeros((len(targets), len(targets) + 1), order="F")
        self.kernel = self._matrix[:, 1:]
        self._lower = self._matrix[:, :-1]

    def solve(self, C: float, team: Team) -> tuple[np.ndarray, np.ndarray] | None:
        """The coefficients of [1, K] and the leave-one-out scores; None if not definite."""
        lower, n = self._lower, len(self._lower)
        _triangles.mirror(self.kernel, lower, np.zeros(n), np.zeros(n), 0, n)
        lower[np.diag_indices(n)] += 1 / (C * self._weights)
        if not cholesky.factorise(lower, team):
            return None
        solved = np.asfortranarray(np.column_stack([np.ones(n), self._targets]))
        cholesky.solve(lower, solved, team)
        cholesky.solve(lower, solved, team, transposed=True)
        ones, beta = solved[:, 0], solved[:, 1:]
        diagonal = np.concatenate(team.map(self._inverse_diagonal, range(0, n, _COLUMNS)))
        constant = np.zeros(beta.shape[1])
        if self._intercept:
            constant = beta.sum(axis=0) / ones.sum()
            beta = beta - np.outer(ones, constant)
            diagonal -= ones**2 / ones.sum()
        left_out = self._targets - beta / np.maximum(diagonal, 1e-300)[:, None]
        return np.vstack([constant, beta]), left_out

    def _inverse_diagonal(self, start: int) -> np.ndarray:
        tail = self._lower[start:, start:]
        columns = np.eye(len(tail), min(_COLUMNS, len(tail)), order="F")
        cholesky.solve(tail, columns, Team())
        return np.einsum("ij,ij->j", columns, columns)
