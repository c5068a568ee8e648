"""Ridge regression from the sums.

The sums are of codes z, and the nodes' outputs are H = shift + step * z. The solver gives
coefficients for [1, z] that equal the ridge solution on H, with or without an intercept.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ooc_elm.errors import DataError
from ooc_elm.head import _triangles, cholesky
from ooc_elm.head.sums import Sums
from ooc_elm.runtime.team import Team


@dataclass(eq=False)
class Coding:
    shift: np.ndarray
    step: np.ndarray
    intercept: bool


class Factor:
    """The Cholesky factor of the penalised sums, kept in their spare triangle.

    The constant comes first, so a leading block is the factor for a prefix of the nodes.
    """

    def __init__(self, sums: Sums, coding: Coding) -> None:
        self.sums, self._coding = sums, coding
        self.rows_added = 0
        # Without an intercept the features are [0, z + shift / step], that is [1, z] + this vector.
        self._uncentring = np.zeros(sums.size)
        if not coding.intercept:
            self._uncentring = np.r_[-1, coding.shift / coding.step]

    def following(self, sums: Sums) -> Factor:
        """This factor for sums that share its Gram matrix."""
        factor = Factor(sums, self._coding)
        factor.rows_added = self.rows_added
        return factor

    def factorise(self, C: float, team: Team) -> bool:
        """False if rounding in the sums outweighs the penalty."""
        gram, lower = self.sums.gram, self.sums.spare
        pull = gram[0] + self.sums.weight * self._uncentring / 2
        team.map(
            lambda rows: _triangles.mirror(
                gram, lower, pull, self._uncentring, rows.start, rows.stop
            ),
            team.split_triangle(0, len(lower)),
        )
        nodes = np.arange(1, len(lower))
        lower[nodes, nodes] += 1 / (C * self._coding.step**2)
        if not self._coding.intercept or self.sums.weight <= 0:
            lower[:, 0] = 0
            lower[0, 0] = 1
        self.rows_added = 0
        return cholesky.factorise(lower, team)

    def factorise_near(self, C: float, team: Team) -> float:
        """Factorise with C, or else with the largest C / 10**k that works, which is returned."""
        for usable in (C / 10.0**k for k in range(80)):
            if self.factorise(usable, team):
                return usable
        raise DataError("The hidden nodes' outputs are too large to solve for. Use --scale maxabs.")

    def features(self, codes: np.ndarray) -> np.ndarray:
        out = np.empty((len(codes), self.sums.size))
        out[:, 0] = 1
        out[:, 1:] = codes
        out += self._uncentring
        return out

    def add_rows(self, codes: np.ndarray, weights: np.ndarray) -> None:
        """Follow the sums through a few more rows, in O(n_hidden**2) a row."""
        rows = self.features(codes) * np.sqrt(weights)[:, None]
        _triangles.add_rows_to_factor(self.sums.spare, rows)
        self.rows_added += len(rows)

    def whitened_targets(self, team: Team) -> np.ndarray:
        """The forward half of the solve, (size, n_outputs), which serves every prefix."""
        cross = self.sums.cross.T
        right = np.asfortranarray(cross + self._uncentring[:, None] * cross[0])
        cholesky.solve(self.sums.spare, right, team)
        return right

    def whitened_rows(self, codes: np.ndarray, team: Team) -> np.ndarray:
        """Rows whose squared lengths are leverages, and whose products with the above, scores."""
        rows = self.features(codes)
        cholesky.solve(self.sums.spare, rows.T, team)
        return rows

    def coefficients(self, team: Team, whitened: np.ndarray | None = None) -> np.ndarray:
        """The weights of [1, codes]; for a prefix of the nodes if `whitened` is cut short."""
        solution = self.whitened_targets(team) if whitened is None else whitened.copy("F")
        size = len(solution)
        cholesky.solve(self.sums.spare[:size, :size], solution, team, transposed=True)
        if not self._coding.intercept:
            solution[0] = self._uncentring[1:size] @ solution[1:]
        return solution

    def response(self, disturbance: np.ndarray, team: Team) -> np.ndarray:
        """How the coefficients move when this is added to the right-hand side."""
        moved = np.asfortranarray(disturbance)
        cholesky.solve(self.sums.spare[: len(moved), : len(moved)], moved, team)
        return self.coefficients(team, moved)


def is_semidefinite(sums: Sums, tolerance: float, team: Team) -> bool:
    """Whether the sums could be sums of squares. Overwrites their spare triangle."""
    lower, zeros = sums.spare, np.zeros(sums.size)
    _triangles.mirror(sums.gram, lower, zeros, zeros, 0, sums.size)
    nodes = np.arange(1, sums.size)
    lower[nodes, nodes] += tolerance
    return cholesky.factorise(lower[1:, 1:], team)
