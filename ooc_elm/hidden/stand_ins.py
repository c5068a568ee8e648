"""The category that stands in for those that training did not have, in each column of a table."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from ooc_elm.hidden.rows import Csr, FeatureTable, Rows, slices

if TYPE_CHECKING:
    from ooc_elm.data.schema import Span

# A stand-in has at least this share of the rows of its column's commonest category.
_LEAST_SHARE = 0.1


def features_with_role(spans: Sequence[Span], *roles: str) -> np.ndarray:
    return np.array([n for span in spans if span.role in roles for n in span.features], np.int64)


def category_columns(
    sample: Csr, features: np.ndarray, spans: Sequence[Span], label_keys: np.ndarray | None
) -> np.ndarray:
    """(start, stop, stand-in) for each column of categories. `features` are the sample's.

    A stand-in lends its effect to a new row, so it is a common category with middling targets.
    """
    counts, departures = _departures(sample, features, label_keys)
    columns: dict[str, tuple[int, int, int]] = {}
    for name, runs in groupby(spans, lambda span: span.column):
        own = list(runs)
        values = next((span.features for span in own if span.role == "category"), range(0))
        first, last = features.searchsorted([values.start, values.stop])
        if first < last:
            is_common = counts[first:last] >= _LEAST_SHARE * counts[first:last].max()
            best = first + np.where(is_common, departures[first:last], np.inf).argmin()
            # A column comes again where updates have added categories to it.
            columns.setdefault(name, (values.start, own[-1].features.stop, features[best]))
    return np.array(list(columns.values()), np.int64).reshape(-1, 3)


def _departures(
    sample: Csr, features: np.ndarray, label_keys: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's rows, and how far their labels' mean rank may be from the middle, squared."""
    ranks = np.zeros(len(sample.indptr) - 1)
    if label_keys is not None and len(label_keys) == len(ranks):
        # The keys of numbers are their bits, which sort in reverse below zero.
        ordered = np.where(
            label_keys.view(np.int64) < 0, ~label_keys, label_keys | np.uint64(2**63)
        )
        _, places, sizes = np.unique(ordered, return_inverse=True, return_counts=True)
        ranks = (sizes.cumsum() - sizes / 2)[places] - len(ranks) / 2
        ranks /= ranks.std() or 1
    table, (counts, sums) = FeatureTable(features), np.zeros((2, len(features)))
    for start, stop in slices(sample):
        rows = Rows.of(sample, start, stop)
        slots = table.slots(rows.indices.astype(np.int64))
        np.add.at(counts, slots, 1)
        np.add.at(sums, slots, np.repeat(ranks[start:stop], np.diff(rows.indptr)))
    return counts, (sums / counts) ** 2 + 1 / counts
