"""The one loop over a source's rows, run in this process, on local workers or on a cluster."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import takewhile
from typing import TypeVar

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.data.source import RowSource
from ooc_elm.passes.job import Job
from ooc_elm.passes.planner import Plan
from ooc_elm.runtime.atomic import scratch_folder
from ooc_elm.runtime.executors import in_order, run_remotely
from ooc_elm.runtime.machine import release_memory
from ooc_elm.runtime.parcels import Parcel
from ooc_elm.runtime.progress import Advance, progress
from ooc_elm.runtime.team import Team

R = TypeVar("R")
# A task turns the tiles of a range of rows into a result. It must pickle.
Task = Callable[[Iterator[Block], Team], R]

# A cluster's worker may offer several threads, but has the budget for one task.
_one_task = threading.Lock()


def run_pass(
    source: RowSource,
    task: Task[R],
    absorb: Callable[[R, int], object],
    plan: Plan,
    job: Job,
    label: str,
    start: int = 0,
) -> None:
    """Run `task` on the rows from `start`; in row order, call `absorb(result, rows done)`."""
    n_rows = source.info.n_rows
    ranges = [(a, min(a + plan.task_rows, n_rows)) for a in range(start, n_rows, plan.task_rows)]
    with progress(label, n_rows - start) as advance:
        if plan.one_task_at_a_time:
            with Team(plan.threads) as team:
                for first, last in ranges:
                    absorb(task(tiles(source, first, last, plan, advance), team), last)
            return
        run = _on_threads if plan.task_per_thread else partial(_on_workers, job)
        with closing(run(source, task, ranges, plan, advance)) as results:
            for _, last in ranges:
                absorb(next(results), last)


def _on_threads(
    source: RowSource, task: Task[R], ranges: list[tuple[int, int]], plan: Plan, advance: Advance
) -> Generator[R, None, None]:
    abandoned = threading.Event()

    def run(first: int, last: int) -> R:
        wanted = takewhile(
            lambda _: not abandoned.is_set(), tiles(source, first, last, plan, advance)
        )
        with Team() as team, np.errstate(all="ignore"):
            return task(wanted, team)

    with Team(), ThreadPoolExecutor(plan.threads) as pool:
        try:
            yield from in_order(pool, [partial(run, *rows) for rows in ranges], plan.threads)
        finally:
            abandoned.set()


def _on_workers(
    job: Job,
    source: RowSource,
    task: Task[R],
    ranges: list[tuple[int, int]],
    plan: Plan,
    advance: Advance,
) -> Generator[R, None, None]:
    release_memory()
    with scratch_folder(job.tmp_dir) as folder:
        work = Parcel.pack((source, task), folder.absolute())
        calls = [partial(_run_parcel, work, first, last, plan) for first, last in ranges]
        with closing(run_remotely(calls, plan.processes, job.cluster)) as parcels:
            for parcel, (first, last) in zip(parcels, ranges, strict=True):
                advance(last - first)
                yield parcel.open()
                parcel.discard()


def tiles(
    source: RowSource, start: int, stop: int, plan: Plan, advance: Advance = lambda n_rows: None
) -> Iterator[Block]:
    """The rows in tiles of the plan's size, whatever the source's blocks are.

    Labels in sets count as values do.
    """
    pieces: list[Block] = []
    n_rows = n_values = 0
    has_sets = source.info.largest_set > 0
    for block in source.blocks(start, stop, owned=True):
        first, ends = 0, block.indptr + block.label_ptr if has_sets else block.indptr
        while first < block.n_rows:
            room = ends[first] + plan.tile_values - n_values
            last = min(first + plan.tile_rows - n_rows, int(ends.searchsorted(room)), block.n_rows)
            pieces.append(block.slice(first, last))
            n_values += int(ends[last] - ends[first])
            n_rows, first = n_rows + last - first, last
            if n_rows == plan.tile_rows or n_values >= plan.tile_values:
                yield _joined(pieces)
                advance(n_rows)
                n_rows = n_values = 0
    if pieces:
        yield _joined(pieces)
        advance(n_rows)


def _joined(pieces: list[Block]) -> Block:
    tile = pieces[0] if len(pieces) == 1 else Block.concatenate(pieces)
    pieces.clear()
    return tile


def _run_parcel(work: Parcel, start: int, stop: int, plan: Plan) -> Parcel:
    with _one_task, Team(plan.threads) as team:
        source, task = work.open()
        result = Parcel.pack(task(tiles(source, start, stop, plan), team), work.path.parent)
    release_memory()
    return result
