"""Trying the cells' settings on a few neighbourhoods, with the real cells' own arithmetic."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.hidden.input_map import InputMap
from ooc_elm.hidden.router import Router, groups
from ooc_elm.hidden.rows import FeatureTable
from ooc_elm.members import race, rules
from ooc_elm.members.cells.cell import CellShape, CellSums, Centres
from ooc_elm.members.cells.planning import sample_rows
from ooc_elm.members.maps.neighbourhoods import Neighbourhoods
from ooc_elm.members.problem import Problem, TrialLog
from ooc_elm.objective.criterion import Criterion, Evaluation
from ooc_elm.passes.buckets import n_items
from ooc_elm.runtime.progress import Advance
from ooc_elm.runtime.team import Team

_CHUNK_ROWS = 4096


@dataclass(frozen=True)
class CellCandidate:
    """Each neighbourhood is cut into `split` cells."""

    input_map: InputMap
    split: int
    shape: CellShape


@dataclass(frozen=True)
class CellTrial:
    candidate: CellCandidate
    C: float
    evaluation: Evaluation
    scores: np.ndarray | None = None

    @property
    def loss(self) -> float:
        return self.evaluation.loss


class CellTrials:
    """Holds some whole neighbourhoods, each as the rows to fit and the rows that judge the fit."""

    def __init__(
        self, problem: Problem, near: Neighbourhoods, metric: str, seed: int, log: TrialLog
    ) -> None:
        info, rng = problem.source.info, np.random.default_rng(seed)
        self._problem, self._seed, self._log = problem, seed, log
        self._parts: list[tuple[Block, Block]] = []
        affordable = rules.MAP_SAMPLE_VALUES * info.n_rows // (info.n_items + 1)
        n_left = min(affordable, int(np.clip(rules.TRIAL_SHARE * info.n_rows, *rules.TRIAL_ROWS)))
        n_judged_left = max(1, rules.TRIAL_SCORES // problem.targets.n_outputs)
        n_items_left = near.buckets.sample_items(n_left)
        for cell in near.cells:
            rows, judged = near.split(cell, min(n_left, 2 * rules.NEIGHBOURHOOD_ROWS), rng)
            judged = judged.take(np.arange(min(judged.n_rows, n_judged_left)))
            if judged.n_rows and rows.n_rows:
                self._parts.append((rows, judged))
                n_left -= rows.n_rows + judged.n_rows
                n_judged_left -= judged.n_rows
                n_items_left -= n_items(rows) + n_items(judged)
            if n_left < rules.NEIGHBOURHOOD_ROWS // 2 or not n_judged_left or n_items_left <= 0:
                break
        if self._parts:
            judged = Block.concatenate(rows for _, rows in self._parts)
            self.criterion = Criterion.of(metric, problem.targets, judged)
            held = FeatureTable(problem.held.block.row_hashes().view(np.int64))
            self._held = held.slots(judged.row_hashes().view(np.int64))
            # A handful of rare rows would choose at random, and none would choose a constant.
            by_class = self.criterion.truth.sum(axis=0)
            n_lesser = by_class.sum() - by_class.max()
            if problem.targets.task == "classification" and n_lesser < rules.FEWEST_JUDGING_ROWS:
                self._parts = []

    def __bool__(self) -> bool:
        return bool(self._parts)

    def may_earn(self, trial: CellTrial, n_bytes: int, is_rough: bool) -> bool:
        """Beside the earlier members, on those of the judged rows that are held out."""
        if trial.scores is None:
            return True
        rows, firsts = np.unique(self._held, return_index=True)
        scores = trial.scores[firsts[rows >= 0]]
        return race.may_earn(self._problem, rows[rows >= 0], scores, n_bytes, is_rough)

    def run(
        self, candidate: CellCandidate, Cs: Sequence[float], team: Team, advance: Advance
    ) -> CellTrial:
        """The candidate at the best of `Cs`, which rise."""
        parts = team.map(lambda part: self._scores(candidate, Cs, *part), self._parts)
        scores = np.concatenate(parts, axis=1)
        trials = [
            CellTrial(candidate, C, self.criterion(s), s) for C, s in zip(Cs, scores, strict=True)
        ]
        # Of near-ties the smallest C is kept, which is the safest for rows far from the centres.
        enough = rules.CELL_C_TIE * min(trial.loss for trial in trials)
        best = next((trial for trial in trials if trial.loss <= enough), trials[0])
        shape = candidate.shape
        line = {"method": "cells", "map": candidate.input_map.kind, "kernel": shape.kernel}
        sizes = {
            "n_rows": sum(rows.n_rows for rows, _ in self._parts),
            "n_cells": candidate.split * len(self._parts),
            "n_hidden": shape.n_nodes,
        }
        self._log.append(
            line | sizes | {"width": shape.width, "C": best.C, "score": best.evaluation.value}
        )
        advance(1)
        return best

    def _scores(
        self, candidate: CellCandidate, Cs: Sequence[float], rows: Block, judged: Block
    ) -> np.ndarray:
        targets, input_map = self._problem.targets, candidate.input_map
        out = np.zeros((len(Cs), judged.n_rows, targets.n_outputs))
        points, judged_points = input_map.points(rows), input_map.points(judged)
        router, rng = Router.fit(points, candidate.split), np.random.default_rng(self._seed)
        judged_by_cell, n_drawn = (
            dict(groups(router.cells(judged_points))),
            sample_rows(self._problem.source.info),
        )
        for cell, numbers in groups(router.cells(points)):
            if (asked := judged_by_cell.get(cell)) is None:
                continue
            anchor, drawn = router.anchors[cell], rows.take(numbers[:n_drawn])
            known = (
                points[numbers[:n_drawn]] - anchor,
                drawn.feature_hashes(),
                targets.encode(drawn),
            )
            centres = Centres.draw(*known, candidate.shape, not targets.is_regression, rng)
            sums = CellSums.empty(len(centres))
            for start in range(0, len(numbers), _CHUNK_ROWS):
                chunk = numbers[start : start + _CHUNK_ROWS]
                sums.add_rows(centres, points[chunk] - anchor, targets.encode(rows.take(chunk)))
            for scores, C in zip(out, Cs, strict=True):
                answers = sums.solve(C).scores(centres, judged_points[asked] - anchor)
                scores[np.ix_(asked, sums.ids)] = answers
        return out


def with_shape(candidate: CellCandidate, **changes: object) -> CellCandidate:
    return replace(candidate, shape=replace(candidate.shape, **changes))  # type: ignore[arg-type]
