"""The kinds of column. Each tells its own columns, surveys them, and turns them into features."""

from __future__ import annotations

from ooc_elm.data.reading import ReadingOptions
from ooc_elm.data.schema import Column, Schema
from ooc_elm.data.tables.kinds.boolean import Boolean
from ooc_elm.data.tables.kinds.category import Category
from ooc_elm.data.tables.kinds.date import Date
from ooc_elm.data.tables.kinds.kind import EMPTY, Kind
from ooc_elm.data.tables.kinds.number import Number
from ooc_elm.data.tables.kinds.text import Text
from ooc_elm.data.tables.kinds.vector import Vector
from ooc_elm.data.tables.profile import ColumnRows

# In the order in which they may claim a column. The last takes any.
KINDS: dict[str, type[Kind]] = {
    "vector": Vector,
    "date": Date,
    "boolean": Boolean,
    "number": Number,
    "text": Text,
    "category": Category,
}


def kind_for(column: Column, schema: Schema, options: ReadingOptions) -> Kind:
    return KINDS[column.kind](column, schema, options)


def claimed(profile: ColumnRows, forced: str | None, options: ReadingOptions) -> Column | str:
    """The draft of a column, which is enough to read its cells, or why it is left out."""
    if forced:
        return Column(profile.name, forced, as_numbers=profile.came_plain)
    if not profile.types:
        return EMPTY
    return next(filter(None, (kind.claim(profile, options) for kind in KINDS.values())))
