"""What a narrower precision does to a layer's outputs, and when that matters."""

from __future__ import annotations

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.hidden.layer import Layer
from ooc_elm.runtime.team import Team

_COMPARED_ROWS = 96
# Rounding may cause this share of the squared held-out error before a precision counts as worse.
TOLERATED_NOISE = {"float64": np.inf, "float32": 0.002, "int8": 0.02}
# Beyond this share of the nodes' deviation, float32 has lost the inputs' digits.
TOLERATED_FLOAT32_ERROR = 1e-3
_NARROW_TO_WIDE = ["int8", "float32", "float64"]


def wider_than(precision: str) -> list[str]:
    return _NARROW_TO_WIDE[_NARROW_TO_WIDE.index(precision) + 1 :]


def in_precision(layer: Layer, precision: str, sample: Block) -> tuple[Layer, np.ndarray, float]:
    """A float64 layer in another precision, each code's error, and its share of their deviation."""
    if precision == "float64":
        return layer, np.zeros(layer.n_hidden), 0.0
    rows, narrow = sample.slice(0, _COMPARED_ROWS), layer.with_precision(precision)
    with Team() as team, np.errstate(all="ignore"):
        exact = layer.outputs(layer.codes(rows, team))
        errors = narrow.outputs(narrow.codes(rows, team))
        errors -= exact
        squares = np.einsum("ij,ij->j", errors, errors) / rows.n_rows
        share = np.sqrt(squares.sum() / max(exact.var(axis=0).sum(), 1e-300))
    return narrow, np.sqrt(squares) / narrow.coding[1], float(np.nan_to_num(share, nan=np.inf))
