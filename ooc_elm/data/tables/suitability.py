"""Refusing the reading options that an input could only ignore."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from ooc_elm.data.frames import library_of
from ooc_elm.data.locations import is_text, paths_in
from ooc_elm.data.reading import ANY, CELLS, COLUMNS, CSV, LIBSVM, ROLES, TEXT, ReadingOptions
from ooc_elm.data.schema import Schema
from ooc_elm.data.tables.detection import is_parquet
from ooc_elm.data.tables.names import loose
from ooc_elm.data.tables.options import TableRequest
from ooc_elm.errors import OptionError
from ooc_elm.options import flag_of


def options_for(inputs: Sequence[Any], **keywords: Any) -> ReadingOptions:
    """A call's reading options, each of which must serve at least one of its inputs."""
    options = ReadingOptions.of(**keywords)
    given = [data for data in inputs if data is not None]
    for serves in (ANY, COLUMNS, CELLS, TEXT, CSV, LIBSVM):
        names = options.given(serves)
        if names and not any(serves in _served_by(data) for data in given):
            raise OptionError(
                f"{flag_of(names[0])} is for {serves}, and no input here is of that kind. "
                "Leave it out."
            )
    return options


def _served_by(data: Any) -> set[str]:
    """Each input's columns are checked when it is opened, so any may have them."""
    if isinstance(data, tuple) and data and not paths_in(data):  # (X, y)
        data = data[0]
    served = {ANY, COLUMNS, CELLS} if library_of(data) else {ANY, COLUMNS}
    for path in paths_in(data):
        if is_parquet(path):
            served.add(CELLS)
        elif os.path.isdir(path) or is_text(path):
            served |= {CELLS, TEXT, CSV, LIBSVM}
    return served


def refuse_unfollowed(request: TableRequest, name: object, schema: Schema | None) -> None:
    """`name` is no table, or was converted already: its columns can be given no other parts."""
    options = request.options
    if request.id_columns or (not schema and options.given(COLUMNS)):
        flag = "--id" if request.id_columns else flag_of(options.given(COLUMNS)[0])
        raise OptionError(f"{flag} is for tables, and {name} is not one. Leave it out.")
    if not schema:
        return
    targets = list(schema.target_columns)
    followed: dict[str, Any] = {role: [getattr(schema, role, None)] for role in ROLES}
    followed["drop"] = schema.left_out
    followed["categorical"] = [c.name for c in schema.columns if c.kind == "category"] + targets
    for option, columns in followed.items():
        known = {loose(column) for column in columns if column is not None}
        for column in options.columns(option):
            if loose(column) not in known:
                raise OptionError(
                    f"{name} was converted without {flag_of(option)} {column}, and cannot follow "
                    "it now. Give the table itself, or convert it again with that option."
                )


def refuse_other_labels(options: ReadingOptions, name: object, schema: Schema | None) -> None:
    """The names of the columns that a store's labels came from do no harm."""
    own = list(map(loose, schema.target_columns)) if schema else []
    if options.target and list(map(loose, options.target)) != own:
        raise OptionError(
            f"{name} has its own labels. --labels and --target are for tables, and for HDF5 and "
            ".npy matrices."
        )
