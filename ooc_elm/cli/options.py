"""Options that several commands share, declared once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import click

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
labels_option = click.option(
    "--labels",
    type=FILE,
    metavar="SOURCE",
    help="Labels of HDF5 or NumPy data: file.h5:/y, y.npy, or a column of an .h5ad file's obs."
    "  [default: those in the data]",
)
text_options = option_group(
    flag("--label-weights", help="Read the first field of LIBSVM text as label:weight."),
    flag("--multilabel", help="Read the labels of LIBSVM text as sets, which may be empty."),
    flag("--skip-bad-lines", help="Skip and count the lines of LIBSVM text that cannot be read."),
)
input_options = option_group(
    labels_option,
    click.option(
        "--tmp-dir",
        type=FOLDER,
        help="Folder for LIBSVM text that is converted on the way.  [default: beside the output]",
    ),
    text_options,
)
json_option = flag("--json", "as_json", help="Print the result as one JSON object.")
