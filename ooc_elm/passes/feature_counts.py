"""The features that occur, or the commonest of them that fit in memory."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ooc_elm.data.block import INT64_MAX, Block
from ooc_elm.data.source import RowSource
from ooc_elm.hidden.rows import count_distinct
from ooc_elm.passes.job import Job
from ooc_elm.passes.loop import tiles
from ooc_elm.passes.planner import SLACK_BYTES, Footprint, plan_pass
from ooc_elm.runtime.progress import progress

_PENDING_VALUES = 1 << 18
# A feature's index and count, as kept, pending, joined and sorted.
_COUNTING_BYTES = 160
# The same for the commonest so far, while the next range joins them.
KEPT_BYTES = 48
_PENDING_BYTES = 64 * _PENDING_VALUES


@dataclass(eq=False)
class FeatureCounts:
    """The sorted `features` that are kept, of `n_used` that occur, and the rows that have each."""

    features: np.ndarray
    counts: np.ndarray
    n_used: int

    def commonest(self, limit: int) -> FeatureCounts:
        if len(self.features) <= limit:
            return self
        kept = np.sort(np.argsort(-self.counts, kind="stable")[:limit])
        return FeatureCounts(self.features[kept], self.counts[kept], self.n_used)


def count_features(source: RowSource, limit: int, job: Job) -> FeatureCounts:
    """The `limit` commonest features, exactly, whatever the order of the rows.

    Where all cannot be counted at once, each pass counts the next range of indices.
    """
    info, budget = source.info, job.budget
    most = min(info.n_features, info.nnz + info.longest_row)
    limit = min(limit, most)
    fixed = Footprint(held=KEPT_BYTES * limit, in_process=min(_PENDING_BYTES, 64 * info.nnz))
    plan = plan_pass(info, fixed, replace(budget, cores=1))
    room = (budget.total_bytes - plan.planned_bytes - SLACK_BYTES // 2) // _COUNTING_BYTES
    at_once = max(1, min(most, max(room, limit // 4)))
    job.require(plan.planned_bytes + _COUNTING_BYTES * at_once, "Counting the features")
    counted, lowest = FeatureCounts(np.zeros(0, np.int64), np.zeros(0, np.int64), 0), 0
    while lowest <= INT64_MAX:
        with progress("Counting features", info.n_rows) as advance:
            rows = tiles(source, 0, info.n_rows, plan, advance)
            features, counts, highest = _count_range(rows, lowest, at_once)
        n_used, lowest = counted.n_used + len(features), highest + 1
        features, counts = np.r_[counted.features, features], np.r_[counted.counts, counts]
        counted = FeatureCounts(features, counts, n_used).commonest(limit)
    return counted


def _count_range(
    rows: Iterator[Block], lowest: int, at_once: int
) -> tuple[np.ndarray, np.ndarray, int]:
    """The first `at_once` features from `lowest` on, their counts, and the last index covered."""
    features, counts, highest = np.zeros(0, np.int64), np.zeros(0, np.int64), INT64_MAX
    pending: list[np.ndarray] = []
    n_pending = 0

    def merge() -> None:
        nonlocal features, counts, highest, n_pending
        new, new_counts = count_distinct(np.concatenate(pending))
        pending.clear()
        inside = slice(new.searchsorted(lowest), new.searchsorted(highest, "right"))
        features, counts = np.r_[features, new[inside]], np.r_[counts, new_counts[inside]]
        del new, new_counts
        order = np.argsort(features, kind="stable")
        features = features[order]
        starts = np.flatnonzero(np.diff(features, prepend=-1))
        features, counts, n_pending = features[starts], np.add.reduceat(counts[order], starts), 0
        if len(features) > at_once:
            features, counts = features[:at_once].copy(), counts[:at_once].copy()
            highest = int(features[-1])

    for tile in rows:
        pending.append(tile.indices.copy())
        n_pending += tile.nnz
        if n_pending > max(_PENDING_VALUES, len(features)):
            merge()
    if n_pending:
        merge()
    return features, counts, highest
