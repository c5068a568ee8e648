"""The command that writes a model as ONNX, or rows as LIBSVM text."""

from __future__ import annotations

from typing import Any

import click

import ooc_elm
from ooc_elm.cli.options import FILE, budget_options, input_options
from ooc_elm.errors import OptionError


@click.command()
@click.argument("data", metavar="FILE", type=FILE)
@click.option("-o", "--output", type=FILE, help="The file to write.  [default: standard output]")
@input_options
@budget_options
def export(
    data: str, output: str | None, mem: str | None, jobs: int | None, tmp_dir: Any, **reading: Any
) -> None:
    """Write a model as ONNX, or the rows of a data file as LIBSVM text.

    ONNX predicts from raw columns in any language. It needs -o, and the extra onnx.
    """
    from ooc_elm.data.tables.suitability import options_for
    from ooc_elm.runtime.atomic import check_output
    from ooc_elm.runtime.hdf5 import MODEL_FORMAT, file_format

    is_model = file_format(data) == MODEL_FORMAT
    if not is_model and not (output or "").lower().endswith(".onnx"):
        ooc_elm.export(data, output, mem=mem, jobs=jobs, tmp_dir=tmp_dir, **reading)
    elif output is None:
        raise OptionError(f"{data} is a model, which is written as ONNX. Give -o FILE.onnx.")
    else:
        options_for([], **reading)
        check_output(output, [data])
        ooc_elm.load_model(data, mem=mem).to_onnx(output, mem=mem)
