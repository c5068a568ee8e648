"""Making a store: from LIBSVM text, from other files, or from batches of arrays."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ooc_elm.data.arrays.in_memory import ArraySource
from ooc_elm.data.frames import library_of
from ooc_elm.data.labels import KINDS
from ooc_elm.data.locations import paths_in, source_path
from ooc_elm.data.names import default_output
from ooc_elm.data.opening import (
    convert_libsvm_files,
    convert_table_files,
    groups_of,
    open_dataset,
    open_rows,
    schema_among,
)
from ooc_elm.data.rounding import NeedsFloat64
from ooc_elm.data.schema import Schema
from ooc_elm.data.source import RowSource, require_same_features
from ooc_elm.data.store.dataset import Dataset
from ooc_elm.data.store.writer import StoreWriter, writing_bytes
from ooc_elm.data.tables.detection import conversion
from ooc_elm.data.tables.options import TableRequest
from ooc_elm.data.tables.suitability import options_for
from ooc_elm.data.text.inputs import regular_size
from ooc_elm.errors import DataError, OptionError
from ooc_elm.runtime.atomic import PathLike, check_output, is_stream
from ooc_elm.runtime.hdf5 import MODEL_FORMAT, file_format
from ooc_elm.runtime.machine import Budget
from ooc_elm.runtime.progress import progress


def convert(
    source: PathLike | Sequence[PathLike],
    output: PathLike | None = None,
    *,
    dtype: str | None = None,
    index_base: int | None = None,
    labels: PathLike | None = None,
    label_weights: bool = False,
    multilabel: bool = False,
    skip_bad_lines: bool = False,
    mem: str | int | None = None,
    jobs: int | None = None,
    like: Any = None,
    **reading: Any,
) -> Dataset:
    """Convert files to one store, and open it.

    Parameters
    ----------
    source
        One path or several. LIBSVM text and CSV may be compressed, and ``"-"`` is standard input.
        Parquet, stores, HDF5 datasets (``"file.h5:/X"``), .h5ad and .npy files are taken too.
    output
        The store to create or replace. By default ``train.svm.xz`` gives ``train.h5``.
    dtype
        ``"float32"`` or ``"float64"``, for the values. By default it is float32, unless that would
        make values such as 20250612 and 20250613 equal.
    index_base
        The index of the first column, 0 or 1. By default text has 0 if that index appears, and
        a matrix is numbered from 1.
    labels
        Where a matrix's labels are: ``"file.h5:/y"``, a .npy file, or a column of ``obs``.
    label_weights
        Read the first field of each line as ``label:weight``.
    multilabel
        Read labels as sets, so that a row without a label has an empty set.
    skip_bad_lines
        Skip the lines that cannot be read, and log how many there were.
    mem, jobs
        The memory that the call may add to this process, such as ``"512M"``, and its cores.
    like
        A store (or its path) or a `Model`, whose schema the tables are encoded by.
    **reading
        `target`, `weight`, `exposure`, `group`, `drop`, `categorical`, `sep`, `decimal`,
        `encoding` and `date_format`, as docs/tables.md describes them.
    """
    if library_of(source):
        raise OptionError(
            "convert takes files. Save the frame as Parquet, or train on it as it is."
        )
    named = [source] if isinstance(source, str | os.PathLike) else source
    paths = [os.fspath(path) for path in named]
    if not paths:
        raise OptionError("There is nothing to convert. Name at least one file.")
    if index_base not in (None, 0, 1):
        raise OptionError(f"--index-base is {index_base!r}. Choose 0 or 1.")
    options = options_for(
        [paths],
        labels=labels,
        label_weights=label_weights,
        skip_bad_lines=skip_bad_lines,
        **reading,
    )
    options = replace(options, multilabel=multilabel)  # Any labels can be stored as sets.
    request = TableRequest(options, _schema_of(like))
    output = _checked_output(output, paths, [*options.target, *paths_in(like)])

    budget = Budget.resolve(mem, jobs)
    groups = groups_of(paths, request, budget)
    kinds = {kind for kind, _ in groups}
    if "table" in kinds:
        if index_base == 0:
            raise OptionError("A table's features are numbered from 1. Leave --index-base out.")
        request = replace(request, schema=request.schema or schema_among(groups))
    elif like is not None:
        raise OptionError(f"--like is for tables, and {paths[0]} is not one. Leave it out.")
    elif options.target and ("text" in kinds or len(paths) > 1):
        raise OptionError(
            "--labels goes with tables, or one HDF5 or NumPy file. LIBSVM text has its own."
        )
    if kinds == {"table"}:
        convert_table_files(groups[0][1], output, conversion(request, budget, output.parent, dtype))
    elif kinds == {"text"}:
        convert_libsvm_files(
            groups[0][1], output, request, budget, dtype, index_base=index_base, keeps=True
        )
    else:
        join = partial(
            _join, paths, output, request, budget, 1 if index_base is None else index_base
        )
        try:
            join(dtype)
        except NeedsFloat64:
            if None in (regular_size(str(source_path(path))) for path in paths):
                raise
            join("float64")
    return Dataset(output)


def _checked_output(output: PathLike | None, paths: list[str], others: list[PathLike]) -> Path:
    if output is None and len(paths) > 1:
        raise OptionError("Several files make one store. Name it with -o.")
    output = Path(default_output(source_path(paths[0]), ".h5") if output is None else output)
    if os.fspath(output) == "-" or is_stream(output):
        raise OptionError(f"A store cannot be sent to {output}. Give -o the name of a file.")
    check_output(output, ["/dev/stdin" if p == "-" else source_path(p) for p in [*paths, *others]])
    return output


def _schema_of(like: Any) -> Schema | None:
    if like is None:
        return None
    if paths_in(like) and file_format(like) == MODEL_FORMAT:
        raise OptionError(f"{like} is a model's file. Give like=ooc_elm.load_model(path).")
    with open_dataset(like) if paths_in(like) else nullcontext(like) as opened:
        if (schema := getattr(opened, "schema", None)) is None:
            raise OptionError(f"--like needs a store or model made from a table, unlike {like}.")
        return schema


def _join(
    paths: list[str],
    output: Path,
    request: TableRequest,
    budget: Budget,
    index_base: int,
    dtype: str | None,
) -> None:
    """Copy inputs of several kinds, one at a time."""
    opened = partial(
        open_rows, request=request, index_base=index_base, tmp_dir=output.parent, dtype=dtype
    )
    with StoreWriter(output, dtype=dtype) as writer:
        writer.multilabel, first = request.options.multilabel, None
        for path in paths:
            with opened(path, budget=budget.holding(writer.held_bytes)) as rows:
                needed = writer.held_bytes + rows.info.read_bytes + writing_bytes(rows.info)
                budget.require(needed, f"Converting {rows.info.name}")
                first = first or rows.info
                require_same_features(rows.info, first)
                _copy_rows(rows, writer)
        if first and first.n_features == writer.min_features:
            writer.schema, writer.column_names = first.schema, first.column_names


def write_dataset(
    batches: Iterable[Any], output: PathLike, *, dtype: str | None = None, index_base: int = 1
) -> Dataset:
    """Write a store from batches of rows, holding one at a time, and open it.

    Parameters
    ----------
    batches
        Each is ``X``, ``(X, y)`` or ``(X, y, weights)``, with ``X`` dense or sparse.
    output
        The store to create or replace.
    dtype
        As for `convert`, where the first batch decides.
    index_base
        The index given to column 0; 1 matches ordinary LIBSVM files.

    Examples
    --------
    >>> batches = ((rng.random((1000, 8)), rng.integers(3, size=1000)) for _ in range(50))
    >>> ooc_elm.write_dataset(batches, "train.h5").n_rows  # doctest: +SKIP
    50000
    """
    with StoreWriter(output, index_base, dtype) as writer:
        for number, batch in enumerate(batches, 1):
            parts = batch if isinstance(batch, tuple) else (batch,)
            if not 1 <= len(parts) <= 3:
                raise DataError(
                    f"Batch {number} is a tuple of {len(parts)} items. "
                    "Give X, (X, y) or (X, y, weights)."
                )
            X, y, weights = (*parts, None, None)[:3]
            try:
                rows = ArraySource(X, y, weights, index_base)
                _describe(rows, writer)
                for block in rows.blocks():
                    writer.append(block, rows.info.labels.spellings)
            except DataError as error:
                raise DataError(f"Batch {number}: {error}") from None
    return Dataset(output)


def _copy_rows(rows: RowSource, writer: StoreWriter) -> None:
    _describe(rows, writer)
    names = rows.info.labels.spellings
    with progress("Converting", rows.info.n_rows) as advance:
        for block in rows.blocks(owned=True):
            writer.append(block, names)
            names = {}
            advance(block.n_rows)


def _describe(rows: RowSource, writer: StoreWriter) -> None:
    """Make the store as wide as `rows`, with labels of their kind."""
    info, is_first = rows.info, not writer.n_rows
    if not info.n_rows:
        return
    if not (is_first or info.labels.multilabel or writer.multilabel) and (
        (info.labels.kind == "none") != (writer.label_kind == "none")
    ):
        raise DataError(
            f"{info.name}: some of the inputs have labels and some have none. Convert them apart."
        )
    old_base = info.index_base if is_first or writer.index_base is None else writer.index_base
    end = max(old_base + writer.min_features, info.index_base + info.n_features)
    writer.index_base = min(old_base, info.index_base)
    writer.min_features = end - writer.index_base
    writer.is_matrix = info.is_matrix and (is_first or writer.is_matrix)
    writer.target_names = info.target_names
    writer.multilabel |= info.labels.multilabel
    writer.label_kind = max(writer.label_kind or "none", info.labels.kind, key=KINDS.index)
