"""Tuning the cells member: its map, the cells' size, their kernel and their C."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from ooc_elm.head.penalties import penalty_at, position_of
from ooc_elm.hidden.input_map import InputMap
from ooc_elm.members import rules
from ooc_elm.members.cells.cell import CellShape
from ooc_elm.members.cells.fitting import CellSettings
from ooc_elm.members.cells.planning import CellSizes, plan_cells
from ooc_elm.members.cells.sizes import (
    cell_sizes,
    gather_seconds,
    step_seconds,
    within_seconds,
)
from ooc_elm.members.cells.trials import CellCandidate, CellTrial, CellTrials, with_shape
from ooc_elm.members.maps.learning import MapParameters
from ooc_elm.members.maps.stages import MapCourse
from ooc_elm.objective.criterion import Evaluation
from ooc_elm.options import CELL_KERNELS, Request
from ooc_elm.runtime.progress import progress
from ooc_elm.runtime.team import Team

_UNTRIED = Evaluation(np.nan, np.inf)


@dataclass(eq=False)
class CellSearch:
    """One coordinate at a time: the cells' size, the map, the kernel, and C."""

    request: Request
    course: MapCourse

    def __post_init__(self) -> None:
        self._clock = self.course.problem.clock.share(rules.CELL_SEARCH_TIME_SHARE)
        self._fit_seconds = (
            rules.CELL_FIT_TIME_SHARE * self.course.problem.clock.affordable_seconds()
        )

    def settings(self) -> CellSettings | None:
        """None as soon as it is clear that cells cannot earn a share."""
        request, course, problem = self.request, self.course, self.course.problem
        n_rows, learns = problem.draw.strata.n_rows, request.map != "none"
        parameters = course.on_random_rows() if learns else course.unlearned
        dims = parameters.dims
        # Without a given number of cells, trials cut each neighbourhood into more and more.
        n_whole = request.cells or max(1, round(n_rows / rules.NEIGHBOURHOOD_ROWS))
        with course.gather(parameters, rules.NEIGHBOURHOOD_ROWS, 1) as near:
            parameters = course.scaled(parameters, near) if learns else parameters
            self._trials = CellTrials(
                problem, near, str(request.metric), request.seed, problem.trials
            )

        def sizes_at(split: int) -> CellSizes:
            sizes = cell_sizes(request, problem.sizing, dims, split * n_whole)
            return within_seconds(sizes, request, problem.sizing, self._fit_seconds)

        def with_best_map(sized: CellTrial) -> CellTrial:
            return self._best_map(sized, parameters, sizes_at(sized.candidate.split).n_cells)

        def may_earn(trial: CellTrial, is_rough: bool) -> bool:
            sizes = sizes_at(trial.candidate.split)
            n_bytes = sizes.n_cells * sizes.cell_bytes
            return request.demands_cells or self._trials.may_earn(trial, n_bytes, is_rough)

        scaled = self._best_size(parameters.input_map(), n_whole, sizes_at)
        if not may_earn(scaled, is_rough=True):
            return None
        best = with_best_map(scaled)
        # Sizes that were compared before the map had found the signal are compared again.
        if rules.HOPELESS * best.loss < scaled.loss and self._has_time_for_full_map():
            resized = self._best_size(best.candidate.input_map, n_whole, sizes_at)
            if resized.candidate.split != best.candidate.split:
                candidate = replace(resized.candidate, input_map=scaled.candidate.input_map)
                best = with_best_map(CellTrial(candidate, resized.C, _UNTRIED))
        best = self._best_C(self._best_kernel(best))
        if not may_earn(best, is_rough=False):
            return None
        input_map, shape = best.candidate.input_map, best.candidate.shape
        seconds = rules.LAST_CELL_FIT_TIME_SHARE * problem.clock.affordable_seconds()
        sizes = cell_sizes(request, problem.sizing, dims, best.candidate.split * n_whole)
        sizes = within_seconds(sizes, request, problem.sizing, seconds)
        options = {
            "cells": sizes.n_cells,
            "cell_nodes": sizes.n_nodes,
            "cell_kernel": shape.kernel,
            "cell_width": shape.width,
            "cell_c": best.C,
            "map": input_map.kind,
            "map_steps": None if input_map.kind == "none" else course.n_steps,
        }
        described = (sizes.n_cells, sizes.n_nodes, shape.kernel, shape.width, best.C)
        return CellSettings(input_map, *described, request.seed, options)

    def _best_size(
        self, input_map: InputMap, n_whole: int, sizes_at: Callable[[int], CellSizes]
    ) -> CellTrial:
        request, problem = self.request, self.course.problem
        n_rows = problem.draw.strata.n_rows
        kernel = request.cell_kernel or (request.kernel if request.kernel in CELL_KERNELS else None)
        kernel = kernel or "laplace"
        shape = CellShape(0, kernel, request.cell_width or rules.CELL_WIDTHS[kernel][0])
        weight = problem.targets.encode(self.course.sample).weights.mean()
        C = request.cell_c or penalty_at(position_of(rules.CELL_C / (weight or 1)))
        n_gathered = max(1, round(n_rows / rules.NEIGHBOURHOOD_ROWS))

        def candidate(split: int) -> CellCandidate:
            sizes = sizes_at(split)
            return CellCandidate(input_map, split, replace(shape, n_nodes=sizes.n_nodes))

        if request.cells:
            split = max(1, round(request.cells / n_gathered))
            return CellTrial(replace(candidate(1), split=split), C, _UNTRIED)
        most = n_rows / n_whole / rules.SMALLEST_CELL_ROWS
        splits = [
            s
            for s in (1, 2, 4, 6)
            if s == 1 or (s <= 1.1 * most and sizes_at(s).n_cells > 0.75 * s * n_whole)
        ]
        splits = [s for s in splits if s == 1 or self._is_timely(sizes_at(s))]
        # Where the clock has taken nodes from a cell, it starts with as many times fewer rows.
        thinning = (
            cell_sizes(request, problem.sizing, input_map.dims, n_whole).n_nodes
            / sizes_at(1).n_nodes
        )
        splits = [s for s in splits if 1.5 * s > thinning] or splits[-1:]
        best = CellTrial(candidate(splits[0]), C, _UNTRIED)
        for split in splits[1:]:
            better = self._improved(best, [candidate(split)])
            if better.candidate.split != split:
                return better
            best = better
        return best

    def _best_map(self, best: CellTrial, scaled: MapParameters, n_cells: int) -> CellTrial:
        """`best` has the map `scaled`. The full map is learned for cells of the real size."""
        request, course = self.request, self.course
        maps = [course.unlearned.input_map()] if request.map is None else []
        if request.map == "full" or (request.map is None and self._has_time_for_full_map()):
            cell_rows = min(course.problem.draw.strata.n_rows / n_cells, rules.NEIGHBOURHOOD_ROWS)
            maps.insert(0, course.full(scaled, cell_rows).input_map())
        if request.map == "full":
            return CellTrial(replace(best.candidate, input_map=maps[0]), best.C, _UNTRIED)
        others = [replace(best.candidate, input_map=other) for other in maps]
        return self._improved(best, others, n_due=len(maps) - 1)  # the full map is paid for

    def _best_kernel(self, best: CellTrial) -> CellTrial:
        request, shape = self.request, best.candidate.shape
        is_named = request.cell_kernel or request.kernel in CELL_KERNELS
        others = [
            with_shape(best.candidate, kernel=kernel, width=width)
            for kernel in ([shape.kernel] if is_named else CELL_KERNELS)
            for width in ([request.cell_width] if request.cell_width else rules.CELL_WIDTHS[kernel])
        ]
        return self._improved(best, (other for other in others if other.shape != shape))

    def _best_C(self, best: CellTrial) -> CellTrial:
        if self.request.cell_c or not self._may_try():
            return best
        return self._run(best.candidate, best.C, (-3, -2, -1, 0, 1, 2))

    def _improved(
        self, best: CellTrial, others: Iterable[CellCandidate], n_due: int = 0
    ) -> CellTrial:
        """Another must win by a margin, since the earlier candidates are likelier or smaller.

        The first `n_due` are tried whatever the clock says.
        """
        for number, other in enumerate(others):
            if not (self._may_try() or (self._trials and number < n_due)):
                break
            if best.evaluation is _UNTRIED:
                best = self._run(best.candidate, best.C, (-2, 0, 2))
            trial = self._run(other, best.C, (-2, 0, 2))
            best = trial if trial.loss * rules.CELL_MARGIN < best.loss else best
        return best

    def _is_timely(self, sizes: CellSizes) -> bool:
        plan = plan_cells(sizes, self.course.problem.sizing, is_first_fit=True)
        return plan.seconds <= self._fit_seconds

    def _has_time_for_full_map(self) -> bool:
        course, sizing = self.course, self.course.problem.sizing
        n_steps = course.n_steps - 2 * course.n_scaling_steps
        seconds = n_steps * step_seconds(sizing, course.unlearned.dims) + gather_seconds(sizing)
        return self._clock.allows(seconds / min(course.threads, rules.MAP_BATCHES))

    def _may_try(self) -> bool:
        return bool(self._trials) and not self._clock.has_run_out()

    def _run(self, candidate: CellCandidate, C: float, steps: Iterable[int]) -> CellTrial:
        Cs = [C] if self.request.cell_c else [penalty_at(position_of(C) + step) for step in steps]
        with Team(self.course.threads) as team, progress("Trying cells", None, "trials") as advance:
            return self._trials.run(candidate, Cs, team, advance)
