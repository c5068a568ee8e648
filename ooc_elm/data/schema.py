"""How a table's columns become features. It is learned once, and kept in stores and models."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from ooc_elm.data.vocabulary import Vocabulary

Role = Literal["amount", "trend", "cycle", "category", "other", "missing", "words"]

WORD_FEATURES = 2**16
# Each kind, with the role and the number of the features that its columns begin with.
KINDS: dict[str, tuple[Role, int]] = {
    "number": ("amount", 1),
    "boolean": ("amount", 1),
    "vector": ("amount", 1),
    "date": ("trend", 1),
    "category": ("category", 0),
    "text": ("words", WORD_FEATURES),
}
CALENDAR_PARTS = ("month", "day", "weekday", "hour", "yearday")
# The index of a table's first feature, as in LIBSVM text.
INDEX_BASE = 1
_DESCRIBED_VALUES = 4096


class Span(NamedTuple):
    """A run of one column's `features`, counted from 0, that all have one role.

    ========  ==================================================================================
    amount    Numbers, or 1 and 0 for true and false. A missing one has been filled in
    trend     A date's days from the middle of training. Later rows lie beyond all earlier ones
    cycle     A date's calendar parts, whose values come round again
    category  One for each value, the commonest first. A row sets at most one, to 1
    other     1 for a value that is rare, unseen or infinite
    missing   1 for a missing value
    words     Hashed words, at length 1
    ========  ==================================================================================
    """

    column: str
    kind: str
    role: Role
    features: range


@dataclass(frozen=True)
class Column:
    """One column. The defaults are what stored columns that lack a field mean.

    Attributes
    ----------
    fill, offset
        What stands for a missing value, and what is subtracted so that float32 keeps the digits
        that vary. Dates count seconds from 1970. Without a fill, a missing value is an error.
    marks_missing, marks_other, marks_infinite
        Whether there is a feature for missing values, for values not in `values`, and for
        infinite numbers.
    parts, zones
        A date's calendar parts, and the time zones that training had.
    length
        The numbers in each cell of a vector.
    limits
        The lowest and highest finite number of training, which stand for infinite ones.
    values
        The categories that have a feature, or the words that a column of numbers repeats.
    as_numbers
        Whether categories that are numbers count by their value, so that 2.50 is 2.5.
    unit
        The sign or unit that a number's cells carry.
    date_order, date_format, decimal
        How training wrote dates ("dmy" or "mdy") and numbers, for files that do not show it.
        `decimal` is kept only if the table's columns differed in theirs.
    """

    name: str
    kind: str
    fill: float | None = None
    offset: float = 0.0
    marks_missing: bool = False
    marks_other: bool = False
    values: Vocabulary = field(default=Vocabulary.of())
    parts: tuple[str, ...] = ()
    marks_infinite: bool = False
    zones: tuple[str, ...] = ("UTC",)
    length: int = 1
    limits: tuple[float, ...] = ()
    unit: str = field(default="", compare=False)
    as_numbers: bool = field(default=False, compare=False)
    date_order: str | None = field(default=None, compare=False)
    date_format: str | None = field(default=None, compare=False)
    decimal: str | None = field(default=None, compare=False)

    def runs(self) -> list[tuple[Role, int]]:
        """The role and the length of each run of its features, in order."""
        role, count = KINDS[self.kind]
        runs: list[tuple[Role, int]] = [
            (role, count * self.length),
            ("cycle", len(self.parts)),
            ("category", len(self.values)),
            ("other", self.marks_other + self.marks_infinite),
            ("missing", int(self.marks_missing)),
        ]
        return [run for run in runs if run[1]]

    @cached_property
    def n_features(self) -> int:
        return sum(count for _, count in self.runs())

    def feature_names(self) -> list[str]:
        role, count = KINDS[self.kind]
        own = [f"{self.name}: {role} {number}" for number in range(count * self.length)]
        marks = ["other"] * self.marks_other + ["infinite"] * self.marks_infinite
        return [
            *([self.name] if len(own) == 1 else own),
            *(f"{self.name}: {part}" for part in self.parts),
            *(f"{self.name} = {value}" for value in self.values),
            *(f"{self.name}: {mark}" for mark in marks + ["missing"] * self.marks_missing),
        ]

    def is_valid(self) -> bool:
        spelling = (self.date_order or "", self.date_format or "", self.unit)
        return (
            self.kind in KINDS
            and all(isinstance(text, str) for text in (self.name, *self.zones, *spelling))
            and math.isfinite(self.offset + (self.fill or 0) + sum(self.limits))
            and isinstance(self.marks_missing & self.marks_other & self.marks_infinite, bool)
            and set(self.parts) <= set(CALENDAR_PARTS if self.kind == "date" else ())
            and (self.kind in ("category", "number") or not (self.marks_other or self.values))
            and self.length in range(1, 2**20 if self.kind == "vector" else 2)
            and len(self.limits) in (0, 2)
            and self.decimal in (None, ".", ",")
        )


@dataclass(frozen=True)
class Schema:
    """The columns that are features, those with a role, and those left out, each with why.

    Attributes
    ----------
    target_kind
        "number", "boolean", "category", "code" for classes that look like numbers, or "verbatim"
        if even NA is a class.
    targets
        Several targets, in place of `target`.
    added
        Categories that updates brought, as columns of those values alone. Their features follow
        all others. A row with such a value also sets its column's *other*, as it did before.
    encoding, sep, decimal
        How the training table was written, where that is known.
    optional
        The columns that some of its files lacked, as later ones may.
    sorted_by
        The date column in whose order the rows were, up, down or id by id, if there was one.
    """

    columns: tuple[Column, ...]
    target: str | None = None
    target_kind: str | None = None
    weight: str | None = None
    group: str | None = None
    left_out: dict[str, str] = field(default_factory=dict)
    added: tuple[Column, ...] = ()
    encoding: str | None = field(default=None, compare=False)
    sep: str | None = field(default=None, compare=False)
    decimal: str | None = field(default=None, compare=False)
    optional: tuple[str, ...] = field(default=(), compare=False)
    sorted_by: str | None = field(default=None, compare=False)
    targets: tuple[str, ...] = ()
    exposure: str | None = None

    @classmethod
    def of_numbers(cls, names: Sequence[str]) -> Schema:
        """The schema of a matrix whose columns have these names, or none."""
        return cls(tuple(Column(name, "number") for name in names))

    @property
    def target_columns(self) -> tuple[str, ...]:
        return (self.target,) if self.target is not None else self.targets

    @cached_property
    def spans(self) -> tuple[Span, ...]:
        """Every feature's column and role, in the order of the features."""
        return tuple(
            Span(column.name, column.kind, role, range(first, first + count))
            for column, start in self.placed()
            for role, first, count in _runs_from(column, start)
        )

    def placed(self) -> Iterator[tuple[Column, int]]:
        """Each column and each addition, with its first feature."""
        start = 0
        for column in self.columns + self.added:
            yield column, start
            start += column.n_features

    @cached_property
    def features(self) -> dict[str, range]:
        """Each column's features, counted from 0, apart from those that were added."""
        placed = zip(self.columns, self.placed(), strict=False)
        return {c.name: range(start, start + c.n_features) for c, (_, start) in placed}

    @cached_property
    def n_features(self) -> int:
        return sum(column.n_features for column in self.columns + self.added)

    @property
    def n_first_features(self) -> int:
        """Those of training, which come before any that were added."""
        return sum(column.n_features for column in self.columns)

    @cached_property
    def additions(self) -> dict[str, tuple[Vocabulary, np.ndarray]]:
        """By column, all the values that updates added, and the feature of each."""
        parts: dict[str, list[tuple[Vocabulary, np.ndarray]]] = {}
        for column, start in list(self.placed())[len(self.columns) :]:
            features = np.arange(start, start + column.n_features, dtype=np.int32)
            parts.setdefault(column.name, []).append((column.values, features))
        return {
            name: (Vocabulary.joined([v for v, _ in own]), np.concatenate([f for _, f in own]))
            for name, own in parts.items()
        }

    @property
    def is_plain(self) -> bool:
        """Whether the features are the columns as they stand, so that a matrix means the same."""
        return all(c.runs() == [("amount", 1)] and not c.offset for c in self.columns)

    @property
    def is_matrix(self) -> bool:
        """Whether it stands for a matrix, rather than was learned from a table."""
        return all(column.kind == "number" and column.fill is None for column in self.columns)

    @property
    def nbytes(self) -> int:
        """The memory that it takes while it is used."""
        return sum(2048 + 6 * len(c.name) for c in self.columns + self.added) + self.values_bytes

    @property
    def values_bytes(self) -> int:
        return sum(column.values.nbytes for column in self.columns + 2 * self.added)

    def encodes_like(self, other: Schema) -> bool:
        """Whether a feature means the same in both. One may have had more updates."""
        n_shared = min(len(self.added), len(other.added))
        ours, theirs = ((one.columns, one.added[:n_shared]) for one in (self, other))
        return self is other or ours == theirs

    def describe(self) -> dict[str, Any]:
        """What `info --json` shows."""
        described = [
            _fields_of(column)
            | {"values": column.values[:_DESCRIBED_VALUES], "n_values": len(column.values)}
            | {"first_feature": start, "n_features": column.n_features}
            for column, start in self.placed()
        ]
        return json.loads(json.dumps(self._with_columns(described)))

    def to_array(self) -> np.ndarray:
        """The bytes that are stored: JSON, and after a zero byte the values of the categories."""
        columns = self.columns + self.added
        listed = [_fields_of(column) | {"values": len(column.values)} for column in columns]
        text = json.dumps(self._with_columns(listed), separators=(",", ":")).encode()
        head = np.frombuffer(text + bytes(4 - len(text) % 4), np.uint8)
        return np.concatenate([head, *(part for c in columns for part in c.values.parts())])

    @classmethod
    def from_array(cls, data: np.ndarray) -> Schema:
        """The inverse of `to_array`, whose values are views; raises ValueError for other bytes."""
        try:
            end = int(data.argmin()) if data.min() == 0 else len(data)
            members, rest = json.loads(data[:end].tobytes()), data[end + 4 - end % 4 :]
            for key in ("columns", "added"):
                columns = []
                for item in members.get(key, ()):
                    if isinstance(item["values"], list):  # as in version 2
                        values = Vocabulary.of(item["values"])
                    else:
                        values = Vocabulary.at_start_of(rest, item["values"])
                        rest = rest[sum(map(len, values.parts())) :]
                    columns.append(replace(Column(**_with_tuples(item)), values=values))
                members[key] = columns
            if (schema := cls(**_with_tuples(members)))._is_valid():
                return schema
        except (KeyError, TypeError, AttributeError, RecursionError, OverflowError) as error:
            raise ValueError(f"its schema is malformed ({error})") from None
        raise ValueError("its schema is malformed")

    def _with_columns(self, entries: list[dict[str, Any]]) -> dict[str, Any]:
        n_columns = len(self.columns)
        return _fields_of(self) | {"columns": entries[:n_columns], "added": entries[n_columns:]}

    def _is_valid(self) -> bool:
        roles = (*self.target_columns, self.exposure, self.weight, self.group)
        texts = (*roles, self.target_kind, self.encoding, self.sep)
        counted = {column.name for column in self.columns if column.values}
        return (
            all(column.is_valid() for column in self.columns + self.added)
            and all(isinstance(t, str | None) for t in (*texts, *self.left_out.values()))
            and len(self.features) == len(self.columns)
            and all(c.name in counted and c.n_features == len(c.values) for c in self.added)
            and {self.sorted_by, *self.optional} <= {None, *self.features}
            and self.decimal in (None, ".", ",")
        )


def _runs_from(column: Column, start: int) -> Iterator[tuple[Role, int, int]]:
    for role, count in column.runs():
        yield role, start, count
        start += count


def _fields_of(record: Any) -> dict[str, Any]:
    return {member.name: getattr(record, member.name) for member in fields(record)}


def _with_tuples(members: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(item) if isinstance(item, list) else item for key, item in members.items()}


def disagreement(name: str, schema: Schema | None, other: str, expected: Schema | None) -> str:
    """Say why the features of `name` do not mean what those of `other` do; "" if they do."""
    if schema and expected:
        if schema.encodes_like(expected):
            return ""
        pairs = zip(schema.columns, expected.columns, strict=False)
        column = next((theirs.name for ours, theirs in pairs if ours != theirs), None)
        where = "they have different columns" if column is None else f"column {column!r} differs"
        return (
            f"{name} was converted apart from {other}, and is encoded differently ({where}). Give "
            "the table itself, or convert it again with --like and the training store or model."
        )
    only = schema or expected
    if only is None or only.is_plain:
        return ""
    table, rows = (name, other) if schema else (other, name)
    return (
        f"The features of {table} were made from the columns of a table, and those of {rows} were "
        "not, so they cannot be matched. Use tables with named columns for both."
    )
