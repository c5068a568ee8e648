"""Rows whose weights fall off with their age."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ooc_elm.data.block import Block, checked_rows
from ooc_elm.data.source import BLOCK_ROWS, RowSource, SourceInfo


class FadedSource:
    """The last row keeps its weight, and one that is `half_life` rows before it has half."""

    def __init__(self, source: RowSource, half_life: float) -> None:
        self.source, self.half_life = source, half_life
        self.shareable = source.shareable

    @property
    def info(self) -> SourceInfo:
        info = self.source.info
        return replace(info, weighted=True, read_bytes=info.read_bytes + 32 * BLOCK_ROWS)

    def identity(self) -> str:
        return f"{self.source.identity()}/{self.half_life!r}"

    def blocks(
        self, start: int = 0, stop: int | None = None, *, owned: bool = False
    ) -> Iterator[Block]:
        for block in self.source.blocks(start, stop, owned=owned):
            yield self._faded(block, np.arange(start, start + block.n_rows))
            start += block.n_rows

    def take(self, row_numbers: Any) -> Block:
        rows = checked_rows(row_numbers, self.source.info.n_rows)
        return self._faded(self.source.take(rows), rows)

    def _faded(self, block: Block, rows: np.ndarray) -> Block:
        factors = np.exp2((rows + 1 - self.source.info.n_rows) / self.half_life)
        return replace(block, weights=factors if block.weights is None else factors * block.weights)
