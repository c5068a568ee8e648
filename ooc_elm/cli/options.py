"""Options that several commands share, declared once."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import Field, fields
from typing import Any, TypeVar

import click

from ooc_elm.data.reading import ReadingOptions
from ooc_elm.errors import OptionError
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


mem_option = click.option(
    "--mem",
    metavar="SIZE",
    help="Memory for the whole job, such as 512M or 8G.  [default: half of the machine's]",
)
budget_options = option_group(
    mem_option,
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
        *["--labels"] * (option.name == "target"),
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
