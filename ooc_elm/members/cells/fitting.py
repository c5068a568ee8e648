"""The first fit of the cells: place them, sort the rows into them, and fit one after another."""

from __future__ import annotations

import logging
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import numpy as np

from ooc_elm.hidden.input_map import InputMap
from ooc_elm.hidden.router import Router, groups
from ooc_elm.members.cells.cell import CellShape
from ooc_elm.members.cells.planning import ROUTER_VALUES, CellSizes, CellsPlan, sample_rows
from ooc_elm.members.cells.tasks import CellWork, FirstFit, fit_cell, run_cells
from ooc_elm.members.problem import Problem
from ooc_elm.passes.buckets import Routing, bucketed
from ooc_elm.runtime.machine import release_memory
from ooc_elm.runtime.progress import progress
from ooc_elm.runtime.shelf import Bundle, Scratch, Shelf

logger = logging.getLogger("ooc_elm")

_STAGE = "cells"


@dataclass(frozen=True, eq=False)
class CellSettings:
    """`options` are the training options that made the map and the rest."""

    input_map: InputMap
    n_cells: int
    n_nodes: int
    kernel: str
    width: float
    C: float
    seed: int
    options: dict[str, object]

    def sizes(self, n_outputs: int) -> CellSizes:
        return CellSizes(self.n_cells, self.n_nodes, self.input_map.dims, n_outputs)


@dataclass(eq=False)
class CellProgress:
    """What a checkpoint keeps of the cells that are done, whose bundles are in a file beside it.

    `places` has the offset, length and checksum of each one's centres, solution and sums.
    """

    router: Router
    held_scores: np.ndarray
    places: np.ndarray
    n_done: int = 0


@dataclass(eq=False)
class FittedCells:
    router: Router
    shelves: list[Shelf]
    held_scores: np.ndarray
    scratch: Scratch | None


def fit_cells(settings: CellSettings, problem: Problem, plan: CellsPlan) -> FittedCells:
    checkpoints, sizes = problem.checkpoints, settings.sizes(problem.targets.n_outputs)
    done = checkpoints.stage(_STAGE, partial(_start, settings, sizes, problem))
    n_cells, total_bytes = done.router.n_cells, done.router.n_cells * sizes.cell_bytes
    scratch = checkpoints.scratch(_STAGE)
    if not scratch and total_bytes > plan.room:
        scratch = Scratch(problem.job.tmp_dir)
    for cell, places in enumerate(done.places[: done.n_done].tolist()):
        if not (scratch and all(scratch.holds(*place) for place in places if place[1])):
            done.n_done = cell  # the file was damaged after its checkpoint was written
            break
    bundles = [
        [Bundle(scratch, *place) if scratch and place[1] else None for place in places]
        for places in done.places[: done.n_done].tolist()
    ]
    if done.n_done < n_cells:
        if done.n_done:
            logger.info("Resuming after %s cells.", f"{done.n_done:,}")
        if scratch:
            scratch.require_room((n_cells - done.n_done) * sizes.cell_bytes)
        job = problem.job.holding(problem.sizing.sample_bytes())
        routing = Routing(settings.input_map, done.router, np.arange(n_cells) >= done.n_done)
        release_memory()
        with (
            bucketed(problem.source, routing, job, plan.room) as buckets,
            progress("Cells", int(buckets.sizes.sum())) as advance,
        ):
            first, ids = _first_fit(settings, problem, done.router), np.arange(sizes.n_outputs)
            shared = (settings.input_map, done.router.anchors, buckets, problem.targets, ids)
            task = partial(fit_cell, CellWork(problem.source.info.name, *shared, settings.C), first)
            cells = [(cell,) for cell in range(done.n_done, n_cells)]
            with closing(run_cells(task, cells, plan.threads, job, buckets)) as outcomes:
                for (cell,), outcome in zip(cells, outcomes, strict=True):
                    parts = (outcome.centres, outcome.solution, outcome.sums)
                    bundles.append([None if p is None else Bundle.of(p, scratch) for p in parts])
                    _record(done, bundles[-1], first.held_rows.get(cell), outcome.held_scores)
                    checkpoints.save_if_due()
                    advance(int(buckets.sizes[cell]))
    release_memory()
    shelves = [Shelf(part) for part in zip(*bundles, strict=True)]
    return FittedCells(done.router, shelves, done.held_scores, scratch)


def _start(settings: CellSettings, sizes: CellSizes, problem: Problem) -> CellProgress:
    points = settings.input_map.points(problem.draw.sample(sizes.router_rows(), ROUTER_VALUES))
    router, criterion = Router.fit(points, settings.n_cells), problem.criterion
    # A held-out row whose cell has no other row is given the constant's score.
    scores = np.tile(criterion.mean, (len(criterion.truth), 1))
    return CellProgress(router, scores, np.zeros((router.n_cells, 3, 3), np.uint64))


def _first_fit(settings: CellSettings, problem: Problem, router: Router) -> FirstFit:
    held, shape = problem.held, CellShape(settings.n_nodes, settings.kernel, settings.width)
    by_cell = dict(groups(router.cells(settings.input_map.points(held.block))))
    n_rows, leaves_one_out = sample_rows(problem.source.info), held.scheme == "leave-one-out"
    judged = (held.block, by_cell, held.marked, leaves_one_out)
    return FirstFit(shape, settings.seed, n_rows, *judged, problem.draw.strata)


def _record(
    done: CellProgress,
    bundles: list[Bundle | None],
    held_rows: np.ndarray | None,
    held_scores: tuple[np.ndarray, np.ndarray] | None,
) -> None:
    if held_rows is not None and held_scores:
        columns, scores = held_scores
        done.held_scores[held_rows] = 0
        done.held_scores[np.ix_(held_rows, columns)] = scores
    places = [(b.offset, b.length, b.checksum) if b else (0, 0, 0) for b in bundles]
    done.places[done.n_done] = np.array(places, np.uint64)
    done.n_done += 1
