"""How the columns and indices of new rows meet the features that a model learned."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from traceback import walk_stack

from ooc_elm.data.source import SourceInfo
from ooc_elm.errors import DataError, OocElmWarning


@dataclass(frozen=True)
class Indexing:
    """A matrix's column 0 is feature `base`. Unless `known`, that says nothing about files.

    `dense_width` and `column_names` are those of the widest matrix learned, if any.
    """

    base: int = 0
    known: bool = False
    dense_width: int = 0
    column_names: Sequence[str] = ()

    @classmethod
    def of(cls, info: SourceInfo, given: int | None) -> Indexing:
        base, known = (info.index_base, not info.is_matrix) if given is None else (given, True)
        return cls(base, known, info.dense_width, info.column_names)

    def having_learned(self, info: SourceInfo) -> Indexing:
        if not 0 < self.dense_width < info.dense_width:
            return self
        names = info.column_names or self.column_names
        return replace(self, dense_width=info.dense_width, column_names=names)

    def shift_for(self, info: SourceInfo) -> int:
        """What to add to a source's indices, so that they mean what they meant in training."""
        self.check_columns(info.name, info.dense_width, info.column_names)
        if not (info.is_matrix or self.known):
            _warn(
                f"The model was trained on a matrix, so index {info.index_base} of {info.name} is "
                "taken as its first column. Train with index_base= (--index-base) to be sure."
            )
        return self.base - info.index_base if info.is_matrix or not self.known else 0

    def check_columns(self, name: str, dense_width: int, column_names: Sequence[str]) -> None:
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


def _warn(message: str) -> None:
    """Warn at the caller's own line, however deep in the library this is."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(sys._getframe()))
    inside = takewhile(lambda name: name.split(".")[0] in ("ooc_elm", "contextlib"), modules)
    warnings.warn(message, OocElmWarning, stacklevel=1 + len(list(inside)))
