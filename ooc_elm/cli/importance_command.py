"""The command that says which columns a model relies on."""

from __future__ import annotations

from typing import Any

import click

import ooc_elm
from ooc_elm.cli import summaries
from ooc_elm.cli.model_commands import data_argument, model_argument, run_options
from ooc_elm.cli.options import flag, json_option


@click.command()
@model_argument
@data_argument
@click.option(
    "--metric",
    metavar="NAME",
    default="auto",
    help="As for train; auto is the model's, or log_loss where one class has nearly all rows.",
)
@click.option("--repeats", metavar="N", default=5, help="Shuffles of each column.")
@click.option(
    "--max-columns", metavar="N", default=100, help="Shuffle so many, with the most values first."
)
@flag("--all-rows", help="Stream all of DATA for every shuffle, not a sample of 10,000 rows.")
@click.option("--seed", metavar="N", default=0, help="Seeds the sample and the shuffles.")
@run_options
@json_option
def importance(model: str, data: tuple[str, ...], as_json: bool, **keywords: Any) -> None:
    """Show how much worse MODEL scores on DATA when each column is shuffled.

    DATA should be labelled rows that the model has not learned.
    """
    result = ooc_elm.load_model(model, mem=keywords["mem"]).importance(list(data), **keywords)
    summaries.show_importance(result, as_json)
