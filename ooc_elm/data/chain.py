"""Several sources read as one, with only the file that is being read open."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
import xxhash

from ooc_elm.data.block import ROW_OVERHEAD_BYTES, Block, checked_rows, pointers_from
from ooc_elm.data.labels import KINDS, NO_LABELS, LabelCounter, LabelKind, LabelSummary
from ooc_elm.data.source import (
    ASSEMBLY_BYTES,
    BLOCK_BYTES,
    Pieces,
    RowSource,
    SourceInfo,
    assemble,
    require_opening,
    require_same_features,
    row_range,
)
from ooc_elm.errors import DataError
from ooc_elm.runtime.machine import Budget
from ooc_elm.runtime.wording import listing

# What is remembered of a closed file: its path, its header and its sizes.
_PART_BYTES = 6 * 1024


class FileSource(RowSource, Protocol):
    """A source that a chain can close, and open again for each use."""

    def unopened(self, labels: LabelSummary) -> FileSource:
        """Return a copy that opens the file on first use, and refuses any other content.

        It takes `labels`, a summary that covers its own, in place of holding those.
        """

    def close(self) -> None: ...


class ChainedSource:
    """Several sources, one after another, meeting by their indices as written.

    Each of `sources` may be closed as soon as the next is asked for. Their labels are joined on
    the way, so that neither lists of labels nor descriptors add up.
    """

    def __init__(self, sources: Iterable[RowSource], budget: Budget | None = None) -> None:
        self._parts: list[Any] = []
        self._infos: list[SourceInfo] = []
        counter, multilabel = LabelCounter(), False
        kind: LabelKind = "none"
        for source in sources:
            info = source.info
            if self._infos:
                first = self._infos[0]
                require_same_features(info, first)
                if first.schema and info.schema and info.schema.added[len(first.schema.added) :]:
                    self._infos[0] = replace(first, schema=info.schema)
                # Only the first part's are kept, so that they do not add up.
                info = replace(info, schema=None, column_names=())
            held_bytes = _PART_BYTES * len(self._parts) + 2 * (counter.nbytes + info.labels.nbytes)
            require_opening(budget, held_bytes, f"{info.name}, after {len(self._parts):,} others,")
            counter.add_summary(info.labels)
            kind = max(kind, info.labels.kind, key=KINDS.index)
            multilabel |= info.labels.multilabel
            self._parts.append(
                source.unopened(NO_LABELS) if hasattr(source, "unopened") else source
            )
            self._infos.append(
                replace(info, labels=NO_LABELS, read_bytes=info.read_bytes - info.labels.nbytes)
            )
        if not self._parts:
            raise DataError("No data was given. Name at least one file.")
        self.shareable = all(part.shareable for part in self._parts)
        self._starts = pointers_from(np.array([info.n_rows for info in self._infos]))
        self.info = _joined(self._infos, counter.summary(kind, multilabel))

    def identity(self) -> str:
        identities = []
        for number in range(len(self._parts)):
            with self._opened(number) as source:
                identities.append(source.identity())
        return xxhash.xxh3_128_hexdigest(" ".join(identities).encode())

    def blocks(
        self, start: int = 0, stop: int | None = None, *, owned: bool = False
    ) -> Iterator[Block]:
        info = self.info
        start, stop = row_range(start, stop, info.n_rows)
        touched = (self._starts[:-1] < stop) & (self._starts[1:] > start)
        for number in np.flatnonzero(touched).tolist():
            first = int(self._starts[number])
            with self._opened(number) as source:
                # Always copies, since each mapping that stayed in use would hold a descriptor.
                for block in source.blocks(max(start - first, 0), stop - first, owned=True):
                    yield replace(
                        block,
                        index_base=info.index_base,
                        n_features=info.n_features,
                        labels=info.labels,
                    )

    def take(self, row_numbers: Any) -> Block:
        rows = checked_rows(row_numbers, self.info.n_rows)
        order = np.argsort(rows, kind="stable")
        bounds = np.searchsorted(rows[order], self._starts)

        def pieces() -> Pieces:
            for number in np.flatnonzero(np.diff(bounds)).tolist():
                row_bytes = 16 * self._infos[number].most_items + ROW_OVERHEAD_BYTES
                step, last = max(1, BLOCK_BYTES // row_bytes), bounds[number + 1]
                with self._opened(number) as source:
                    for first in range(bounds[number], last, step):
                        places = order[first : min(first + step, last)]
                        yield places, source.take(rows[places] - self._starts[number])

        return assemble(pieces, len(rows), self.info)

    @contextmanager
    def _opened(self, number: int) -> Iterator[RowSource]:
        """Every reader gets a copy of its own, so that no thread closes another's file."""
        part = self._parts[number]
        if hasattr(part, "unopened"):
            with closing(part.unopened(self.info.labels)) as source:
                yield source
        else:
            yield part


def _joined(parts: list[SourceInfo], labels: LabelSummary) -> SourceInfo:
    base = min(part.index_base for part in parts)
    n_features = max(part.index_base + part.n_features for part in parts) - base
    schema, names = parts[0].schema, parts[0].column_names
    piece_bytes = max(BLOCK_BYTES, 16 * max(part.most_items for part in parts))
    held_bytes = _PART_BYTES * len(parts) + labels.nbytes
    reading_bytes = max(part.read_bytes for part in parts) + ASSEMBLY_BYTES + 2 * piece_bytes
    return SourceInfo(
        name=listing([part.name for part in parts], 3, quoted=False),
        n_rows=sum(part.n_rows for part in parts),
        n_features=n_features,
        nnz=sum(part.nnz for part in parts),
        index_base=base,
        is_matrix=all(part.is_matrix for part in parts),
        longest_row=max(part.longest_row for part in parts),
        read_bytes=held_bytes + reading_bytes,
        weighted=any(part.weighted for part in parts),
        labels=labels,
        extra=parts[0].extra,
        column_names=names if len(names) == n_features else (),
        schema=schema if schema and schema.n_features == n_features else None,
        labels_in_sets=sum(part.labels_in_sets for part in parts),
        largest_set=max(part.largest_set for part in parts),
        value_bytes=max(part.value_bytes for part in parts),
    )
