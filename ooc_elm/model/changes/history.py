"""What has been done to a model since it was trained, in bounded space."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ooc_elm.data.block import mixed
from ooc_elm.data.source import RowSource
from ooc_elm.hidden.rows import FeatureTable
from ooc_elm.passes.tally import Tally

MOST_BATCHES = 4096
# Fewer rows at the start of a batch may equal an earlier batch by chance.
_LEAST_REPEATED_ROWS = 30
_SPOILED = (
    "Forgotten rows had targets, weights or values so much larger than the others that the "
    "rounding they left spoils the model. Run `merge MODEL --refit DATA` on the rows that remain, "
    "or go back to a copy from before they were learned."
)
# The columns of `Batches.table`.
_PRINT, _MARKER, _TIMES, _IS_LATE = range(4)


def fingerprint(rows: Tally) -> int:
    """Equal for the same rows, labels and weights in any order and any format."""
    return int(mixed(np.array([(rows.row_hash + rows.n_rows) % 2**64], np.uint64))[0])


@dataclass(frozen=True, eq=False)
class Matches:
    """What the hashes of a batch's rows have in common with a model.

    Attributes
    ----------
    marker, is_met
        The batch's own marker, and for each remembered batch whether its marker is among the rows.
    n_repeated
        The most first rows that are a learned batch or all that was learned, as in a grown file.
    n_stored
        The rows that the frozen part holds.
    """

    marker: int
    is_met: np.ndarray
    n_repeated: int
    n_stored: int


@dataclass(frozen=True, eq=False)
class Batches:
    """The latest batches that were learned or forgotten whole, oldest first.

    A row of `table` has a batch's fingerprint; its marker, the hash of one of its rows; how many
    times the model has it, which is 0 once it is forgotten; and whether it came after the frozen
    part was made. When the marker passes the other way in some other batch, the entry may have
    become untrue, and is struck out.
    """

    table: np.ndarray = field(default_factory=lambda: np.zeros((0, 4), np.uint64))

    def matches(self, source: RowSource, tally: Tally, stored: np.ndarray | None = None) -> Matches:
        """`stored` has the distinct feature hashes of the rows that the frozen part holds."""
        distinct, places = np.unique(self.table[:, _MARKER], return_inverse=True)
        markers = FeatureTable(distinct.view(np.int64))
        learned = np.union1d(self._learned()[:, _PRINT], np.array([fingerprint(tally)], np.uint64))
        prints = FeatureTable(learned.view(np.int64))
        centres = None if stored is None else FeatureTable(stored.view(np.int64))
        is_met, running = np.zeros(len(distinct) + 1, bool), np.zeros(1, np.uint64)
        least, n_read, n_repeated, n_stored = 2**64 - 1, 0, 0, 0
        for block in source.blocks(owned=True):
            hashes = block.row_hashes()
            running = running[-1] + (hashes + np.uint64(1)).cumsum()
            ends = n_read + 1 + np.flatnonzero(prints.slots(mixed(running).view(np.int64)) >= 0)
            n_repeated = int(ends[ends >= _LEAST_REPEATED_ROWS].max(initial=n_repeated))
            n_read, hashes = n_read + block.n_rows, mixed(hashes)
            least = min(least, int(hashes.min()))
            is_met[markers.slots(hashes.view(np.int64))] = True  # slot -1 takes all the others
            if centres is not None:
                n_stored += int((centres.slots(block.feature_hashes().view(np.int64)) >= 0).sum())
        return Matches(least, is_met[places], n_repeated, n_stored)

    def times(self, batch: int) -> int | None:
        """None for a batch that is not remembered."""
        found = self.table[self._is(batch), _TIMES]
        return int(found[0]) if len(found) else None

    def is_late(self, batch: int) -> bool:
        return bool(self.table[self._is(batch), _IS_LATE].any())

    def struck(self, is_met: np.ndarray, forgotten: bool) -> Batches:
        """Without the forgotten batches, or else the learned ones, whose markers were met."""
        return Batches(self.table[~(is_met & ((self.table[:, _TIMES] == 0) == forgotten))])

    def noting(self, batch: int, marker: int, times: int, is_late: bool) -> Batches:
        entry = np.array([[batch, marker, times, is_late]], np.uint64)
        return Batches(np.r_[self.table[~self._is(batch)], entry][-MOST_BATCHES:])

    def all_early(self) -> Batches:
        """For a frozen part that has just been drawn from all rows."""
        table = self.table.copy()
        table[:, _IS_LATE] = 0
        return Batches(table)

    def n_shared(self, other: Batches) -> int:
        return len(np.intersect1d(self._learned()[:, _PRINT], other._learned()[:, _PRINT]))

    def joined(self, other: Batches) -> Batches:
        """Only learned batches, since one model may have the rows that the other forgot."""
        both = np.r_[self._learned(), other._learned()]
        _, first, groups = np.unique(both[:, _PRINT], return_index=True, return_inverse=True)
        both[first, _TIMES] = np.bincount(groups, both[:, _TIMES], len(first))
        both[first, _IS_LATE] = np.bincount(groups, both[:, _IS_LATE] == 0, len(first)) == 0
        return Batches(both[np.sort(first)][-MOST_BATCHES:])

    def _is(self, batch: int) -> np.ndarray:
        return self.table[:, _PRINT] == np.uint64(batch)

    def _learned(self) -> np.ndarray:
        return self.table[self.table[:, _TIMES] > 0]


@dataclass(frozen=True, eq=False)
class History:
    """A model as training left it has the empty one.

    Attributes
    ----------
    changes
        Counts of rows_learned, rows_forgotten, models_merged, nodes_added and changes_of_c.
    approximate
        The members that have learned rows approximately.
    has_faded
        Whether old rows weigh less than they did when they were learned.
    holds_forgotten
        Whether some of the frozen part was made from rows that have been forgotten.
    peak
        The largest sum of targets that a forget has subtracted from; see `cancellation`.
    is_spoiled
        Whether rounding from forgotten rows matters: during a refit, or in a file of 1.1.0.
    """

    batches: Batches = field(default_factory=Batches)
    changes: dict[str, int] = field(default_factory=dict)
    approximate: list[str] = field(default_factory=list)
    has_faded: bool = False
    holds_forgotten: bool = False
    peak: float = 0.0
    is_spoiled: bool = False

    def begun(self, tally: Tally) -> History:
        """With the training rows as the first batch, if nothing has happened yet."""
        if self.changes or len(self.batches.table) or not tally.n_rows:
            return self
        return replace(self, batches=self.batches.noting(fingerprint(tally), 0, 1, False))

    def counting(self, **amounts: int) -> History:
        totals = {name: self.changes.get(name, 0) + n for name, n in amounts.items() if n}
        return replace(self, changes=self.changes | totals)

    def joined(self, other: History) -> History:
        return History(
            self.batches.joined(other.batches),
            self.counting(models_merged=1).changes,
            sorted({*self.approximate, *other.approximate}),
            self.has_faded or other.has_faded,
            self.holds_forgotten or other.holds_forgotten,
            max(self.peak, other.peak),
            self.is_spoiled or other.is_spoiled,
        )

    def marked(self, report: dict[str, Any]) -> dict[str, Any]:
        """The summary of training, with what has happened since."""
        mark = {"stale": True} if self.changes else {}
        scores = {k: report[k] | mark for k in ("held_out", "test") if report.get(k)}
        since = {"changes": dict(self.changes), "approximate": list(self.approximate)}
        warnings = {"warnings": [*report.get("warnings", []), _SPOILED]} if self.is_spoiled else {}
        return report | scores | since | warnings
