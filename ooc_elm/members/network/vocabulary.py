"""A row as a weighted bag of tokens.

A number is shared between its two nearest knots, which are quantiles of its column. A whole number
that repeats is also a code, with a token for each value. Any other feature is one token, weighted
by its value. What training never saw has no token, and so adds nothing.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ooc_elm.hidden.rows import Csr, FeatureTable, Rows, count_distinct
from ooc_elm.members.network import _tokens

# A scaled value counts for at most this, so that a wild one cannot swamp the row.
LARGEST_WEIGHT = 6.0
MOST_KNOTS, ALL_KNOTS, _MOST_NUMBERS = 65, 1536, 2048
# More columns of whole numbers are measurements, such as pixels. Those of most values are kept.
_MOST_CODED = 32
# A feature in fewer of the rows is too rare for knots. One in more counts as 0 where it is absent.
_NUMBER_SHARE, _FILLED_SHARE = 0.02, 0.3


@dataclass(eq=False)
class Vocabulary:
    """Tokens are numbered knots first, and then by the place of their key.

    Attributes
    ----------
    numbers
        The features that are numbers, rising. Number i has `knots[knot_starts[i]:][:...]`.
    filled, is_coded
        The places of the numbers whose 0 has tokens too, and whether each number has codes.
    keys, scales
        The features and codes that have a token, and unless it is empty, each one's factor.
    """

    numbers: np.ndarray
    knot_starts: np.ndarray
    knots: np.ndarray
    filled: np.ndarray
    is_coded: np.ndarray
    keys: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    scales: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))

    @cached_property
    def tables(self) -> tuple[FeatureTable, FeatureTable]:
        return FeatureTable(self.numbers), FeatureTable(self.keys)

    def tokens(self, rows: Csr) -> Rows:
        indptr, keys, weights, is_knot = self._items(rows)
        tokens = self.tables[1].slots(keys)
        n_knots = len(self.knots)
        count = _tokens.resolve(
            indptr, keys, weights, is_knot, tokens, n_knots, self.scales, LARGEST_WEIGHT
        )
        return Rows(indptr, tokens[:count], weights[:count])

    def keys_in(self, rows: Csr) -> np.ndarray:
        """The keys that these rows would have tokens for, with repeats."""
        _, keys, _, is_knot = self._items(rows)
        return keys[is_knot == 0]

    def number_of(self, keys: np.ndarray) -> np.ndarray:
        """The place of each code's number, and -1 for the keys of features."""
        places = (keys - _tokens.FIRST_CODE) // _tokens.CODE_SPAN
        return np.where((places >= 0) & (places < len(self.numbers)), places, -1)

    def _items(self, rows: Csr) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        indices = rows.indices.astype(np.int64, copy=False)
        numbers = self.tables[0].slots(indices)
        n_rows = len(rows.indptr) - 1
        room = len(numbers) + 2 * np.count_nonzero(numbers >= 0) + 3 * n_rows * len(self.filled)
        indptr = np.empty(n_rows + 1, np.int64)
        items = [np.empty(room, dtype) for dtype in (np.int64, np.float32, np.uint8)]
        count = _tokens.keys_and_knots(
            rows.indptr,
            indices,
            rows.values,
            numbers,
            self.knot_starts,
            self.knots,
            self.filled,
            self.is_coded,
            indptr,
            *items,
        )
        return indptr, items[0][:count], items[1][:count], items[2][:count]


@dataclass(eq=False)
class Profile:
    """What a sample says of the features. `ranks` has the share of its rows under each knot."""

    vocabulary: Vocabulary
    ranks: np.ndarray
    features: np.ndarray
    sizes: np.ndarray

    def scales_of(self, keys: np.ndarray) -> np.ndarray:
        """The factors that make the values of these features about 1; none if they all are."""
        if np.allclose(self.sizes, 1):
            return np.zeros(0, np.float32)
        sizes = np.r_[self.sizes, np.median(self.sizes)][FeatureTable(self.features).slots(keys)]
        return np.where(keys < _tokens.FIRST_CODE, 1 / sizes, 1).astype(np.float32)


def profile(sample: Csr, n_rows: int, never_coded: np.ndarray) -> Profile:
    """Find the numbers and their knots in a random sample of `n_rows` rows."""
    n_sampled = len(sample.indptr) - 1
    order = np.lexsort((sample.values, sample.indices))
    values = sample.values[order].astype(np.float64)
    features, counts = count_distinct(sample.indices)
    ends = counts.cumsum()
    starts = ends - counts
    varies = (values[starts] != values[ends - 1]) & (counts >= _NUMBER_SHARE * n_sampled)
    chosen = np.flatnonzero(varies)
    chosen = np.sort(chosen[np.argsort(-counts[chosen], kind="stable")[:_MOST_NUMBERS]])
    n_knots = int(np.clip(ALL_KNOTS // max(1, len(chosen)), 3, MOST_KNOTS))
    knots, ranks, n_codes = [np.zeros(0)], [np.zeros(0)], []
    for place in chosen:
        column = np.r_[values[starts[place] : ends[place]], np.zeros(n_sampled - counts[place])]
        distinct, copies = np.unique(column, return_counts=True)
        kept = _quantiles(copies, n_knots)
        knots.append(distinct[kept])
        ranks.append((copies.cumsum() - copies / 2)[kept] / n_sampled)
        is_code = len(kept) < len(distinct) and _repeats(distinct, copies, n_rows)
        n_codes.append(len(distinct) * (is_code and features[place] not in never_coded))
    is_coded = np.array(n_codes) > 0
    is_coded[np.argsort(np.negative(n_codes), kind="stable")[_MOST_CODED:]] = False
    vocabulary = Vocabulary(
        features[chosen],
        np.cumsum([len(part) for part in knots], dtype=np.int32),
        np.concatenate(knots),
        np.flatnonzero(counts[chosen] >= _FILLED_SHARE * n_sampled).astype(np.int32),
        is_coded.astype(np.uint8),
    )
    others = np.delete(np.arange(len(features)), chosen)
    middles = np.abs(values[(starts + ends) // 2])[others]
    return Profile(vocabulary, np.concatenate(ranks), features[others], middles)


def _quantiles(copies: np.ndarray, n_knots: int) -> np.ndarray:
    """The places of some distinct values that cut the rows evenly; all, if there are few."""
    if len(copies) <= n_knots * 5 // 3:
        return np.arange(len(copies))
    # One very common value must not take the others' knots.
    weights = np.minimum(copies, copies.sum() / n_knots).cumsum()
    places = weights.searchsorted(np.linspace(0, weights[-1], n_knots)[1:-1])
    return np.unique(np.r_[0, places, len(copies) - 1])


def _repeats(distinct: np.ndarray, copies: np.ndarray, n_rows: int) -> bool:
    """Whether the values are whole, and a row is likely to share its value with another."""
    others = np.sort(copies)[:-1].astype(float)
    n_twins = (others * (others - 1)).sum() / others.sum() * n_rows / copies.sum()
    return bool(n_twins >= 1 and (distinct % 1 == 0).all())
