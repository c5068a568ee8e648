"""Writing predictions as they come: text with one line a row, HDF5, CSV or Parquet."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import h5py
import numpy as np

from ooc_elm.data.tables.detection import library_bytes
from ooc_elm.errors import OptionError, OutputError
from ooc_elm.model.state import State
from ooc_elm.passes.job import Job
from ooc_elm.runtime.atomic import atomic_output
from ooc_elm.runtime.hdf5 import create_hdf5

if TYPE_CHECKING:
    from ooc_elm.data.tables.predictions import Ids

Writer = Callable[[np.ndarray], None]
_LINES_AT_ONCE_VALUES = 1 << 14
_FORMS = {".h5": "hdf5", ".hdf5": "hdf5", ".parquet": "parquet"}
# The ids that wait in memory, and for Parquet its writer's code and a row group.
_TABLE_BYTES = {"csv": 8 << 20, "parquet": 40 << 20}


@dataclass(frozen=True)
class Output:
    """Where predictions go, as "text", "hdf5", "csv" or "parquet", and the rows' ids, if wanted."""

    path: str | Path | None
    form: str
    ids: Ids | None = None
    held_bytes: int = 0

    @property
    def reading(self) -> dict[str, Any]:
        """The keywords that make the reader of a table keep the ids."""
        return {"id_column": self.ids.name, "keep_ids": self.ids.keep} if self.ids else {}


@contextmanager
def planned_output(path: str | Path | None, id_column: str | None, job: Job) -> Iterator[Output]:
    form = _FORMS.get(Path(path or "").suffix.lower(), "text" if id_column is None else "csv")
    if form == "hdf5" and id_column is not None:
        raise OptionError(f"--id writes CSV or Parquet, and {path} would be HDF5. Rename it.")
    if form in ("text", "hdf5"):
        yield Output(path, form)
        return
    held_bytes = library_bytes() + _TABLE_BYTES[form]
    job.budget.require(held_bytes, "Writing a table")
    from ooc_elm.data.tables.predictions import Ids

    with closing(Ids(str(id_column), job.tmp_dir)) as ids:
        yield Output(path, form, None if id_column is None else ids, held_bytes)


def _values(state: State, what: str, scores: np.ndarray) -> np.ndarray:
    if what == "labels":
        return state.decision.chosen(scores)
    return state.decision.probabilities(scores) if what == "proba" else scores


def _lines(names: list[str], values: np.ndarray) -> list[str]:
    if values.dtype == bool:
        return [",".join(names[i] for i in np.flatnonzero(row)) for row in values]
    if values.dtype.kind == "i":
        return [names[i] for i in values.tolist()]
    rows = values.reshape(len(values), -1)
    layout = " ".join(["%.12g"] * rows.shape[1])
    return [layout % tuple(row) for row in rows.tolist()]


def _columns(state: State, what: str, scores: np.ndarray, typed: bool) -> dict[str, Any]:
    """One column `prediction`, or one for each class. If `typed`, numeric classes are numbers."""
    values, targets = _values(state, what, scores), state.targets
    if targets.task == "regression":
        return {"prediction": values.reshape(-1)}
    if what != "labels":
        return dict(zip(targets.names, values.T, strict=True))
    if typed and targets.task == "classification" and targets.classes.dtype.kind in "iuf":
        return {"prediction": targets.classes[values]}
    return {"prediction": _lines(targets.names, values)}


def _pieces(scores: np.ndarray) -> Iterator[np.ndarray]:
    step = max(1, _LINES_AT_ONCE_VALUES // scores.shape[1])
    return (scores[start : start + step] for start in range(0, len(scores), step))


@contextmanager
def _opened(output: str | Path | None) -> Iterator[BinaryIO]:
    if output is not None:
        with atomic_output(output) as path, path.open("wb") as file:
            yield file
    elif sys.stdout is None:
        raise OutputError("Standard output is closed. Name a file with -o.")
    else:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()


@contextmanager
def _text_writer(state: State, what: str, output: str | Path | None) -> Iterator[Writer]:
    # A label that came from an array may hold line ends, and a row must stay one line.
    names = [name.replace("\n", "\\n").replace("\r", "\\r") for name in state.targets.names]
    with _opened(output) as stream:

        def write(scores: np.ndarray) -> None:
            for piece in _pieces(scores):
                lines = _lines(names, _values(state, what, piece))
                stream.write(("\n".join(lines) + "\n").encode(errors="surrogateescape"))

        yield write


@contextmanager
def _table_writer(state: State, what: str, output: Output) -> Iterator[Writer]:
    from ooc_elm.data.tables.predictions import csv_writer, parquet_writer

    is_parquet = output.form == "parquet"
    writer = parquet_writer if is_parquet else csv_writer
    with _opened(output.path) as stream, writer(stream, output.ids) as write_columns:

        def write(scores: np.ndarray) -> None:
            for piece in _pieces(scores):
                write_columns(_columns(state, what, piece, typed=is_parquet))

        yield write


@contextmanager
def _hdf5_writer(state: State, what: str, output: str | Path, n_rows: int) -> Iterator[Writer]:
    classes = state.targets.classes
    if classes.dtype.kind in "UO":
        encoded = [name.encode(errors="surrogateescape") for name in state.targets.names]
        classes = np.array(encoded, h5py.string_dtype("utf-8", max(1, *map(len, encoded))))

    def stored(scores: np.ndarray) -> np.ndarray:
        values = _values(state, what, scores)
        return classes[values] if values.dtype.kind == "i" else values

    example = stored(np.zeros((1, state.targets.n_outputs)))
    with create_hdf5(output, "ooc-elm-predictions", 1, example.nbytes * n_rows) as file:
        if len(classes):
            file["classes"] = classes
        dataset, n_done = file.create_dataset(what, (n_rows, *example.shape[1:]), example.dtype), 0

        def write(scores: np.ndarray) -> None:
            nonlocal n_done
            dataset[n_done : n_done + len(scores)] = stored(scores)
            n_done += len(scores)

        yield write


def prediction_writer(
    state: State, what: str, output: Output, n_rows: int
) -> AbstractContextManager[Writer]:
    """A function that takes scores and writes `what`: labels, scores or proba."""
    if output.form == "hdf5":
        return _hdf5_writer(state, what, output.path or "", n_rows)
    if output.form == "text":
        return _text_writer(state, what, output.path)
    return _table_writer(state, what, output)
