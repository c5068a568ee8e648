"""One look at the hashes of a batch's rows, for the model's history and for erasure."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ooc_elm.data.block import mixed
from ooc_elm.data.source import RowSource
from ooc_elm.hidden.rows import FeatureTable


@dataclass(frozen=True, eq=False)
class Survey:
    """The batch's own witness, the other witnesses in it, and how many of its rows are stored."""

    witness: int
    is_met: np.ndarray
    n_stored: int


def survey(source: RowSource, witnesses: np.ndarray, stored: np.ndarray | None = None) -> Survey:
    """`stored` has the distinct feature hashes of the rows that a frozen part was made from."""
    distinct, places = np.unique(witnesses, return_inverse=True)
    wanted = FeatureTable(distinct.view(np.int64))
    centres = None if stored is None else FeatureTable(stored.view(np.int64))
    is_met, least, n_stored = np.zeros(len(distinct) + 1, bool), 2**64 - 1, 0
    for block in source.blocks(owned=True):
        hashes = mixed(block.row_hashes())
        least = min(least, int(hashes.min()))
        is_met[wanted.slots(hashes.view(np.int64))] = True  # slot -1 takes all the others
        if centres is not None:
            n_stored += int((centres.slots(block.feature_hashes().view(np.int64)) >= 0).sum())
    return Survey(least, is_met[places], n_stored)
