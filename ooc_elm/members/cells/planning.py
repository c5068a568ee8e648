"""The memory, disk and time that cells take, as a pure function of sizes."""

from __future__ import annotations

from dataclasses import dataclass

from ooc_elm.data.source import SourceInfo
from ooc_elm.hidden.router import SAMPLE_POINTS_A_CELL
from ooc_elm.members.cells.cell import KERNEL_ROWS
from ooc_elm.members.cells.tasks import SAMPLE_ROWS, SAMPLE_VALUES
from ooc_elm.members.problem import MemberPlan
from ooc_elm.passes.buckets import (
    CHUNK_ROWS,
    CHUNK_VALUES,
    SAMPLE_EXCESS,
    routing_footprint,
    row_bytes,
)
from ooc_elm.passes.planner import SLACK_BYTES, plan_pass, thread_bytes
from ooc_elm.passes.sizing import Sizing
from ooc_elm.runtime.clock import FLOPS_A_SECOND

# The sample that places the anchors has at most this many values, and coordinates.
ROUTER_VALUES, _ROUTER_COORDINATES = 1 << 21, 1 << 22
_LEAST_ROUTER_ROWS = 4096
# The cells' records and their rows each stay in memory if they take this share of what is spare.
_RESIDENT_SHARE = 0.4


@dataclass(frozen=True)
class CellSizes:
    """The last two are what tuning holds and takes, in a plan that includes it."""

    n_cells: int
    n_nodes: int
    dims: int
    n_outputs: int
    tuning_bytes: int = 0
    tuning_seconds: float = 0.0

    @property
    def scoring_bytes(self) -> int:
        """One cell's centres and solution, if all outputs occur in it."""
        return self.n_nodes * (4 * self.dims + 8 * self.n_outputs + 8) + 512

    @property
    def cell_bytes(self) -> int:
        """The same with its sums."""
        return self.scoring_bytes + (self.n_nodes + 2) * (4 * self.n_nodes + 8 * self.n_outputs)

    def router_rows(self) -> int:
        wanted = min(SAMPLE_POINTS_A_CELL * self.n_cells, _ROUTER_COORDINATES // self.dims)
        return max(wanted, 4 * self.n_cells, _LEAST_ROUTER_ROWS)

    def thread_bytes(self, info: SourceInfo | None) -> int:
        """A cell's task, with the two results that may wait for each thread."""
        solving = 8 * (self.n_nodes + 2) ** 2 + 5 * self.cell_bytes + thread_bytes(self.n_nodes)
        if info is None:
            return solving
        n_rows = min(info.n_rows, max(sample_rows(info), 2 * CHUNK_ROWS))
        values = min(info.n_items, 2 * CHUNK_VALUES + info.most_items)
        rows = int(2 * SAMPLE_EXCESS * sample_rows(info) * row_bytes(info)) + 48 * values
        points = n_rows * (4 * self.dims + 120) + min(n_rows, 2048) * (16 * self.dims + 512)
        tile = 8 * min(n_rows, KERNEL_ROWS) * (2 * self.n_nodes + 3 * self.n_outputs)
        return solving + rows + points + tile

    def seconds(self, n_rows: int) -> float:
        """On one core: float64 sums, the kernel and the map for each row, and two solves a cell."""
        row = 2.4 * self.n_nodes**2 + self.n_nodes * (5 * self.dims + 100) + 2e5
        return (n_rows * row + self.n_cells * (4 * self.n_nodes**3 + 4e8)) / FLOPS_A_SECOND


@dataclass(frozen=True)
class CellsPlan(MemberPlan):
    """`threads` work on a cell each. `room` is what the rows or the records may take of memory."""

    threads: int
    room: int


def sample_rows(info: SourceInfo) -> int:
    return max(16, min(SAMPLE_ROWS, info.n_rows, SAMPLE_VALUES * info.n_rows // (info.n_items + 1)))


def plan_cells(sizes: CellSizes, sizing: Sizing, is_first_fit: bool) -> CellsPlan:
    """With as many threads as fit. The model is the same whatever the plan."""
    info, frozen = (
        sizing.info,
        16 * sizes.dims * (sizes.n_cells + min(sizing.info.n_features, 8192)),
    )
    drawing = 0
    if is_first_fit:
        scores = 16 * sizing.held_rows() * sizes.n_outputs
        sizing = sizing.holding(sizing.sample_bytes() + scores + sizes.tuning_bytes)
        n_rows = min(info.n_rows, sizes.router_rows())
        drawing = sizing.drawing_bytes() + 2 * sizing.rows_bytes(n_rows, ROUTER_VALUES)
        drawing += n_rows * (8 * sizes.dims + 32)
    budget, footprint = sizing.budget, routing_footprint(info, sizes.dims, sizes.n_cells, frozen)
    routing = plan_pass(info, footprint, budget, sizing.shareable, sizing.cluster)
    base, thread = budget.baseline_bytes + SLACK_BYTES + footprint.held, sizes.thread_bytes(info)
    threads = max(
        1, min(budget.cores, max(2, sizes.n_cells), (budget.total_bytes - base) // thread)
    )
    peak = max(base + drawing, routing.planned_bytes, base + threads * thread)
    room = max(0, int(_RESIDENT_SHARE * (budget.total_bytes - peak)))
    seconds = sizes.seconds(info.n_rows) / (sizing.cluster.n_workers if sizing.cluster else threads)
    seconds += info.n_rows * footprint.flops / FLOPS_A_SECOND / routing.threads
    seconds += sizes.tuning_seconds / min(2, threads)
    resident = [info.n_rows * row_bytes(info), sizes.n_cells * sizes.cell_bytes]
    peak += sum(n_bytes for n_bytes in resident if n_bytes <= room)
    return CellsPlan({"cells": peak}, seconds, routing, threads, room)
