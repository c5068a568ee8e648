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
from ooc_elm.errors import ModelError, OptionError, OutputError
from ooc_elm.model.state import State
from ooc_elm.objective.intervals import with_bounds
from ooc_elm.objective.probabilities import unshifted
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
class Answer:
    """What is made of a model's scores: "labels", "scores" or "proba".

    With `interval`, a regression's values come with their bounds. With `unshifted`, probabilities
    are those that the classes would have without their weights.
    """

    state: State
    what: str = "labels"
    interval: float | None = None
    unshifted: bool = False

    def __post_init__(self) -> None:
        task = self.state.targets.task
        if self.what not in ("labels", "scores", "proba"):
            raise OptionError(f"what is {self.what!r}. Use 'labels', 'scores' or 'proba'.")
        if self.what == "proba" and task == "regression":
            raise ModelError("A regression model has no probabilities. Predict its values instead.")
        if self.unshifted and self.what != "proba":
            raise OptionError("--unshifted changes probabilities. Give --proba with it.")
        if self.interval is not None and task != "regression":
            raise OptionError(f"--interval is for regression, and the task is {task}. See --proba.")
        if self.interval is not None:
            self(np.zeros((1, 1)))  # refuses a share that the residuals cannot support

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        decision, targets = self.state.decision, self.state.targets
        if self.interval is not None:
            return with_bounds(decision.residuals, scores[:, 0], self.interval)
        if self.what != "proba":
            return decision.chosen(scores) if self.what == "labels" else scores
        probabilities = decision.probabilities(scores)
        if not (self.unshifted and len(targets.class_weights)):
            return probabilities
        weights = np.ones(targets.n_outputs + 1)
        weights[targets.columns(targets.weighted_keys)] = targets.class_weights
        return unshifted(probabilities, weights[:-1])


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
        return {"id_columns": (self.ids.name,), "keep_ids": self.ids.keep} if self.ids else {}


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


def _lines(names: list[str], values: np.ndarray) -> list[str]:
    if values.dtype == bool:
        return [",".join(names[i] for i in np.flatnonzero(row)) for row in values]
    if values.dtype.kind == "i":
        return [names[i] for i in values.tolist()]
    rows = values.reshape(len(values), -1)
    layout = " ".join(["%.12g"] * rows.shape[1])
    return [layout % tuple(row) for row in rows.tolist()]


def _columns(answer: Answer, scores: np.ndarray, typed: bool) -> dict[str, Any]:
    """One column `prediction`, or one for each class. If `typed`, numeric classes are numbers."""
    values, targets = answer(scores), answer.state.targets
    if answer.interval is not None:
        return dict(zip(("prediction", "low", "high"), values.T, strict=True))
    if targets.task == "regression":
        return {"prediction": values.reshape(-1)}
    if answer.what != "labels":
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
def _text_writer(answer: Answer, output: str | Path | None) -> Iterator[Writer]:
    # A label that came from an array may hold line ends, and a row must stay one line.
    names = [name.replace("\n", "\\n").replace("\r", "\\r") for name in answer.state.targets.names]
    with _opened(output) as stream:

        def write(scores: np.ndarray) -> None:
            for piece in _pieces(scores):
                lines = _lines(names, answer(piece))
                stream.write(("\n".join(lines) + "\n").encode(errors="surrogateescape"))

        yield write


@contextmanager
def _table_writer(answer: Answer, output: Output) -> Iterator[Writer]:
    from ooc_elm.data.tables.predictions import csv_writer, parquet_writer

    is_parquet = output.form == "parquet"
    writer = parquet_writer if is_parquet else csv_writer
    with _opened(output.path) as stream, writer(stream, output.ids) as write_columns:

        def write(scores: np.ndarray) -> None:
            for piece in _pieces(scores):
                write_columns(_columns(answer, piece, typed=is_parquet))

        yield write


@contextmanager
def _hdf5_writer(answer: Answer, output: str | Path, n_rows: int) -> Iterator[Writer]:
    classes = answer.state.targets.classes
    if classes.dtype.kind in "UO":
        encoded = [name.encode(errors="surrogateescape") for name in answer.state.targets.names]
        classes = np.array(encoded, h5py.string_dtype("utf-8", max(1, *map(len, encoded))))

    def stored(scores: np.ndarray) -> np.ndarray:
        values = answer(scores)
        return classes[values] if values.dtype.kind == "i" else values

    name = answer.what if answer.interval is None else "interval"
    example = stored(np.zeros((1, answer.state.targets.n_outputs)))
    with create_hdf5(output, "ooc-elm-predictions", 1, example.nbytes * n_rows) as file:
        if len(classes):
            file["classes"] = classes
        dataset, n_done = file.create_dataset(name, (n_rows, *example.shape[1:]), example.dtype), 0

        def write(scores: np.ndarray) -> None:
            nonlocal n_done
            dataset[n_done : n_done + len(scores)] = stored(scores)
            n_done += len(scores)

        yield write


def prediction_writer(
    answer: Answer, output: Output, n_rows: int
) -> AbstractContextManager[Writer]:
    """A function that takes scores and writes the answers."""
    if output.form == "hdf5":
        return _hdf5_writer(answer, output.path or "", n_rows)
    if output.form == "text":
        return _text_writer(answer, output.path)
    return _table_writer(answer, output)
