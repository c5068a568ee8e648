"""What a caller can say about a table."""

from __future__ import annotations

import codecs
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any

from ooc_elm.data.schema import Schema
from ooc_elm.errors import OptionError
from ooc_elm.runtime.atomic import PathLike

MAX_COLUMNS = 20_000
MAX_ROW_BYTES = 1 << 20


@dataclass(frozen=True)
class TableOptions:
    """The flags for tables, by their keywords."""

    target: str | None = None
    weight: str | None = None
    group: str | None = None
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    date_format: str | None = None

    @classmethod
    def take_from(cls, keywords: dict[str, Any]) -> TableOptions:
        """Remove the keywords for tables from `keywords`, and check them."""
        given = {name: keywords.pop(name, None) for name in KEYWORDS}
        for name in ("target", "weight", "group"):
            if not isinstance(given[name], str | Integral | float | os.PathLike | None):
                raise OptionError(
                    f"{name}= is the name of a column, not a {type(given[name]).__name__}. Give "
                    "the values themselves as y or weights."
                )
            given[name] = None if given[name] is None else str(given[name])
        for name in ("drop", "categorical"):
            names = () if given[name] is None else given[name]
            given[name] = tuple(map(str, [names] if isinstance(names, str | int) else names))
        given["sep"] = {"tab": "\t", "\\t": "\t"}.get(given["sep"], given["sep"])
        options = cls(**given)
        options._check()
        return options

    def given(self) -> list[str]:
        """The flags that were given."""
        names = [name for name in KEYWORDS if getattr(self, name) not in (None, ())]
        return ["--" + name.replace("_", "-") for name in names]

    def _check(self) -> None:
        sep = self.sep
        if sep is not None and (len(sep) != 1 or not sep.isascii() or sep in '"\r\n\0'):
            raise OptionError(f"--sep is {sep!r}. Give one character, such as ';', or 'tab'.")
        if self.decimal not in (None, ".", ","):
            raise OptionError(f"--decimal is {self.decimal!r}. Give '.' or ','.")
        if self.date_format is not None and "%" not in self.date_format:
            raise OptionError(f"--date-format is {self.date_format!r}. Give one like '%d/%m/%Y'.")
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except LookupError:
            raise OptionError(
                f"--encoding is {self.encoding!r}. Give one like utf-8, cp1252 or shift_jis."
            ) from None


KEYWORDS = tuple(option.name for option in fields(TableOptions))


def one_target(labels: Any, target: Any) -> Any:
    """Whichever of these two names for one option was given."""
    if labels is not None and target is not None:
        raise OptionError("target is another name for labels. Give one of them.")
    return target if labels is None else labels


@dataclass(frozen=True)
class TableRequest:
    """What is wanted of a table.

    Attributes
    ----------
    schema
        The encoding to follow; without one, it is learned from the table.
    labelled
        Whether the target, weight and group are read, which predicting does not need.
    id_column, keep_ids
        A column whose cells are handed to `keep_ids` as they were written, a batch at a time.
    """

    options: TableOptions = TableOptions()
    schema: Schema | None = None
    labelled: bool = True
    skip_bad_lines: bool = False
    id_column: str | None = None
    keep_ids: Callable[[Any], None] | None = None

    @classmethod
    def take_from(cls, keywords: dict[str, Any], labels: Any = None) -> TableRequest:
        """Remove from `keywords` the options for tables, and the other fields of a request."""
        keywords["target"] = one_target(labels, keywords.get("target"))
        names = ("schema", "labelled", "id_column", "keep_ids")
        given = {name: keywords.pop(name) for name in names if name in keywords}
        skips = keywords.get("skip_bad_lines", False)
        return cls(TableOptions.take_from(keywords), skip_bad_lines=skips, **given)

    def refuse_without_table(self, name: object) -> None:
        """Refuse options that could only be ignored, since `name` is no table."""
        flags = [flag for flag in self.options.given() if flag != "--target"]
        flags += ["--id"] * (self.id_column is not None)
        if flags:
            raise OptionError(f"{flags[0]} is for tables, and {name} is not one. Leave it out.")

    def known_names(self) -> list[str]:
        """The names that the header is expected to have."""
        options = self.options
        named = [options.target, options.weight, options.group, self.id_column]
        learned = self.schema.features if self.schema else ()
        return [*filter(None, named), *options.drop, *options.categorical, *learned]


@dataclass(frozen=True)
class Conversion:
    """How to make rows: `folder` takes temporary files, and `working_bytes` bounds the batches."""

    request: TableRequest
    working_bytes: int
    folder: PathLike | None
    dtype: str = "float32"
    threaded: bool = False
