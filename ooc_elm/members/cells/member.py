"""The cells member. A change touches only the cells that its rows fall in, and shares the rest."""

from __future__ import annotations

import os
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.data.source import SourceInfo
from ooc_elm.errors import ModelError
from ooc_elm.hidden import graph
from ooc_elm.hidden.bags import Bag
from ooc_elm.hidden.input_map import InputMap
from ooc_elm.hidden.router import Router, groups, nearest
from ooc_elm.hidden.rows import Rows, slices
from ooc_elm.members.cells.cell import KERNEL_ROWS, CellSums, Centres, Solution
from ooc_elm.members.cells.graph import traced_scores
from ooc_elm.members.cells.planning import CellSizes, CellsPlan, plan_cells
from ooc_elm.members.cells.tasks import CellFit, CellWork, change_cell, run_cells
from ooc_elm.members.member import Additive, Origins, refusal_if_slim
from ooc_elm.members.problem import Workload
from ooc_elm.passes.buckets import Routing, bucketed
from ooc_elm.passes.job import Job
from ooc_elm.passes.planner import SLACK_BYTES, Footprint
from ooc_elm.runtime.machine import Budget
from ooc_elm.runtime.progress import progress
from ooc_elm.runtime.records import UNSTORED, array_bytes
from ooc_elm.runtime.shelf import Bundle, Scratch, Shelf
from ooc_elm.runtime.team import Team

# Reading a cell costs as much as scoring about this many rows with it, so tiles are long.
_TILE_ROWS_A_CELL, _MOST_TILE_ROWS = 128, 1 << 16
_ROUTED_ROWS = 2048
# A cell whose rows have faded below this weight is emptied, before its sums underflow.
_FADED_AWAY = 1e-200


@dataclass(eq=False)
class CellsMember(Additive):
    """The shelves have a place for each cell. One without rows has no solution and no sums.

    Cells name outputs by ids that never change, so a new class touches no cell. `output_ids` has
    the id of each column of the scores, and `n_ids` counts all that were ever given out.
    """

    input_map: InputMap
    router: Router
    n_nodes: int
    total_nodes: int
    C: float
    output_ids: np.ndarray
    n_ids: int
    centres: Shelf
    solutions: Shelf
    sums: Shelf | None
    scratch: Scratch | None = field(default=None, metadata=UNSTORED)
    # What the next update first multiplies all sums by, since only it has a budget for that.
    fading: float = field(default=1.0, metadata=UNSTORED)

    def __post_init__(self) -> None:
        lengths = {len(s) for s in (self.centres, self.solutions, self.sums or self.centres)}
        if lengths != {self.router.n_cells} or not all(self.centres):
            raise ValueError("the cells do not match their router")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"scratch": None}

    def describe(self) -> dict[str, Any]:
        return {"n_cells": self.router.n_cells, "n_nodes": self.total_nodes}

    def scores(self, block: Block, team: Team) -> np.ndarray:
        out = np.zeros((block.n_rows, len(self.output_ids) + 1))  # the last takes dropped classes
        if not len(self._inhabited):
            return out[:, :-1]
        points = np.empty((block.n_rows, self.input_map.dims), np.float32)
        cells = np.empty(block.n_rows, np.int32)

        def route(bounds: tuple[int, int]) -> None:
            rows = slice(*bounds)
            exact = self.input_map.exact_points(Rows.of(block, *bounds))
            cells[rows] = self._answering_cells(exact.astype(np.float32))
            points[rows] = exact - self.router.anchors[cells[rows]]

        def score(share: list[tuple[int, np.ndarray]]) -> None:
            for cell, rows in share:
                columns, scores = self._cell_scores(cell, points[rows])
                out[rows[:, None], columns] = scores

        team.map(route, slices(block, _ROUTED_ROWS))
        by_cell, n_shares = list(groups(cells)), 4 * team.size
        team.map(score, [by_cell[i::n_shares] for i in range(min(n_shares, len(by_cell)))])
        return out[:, :-1]

    def traced(self, rows: Bag) -> Any:
        points, width = graph.points(self.input_map, rows), len(self.output_ids)
        if not len(self._inhabited):
            return points[:, :1] * np.zeros(width)
        return traced_scores(points, self.router, self._inhabited, self._read, width)

    def scoring_footprint(self, info: SourceInfo) -> Footprint:
        sizes, dims = self._sizes, self.input_map.dims
        on_disk = sum(s.nbytes - s.resident_bytes for s in (self.centres, self.solutions))
        return Footprint(
            shared=array_bytes(self.slim()) + on_disk,
            tile_row=8 * dims + 16 * sizes.n_outputs + 32,
            thread=8 * KERNEL_ROWS * self.n_nodes
            + 2 * sizes.scoring_bytes
            + min(info.n_rows, _ROUTED_ROWS) * (24 * dims + 1024),
            tile_rows=min(_TILE_ROWS_A_CELL * sizes.n_cells, _MOST_TILE_ROWS),
            flops=self.n_nodes * (5 * dims + 100) + 2e5,
        )

    def prepare(self) -> None:
        _ = self._inhabited, self._columns

    def refusal(self, action: str) -> str | None:
        return refusal_if_slim(self.sums, action)

    def frozen_parts(self) -> dict[str, Any]:
        return {
            "the map learned from their rows": self.input_map,
            "the cells placed among their rows": (self.router, self.centres.listing()),
        }

    def origins(self) -> Origins:
        hashes = [Centres.unpacked(content).row_hashes for content in self.centres.contents()]
        return Origins(np.concatenate(hashes), self.input_map.features, has_unlisted_rows=True)

    def for_columns(self, old_columns: np.ndarray) -> CellsMember:
        fresh = self.n_ids - 1 + np.cumsum(old_columns < 0)
        ids = np.where(old_columns >= 0, np.r_[self.output_ids, -1][old_columns], fresh)
        return replace(self, output_ids=ids, n_ids=self.n_ids + int((old_columns < 0).sum()))

    def emptied(self) -> CellsMember:
        nothing = Shelf([None] * self.router.n_cells)
        return replace(self, solutions=nothing, sums=nothing, scratch=None)

    def faded(self, factor: float) -> CellsMember:
        return replace(self, fading=factor * self.fading)

    def slim(self) -> CellsMember:
        return replace(self, sums=None)

    def plan_update(self, work: Workload) -> CellsPlan:
        touched = replace(self._sizes, n_cells=min(self.router.n_cells, work.source.info.n_rows))
        plan = plan_cells(touched, work.sizing, is_first_fit=False)
        work.job.require(plan.planned_bytes, f"A cell of {self.n_nodes} nodes")
        return plan

    def updated(self, work: Workload) -> CellsMember:
        def fade(cell: int) -> CellFit:
            sums = self._cell_sums(cell, self.fading)
            if sums.sums.weight < _FADED_AWAY:
                return CellFit()
            return CellFit(sums.packed(), sums.solve(self.C).packed())

        faded = (
            self if self.fading == 1 else self._reworked(fade, self._inhabited.tolist(), work.job)
        )
        return replace(faded._changed(work, 1), fading=1.0)

    def without(self, work: Workload, n_rows_left: int) -> CellsMember:
        return self._changed(work, -1) if n_rows_left else self.emptied()

    def merged(self, other: CellsMember, job: Job) -> CellsMember:
        new_ids = np.r_[self.output_ids, -1][other._columns]
        is_alike = other.C == self.C and np.array_equal(other.output_ids, self.output_ids)
        theirs = [cell for cell, bundle in enumerate(other._sums) if bundle]
        adopted = {
            c for c in theirs if is_alike and other.n_ids == self.n_ids and not self._sums[c]
        }

        def add(cell: int) -> CellFit:
            sums = self._cell_sums(cell)
            sums.add_packed(_present(other._sums[cell]).content(), 1, new_ids)
            return CellFit(sums.packed())

        added = self._reworked(add, [cell for cell in theirs if cell not in adopted], job)
        sums = added._sums.replaced({cell: other._sums[cell] for cell in adopted})
        solutions = added.solutions.replaced({cell: other.solutions[cell] for cell in adopted})
        return replace(added, sums=sums, solutions=solutions)

    def solved(self, C: float, former_C: float, budget: Budget) -> CellsMember:
        own_C = self.C * (C / former_C)
        stale = [
            cell
            for cell, bundle in enumerate(self._sums)
            if bundle and (own_C != self.C or not self.solutions[cell])
        ]

        def solve(cell: int) -> CellFit:
            return CellFit(solution=self._cell_sums(cell).solve(own_C).packed())

        return replace(self._reworked(solve, stale, Job(budget)), sums=self.sums, C=own_C)

    @property
    def _sizes(self) -> CellSizes:
        return CellSizes(
            self.router.n_cells, self.n_nodes, self.input_map.dims, len(self.output_ids)
        )

    @property
    def _sums(self) -> Shelf:
        if self.sums is None:
            raise ModelError(str(self.refusal("solve")))
        return self.sums

    @cached_property
    def _inhabited(self) -> np.ndarray:
        return np.flatnonzero([bundle is not None for bundle in self.solutions])

    @cached_property
    def _columns(self) -> np.ndarray:
        """The column of each id, or -1."""
        columns = np.full(self.n_ids, -1)
        columns[self.output_ids] = np.arange(len(self.output_ids))
        return columns

    def _answering_cells(self, points: np.ndarray) -> np.ndarray:
        """Each point's cell, or where that has no rows, the nearest that has."""
        cells, inhabited = self.router.cells(points), self._inhabited
        if len(inhabited) < self.router.n_cells:
            strays = np.flatnonzero(~np.isin(cells, inhabited))
            cells[strays] = inhabited[nearest(points[strays], self.router.anchors[inhabited])]
        return cells

    def _read(self, cell: int) -> tuple[Centres, Solution, np.ndarray]:
        centres = Centres.unpacked(_present(self.centres[cell]).content())
        solution = Solution.unpacked(_present(self.solutions[cell]).content())
        return centres, solution, self._columns[solution.ids]

    def _cell_scores(self, cell: int, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        try:
            centres, solution, columns = self._read(cell)
            return columns, solution.scores(centres, points)
        except (ValueError, IndexError, TypeError) as error:
            if isinstance(error, ModelError):
                raise
            raise ModelError(f"Cell {cell} is damaged ({error}). Restore a copy.") from error

    def _cell_sums(self, cell: int, factor: float = 1) -> CellSums:
        sums = CellSums.empty(len(Centres.unpacked(_present(self.centres[cell]).content())))
        if bundle := self._sums[cell]:
            sums.add_packed(bundle.content(), factor)
        return sums

    def _changed(self, work: Workload, sign: int) -> CellsMember:
        plan, name = self.plan_update(work), work.source.info.name
        routing = Routing(self.input_map, self.router)
        with (
            work.stopwatch("cells"),
            bucketed(work.source, routing, work.job, plan.room) as buckets,
        ):
            shared = (self.input_map, self.router.anchors, buckets, work.targets, self.output_ids)
            task = partial(change_cell, CellWork(name, *shared, self.C), sign)
            cells = np.flatnonzero(buckets.sizes).tolist()
            arguments = [(cell, self.centres[cell], self._sums[cell]) for cell in cells]
            outcomes = run_cells(task, arguments, plan.threads, work.job, buckets)
            return self._with(cells, outcomes, plan.room, work.job.tmp_dir)

    def _reworked(self, task: Any, cells: list[int], job: Job) -> CellsMember:
        """With `task`'s outcomes for some cells, which it computes from what they hold."""
        budget, thread = job.budget, self._sizes.thread_bytes(None)
        threads = max(1, min(budget.cores, (budget.free_bytes - SLACK_BYTES) // thread))
        needed = budget.baseline_bytes + SLACK_BYTES + threads * thread
        job.require(needed, f"A cell of {self.n_nodes} nodes")
        outcomes = run_cells(task, [(cell,) for cell in cells], threads)
        return self._with(cells, outcomes, (budget.total_bytes - needed) // 4, job.tmp_dir)

    def _with(
        self,
        cells: list[int],
        outcomes: Generator[CellFit, None, None],
        room: int,
        folder: Path | None,
    ) -> CellsMember:
        """New bundles stay in memory if, with those that are there, they fit in `room`."""
        n_bytes, scratch = len(cells) * self._sizes.cell_bytes, None
        if n_bytes + self._sums.resident_bytes > room:
            # A forked process shares the parent's file, and must not write to it.
            is_own = self.scratch and self.scratch.owner == os.getpid()
            scratch = self.scratch if self.scratch and is_own else Scratch(folder)
            scratch.require_room(n_bytes)
        sums, solutions = {}, {}
        with closing(outcomes), progress("Cells", len(cells), "cells") as advance:
            for cell, outcome in zip(cells, outcomes, strict=True):
                sums[cell], solutions[cell] = (
                    None if part is None else Bundle.of(part, scratch)
                    for part in (outcome.sums, outcome.solution)
                )
                advance(1)
        return replace(
            self,
            sums=self._sums.replaced(sums),
            solutions=self.solutions.replaced(solutions),
            scratch=scratch or self.scratch,
        )


def _present(bundle: Bundle | None) -> Bundle:
    assert bundle is not None
    return bundle
