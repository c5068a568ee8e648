"""What is wanted of a table."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ooc_elm.data.reading import ROLES, ReadingOptions
from ooc_elm.data.schema import Schema
from ooc_elm.runtime.atomic import PathLike

MAX_COLUMNS = 20_000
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
    id_columns, keep_ids
        Columns whose cells are handed to `keep_ids` as they were written, a batch at a time.
    """

    options: ReadingOptions = field(default_factory=ReadingOptions)
    schema: Schema | None = None
    labelled: bool = True
    skip_bad_lines: bool = False
    id_columns: tuple[str, ...] = ()
    keep_ids: Callable[[Any], None] | None = None

    @property
    def id_column(self) -> str | None:
        return self.id_columns[0] if self.id_columns else None

    @property
    def names_a_table(self) -> bool:
        return self.options.names_a_table or bool(self.id_columns)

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
