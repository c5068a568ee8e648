"""Results on standard output."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

import click

_PIECES_AT_ONCE = 4096


def printable(value: object) -> str:
    """Escape control characters, so that text from a file cannot drive the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


def print_json(obj: Any) -> None:
    """Print strict JSON. NumPy values are allowed, and NaN and infinity become null."""
    # Joined whole, the pieces of a large confusion matrix would take many times its own memory.
    pieces = json.JSONEncoder(indent=2, allow_nan=False).iterencode(_plain(obj))
    while text := "".join(islice(pieces, _PIECES_AT_ONCE)):
        click.echo(text, nl=False)
    click.echo()


def print_table(pairs: Iterable[tuple[object, object]] | Mapping[Any, object]) -> None:
    """Print one name and value a line, with the values aligned."""
    items = pairs.items() if isinstance(pairs, Mapping) else pairs
    rows = [(printable(name), printable(value)) for name, value in items]
    width = max((len(name) for name, _ in rows), default=0)
    for name, value in rows:
        click.echo(f"{name:<{width}}  {value}".rstrip())


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return value if set(map(type, value)) <= {int, str} else [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return os.fspath(value) if isinstance(value, os.PathLike) else value
