"""A run of sparse rows with their labels: what every source yields and every kernel takes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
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

# What a row has in an array that only other rows came with; NaN in any other.
_DEFAULTS = {"weights": 1.0, "qid": np.int64(NO_QID), "exposure": 1.0}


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
    extra : float64, (n_rows,) or (n_rows, k), by name
        ``"exposure"`` multiplies a row's expected amount. ``"targets"`` has several real targets,
        with NaN where a row lacks one; such rows have no label keys.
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
    extra: dict[str, np.ndarray] = field(default_factory=dict)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"extra": {}} | state)  # Pickles of release 1.0.0 have none.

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
        ragged = (self.indptr, self.indices, self.values, self.label_ptr, self.label_keys)
        return sum(array.nbytes for array in (*ragged, *self.per_row.values()))

    @property
    def per_row(self) -> dict[str, np.ndarray]:
        """The arrays that have one entry a row, by name."""
        arrays = {"weights": self.weights, "qid": self.qid, **self.extra}
        return {name: array for name, array in arrays.items() if array is not None}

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
        if "targets" in self.extra:
            return self.extra["targets"]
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
        return self._like(
            lambda array: array[start:stop],
            indptr - indptr[0],
            self.indices[indptr[0] : indptr[-1]],
            self.values[indptr[0] : indptr[-1]],
            label_ptr - label_ptr[0],
            self.label_keys[label_ptr[0] : label_ptr[-1]],
        )

    def take(self, row_numbers: Any) -> Block:
        """Copy the given rows, in the order given; they may repeat."""
        rows = checked_rows(row_numbers, self.n_rows)
        features = take_ragged(rows, self.indptr, self.indices, self.values)
        labels = take_ragged(rows, self.label_ptr, self.label_keys)
        return self._like(lambda array: array[rows], *features, *labels)

    def copy(self) -> Block:
        ragged = (self.indptr, self.indices, self.values, self.label_ptr, self.label_keys)
        return self._like(np.copy, *map(np.copy, ragged))

    def weighed(self, factors: np.ndarray) -> Block:
        """These rows with their weights multiplied by `factors`."""
        return replace(self, weights=factors * (1.0 if self.weights is None else self.weights))

    @staticmethod
    def concatenate(blocks: Iterable[Block]) -> Block:
        """Copy blocks into one, which spans the columns of them all."""
        parts = list(blocks)
        if not parts:
            return Block.empty()
        base, per_row = min(part.index_base for part in parts), _join_per_row(parts)
        return Block(
            _join_pointers([part.indptr for part in parts]),
            np.concatenate([part.indices for part in parts]),
            np.concatenate([part.values for part in parts]),
            _join_pointers([part.label_ptr for part in parts]),
            np.concatenate([part.label_keys for part in parts]),
            per_row.pop("weights", None),
            per_row.pop("qid", None),
            base,
            max(part.index_base + part.n_features for part in parts) - base,
            _join_summaries([part.labels for part in parts]),
            per_row,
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
        """Hash each row's features, label set, weight and extra arrays."""
        hashes = self.feature_hashes()
        weights = np.ones(self.n_rows) if self.weights is None else self.weights + 0.0
        _rows.hash_targets(self.label_ptr, self.label_keys, weights.view(np.uint64), hashes)
        for _, array in sorted(self.extra.items()):
            bits = np.where(np.isnan(array), np.nan, array + 0.0).view(np.uint64)
            for column in np.atleast_2d(bits.T):
                hashes = mixed(hashes + column)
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
            and all(len(array) == self.n_rows for array in self.per_row.values())
            and not any(np.isinf(array).any() for array in self.extra.values())
            and _rows.pointers_are_valid(self.indptr, self.nnz)
            and _rows.pointers_are_valid(self.label_ptr, len(keys))
            and (weights is None or bool(((weights >= 0) & (weights < np.inf)).all()))
            and not np.isinf(keys.view(np.float64)).any()
            and _rows.first_bad_row(
                self.indptr, self.indices, self.values, lowest_index, min(highest_index, INT64_MAX)
            )
            < 0
        )

    def _like(
        self,
        pick: Callable[[np.ndarray], np.ndarray],
        indptr: np.ndarray,
        indices: np.ndarray,
        values: np.ndarray,
        label_ptr: np.ndarray,
        label_keys: np.ndarray,
    ) -> Block:
        """Other rows of this source, whose entries `pick` takes from each array of `per_row`."""
        extra = {name: pick(array) for name, array in self.per_row.items()}
        rows = (label_ptr, label_keys, extra.pop("weights", None), extra.pop("qid", None))
        source = (self.index_base, self.n_features, self.labels)
        return Block(indptr, indices, values, *rows, *source, extra)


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


def default_entries(name: str, n_rows: int, like: np.ndarray) -> np.ndarray:
    """One of a block's `per_row` arrays, for rows that came without it."""
    return np.full((n_rows, *like.shape[1:]), _DEFAULTS.get(name, np.nan))


def _join_per_row(parts: list[Block]) -> dict[str, np.ndarray]:
    own = [part.per_row for part in parts]
    return {
        name: np.concatenate(
            [
                arrays[name] if name in arrays else default_entries(name, part.n_rows, like)
                for part, arrays in zip(parts, own, strict=True)
            ]
        )
        for name, like in {name: arrays[name] for arrays in own for name in arrays}.items()
    }


def _join_summaries(summaries: list[LabelSummary | None]) -> LabelSummary | None:
    distinct = list(dict.fromkeys(summary for summary in summaries if summary))
    return LabelSummary.join(distinct) if distinct else None
