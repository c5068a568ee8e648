"""Writing predictions as they come: text with one line a row, or HDF5."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

import h5py
import numpy as np

from ooc_elm.errors import OutputError
from ooc_elm.model.state import State
from ooc_elm.runtime.atomic import atomic_output
from ooc_elm.runtime.hdf5 import create_hdf5

Writer = Callable[[np.ndarray], None]
_LINES_AT_ONCE_VALUES = 1 << 14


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


@contextmanager
def _text_writer(state: State, what: str, output: str | Path | None) -> Iterator[Writer]:
    # A label that came from an array may hold line ends, and a row must stay one line.
    names = [name.replace("\n", "\\n").replace("\r", "\\r") for name in state.targets.names]
    with ExitStack() as stack:
        stream: BinaryIO
        if output is not None:
            stream = stack.enter_context(stack.enter_context(atomic_output(output)).open("wb"))
        elif sys.stdout is None:
            raise OutputError("Standard output is closed. Name a file with -o.")
        else:
            stream = sys.stdout.buffer

        def write(scores: np.ndarray) -> None:
            step = max(1, _LINES_AT_ONCE_VALUES // scores.shape[1])
            for start in range(0, len(scores), step):
                lines = _lines(names, _values(state, what, scores[start : start + step]))
                stream.write(("\n".join(lines) + "\n").encode(errors="surrogateescape"))

        yield write
        stream.flush()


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


@contextmanager
def prediction_writer(
    state: State, what: str, output: str | Path | None, n_rows: int
) -> Iterator[Writer]:
    """A function that takes scores and writes `what`: labels, scores or proba."""
    if output is not None and Path(output).suffix.lower() in (".h5", ".hdf5"):
        writer = _hdf5_writer(state, what, output, n_rows)
    else:
        writer = _text_writer(state, what, output)
    with writer as write:
        yield write
