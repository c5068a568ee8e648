"""Rows given as dicts, and the way by which a few rows are scored without a plan or a parser."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ooc_elm.data.arrays.in_memory import ArraySource
from ooc_elm.data.block import Block
from ooc_elm.data.frames import library_of
from ooc_elm.data.locations import paths_in
from ooc_elm.data.reading import ReadingOptions
from ooc_elm.data.schema import Schema
from ooc_elm.data.source import is_source
from ooc_elm.data.tables.names import Header
from ooc_elm.errors import DataError
from ooc_elm.model import scoring
from ooc_elm.model.indexing import Indexing
from ooc_elm.model.state import State
from ooc_elm.runtime.machine import Budget
from ooc_elm.runtime.records import array_bytes

_MOST_MATRIX_ROWS, _MOST_TABLE_ROWS = 4, 32
# With so much beside three times the model, a few rows need no plan to stay within a budget.
_AMPLE_BYTES = 128 << 20
_GAPS = ("NAType", "NaTType")


class FewRows:
    """What one model keeps from call to call."""

    def __init__(self) -> None:
        self._kinds: tuple[Schema | None, list[Any]] = None, []
        self._model_bytes = 0

    def block(self, state: State, data: Any, run: dict[str, Any]) -> Block | None:
        """The rows, if they are few and plain. Any others, and all faults, take the usual way."""
        indexing, run = state.indexing, dict(run)
        exposure = run.pop("exposure", None)
        if run and not (run.keys() <= {"mem", "jobs"} and self._fits(state, run)):
            return None
        if paths_in(data) or is_source(data):
            return None
        if indexing.schema and (rows := dicts_in(data) or _dicts_of_frame(data)):
            return self._encoded(state, indexing.schema, rows, exposure)
        if exposure is not None or indexing.encodes(data):
            return None
        matrix = ArraySource(as_rows(data, indexing), index_base=indexing.base)
        if not 0 < matrix.n_rows <= _MOST_MATRIX_ROWS or indexing.realigns(matrix.column_names):
            return None
        indexing.check_columns("X", matrix.dense_width, matrix.column_names)
        block = Block.concatenate(matrix.blocks(owned=True))
        scoring.note_unseen(state.tally.count_unseen(block), "X")
        return block

    def _fits(self, state: State, run: dict[str, Any]) -> bool:
        self._model_bytes = self._model_bytes or array_bytes(state.slim())
        return Budget.resolve(**run).free_bytes > _AMPLE_BYTES + 3 * self._model_bytes

    def _encoded(self, state: State, schema: Schema, rows: list[Any], given: Any) -> Block | None:
        if len(rows) > _MOST_TABLE_ROWS:
            return None
        known, kinds = self._kinds
        if known is not schema:
            from ooc_elm.data.tables.kinds import kind_for

            options, base = ReadingOptions(), state.indexing.base
            placed = zip(schema.columns, schema.features.values(), strict=True)
            kinds = [(c.name, base + at.start, kind_for(c, schema, options)) for c, at in placed]
            self._kinds = schema, kinds
        pointers, entries = [0], []
        for row in rows:
            own = []
            for name, first, kind in kinds:
                if name not in row or (pairs := kind.encode_cell(_plain(row[name]))) is None:
                    return None
                own += [(first + step, value) for step, value in pairs if value]
            entries += sorted(own)
            pointers.append(len(entries))
        extra = {}
        if schema.exposure or given is not None:
            cells = [row.get(schema.exposure) for row in rows] if schema.exposure else given
            extra["exposure"] = amounts = _numbers(cells)
            is_sound = amounts.shape == (len(rows),) and ((amounts >= 0) & (amounts < np.inf)).all()
            is_twice = schema.exposure and given is not None
            if is_twice or not (is_sound and state.targets.amounts.has_exposure):
                return None
        indices, values = np.array(entries, float).reshape(-1, 2).T
        arrays = np.array(pointers, np.int64), indices.astype(np.int32), values.astype(np.float32)
        return Block(
            *arrays,
            np.zeros(len(pointers), np.int64),
            np.zeros(0, np.uint64),
            None,
            None,
            state.indexing.base,
            schema.n_features,
            None,
            extra,
        )


def dicts_in(data: Any) -> list[Any]:
    """The rows of a dict or a list of dicts; none for other data."""
    rows = data if isinstance(data, list | tuple) else [data]
    # SciPy's dok matrices are dicts too.
    are_dicts = all(isinstance(row, Mapping) and not hasattr(row, "shape") for row in rows)
    return list(rows) if are_dicts else []


def as_rows(data: Any, indexing: Indexing) -> Any:
    """Dicts as a table or a matrix, and other data as they are."""
    if not (rows := dicts_in(data)):
        return data
    if not indexing.schema:
        return matrix_of(rows, indexing.column_names)
    from ooc_elm.data.tables.arrow import pa

    names, columns = list(dict.fromkeys(name for row in rows for name in row)), []
    for name in names:
        cells = [_plain(row.get(name)) for row in rows]
        try:
            columns.append(pa.array(cells))
        except (pa.ArrowException, OverflowError, TypeError, UnicodeError):  # types are mixed
            texts = [None if c is None else str(c).encode(errors="replace") for c in cells]
            columns.append(pa.array(texts, pa.string()))
    return pa.table(columns, list(map(str, names)))


def matrix_of(rows: list[Any], names: Sequence[str]) -> np.ndarray:
    if not names:
        raise DataError("The model's columns have no names. Give it a matrix, not dicts.")
    try:
        return np.array([[_plain(row[name]) for name in names] for row in rows], float)
    except KeyError as error:
        given = next(list(map(str, row)) for row in rows if error.args[0] not in row)
        Header("X", given).require_all(names)
        raise DataError(f"X lacks the column {error}. Spell it as in training.") from None
    except (TypeError, ValueError) as error:
        raise DataError(f"X must have a number for each column ({error}).") from None


def _dicts_of_frame(frame: Any) -> list[Any]:
    library = library_of(frame)
    if not library or len(frame.shape) < 2 or len(frame) > _MOST_TABLE_ROWS:
        return []
    if library == "polars":
        return frame.to_dicts()
    names = frame.columns.tolist() if library == "pandas" else frame.schema.names
    if len(set(names)) < len(names):
        return []
    if library == "pyarrow":
        return frame.to_pylist()
    return [dict(zip(names, row, strict=True)) for row in frame.to_numpy(object).tolist()]


def _plain(cell: Any) -> Any:
    """With None for each way of saying that it is missing, and Python's numbers for NumPy's."""
    if isinstance(cell, np.floating | np.integer | np.bool_):
        cell = cell.item()
    is_gap = cell != cell if isinstance(cell, float) else type(cell).__name__ in _GAPS
    return None if is_gap else cell


def _numbers(cells: Any) -> np.ndarray:
    with suppress(TypeError, ValueError):
        return np.asarray(cells, float)
    return np.array(np.nan)
