"""The linear member's memory and time: pure functions of the sizes and the budget."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ooc_elm.data.source import SourceInfo
from ooc_elm.members.linear._panels import WIDE_PANEL
from ooc_elm.members.linear.batches import LABEL_BYTES, ROW_BYTES, VALUE_BYTES
from ooc_elm.members.linear.descent import DESCENT_VECTORS
from ooc_elm.objective.targets import Targets
from ooc_elm.passes.planner import MIB, Footprint, Plan, plan_pass
from ooc_elm.runtime.machine import Budget

BATCH_BYTES = MIB
# With fewer outputs than this, a panel for each is about as fast, and has float64.
_WIDE_OUTPUTS = 5
# A feature's index, its cells in the table of slots, and its moments.
_FEATURE_BYTES = 40
# The other members need room too, and an update holds the old weights beside the new.
_WEIGHT_SHARE = 1 / 3
_SWEEP_VECTORS = 3
# Seconds on one core of about 1e11 float32 operations a second.
_READ_VALUE, _READ_ROW = 14e-9, 150e-9
_SWEEP_VALUE = {1: 2.5e-9, WIDE_PANEL: 5e-9}
_SWEEP_ROW = {1: 25e-9, WIDE_PANEL: 40e-9}
_STEP_BYTE = 4e-9
# A thread is worth its own copy of the gradient from this many seconds of sweeping.
_SHARD_SECONDS = 2e-3
# A hundred megabytes are spent only to save a second.
_BYTE_SECONDS = 1e-8


@dataclass(frozen=True)
class Shape:
    """The sizes of a fit. `n_centred` features fill every row."""

    info: SourceInfo
    n_features: int
    n_outputs: int
    n_fitted: int
    n_centred: int = 0
    is_update: bool = False

    @classmethod
    def of(
        cls,
        info: SourceInfo,
        targets: Targets,
        n_features: int,
        n_centred: int = 0,
        is_update: bool = False,
    ) -> Shape:
        is_binary = targets.task == "classification" and targets.n_outputs == 2
        n_fitted = targets.n_outputs - is_binary
        return cls(info, n_features, targets.n_outputs, n_fitted, n_centred, is_update)

    @property
    def dtype(self) -> np.dtype:
        """That of the model's weights."""
        return np.dtype(np.float32 if self.n_fitted >= _WIDE_OUTPUTS else np.float64)

    @property
    def weight_bytes(self) -> int:
        return (self.n_features + 1) * self.n_outputs * self.dtype.itemsize

    @property
    def n_values(self) -> int:
        # A centred feature was in about half of the rows, or more.
        return self.info.nnz + self.n_centred * self.info.n_rows * 3 // 5

    @property
    def batch_bytes(self) -> int:
        """All the rows, prepared."""
        labels, n_rows = self.info.labels, self.info.n_rows
        n_labels = n_rows if labels.counts is None else max(n_rows, int(labels.counts.sum()))
        return VALUE_BYTES * self.n_values + LABEL_BYTES * n_labels + ROW_BYTES * n_rows


@dataclass(frozen=True)
class LinearPlan:
    """`at_once` panels of `width` outputs are fitted together, each on `n_shards` threads.

    With `keeps_rows` the prepared rows stay in memory; otherwise every sweep reads them again.
    """

    shape: Shape
    width: int
    at_once: int
    n_shards: int
    keeps_rows: bool
    reading: Plan

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float64 if self.width == 1 else np.float32)

    @property
    def n_panels(self) -> int:
        return -(-self.shape.n_fitted // self.width)

    @property
    def planned_bytes(self) -> int:
        return self.reading.planned_bytes

    def seconds(self, passes: int) -> float:
        """About how long the rows take to count, prepare and sweep `passes` times."""
        shape, threads = self.shape, self.reading.threads
        rounds = -(-self.n_panels // self.at_once)
        reads = 2 if self.keeps_rows else 1 + rounds * passes / threads
        steps = self.n_panels * vector_bytes(shape, self.width) * _STEP_BYTE
        sweeps = self.n_panels * sweep_seconds(shape, self.width)
        each = sweeps / min(threads, self.at_once * self.n_shards)
        return reads * read_seconds(shape) + passes * (each + steps / min(threads, self.at_once))


def vector_bytes(shape: Shape, width: int) -> int:
    return (shape.n_features + 1) * (8 if width == 1 else 4 * width)


def read_seconds(shape: Shape) -> float:
    return _READ_VALUE * shape.n_values + _READ_ROW * shape.info.n_rows


def sweep_seconds(shape: Shape, width: int) -> float:
    """For one panel."""
    return _SWEEP_VALUE[width] * shape.n_values + _SWEEP_ROW[width] * shape.info.n_rows


def pass_seconds(shape: Shape) -> float:
    """The processor time of one pass over prepared rows. It does not depend on the budget."""
    width = _widths(shape)[0]
    panel = sweep_seconds(shape, width) + vector_bytes(shape, width) * _STEP_BYTE
    return panel * -(-shape.n_fitted // width)


def plan_linear(shape: Shape, budget: Budget) -> LinearPlan:
    """The fastest plan that fits the budget and wastes no memory, or else the smallest."""
    plans = list(_plans(shape, budget))
    fitting = [plan for plan in plans if plan.planned_bytes <= budget.total_bytes]
    if not fitting:
        return min(plans, key=lambda plan: plan.planned_bytes)
    # The width sets the rounding, so it changes only if it must.
    return min(fitting, key=lambda p: (-p.width, p.seconds(20) + _BYTE_SECONDS * p.planned_bytes))


def feature_limit(shape: Shape, budget: Budget) -> int:
    """The most features, up to the shape's, with which a fit stays inside the budget."""

    def fits(n_features: int) -> bool:
        some = replace(shape, n_features=n_features)
        if some.weight_bytes > _WEIGHT_SHARE * budget.total_bytes:
            return False
        return _plan(some, replace(budget, cores=1), 1, 1, 1).planned_bytes <= budget.total_bytes

    low, high = 0, shape.n_features
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if fits(middle) else (low, middle - 1)
    return low


def _widths(shape: Shape) -> list[int]:
    return [WIDE_PANEL, 1] if shape.dtype == np.float32 else [1]


def _halvings(count: int) -> list[int]:
    return sorted({-(-count // 2**k) for k in range(count.bit_length() + 1)}, reverse=True)


def _plans(shape: Shape, budget: Budget) -> Iterator[LinearPlan]:
    for width in _widths(shape):
        n_panels = -(-shape.n_fitted // width)
        worthwhile = max(1, int(sweep_seconds(shape, width) / _SHARD_SECONDS))
        for cores in _halvings(budget.cores):
            n_shards, some = (
                min(worthwhile, max(1, cores // n_panels)),
                replace(budget, cores=cores),
            )
            yield _plan(shape, some, width, min(n_panels, cores), n_shards, keeps_rows=True)
            yield _plan(shape, some, width, 1, min(worthwhile, cores), keeps_rows=True)
            for at_once in _halvings(n_panels):
                yield _plan(shape, some, width, at_once, min(worthwhile, max(1, cores // at_once)))


def _plan(
    shape: Shape, budget: Budget, width: int, at_once: int, n_shards: int, keeps_rows: bool = False
) -> LinearPlan:
    info, vector = shape.info, vector_bytes(shape, width)
    # A new curvature is made while the last one lives, and an update works in two more.
    vectors = DESCENT_VECTORS + 2 + 2 * shape.is_update
    held = shape.weight_bytes + _FEATURE_BYTES * (1 + shape.is_update) * shape.n_features
    held += at_once * vectors * vector
    sweeps = at_once * n_shards * _SWEEP_VECTORS * vector
    if keeps_rows:
        held += shape.batch_bytes + 3 * min(BATCH_BYTES, shape.batch_bytes)
    else:
        held += at_once * _SWEEP_VECTORS * vector
    length = shape.n_values / info.n_rows
    footprint = Footprint(
        held=held,
        in_process=sweeps,
        in_worker=sweeps,
        result=at_once * _SWEEP_VECTORS * vector,
        tile_row=int(100 + 24 * length),
        slice_row=24 * shape.n_centred,
        flops=1e11 * read_seconds(shape) / info.n_rows * (not keeps_rows) + 1,
    )
    reading = plan_pass(info, footprint, budget)
    return LinearPlan(shape, width, at_once, n_shards, keeps_rows, reading)
