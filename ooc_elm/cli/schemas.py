"""A table's schema as a few readable lines."""

from __future__ import annotations

from collections import Counter
from typing import Any

import click

from ooc_elm.cli.printing import print_table
from ooc_elm.data.reading import ROLES

_SHOWN_COLUMNS, _SHOWN_VALUES = 60, 4


def show_schema(schema: dict[str, Any]) -> None:
    """Print what `Schema.describe` returns."""
    lines = [(schema[role], role) for role in ("target", *ROLES) if schema[role]]
    lines += [(name, "target") for name in schema["targets"]]
    added = Counter[str]()
    for column in schema["added"]:
        added[column["name"]] += column["n_values"]
    lines += [
        (column["name"], _encoding(column, added[column["name"]])) for column in schema["columns"]
    ]
    lines += [(name, f"left out: {reason}") for name, reason in schema["left_out"].items()]
    click.echo("\nColumns:")
    print_table([(name[:40], text) for name, text in lines[:_SHOWN_COLUMNS]])
    if len(lines) > _SHOWN_COLUMNS:
        click.echo(f"and {len(lines) - _SHOWN_COLUMNS:,} more, which --json lists")


def _encoding(column: dict[str, Any], n_added: int) -> str:
    kind, n_values = column["kind"], column["n_values"]
    shown = [value[:20] for value in column["values"][:_SHOWN_VALUES]]
    shown += ["..."] * (n_values > _SHOWN_VALUES)
    is_filled = column["marks_missing"] and kind in ("number", "boolean")
    details = [
        f"{kind} in {column['unit']}" if column["unit"] else kind,
        kind == "text" and f"words hashed to {column['n_features']:,} features",
        kind == "vector" and f"{column['length']:,} numbers",
        kind == "number" and column["offset"] and f"less {column['offset']:.12g}",
        *column["parts"],
        n_values and f"{n_values:,} values ({', '.join(shown)})",
        n_added and f"{n_added:,} more from updates",
        *(mark for mark in ("other", "infinite") if column[f"marks_{mark}"]),
        is_filled and f"missing values marked and filled with {column['fill']:.12g}",
        column["marks_missing"] and not is_filled and "missing",
    ]
    return ", ".join(detail for detail in details if detail)
