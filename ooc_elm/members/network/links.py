"""From the network's raw outputs to scores, and the ways to try for some targets."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ooc_elm.objective.losses import Loss, Squared, Tweedie
from ooc_elm.objective.targets import Targets

# With a heavy tail, a log link is tried. This power weighs large amounts less than squared error
# does, which learns faster, and still estimates the mean.
_SKEW, _NEGATIVE_SHARE, _SKEWED_LOSS = 1.0, 0.01, Tweedie(0.75)
# The head's correction leaves at least this share of a probability or of a positive amount.
_LEAST_KEPT = 0.1


@dataclass(frozen=True, eq=False)
class Link:
    """The network learns (target - shift) / scale by `loss`, from the raw outputs `start`.

    No raw output counts for more than its `ceiling`, since exp() turns a small slip into a large.
    """

    loss: Loss
    shift: np.ndarray
    scale: np.ndarray
    start: np.ndarray
    ceiling: np.ndarray

    def scaled(self, y: np.ndarray) -> np.ndarray:
        return (y - self.shift) / self.scale

    def means(self, raw: np.ndarray) -> np.ndarray:
        """On the scale of `scaled`."""
        return self.loss.mean(np.minimum(raw, self.ceiling))

    def scores(self, raw: np.ndarray) -> np.ndarray:
        return self.means(raw) * self.scale + self.shift

    def corrected(self, means: np.ndarray, corrections: np.ndarray) -> np.ndarray:
        """The scores once the head has corrected them."""
        if self.loss.link == "identity":
            return self.loss.mean(means + corrections) * self.scale + self.shift
        if self.loss.link == "log":
            return means * np.maximum(1 + corrections, _LEAST_KEPT) * self.scale
        return np.maximum(means + corrections, _LEAST_KEPT * means)


def links_to_try(
    targets: Targets, y: np.ndarray, weights: np.ndarray, largest: np.ndarray
) -> list[Link]:
    """From some random rows, with a weight for each entry, and the `largest` target of all rows."""
    loss, n_outputs = targets.loss, y.shape[1]
    zeros, ones, no_bound = np.zeros(n_outputs), np.ones(n_outputs), np.full(n_outputs, np.inf)
    weights = weights + 1e-12 * weights.mean() + 1e-300

    def mean_of(values: np.ndarray) -> np.ndarray:
        return np.average(values, axis=0, weights=weights)

    mean = mean_of(y)
    if not targets.is_regression:
        doubt = 0.5 / len(y)
        return [Link(loss, zeros, ones, loss.raw(mean.clip(doubt, 1 - doubt)), no_bound)]

    def logarithmic(loss: Loss) -> Link:
        scale = np.maximum(mean, np.where(largest > 0, largest / len(y) / 10, 1e-12))
        return Link(loss, zeros, scale, zeros, np.log(np.maximum(2 * largest / scale, 1)))

    if loss.link == "log":
        return [logarithmic(loss)]
    spread = np.sqrt(mean_of((y - mean) ** 2))
    spread = np.where(spread > 1e-12 * np.abs(mean), spread, np.maximum(np.abs(largest - mean), 1))
    shift, scale = (mean, spread) if loss.is_scale_free else (zeros, ones)
    is_quantiles = len(loss.quantiles) > 1
    start = [
        loss.constant(((y - shift) / scale)[:, columns], weights[:, columns[0]])
        for columns in ([[0]] if is_quantiles else np.arange(n_outputs)[:, None])
    ]
    plain = Link(loss, shift, scale, loss.raw(np.concatenate(start)), no_bound)
    is_skewed = np.median(mean_of(((y - mean) / spread) ** 3)) > _SKEW
    is_positive = (mean_of(np.maximum(-y, 0)) < _NEGATIVE_SHARE * mean).all()
    is_heavy = type(loss) is Squared and is_skewed and is_positive
    return [plain, logarithmic(_SKEWED_LOSS)] if is_heavy else [plain]
