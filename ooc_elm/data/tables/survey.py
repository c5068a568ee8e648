"""Learning a schema from every row, one column at a time."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from dataclasses import replace
from typing import TypeVar

from ooc_elm.data.schema import Column, Schema
from ooc_elm.data.tables.encoding import Encoder
from ooc_elm.data.tables.kinds import claimed, kind_for
from ooc_elm.data.tables.parsing import Parser
from ooc_elm.data.tables.profile import ColumnRows, SpooledRows
from ooc_elm.errors import DataError, OptionError
from ooc_elm.runtime.wording import listing

logger = logging.getLogger("ooc_elm")

Item = TypeVar("Item")
_NAMES_SHOWN = 20
# Each one is listed in the schema, which every later update copies.
_MOST_ADDITIONS = 4096


def learned(batches: SpooledRows, parser: Parser, working_bytes: int) -> Schema:
    """The schema of the rows that `parser` read. Rows with a wrong cell may leave `batches`."""
    options, roles = parser.request.options, parser.roles
    roles.require_named(options)

    def profile(name: str) -> ColumnRows:
        return ColumnRows(name, batches, working_bytes, name in parser.plain)

    claims = {name: claimed(profile(name), kind, options) for name, kind in roles.kinds.items()}
    draft = _with_spelling([c for c in claims.values() if isinstance(c, Column)], parser)
    if options.date_format and not any(column.date_format for column in draft.columns):
        raise OptionError(
            f"--date-format {options.date_format!r} fits no column. Correct it, or leave it out."
        )
    _skip_bad_rows(batches, draft, parser)
    sorted_by = None
    for column in draft.columns:
        kind = kind_for(column, draft, options)
        found = claims[column.name] = kind.survey(profile(column.name))
        sorted_by = sorted_by or (column.name if kind.orders_rows else None)
        working_bytes -= found.values.nbytes if isinstance(found, Column) else 0
    columns = {name: found for name, found in claims.items() if isinstance(found, Column)}
    schema = replace(
        draft,
        columns=tuple(columns.values()),
        left_out=roles.left_out | {n: why for n, why in claims.items() if isinstance(why, str)},
        optional=tuple(name for name in columns if name in parser.optional),
        sorted_by=sorted_by,
    )
    return parser.labels.described(schema)


def extended(schema: Schema, batches: SpooledRows, parser: Parser, working_bytes: int) -> Schema:
    """`schema` with features for the categories that these rows bring."""
    _skip_bad_rows(batches, schema, parser)
    added = []
    for column in schema.columns if len(schema.added) < _MOST_ADDITIONS else ():
        kind = kind_for(column, schema, parser.request.options)
        if values := kind.new_values(ColumnRows(column.name, batches, working_bytes)):
            added.append(Column(column.name, column.kind, values=values))
            working_bytes -= values.nbytes
            logger.info("Column %r has %s new values to learn.", column.name, f"{len(values):,}")
    return replace(schema, added=(*schema.added, *added)) if added else schema


def announce(schema: Schema, name: str) -> None:
    """Say how a table was read, in a line for each kind of column."""
    by_reason: dict[str, list[str]] = {}
    for column_name, reason in schema.left_out.items():
        by_reason.setdefault(reason, []).append(column_name)
    notes = [f"{listing(names)} ({why})" for why, names in by_reason.items() if why != "dropped"]
    if not schema.columns:
        left_out = f" Left out: {'; '.join(notes)}." * bool(notes)
        raise DataError(f"{name} has no column to learn from.{left_out} Check --sep and --drop.")
    by_kind: dict[str, list[str]] = {}
    for column in schema.columns:
        shown = column.name[:40] if column.name.isprintable() else repr(column.name[:40])
        detail = column.unit or (column.kind == "category" and f"{len(column.values):,}")
        by_kind.setdefault(column.kind, []).append(f"{shown} ({detail})" if detail else shown)
    lines = [f"{name} is read as"]
    lines += [f"  {k + ':':9} {listing(v, _NAMES_SHOWN, quoted=False)}" for k, v in by_kind.items()]
    lines += [f"  left out {'; '.join(notes)}"] * bool(notes)
    logger.info("%s", "\n".join(lines))
    if schema.optional:
        logger.info("Some files lack %s, whose values are missing there.", listing(schema.optional))


def _with_spelling(columns: list[Column], parser: Parser) -> Schema:
    """A draft that knows the decimal mark: the table's if it has one, or else each column's."""
    options, origins = parser.request.options, parser.origins
    marks = {
        column.name: {column.decimal, *(origin.marks.get(column.name) for origin in origins)}
        for column in columns
    }
    every = set().union(*marks.values(), *(origin.marks.values() for origin in origins))
    decimal = options.decimal or _only(every)
    return Schema(
        tuple(replace(c, decimal=None if decimal else _only(marks[c.name])) for c in columns),
        encoding=options.encoding,
        sep=_only(origin.sep for origin in origins),
        decimal=decimal,
    )


def _only(items: Iterable[Item | None]) -> Item | None:
    different = set(items) - {None}
    return different.pop() if len(different) == 1 else None


def _skip_bad_rows(batches: SpooledRows, schema: Schema, parser: Parser) -> None:
    if parser.request.options.skip_bad_lines:
        encoder = Encoder(schema, parser.request)
        for parsed in batches.replay(list(schema.features)):
            batches.skip(encoder.read(parsed)[1])
