"""Cholesky factors and triangular solves, in place and split among a team."""

from __future__ import annotations

import numpy as np

from ooc_elm.head.accumulate import add_products
from ooc_elm.runtime.blas import gemm, potrf, trsm
from ooc_elm.runtime.team import Team

PANEL = 256


def factorise(lower: np.ndarray, team: Team) -> bool:
    """Replace a lower triangle by its factor; False if it is not positive definite."""
    for start in range(0, len(lower), PANEL):
        if not _eliminate(lower[start:, start:], team):
            return False
    return bool(np.isfinite(lower.diagonal()).all())


def _eliminate(lower: np.ndarray, team: Team) -> bool:
    corner, panel, rest = lower[:PANEL, :PANEL], lower[PANEL:, :PANEL].T, lower[PANEL:, PANEL:].T
    if not potrf(corner):
        return False
    if len(rest):
        team.map(lambda rows: trsm(corner, panel[:, rows]), team.split(0, len(rest)))
        team.map(
            lambda part: add_products(panel, rest, part, -1), team.split_triangle(0, len(rest))
        )
    return True


def solve(lower: np.ndarray, b: np.ndarray, team: Team, transposed: bool = False) -> None:
    """Replace `b` by inverse(lower) @ b, or the same with the transpose of `lower`."""

    def substitute(columns: slice) -> None:
        # In panels, since GEMM is about twice as fast as TRSM.
        x = b[:, columns]
        starts = range(0, len(lower), PANEL)
        for start in reversed(starts) if transposed else starts:
            here, after = slice(start, start + PANEL), slice(start + PANEL, None)
            if transposed:
                gemm(lower[after, here].T, x[after], x[here], -1, 1)
            trsm(lower[here, here], x[here], transposed)
            if not transposed:
                gemm(lower[after, here], x[here], x[after], -1, 1)

    team.map(substitute, team.split(0, b.shape[1]))
