"""Rows at their real density. A random sample is too thin to show what a cell will see."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ooc_elm.data.block import NO_QID, Block, mixed
from ooc_elm.hidden.input_map import InputMap
from ooc_elm.hidden.router import Router, groups
from ooc_elm.members import rules
from ooc_elm.members.maps.learning import fitted_rows
from ooc_elm.members.problem import Problem
from ooc_elm.objective.targets import Targets
from ooc_elm.passes.buckets import Buckets, Routing, bucketed


@dataclass(frozen=True)
class Reserve:
    """The rows that judge the cells' trials, which the map never learns from.

    They are the held-out rows, and as many others as make up `JUDGED_SHARE` of all. Validation
    rows, held-out groups and the latest rows judge alone, since any others would judge too kindly.
    """

    problem: Problem

    @property
    def is_apart(self) -> bool:
        return self.problem.held.scheme == "validation"

    def has(self, rows: Block) -> np.ndarray:
        if self.is_apart:
            return np.zeros(rows.n_rows, bool)
        marked, hashes = self.problem.held.marked, rows.row_hashes()
        share = rules.JUDGED_SHARE
        is_held = np.zeros(rows.n_rows, bool)
        if marked and marked.skip:
            is_held = marked.hashes.slots(hashes.view(np.int64)) >= 0
            share = max(0, share - len(marked.hashes) / self.problem.source.info.n_rows)
        return is_held | (mixed(~hashes) < share * 2.0**64)

    def others(self, rows: Block) -> Block:
        return rows.take(np.flatnonzero(~self.has(rows)))


def as_batch(rows: Block, problem: Problem, rng: np.random.Generator) -> Block:
    """In the order in which a step of the map takes them: centres, other fitted rows, judges.

    The judges are split off as the held-out rows are, or the map would learn to tell which group or
    day a row is from. For `--holdout last`, `rows` come in order of time. Rare rows become centres.
    """
    split, order = problem.held.split, rng.permutation(rows.n_rows)
    if split == "last":
        order = np.arange(rows.n_rows)
    elif split == "groups" and rows.qid is not None:
        names = np.where(rows.qid == NO_QID, rng.integers(2**63, size=rows.n_rows), rows.qid)
        hashes = mixed(names.astype(np.uint64) ^ rng.integers(2**64, dtype=np.uint64))
        order = order[np.argsort(hashes[order], kind="stable")]
    fitted, judges = np.split(order, [fitted_rows(rows.n_rows)])
    return rows.take(np.r_[fitted[problem.draw.strata.order(rows.take(fitted), rng)], judges])


@dataclass(eq=False)
class Neighbourhoods:
    """Some cells of a provisional router, those with more rows and livelier targets first."""

    buckets: Buckets
    cells: np.ndarray
    odds: np.ndarray
    reserve: Reserve
    batch_rows: int
    input_map: InputMap
    router: Router

    def batch(self, rng: np.random.Generator) -> Block:
        cell = rng.choice(self.cells, p=self.odds / self.odds.sum())
        problem = self.reserve.problem
        rows = self.buckets.subset(cell, self.batch_rows, rng, problem.draw.strata)
        return as_batch(self.reserve.others(rows), problem, rng)

    def split(self, cell: int, n_rows: int, rng: np.random.Generator) -> tuple[Block, Block]:
        """Of up to `n_rows` of a cell, those that a trial fits; and the rows that judge it."""
        problem, rows = self.reserve.problem, self.buckets.sample(cell, n_rows, rng)
        if self.reserve.is_apart:
            here = rng.permutation(np.flatnonzero(self._homes == cell))
            judges = problem.held.block.take(here[: 1 + int(rules.JUDGED_SHARE * rows.n_rows)])
        else:
            judges = rows.take(np.flatnonzero(self.reserve.has(rows)))
        rows, strata = self.reserve.others(rows), problem.draw.strata
        # Centres are drawn from the first rows.
        return rows.take(strata.order(rows, rng)) if len(strata.rare_keys) else rows, judges

    @cached_property
    def _homes(self) -> np.ndarray:
        return self.router.cells(self.input_map.points(self.reserve.problem.held.block))


@contextmanager
def neighbourhoods(
    problem: Problem,
    input_map: InputMap,
    sample: Block,
    cell_rows: float,
    batch_rows: int,
    room: int,
    rng: np.random.Generator,
) -> Iterator[Neighbourhoods]:
    """One pass gathers cells of about `cell_rows` rows. Where so many cannot be placed, larger
    ones are thinned to that size.
    """
    n_rows, points = problem.draw.strata.n_rows, input_map.points(sample)
    most = max(1, sample.n_rows // rules.SAMPLE_ROWS_A_NEIGHBOURHOOD)
    router = Router.fit(points, int(np.clip(round(n_rows / cell_rows), 1, most)))
    sizes, odds = np.zeros((2, router.n_cells))
    for cell, rows in groups(router.cells(points)):
        sizes[cell] = len(rows) / sample.n_rows
        odds[cell] = sizes[cell] * _spread(sample.take(rows), problem.targets)
    del points
    odds += 0.05 * odds.mean() + 1e-300
    order = np.argsort(np.log(rng.exponential(size=len(odds))) - np.log(odds))
    chosen = order[: max(1, int(rules.GATHERED_ROWS / cell_rows))]
    share = min(1.0, 1.5 * cell_rows * router.n_cells / n_rows)
    routing = Routing(input_map, router, np.isin(np.arange(router.n_cells), chosen), share)
    kept = min(1.0, 1.3 * share * sizes[chosen].sum())
    with bucketed(problem.source, routing, problem.job, room, kept) as buckets:
        chosen = chosen[buckets.sizes[chosen] > 0] if buckets.sizes.any() else chosen
        reserve = Reserve(problem)
        yield Neighbourhoods(buckets, chosen, odds[chosen], reserve, batch_rows, input_map, router)


def _spread(rows: Block, targets: Targets) -> float:
    """How much the rows' targets differ, in a way that one wild target cannot dominate."""
    encoded = targets.encode(rows)
    if targets.is_regression:
        low, high = np.quantile(encoded.dense()[:, : targets.n_scores], [0.05, 0.95], axis=0)
        return float(np.linalg.norm(high - low))
    shares = np.bincount(encoded.columns + 1)[1:] / rows.n_rows
    return float(shares @ (1 - shares)) ** 0.5
