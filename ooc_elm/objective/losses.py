"""The losses. A link turns raw outputs into scores: amounts, or probabilities of classes.

Arrays are (n_rows, n_outputs), and a loss has a value for each of their entries. The value is
the figure that people quote: the squared error, the deviance, the log loss or the pinball loss.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ooc_elm.options import Request

_TINY = 1e-12
# exp() of more than this overflows float32 once it is squared.
_LARGEST_LOG = 40.0


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(np.minimum(-logits, 80)))


@dataclass(frozen=True)
class Loss:
    """`is_scale_free` says that shifting and scaling the target does the same to the best score.

    `metric` is what a regression's summary calls the mean of its values.
    """

    name: ClassVar[str]
    metric: ClassVar[str] = "deviance"
    link: ClassVar[str] = "identity"
    is_scale_free: ClassVar[bool] = False

    @property
    def degree(self) -> float:
        """Multiplying a target and its score by c multiplies the value by c to this power."""
        return 2

    @property
    def quantiles(self) -> tuple[float, ...]:
        """The levels that its outputs estimate; none if they are means."""
        return ()

    def refusal(self, y: np.ndarray) -> tuple[np.ndarray, str] | None:
        """If it cannot take every number: which of `y` it cannot, and what it needs."""
        return None

    def mean(self, raw: np.ndarray) -> np.ndarray:
        """The scores that raw outputs stand for."""
        return raw

    def raw(self, scores: np.ndarray) -> np.ndarray:
        """The inverse of `mean`."""
        return scores

    def value(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def gradient(self, raw: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The derivative in `raw` of a row's values, added up."""
        raise NotImplementedError

    def curvature(self, raw: np.ndarray, y: np.ndarray) -> np.ndarray | None:
        """The second derivative in each raw output, or None if the loss has corners."""
        return None

    def constant(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The best scores, one an output, of a model that sees no features."""
        return np.average(y, axis=0, weights=weights)


@dataclass(frozen=True)
class Squared(Loss):
    name: ClassVar[str] = "squared"
    metric: ClassVar[str] = "rmse"
    is_scale_free: ClassVar[bool] = True

    def value(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.square(scores - y)

    def gradient(self, raw: np.ndarray, y: np.ndarray) -> np.ndarray:
        return 2 * (raw - y)

    def curvature(self, raw: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.full_like(raw, 2)


@dataclass(frozen=True)
class Softmax(Loss):
    """The log loss of one class a row."""

    name: ClassVar[str] = "softmax"
    link: ClassVar[str] = "softmax"

    def mean(self, raw: np.ndarray) -> np.ndarray:
        odds = np.exp(raw - raw.max(axis=-1, keepdims=True))
        odds /= odds.sum(axis=-1, keepdims=True)
        return odds

    def raw(self, scores: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(scores, _TINY))

    def value(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        return -y * self.raw(scores)

    def gradient(self, raw: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self.mean(raw) - y

    def curvature(self, raw: np.ndarray, y: np.ndarray) -> np.ndarray:
        scores = self.mean(raw)
        return scores * (1 - scores)


@dataclass(frozen=True)
class Logistic(Softmax):
    """The log loss of each label of a set, on its own."""

    name: ClassVar[str] = "logistic"
    link: ClassVar[str] = "logit"

    def mean(self, raw: np.ndarray) -> np.ndarray:
        return sigmoid(raw)

    def raw(self, scores: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(scores, _TINY) / np.maximum(1 - scores, _TINY))

    def value(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        return -np.log(np.maximum(np.where(y > 0, scores, 1 - scores), _TINY))


@dataclass(frozen=True)
class Tweedie(Loss):
    """The deviance, with a log link. A power of 1 is Poisson's, and one of 2 is gamma's."""

    name: ClassVar[str] = "tweedie"
    link: ClassVar[str] = "log"
    power: float = 1.5

    @property
    def degree(self) -> float:
        return 2 - self.power

    def refusal(self, y: np.ndarray) -> tuple[np.ndarray, str]:
        if self.power < 2:
            return y < 0, "a count or an amount cannot be negative. Mend it, or use --loss squared"
        return y <= 0, "the gamma loss needs amounts above 0. With zeros, use --loss tweedie"

    def mean(self, raw: np.ndarray) -> np.ndarray:
        return np.exp(np.clip(raw, -_LARGEST_LOG, _LARGEST_LOG))

    def raw(self, scores: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(scores, _TINY))

    def value(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        p, mean = self.power, np.maximum(scores, _TINY)
        if p == 1:
            return 2 * (y * np.log(np.where(y > 0, y / mean, 1)) - y + mean)
        if p == 2:
            return 2 * (np.log(mean / y) + y / mean - 1)
        own = y ** (2 - p) / ((1 - p) * (2 - p))
        return 2 * (own - y * mean ** (1 - p) / (1 - p) + mean ** (2 - p) / (2 - p))

    def gradient(self, raw: np.ndarray, y: np.ndarray) -> np.ndarray:
        mean = self.mean(raw)
        return 2 * (mean - y) * mean ** (1 - self.power)

    def curvature(self, raw: np.ndarray, y: np.ndarray) -> np.ndarray:
        p, mean = self.power, self.mean(raw)
        return 2 * ((2 - p) * mean + (p - 1) * y) * mean ** (1 - p)


@dataclass(frozen=True)
class Pinball(Loss):
    """One output for each of the rising `levels`, all of one target. Outputs never cross."""

    name: ClassVar[str] = "quantile"
    metric: ClassVar[str] = "pinball"
    is_scale_free: ClassVar[bool] = True
    levels: tuple[float, ...] = (0.5,)

    def __post_init__(self) -> None:
        object.__setattr__(self, "levels", tuple(self.levels))  # a file has a list

    @property
    def degree(self) -> float:
        return 1

    @property
    def quantiles(self) -> tuple[float, ...]:
        return self.levels

    def mean(self, raw: np.ndarray) -> np.ndarray:
        return np.sort(raw, axis=-1) if len(self.levels) > 1 else raw

    def value(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        return (scores - y) * self.gradient(scores, y)

    def gradient(self, raw: np.ndarray, y: np.ndarray) -> np.ndarray:
        return (y < raw) - np.asarray(self.levels, raw.dtype)

    def constant(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        columns, levels = np.broadcast_arrays(np.arange(y.shape[1]), self.levels)
        pairs = zip(columns, levels, strict=True)
        return np.array([weighted_quantile(y[:, column], weights, q) for column, q in pairs])


# The records that a model file may name, and the loss that each value of --loss stands for.
LOSSES: list[type[Loss]] = [Squared, Tweedie, Pinball]
NAMED_LOSSES: dict[str, Callable[[Request], Loss]] = {
    "squared": lambda request: Squared(),
    "absolute": lambda request: Pinball((0.5,)),
    "poisson": lambda request: Tweedie(1.0),
    "gamma": lambda request: Tweedie(2.0),
    "tweedie": lambda request: Tweedie(request.tweedie_power or Tweedie.power),
    "quantile": lambda request: Pinball(request.quantile or Pinball.levels),
}


def weighted_quantile(values: np.ndarray, weights: np.ndarray, level: float) -> float:
    order = np.argsort(values)
    place = weights[order].cumsum().searchsorted(weights.sum() * level)
    return float(values[order[min(place, len(order) - 1)]])
