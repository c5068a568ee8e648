"""Options that several commands share, declared once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import Field, fields
from typing import Any, TypeVar

import click

from ooc_elm.data.reading import ReadingOptions
from ooc_elm.options import flag_of

Command = TypeVar("Command", bound=Callable[..., Any])

# Paths stay strings, and the library checks them: `-` and `file.h5:/X` name no file.
FILE = click.Path(readable=False)
FOLDER = click.Path(exists=True, file_okay=False)


def option_group(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    """One decorator that adds `options` in the order given."""

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def flag(*names: str, help: str) -> Callable[[Command], Command]:
    return click.option(*names, is_flag=True, help=f"{help}  [default: off]")


budget_options = option_group(
    click.option(
        "--mem",
        metavar="SIZE",
        help="Memory for the whole job, such as 512M or 8G.  [default: half of the machine's]",
    ),
    click.option(
        "--jobs", type=click.IntRange(min=1), metavar="N", help="Cores to use.  [default: all]"
    ),
)


def _reading_option(option: Field[Any]) -> Callable[[Any], Any]:
    names, text = [flag_of(option.name)], option.metadata["help"]
    if option.default is False:
        return click.option(*names, is_flag=True, help=text)
    return click.option(
        *names,
        *["--labels", "labels"] * (option.name == "target"),
        type=FILE if option.name == "target" else str,
        metavar=option.metadata["metavar"],
        multiple=option.default == (),
        help=text,
    )


reading_options = option_group(*map(_reading_option, fields(ReadingOptions)))
input_options = option_group(
    reading_options,
    click.option(
        "--tmp-dir",
        type=FOLDER,
        help="Folder for the data that is converted on the way.  [default: beside the output]",
    ),
)
json_option = flag("--json", "as_json", help="Print the result as one JSON object.")
