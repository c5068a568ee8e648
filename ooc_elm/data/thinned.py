"""A part of a source's rows, spread evenly over it and read without touching the rest."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.data.source import RowSource, SourceInfo, row_range

# So many runs of neighbours cover a sorted file well, and are still quick to read.
_RUNS = 1000


@dataclass(frozen=True, eq=False)
class ThinnedSource:
    """`n_rows` of the source's rows, in runs. Its counts of values and labels are estimates."""

    source: RowSource
    n_rows: int

    @cached_property
    def info(self) -> SourceInfo:
        info = self.source.info
        share, labels = self.n_rows / info.n_rows, info.labels
        if labels.counts is not None:
            labels = replace(labels, counts=np.ceil(labels.counts * share).astype(np.int64))
        return replace(
            info,
            n_rows=self.n_rows,
            nnz=int(np.ceil(info.nnz * share)),
            labels=labels,
            labels_in_sets=int(np.ceil(info.labels_in_sets * share)),
        )

    @property
    def n_left_out(self) -> int:
        return self.source.info.n_rows - self.n_rows

    @property
    def shareable(self) -> bool:
        return self.source.shareable

    def identity(self) -> str:
        return f"{self.source.identity()} thinned to {self.n_rows}"

    def blocks(
        self, start: int = 0, stop: int | None = None, *, owned: bool = False
    ) -> Iterator[Block]:
        start, stop = row_range(start, stop, self.n_rows)
        firsts, skips = self._runs
        for first, last, skip in zip(firsts[:-1], firsts[1:], skips, strict=True):
            if (low := max(first, start)) < (high := min(last, stop)):
                yield from self.source.blocks(int(low + skip), int(high + skip), owned=owned)

    def take(self, row_numbers: Any) -> Block:
        numbers, (firsts, skips) = np.asarray(row_numbers, np.int64), self._runs
        return self.source.take(numbers + skips[firsts.searchsorted(numbers, "right") - 1])

    @cached_property
    def _runs(self) -> tuple[np.ndarray, np.ndarray]:
        """Where each run starts among these rows, and the rows that were passed over before it."""
        n_runs, n_spare = min(_RUNS, self.n_rows), self.n_left_out
        firsts = np.arange(n_runs + 1) * self.n_rows // n_runs
        # Uneven gaps, since even ones could fall in step with classes that take turns.
        places = (np.arange(n_runs) + np.random.default_rng(0).random(n_runs)) / n_runs
        return firsts, (places * (n_spare + 1)).astype(np.int64)
