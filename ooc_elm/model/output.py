"""Writing predictions as they come: text with one line a row, CSV, Parquet or HDF5."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Protocol

import h5py
import numpy as np

from ooc_elm.data.reading import column_names
from ooc_elm.data.source import RowSource
from ooc_elm.data.tables.detection import library_bytes
from ooc_elm.errors import OptionError
from ooc_elm.model import scoring
from ooc_elm.model.answers import Answer
from ooc_elm.passes.job import Job, open_job
from ooc_elm.runtime.atomic import PathLike, output_stream
from ooc_elm.runtime.hdf5 import create_hdf5

if TYPE_CHECKING:
    from ooc_elm.data.tables.predictions import Cells, Ids, ParquetPlan

_PIECE_BYTES, _NUMBER_BYTES = 512 << 10, 32
_FORMS = {".h5": "hdf5", ".hdf5": "hdf5", ".parquet": "parquet"}
_SEPARATORS = {".csv": ",", ".tsv": "\t"}
# The ids that wait in memory, and a batch of them as text.
_IDS_BYTES = 20 << 20
_FORMULA = re.compile(r"(?![-+][\d.]+([eE][-+]?\d+)?\Z)\s*[-=+@]|[\t\r]")


class Writer(Protocol):
    def __call__(self, scores: np.ndarray, *further: Cells) -> None:
        """Write the next rows' answers, and their cells in each of the further columns."""


def write_predictions(
    answer: Answer, data: Any, output: PathLike | None, ids: Any, **run: Any
) -> None:
    with open_predictions(answer, data, output, ids, **run) as (source, job, write):
        scoring.stream_rows(answer.state, source, job, write, answer.function, answer.width)


@contextmanager
def open_predictions(
    answer: Answer,
    data: Any,
    output: PathLike | None,
    ids: Any,
    further: Sequence[str] = (),
    **run: Any,
) -> Iterator[tuple[RowSource, Job, Writer]]:
    """Yield the rows to score, the job that is left for that, and what writes them in order.

    A table has the columns of `data` that `ids` names, the answer's, and then the `further` ones.
    """
    id_names, suffix = column_names("id", ids), Path(output or "").suffix.lower()
    form = _FORMS.get(suffix, "csv" if id_names or further or answer.has_header else "text")
    if form == "hdf5" and (id_names or further):
        raise OptionError(
            f"{output} would be HDF5, which has no place for the column "
            f"{(*id_names, *further)[0]!r}. Name a .csv or .parquet file."
        )
    with open_job(data, writes=output, **run) as job, ExitStack() as stack:
        kept = None
        if id_names or form == "parquet":
            held_bytes = library_bytes() + _IDS_BYTES * bool(id_names)
            job.budget.require(held_bytes, "Writing a table")
            job = job.holding(held_bytes)
            from ooc_elm.data.tables.predictions import Ids, ParquetPlan

            kept = stack.enter_context(closing(Ids(id_names, job.tmp_dir))) if id_names else None
        opened = scoring.rows_for(answer.state.indexing, job, data, labelled=False, ids=kept)
        source = stack.enter_context(opened)
        own = [f"{name}_predicted" if name in id_names else name for name in answer.columns]
        table = _Table(answer, [*id_names, *own, *further], kept)
        writer: AbstractContextManager[Writer]
        if form == "hdf5":
            writer = _hdf5_writer(answer, output or "", source.info.n_rows)
        elif form == "text":
            writer = _text_writer(answer, output, _SEPARATORS.get(suffix))
        elif form == "csv":
            writer = _csv_writer(table, output, _SEPARATORS.get(suffix, ","))
        else:
            plan = ParquetPlan(source.info.n_rows, len(table.header), kept.nbytes if kept else 0)
            job.budget.require(plan.held_bytes, "Writing Parquet", ", or write .h5 or text")
            job, writer = job.holding(plan.held_bytes), _parquet_writer(table, output, plan)
        yield source, job, stack.enter_context(writer)


def _piece_rows(answer: Answer, piece_bytes: int = _PIECE_BYTES) -> int:
    """So many rows are answered and written at once."""
    longest_name = max(map(len, answer.class_names), default=0) * (answer.what == "labels")
    n_values = max(answer.state.targets.n_outputs, len(answer.columns))
    return max(1, piece_bytes // (n_values * max(_NUMBER_BYTES, longest_name)))


def _lines(names: Sequence[str], values: np.ndarray) -> list[str]:
    if values.dtype == bool:
        return [",".join(names[i] for i in np.flatnonzero(row).tolist()) for row in values]
    if values.dtype.kind == "i":
        return [names[i] for i in values.tolist()]
    rows = values.reshape(len(values), -1)
    layout = " ".join(["%.12g"] * rows.shape[1])
    return [layout % tuple(row) for row in rows.tolist()]


def _csv_cell(text: str, sep: str) -> str:
    """Quoted if need be, and behind an apostrophe if a spreadsheet would run it as a formula."""
    text = f"'{text}" if _FORMULA.match(text) else text
    if sep in text or '"' in text or "\n" in text or "\r" in text:
        return '"' + text.replace('"', '""') + '"'
    return text


def _write_lines(stream: IO[bytes], lines: list[str]) -> None:
    stream.write(("\n".join(lines) + "\n").encode(errors="surrogateescape"))


@contextmanager
def _text_writer(answer: Answer, output: PathLike | None, sep: str | None) -> Iterator[Writer]:
    """With `sep`, the file's name says that a spreadsheet will open it."""
    # A label that came from an array may hold line ends, and a row must stay one line.
    names = [name.replace("\n", "\\n").replace("\r", "\\r") for name in answer.class_names]
    names, step = [_csv_cell(name, sep) for name in names] if sep else names, _piece_rows(answer)
    with output_stream(output) as stream:

        def write(scores: np.ndarray, *_: Cells) -> None:
            for start in range(0, len(scores), step):
                _write_lines(stream, _lines(names, answer(scores[start : start + step])))

        yield write


@dataclass(frozen=True)
class _Table:
    answer: Answer
    header: list[str]
    ids: Ids | None

    def writer(self, write_columns: Callable[[list[Any]], None], step: int, typed: bool) -> Writer:
        """If `typed`, ids and numeric classes keep their types, and otherwise they are text."""

        def write(scores: np.ndarray, *further: Cells) -> None:
            rows = slice(0, 0)
            while rows.stop < len(scores):
                n_rows = min(step, len(scores) - rows.stop)
                ids = self.ids.take(n_rows, typed) if self.ids else []
                rows = slice(rows.stop, rows.stop + (len(ids[0]) if ids else n_rows))
                own = self._columns(self.answer(scores[rows]), typed)
                write_columns([*ids, *own, *(cells[rows] for cells in further)])

        return write

    def _columns(self, values: np.ndarray, typed: bool) -> list[Cells]:
        if values.dtype.kind == "f":
            return list(values.reshape(len(values), -1).T)
        if typed and values.dtype.kind == "i" and self.answer.classes.dtype.kind in "iuf":
            return [self.answer.classes[values]]
        return [_lines(self.answer.class_names, values)]


@contextmanager
def _csv_writer(table: _Table, output: PathLike | None, sep: str) -> Iterator[Writer]:
    def texts(cells: Cells) -> list[str]:
        if isinstance(cells, np.ndarray):
            return [f"{value:.12g}" for value in cells.tolist()]
        return [_csv_cell(cell, sep) for cell in cells]

    def write_columns(columns: list[Cells]) -> None:
        _write_lines(stream, list(map(sep.join, zip(*map(texts, columns), strict=True))))

    with output_stream(output) as stream:
        write_columns([[name] for name in table.header])
        yield table.writer(write_columns, _piece_rows(table.answer), typed=False)


@contextmanager
def _parquet_writer(table: _Table, output: PathLike | None, plan: ParquetPlan) -> Iterator[Writer]:
    with output_stream(output) as stream, plan.writer(stream, table.header) as write_columns:
        yield table.writer(write_columns, _piece_rows(table.answer, plan.group_bytes), typed=True)


@contextmanager
def _hdf5_writer(answer: Answer, output: PathLike, n_rows: int) -> Iterator[Writer]:
    are_texts = answer.classes.dtype.kind in "UO"
    classes = _fixed_width(answer.class_names) if are_texts else answer.classes

    def stored(scores: np.ndarray) -> np.ndarray:
        values = answer(scores)
        return classes[values] if values.dtype.kind == "i" else values

    name = answer.what if answer.interval is None else "interval"
    example = stored(np.zeros((1, answer.width)))
    with create_hdf5(output, "ooc-elm-predictions", 1, example.nbytes * n_rows) as file:
        if len(classes):
            file["classes"] = classes
        if answer.has_header:
            file["columns"] = _fixed_width(answer.columns)
        dataset, n_done = file.create_dataset(name, (n_rows, *example.shape[1:]), example.dtype), 0
        step = max(1, 8 * _PIECE_BYTES // example.nbytes)

        def write(scores: np.ndarray, *_: Cells) -> None:
            nonlocal n_done
            for start in range(0, len(scores), step):
                values = stored(scores[start : start + step])
                dataset[n_done : n_done + len(values)] = values
                n_done += len(values)

        yield write


def _fixed_width(names: Sequence[str]) -> np.ndarray:
    encoded = [name.encode(errors="surrogateescape") for name in names]
    return np.array(encoded, h5py.string_dtype("utf-8", max([1, *map(len, encoded)])))
