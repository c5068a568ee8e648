"""Noticing when a subtraction has left more rounding than data in the sums.

A target of 1e20 that is added and taken away again leaves an error of about 1e4 in every sum
that it touched.
"""

from __future__ import annotations

import numpy as np

from ooc_elm.head.sums import Addable
from ooc_elm.members.nodes.member import NodesMember
from ooc_elm.runtime.team import Team

# The relative difference between a row's terms as they were added and as they are subtracted.
_ROUNDING = {"float64": 4e-16, "float32": 1e-7, "int8": 4e-16}
# Rounding matters from this share of the scores' deviation, or of the Gram matrix's trace.
_TOLERATED = 0.01
# With less shrinkage than this, the rounding is of the size that training itself has.
_LEAST_SHRINKAGE = 100
# So few rows have no deviation to speak of, and the size of their scores stands for it.
_FEW_ROWS = 30


def magnitude(sums: Addable) -> float:
    return float(np.abs(sums.cross).max(initial=0))


def has_lost_digits(nodes: NodesMember, peak: float, n_rows: int) -> bool:
    """For nodes that have just been solved, whose sums of targets were once as large as `peak`."""
    assert nodes.factor
    sums, rounding = nodes.factor.sums, _ROUNDING[nodes.layer.precision]
    if rounding * sums.gross_trace > _TOLERATED * sums.trace():
        return True
    if peak <= _LEAST_SHRINKAGE * magnitude(sums) or sums.weight <= 0:
        return False
    # Both are weighted sums over the rows: of the scores' squared errors, and squared deviations.
    errors = np.random.default_rng(0).choice([-1.0, 1.0], (sums.size, 1))
    with Team() as team:
        noise = float(np.vdot(errors, nodes.factor.response(errors.copy(), team)))
    explained = float(np.vdot(nodes.coefficients, sums.cross.T))
    constant = float(sums.cross[:, 0] @ sums.cross[:, 0]) / sums.weight
    least = max(constant, sums.weight) * (1 if n_rows < _FEW_ROWS else 1e-12)
    signal = max(explained - constant, least)
    return rounding * peak * abs(noise) ** 0.5 > _TOLERATED * signal**0.5
