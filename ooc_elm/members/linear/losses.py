"""The losses, and the links that put their outputs on the scale of 0/1 class codes.

Every output is fitted against the rest on its own, so outputs can be fitted a few at a time.
"hinge" is the squared error that forgives a score beyond its code: below 0 for the other classes,
above 1 for the row's own. Like the squared error, it is least where the score is the probability.
"""

from __future__ import annotations

import numpy as np

# Hinge scores are bent into (0, 1) over about this width, so that their order is kept.
_BEND = 0.05


def to_codes(loss: str, outputs: np.ndarray) -> np.ndarray:
    """Scores that can be blended with those of ridge on class codes. `outputs` is overwritten."""
    if loss == "hinge":
        outputs /= _BEND
        above = np.logaddexp(0, outputs - 1 / _BEND)
        np.logaddexp(0, outputs, out=outputs)
        outputs -= above
        outputs *= _BEND
    elif loss == "logistic":
        np.exp(-np.logaddexp(0, -outputs), out=outputs)
    return outputs


def constant_outputs(loss: str, shares: np.ndarray) -> np.ndarray:
    """The best intercepts of a model without weights, for each output's share of the rows."""
    return np.log(shares / (1 - shares)) if loss == "logistic" else shares


def mirror(loss: str, weights: np.ndarray) -> None:
    """Fill in the first of two classes, whose problem is the second's upside down."""
    np.negative(weights[:, 1], out=weights[:, 0])
    weights[-1, 0] += loss != "logistic"


def absent_output(loss: str, n_outputs: int) -> float:
    """The intercept of a class that has had no rows. In log odds that would be infinite."""
    return -np.log(10.0 * n_outputs) if loss == "logistic" else 0.0
