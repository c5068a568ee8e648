"""Parsed columns into sparse rows, as a schema says."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ooc_elm.data.block import Block, pointers_from
from ooc_elm.data.schema import INDEX_BASE, WORD_FEATURES, Column, Schema
from ooc_elm.data.tables._cells import count_values, hash_words, place_values
from ooc_elm.data.tables.arrow import (
    Array,
    from_strings,
    is_ascii,
    pc,
    string_buffers,
    to_numpy,
)
from ooc_elm.data.tables.cells import loosened, spread, tidied, without_missing
from ooc_elm.data.tables.dates import DAY_SECONDS, calendar_parts
from ooc_elm.data.tables.parsing import Parsed
from ooc_elm.data.tables.targets import block_fields

logger = logging.getLogger("ooc_elm")

# Surprises in more than this share of the rows are a warning, and otherwise a note.
_WORRYING_SHARE = 0.05
_SURPRISES_SHOWN = 5
_MISSING, _UNSEEN = -1, -2


class _Entries(NamedTuple):
    """Values of the features ``first + steps`` of a column, one a row unless `rows` is given."""

    first: int
    values: np.ndarray
    steps: np.ndarray | None = None
    rows: np.ndarray | None = None


class Encoder:
    """Makes blocks, and counts the values that the training table gave no place to."""

    def __init__(self, schema: Schema, dtype: Any) -> None:
        self.schema, self._dtype = schema, np.dtype(dtype)
        self._vocabularies = {c.name: from_strings(c.values) for c in schema.columns if c.values}
        self._loose = {name: loosened(values) for name, values in self._vocabularies.items()}
        self._surprises: Counter[tuple[str, str]] = Counter()
        self.n_rows = 0

    def encode(self, parsed: Parsed) -> Block:
        n_rows, every = parsed.n_rows, np.arange(parsed.n_rows, dtype=np.int64)
        self.n_rows += n_rows
        lengths, parts = np.zeros(n_rows, np.int64), []
        for column, span in zip(self.schema.columns, self.schema.features.values(), strict=True):
            for first, values, steps, rows in self._entries(column, parsed):
                rows, values = every if rows is None else rows, values.astype(self._dtype)
                count_values(rows, values, lengths)
                parts.append((rows, steps, INDEX_BASE + span.start + first, values))
        indptr = pointers_from(lengths)
        indices, values = np.empty(indptr[-1], np.int32), np.empty(indptr[-1], self._dtype)
        cursors = indptr[:-1].copy()
        for part in parts:
            place_values(*part, cursors, indices, values)
        roles = block_fields(parsed.special, n_rows, self.schema)
        width = self.schema.n_features
        return Block(indptr, indices, values, **roles, index_base=INDEX_BASE, n_features=width)

    def report(self, name: str) -> None:
        for (column, what), count in self._surprises.most_common(_SURPRISES_SHOWN):
            if count:
                level = logging.WARNING if count > _WORRYING_SHARE * self.n_rows else logging.INFO
                share = f"{count:,} of {self.n_rows:,}"
                logger.log(level, "%s, column %r: %s rows have %s.", name, column, share, what)

    def _entries(self, column: Column, parsed: Parsed) -> Iterator[_Entries]:
        values: Any = parsed.columns.get(column.name)
        if column.kind == "text":
            return iter([] if values is None else [_words(values)])
        if column.kind == "category":
            codes = (
                np.full(parsed.n_rows, _MISSING) if values is None else self._codes(column, values)
            )
            return self._one_hot(column, codes)
        return self._measures(column, np.full(parsed.n_rows, np.nan) if values is None else values)

    def _measures(self, column: Column, values: np.ndarray) -> Iterator[_Entries]:
        missing = np.isnan(values)
        if any_missing := missing.any():
            values = np.where(missing, column.fill or 0.0, values)
        if column.kind == "date":
            yield _Entries(0, (values - column.offset) / DAY_SECONDS)
            parts = calendar_parts(values)
            for step, part in enumerate(column.parts, 1):
                yield _Entries(step, parts[part])
        else:
            yield _Entries(0, values - column.offset if column.offset else values)
        if any_missing and column.marks_missing:
            yield _Entries(column.n_features - 1, missing)
        elif any_missing:
            self._note_missing(column, missing)

    def _codes(self, column: Column, coded: Array) -> np.ndarray:
        values = coded.dictionary
        places = to_numpy(pc.index_in(values, self._vocabularies[column.name]), _UNSEEN)
        if (places == _UNSEEN).sum() > values.null_count:
            near = to_numpy(pc.index_in(loosened(values), self._loose[column.name]), _UNSEEN)
            places = np.where(places == _UNSEEN, near, places)
        return spread(coded, places, _MISSING)

    def _one_hot(self, column: Column, codes: np.ndarray) -> Iterator[_Entries]:
        if codes.min() < 0:
            unseen, missing = codes == _UNSEEN, codes == _MISSING
            if column.marks_other:
                codes[unseen] = len(column.values)
            else:
                self._surprises[column.name, "a value that training did not"] += int(unseen.sum())
            if column.marks_missing:
                codes[missing] = column.n_features - 1
            else:
                self._note_missing(column, missing)
        yield _Entries(0, codes >= 0, codes.astype(np.int32, copy=False))

    def _note_missing(self, column: Column, missing: np.ndarray) -> None:
        self._surprises[column.name, "no value, unlike any in training"] += int(missing.sum())


def _words(cells: Array) -> _Entries:
    """Each cell's different words, hashed, with equal values that give the cell length 1."""
    cells = without_missing(tidied(cells))
    present, lower = to_numpy(cells.is_valid()), pc.utf8_lower(cells)
    if not is_ascii(lower):
        lower = pc.replace_substring_regex(lower, r"[^\pL\pN\pM]+", " ")
        # These scripts put no spaces between words, so each character stands for one.
        lower = pc.replace_substring_regex(lower, r"[\p{Han}\p{Hiragana}\p{Katakana}]", r" \0 ")
    found = np.sort(hash_words(*string_buffers(lower), WORD_FEATURES))
    found = found[(np.diff(found, prepend=-1) > 0) & present[found // WORD_FEATURES]]
    rows, buckets = np.divmod(found, WORD_FEATURES)
    return _Entries(0, np.bincount(rows)[rows] ** -0.5, buckets.astype(np.int32), rows)
