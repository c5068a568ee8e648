"""The one way in: from whatever a caller names as data to a row source."""

from __future__ import annotations

import logging
import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

from ooc_elm.data.arrays.foreign import ForeignSource
from ooc_elm.data.arrays.in_memory import ArraySource
from ooc_elm.data.chain import ChainedSource
from ooc_elm.data.frames import is_column_of, refuse_lazy
from ooc_elm.data.locations import (
    STANDARD_INPUT,
    is_text,
    name_of,
    paths_in,
    scratch_parent,
    source_path,
    split_spec,
)
from ooc_elm.data.reading import CELLS, CSV, ReadingOptions
from ooc_elm.data.schema import Schema
from ooc_elm.data.source import RowSource, is_source
from ooc_elm.data.store.dataset import Dataset
from ooc_elm.data.tables.detection import conversion, is_table_frame, is_table_path
from ooc_elm.data.tables.options import Conversion, TableRequest
from ooc_elm.data.tables.suitability import refuse_other_labels, refuse_unfollowed
from ooc_elm.data.text.reader import convert_text
from ooc_elm.errors import DataError, OptionError
from ooc_elm.options import flag_of
from ooc_elm.runtime.atomic import PathLike, scratch_folder
from ooc_elm.runtime.hdf5 import file_format
from ooc_elm.runtime.machine import Budget, process_bytes, release_memory
from ooc_elm.runtime.wording import listing

logger = logging.getLogger("ooc_elm")

# Files that make one source, after their kind: "table", "text" (LIBSVM) or "binary".
Group = tuple[str, list[PathLike]]


def open_dataset(
    path: PathLike, labels: PathLike | None = None, *, index_base: int = 0
) -> Dataset | ForeignSource:
    """Open a converted file, or a matrix in an HDF5, AnnData or .npy file, in place.

    Parameters
    ----------
    path
        A file, or ``file.h5:/X`` for one dataset in it.
    labels
        For a matrix: a file, ``file.h5:/y``, or a column of an AnnData file's ``obs``.
    index_base
        For a matrix: the index of column 0.
    """
    return _open_in_place(path, ReadingOptions.of(labels=labels), index_base, None)


def _open_in_place(
    path: PathLike, options: ReadingOptions, index_base: int, budget: Budget | None
) -> Dataset | ForeignSource:
    file, member = split_spec(path)
    _require_file(file)
    if is_text(path):
        raise DataError(
            f"{path} is not an HDF5 or .npy file. If it is text or Parquet, convert it first."
        )
    if member is None and file_format(file):
        with ExitStack() as stack:
            store = stack.enter_context(Dataset(file, budget=budget))
            refuse_other_labels(options, store.info.name, store.schema)
            stack.pop_all()
        return store
    if len(options.target) > 1:
        raise OptionError(
            f"{path} is a matrix, whose labels come from one place. Give one --target."
        )
    return ForeignSource(path, next(iter(options.target), None), index_base, budget)


@contextmanager
def open_rows(
    data: Any,
    y: Any = None,
    *,
    budget: Budget,
    request: TableRequest | None = None,
    weights: Any = None,
    index_base: int = 0,
    tmp_dir: PathLike | None = None,
    dtype: str | None = None,
) -> Iterator[RowSource]:
    """Yield `data` as a row source, and close whatever was opened for it.

    `data` is a row source, arrays, a frame, a path, or a list of paths. LIBSVM text and tables,
    or ``-`` for standard input, are converted to a temporary store with values of `dtype`.
    `index_base` applies to matrices only.
    """
    request = request or TableRequest()
    options, paths = request.options, paths_in(data)
    if not request.schema and is_column_of(data, y):  # The model would only look perfect.
        logger.info("y is also the column %r of X, which is therefore no feature.", y.name)
        request = replace(request, options=replace(options, drop=(*options.drop, y.name)))
    if not paths and is_table_frame(data, request):
        how = conversion(request, budget, scratch_parent(tmp_dir), dtype)
        from ooc_elm.data.tables.converting import frame_rows

        with frame_rows(data, y, weights, how) as source:
            yield source
        return
    if not paths and not is_source(data):
        refuse_lazy(data)
        if options.target:
            raise OptionError("labels= names labels in a file. With arrays, pass them as y.")
        refuse_unfollowed(request, "X", None)
        yield ArraySource(data, y, weights, index_base)
        return
    if y is not None or weights is not None:
        raise OptionError(
            "y and weights go with arrays. A file has its own, or is given them by labels=."
        )
    if not paths:
        refuse_other_labels(options, data.info.name, data.info.schema)
        refuse_unfollowed(request, data.info.name, data.info.schema)
        yield data
        return
    with _open_files(paths, request, index_base, budget, tmp_dir, dtype) as source:
        yield source


@contextmanager
def _open_files(
    paths: list[PathLike],
    request: TableRequest,
    index_base: int,
    budget: Budget,
    tmp_dir: PathLike | None,
    dtype: str | None,
) -> Iterator[RowSource]:
    groups = groups_of(paths, request, budget)
    has_tables = any(kind == "table" for kind, _ in groups)
    if has_tables and request.schema is None:
        request = replace(request, schema=schema_among(groups))
    with ExitStack() as stack:
        if to_convert := [path for kind, group in groups if kind != "binary" for path in group]:
            folder = stack.enter_context(scratch_folder(scratch_parent(tmp_dir, to_convert)))
        # Everything is converted first, since that may use the whole budget.
        stores, bytes_before = {}, process_bytes()
        for number, (kind, group) in enumerate(groups):
            if kind == "text":
                stores[number] = folder / f"rows-{number}.h5"
                convert_libsvm_files(group, stores[number], request, budget, dtype)
            elif kind == "table":
                stores[number] = folder / f"rows-{number}.h5"
                how = conversion(request, budget, folder, dtype)
                request = replace(request, schema=convert_table_files(group, stores[number], how))
            release_memory()
        # pyarrow stays loaded, and the budget was measured before it was.
        left_bytes = max(0, process_bytes() - bytes_before) * has_tables

        def opened() -> Generator[RowSource, None, None]:
            """Each source in turn, open until the next is asked for."""
            for number, (_, group) in enumerate(groups):
                if number in stores:
                    source: Any = Dataset(stores[number], _name_of(group), budget=budget)
                    source.count_as_held(left_bytes)
                else:
                    source = _open_in_place(group[0], request.options, index_base, budget)
                with closing(source):
                    if number not in stores:
                        refuse_unfollowed(request, group[0], source.info.schema)
                    yield source

        sources = stack.enter_context(closing(opened()))
        yield next(sources) if len(groups) == 1 else ChainedSource(sources, budget)


def groups_of(paths: Sequence[PathLike], request: TableRequest, budget: Budget) -> list[Group]:
    """Tables or LIBSVM files that follow one another make one source, and any other its own."""

    def kind_of(path: PathLike) -> str:
        if not os.path.isdir(path):
            _require_file(source_path(path))
        if is_table_path(path, request, budget):
            return "table"
        return "text" if is_text(path) else "binary"

    groups: list[Group] = []
    for kind, group in groupby(paths, kind_of):
        named = list(group)
        groups += [(kind, [path]) for path in named] if kind == "binary" else [(kind, named)]
    return groups


def schema_among(groups: list[Group]) -> Schema | None:
    """The schema of the first store, which the tables that come with it must follow."""
    for kind, (path, *_) in groups:
        if kind == "binary" and split_spec(path)[1] is None and file_format(path):
            with Dataset(path) as store:
                return store.schema
    return None


def convert_table_files(paths: list[PathLike], output: PathLike, how: Conversion) -> Schema:
    from ooc_elm.data.tables.converting import convert_tables

    return convert_tables(paths, _name_of(paths), output, how)


def convert_libsvm_files(
    paths: list[PathLike],
    output: PathLike,
    request: TableRequest,
    budget: Budget,
    dtype: str | None,
    **keywords: Any,
) -> None:
    options = request.options
    refuse_other_labels(options, paths[0], None)
    refuse_unfollowed(request, paths[0], None)
    if idle := options.given(CELLS, CSV):
        raise OptionError(f"{flag_of(idle[0])} is for tables, and {paths[0]} is not one.")
    convert_text(paths, output, budget, options, dtype, **keywords)


def _name_of(paths: list[PathLike]) -> str:
    return listing([name_of(path) for path in paths], 3, quoted=False)


def _require_file(path: Path) -> None:
    if str(path) == STANDARD_INPUT:
        return
    if os.path.isdir(path):
        raise DataError(f"{path} is a folder. Name the data file in it, or convert it first.")
    if not os.path.exists(path):
        raise DataError(f"Cannot read {path}: no such file. Check the path.")
    if not os.access(path, os.R_OK):
        raise DataError(f"Cannot read {path}: permission denied.")
