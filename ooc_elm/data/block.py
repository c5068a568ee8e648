"""A run of sparse rows with their labels: what every source yields and every kernel takes."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from ooc_elm.data import _rows
from ooc_elm.data.labels import LabelCounter, LabelSummary

if TYPE_CHECKING:
    from scipy.sparse import csr_array

INT32_MAX = 2**31 - 1
INT64_MAX = 2**63 - 1
# Stands for a missing qid among rows that have one.
NO_QID = -1
# Two pointers, a label, a weight and a qid.
ROW_OVERHEAD_BYTES = 40

_ARRAYS = ("indptr", "indices", "values", "label_ptr", "label_keys", "weights", "qid")


@dataclass(frozen=True, eq=False, repr=False)
class Block:
    """Rows in CSR form. Every array is C-contiguous, and may be a read-only view.

    Attributes
    ----------
    indptr : int64, (n_rows + 1,)
        Row ``r`` owns items ``indptr[r]:indptr[r + 1]``; it starts at 0.
    indices : int32 or int64, (nnz,)
        Feature indices as written in the file, rising within a row.
    values : float32 or float64, (nnz,)
        Finite and non-zero.
    label_ptr, label_keys : int64, (n_rows + 1,) and uint64
        Each row's label keys, in the same form.
    weights, qid : float64 and int64, (n_rows,), or None
        No weights means weights of 1.
    index_base, n_features
        The index of column 0, and the number of columns, of the whole source.
    labels
        The source's summary, which `y` needs for the labels' type and names.
    """

    indptr: np.ndarray
    indices: np.ndarray
    values: np.ndarray
    label_ptr: np.ndarray
    label_keys: np.ndarray
    weights: np.ndarray | None
    qid: np.ndarray | None
    index_base: int
    n_features: int
    labels: LabelSummary | None = None

    def __repr__(self) -> str:
        return f"Block(n_rows={self.n_rows}, n_features={self.n_features}, nnz={self.nnz})"

    @property
    def n_rows(self) -> int:
        return len(self.indptr) - 1

    @property
    def nnz(self) -> int:
        return len(self.values)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self._arrays().values())

    @property
    def longest_row(self) -> int:
        return int(np.diff(self.indptr).max(initial=0))

    @property
    def X(self) -> csr_array:
        """The rows as a SciPy array that shares the values; column 0 is `index_base`."""
        from scipy.sparse import csr_array

        dtype = index_dtype(max(self.n_features, self.nnz))
        columns = self.indices - self.index_base if self.index_base else self.indices
        matrix = csr_array((self.n_rows, self.n_features), dtype=self.values.dtype)
        # Assigned, because the constructor copies a view of a much larger buffer.
        matrix.indptr = self.indptr.astype(dtype)
        matrix.indices = columns.astype(dtype, copy=False)
        matrix.data = self.values
        matrix.has_canonical_format = True
        return matrix

    @property
    def y(self) -> Any:
        """The labels as an array; a list of lists for label sets; None if there are none."""
        summary = self.labels or self.count_labels()
        if summary.kind == "none" and not summary.multilabel:
            return None
        labels = summary.decode(self.label_keys)
        if not summary.multilabel and (np.diff(self.label_ptr) == 1).all():
            return labels
        items = labels.tolist()
        return [items[start:stop] for start, stop in pairwise(self.label_ptr.tolist())]

    def count_labels(self) -> LabelSummary:
        """Summarise the labels of these rows alone."""
        counter, known = LabelCounter(), self.labels
        counter.add(self.label_keys, known.spellings if known else None)
        sets = bool((known and known.multilabel) or (np.diff(self.label_ptr) > 1).any())
        return counter.summary(known.kind if known else None, sets)

    def slice(self, start: int, stop: int) -> Block:
        """Return rows `start` to `stop`, sharing everything but the pointers."""
        stop = min(stop, self.n_rows)
        start = min(start, stop)
        if start == 0 and stop == self.n_rows:
            return self
        indptr, label_ptr = self.indptr[start : stop + 1], self.label_ptr[start : stop + 1]
        return Block(
            indptr - indptr[0],
            self.indices[indptr[0] : indptr[-1]],
            self.values[indptr[0] : indptr[-1]],
            label_ptr - label_ptr[0],
            self.label_keys[label_ptr[0] : label_ptr[-1]],
            None if self.weights is None else self.weights[start:stop],
            None if self.qid is None else self.qid[start:stop],
            self.index_base,
            self.n_features,
            self.labels,
        )

    def take(self, row_numbers: Any) -> Block:
        """Copy the given rows, in the order given; they may repeat."""
        rows = checked_rows(row_numbers, self.n_rows)
        indptr, indices, values = take_ragged(rows, self.indptr, self.indices, self.values)
        label_ptr, label_keys = take_ragged(rows, self.label_ptr, self.label_keys)
        return Block(
            indptr,
            indices,
            values,
            label_ptr,
            label_keys,
            None if self.weights is None else self.weights[rows],
            None if self.qid is None else self.qid[rows],
            self.index_base,
            self.n_features,
            self.labels,
        )

    def copy(self) -> Block:
        return replace(self, **{name: array.copy() for name, array in self._arrays().items()})

    @staticmethod
    def concatenate(blocks: Iterable[Block]) -> Block:
        """Copy blocks into one, which spans the columns of them all."""
        parts = list(blocks)
        if not parts:
            return Block.empty()
        base = min(part.index_base for part in parts)
        return Block(
            _join_pointers([part.indptr for part in parts]),
            np.concatenate([part.indices for part in parts]),
            np.concatenate([part.values for part in parts]),
            _join_pointers([part.label_ptr for part in parts]),
            np.concatenate([part.label_keys for part in parts]),
            _join_optional(parts, "weights", 1.0),
            _join_optional(parts, "qid", np.int64(NO_QID)),
            base,
            max(part.index_base + part.n_features for part in parts) - base,
            _join_summaries([part.labels for part in parts]),
        )

    @staticmethod
    def empty(index_base: int = 0, n_features: int = 0) -> Block:
        """Return a block of no rows."""
        start, keys = np.zeros(1, np.int64), np.empty(0, np.uint64)
        indices, values = np.empty(0, np.int32), np.empty(0, np.float32)
        return Block(start, indices, values, start, keys, None, None, index_base, n_features)

    def feature_hashes(self) -> np.ndarray:
        """Hash each row's indices and its values as float32, whatever their dtypes."""
        hashes = np.empty(self.n_rows, np.uint64)
        _rows.hash_features(self.indptr, self.indices, self.values, hashes)
        return hashes

    def row_hashes(self) -> np.ndarray:
        """Hash each row's features, label set and weight."""
        hashes = self.feature_hashes()
        weights = np.ones(self.n_rows) if self.weights is None else self.weights + 0.0
        _rows.hash_targets(self.label_ptr, self.label_keys, weights.view(np.uint64), hashes)
        return hashes

    def exact_hashes(self) -> np.ndarray:
        """Row hashes that also tell apart rows whose values differ only beyond float32.

        They equal `row_hashes` wherever float32 holds a row exactly. Only those are in files.
        """
        hashes = self.row_hashes()
        if self.values.dtype == np.float64:
            with np.errstate(all="ignore"):
                rounded = self.values.astype(np.float32).astype(np.float64)
            lost = self.values.view(np.uint64) ^ rounded.view(np.uint64)
            terms = mixed(lost * (2 * self.indices.astype(np.uint64) + np.uint64(1)))
            running = np.r_[np.uint64(0), np.cumsum(terms)]
            hashes += np.diff(running[self.indptr])
        return hashes

    def is_well_formed(self, lowest_index: int = 0, highest_index: int = INT64_MAX) -> bool:
        """Check all that kernels rely on, trusting no pointer."""
        weights, keys = self.weights, self.label_keys
        return (
            len(self.indices) == len(self.values)
            and len(self.label_ptr) == len(self.indptr)
            and all(part is None or len(part) == self.n_rows for part in (weights, self.qid))
            and _rows.pointers_are_valid(self.indptr, self.nnz)
            and _rows.pointers_are_valid(self.label_ptr, len(keys))
            and (weights is None or bool(((weights >= 0) & (weights < np.inf)).all()))
            and not np.isinf(keys.view(np.float64)).any()
            and _rows.first_bad_row(
                self.indptr, self.indices, self.values, lowest_index, min(highest_index, INT64_MAX)
            )
            < 0
        )

    def _arrays(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _ARRAYS if getattr(self, name) is not None}


def mixed(values: np.ndarray) -> np.ndarray:
    """Scramble uint64 values one to one; 0 stays 0."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def index_dtype(highest_index: int) -> type[np.signedinteger]:
    return np.int32 if highest_index <= INT32_MAX else np.int64


def checked_rows(row_numbers: Any, n_rows: int) -> np.ndarray:
    """Return row numbers as int64, refusing any outside ``range(n_rows)``."""
    rows = np.ascontiguousarray(row_numbers, dtype=np.int64).reshape(-1)
    if len(rows) and not 0 <= rows.min() <= rows.max() < n_rows:
        raise IndexError(f"rows {rows.min()} to {rows.max()} are not all among {n_rows} rows")
    return rows


def pointers_from(lengths: np.ndarray) -> np.ndarray:
    pointers = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=pointers[1:])
    return pointers


def copy_items(
    source: np.ndarray, starts: np.ndarray, target: np.ndarray, to: np.ndarray, lengths: np.ndarray
) -> None:
    """Copy ``source[starts[i]:][:lengths[i]]`` to ``target[to[i]:]`` for every ``i``."""
    size = target.itemsize
    source = np.ascontiguousarray(source, dtype=target.dtype)
    _rows.copy_spans(
        source.view(np.uint8), starts * size, target.view(np.uint8), to * size, lengths * size
    )


def take_ragged(rows: np.ndarray, pointers: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
    """Return the pointers of the chosen rows, then their items from each array."""
    starts = pointers[rows].astype(np.int64, copy=False)
    lengths = pointers[rows + 1] - starts
    taken = [pointers_from(lengths)]
    for array in arrays:
        taken.append(np.empty(taken[0][-1], array.dtype))
        copy_items(array, starts, taken[-1], taken[0][:-1], lengths)
    return taken


def drop_zeros(
    indptr: np.ndarray, indices: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    zeros = np.flatnonzero(values == 0)
    return indptr - np.searchsorted(zeros, indptr), np.delete(indices, zeros), values[values != 0]


def _join_pointers(pointers: list[np.ndarray]) -> np.ndarray:
    return pointers_from(np.concatenate([part[1:] - part[:-1] for part in pointers]))


def _join_optional(parts: list[Block], name: str, default: Any) -> np.ndarray | None:
    columns = [getattr(part, name) for part in parts]
    if all(column is None for column in columns):
        return None
    return np.concatenate(
        [
            np.full(part.n_rows, default) if column is None else column
            for part, column in zip(parts, columns, strict=True)
        ]
    )


def _join_summaries(summaries: list[LabelSummary | None]) -> LabelSummary | None:
    distinct = list(dict.fromkeys(summary for summary in summaries if summary))
    return LabelSummary.join(distinct) if distinct else None
