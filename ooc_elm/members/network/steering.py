"""Held-out rows decide, group by group, how freely the embeddings may learn.

A group is one column's categories, or a number's line, coarse ramps, fine ramps or codes. Its pull
is the derivative of the held-out loss in the size of its embeddings. Where that is clearly above 0,
the group has learned noise, so its level falls: it learns more slowly, and decays faster.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ooc_elm.data.source import SourceInfo
from ooc_elm.hidden.rows import FeatureTable, Rows
from ooc_elm.members.network.preparing import Tokens, features_in_role
from ooc_elm.members.network.ramps import FINE

_CODES, _COLUMN, _BAND, _KINDS = 3, 4, 5, 8
_LOWEST, _HIGHEST, _DETAIL_START, _STEP = -5.0, math.log(4), -1.0, 0.25
# A level that never changes, at which a group learns nothing.
_OFF = -30.0
# Tokens that held-out rows have this much less often than learned rows will not serve new rows.
_LEAST_COVER = 0.25


@dataclass(eq=False)
class Groups:
    """`members` has the group of each token and then of each ramp. Group 0 is the matrices.

    A group's name is the same in any fit of the same columns.
    """

    names: np.ndarray
    members: np.ndarray
    levels: np.ndarray

    @classmethod
    def of(cls, tokens: Tokens, info: SourceInfo, is_forecast: bool) -> Groups:
        vocabulary, ramps = tokens.vocabulary, tokens.ramps
        keys, numbers = vocabulary.keys, vocabulary.numbers
        # Features that no column explains are grouped by how common they are.
        names = (np.log2(tokens.counts + 1) // 2).astype(np.int64) * _KINDS + _BAND
        spans = [span.features for span in info.columns if span.role in ("category", "words")]
        if spans:
            edges = info.index_base + np.array([(s.start, s.stop) for s in spans]).ravel()
            after = edges.searchsorted(keys, "right")
            names = np.where(after % 2, edges[after - 1] * _KINDS + _COLUMN, names)
        coded = vocabulary.number_of(keys)
        names[coded >= 0] = numbers[coded[coded >= 0]] * _KINDS + _CODES
        names = np.r_[names, numbers[ramps.numbers] * _KINDS + ramps.levels]
        distinct = np.unique(names)[: np.iinfo(np.uint16).max]
        members = 1 + FeatureTable(distinct).slots(names)
        levels = np.where(np.isin(distinct % _KINDS, (FINE, _CODES)), _DETAIL_START, 0)
        if is_forecast:  # later rows cannot tell what the fine ramps of a date have learned
            levels[np.isin(distinct, features_in_role(info, "trend") * _KINDS + FINE)] = _OFF
        knots = np.zeros(len(vocabulary.knots))
        return cls(np.r_[-1, distinct], np.r_[knots, members].astype(np.uint16), np.r_[0.0, levels])

    def first_levels(self, tokens: Tokens, n_rows: int, held: Rows) -> np.ndarray:
        n_knots, n_groups = len(tokens.vocabulary.knots), len(self.names)
        of_keys = self.members[n_knots : n_knots + len(tokens.counts)]
        expected = np.bincount(of_keys, tokens.counts, n_groups) * len(held) / n_rows
        found = np.bincount(self.members[held.indices], minlength=n_groups)
        return np.where(found + 3 < _LEAST_COVER * expected, _OFF, self.levels)

    def levels_from(self, names: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Those of another fit, where it has the group."""
        slots = FeatureTable(names).slots(self.names)
        return np.where(slots >= 0, levels[slots], self.levels)


def steered(levels: np.ndarray, pulls: np.ndarray, trust: float) -> np.ndarray:
    """`pulls` has a row for each of several parts of the held-out rows."""
    evidence = np.nan_to_num(pulls.sum(axis=0) / (np.linalg.norm(pulls, axis=0) + 1e-300))
    moved = np.clip(levels - _STEP * trust * evidence, _LOWEST, _HIGHEST)
    return np.where(levels > _OFF, moved, _OFF)
