"""The pass that only counts rows: their number, hashes, classes and features."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

from ooc_elm.data.block import Block
from ooc_elm.data.source import BLOCK_ROWS, RowSource
from ooc_elm.objective.targets import Targets
from ooc_elm.passes.job import Job
from ooc_elm.passes.loop import run_pass
from ooc_elm.passes.planner import Footprint
from ooc_elm.passes.tally import MAX_SEEN_BYTES, Tally
from ooc_elm.runtime.team import Team


def count_rows(source: RowSource, targets: Targets, job: Job) -> Tally:
    if source.info.n_rows <= BLOCK_ROWS // 64:  # a plan would cost more than the count
        return _count(targets, source.blocks(owned=True), Team())
    whole, size = Tally.empty(targets.n_outputs), MAX_SEEN_BYTES + 16 * targets.n_outputs
    footprint = Footprint(held=size, in_process=size, in_worker=size, result=size)
    plan = job.plan(source, footprint, "Counting the rows")
    run_pass(
        source, partial(_count, targets), lambda part, _: whole.add(part), plan, job, "Counting"
    )
    return whole


def _count(targets: Targets, tiles: Iterable[Block], team: Team) -> Tally:
    tally = Tally.empty(targets.n_outputs)
    for tile in tiles:
        tally.count(tile, tile.row_hashes(), targets.encode(tile).columns, targets)
    return tally
