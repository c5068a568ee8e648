"""The pass that adds rows to the sums."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.data.source import RowSource, SourceInfo
from ooc_elm.errors import DataError
from ooc_elm.head.accumulate import Accumulator
from ooc_elm.head.sums import SparseTargets, Sums
from ooc_elm.hidden.layer import CODE_TYPES
from ooc_elm.hidden.projections import dense_limit
from ooc_elm.hidden.rows import FeatureTable
from ooc_elm.objective.targets import Targets
from ooc_elm.passes.job import Job
from ooc_elm.passes.loop import run_pass
from ooc_elm.passes.planner import MIB, Footprint, Plan, thread_bytes
from ooc_elm.passes.tally import MAX_SEEN_BYTES, Tally
from ooc_elm.runtime.buffers import triangle_bytes
from ooc_elm.runtime.team import Team

# The cost of a multiply-add beside that of float32.
_RELATIVE_COST = {"float64": 2, "float32": 1, "int8": 0.25}


class HiddenLayer(Protocol):
    """What the head needs of a frozen layer. Its codes have the type of its `precision`."""

    @property
    def n_hidden(self) -> int: ...
    @property
    def precision(self) -> str: ...
    def prepared(self) -> object: ...
    def codes(self, block: Block, team: Team, out: np.ndarray, /) -> np.ndarray: ...


@dataclass(eq=False)
class MarkedRows:
    """Rows to count by hash during a pass, and with `skip` to leave out of the sums."""

    hashes: FeatureTable
    skip: bool = False


@dataclass(eq=False)
class Totals:
    """What a pass has gathered. `copies` counts each marked row."""

    sums: Sums
    tally: Tally
    copies: np.ndarray


@dataclass(eq=False)
class GramTask:
    layer: HiddenLayer
    targets: Targets
    marked: MarkedRows | None = None
    first_node: int = 0
    into: Totals | None = None
    # Makes what is regressed on the codes from them and the targets, if that is not the targets.
    residuals: Callable[[np.ndarray, SparseTargets], SparseTargets] | None = None

    def new_totals(self) -> Totals:
        n_outputs, n_marked = self.targets.n_outputs, len(self.marked.hashes) if self.marked else 0
        sums = Sums(self.layer.n_hidden, n_outputs)
        return Totals(sums, Tally.empty(n_outputs), np.zeros(n_marked, np.int64))

    def __call__(self, tiles: Iterator[Block], team: Team) -> Totals:
        totals = self.into or self.new_totals()
        accumulator = Accumulator(totals.sums, team, self.first_node)
        buffer = np.empty((0, 0))
        for tile in tiles:
            targets, hashes = self.targets.encode(tile), tile.row_hashes()
            totals.tally.count(tile, hashes, targets.columns, self.targets)
            if self.marked:
                slots = self.marked.hashes.slots(hashes.view(np.int64))
                is_marked = slots >= 0
                np.add.at(totals.copies, slots[is_marked], 1)
                if self.marked.skip and is_marked.any():
                    tile = tile.take(np.flatnonzero(~is_marked))
                    targets = self.targets.encode(tile)
            if len(buffer) < tile.n_rows:  # reused, because fresh pages are slow to touch
                del buffer
                shape = (len(hashes), self.layer.n_hidden)
                buffer = np.empty(shape, CODE_TYPES[self.layer.precision])
            if tile.n_rows:
                codes = self.layer.codes(tile, team, buffer[: tile.n_rows])
                accumulator.add(
                    codes, self.residuals(codes, targets) if self.residuals else targets
                )
                del codes
        accumulator.finish()
        return totals


def accumulate(
    source: RowSource,
    task: GramTask,
    plan: Plan,
    job: Job,
    totals: Totals | None = None,
    start: int = 0,
    after_task: Callable[[Totals, int], None] = lambda totals, n_done: None,
    label: str = "Gram pass",
) -> Totals:
    """Add the rows from `start` to `totals`, or to new ones."""
    whole = totals or task.new_totals()

    def absorb(part: Totals, n_done: int) -> None:
        if part is not whole:
            whole.sums.add(part.sums)
            whole.tally.add(part.tally)
            whole.copies += part.copies
        if not whole.sums.is_finite():
            raise overflow_error(source.info.name)
        after_task(whole, n_done)

    task.layer.prepared()
    with np.errstate(all="ignore"):
        run_pass(
            source,
            replace(task, into=whole) if plan.one_task_at_a_time else task,
            absorb,
            plan,
            job,
            label,
            start,
        )
    return whole


class OverflowingRows(DataError):
    """Values too large for the arithmetic, which a wider precision may hold."""


def overflow_error(name: str) -> DataError:
    return OverflowingRows(
        f"{name}: some values or targets are so large that the hidden nodes or their sums "
        "overflow. Look for outliers, or train with --scale unit or --precision float64."
    )


def encoding_footprint(
    info: SourceInfo, n_hidden: int, precision: str, layer_bytes: int
) -> Footprint:
    """What turning tiles into codes needs."""
    length = info.nnz / info.n_rows
    n_dense = min(info.n_features, 2 * dense_limit(length))
    float_bytes = 8 if precision == "float64" else 4
    return Footprint(
        held=layer_bytes,
        shared=layer_bytes,
        tile_row=n_hidden * np.dtype(CODE_TYPES[precision]).itemsize,
        # The products, a response's temporary or the subsets' products, and the dense features.
        slice_row=float_bytes * (3 * n_hidden + n_dense),
        n_hidden=n_hidden,
        flops=n_hidden * (500 + 4 * length) + 1000 * length + 1e4,
    )


def sums_bytes(n_hidden: int, n_outputs: int) -> int:
    return triangle_bytes(n_hidden + 1, 8) + 8 * n_outputs * (n_hidden + 1) + MAX_SEEN_BYTES


def solving_bytes(n_hidden: int, n_outputs: int, threads: int) -> int:
    """The sums with their factor, and the copies of the coefficients that a solve makes."""
    matrices = (n_hidden + 2) * (n_hidden + 1) * 8 + 5 * 8 * n_outputs * (n_hidden + 1)
    return matrices + 4 * MIB + threads * thread_bytes(n_hidden)


def gram_footprint(
    info: SourceInfo, n_hidden: int, n_outputs: int, precision: str, layer_bytes: int, held: int = 0
) -> Footprint:
    encoding = encoding_footprint(info, n_hidden, precision, layer_bytes)
    sums = sums_bytes(n_hidden, n_outputs)
    partial = 0 if precision == "float64" else triangle_bytes(n_hidden, 4) + 256 * n_hidden
    packed = 4 * (n_hidden + 2) * (n_hidden + 1) + 8 * n_outputs * (n_hidden + 1) + MAX_SEEN_BYTES
    # 8-bit codes are copied to floats where there is no kernel, and for weighted rows.
    copies = 10 * n_hidden if precision == "int8" else 0
    return replace(
        encoding,
        held=encoding.held + held + sums + 4 * MIB,
        in_process=partial,
        in_worker=sums + max(partial, packed),
        result=packed,
        tile_row=encoding.tile_row + copies,
        flops=encoding.flops + n_hidden**2 * _RELATIVE_COST[precision],
    )
