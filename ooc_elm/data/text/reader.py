"""LIBSVM text into a store: the caller's thread reads, a pool scans, and one thread writes."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from threading import Event
from typing import Any

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.data.locations import name_of
from ooc_elm.data.reading import ReadingOptions
from ooc_elm.data.rounding import NeedsFloat64, Rounded, rounded_column
from ooc_elm.data.source import BLOCK_BYTES
from ooc_elm.data.store.sink import WIDE_SINK_BYTES
from ooc_elm.data.store.writer import StoreWriter
from ooc_elm.data.text._libsvm import PADDING, Chunk, scan_lines
from ooc_elm.data.text.chunks import (
    LINE_COST,
    MAX_LINE_BYTES,
    LongLineError,
    ReadPlan,
    cut_lines,
    plan_reading,
)
from ooc_elm.data.text.diagnosis import NUL_HINT
from ooc_elm.data.text.header import take_header
from ooc_elm.data.text.inputs import open_input, regular_size
from ooc_elm.data.text.ledger import LineLedger, OddRowsError
from ooc_elm.data.text.spellings import Spellings
from ooc_elm.data.text.streams import Stream
from ooc_elm.data.text.unpacking import open_text
from ooc_elm.errors import BudgetError, DataError, OocElmError
from ooc_elm.runtime.atomic import PathLike
from ooc_elm.runtime.machine import Budget, release_memory
from ooc_elm.runtime.progress import progress
from ooc_elm.runtime.sizes import format_size

# The store's writer, its table of labels, and h5py, which loads at the end.
_RESERVED_BYTES = 28 << 20
_MIN_WORKING_BYTES = 8 << 20
_HEAD_BYTES = 64 << 10
# The store of less text than this stays in the system's cache, for the command that comes next.
_CACHED_TEXT_BYTES = 256 << 20


class PaddedLabels(DataError):
    """Labels such as 3.1 and 3.10 both occur, and must be read again as text."""


def convert_text(
    paths: Sequence[PathLike],
    output: PathLike,
    budget: Budget,
    options: ReadingOptions,
    dtype: str | None = None,
    index_base: int | None = None,
    keeps: bool = False,
) -> None:
    """Write LIBSVM files to a store, which the user `keeps` or else is temporary.

    What shows only late, such as a value that needs float64, makes it read the files again.
    """
    names, scanning = [os.fspath(path) for path in paths], dict[str, Any](unwanted_kinds=())
    while True:
        try:
            with StoreWriter(output, index_base, dtype) as writer:
                return TextReader(writer, budget, options, scanning).read(names, keeps)
        except (NeedsFloat64, PaddedLabels, OddRowsError) as found:
            if isinstance(found, OddRowsError) and not options.skip_bad_lines:
                raise DataError(str(found)) from None
            if None in map(regular_size, names):
                remark = " A pipe allows no second reading, which this takes: give a file."
                raise DataError(f"{found}{remark * (type(found) is not NeedsFloat64)}") from None
            if isinstance(found, OddRowsError):
                scanning["unwanted_kinds"] += (found.kind,)
            elif isinstance(found, PaddedLabels):
                scanning["padded_as_text"] = True
            else:
                dtype = "float64"


class TextReader:
    """Appends the rows of text files to `writer`, in order. `scanning` is for `scan_lines`."""

    def __init__(
        self, writer: StoreWriter, budget: Budget, options: ReadingOptions, scanning: dict[str, Any]
    ) -> None:
        self._writer, self._budget = writer, budget
        self._options, self._scanning = options, scanning
        self._ledger = LineLedger(options.multilabel, options.skip_bad_lines)
        self._spellings, self._max_index = Spellings(), -1
        self._working_bytes = budget.free_bytes - _RESERVED_BYTES
        if self._working_bytes < _MIN_WORKING_BYTES:
            raise self._over_budget("Reading LIBSVM text", _MIN_WORKING_BYTES)

    def read(self, paths: Sequence[str], keeps: bool) -> None:
        sizes = [regular_size(path) for path in paths]
        total = None if None in sizes else sum(filter(None, sizes))
        if (total or 0) >= _CACHED_TEXT_BYTES and keeps:
            self._writer.sink.bypass_cache()
            if self._working_bytes >= 32 * WIDE_SINK_BYTES:  # Only memory that is not missed.
                self._writer.sink.widen()
                self._working_bytes -= WIDE_SINK_BYTES
        with progress("Converting", total, "B") as advance:
            for path in paths:
                name = name_of(path)
                with open_input(path, name) as file:
                    text, held_bytes = open_text(
                        file, name, self._working_bytes // 2, advance, self._options.encoding
                    )
                    self._read_text(text, name, self._working_bytes - held_bytes)
                del text
                release_memory()
        if (number := self._spellings.padded_fraction) and "padded_as_text" not in self._scanning:
            raise PaddedLabels(
                f"The label {number} is written with and without a trailing zero, as classes may "
                "be, and must be read as text."
            )
        self._ledger.finish(self._spellings.texts)
        writer = self._writer
        writer.multilabel = self._ledger.multilabel
        # Explicit zeros are not stored, but say how wide the rows are.
        base = 1 if writer.index_base is None else writer.index_base
        writer.min_features = self._max_index + 1 - base

    def _read_text(self, text: Stream, name: str, free_bytes: int) -> None:
        header = take_header(text)
        self._ledger.start_file(name, header)
        scan = partial(
            scan_lines,
            label_weights=self._options.label_weights,
            multilabel=self._options.multilabel or header is not None,
            blank_rows=header is not None,
            skip_bad_lines=self._options.skip_bad_lines,
            **self._scanning,
        )
        writer = self._writer
        may_widen = writer.chooses_dtype and writer.dtype == np.float32
        if may_widen and (rounded := _rounded_in_head(text, scan)):
            if writer.n_rows:
                raise rounded.refusal(name)
            writer.dtype = np.dtype(np.float64)
        scan = partial(scan, single=writer.dtype.itemsize == 4)
        try:
            _pipeline(text, plan_reading(free_bytes, self._budget.cores), scan, self._store)
        except LongLineError as line:
            raise self._long_line(line, free_bytes) from None
        self._ledger.end_file()

    def _store(self, chunk: Chunk) -> None:
        index_zero = self._ledger.place(chunk.zero_line)
        if chunk.zero_line:
            if self._writer.index_base:
                raise DataError(
                    f"{index_zero}: index 0 appears, but --index-base is 1. Leave the option out."
                )
            self._writer.index_base = 0
        if chunk.rounded and self._writer.chooses_dtype:
            line, index, value = chunk.rounded
            raise Rounded(index, value).refusal(self._ledger.place(line))
        n_rows = self._ledger.add(chunk)
        self._max_index = max(self._max_index, chunk.max_index)
        keys, names = self._spellings.resolve(chunk, index_zero.name)
        rows = (chunk.indptr, chunk.indices, chunk.values, chunk.label_ptr, keys)
        block = Block(*rows, chunk.weights, chunk.qid, 0, self._max_index + 1)
        if n_rows:
            self._writer.append(block.slice(0, n_rows), names)

    def _long_line(self, line: LongLineError, free_bytes: int) -> OocElmError:
        place = self._ledger.place(1)
        if line.has_nul:
            return DataError(f"{place}: {NUL_HINT}")
        if line.size > MAX_LINE_BYTES:
            return DataError(
                f"{place}: the line is longer than the limit of {format_size(MAX_LINE_BYTES)}. "
                "The file may have lost its line ends; write one row a line."
            )
        needed = line.size * LINE_COST * self._working_bytes // max(free_bytes, _MIN_WORKING_BYTES)
        return self._over_budget(f"{place}: a line of {format_size(line.size)}", needed)

    def _over_budget(self, task: str, working_bytes: int) -> BudgetError:
        needed = self._budget.baseline_bytes + _RESERVED_BYTES + working_bytes
        return BudgetError(
            f"{task} needs {format_size(needed)}, and the budget is "
            f"{format_size(self._budget.total_bytes)}. Raise --mem to {(needed >> 20) + 4}M."
        )


def _rounded_in_head(text: Stream, scan: Callable[..., Chunk]) -> Rounded | None:
    """Look at the first lines in float64. How many does not depend on the budget."""
    head = text.peek(_HEAD_BYTES + 1)
    if len(head) <= _HEAD_BYTES:
        head += b"\n"
    size = max(head.rfind(b"\n"), head.rfind(b"\r")) + 1
    if not size:
        return None
    chunk = scan(bytearray(head + bytes(PADDING)), size, single=False)
    if found := rounded_column(chunk.indices, chunk.values):
        return found
    rounded = scan(bytearray(head + bytes(PADDING)), size, single=True).rounded
    return rounded and Rounded(*rounded[1:])


def _pipeline(
    text: Stream,
    plan: ReadPlan,
    scan: Callable[[bytearray, int], Chunk],
    store: Callable[[Chunk], None],
) -> None:
    """Scan and store every chunk. Of several errors, the earliest in the text is raised."""
    spare: deque[bytearray] = deque()
    pending: deque[Future[None]] = deque()
    stopped = Event()

    def scan_and_recycle(buffer: bytearray, size: int) -> Chunk:
        chunk = scan(buffer, size)
        spare.append(buffer)
        return chunk

    def store_when_scanned(scanned: Future[Chunk]) -> None:
        try:
            if not stopped.is_set():
                store(scanned.result())
        except BaseException:
            stopped.set()
            raise

    def wait(n_left: int = 0) -> None:
        while len(pending) > n_left or (pending and pending[0].done()):
            pending.popleft().result()

    # Once it has freed a block this large, glibc stops handing the chunks' arrays back to the
    # system only to fault them in again. The block is never touched.
    np.empty(2 * max(plan.chunk_bytes, BLOCK_BYTES), np.uint8)
    with _threads(plan.n_threads) as scanners, _threads(1) as writer:
        try:
            for buffer, size in cut_lines(text, plan, spare):
                if len(buffer) > plan.buffer_bytes:  # a long line gets all the memory to itself
                    wait()
                    release_memory()
                    store(scan(buffer, size))
                    buffer.clear()
                    release_memory()
                elif plan.n_threads:
                    scanned = scanners.submit(scan_and_recycle, buffer, size)
                    pending.append(writer.submit(store_when_scanned, scanned))
                    del scanned
                    wait(plan.n_in_flight - 1)
                else:
                    store(scan_and_recycle(buffer, size))
        except (LongLineError, OocElmError):
            wait()
            raise
        wait()


@contextmanager
def _threads(count: int) -> Iterator[Executor]:
    """A pool whose threads start on first use, and whose queue is dropped after a failure."""
    pool = ThreadPoolExecutor(max(count, 1), thread_name_prefix="ooc-elm-text")
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
