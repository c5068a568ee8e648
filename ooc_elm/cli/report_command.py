"""The command that writes a model's HTML report."""

from __future__ import annotations

from typing import Any

import click

from ooc_elm.cli.model_commands import model_argument, run_options
from ooc_elm.cli.options import FILE


@click.command()
@model_argument
@click.argument("data", type=FILE, nargs=-1)
@click.option("-o", "--output", type=FILE, default="report.html", help="The page to write.")
@run_options
def report(model: str, data: tuple[str, ...], output: str, **run: Any) -> None:
    """Write an HTML page of plots about MODEL, and about its errors on DATA.

    The page is self-contained. This needs the extra plot: pip install matplotlib.
    """
    from ooc_elm.report.writing import write_report

    write_report(model, output, list(data) or None, **run)
