"""The command that writes a model as ONNX."""

from __future__ import annotations

import click

import ooc_elm
from ooc_elm.cli.model_commands import model_argument
from ooc_elm.cli.options import FILE, mem_option


@click.command()
@model_argument
@click.option("-o", "--output", type=FILE, required=True, help="The file to write, as model.onnx.")
@mem_option
def export(model: str, output: str, mem: str | None) -> None:
    """Write MODEL as ONNX, to predict from raw columns in any language.

    This needs the extra onnx: pip install onnx onnxruntime.
    """
    from ooc_elm.runtime.atomic import check_output

    check_output(output, [model])
    ooc_elm.load_model(model, mem=mem).to_onnx(output, mem=mem)
