"""Parsed rows into sparse rows, as a schema says."""

from __future__ import annotations

import logging
from collections import Counter
from typing import Any

import numpy as np

from ooc_elm.data.block import Block, pointers_from
from ooc_elm.data.schema import INDEX_BASE, Schema
from ooc_elm.data.tables._cells import count_values, place_values
from ooc_elm.data.tables.kinds import kind_for
from ooc_elm.data.tables.kinds.kind import ADDED
from ooc_elm.data.tables.options import TableRequest
from ooc_elm.data.tables.parsing import Parsed
from ooc_elm.data.tables.targets import block_fields

logger = logging.getLogger("ooc_elm")

# Surprises in more than this share of the rows are a warning, and otherwise a note.
_WORRYING_SHARE = 0.05
_SURPRISES_SHOWN = 5


class Encoder:
    """Makes blocks, and counts the values that the training table gave no place to."""

    def __init__(self, schema: Schema, request: TableRequest, dtype: Any = np.float64) -> None:
        self.schema, self._request, self._dtype = schema, request, np.dtype(dtype)
        self._kinds = {c.name: kind_for(c, schema, request.options) for c in schema.columns}
        self.n_rows = 0

    def read(self, parsed: Parsed) -> tuple[dict[str, Any], np.ndarray]:
        """Each column's values, and the rows that are to be skipped for a wrong cell."""
        values, faults = {}, []
        for name, kind in self._kinds.items():
            values[name], found = kind.read_from(parsed.origin, parsed.features[name])
            faults.append((name, found))
        skips = self._request.options.skip_bad_lines
        return values, parsed.bad_rows(faults, parsed.features, skips)

    def encode(self, parsed: Parsed) -> Block | None:
        """None if every row is skipped."""
        read, bad = self.read(parsed)
        if bad.any():
            return None if bad.all() else self.encode(parsed.only(np.flatnonzero(~bad)))
        if self._request.ids and parsed.ids:
            self._request.ids.keep(parsed.ids)
        n_rows, every = parsed.n_rows, np.arange(parsed.n_rows, dtype=np.int64)
        self.n_rows += n_rows
        lengths, parts, added = np.zeros(n_rows, np.int64), [], list[Any]()
        for name, span in self.schema.features.items():
            for first, values, steps, rows in self._kinds[name].encode(read.pop(name)):
                rows, values = every if rows is None else rows, values.astype(self._dtype)
                count_values(rows, values, lengths)
                if first == ADDED:
                    added.append(steps)
                else:
                    parts.append((rows, steps, INDEX_BASE + span.start + first, values))
        for steps in np.sort(added, axis=0) if added else ():  # Columns took turns to add them.
            parts.append((every, steps, INDEX_BASE, (steps >= 0).astype(self._dtype)))
        indptr = pointers_from(lengths)
        indices, values = np.empty(indptr[-1], np.int32), np.empty(indptr[-1], self._dtype)
        cursors = indptr[:-1].copy()
        for part in parts:
            place_values(*part, cursors, indices, values)
        roles = block_fields(parsed.special, n_rows, self.schema)
        width = self.schema.n_features
        return Block(indptr, indices, values, **roles, index_base=INDEX_BASE, n_features=width)

    def report(self, name: str) -> None:
        kinds = self._kinds.items()
        counts = Counter({(c, what): n for c, kind in kinds for what, n in kind.surprises.items()})
        for (column, what), count in (+counts).most_common(_SURPRISES_SHOWN):
            level = logging.WARNING if count > _WORRYING_SHARE * self.n_rows else logging.INFO
            share = f"{count:,} of {self.n_rows:,}"
            logger.log(level, "%s, column %r: %s rows have %s.", name, column, share, what)
