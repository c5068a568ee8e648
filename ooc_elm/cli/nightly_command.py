"""The command that runs regression tests against a stored baseline."""

from __future__ import annotations

from typing import Any

import click

from ooc_elm.cli.options import FILE, FOLDER, flag
from ooc_elm.cli.terminal import tell
from ooc_elm.errors import OocElmError

_REGRESSION, _CANNOT_RUN = 1, 2


@click.command()
@click.argument("config", type=FILE)
@flag("--record", help="Store this run as the baseline, unless a case fails.")
@click.option(
    "--baseline", type=FILE, help="The stored figures.  [default: baseline.json beside CONFIG]"
)
@click.option("--json", type=FILE, default="nightly.json", help="A file for the results as JSON.")
@click.option("--junit", type=FILE, default="nightly.xml", help="A file for them as JUnit XML.")
@click.option(
    "--mem",
    metavar="SIZE",
    help="Memory for drawing the samples; CONFIG gives that for training."
    "  [default: half of the machine's]",
)
@click.option("--tmp-dir", type=FOLDER, help="Folder for the samples.  [default: the working one]")
@click.pass_context
def nightly(context: click.Context, **options: Any) -> None:
    """Check that score, memory and time are no worse than a stored baseline.

    CONFIG is a TOML file that names the data to sample and the flags to train with. The status is
    1 if a case fails, and 2 if the run cannot start.
    """
    from ooc_elm.nightly import run_nightly

    try:
        outcome = run_nightly(**options, on_case=click.echo)
    except OocElmError as error:
        tell("error", error)
        context.exit(_CANNOT_RUN)
    if options["record"]:
        tell("note", "This run is now the baseline." if outcome.passed else "Nothing was recorded.")
    context.exit(0 if outcome.passed else _REGRESSION)
