"""The cells: a small kernel model for each region of the rows, in a learned map."""

from __future__ import annotations

import logging
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from ooc_elm.errors import BudgetError
from ooc_elm.hidden.input_map import InputMap
from ooc_elm.hidden.router import Router
from ooc_elm.members import race, rules
from ooc_elm.members.cells.cell import Centres
from ooc_elm.members.cells.fitting import CellProgress, CellSettings, fit_cells
from ooc_elm.members.cells.member import CellsMember
from ooc_elm.members.cells.planning import CellSizes, CellsPlan, plan_cells
from ooc_elm.members.cells.sizes import cell_sizes, most_dimensions, with_tuning, within_seconds
from ooc_elm.members.cells.tuning import CellSearch
from ooc_elm.members.learner import Learner
from ooc_elm.members.maps.stages import start_course
from ooc_elm.members.problem import Fitted, Problem, Proposal, Workload
from ooc_elm.options import CELL_OPTIONS, Request
from ooc_elm.passes.draws import LEAVE_ONE_OUT_ROWS
from ooc_elm.runtime.machine import release_memory

logger = logging.getLogger("ooc_elm")


class CellsLearner(Learner):
    name = title = report_key = "cells"
    absent: ClassVar[dict[str, Any]] = {"cells": 0, "map": "none"} | dict.fromkeys(
        ("map_steps", *CELL_OPTIONS)
    )
    tried: ClassVar[dict[str, str]] = {
        "map": "map",
        "kernel": "cell_kernel",
        "width": "cell_width",
        "C": "cell_c",
    }
    records = (CellsMember, InputMap, Router)
    checkpoint_records = (CellSettings, CellProgress)
    resumes_itself = True

    def suits_updatable(self, request: Request) -> bool:
        return True

    def is_demanded(self, request: Request) -> bool:
        return request.demands_cells

    def is_refused(self, request: Request) -> bool:
        return request.cells == 0

    def idle_options(self, request: Request) -> set[str]:
        idle = set(super().idle_options(request)) - {"cells", "map"}
        if request.map == "none":
            return idle | {"map_steps"}
        return idle - {"map_steps"} if request.maps_nodes else idle

    def plan(self, work: Workload) -> CellsPlan | None:
        return _plan(sizes, work) if (sizes := _largest(work)) else None

    def seconds(self, work: Workload) -> tuple[float, float]:
        least, most = super().seconds(work)
        if least and work.clock.is_limited and (sizes := _cheapest(work)):
            least = _plan(sizes, work).seconds
        return least, most

    def tune(self, problem: Problem) -> Proposal | None:
        request = problem.request
        if not (cheapest := _cheapest(problem)):
            return None
        clock = problem.clock.share(rules.LAST_CELL_FIT_TIME_SHARE)
        is_timely = clock.allows(_plan(cheapest, problem).seconds)
        is_likely = is_timely and _suits_cells(problem) and not race.leaves_only_noise(problem)
        if not (self.is_demanded(request) or is_likely):
            return None
        try:
            with problem.stopwatch("map"):
                settings = CellSearch(request, start_course(request, problem)).settings()
        except BudgetError as error:
            if self.is_demanded(request):
                raise
            logger.warning("Going on without cells, which often give a better model. %s", error)
            return None
        finally:
            release_memory()
        leads = problem.draw.strata.n_rows >= rules.CELLS_LEAD_ROWS
        return Proposal(settings, leads=leads) if settings else None

    def fit(self, settings: CellSettings, problem: Problem) -> Fitted:
        n_outputs = problem.targets.n_outputs
        plan = _plan(settings.sizes(n_outputs), problem)
        problem.job.require(plan.planned_bytes, f"A cell of {settings.n_nodes} nodes")
        with problem.stopwatch("cells"):
            cells = fit_cells(settings, problem, plan)
        centres, solutions, sums = cells.shelves
        total = sum(len(Centres.unpacked(content)) for content in centres.contents())
        frozen = (settings.input_map, cells.router, settings.n_nodes, total, settings.C)
        ids = np.arange(n_outputs)
        member = CellsMember(*frozen, ids, n_outputs, centres, solutions, sums, cells.scratch)
        return Fitted(member, cells.held_scores, settings.options, member.describe(), plan=plan)

    def summary(self, info: dict[str, Any]) -> str:
        return f"{info['n_cells']:,} local models of up to {info['settings']['cell_nodes']:,} nodes"


def _plan(sizes: CellSizes, work: Workload) -> CellsPlan:
    return plan_cells(sizes, work.sizing, is_first_fit=True)


def _largest(work: Workload) -> CellSizes | None:
    request, sizing, info = work.request, work.sizing, work.source.info
    is_table = info.nnz <= rules.LONGEST_TABLE_ROW * info.n_rows
    if not (request.demands_cells or (is_table and info.n_rows > LEAVE_ONE_OUT_ROWS)):
        return None
    most_cells = info.n_rows / rules.SMALLEST_CELL_ROWS
    sizes = cell_sizes(request, sizing, most_dimensions(sizing), most_cells)
    return with_tuning(sizes, request, sizing)


def _cheapest(work: Workload) -> CellSizes | None:
    """The quickest sizes that tuning may choose, when time is short."""
    request, sizing = work.request, work.sizing
    if not (sizes := _largest(work)):
        return None
    fewest = cell_sizes(request, sizing, 1, sizing.info.n_rows / rules.NEIGHBOURHOOD_ROWS)
    tuning_seconds = sizes.tuning_seconds * bool(request.map_steps)
    sizes = replace(sizes, n_cells=fewest.n_cells, tuning_seconds=tuning_seconds)
    return within_seconds(sizes, request, sizing, 0)


def _suits_cells(problem: Problem) -> bool:
    """Whether a short dense point can stand for a row: not for text, ids or a few images."""
    statistics, n_rows = problem.draw.statistics, problem.draw.strata.n_rows
    counts = np.sort(statistics.counts)[::-1]
    covered = counts[: rules.MAP_FEATURES].sum() >= rules.MAP_COVERAGE * counts.sum()
    n_common = np.count_nonzero(counts > 0.1 * statistics.n_rows)
    is_narrow = n_common <= rules.MAP_OWN_DIMENSIONS or n_rows >= rules.CELLS_LEAD_ROWS
    return bool(n_rows > LEAVE_ONE_OUT_ROWS and len(counts) and covered and is_narrow)
