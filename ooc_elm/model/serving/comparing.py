"""The check of an exported file: on made-up rows, ONNX Runtime must answer as the model does."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.errors import ModelError
from ooc_elm.hidden.rows import Rows
from ooc_elm.model.answers import Answer
from ooc_elm.model.serving.columns import OTHER, Columns, as_block, sorted_rows
from ooc_elm.model.state import State
from ooc_elm.runtime.team import Team

_N_ROWS, _ROW_VALUES, _ODD_SHARE = 128, 20, 0.3
# Of the answers' range. A few rows may differ by more: those on the edge of a cell or a step.
_TOLERANCE, _AGREEING_SHARE = 1e-3, 0.95


def compare(state: State, columns: Columns, path: Path) -> None:
    import onnx
    import onnxruntime

    onnx.checker.check_model(path)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.enable_cpu_mem_arena = 1, False
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    types = {given.name: given.type for given in session.get_inputs()}
    background, rng = state.background or columns.typical_row(), np.random.default_rng(0)
    if columns.schema:
        feed, block = _table(state, columns, background, types, rng)
    else:
        feed, block = _matrix(state, columns, background, "indices" in types, rng)
    feed |= {name: np.ones(_N_ROWS) for name in types.keys() - feed.keys()}  # the exposure
    found = session.run(None, feed)[-1]
    answer = Answer(state, "labels" if state.targets.is_regression else "proba")
    with Team() as team:
        expected = answer(answer.function(state, block, team))
    errors = np.abs(found - expected).reshape(_N_ROWS, -1)
    spread = np.ptp(expected, axis=0) + 0.01 * np.abs(expected).max(axis=0)
    allowed = _TOLERANCE * (spread if state.targets.is_regression else 1)
    if (errors <= allowed).all(axis=1).mean() < _AGREEING_SHARE:
        raise ModelError(
            f"This model cannot be exported: the graph's answers differ from its own by up to "
            f"{errors.max():.3g}. If it has nodes, their rounding may be the cause: train with "
            "--precision float64, a lower -C, or --no-nodes."
        )


def _table(
    state: State, columns: Columns, background: Rows, types: dict[str, str], rng: Any
) -> tuple[dict[str, np.ndarray], Block]:
    """The background's cells, with missing and unseen values among them."""
    from ooc_elm.data.tables.arrow import from_numpy, from_strings, pa, with_nulls

    schema = state.indexing.table_schema
    rows, feed, table = [Rows.of(background, at, at + 1) for at in range(len(background))], {}, {}
    for number, column in enumerate(schema.columns):
        usual: list[Any] = [columns.cell(number, row) for row in rows]
        odd = [None, *column.values[-2:], *schema.additions.get(column.name, [()])[0][-2:]]
        if column.kind == "category":
            odd.append("987654321")
        elif column.kind in ("number", "date"):
            odd += [column.offset + step for step in (-1e8, 0, 1, 4e7)]
        chances = np.where(rng.random(_N_ROWS) < _ODD_SHARE / columns.count**0.5, 1, 0)
        cells = [pool[rng.integers(len(pool))] for pool in map([usual, odd].__getitem__, chances)]
        if column.kind == "vector":
            feed[column.name] = numbers = rng.normal(size=(_N_ROWS, column.length))
            lists = pa.FixedSizeListArray.from_arrays(from_numpy(numbers.ravel()), column.length)
            table[column.name] = lists
        elif "string" in types[column.name]:
            feed[column.name] = np.array(["" if c is None else str(c) for c in cells], object)
            table[column.name] = from_strings(feed[column.name].tolist())
        else:
            feed[column.name] = numbers = np.array(
                [None if c == OTHER else c for c in cells], float
            )
            given = with_nulls(
                from_numpy(numbers * (1e6 if column.kind == "date" else 1)), np.isnan(numbers)
            )
            if column.kind == "date":
                given = given.cast(pa.int64(), safe=False).cast(pa.timestamp("us"))
            table[column.name] = given
    return feed, _encoded(state, table)


def _encoded(state: State, cells: dict[str, Any]) -> Block:
    from ooc_elm.data.tables.cells import Origin
    from ooc_elm.data.tables.encoding import Encoder
    from ooc_elm.data.tables.options import TableRequest
    from ooc_elm.data.tables.parsing import Parsed

    parsed = Parsed(Origin("The check", "row", None), np.arange(_N_ROWS), cells, {})
    block = Encoder(state.indexing.table_schema, TableRequest(), np.float32).encode(parsed)
    assert block
    return block


def _matrix(
    state: State, columns: Columns, background: Rows, is_sparse: bool, rng: Any
) -> tuple[dict[str, np.ndarray], Block]:
    """The background's rows, each with some other values of features that the model lists."""
    listed = np.concatenate([member.origins().features for member in state.members.values()])
    listed = np.r_[listed, columns.base + np.arange(min(columns.n_features, 1000))]
    listed = listed[(listed >= columns.base) & (listed < columns.base + columns.n_features)]
    n_changed, rows = min(_ROW_VALUES, 1 + columns.n_features // 8), []
    for at in np.arange(_N_ROWS) % len(background):
        row = Rows.of(background, at, at + 1)
        changed = zip(rng.choice(listed, n_changed), rng.random(n_changed), strict=True)
        rows.append(
            sorted((dict(zip(row.indices, row.values, strict=True)) | dict(changed)).items())
        )
    indices = np.zeros((_N_ROWS, max(map(len, rows))), np.int64)
    values = np.zeros(indices.shape, np.float32)
    for at, own in enumerate(rows):
        indices[at, : len(own)], values[at, : len(own)] = zip(*own, strict=True)
    numbers, places = np.nonzero(values)
    kept = indices[numbers, places], values[numbers, places]
    block = as_block(sorted_rows(_N_ROWS, numbers, *kept))
    if is_sparse:
        return {"indices": indices - columns.base, "values": values}, block
    features = np.zeros((_N_ROWS, columns.n_features), np.float32)
    features[numbers, kept[0] - columns.base] = kept[1]
    return {"features": features}, block
