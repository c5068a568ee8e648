"""How a table's columns become features. It is learned once, and kept in stores and models."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise
from typing import Any

KINDS = ("number", "boolean", "date", "category", "text")
CALENDAR_PARTS = ("month", "day", "weekday", "hour")
WORD_FEATURES = 2**16
# The index of a table's first feature, as in LIBSVM text.
INDEX_BASE = 1


@dataclass(frozen=True)
class Column:
    """One column, whose features are in the order of `feature_names`.

    Attributes
    ----------
    fill, offset
        What stands for a missing value, and what is subtracted so that float32 keeps the digits
        that vary. Dates count seconds from 1970. Without a fill, a missing value is an error.
    marks_missing, marks_other
        Whether there is a feature for missing values, and one for categories not in `values`.
    parts, date_order
        A date's calendar parts, and whether the table wrote it as "dmy" or "mdy".
    """

    name: str
    kind: str
    fill: float | None = None
    offset: float = 0.0
    marks_missing: bool = False
    marks_other: bool = False
    values: tuple[str, ...] = ()
    parts: tuple[str, ...] = ()
    date_order: str | None = None

    @property
    def n_features(self) -> int:
        own = {"category": len(self.values), "text": WORD_FEATURES}.get(self.kind, 1)
        return own + len(self.parts) + self.marks_other + self.marks_missing

    def feature_names(self) -> list[str]:
        own = [self.name, *(f"{self.name}: {part}" for part in self.parts)]
        if self.kind == "category":
            own = [f"{self.name} = {value}" for value in self.values]
        elif self.kind == "text":
            own = [f"{self.name}: words {number}" for number in range(WORD_FEATURES)]
        marks = ["other"] * self.marks_other + ["missing"] * self.marks_missing
        return own + [f"{self.name}: {mark}" for mark in marks]

    def is_valid(self) -> bool:
        return (
            self.kind in KINDS
            and all(isinstance(text, str) for text in (self.name, *self.values))
            and math.isfinite(self.offset + (self.fill or 0))
            and isinstance(self.marks_missing & self.marks_other, bool)
            and set(self.parts) <= set(CALENDAR_PARTS if self.kind == "date" else ())
            and (self.kind == "category" or not self.marks_other)
        )


@dataclass(frozen=True)
class Schema:
    """The columns that are features, those with a role, and those left out, each with why.

    `target_kind` is "number", "boolean", "category", or "verbatim" if even NA is a class.
    """

    columns: tuple[Column, ...]
    target: str | None = None
    target_kind: str | None = None
    weight: str | None = None
    group: str | None = None
    left_out: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of_numbers(cls, names: Sequence[str]) -> Schema:
        """The schema of a matrix whose columns have these names, or none."""
        return cls(tuple(Column(name, "number") for name in names))

    @cached_property
    def features(self) -> dict[str, range]:
        """Each column's features, counted from 0."""
        bounds = pairwise(accumulate((column.n_features for column in self.columns), initial=0))
        return {c.name: range(*pair) for c, pair in zip(self.columns, bounds, strict=True)}

    @property
    def n_features(self) -> int:
        return sum(map(len, self.features.values()))

    @property
    def is_plain(self) -> bool:
        """Whether the features are the columns as they stand, so that a matrix means the same."""
        return all(c.kind in KINDS[:2] and c.n_features == 1 and not c.offset for c in self.columns)

    @property
    def is_matrix(self) -> bool:
        """Whether it stands for a matrix, rather than was learned from a table."""
        return all(column.kind == "number" and column.fill is None for column in self.columns)

    @property
    def nbytes(self) -> int:
        """The memory that it takes as objects and as JSON."""
        texts = (text for column in self.columns for text in (column.name, *column.values))
        return 1024 * len(self.columns) + sum(80 + 6 * len(text) for text in texts)

    def encodes_like(self, other: Schema) -> bool:
        return self is other or self.columns == other.columns

    def describe(self) -> dict[str, Any]:
        """What `info --json` shows."""
        columns = [
            asdict(column) | {"first_feature": span.start, "n_features": len(span)}
            for column, span in zip(self.columns, self.features.values(), strict=True)
        ]
        roles = {"target": self.target, "weight": self.weight, "group": self.group}
        return json.loads(json.dumps({"columns": columns, **roles, "left_out": self.left_out}))

    def to_json(self) -> str:
        return json.dumps(asdict(self), separators=(",", ":"))

    @staticmethod
    @lru_cache(maxsize=4)
    def from_json(text: str) -> Schema:
        """The inverse of `to_json`; raises ValueError for anything else."""
        try:
            members = json.loads(text)
            columns = tuple(
                Column(**item | {"values": tuple(item["values"]), "parts": tuple(item["parts"])})
                for item in members["columns"]
            )
            schema = Schema(**members | {"columns": columns})
            roles = (
                schema.target,
                schema.target_kind,
                schema.weight,
                schema.group,
                *schema.left_out.values(),
            )
            if (
                all(column.is_valid() for column in columns)
                and all(isinstance(role, str | None) for role in roles)
                and len(schema.features) == len(columns)
            ):
                return schema
        except (KeyError, TypeError, AttributeError, RecursionError, OverflowError) as error:
            raise ValueError(f"its schema is malformed ({error})") from None
        raise ValueError("its schema is malformed")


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
