"""Command lines that would run, but not as their author meant."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from ooc_elm.data.locations import STANDARD_INPUT, source_path
from ooc_elm.errors import OptionError
from ooc_elm.runtime.atomic import is_stream
from ooc_elm.runtime.hdf5 import file_format

_HEAD_BYTES = 64 * 1024
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?")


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
    if lines and (header := lines[0].split(","))[1:] and _ends_with_answers(header, classes):
        return True

    def is_prediction(line: str) -> bool:
        fields = line.split()
        if len(fields) in (1, len(classes)) and all(map(_NUMBER.fullmatch, fields)):
            return True
        return not line or line in names or names.issuperset(line.split(","))

    return any(lines) and all(map(is_prediction, lines))


def _ends_with_answers(header: list[str], classes: Sequence[str]) -> bool:
    """Whether this is the header that --id gives."""
    return header[-1] == "prediction" or (bool(classes) and header[-len(classes) :] == [*classes])
