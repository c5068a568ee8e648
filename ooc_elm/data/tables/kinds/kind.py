"""What every kind of column does, and what those with one measure a row have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ooc_elm.data.reading import ReadingOptions
from ooc_elm.data.schema import Column, Schema
from ooc_elm.data.tables.arrow import Array
from ooc_elm.data.tables.cells import Faults, Origin, is_list
from ooc_elm.data.tables.profile import ColumnRows
from ooc_elm.data.vocabulary import Vocabulary
from ooc_elm.errors import DataError
from ooc_elm.runtime.graph import Graph

# Reasons to leave a column out.
EMPTY, IDENTIFIER = "empty", "an identifier"
# As `Entries.first`: the steps are features of the whole schema, which updates added.
ADDED = -1
_SAMPLED_ROWS = 4096
# Its multiples spread evenly, and fall in step with no period of the rows.
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class Entries(NamedTuple):
    """Values of the features ``first + steps`` of a column, one a row unless `rows` is given."""

    first: int
    values: np.ndarray
    steps: np.ndarray | None = None
    rows: np.ndarray | None = None


# One cell's values, each with its feature, which is counted from the column's first.
Pairs = list[tuple[int, float]]


class Kind(ABC):
    """One column of a schema at work.

    Attributes
    ----------
    surprises
        How many of the encoded rows had something that the training table gave no place to.
    orders_rows
        Whether `survey` found the rows to be in this column's order of time.
    """

    holds_lists = orders_rows = False

    def __init__(self, column: Column, schema: Schema, options: ReadingOptions) -> None:
        self.column, self.schema, self.options = column, schema, options
        self.surprises: Counter[str] = Counter()
        self._origin: Origin | None = None

    @staticmethod
    @abstractmethod
    def claim(profile: ColumnRows, options: ReadingOptions) -> Column | str | None:
        """A draft if the column is of this kind, or a reason to leave it out; otherwise None."""

    def start(self, origin: Origin) -> None:  # noqa: B027
        """Get ready for the cells of another file."""

    @abstractmethod
    def read(self, cells: Array) -> tuple[Any, Faults | None]:
        """The values of some cells, in the form that `encode` takes."""

    @abstractmethod
    def survey(self, profile: ColumnRows) -> Column | str:
        """Complete the draft from all the rows, or give a reason to leave the column out."""

    @abstractmethod
    def encode(self, values: Any) -> Iterator[Entries]: ...

    @abstractmethod
    def traced(self, graph: Graph) -> Iterator[Entries]:
        """What `encode` gives, for the column's input to an ONNX graph."""

    def encode_cell(self, cell: Any) -> Pairs | None:
        """Quickly, for one Python value or None, unless that takes all the rules of `read`."""
        return None

    def pairs(self, values: Any) -> Pairs:
        """What `encode` gives for one row."""
        pairs: Pairs = []
        for first, found, steps, _ in self.encode(values):
            first = -self.schema.features[self.column.name].start if first == ADDED else first
            features = [first] if steps is None else (first + steps).tolist()
            pairs += zip(features, found.tolist(), strict=True)
        return pairs

    def traced_gaps(self, values: Any, missing: Any = None) -> tuple[Any, list[Entries]]:
        """`filled`, and `missing_marks` for the `missing` values or else for all that are NaN."""
        column, gaps = self.column, np.isnan(values)
        mark = Entries(column.n_features - 1, gaps if missing is None else gaps & missing)
        return np.where(gaps, column.fill or 0.0, values), [mark] * column.marks_missing

    def new_values(self, profile: ColumnRows) -> Vocabulary | None:
        """The values of these later rows that should get features of their own."""
        return None

    def read_from(self, origin: Origin, cells: Array) -> tuple[Any, Faults | None]:
        if origin is not self._origin:
            self._origin = origin
            self.start(origin)
        if is_list(cells) != self.holds_lists and cells.null_count < len(cells):
            raise DataError(
                f"{origin.name}, column {self.column.name!r} holds {cells.type}, but it is a "
                f"{self.column.kind} column. Convert it."
            )
        return self.read(cells)

    def read_all(self, profile: ColumnRows) -> Iterator[tuple[int, Any]]:
        """Each batch's number and values. A wrong cell is an error."""
        for batch, cells in profile:
            origin = profile.batches.origins[batch]
            values, faults = self.read_from(origin, cells)
            if faults:
                raise origin.error(profile.name, cells, profile.batches.places(batch), faults)
            yield batch, values

    def filled(self, values: np.ndarray, missing: np.ndarray) -> np.ndarray:
        return np.where(missing, self.column.fill or 0.0, values) if missing.any() else values

    def missing_marks(self, missing: np.ndarray) -> Iterator[Entries]:
        if not (n_missing := int(np.count_nonzero(missing))):
            return
        if self.column.marks_missing:
            yield Entries(self.column.n_features - 1, missing)
        else:
            self.surprises["no value, unlike any in training"] += n_missing


class Measures:
    """The count and the ends of the numbers that are not NaN, and an even sample of them."""

    def __init__(self) -> None:
        self.n_rows = self.n_present = 0
        self.low, self.high = np.inf, -np.inf
        self._limit = np.uint64(2**64 - 1)
        self._tickets, self._values = np.empty(0, np.uint64), np.empty(0)

    def add(self, values: np.ndarray) -> None:
        self.n_rows += len(values)
        if np.isnan(low := values.min(initial=np.inf)):
            values = values[values == values]
            low = values.min(initial=np.inf)
        self.low, self.high = min(self.low, float(low)), float(values.max(initial=self.high))
        tickets = np.arange(self.n_present, self.n_present + len(values), dtype=np.uint64)
        tickets *= _GOLDEN
        self.n_present += len(values)
        rows = np.flatnonzero(tickets <= self._limit)
        self._tickets = np.concatenate([self._tickets, tickets[rows]])
        self._values = np.concatenate([self._values, values[rows]])
        if len(self._values) > _SAMPLED_ROWS:
            kept = np.argpartition(self._tickets, _SAMPLED_ROWS - 1)[:_SAMPLED_ROWS]
            self._tickets, self._values = self._tickets[kept], self._values[kept]
            self._limit = self._tickets.max()

    @property
    def sample(self) -> np.ndarray:
        return np.sort(self._values) if len(self._values) else np.zeros(1)

    def median_and_spread(self) -> tuple[float, float]:
        """The spread is that of the middle eight tenths, or of all if those are equal."""
        sample = self.sample
        low, median, high = (float(sample[len(sample) * n // 10]) + 0.0 for n in (1, 5, 9))
        return median, high - low or float(np.ptp(sample))
