"""Command lines that would run, but not as their author meant."""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Sequence

import click

from ooc_elm.data.locations import STANDARD_INPUT, source_path
from ooc_elm.errors import OptionError
from ooc_elm.runtime.atomic import is_stream
from ooc_elm.runtime.hdf5 import file_format

_HEAD_BYTES = 64 * 1024
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?")


def refuse_repeated_flags(command: click.Command, ctx: click.Context, args: Sequence[str]) -> None:
    """Refuse a flag that is given two values, of which click would keep only the last."""
    single = [p for p in command.params if isinstance(p, click.Option) and not p.multiple]
    parameters = [copy.copy(parameter) for parameter in command.params]
    for parameter in parameters:
        parameter.multiple = isinstance(parameter, click.Option)
    # Other mistakes are left for the command's own parser to report.
    lenient = click.Context(command, ctx, resilient_parsing=True)
    given, _, _ = click.Command(None, params=parameters).make_parser(lenient).parse_args(list(args))
    for option in single:
        if len(values := list(dict.fromkeys(given.get(str(option.name), ())))) > 1:
            flag = " and ".join([max(option.opts, key=len), *option.secondary_opts])
            said = "are both given" if option.is_flag else f"is both {values[0]} and {values[1]}"
            raise OptionError(f"{flag} {said}. Give one.")


def refuse_output_given_as_data(data: Sequence[str], classes: Sequence[str]) -> None:
    """Catch `predict MODEL DATA OUTPUT`, where OUTPUT would be read as more rows."""
    last = data[-1]
    if len(data) == 1 or last == STANDARD_INPUT:
        return
    if not source_path(last).exists():
        problem = f"Cannot read {last}: no such file"
    elif _holds_predictions(last, classes) and not _holds_predictions(data[0], classes):
        problem = f"{last} holds predictions, not rows to predict"
    else:
        return
    raise OptionError(f"{problem}. To write the predictions there, give -o {last}.")


def _holds_predictions(path: str, classes: Sequence[str]) -> bool:
    """Tell by its first lines whether a file is something that `predict` writes."""
    if not os.path.isfile(path) or is_stream(path):
        return False
    if kind := file_format(path):
        return kind == "ooc-elm-predictions"
    with open(path, "rb") as file:
        head = file.read(_HEAD_BYTES)
    if len(head) == _HEAD_BYTES:
        head = head.rpartition(b"\n")[0]
    lines = head.decode(errors="replace").splitlines()
    names = set(classes)
    if lines and lines[0].split(",")[1:] in (["prediction"], list(classes) or None):
        return True  # The header of a table with an identifier in its first column.

    def is_prediction(line: str) -> bool:
        fields = line.split()
        if len(fields) in (1, len(classes)) and all(map(_NUMBER.fullmatch, fields)):
            return True
        return not line or line in names or names.issuperset(line.split(","))

    return any(lines) and all(map(is_prediction, lines))
