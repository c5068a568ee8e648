"""Commands that turn rows from one form into another."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

import ooc_elm
from ooc_elm.cli.options import (
    FILE,
    budget_options,
    flag,
    input_options,
    json_option,
    reading_options,
)
from ooc_elm.cli.printing import print_json, printable

if TYPE_CHECKING:
    from ooc_elm.data.store.dataset import Dataset


@click.command()
@click.argument("source", metavar="TEXT...", nargs=-1, required=True, type=FILE)
@click.option(
    "-o",
    "--output",
    type=FILE,
    help="The store to write.  [default: data/train.svm.xz gives data/train.h5]",
)
@click.option(
    "--dtype",
    type=click.Choice(["float32", "float64"]),
    help="Type of the stored values.  [default: float32, unless that would merge values]",
)
@click.option(
    "--index-base",
    type=int,
    metavar="0|1",
    help="Index of the first column.  [default: 0 if that index appears, else 1]",
)
@click.option(
    "--like",
    type=FILE,
    help="Encode tables by the schema of this store or model.  [default: learn a schema]",
)
@reading_options
@budget_options
@json_option
def convert(as_json: bool, **options: Any) -> None:
    """Convert LIBSVM text or CSV to a store that trains out of core.

    TEXT may be compressed (gz, bz2, xz, zstd) or alone in a tar or zip archive, and - is standard
    input. Several files make one store. Parquet files and folders, HDF5 datasets (file.h5:/X),
    .h5ad and .npy files are taken too.
    """
    from ooc_elm.runtime.atomic import check_output
    from ooc_elm.runtime.hdf5 import MODEL_FORMAT, file_format

    if options["like"] and file_format(options["like"]) == MODEL_FORMAT:
        if options["output"]:
            check_output(options["output"], [options["like"]])
        options["like"] = ooc_elm.load_model(options["like"], mem=options["mem"])
    _report(ooc_elm.convert(**options), as_json)


@click.command()
@click.argument("data", type=FILE)
@click.option(
    "--rows", type=click.IntRange(min=1), metavar="N", required=True, help="Rows to draw."
)
@click.option("-o", "--output", type=FILE, required=True, help="The store to write.")
@click.option(
    "--seed", type=click.IntRange(min=0), metavar="S", default=0, help="Seed of the draw."
)
@flag("--stratify", help="Keep each class's share of the rows.")
@click.option("--rest", type=FILE, help="A store for the rows not drawn.  [default: none]")
@input_options
@budget_options
@json_option
def sample(as_json: bool, **options: Any) -> None:
    """Draw random rows of DATA, or split it in two with --rest."""
    from ooc_elm.data.store.dataset import Dataset

    _report(ooc_elm.sample(**options), as_json)
    if options["rest"] and not as_json:
        _report(Dataset(options["rest"]), as_json)


def _report(store: Dataset, as_json: bool) -> None:
    with store:
        sizes = {"n_rows": store.n_rows, "n_features": store.n_features, "nnz": store.nnz}
        if as_json:
            print_json({"path": store.path, **sizes})
        else:
            line = "{n_rows:,} rows, {n_features:,} features, {nnz:,} values".format(**sizes)
            click.echo(f"{printable(store.info.name)}: {line}")


COMMANDS: list[click.Command] = [convert, sample]
