"""What is wanted of a table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ooc_elm.data.reading import ROLES, ReadingOptions
from ooc_elm.data.schema import Schema
from ooc_elm.data.tables.names import loose
from ooc_elm.runtime.atomic import PathLike

if TYPE_CHECKING:
    from ooc_elm.data.tables.predictions import Ids

MAX_ROW_BYTES = 1 << 20


@dataclass(frozen=True)
class TableRequest:
    """The user's options, and what the command adds to them.

    Attributes
    ----------
    schema
        The encoding to follow; without one, it is learned from the table.
    labelled
        Whether the target, weight and group are read, which predicting does not need.
    ids
        What keeps the cells of the columns that identify the rows.
    adds_categories
        Whether values that the schema lacks get features, after all of its own.
    """

    options: ReadingOptions = field(default_factory=ReadingOptions)
    schema: Schema | None = None
    labelled: bool = True
    ids: Ids | None = None
    adds_categories: bool = False

    @property
    def id_columns(self) -> tuple[str, ...]:
        return self.ids.names if self.ids else ()

    @property
    def names_a_table(self) -> bool:
        return self.options.names_a_table or bool(self.id_columns)

    def reads_target(self, header: Sequence[str]) -> bool:
        """Whether a table with these columns is read with its labels."""
        learned = self.schema.target_columns if self.schema else ()
        is_there = not set(map(loose, learned)).isdisjoint(map(loose, header))
        return self.labelled and bool(self.options.target or is_there)

    def known_names(self) -> list[str]:
        """The names that the header is expected to have."""
        named = map(self.options.columns, ("target", *ROLES, "drop", "categorical"))
        learned = self.schema.features if self.schema else ()
        return [*(name for names in named for name in names), *self.id_columns, *learned]


@dataclass(frozen=True)
class Conversion:
    """How to make rows: `folder` takes temporary files, and `working_bytes` bounds the batches."""

    request: TableRequest
    working_bytes: int
    folder: PathLike | None
    dtype: str = "float32"
    threaded: bool = False
