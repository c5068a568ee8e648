"""Passes over the raw features, for the whole SVD."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.data.source import RowSource, SourceInfo
from ooc_elm.errors import BudgetError
from ooc_elm.hidden import _sparse
from ooc_elm.hidden.rows import FeatureTable, Rows, count_distinct, slices
from ooc_elm.hidden.scaling import Scaler
from ooc_elm.passes.job import Job
from ooc_elm.passes.loop import run_pass
from ooc_elm.passes.planner import MIB, Footprint, Plan
from ooc_elm.runtime.team import Team

_PENDING_VALUES = 1 << 19


def _too_many(limit: int) -> BudgetError:
    return BudgetError(f"the rows use more than the {limit:,} features that fit in --mem")


def _features_in(limit: int, tiles: Iterator[Block], team: Team) -> np.ndarray:
    found, pending = np.zeros(0, np.int64), []
    for tile in tiles:
        pending.append(tile.indices)
        if sum(map(len, pending)) > max(_PENDING_VALUES, len(found)):
            found, pending = count_distinct(np.concatenate([found, *pending]))[0], []
            if len(found) > limit:
                raise _too_many(limit)
    return count_distinct(np.concatenate([found, *pending]))[0]


def used_features(source: RowSource, limit: int, job: Job, held_bytes: int) -> np.ndarray:
    """The sorted indices that occur in the rows; `BudgetError` if there are more than `limit`."""
    found = np.zeros(0, np.int64)

    def absorb(part: np.ndarray, n_done: int) -> None:
        nonlocal found
        found = count_distinct(np.r_[found, part])[0]
        if len(found) > limit:
            raise _too_many(limit)

    info = source.info
    most = min(limit, info.n_features)
    working = 72 * most + 20 * MIB
    footprint = Footprint(
        held=held_bytes + 8 * most,
        in_process=working,
        in_worker=working,
        result=working,
        flops=1000 * info.nnz / info.n_rows + 1000,
    )
    plan = job.plan(source, footprint, "Listing the features")
    run_pass(source, partial(_features_in, limit), absorb, plan, job, "Listing features")
    return found


@dataclass(eq=False)
class NormalTask:
    """Computes A'A @ vectors for A = [X, 1]."""

    scaling: Scaler
    features: FeatureTable
    vectors: np.ndarray

    def __call__(self, tiles: Iterator[Block], team: Team) -> np.ndarray:
        out = np.zeros_like(self.vectors)
        for tile in tiles:
            self._add_tile(tile, team, out)
        return out

    def _add_tile(self, tile: Block, team: Team, out: np.ndarray) -> None:
        products = np.tile(self.vectors[-1], (tile.n_rows, 1))

        def forward(bounds: tuple[int, int]) -> tuple[np.ndarray, ...]:
            rows, part = self.scaling.apply(Rows.of(tile, *bounds)), products[slice(*bounds)]
            sparse = rows.indptr, self.features.slots(rows.indices), rows.values
            _sparse.add_weight_rows(*sparse, self.vectors[:-1], part)
            return *sparse, part

        def backward(share: int) -> None:
            for indptr, slots, values, part in parts:
                _sparse.add_transposed(indptr, slots, values, part, out[:-1], share, team.size)

        parts = team.map(forward, slices(tile, -(-tile.n_rows // team.size)))
        team.map(backward, range(team.size))
        out[-1] += products.sum(axis=0)


def normal_footprint(info: SourceInfo, n_features: int, width: int, held_bytes: int) -> Footprint:
    """`held_bytes` must cover the task's vectors."""
    matrix, length = 8 * (n_features + 1) * width, info.nnz / info.n_rows
    return Footprint(
        held=held_bytes + 32 * n_features + matrix,
        shared=matrix + 32 * n_features,
        in_process=matrix,
        in_worker=matrix,
        result=matrix,
        tile_row=int(24 * width + 30 * length),
        n_hidden=max(width, 256),
        flops=(length + 1) * (2000 + 100 * width),
    )


def normal_product(
    source: RowSource, task: NormalTask, plan: Plan, job: Job, label: str
) -> np.ndarray:
    totals: list[np.ndarray] = []

    def absorb(part: np.ndarray, n_done: int) -> None:
        if totals:
            totals[0] += part
        else:
            totals.append(part if part.flags.writeable else part.copy())

    run_pass(source, task, absorb, plan, job, label)
    return totals[0]
