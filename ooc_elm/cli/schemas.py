"""A table's schema as a few readable lines."""

from __future__ import annotations

from typing import Any

import click

from ooc_elm.cli.printing import print_table

_SHOWN_COLUMNS, _SHOWN_VALUES = 60, 4


def show_schema(schema: dict[str, Any]) -> None:
    """Print what `Schema.describe` returns."""
    lines = [(schema[role], role) for role in ("target", "weight", "group") if schema[role]]
    lines += [(column["name"], _encoding(column)) for column in schema["columns"]]
    lines += [(name, f"left out: {reason}") for name, reason in schema["left_out"].items()]
    click.echo("\nColumns:")
    print_table([(name[:40], text) for name, text in lines[:_SHOWN_COLUMNS]])
    if len(lines) > _SHOWN_COLUMNS:
        click.echo(f"and {len(lines) - _SHOWN_COLUMNS:,} more, which --json lists")


def _encoding(column: dict[str, Any]) -> str:
    kind, values = column["kind"], column["values"]
    details = [kind]
    if kind == "category":
        shown = [value[:20] for value in values[:_SHOWN_VALUES]]
        shown += ["..."] * (len(values) > _SHOWN_VALUES)
        details = [f"{kind}, {len(values):,} values ({', '.join(shown)})"]
        details += ["other"] * column["marks_other"] + ["missing"] * column["marks_missing"]
    elif kind == "text":
        details.append(f"words hashed to {column['n_features']:,} features")
    elif kind == "date":
        details += [*column["parts"], *["missing"] * column["marks_missing"]]
    else:
        details += [f"less {column['offset']:.12g}"] * bool(column["offset"])
        if column["marks_missing"]:
            details.append(f"missing values marked and filled with {column['fill']:.12g}")
    return ", ".join(details)
