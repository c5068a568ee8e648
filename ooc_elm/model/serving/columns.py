"""The columns that explanations speak of, and the background that they are measured against."""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

import numpy as np

from ooc_elm.data.block import Block, pointers_from
from ooc_elm.data.schema import Column
from ooc_elm.hidden.rows import Csr, Rows
from ooc_elm.model.indexing import Indexing

OTHER = "(rare or new)"
# Wider rows cost too much to compare with many, so their background is the one median row.
_BACKGROUND_ROWS, _MOST_COLUMNS = 32, 128
_DAY_SECONDS = 86_400


class Columns:
    """A table's columns, or else each feature of a matrix. They are numbered from 0."""

    def __init__(self, indexing: Indexing, largest_index: int) -> None:
        self.base, self.schema, self._names = indexing.base, indexing.schema, indexing.column_names
        self.n_features = max(1, largest_index + 1 - self.base, indexing.dense_width)
        self.count, self._placed = self.n_features, list[tuple[Column, int]]()
        if schema := self.schema:
            self._names, self._placed = list(schema.features), list(schema.placed())
            self.count, self.n_features = len(schema.columns), schema.n_features
            numbers = {name: number for number, name in enumerate(self._names)}
            self._owners = np.array([numbers[column.name] for column, _ in self._placed])
            self._starts = self.base + np.array([start for _, start in self._placed])

    def of(self, indices: np.ndarray) -> np.ndarray:
        """Each feature's column. A matrix's unseen features have numbers outside the count."""
        if not self.schema:
            return indices.astype(np.int64) - self.base
        return self._owners[self._starts.searchsorted(indices, "right") - 1]

    def name(self, number: int) -> str:
        return self._names[number] if 0 <= number < len(self._names) else str(number + self.base)

    def kind(self, number: int) -> str:
        return self._placed[number][0].kind if self.schema else "number"

    def cell(self, number: int, row: Csr) -> float | str | None:
        """What one row has in a column, as the model read it. A date is in seconds from 1970."""
        is_own = self.of(row.indices) == number
        indices, values = row.indices[is_own], row.values[is_own]
        if not self.schema or self.kind(number) in ("text", "vector"):
            return None if self.schema else float(str(values.sum()))
        if len(indices) and (at := self._starts.searchsorted(indices[-1], "right")) > self.count:
            return self._placed[at - 1][0].values[int(indices[-1] - self._starts[at - 1])]
        column = self._placed[number][0]
        steps = dict(zip((indices - self._starts[number]).tolist(), values, strict=True))
        last, first_value = max(steps, default=-1), int(column.kind != "category")
        if column.marks_missing and last == column.n_features - 1:
            return None
        if 0 <= last - first_value < len(column.values):
            return column.values[last - first_value]
        if column.kind != "date":
            return float(str(steps.get(0, 0))) + column.offset if first_value else OTHER
        # The trend is too coarse for the time of day.
        seconds = float(steps.get(0, 0)) * _DAY_SECONDS + column.offset
        has_hour = "hour" in column.parts
        hour = float(steps.get(1 + column.parts.index("hour"), 0)) if has_hour else None
        clock = column.offset % _DAY_SECONDS if hour is None else round(3600 * hour)
        return round((seconds - clock) / _DAY_SECONDS) * _DAY_SECONDS + float(clock)

    def shown(self, number: int, cell: float | str | None) -> str:
        if cell is None or isinstance(cell, str):
            return cell or ""
        if self.kind(number) == "date":
            return str(datetime(1970, 1, 1) + timedelta(seconds=cell)).removesuffix(" 00:00:00")
        return str(bool(cell)) if self.kind(number) == "boolean" else f"{cell:.15g}"

    def keys(self, sample: Csr, at: np.ndarray, head: int) -> np.ndarray:
        """What orders rows by a column, given its entries and its first feature.

        That is each row's amount, and the last mark or category that it sets.
        """
        rows, indices = sample.indptr.searchsorted(at, "right") - 1, sample.indices[at]
        n_parts = len(self._placed[self.of(np.array([head]))[0]][0].parts) if self.schema else 0
        keys, is_head, is_mark = (
            np.zeros((2, len(sample.indptr) - 1)),
            indices == head,
            indices > head + n_parts,
        )
        keys[0, rows[is_head]], keys[1, rows[is_mark]] = (
            sample.values[at[is_head]],
            indices[is_mark],
        )
        return keys

    def head(self, number: int) -> int:
        return int(self._starts[number]) if self.schema else self.base + number

    def background(self, sample: Csr) -> Rows:
        """Rows in which each column has its quantiles, in an order of its own. Text is empty."""
        n_sampled, rng = len(sample.indptr) - 1, np.random.default_rng(0)
        n_rows = _BACKGROUND_ROWS if self.count <= _MOST_COLUMNS else 1
        middles = (2 * np.arange(n_rows) + 1) * n_sampled // (2 * n_rows)
        heads, kept = sample.indices, np.arange(len(sample.indices))
        if self.schema:  # A column's features move together, but not a vector's.
            kinds, numbers = np.array([c.kind for c, _ in self._placed]), self.of(heads)
            heads = np.where((kinds == "vector")[numbers], heads, self._starts[numbers])
            kept = kept[(kinds != "text")[numbers]]
        kept = kept[np.argsort(heads[kept], kind="stable")]
        _, firsts, counts = np.unique(heads[kept], return_index=True, return_counts=True)
        found = [np.zeros((2, 0), np.int64)]
        for first, count in np.c_[firsts, counts][2 * n_rows * counts >= n_sampled]:
            at = kept[first : first + count]
            donors = rng.permutation(np.lexsort(self.keys(sample, at, heads[at[0]]))[middles])
            rows, places = np.nonzero(
                donors[:, None] == sample.indptr.searchsorted(at, "right") - 1
            )
            found.append(np.array([rows, at[places]]))
        rows, at = np.hstack(found)
        return sorted_rows(n_rows, rows, sample.indices[at], sample.values[at])

    def typical_row(self) -> Rows:
        """For a model without a background: medians and the commonest categories, or zeros."""
        pairs = []
        if schema := self.schema:
            from ooc_elm.data.reading import ReadingOptions
            from ooc_elm.data.tables.kinds import kind_for

            for column, start in self._placed[: self.count]:
                kind = kind_for(replace(column, marks_missing=False), schema, ReadingOptions())
                own = kind.encode_cell(column.values[0] if column.kind == "category" else None)
                pairs += [(self.base + start + step, value) for step, value in own or () if value]
        indices, values = np.array(pairs, float).reshape(-1, 2).T
        return Rows(np.array([0, len(pairs)]), indices.astype(np.int64), values.astype(np.float32))


def sorted_rows(n_rows: int, rows: np.ndarray, indices: np.ndarray, values: np.ndarray) -> Rows:
    """From entries in any order."""
    order = np.lexsort((indices, rows))
    return Rows(pointers_from(np.bincount(rows, minlength=n_rows)), indices[order], values[order])


def as_block(rows: Csr) -> Block:
    arrays: dict[str, Any] = {"indptr": rows.indptr, "indices": rows.indices, "values": rows.values}
    return replace(Block.empty(), label_ptr=np.zeros_like(rows.indptr), **arrays)
