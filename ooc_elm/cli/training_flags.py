"""The flags of `train`, made from the library's options, and their groups in its help."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import Field, fields
from typing import Any

import click

from ooc_elm.cli.options import flag
from ooc_elm.data.reading import ReadingOptions
from ooc_elm.options import ALIASES, Request, flag_of

_COMMON_FLAGS = (
    *("target", "output", "mem", "time", "test"),
    *("task", "loss", "quantile", "drop", "dry_run"),
)
_SECTIONS = {
    "common": "Most runs need only these",
    "learning": "What is learned, and how it is judged",
    "reading": "Reading the data",
    "running": "Running",
    "network": "The network, a hidden layer that is learned",
    "cells": "The cells, a small model for each region",
    "linear": "The direct links, a linear model",
    "nodes": "The hidden nodes of the published methods",
}


class _Suggested(click.ParamType):
    """Text that the library checks; the choices serve help and shell completion."""

    name = "choice"

    def __init__(self, choices: list[str]) -> None:
        self._choices = click.Choice(choices)

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        return value

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> Any:
        return self._choices.shell_complete(ctx, param, incomplete)


class TrainingCommand(click.Command):
    """Its help has the common flags first, and the rest in groups."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, options in training_sections(self.get_params(ctx)).items():
            with formatter.section(title):
                formatter.write_dl(list(filter(None, (o.get_help_record(ctx) for o in options))))


def training_sections(parameters: list[click.Parameter]) -> dict[str, list[click.Parameter]]:
    groups = {option.name: "reading" for option in fields(ReadingOptions)}
    groups |= {option.name: option.metadata["group"] or "learning" for option in fields(Request)}
    groups |= dict.fromkeys(("index_base", "test_labels"), "reading")
    groups |= dict.fromkeys(("validation", "like", "max_rows"), "learning")
    options = {str(p.name): p for p in parameters if isinstance(p, click.Option)}
    sections: dict[str, list[click.Parameter]] = {title: [] for title in _SECTIONS.values()}
    sections[_SECTIONS["common"]] += map(options.pop, _COMMON_FLAGS)
    for name, option in options.items():
        sections[_SECTIONS[groups.get(name, "running")]].append(option)
    return {title: options for title, options in sections.items() if options}


def training_option(option: Field[Any]) -> Callable[[Any], Any]:
    name, kind, text = flag_of(option.name), option.metadata["kind"], option.metadata["help"]
    if kind is bool and option.default is False:
        return flag(name, help=text)
    if kind is bool:
        switch = f"{name}/{flag_of('no_' + option.name)}"
        return click.option(switch, default=None, help=f"{text}  [default: auto]")
    if option.default == ():
        return click.option(name, metavar="X", multiple=True, help=f"{text}  [default: none]")
    default = "auto" if option.default is None else str(option.default)
    if isinstance(kind, tuple | list):
        choices = list(dict.fromkeys([default, *kind]))
        text += f" One of {', '.join(choices)}."
        suggested = _Suggested(choices + list(ALIASES) * (option.name == "method"))
        return click.option(name, type=suggested, metavar="NAME", default=default, help=text)
    metavar = {int: "N", float: "X", str: "TEXT"}[kind]
    return click.option(name, option.name, metavar=metavar, default=default, help=text)
