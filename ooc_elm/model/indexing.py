"""How the columns and indices of new rows meet the features that a model learned."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile
from traceback import walk_stack

import numpy as np

from ooc_elm.data.frames import library_of
from ooc_elm.data.schema import Schema, disagreement
from ooc_elm.data.source import RowSource, SourceInfo
from ooc_elm.data.tables.detection import is_table_frame
from ooc_elm.data.tables.options import TableRequest
from ooc_elm.data.view import realigned, shifted
from ooc_elm.errors import DataError, OocElmWarning


@dataclass(frozen=True)
class Indexing:
    """A matrix's column 0 is feature `base`. Unless `known`, that says nothing about files.

    `dense_width` and `column_names` are those of the widest matrix learned, if any. A model of
    a table has its schema: in `schema_bytes`, or in `schema_json` if it is of version 2.
    """

    base: int = 0
    known: bool = False
    dense_width: int = 0
    column_names: Sequence[str] = ()
    schema_json: str = ""
    schema_bytes: np.ndarray | None = field(default=None, compare=False)

    @classmethod
    def of(cls, info: SourceInfo, given: int | None) -> Indexing:
        if schema := info.schema:
            names = list(schema.features) if schema.is_plain else []
            return cls(info.index_base, True, len(names), names, "", schema.to_array())
        base, known = (info.index_base, not info.is_matrix) if given is None else (given, True)
        return cls(base, known, info.dense_width, info.column_names)

    def __post_init__(self) -> None:
        self.schema  # noqa: B018  (a file's schema is checked when it is loaded)

    @cached_property
    def schema(self) -> Schema | None:
        if self.schema_json:
            return Schema.from_array(np.frombuffer(self.schema_json.encode(), np.uint8))
        return None if self.schema_bytes is None else Schema.from_array(self.schema_bytes)

    @cached_property
    def table_schema(self) -> Schema:
        """The schema by which to read a table, also for a model of a matrix."""
        names = self._names(self.column_names)
        return self.schema or Schema.of_numbers(names if len(set(names)) == len(names) else ())

    def features_by_column(self) -> dict[str, range]:
        """The indices of the features that each named column gave; empty without names."""
        spans = self.table_schema.features.items()
        return {name: range(self.base + span.start, self.base + span.stop) for name, span in spans}

    def encodes(self, data: object) -> bool:
        """Whether `data` is a frame that is read by the schema, rather than as a matrix."""
        return bool(library_of(data)) and is_table_frame(
            data, TableRequest(schema=self.table_schema)
        )

    def aligned(self, source: RowSource) -> RowSource:
        """These rows, with indices that mean what they meant in training."""
        if self.realigns(source.info.column_names):
            source = realigned(source, self.column_names)
        shift = self.shift_for(source.info)
        return shifted(source, shift) if shift else source

    def realigns(self, given: Sequence[str]) -> bool:
        """Whether columns of these names must first be put in the order of training."""
        learned = self.column_names
        are_named = (self._names(learned) and self._names(given)) or set(given) == set(learned)
        return bool(are_named) and list(given) != list(learned)

    def new_categories(self, info: SourceInfo) -> np.ndarray:
        """The indices of those that these rows add to the schema, each column's commonest first."""
        n_known = self.schema.n_features if self.schema else info.n_features
        spans = [span.features for span in info.columns if span.features.start >= n_known]
        features, ranks = np.hstack([np.zeros((2, 0), np.int64), *map(_ranked, spans)])
        return self.base + features[ranks.argsort(kind="stable")]

    def having_learned(self, info: SourceInfo) -> Indexing:
        if self.schema and info.schema and len(info.schema.added) > len(self.schema.added):
            schema = replace(self.schema, added=info.schema.added)
            return replace(self, schema_json="", schema_bytes=schema.to_array())
        if self.schema or not 0 < self.dense_width < info.dense_width:
            return self
        names = info.column_names or self.column_names
        return replace(self, dense_width=info.dense_width, column_names=names)

    def shift_for(self, info: SourceInfo) -> int:
        """What to add to a source's indices, so that they mean what they meant in training."""
        names = info.column_names
        if info.schema and not self.schema:
            names = list(info.schema.features)
        self.check_columns(info.name, info.dense_width, names, info.schema)
        if not (info.is_matrix or self.known):
            _warn(
                f"The model was trained on a matrix, so index {info.index_base} of {info.name} is "
                "taken as its first column. Train with index_base= (--index-base) to be sure."
            )
        return self.base - info.index_base if info.is_matrix or not self.known else 0

    def check_columns(
        self, name: str, dense_width: int, column_names: Sequence[str], schema: Schema | None = None
    ) -> None:
        if problem := disagreement(name, schema, "the model", self.schema):
            raise DataError(problem)
        are_named = self._names(self.column_names) and self._names(column_names)
        if not are_named and set(column_names) != set(self.column_names):
            column_names = ()
        for at, (learned, given) in enumerate(zip(self.column_names, column_names, strict=False)):
            if learned != given:
                raise DataError(
                    f"Column {at} of {name} is {given!r}, and in training it was {learned!r}. "
                    "Give the columns in the order of training."
                )
        # Not refused, since later rows may bring new features.
        if dense_width and self.dense_width not in (0, dense_width):
            _warn(
                f"{name} has {dense_width:,} columns, and the training matrix had "
                f"{self.dense_width:,}. They are matched from the left: missing ones count as "
                "zeros, and extra ones as new features."
            )

    @staticmethod
    def _names(column_names: Sequence[str]) -> Sequence[str]:
        """None of them, if they are the 0, 1, 2 that a frame gives to columns without names."""
        is_default = all(name == str(at) for at, name in enumerate(column_names))
        return () if is_default else column_names


def _ranked(features: range) -> np.ndarray:
    return np.arange(len(features)) + np.array([[features.start], [0]])


def _warn(message: str) -> None:
    """Warn at the caller's own line, however deep in the library this is."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(sys._getframe()))
    inside = takewhile(lambda name: name.split(".")[0] in ("ooc_elm", "contextlib"), modules)
    warnings.warn(message, OocElmWarning, stacklevel=1 + len(list(inside)))
