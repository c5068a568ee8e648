"""The labels that go with a matrix, turned into keys a block at a time."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import cached_property
from itertools import islice
from numbers import Integral, Real
from typing import Any

import numpy as np

from ooc_elm.data.arrays.matrix import CsrMatrix, DenseMatrix, RowNumbers, row_place
from ooc_elm.data.block import Block, pointers_from
from ooc_elm.data.frames import column_names_of, library_of
from ooc_elm.data.labels import (
    EXACT_INTEGERS,
    KINDS,
    MAX_CLASSES,
    NO_LABELS,
    LabelCounter,
    LabelKind,
    LabelSummary,
    label_key,
)
from ooc_elm.data.source import BLOCK_ROWS
from ooc_elm.errors import DataError

logger = logging.getLogger("ooc_elm")

Names = dict[int, str]

_COLLECTIONS = (list, tuple, set, frozenset, np.ndarray)


class LabelLayout:
    """Labels for `n_rows` rows; subclasses say how they are laid out."""

    n_rows: int
    name: str
    kind: LabelKind = "none"
    multilabel = False
    largest_set = 0  # Known once `summary` is.
    target_names: Sequence[str] = ()

    def read(self, rows: RowNumbers, names: Names | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows' label pointers and keys, and note spellings in `names`."""
        raise NotImplementedError

    def added_to(self, block: Block, rows: RowNumbers) -> Block:
        label_ptr, label_keys = self.read(rows)
        return replace(block, label_ptr=label_ptr, label_keys=label_keys, labels=self.summary)

    @cached_property
    def summary(self) -> LabelSummary:
        counter = LabelCounter()
        self._count(counter)
        return counter.summary(self.kind, self.multilabel)

    def _count(self, counter: LabelCounter) -> None:
        names: Names = {}
        for rows in self._batches():
            if len(names) > MAX_CLASSES:
                names = {}
            n_known = len(names)
            pointers, keys = self.read(rows, names)
            self.largest_set = max(self.largest_set, int(np.diff(pointers).max()))
            counter.add(keys, dict(islice(names.items(), n_known, None)))

    def _batches(self) -> Iterator[slice]:
        for start in range(0, self.n_rows, BLOCK_ROWS):
            yield slice(start, min(start + BLOCK_ROWS, self.n_rows))

    def _key(self, label: Any, names: Names | None, rows: RowNumbers, position: int) -> int:
        label = _plain(label) if isinstance(label, Decimal) else label
        try:
            key = label_key(label)
        except DataError as error:
            raise DataError(f"{row_place(self.name, rows, position)}: {error}") from None
        kind: LabelKind = "real"
        if isinstance(label, str | bytes):
            kind = "text"
            label = label.decode(errors="surrogateescape") if isinstance(label, bytes) else label
        elif isinstance(label, Integral | np.bool_):
            kind, label = "integer", int(label)
        if names is not None:
            self.kind = max(self.kind, kind, key=KINDS.index)
            if kind != "real":
                names.setdefault(key, str(label))
        return key


class LabelColumn(LabelLayout):
    """One number or string a row, or one code a row into `categories`."""

    def __init__(self, column: Any, name: str, categories: np.ndarray | None = None) -> None:
        self.n_rows, self.name = column.shape[0], name
        self._column, self._categories = column, categories
        dtype = (column if categories is None else categories).dtype
        if dtype.kind not in "fiubSUOT":
            raise DataError(f"{name} has dtype {dtype}. Labels must be real numbers or strings.")
        self.kind = "real" if dtype.kind == "f" else "integer"

    def read(self, rows: RowNumbers, names: Names | None = None) -> tuple[np.ndarray, np.ndarray]:
        labels = np.asarray(self._column[rows]).reshape(-1)
        if self._categories is not None:
            self._require((labels >= 0) & (labels < len(self._categories)), rows, "missing")
            labels = self._categories[labels]
        pointers = np.arange(len(labels) + 1, dtype=np.int64)
        if labels.dtype.kind in "fiub":
            numbers = labels.astype(np.float64) + 0.0
            self._require(np.isfinite(numbers), rows, "NaN or infinite")
            if labels.dtype.kind == "f" or (np.abs(numbers) < EXACT_INTEGERS).all():
                return pointers, numbers.view(np.uint64)
        known: dict[Any, int] = {}
        keys = []
        for position, label in enumerate(labels.tolist()):
            try:
                keys.append(known[label])
            except (KeyError, TypeError):
                keys.append(self._key(label, names, rows, position))
                known[label] = keys[-1]
        return pointers, np.array(keys, np.uint64)

    def _require(self, valid: np.ndarray, rows: RowNumbers, fault: str) -> None:
        if not valid.all():
            place = row_place(self.name, rows, int(np.argmin(valid)))
            raise DataError(f"{place}: the label is {fault}. Drop the rows that have no label.")


class LabelSets(LabelLayout):
    """A collection of labels a row."""

    multilabel = True

    def __init__(self, sets: Sequence[Any] | np.ndarray, name: str) -> None:
        self.n_rows, self.name, self._sets = len(sets), name, sets

    def read(self, rows: RowNumbers, names: Names | None = None) -> tuple[np.ndarray, np.ndarray]:
        chosen = self._sets[rows] if isinstance(rows, slice) else [self._sets[r] for r in rows]
        keys, counts = [], []
        for position, labels in enumerate(chosen):
            labels = labels if isinstance(labels, _COLLECTIONS) else [labels]
            own = sorted({self._key(label, names, rows, position) for label in labels})
            keys += own
            counts.append(len(own))
        return pointers_from(np.array(counts, np.int64)), np.array(keys, np.uint64)


class LabelIndicators(LabelLayout):
    """A 0/1 matrix whose column numbers are the labels.

    With `one_hot`, a matrix that has a single 1 in every row gives classes, not label sets.
    """

    kind = "integer"

    def __init__(self, matrix: DenseMatrix | CsrMatrix, one_hot: bool = False) -> None:
        self.n_rows, self.name, self._matrix = matrix.n_rows, matrix.name, matrix
        self.multilabel = not one_hot

    def read(self, rows: RowNumbers, names: Names | None = None) -> tuple[np.ndarray, np.ndarray]:
        counts, columns = [], []
        for start, stop in self._matrix.runs(rows):
            part = sub_rows(rows, start, stop)
            pointers, indices, values = self._matrix.read(part, 0)
            if (values != 1).any():
                position = int(np.searchsorted(pointers, np.argmax(values != 1), side="right")) - 1
                raise DataError(
                    f"{row_place(self.name, part, position)}: labels in several columns must all "
                    "be 0 or 1. Give several real targets as a dense y, or as a table."
                )
            counts.append(np.diff(pointers))
            columns.append(indices.astype(np.float64))
        return pointers_from(np.concatenate(counts)), np.concatenate(columns).view(np.uint64)

    def _count(self, counter: LabelCounter) -> None:
        every = np.arange(self._matrix.n_columns, dtype=np.float64).view(np.uint64)
        counter.add(every, counts=np.zeros(len(every), np.int64))
        for batch in self._batches():
            for run in self._matrix.runs(batch):
                pointers, keys = self.read(sub_rows(batch, *run))
                self.multilabel = self.multilabel or bool((np.diff(pointers) != 1).any())
                self.largest_set = max(self.largest_set, int(np.diff(pointers).max()))
                counter.add(keys)


class SeveralTargets(LabelLayout):
    """A real number for each row and target, with NaN where a row lacks one."""

    summary = NO_LABELS

    def __init__(self, array: np.ndarray, names: Sequence[str]) -> None:
        self.n_rows, self.name, self._array, self.target_names = len(array), "y", array, names
        for rows in self._batches():
            for row, column in np.argwhere(np.isinf(array[rows]))[:1]:
                raise DataError(
                    f"{row_place('y', rows, row)}: target {names[column]} is infinite. Use NaN "
                    "where a row lacks a target."
                )

    def added_to(self, block: Block, rows: RowNumbers) -> Block:
        targets = np.array(self._array[rows], np.float64, order="C")
        return replace(block, extra=block.extra | {"targets": targets})


def sub_rows(rows: RowNumbers, start: int, stop: int) -> RowNumbers:
    """Return the rows at positions `start` to `stop` among `rows`."""
    if isinstance(rows, slice):
        return slice(rows.start + start, rows.start + stop)
    return rows[start:stop]


def array_labels(array: Any, name: str, one_hot: bool = False) -> LabelLayout:
    if len(array.shape) == 1 or array.shape[1:] == (1,):
        return LabelColumn(array, name)
    if len(array.shape) == 2:
        return LabelIndicators(DenseMatrix(array, name), one_hot)
    raise DataError(f"{name} has shape {array.shape}. Give one label, or one 0/1 row, a row.")


def labels_of(y: Any) -> LabelLayout:
    """Recognise the layout of labels that a caller passed."""
    if hasattr(y, "tocsr"):
        if len(y.shape) == 1:
            return LabelColumn(y.toarray(), "y")
        y = y.tocsr()
        return LabelIndicators(CsrMatrix(y.indptr, y.indices, y.data, y.shape, "y"))
    if isinstance(y, set | frozenset):
        return LabelSets([y], "y")
    if isinstance(y, list | tuple):
        if any(isinstance(item, _COLLECTIONS) for item in y):
            return _nested_labels(y)
        # As objects, since NumPy would round large integers and turn a NaN among strings to text.
        array = np.array(y) if all(isinstance(item, float) for item in y) else np.array(y, object)
        return LabelColumn(array, "y")
    array = np.atleast_1d(_array_of(y))
    if array.ndim == 2 and array.shape[1] > 1 and array.dtype.kind in "fiu":
        parts = (array[start : start + BLOCK_ROWS] for start in range(0, len(array), BLOCK_ROWS))
        if any(((part != 0) & (part != 1)).any() for part in parts):
            names = column_names_of(y) if library_of(y) else map(str, range(array.shape[1]))
            return SeveralTargets(array, tuple(names))
    if (
        array.dtype == object
        and array.ndim == 1
        and any(isinstance(i, _COLLECTIONS) for i in array)
    ):
        return _nested_labels(array)
    return array_labels(array, "y")


def _plain(number: Decimal) -> int | float:
    return int(number) if number.is_finite() and number == int(number) else float(number)


def _array_of(y: Any) -> np.ndarray:
    if getattr(y, "null_count", 0) and type(y).__module__.startswith("pyarrow"):
        return np.array(y.to_pylist(), object)  # NumPy would be given a value for each null.
    if library_of(y) == "pandas" and y.ndim == 2 and all(t.kind in "fiu" for t in y.dtypes):
        return np.asarray(y.to_numpy(np.float64, na_value=np.nan) if y.shape[1] > 1 else y)
    return np.asarray(y)


def _nested_labels(rows: Sequence[Any] | np.ndarray) -> LabelLayout:
    """Tell an array that was turned into nested lists from a list of labels for each row."""
    is_table = all(
        isinstance(row, list | tuple | np.ndarray) and len(row) == len(rows[0]) for row in rows
    )
    if not is_table or not all(np.isscalar(item) for row in rows for item in row):
        return LabelSets(rows, "y")
    if len(rows[0]) == 1:
        return labels_of([row[0] for row in rows])
    if not len(rows[0]) or not all(isinstance(i, Real | np.bool_) for row in rows for i in row):
        return LabelSets(rows, "y")
    table = np.array(list(rows), np.float64)
    if table.shape[1] == 2 and (table == (0, 1)).all():
        logger.warning(
            "Every row of y is [0, 1], which is read as the set of the labels 0 and 1. Write "
            "{0, 1} to say so, or give a NumPy array if it is a row of a 0/1 matrix."
        )
    elif np.isin(table, (0, 1)).all() or (table != np.floor(table)).any():
        return labels_of(table)
    return LabelSets(rows, "y")
