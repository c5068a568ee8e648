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
    "--target",
    "--labels",
    "labels",
    type=FILE,
    metavar="SOURCE",
    help="What to predict: a column of a table or of an .h5ad file's obs, file.h5:/y, or y.npy."
    "  [default: the data's own labels, or the column that the model learned]",
)
table_options = option_group(
    click.option("--weight", metavar="COLUMN", help="A table's row weights.  [default: none]"),
    click.option(
        "--group",
        metavar="COLUMN",
        help="Rows that share this column's value are held out together.  [default: none]",
    ),
    click.option(
        "--drop",
        metavar="COLUMN",
        multiple=True,
        help="A column not to learn from; repeatable.  [default: identifiers]",
    ),
    click.option(
        "--categorical",
        metavar="COLUMN",
        multiple=True,
        help="A column of categories, whatever it looks like; repeatable.  [default: by content]",
    ),
    click.option("--sep", metavar="CHAR", help="A table's separator, or tab.  [default: found]"),
    click.option("--decimal", metavar=".|,", help="A table's decimal mark.  [default: found]"),
    click.option(
        "--encoding",
        metavar="NAME",
        help="A table's encoding.  [default: Unicode, else Windows-1252]",
    ),
    click.option(
        "--date-format",
        metavar="FORMAT",
        help="How a table writes dates, such as %d/%m/%Y.  [default: found]",
    ),
)
text_options = option_group(
    flag("--label-weights", help="Read the first field of LIBSVM text as label:weight."),
    flag("--multilabel", help="Read the labels of LIBSVM text as sets, which may be empty."),
    flag("--skip-bad-lines", help="Skip and count the lines or rows that cannot be read."),
)
input_options = option_group(
    labels_option,
    click.option(
        "--tmp-dir",
        type=FOLDER,
        help="Folder for the data that is converted on the way.  [default: beside the output]",
    ),
    table_options,
    text_options,
)
json_option = flag("--json", "as_json", help="Print the result as one JSON object.")
