"""A matrix whose named columns are put in the order that a model learned."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xxhash

from ooc_elm.data.block import Block, checked_rows, pointers_from
from ooc_elm.data.source import ASSEMBLY_BYTES, BLOCK_BYTES, Pieces, RowSource, assemble
from ooc_elm.errors import DataError

_NAMES_SHOWN = 5
# A block's values, with their rows, their new columns and their order.
_COPIES = 8


class RealignedSource:
    """The columns of `source` that are called `names`, in that order."""

    def __init__(self, source: RowSource, names: Sequence[str]) -> None:
        info = source.info
        _require_each_once(info.name, info.column_names, names)
        places = {name: place for place, name in enumerate(names)}
        self._places = np.array([places.get(name, -1) for name in info.column_names], np.int32)
        self._source, self.shareable = source, source.shareable
        sorting_bytes = _COPIES * max(BLOCK_BYTES, 8 * info.longest_row) + ASSEMBLY_BYTES
        self.info = replace(
            info,
            n_features=len(names),
            dense_width=len(names) if info.dense_width else 0,
            column_names=names,
            read_bytes=info.read_bytes + sorting_bytes,
        )

    def identity(self) -> str:
        return f"{self._source.identity()}:{xxhash.xxh3_64_hexdigest(self._places.data)}"

    def blocks(
        self, start: int = 0, stop: int | None = None, *, owned: bool = False
    ) -> Iterator[Block]:
        return map(self._realigned, self._source.blocks(start, stop, owned=owned))

    def take(self, row_numbers: Any) -> Block:
        rows = checked_rows(row_numbers, self.info.n_rows)
        order, step = np.argsort(rows), max(1, BLOCK_BYTES // (8 * self.info.most_items + 8))

        def pieces() -> Pieces:
            for first in range(0, len(rows), step):
                places = order[first : first + step]
                yield places, self._realigned(self._source.take(rows[places]))

        return assemble(pieces, len(rows), self.info)

    def _realigned(self, block: Block) -> Block:
        columns = self._places[block.indices - block.index_base]
        rows = np.repeat(np.arange(block.n_rows), np.diff(block.indptr))
        kept = np.flatnonzero(columns >= 0)
        kept = kept[np.argsort(rows[kept] * self.info.n_features + columns[kept])]
        return replace(
            block,
            indptr=pointers_from(np.bincount(rows[kept], minlength=block.n_rows)),
            indices=columns[kept] + np.int32(block.index_base),
            values=block.values[kept],
            n_features=self.info.n_features,
        )


def _require_each_once(source: str, given: Sequence[str], wanted: Sequence[str]) -> None:
    counts, wanted_counts = Counter(given), Counter(wanted)
    if absent := [name for name in wanted if not counts[name]]:
        more = f" and {len(absent) - _NAMES_SHOWN:,} more" * (len(absent) > _NAMES_SHOWN)
        raise DataError(
            f"{source} lacks columns that the model learned: "
            f"{', '.join(map(repr, absent[:_NAMES_SHOWN]))}{more}. Add them, or train on the "
            "columns that both files have."
        )
    if repeated := [name for name in wanted if counts[name] > 1 or wanted_counts[name] > 1]:
        raise DataError(
            f"The columns of {source} differ from those of training, and cannot be matched by "
            f"name, since {repeated[0]!r} occurs twice. Give them in the order of training."
        )
