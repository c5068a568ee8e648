"""The one way in: from whatever a caller names as data to a row source."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any

from ooc_elm.data.arrays.foreign import ForeignSource
from ooc_elm.data.arrays.in_memory import ArraySource
from ooc_elm.data.chain import ChainedSource, listed_names
from ooc_elm.data.locations import STANDARD_INPUT, is_text, paths_in, source_path, split_spec
from ooc_elm.data.source import RowSource, is_source
from ooc_elm.data.store.dataset import Dataset
from ooc_elm.data.text.reader import convert_text
from ooc_elm.errors import DataError, OptionError
from ooc_elm.runtime.atomic import PathLike, is_stream, is_writable, scratch_folder
from ooc_elm.runtime.hdf5 import file_format
from ooc_elm.runtime.machine import Budget, release_memory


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
    return _open_in_place(path, labels, index_base, None)


def _open_in_place(
    path: PathLike, labels: PathLike | None, index_base: int, budget: Budget | None
) -> Dataset | ForeignSource:
    file, member = split_spec(path)
    _require_file(file)
    if is_text(path):
        raise DataError(
            f"{path} is not an HDF5 or .npy file. If it is LIBSVM text, convert it first."
        )
    if member is None and file_format(file):
        _refuse_labels(labels, path)
        return Dataset(file, budget=budget)
    return ForeignSource(path, labels, index_base, budget)


@contextmanager
def open_rows(
    data: Any,
    y: Any = None,
    *,
    weights: Any = None,
    labels: PathLike | None = None,
    index_base: int = 0,
    budget: Budget,
    tmp_dir: PathLike | None = None,
    **text_options: Any,
) -> Iterator[RowSource]:
    """Yield `data` as a row source, and close whatever was opened for it.

    `data` is a row source, arrays, a path, or a list of paths. LIBSVM text, or ``-`` for
    standard input, is converted to a temporary store. `index_base` applies to matrices only.
    """
    paths = paths_in(data)
    if not paths and not is_source(data):
        if labels is not None:
            raise OptionError("labels= names labels in a file. With arrays, pass them as y.")
        yield ArraySource(data, y, weights, index_base)
        return
    if y is not None or weights is not None:
        raise OptionError(
            "y and weights go with arrays. A file has its own, or is given them by labels=."
        )
    if not paths:
        _refuse_labels(labels, data.info.name)
        yield data
        return
    for path in paths:
        _require_file(source_path(path))
    groups = _groups(paths)
    with ExitStack() as stack:
        if texts := [path for group in groups if is_text(group[0]) for path in group]:
            _refuse_labels(labels, texts[0])
            parent = _scratch_parent(texts) if tmp_dir is None else tmp_dir
            folder = stack.enter_context(scratch_folder(parent))
        # All text is converted first, since that may use the whole budget.
        stores = {}
        for number, group in enumerate(groups):
            if is_text(group[0]):
                stores[number] = folder / f"rows-{number}.h5"
                convert_text(group, stores[number], budget, **text_options)
                release_memory()

        def opened() -> Generator[RowSource, None, None]:
            """Each source in turn, open until the next is asked for."""
            for number, group in enumerate(groups):
                if number in stores:
                    source: Any = Dataset(stores[number], _name_of(group), budget=budget)
                else:
                    source = _open_in_place(group[0], labels, index_base, budget)
                with closing(source):
                    yield source

        sources = stack.enter_context(closing(opened()))
        yield next(sources) if len(groups) == 1 else ChainedSource(sources, budget)


def _groups(paths: list[PathLike]) -> list[list[PathLike]]:
    """Text files that follow one another make one source, and any other file its own."""
    groups: list[list[PathLike]] = []
    for text, group in groupby(paths, is_text):
        named = list(group)
        groups += [named] if text else [[path] for path in named]
    return groups


def _name_of(paths: list[PathLike]) -> str:
    return listed_names(["standard input" if str(p) == STANDARD_INPUT else str(p) for p in paths])


def _scratch_parent(paths: Sequence[PathLike]) -> Path | None:
    """Prefer a real disk: the system's temporary folder may be RAM."""
    files = [Path(path) for path in paths if os.path.isfile(path) and not is_stream(path)]
    return next(filter(is_writable, [*(file.parent for file in files[:1]), Path()]), None)


def _require_file(path: Path) -> None:
    if str(path) == STANDARD_INPUT:
        return
    if os.path.isdir(path):
        raise DataError(f"{path} is a folder. Name the data file in it.")
    if not os.path.exists(path):
        raise DataError(f"Cannot read {path}: no such file. Check the path.")
    if not os.access(path, os.R_OK):
        raise DataError(f"Cannot read {path}: permission denied.")


def _refuse_labels(labels: PathLike | None, name: PathLike) -> None:
    if labels is not None:
        raise OptionError(f"{name} has its own labels. --labels is for HDF5 and .npy matrices.")
