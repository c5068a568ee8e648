"""A model as one ONNX file, from raw columns to the final answer."""

from __future__ import annotations

import json
import logging
from importlib.util import find_spec
from typing import Any

import numpy as np

from ooc_elm import __version__
from ooc_elm.data.reading import ReadingOptions
from ooc_elm.data.schema import Schema
from ooc_elm.errors import ModelError, OocElmError
from ooc_elm.hidden.bags import Bag
from ooc_elm.members.registry import LEARNERS
from ooc_elm.model.serving.columns import Columns
from ooc_elm.model.serving.comparing import DENSE_FEATURES, compare
from ooc_elm.model.state import State
from ooc_elm.runtime.atomic import PathLike, atomic_output, check_output
from ooc_elm.runtime.graph import Body, Graph, Value
from ooc_elm.runtime.machine import Budget, release_memory
from ooc_elm.runtime.records import array_bytes
from ooc_elm.runtime.sizes import format_size

logger = logging.getLogger("ooc_elm")

_OUTPUTS = ("prediction", "probabilities")
_OPSETS, _IR_VERSION = {"": 19, "ai.onnx.ml": 4}, 9
# Rows go through the members in tiles, so that the runtime's memory does not grow with a batch.
_TILE_ROWS, _WIDE_TILE_ROWS = 64, 8
# Protocol Buffers hold 2 GiB. Writing and loading a file take some copies of it.
_LARGEST_FILE, _COPIES, _LIBRARY_BYTES = 2000 << 20, 5, 160 << 20
_NO_ROWS = "--method network, or with --no-nodes --cells 0"


def export(state: State, path: PathLike, budget: Budget) -> None:
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise OocElmError(
            "Exporting needs the extra onnx. Install it: pip install onnx onnxruntime"
        )
    check_output(path)
    state, columns = state.slim(), Columns(state.indexing, state.tally.largest_index)
    least_bytes = array_bytes(state)

    def reserve(n_bytes: int) -> None:
        if n_bytes > _LARGEST_FILE:
            raise ModelError(
                f"This model cannot be exported: its {' and '.join(state.members)} need at least "
                f"{format_size(n_bytes)}, and an ONNX file holds 2 GiB. Train with a lower "
                f"--hidden, --cells or --width, or with {_NO_ROWS}."
            )
        budget.require(_LIBRARY_BYTES + _COPIES * max(n_bytes, least_bytes), "Exporting")

    with atomic_output(path, seekable=True) as scratch:
        content = _serialised(state, columns, reserve)
        scratch.write_bytes(content)
        del content
        release_memory()
        compare(state, columns, scratch)
    holders = [name for name, member in state.members.items() if len(member.origins().row_hashes)]
    if holders := [name for name in holders if state.shares.get(name)]:
        logger.warning(
            "%s holds training rows: its %s are made from them, and give them away. For a model "
            "without any, train with %s.",
            *(path, " and ".join(holders), _NO_ROWS),
        )


def _serialised(state: State, columns: Columns, reserve: Any) -> bytes:
    schema, targets = columns.schema, state.targets
    names = [*schema.features, schema.exposure] if schema else []
    if clashes := [name for name in names if name in _OUTPUTS[: 2 - targets.is_regression]]:
        raise ModelError(
            f"This model cannot be exported: its column {clashes[0]!r} has the name of the "
            "graph's output. Rename the column, and train again."
        )
    graph = Graph(set(filter(None, names)), reserve)
    rows = _table_rows(graph, columns, schema) if schema else _matrix_rows(graph, columns)
    outputs = []
    for name, (value, shape) in zip(_OUTPUTS, _answers(state, graph, rows), strict=False):
        graph.nodes.append(("Identity", [value.name], [name], {}))
        outputs.append((Value(graph, name, value.dtype), ("N", *shape)))

    from onnx import helper, numpy_helper

    graph.drop_unused(_OUTPUTS)
    body = Body(graph.nodes, list(graph.inputs.values()), outputs).proto()
    opsets = [helper.make_opsetid(*opset) for opset in _OPSETS.items()]
    producer = {"producer_name": "ooc-elm", "producer_version": __version__}
    model = helper.make_model(body, opset_imports=opsets, ir_version=_IR_VERSION, **producer)
    while graph.constants:
        name, array = graph.constants.popitem()
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    meanings = targets.amounts.columns if targets.is_regression else targets.names
    dates = [column.name for column in (schema.columns if schema else ()) if column.kind == "date"]
    facts = {"outputs": list(meanings), "dates": dates}
    helper.set_model_props(model, {name: json.dumps(fact) for name, fact in facts.items()})
    return bytes(model.SerializeToString())


def _table_rows(graph: Graph, columns: Columns, schema: Schema) -> Bag:
    from ooc_elm.data.tables.kinds import kind_for
    from ooc_elm.data.tables.kinds.kind import ADDED

    parts = []
    for column, span in zip(schema.columns, schema.features.values(), strict=True):
        for first, values, steps, _ in kind_for(column, schema, ReadingOptions()).traced(graph):
            start = columns.base + (0 if first == ADDED else span.start + first)
            indices = np.array([start]) if steps is None else (start + steps)[:, None]
            parts.append((indices, values.astype(np.float32).astype(float)[:, None]))
    return Bag(parts, columns.base + np.arange(columns.n_features))


def _matrix_rows(graph: Graph, columns: Columns) -> Bag:
    if columns.n_features > DENSE_FEATURES:
        indices = graph.input("indices", np.int64, "K") + columns.base
        return Bag([(indices, graph.input("values", np.float32, "K").astype(float))])
    features = columns.base + np.arange(columns.n_features)
    values = graph.input("features", np.float32, len(features))
    return Bag([(features, values.astype(float))], features)


def _answers(state: State, graph: Graph, rows: Bag) -> list[tuple[Any, tuple[int, ...]]]:
    """The outputs, with their shapes after the rows. They mirror `scoring` and `Answer`."""
    targets, decision, width = state.targets, state.decision, state.targets.n_scores

    def blended(at: Value) -> Any:
        parts = ((i[at] if isinstance(i, Value) else i, values[at]) for i, values in rows.parts)
        tile, terms = Bag(parts, rows.possible), []
        for name, share in state.shares.items():
            if share:
                own = state.members[name].traced(tile)
                own.shape = None, width if LEARNERS[name].masks_targets else targets.n_outputs
                terms.append(targets.unmarked(own) * share)
        scores = sum(terms[1:], terms[0])
        return state.detector.traced(tile, scores, width) if state.detector else scores

    tile_rows = _WIDE_TILE_ROWS if rows.possible is None else _TILE_ROWS
    scores = graph.in_tiles(rows.parts[0][1].length(), tile_rows, width, blended)
    if targets.is_regression:
        amounts = np.maximum(decision.calibration.rates(scores, targets.amounts), state.floors)
        if targets.amounts.has_exposure:
            schema = state.indexing.schema
            amounts *= graph.input((schema and schema.exposure) or "exposure", float)[:, None]
        return [(amounts[:, 0], ()) if width == 1 else (amounts, (width,))]
    chosen, probabilities = decision.chosen(scores), (decision.probabilities(scores), (width,))
    if targets.task == "multilabel":
        return [(chosen, (width,)), probabilities]
    classes = (
        targets.classes.astype(object) if targets.classes.dtype.kind == "U" else targets.classes
    )
    return [(graph.op("Gather", classes, chosen), ()), probabilities]
