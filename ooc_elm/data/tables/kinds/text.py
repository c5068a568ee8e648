"""Sentences and lists of tags, as their hashed words."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ooc_elm.data.reading import ReadingOptions
from ooc_elm.data.schema import WORD_FEATURES, Column
from ooc_elm.data.tables._cells import hash_words
from ooc_elm.data.tables.arrow import (
    Array,
    from_strings,
    is_ascii,
    is_valid,
    pc,
    string_buffers,
    to_numpy,
)
from ooc_elm.data.tables.cells import as_strings, tidied, without_missing
from ooc_elm.data.tables.kinds.kind import Entries, Kind, Pairs
from ooc_elm.data.tables.profile import ENOUGH_CELLS, ColumnRows
from ooc_elm.runtime.graph import Graph, NoGraph

_MEAN_WORDS = 2.5
# Of so many cells drawn at random, this share would differ.
_DRAWN_CELLS, _DISTINCT_SHARE = 10_000, 0.2


class Text(Kind):
    @staticmethod
    def claim(profile: ColumnRows, options: ReadingOptions) -> Column | None:
        sample = profile.sample
        n_drawn = min(sample.n_cells, _DRAWN_CELLS)
        chances = 1 - (1 - n_drawn / sample.n_cells) ** sample.counts
        is_varied = chances.mean() * sample.n_values >= max(ENOUGH_CELLS, _DISTINCT_SHARE * n_drawn)
        n_words = to_numpy(pc.count_substring_regex(sample.values, r"[\s|;,]+|\p{Han}")) + 1
        return Column(profile.name, "text") if is_varied and n_words.mean() >= _MEAN_WORDS else None

    def read(self, cells: Array) -> tuple[Array, None]:
        return cells, None

    def survey(self, profile: ColumnRows) -> Column:
        return self.column

    def encode(self, values: Array) -> Iterator[Entries]:
        """Each cell's different words, with equal values that give the cell length 1."""
        cells = without_missing(tidied(as_strings(values)))
        present, lower = is_valid(cells), pc.utf8_lower(cells)
        if not is_ascii(lower):
            lower = pc.replace_substring_regex(lower, r"[^\pL\pN\pM]+", " ")
            # These scripts put no spaces between words, so each character stands for one.
            lower = pc.replace_substring_regex(lower, r"[\p{Han}\p{Hiragana}\p{Katakana}]", r" \0 ")
        found = np.sort(hash_words(*string_buffers(lower), WORD_FEATURES))
        found = found[(np.diff(found, prepend=-1) > 0) & present[found // WORD_FEATURES]]
        rows, buckets = np.divmod(found, WORD_FEATURES)
        yield Entries(0, np.bincount(rows)[rows] ** -0.5, buckets.astype(np.int32), rows)

    def encode_cell(self, cell: Any) -> Pairs | None:
        return self.pairs(from_strings([cell or ""])) if isinstance(cell, str | None) else None

    def traced(self, graph: Graph) -> Iterator[Entries]:
        name = self.column.name
        remedy = f"Train with --drop {name!r} or --categorical {name!r}."
        raise NoGraph(f"the hashed words of the text column {name!r}", remedy)
