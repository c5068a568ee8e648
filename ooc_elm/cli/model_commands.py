"""The commands that make, use and change models."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from time import monotonic
from typing import Any

import click

import ooc_elm
from ooc_elm.cli import summaries
from ooc_elm.cli.options import FILE, budget_options, flag, input_options, json_option, option_group
from ooc_elm.cli.schemas import show_schema
from ooc_elm.cli.training_flags import TrainingCommand, training_option
from ooc_elm.data.names import default_output
from ooc_elm.errors import OptionError
from ooc_elm.options import Request

_START_AND_EXIT_SECONDS = 0.2

run_options = option_group(
    budget_options,
    click.option(
        "--cluster",
        metavar="ADDRESS",
        help="A dask scheduler whose workers share this file system; --mem is then for each "
        "worker.  [default: none]",
    ),
    input_options,
)
slim_option = flag(
    "--slim",
    help="Save without the sums: much smaller, and only for predicting. Nodes and cells still "
    "hold training rows.",
)
changed_model_options = option_group(
    click.option(
        "-o", "--output", type=FILE, required=True, help="The new model; it may replace MODEL."
    ),
    slim_option,
    json_option,
)
refit_options = option_group(
    click.option(
        "--refit",
        type=FILE,
        multiple=True,
        metavar="DATA",
        help="All the rows that the new model has learned; repeatable. With them, every member "
        "is exact and forgotten rows are erased.  [default: none]",
    ),
    click.option(
        "--refit-labels",
        type=FILE,
        metavar="SOURCE",
        help="As --labels, for --refit.  [default: --labels, if that is a column]",
    ),
)
verbose_option = flag(
    "-v", "--verbose", help="Also show the settings, the trials and each step's time."
)
again_option = flag("--again", help="Let rows that were already learned count twice.")
model_argument = click.argument("model", type=FILE)
data_argument = click.argument("data", type=FILE, nargs=-1, required=True)


@contextmanager
def _changing(output: str, data: tuple[str, ...], run: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Take this job's turn at the output, and yield the library's keywords."""
    from ooc_elm.data.locations import scratch_parent
    from ooc_elm.model.model import input_paths
    from ooc_elm.runtime.atomic import check_output
    from ooc_elm.runtime.locks import turn_to_write

    refit, labels = list(run.pop("refit", ())), run.pop("refit_labels", None)
    if labels and not refit:
        raise OptionError("--refit-labels has the labels of --refit. Give that too.")
    check_output(output, input_paths(list(data), run["target"], refit, labels))
    if refit:
        run = run | {"refit": (refit, labels) if labels else refit}
    with turn_to_write(output):
        yield run | {"tmp_dir": scratch_parent(run["tmp_dir"], [data, refit], output)}


def _output_entries(output: str) -> dict[str, Any]:
    """A pipe or a device has no size."""
    path = Path(output)
    return {"output": output, "output_bytes": path.stat().st_size if path.is_file() else None}


def _publish(model: Any, output: str, slim: bool, as_json: bool) -> None:
    model.save(output, slim=slim)
    summaries.show_change(model.info() | _output_entries(output), as_json)


@click.command(cls=TrainingCommand)
@data_argument
@click.option(
    "-o", "--output", type=FILE, help="The model file.  [default: train.h5 gives train.model.h5]"
)
@option_group(*map(training_option, fields(Request)))
@click.option("--test", type=FILE, help="Evaluate on these rows at the end.  [default: none]")
@click.option(
    "--test-labels",
    type=FILE,
    metavar="SOURCE",
    help="As --labels, for --test and --validation.  [default: --labels, if that is a column]",
)
@click.option(
    "--validation", type=FILE, help="Make choices on these rows.  [default: held-out rows]"
)
@click.option(
    "--like",
    type=FILE,
    help="Use this model's hidden layer and C, to merge later.  [default: none]",
)
@click.option(
    "--index-base",
    type=click.IntRange(0, 1),
    help="The index, in LIBSVM files, of a matrix's first column.  [default: the data's own]",
)
@slim_option
@click.option(
    "--time",
    metavar="DURATION",
    help="Give the best model that about this time allows, such as 90s, 10m or 2h."
    "  [default: no limit]",
)
@click.option(
    "--max-rows",
    type=click.IntRange(min=1),
    metavar="N",
    help="Learn only so many rows, spread over the data.  [default: all that --time allows]",
)
@flag("--dry-run", help="Show the memory plan and the likely time, and train nothing.")
@flag("--resume", help="Go on from the checkpoint that a killed run left beside the output.")
@click.option(
    "--checkpoint-every",
    type=click.FloatRange(min=0),
    metavar="SECONDS",
    help="Time between checkpoints.  [default: 5, or more to keep them under 2% of the time]",
)
@run_options
@verbose_option
@json_option
def train(
    data: tuple[str, ...],
    output: str | None,
    test_labels: str | None,
    verbose: bool,
    as_json: bool,
    **keywords: Any,
) -> None:
    """Train a model on DATA: CSV or Parquet tables, LIBSVM text, or HDF5 and NumPy matrices.

    For example: ooc-elm train sales.csv --target amount --mem 2G
    """
    started = monotonic() - _START_AND_EXIT_SECONDS
    if output is None and data[0] == "-":
        raise OptionError("Standard input has no name to give the model. Give -o MODEL.h5.")
    output = output or str(default_output(data[0], ".model.h5"))
    if test_labels and not (keywords["test"] or keywords["validation"]):
        raise OptionError("--test-labels has the labels of --test or --validation. Give that too.")
    for name in ("test", "validation"):
        if keywords[name] and test_labels:
            keywords[name] = (keywords[name], test_labels)
    start = ooc_elm.train
    if keywords["time"] is not None:  # Loading the library counts towards the limit.
        from ooc_elm.runtime.clock import parse_duration

        keywords["time"] = max(0.01, parse_duration(keywords["time"]) - (monotonic() - started))
    result = start(list(data), output=output, **keywords)
    if keywords["dry_run"]:
        summaries.show_plan(result, as_json)
    else:
        info = result.info() | _output_entries(output)
        info["updatable"] &= not keywords["slim"]
        summaries.show_model(info, as_json, verbose)


@click.command()
@model_argument
@data_argument
@click.option(
    "-o",
    "--output",
    type=FILE,
    help="A text file, or by its ending .h5 or .parquet.  [default: standard output]",
)
@click.option(
    "--id",
    metavar="COLUMN",
    multiple=True,
    help="Write CSV with a header, and this column of the table first; repeatable."
    "  [default: none]",
)
@flag("--scores", help="Write one score for each class, in sorted order.")
@flag("--proba", help="Write one probability for each class, in sorted order.")
@flag("--unshifted", help="With --proba, undo the shift that --class-weight gave them.")
@click.option(
    "--interval",
    type=float,
    metavar="SHARE",
    help="For regression, also write bounds that hold this share of the true values, such as 0.9."
    "  [default: none]",
)
@click.option(
    "--reasons",
    type=click.IntRange(min=1),
    metavar="K",
    help="Write CSV that also has the K columns that moved each row's score most, with their "
    "values and contributions.  [default: none]",
)
@run_options
def predict(
    model: str, data: tuple[str, ...], output: str | None, scores: bool, proba: bool, **run: Any
) -> None:
    """Write one line for each row of DATA, in order."""
    from ooc_elm.cli.mistakes import refuse_output_given_as_data
    from ooc_elm.runtime.atomic import check_output

    if scores and proba:
        raise OptionError("Give --scores or --proba, not both.")
    if output is not None:
        check_output(output, [model])
    what = "scores" if scores else "proba" if proba else "labels"
    loaded = ooc_elm.load_model(model, mem=run["mem"])
    if output is None:
        refuse_output_given_as_data(data, loaded.info()["classes"])
    loaded.write_predictions(list(data), output, what=what, **run)


@click.command()
@model_argument
@data_argument
@run_options
@json_option
def evaluate(model: str, data: tuple[str, ...], as_json: bool, **run: Any) -> None:
    """Score MODEL on the labelled rows of DATA."""
    result = ooc_elm.load_model(model, mem=run["mem"]).evaluate(list(data), **run)
    summaries.show_evaluation(result, as_json)


@click.command()
@model_argument
@data_argument
@refit_options
@click.option(
    "--half-life",
    type=float,
    metavar="ROWS",
    help="Halve each row's weight whenever so many later rows are learned.  [default: never]",
)
@again_option
@changed_model_options
@run_options
def update(
    model: str, data: tuple[str, ...], output: str, slim: bool, as_json: bool, **run: Any
) -> None:
    """Learn the rows of DATA too; `-` is standard input."""
    with _changing(output, data, run) as keywords:
        loaded = ooc_elm.load_model(model, mem=run["mem"])
        _publish(loaded.update(list(data), **keywords), output, slim, as_json)


@click.command()
@model_argument
@data_argument
@refit_options
@changed_model_options
@run_options
def forget(
    model: str, data: tuple[str, ...], output: str, slim: bool, as_json: bool, **run: Any
) -> None:
    """Unlearn the rows of DATA."""
    with _changing(output, data, run) as keywords:
        loaded = ooc_elm.load_model(model, mem=run["mem"])
        _publish(loaded.forget(list(data), **keywords), output, slim, as_json)


@click.command()
@model_argument
@data_argument
@click.option("--hidden", type=int, required=True, metavar="N", help="The new total of nodes.")
@changed_model_options
@run_options
def grow(
    model: str, data: tuple[str, ...], output: str, slim: bool, as_json: bool, **run: Any
) -> None:
    """Add hidden nodes. DATA must be exactly the rows that MODEL has learned."""
    with _changing(output, data, run) as keywords:
        _publish(ooc_elm.grow(model, list(data), **keywords), output, slim, as_json)


@click.command()
@click.argument("models", type=FILE, nargs=-1, required=True)
@click.option(
    "-C", "C", type=float, metavar="X", help="The C to solve for.  [default: the first model's]"
)
@refit_options
@again_option
@changed_model_options
@run_options
def merge(models: tuple[str, ...], output: str, slim: bool, as_json: bool, **run: Any) -> None:
    """Add up models that share a hidden layer, or solve or refit one again."""
    with _changing(output, (), run) as keywords:
        _publish(ooc_elm.merge(models, **keywords), output, slim, as_json)


@click.command()
@click.argument("file", type=FILE)
@budget_options
@input_options
@verbose_option
@json_option
def info(file: str, verbose: bool, as_json: bool, **reading: Any) -> None:
    """Describe a data file or a model."""
    from ooc_elm.data.opening import open_rows
    from ooc_elm.data.tables.options import TableRequest
    from ooc_elm.data.tables.suitability import options_for
    from ooc_elm.runtime.hdf5 import MODEL_FORMAT, file_format
    from ooc_elm.runtime.machine import Budget

    mem, jobs, tmp_dir = map(reading.pop, ("mem", "jobs", "tmp_dir"))
    is_model = file_format(file) == MODEL_FORMAT
    request = TableRequest(options_for([] if is_model else [file], **reading), labelled=False)
    if is_model:
        about = ooc_elm.load_model(file, mem=mem).info()
        summaries.show_model(about, as_json, verbose)
        if "schema" in about and not as_json:
            show_schema(about["schema"])
        return
    with open_rows(
        file, request=request, budget=Budget.resolve(mem, jobs), tmp_dir=tmp_dir
    ) as source:
        summaries.show_data(source.info, as_json)


COMMANDS = [info, train, predict, evaluate, update, forget, grow, merge]
