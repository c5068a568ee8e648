"""How a knot's embedding is made up while it is learned, so that near values learn together.

It is the sum of a line over the number's rank, of two coarse ramps that many knots share, and of
a fine one of its own. Only the sums are kept in the model.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ooc_elm.members.network.vocabulary import Profile

LINE, COARSE, FINE = range(3)
_COARSE_RAMPS = 9
# Evenly spread ranks times this have a deviation of 1.
_RANK_SPREAD = 12**0.5


@dataclass(eq=False)
class Ramps:
    """Knot k is the sum of ramps `terms[k]` times `term_weights[k]`.

    Number i has the knots and the ramps from `knot_starts[i]` and `starts[i]`.
    """

    knot_starts: np.ndarray
    starts: np.ndarray
    terms: np.ndarray
    term_weights: np.ndarray
    levels: np.ndarray

    @classmethod
    def of(cls, profile: Profile) -> Ramps:
        vocabulary = profile.vocabulary
        terms = np.zeros((len(vocabulary.knots), 4), np.int32)
        weights = np.zeros(terms.shape, np.float32)
        starts, levels = [0], []
        for number, (first, last) in enumerate(pairwise(vocabulary.knot_starts)):
            ranks, n_knots = profile.ranks[first:last], last - first
            middle = 0.5
            if number not in vocabulary.filled:  # then an absent value is where the line is 0
                middle = np.interp(0, vocabulary.knots[first:last], ranks)
            n_coarse = min(n_knots, _COARSE_RAMPS)
            has_fine = n_knots > n_coarse
            places = np.linspace(0, n_coarse - 1, n_knots)
            left = np.minimum(places.astype(int), n_coarse - 2)
            fine = (1 + n_coarse + np.arange(n_knots)) * has_fine
            terms[first:last] = starts[-1] + np.c_[0 * left, 1 + left, 2 + left, fine]
            line, right = (ranks - middle) * _RANK_SPREAD, places - left
            weights[first:last] = np.c_[line, 1 - right, right, np.full(n_knots, has_fine)]
            levels += [LINE] + [COARSE] * n_coarse + [FINE] * (n_knots * has_fine)
            starts.append(len(levels))
        bounds = np.array(starts, np.int32)
        return cls(vocabulary.knot_starts, bounds, terms, weights, np.array(levels, np.int64))

    @property
    def numbers(self) -> np.ndarray:
        """The number that each ramp belongs to."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))
