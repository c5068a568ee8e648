"""The options that say how to read data, defined once for the library and the command line.

This module imports nothing heavy, since `--help` reads it.
"""

from __future__ import annotations

import codecs
import os
from dataclasses import dataclass, field, fields
from numbers import Integral
from typing import Any

from ooc_elm.errors import OptionError
from ooc_elm.options import flag_of

# What an option serves: the columns of any table, the cells of one, or a form of text.
COLUMNS, CELLS, ANY = "tables", "unconverted tables", "reading rows"
TEXT, CSV, LIBSVM = "text files", "CSV text", "LIBSVM text"
# The parts that one column may play beside the targets.
ROLES = ("weight", "group", "exposure")


def _option(serves: str, metavar: str, help: str, shown: str, default: Any = None) -> Any:
    """`shown` is how help describes the default. An option whose default is () is repeatable."""
    about = {"serves": serves, "metavar": metavar, "help": f"{help}  [default: {shown}]"}
    return field(default=default, metadata=about)


@dataclass(frozen=True)
class ReadingOptions:
    """Made by `of`, from the keywords of any call that reads rows."""

    target: tuple[str, ...] = _option(
        ANY,
        "SOURCE",
        "What to predict: a column of a table (repeatable) or of an .h5ad file's obs, file.h5:/y, "
        "or y.npy.",
        "the data's own labels, or the columns that the model learned",
        (),
    )
    weight: str | None = _option(COLUMNS, "COLUMN", "A table's row weights.", "none")
    exposure: str | None = _option(
        COLUMNS, "COLUMN", "What multiplies a row's expected amount, such as years insured.", "none"
    )
    group: str | None = _option(
        COLUMNS, "COLUMN", "Rows that share this column's value are held out together.", "none"
    )
    drop: tuple[str, ...] = _option(
        COLUMNS, "COLUMN", "A column not to learn from; repeatable.", "identifiers", ()
    )
    categorical: tuple[str, ...] = _option(
        COLUMNS,
        "COLUMN",
        "A column of categories, whatever it looks like; repeatable.",
        "by content",
        (),
    )
    sep: str | None = _option(CSV, "CHAR", "A table's separator, or tab.", "found")
    decimal: str | None = _option(CELLS, ".|,", "A table's decimal mark.", "found")
    encoding: str | None = _option(
        TEXT, "NAME", "The text's encoding, such as cp1252.", "Unicode, or the model's"
    )
    date_format: str | None = _option(
        CELLS, "FORMAT", "How a table writes dates, such as %d/%m/%Y.", "found"
    )
    label_weights: bool = _option(
        LIBSVM, "", "Read the first field of LIBSVM text as label:weight.", "off", False
    )
    multilabel: bool = _option(
        LIBSVM, "", "Read the labels of LIBSVM text as sets, which may be empty.", "off", False
    )
    skip_bad_lines: bool = _option(
        ANY, "", "Skip and count the lines or rows that cannot be read.", "off", False
    )

    @classmethod
    def of(cls, *, labels: Any = None, **keywords: Any) -> ReadingOptions:
        """Check a call's keywords, and refuse unknown ones. `labels` stands for `target`."""
        known = {option.name for option in fields(cls)}
        if unknown := [name for name in keywords if name not in known]:
            raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
        given = {name: value for name, value in keywords.items() if value is not None}
        if also := column_names("labels", labels):
            if column_names("target", given.get("target")):
                raise OptionError("target is another name for labels. Give one of them.")
            given["target"] = also
        for name in given.keys() & {"target", "drop", "categorical"}:
            given[name] = column_names(name, given[name])
        for name in given.keys() & set(ROLES):
            given[name] = _column_name(name, given[name])
        if given.get("sep") in ("tab", "\\t"):
            given["sep"] = "\t"
        return cls(**given)

    def __post_init__(self) -> None:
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
        for name in self.drop:
            for other in ("target", *ROLES, "categorical"):
                if name in self.columns(other):
                    raise OptionError(
                        f"--drop and {flag_of(other)} both name {name!r}. Leave one of them out."
                    )

    def columns(self, option: str) -> tuple[str, ...]:
        """The columns that an option names, whether it takes one or several."""
        value = getattr(self, option)
        return (value,) if isinstance(value, str) else value or ()

    def given(self, *serves: str) -> list[str]:
        """The names of the options that were given, among those that serve these inputs."""
        return [
            option.name
            for option in fields(self)
            if option.metadata["serves"] in serves and getattr(self, option.name) != option.default
        ]

    @property
    def names_a_table(self) -> bool:
        """Whether these options would make no sense for LIBSVM text."""
        return bool(self.target or self.given(COLUMNS, CELLS, CSV))


def column_names(keyword: str, names: Any) -> tuple[str, ...]:
    """One name, several or none, as a tuple without repeats."""
    if names is None:
        return ()
    # A Series or an array given as the target is the labels themselves, in the wrong place.
    is_values = keyword in ("target", "labels") and type(names).__name__ in ("Series", "ndarray")
    is_several = hasattr(names, "__iter__") and not (isinstance(names, str) or is_values)
    return tuple(
        dict.fromkeys(_column_name(keyword, n) for n in (names if is_several else [names]))
    )


def _column_name(keyword: str, name: Any) -> str:
    if not isinstance(name, str | Integral | float | os.PathLike):
        raise OptionError(
            f"{keyword}= is the name of a column, not a {type(name).__name__}. Give the values "
            "themselves as y or weights."
        )
    return str(name)
