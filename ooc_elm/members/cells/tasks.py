"""The work on one cell, which needs no other, and the loop that shares it among cores or hosts."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.head.sums import SparseTargets
from ooc_elm.hidden.input_map import InputMap
from ooc_elm.members.cells.cell import CellShape, CellSums, Centres
from ooc_elm.members.member import lost_digits, never_learned
from ooc_elm.objective.targets import Targets
from ooc_elm.passes.buckets import Buckets
from ooc_elm.passes.gram import MarkedRows, overflow_error
from ooc_elm.passes.job import Job
from ooc_elm.passes.strata import Strata
from ooc_elm.runtime.executors import in_order, run_remotely
from ooc_elm.runtime.parcels import Parcel
from ooc_elm.runtime.shelf import Bundle
from ooc_elm.runtime.team import Team

# Centres are drawn from at most this many of a cell's rows, and values.
SAMPLE_ROWS, SAMPLE_VALUES = 6144, 1 << 18


@dataclass(eq=False)
class CellFit:
    """A cell's packed parts. It has no sums and no solution if it has no rows."""

    sums: np.ndarray | None = None
    solution: np.ndarray | None = None
    centres: np.ndarray | None = None
    held_scores: tuple[np.ndarray, np.ndarray] | None = None


@dataclass(eq=False)
class CellWork:
    """What all cells' tasks share. `output_ids` names the output of each column of the targets."""

    name: str
    input_map: InputMap
    anchors: np.ndarray
    buckets: Buckets
    targets: Targets
    output_ids: np.ndarray
    C: float

    def encode(self, cell: int, rows: Block) -> tuple[np.ndarray, SparseTargets]:
        targets = self.targets.encode(rows)
        ids = np.r_[self.output_ids, -1][targets.columns]
        return self.input_map.points(rows, self.anchors[cell]), replace(targets, columns=ids)

    def finished(self, sums: CellSums) -> CellFit:
        if not sums.sums.is_finite():
            raise overflow_error(self.name)
        return CellFit(sums.packed(), sums.solve(self.C).packed()) if sums.n_rows else CellFit()


@dataclass(eq=False)
class FirstFit:
    """What a cell's first fit needs besides. `held_rows` has each cell's positions in `held`."""

    shape: CellShape
    seed: int
    sample_rows: int
    held: Block
    held_rows: dict[int, np.ndarray]
    marked: MarkedRows | None
    leaves_one_out: bool
    strata: Strata

    def slots(self, rows: Block) -> np.ndarray:
        """Each row's position among the held-out ones, or -1."""
        if not self.marked:
            return np.full(rows.n_rows, -1)
        return self.marked.hashes.slots(rows.row_hashes().view(np.int64))


def fit_cell(work: CellWork, first: FirstFit, cell: int) -> CellFit:
    """Draw the centres, learn the rows, and score the held-out ones as if they were unseen."""
    centres = _draw_centres(work, first, cell)
    sums, copies = CellSums.empty(len(centres)), np.zeros(first.held.n_rows, np.int64)
    skips = bool(first.marked and first.marked.skip)
    for chunk in work.buckets.chunks(cell):
        slots = first.slots(chunk)
        np.add.at(copies, slots[slots >= 0], 1)
        rows = chunk.take(np.flatnonzero(slots < 0)) if skips else chunk
        sums.add_rows(centres, *work.encode(cell, rows))
    held_scores, numbers = None, first.held_rows.get(cell)
    if numbers is not None:
        points, targets = work.encode(cell, first.held.take(numbers))
        if first.marked:
            targets = replace(targets, weights=targets.weights * copies[numbers])
        if first.leaves_one_out and sums.n_rows > copies[numbers].max(initial=1):
            held_scores = sums.ids, sums.left_out_scores(work.C, centres, points, targets)
        elif sums.n_rows and not first.leaves_one_out:
            held_scores = sums.ids, sums.solve(work.C).scores(centres, points)
        if skips:
            sums.add_rows(centres, points, targets)
            sums.n_rows += int(copies[numbers].sum()) - len(numbers)
    return replace(work.finished(sums), centres=centres.packed(), held_scores=held_scores)


def _draw_centres(work: CellWork, first: FirstFit, cell: int) -> Centres:
    rng = np.random.default_rng([first.seed, cell])
    rows = work.buckets.sample(cell, first.sample_rows, rng, first.strata)
    # A held-out row that is a centre would be judged kindly, unless there are too few others.
    others = np.flatnonzero(first.slots(rows) < 0)
    rows = rows.take(others) if 2 * len(others) > rows.n_rows else rows
    points, targets = work.encode(cell, rows)
    by_error = not work.targets.is_regression
    return Centres.draw(points, rows.feature_hashes(), targets, first.shape, by_error, rng)


def change_cell(
    work: CellWork, sign: int, cell: int, frozen: Bundle, old: Bundle | None
) -> CellFit:
    """Learn the cell's bucket, or with a `sign` of -1 forget it."""
    centres = Centres.unpacked(frozen.content())
    sums = CellSums.empty(len(centres))
    for chunk in work.buckets.chunks(cell):
        sums.add_rows(centres, *work.encode(cell, chunk))
    if sign < 0:
        removed, sums = sums, CellSums.empty(len(centres))
        sums.add_packed(removed.packed(), -1)
    if old:
        sums.add_packed(old.content())
    if sign < 0 and (sums.n_rows < 0 or not sums.could_be_of_rows()):
        raise never_learned(work.name, "a cell's sums would no longer be those of any rows")
    if sign < 0 and sums.n_rows and sums.sums.is_swamped_by(removed.sums):
        raise lost_digits(work.name)
    return work.finished(sums)


def run_cells(
    task: Callable[..., CellFit],
    arguments: Sequence[tuple[Any, ...]],
    threads: int,
    job: Job | None = None,
    buckets: Buckets | None = None,
) -> Generator[CellFit, None, None]:
    """`task` for each of the `arguments`, in order. A cluster needs the `buckets` on disk."""
    if job and job.cluster and buckets and buckets.path:
        parcel = Parcel.pack(task, buckets.path.parent)
        calls = [partial(_run_parcel, parcel, *each) for each in arguments]
        with closing(run_remotely(calls, job.cluster.n_workers, job.cluster)) as outcomes:
            yield from outcomes
    elif threads == 1 or len(arguments) == 1:
        yield from (_run(task, each) for each in arguments)
    else:
        with Team(), ThreadPoolExecutor(threads) as pool:
            yield from in_order(pool, [partial(_run, task, a) for a in arguments], 2 * threads)


def _run(task: Callable[..., CellFit], arguments: Iterable[Any]) -> CellFit:
    with Team(), np.errstate(all="ignore"):
        return task(*arguments)


def _run_parcel(parcel: Parcel, *arguments: Any) -> CellFit:
    return _run(parcel.open(), arguments)
