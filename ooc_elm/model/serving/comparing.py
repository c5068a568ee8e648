"""The check of an exported file: on made-up rows, ONNX Runtime must answer as the model does."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.data.reading import ReadingOptions
from ooc_elm.data.schema import Schema
from ooc_elm.data.tables.options import TableRequest
from ooc_elm.errors import ModelError
from ooc_elm.hidden.rows import Rows
from ooc_elm.model.answers import Answer
from ooc_elm.model.serving.columns import OTHER, Columns, as_block, sorted_rows
from ooc_elm.model.state import State
from ooc_elm.runtime.team import Team

# With more features, a graph takes sparse rows.
DENSE_FEATURES = 10_000
_ROWS, _ODD_SHARE = np.arange(128), 0.3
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
        feed, block = _table(columns.schema, columns, background, types, rng)
    else:
        feed, block = _matrix(state, columns, background, "indices" in types, rng)
    feed |= {name: np.ones(len(_ROWS)) for name in types.keys() - feed.keys()}  # the exposure
    found = session.run(None, feed)[-1]
    answer = Answer(state, "labels" if state.targets.is_regression else "proba")
    assert block
    with Team() as team:
        expected = answer(answer.function(state, block, team))
    errors = np.abs(found - expected).reshape(len(_ROWS), -1)
    spread = np.ptp(expected, axis=0) + 0.01 * np.abs(expected).max(axis=0)
    allowed = _TOLERANCE * (spread if state.targets.is_regression else 1)
    if (errors <= allowed).all(axis=1).mean() < _AGREEING_SHARE:
        raise ModelError(
            f"This model cannot be exported: the graph's answers differ from its own by up to "
            f"{errors.max():.3g}. If it has nodes, their rounding may be the cause: train with "
            "--precision float64, a lower -C, or --no-nodes."
        )


def _table(
    schema: Schema, columns: Columns, background: Rows, types: dict[str, str], rng: Any
) -> tuple[dict[str, np.ndarray], Block | None]:
    """The background's cells, with missing and unseen values among them."""
    from ooc_elm.data.tables.arrow import from_numpy, from_strings, pa, with_nulls
    from ooc_elm.data.tables.cells import Origin
    from ooc_elm.data.tables.encoding import Encoder
    from ooc_elm.data.tables.parsing import Parsed

    rows, feed, table = [Rows.of(background, at, at + 1) for at in range(len(background))], {}, {}
    for number, column in enumerate(schema.columns):
        name, kind = column.name, column.kind
        usual = [None if (c := columns.cell(number, row)) == OTHER else c for row in rows]
        odd: list[Any] = [None, *column.values[-2:], *schema.additions.get(name, [()])[0][-2:]]
        odd += ["987654321"] * (kind == "category")
        odd += [column.offset + step for step in (-1e8, 0, 4e7) if kind in ("number", "date")]
        pools = (odd if rng.random() * columns.count**0.5 < _ODD_SHARE else usual for _ in _ROWS)
        cells = [pool[rng.integers(len(pool))] for pool in pools]
        if kind == "vector":
            feed[name] = numbers = rng.normal(size=(len(_ROWS), column.length))
            table[name] = pa.FixedSizeListArray.from_arrays(
                from_numpy(numbers.ravel()), column.length
            )
        elif "string" in types[name]:
            feed[name] = np.array(["" if cell is None else str(cell) for cell in cells], object)
            table[name] = from_strings(feed[name].tolist())
        else:
            feed[name] = numbers = np.array(cells, float)
            table[name] = with_nulls(from_numpy(numbers), np.isnan(numbers))
        if kind == "date":
            table[name] = table[name].cast(pa.int64(), safe=False).cast(pa.timestamp("s"))
    plain = replace(schema, columns=tuple(replace(column, unit="") for column in schema.columns))
    encoder = Encoder(plain, TableRequest(ReadingOptions(decimal=".")), np.float32)
    return feed, encoder.encode(Parsed(Origin("The check", "row", None), _ROWS, table, {}))


def _matrix(
    state: State, columns: Columns, background: Rows, is_sparse: bool, rng: Any
) -> tuple[dict[str, np.ndarray], Block | None]:
    """The background's rows, each with other values in a few of the features."""
    features = columns.base + np.arange(min(columns.n_features, DENSE_FEATURES))
    if is_sparse:
        listed = np.concatenate([features, *(m.origins().features for m in state.members.values())])
        features = np.union1d(background.indices, rng.choice(listed, 500))
    values = np.zeros((len(background), len(features)), np.float32)
    owners = np.repeat(np.arange(len(background)), np.diff(background.indptr))
    values[owners, features.searchsorted(background.indices)] = background.values
    values = values[_ROWS % len(values)]
    changed = rng.integers(len(features), size=(len(_ROWS), min(20, 1 + len(features) // 8)))
    values[_ROWS[:, None], changed] = rng.random(changed.shape)
    rows, at = np.nonzero(values)
    block = as_block(sorted_rows(len(_ROWS), rows, features[at], values[rows, at]))
    indices = np.tile(features - columns.base, (len(_ROWS), 1))
    return {"indices": indices, "values": values} if is_sparse else {"features": values}, block
