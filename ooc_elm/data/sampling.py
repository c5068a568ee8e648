"""Seeded samples and splits of a data set, in one streaming pass."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from numbers import Integral
from typing import Any

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.data.labels import MAX_CLASSES
from ooc_elm.data.locations import paths_in, scratch_parent, source_path
from ooc_elm.data.opening import open_rows
from ooc_elm.data.source import BLOCK_BYTES, SourceInfo
from ooc_elm.data.store.dataset import Dataset
from ooc_elm.data.store.writer import StoreWriter, writing_bytes
from ooc_elm.data.tables.options import TableRequest
from ooc_elm.data.tables.suitability import options_for
from ooc_elm.errors import DataError, OptionError
from ooc_elm.runtime.atomic import PathLike, check_output, is_stream
from ooc_elm.runtime.machine import Budget
from ooc_elm.runtime.progress import progress

# NumPy's hypergeometric draw takes fewer than a billion items of each sort.
_HYPERGEOMETRIC_LIMIT = 10**9 - 1
# Rows decided ahead, shared among the classes.
_DECIDED_ROWS = 2**20
_MIN_WINDOW, _MAX_WINDOW = 16, 2**16
# The rows decided ahead, and each class's counters.
_SELECTION_BYTES, _STRATUM_BYTES = 2 * BLOCK_BYTES, 480


def sample(
    data: Any,
    output: PathLike,
    *,
    rows: int,
    seed: int = 0,
    stratify: bool = False,
    rest: PathLike | None = None,
    labels: PathLike | None = None,
    mem: str | int | None = None,
    jobs: int | None = None,
    tmp_dir: PathLike | None = None,
    **reading: Any,
) -> Dataset:
    """Write a uniform random sample of `data` to a store, keeping the rows' order.

    Parameters
    ----------
    data
        A data set, a path or a list of paths.
    rows
        Exactly how many rows to keep.
    seed
        With the data, it alone decides which rows are kept.
    stratify
        Keep each class's share, to the nearest row.
    rest
        A second store for all the other rows, which makes a train and test split.
    labels
        Where the labels of an HDF5 or .npy matrix are.
    """
    for name, value, least in (("--rows", rows, 1), ("--seed", seed, 0)):
        if not isinstance(value, Integral) or value < least:
            raise OptionError(f"{name} is {value!r}. Give a whole number, {least} or more.")
    outputs = [output] if rest is None else [output, rest]
    request = TableRequest(options_for([data], labels=labels, **reading))
    _check_outputs(outputs, data, request.options.target)
    budget, folder = Budget.resolve(mem, jobs), scratch_parent(tmp_dir, [data], output)
    with ExitStack() as stack:
        source = stack.enter_context(
            open_rows(data, request=request, budget=budget, tmp_dir=folder)
        )
        info = source.info
        _check_request(info, rows, rest is not None)
        _require_memory(info, len(outputs), stratify, budget)
        selection = _Selection(info, int(rows), int(seed), stratify)
        writers = [stack.enter_context(_writer_like(info, path)) for path in outputs]
        with progress("Sampling", info.n_rows) as advance:
            for block in source.blocks(owned=True):
                chosen = selection.choose(block)
                for writer, mask in zip(writers, (chosen, ~chosen), strict=False):
                    if mask.any():
                        writer.append(block.take(np.flatnonzero(mask)))
                advance(block.n_rows)
    return Dataset(output)


def _check_outputs(outputs: list[PathLike], data: Any, labels: tuple[str, ...]) -> None:
    named = [*paths_in(data), *labels, *paths_in(getattr(data, "path", None))]
    for output in outputs:
        check_output(output, [source_path(spec) for spec in named])
    if is_stream(outputs[0]):
        raise OptionError(f"{outputs[0]} is not a regular file. Give a file for the sample.")
    if len({os.path.realpath(output) for output in outputs}) < len(outputs):
        raise OptionError(f"The sample and the rest would both go to {outputs[0]}. Name two files.")


def _check_request(info: SourceInfo, rows: int, split: bool) -> None:
    if rows > info.n_rows - split:
        most = f"{info.n_rows - split:,}" + (", which leaves one for the rest" if split else "")
        raise OptionError(f"--rows is {rows:,}, but {info.name} can give at most {most}.")


def _require_memory(info: SourceInfo, n_outputs: int, stratify: bool, budget: Budget) -> None:
    strata_bytes = _STRATUM_BYTES * len(info.labels.names or ()) * stratify
    chosen_bytes = max(BLOCK_BYTES, 16 * info.most_items)
    writers_bytes = n_outputs * writing_bytes(info)
    needed = info.read_bytes + _SELECTION_BYTES + strata_bytes + chosen_bytes + writers_bytes
    budget.require(needed, f"Sampling {info.name}")


@contextmanager
def _writer_like(info: SourceInfo, path: PathLike) -> Iterator[StoreWriter]:
    with StoreWriter(path, info.index_base, f"float{8 * info.value_bytes}") as writer:
        writer.multilabel, writer.label_kind = info.labels.multilabel, info.labels.kind
        writer.min_features, writer.is_matrix = info.n_features, info.is_matrix
        writer.schema, writer.column_names = info.schema, info.column_names
        writer.target_names = info.target_names
        writer.labels.add(np.empty(0, np.uint64), info.labels.spellings)
        yield writer


class _Selection:
    """Decides for each row in turn whether it is in the sample."""

    def __init__(self, info: SourceInfo, rows: int, seed: int, stratify: bool) -> None:
        self._keys = info.labels.keys if stratify else None
        sizes = _class_sizes(info) if stratify else [info.n_rows]
        window = min(max(_DECIDED_ROWS // len(sizes), _MIN_WINDOW), _MAX_WINDOW)
        self._strata = [
            _Stratum(size, quota, window, (seed, number))
            for number, (size, quota) in enumerate(zip(sizes, _quotas(sizes, rows), strict=True))
        ]

    def choose(self, block: Block) -> np.ndarray:
        if self._keys is None:
            return self._strata[0].choose(block.n_rows)
        classes = np.searchsorted(self._keys, block.label_keys)
        order = np.argsort(classes, kind="stable")
        numbers, counts = (part.tolist() for part in np.unique(classes, return_counts=True))
        chosen = np.empty(block.n_rows, bool)
        chosen[order] = np.concatenate(
            [self._strata[number].choose(n) for number, n in zip(numbers, counts, strict=True)]
        )
        return chosen


class _Stratum:
    """Picks exactly `quota` of `size` rows, a fixed window at a time whatever the blocks are."""

    __slots__ = ("_decided", "_quota", "_seed", "_size", "_window")

    def __init__(self, size: int, quota: int, window: int, seed: tuple[int, int]) -> None:
        self._size, self._quota, self._window, self._seed = size, quota, window, seed
        self._decided = b""

    def choose(self, n_rows: int) -> np.ndarray:
        while len(self._decided) < n_rows and self._size:
            self._decided += self._decide_window().tobytes()
        chosen, self._decided = self._decided[:n_rows], self._decided[n_rows:]
        return np.frombuffer(chosen, bool, n_rows)

    def _decide_window(self) -> np.ndarray:
        random = np.random.default_rng((*self._seed, self._size))
        size, quota, window = self._size, self._quota, min(self._window, self._size)
        if size <= _HYPERGEOMETRIC_LIMIT:
            count = int(random.hypergeometric(quota, size - quota, window))
        else:
            # A window is so small a part of this many rows that the binomial is as good.
            count = int(random.binomial(window, quota / size))
            count = min(max(count, quota - (size - window)), quota)
        chosen = np.zeros(window, bool)
        chosen[random.choice(window, count, replace=False, shuffle=False)] = True
        self._size, self._quota = size - window, quota - count
        return chosen


def _class_sizes(info: SourceInfo) -> list[int]:
    labels = info.labels
    if labels.multilabel:
        problem = "has label sets"
    elif labels.keys is None or labels.counts is None:
        problem = f"has more than {MAX_CLASSES:,} distinct labels"
    elif labels.counts.sum() != info.n_rows:
        problem = "has rows without a label"
    else:
        return labels.counts.tolist()
    raise DataError(f"--stratify needs one class a row, but {info.name} {problem}. Leave it out.")


def _quotas(sizes: list[int], rows: int) -> list[int]:
    """Share `rows` in proportion to `sizes`, by largest remainders."""
    total = sum(sizes)
    quotas = [size * rows // total for size in sizes]
    by_remainder = sorted(range(len(sizes)), key=lambda number: -(sizes[number] * rows % total))
    for number in by_remainder[: rows - sum(quotas)]:
        quotas[number] += 1
    return quotas
