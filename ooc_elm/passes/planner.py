"""The memory planner: a pure function from sizes, budget and cores to the shape of a pass."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ooc_elm.data.source import SourceInfo
from ooc_elm.hidden.layer import slice_rows
from ooc_elm.hidden.rows import SLICE_VALUES
from ooc_elm.runtime.clock import FLOPS_A_SECOND
from ooc_elm.runtime.executors import Cluster
from ooc_elm.runtime.machine import SLACK_BYTES, Budget
from ooc_elm.runtime.team import MAX_THREADS

MIB = 1 << 20
# Measured on Linux with CPython 3.10 to 3.14, with a margin.
WORKER_BYTES = 64 * MIB
POOL_BYTES = 48 * MIB  # loky's two resource trackers

# Work is counted in float32 operations, of which a core does about 1e11 a second.
WORKER_FLOPS = 2e12  # below this, starting workers costs more than it gains
TASK_FLOPS = 3e11
_THREAD_TASK_FLOPS = 1e10
_MOST_THREAD_TASKS = 8  # more threads than this would queue for the interpreter
# Merging a byte of a result costs the parent about 150 operations; allow a tenth of its time.
_FLOPS_PER_RESULT_BYTE = 1500
_TASK_RESULT_BYTES = 4 * MIB


@dataclass(frozen=True)
class Footprint:
    """What a task needs, in bytes.

    Attributes
    ----------
    held
        In the parent throughout.
    shared
        The task's own arrays, mapped once for all local workers.
    in_process, in_worker
        The state of one running task, its result included.
    result, result_row
        A task's result, and what each row adds to it.
    tile_row, slice_row
        For each row of a process's tile, and of a thread's slice.
    thread
        For each thread, whatever its rows.
    tile_rows
        The length of tile that the task runs fastest on, if that is above the usual.
    n_hidden
        The width of the matrices given to BLAS.
    flops
        The work of one row.
    """

    held: int = 0
    shared: int = 0
    in_process: int = 0
    in_worker: int = 0
    result: int = 0
    result_row: int = 0
    tile_row: int = 0
    slice_row: int = 0
    thread: int = 0
    tile_rows: int = 0
    n_hidden: int = 1
    flops: float = 1e3


@dataclass(frozen=True)
class Plan:
    """`processes` share the rows in tasks; without `remote`, the caller's process is the one.

    Its `threads` work on one task together, or with `task_per_thread` each on its own, which
    takes more memory and no waiting.
    """

    processes: int
    threads: int
    tile_rows: int
    remote: bool = False
    task_per_thread: bool = False
    tile_values: int = 0
    task_rows: int = 0
    planned_bytes: int = 0

    @property
    def one_task_at_a_time(self) -> bool:
        return not (self.remote or self.task_per_thread)


def pass_seconds(flops: float, plan: Plan) -> float:
    return flops / FLOPS_A_SECOND / (plan.processes * plan.threads)


def thread_bytes(n_hidden: int) -> int:
    """A thread's stack, heap and the BLAS packing buffers that it touches."""
    return 2 * MIB + 3072 * min(n_hidden, 16384)


def plan_pass(
    info: SourceInfo,
    footprint: Footprint,
    budget: Budget,
    shareable: bool = False,
    cluster: Cluster | None = None,
) -> Plan:
    """The fastest plan that fits the budget, or else the smallest; see `Job.require`."""
    for shape in _shapes(info, footprint, budget, shareable, cluster):
        n_tasks, threads = (
            (shape.threads, 1) if shape.task_per_thread else (shape.processes, shape.threads)
        )
        tile_rows = shape.tile_rows
        tile_values = min(
            tile_rows * max(256, int(1.1 * info.n_items / info.n_rows)), tile_rows << 11
        )
        task_rows = _task_rows(info, footprint, n_tasks, threads, tile_rows)
        results = footprint.result_row * task_rows
        working = _working_bytes(info, footprint, threads, tile_rows, tile_values) + 2 * results
        planned = budget.baseline_bytes + SLACK_BYTES + footprint.held
        if shape.one_task_at_a_time:
            planned += footprint.in_process + working
        elif shape.task_per_thread:
            planned += n_tasks * (footprint.in_worker + working)
        else:
            planned += footprint.result + 2 * results
            worker = WORKER_BYTES + footprint.in_worker + working
            if cluster:
                planned = max(planned, footprint.shared + worker)
            else:
                planned += POOL_BYTES + footprint.shared + n_tasks * worker
        plan = replace(shape, tile_values=tile_values, task_rows=task_rows, planned_bytes=planned)
        if planned <= budget.total_bytes:
            break
    return plan


def _shapes(
    info: SourceInfo, footprint: Footprint, budget: Budget, shareable: bool, cluster: Cluster | None
) -> Iterator[Plan]:
    """Ways to arrange the cores, from the fastest to the smallest."""
    remote = bool(cluster and shareable)
    cores = cluster.threads if cluster and remote else budget.cores
    flops = info.n_rows * footprint.flops
    # How many results could be merged before that becomes a burden.
    n_results = flops / max(1, cores * footprint.result * _FLOPS_PER_RESULT_BYTE)

    def full_tile(threads: int) -> int:
        usual = max(2, threads) * slice_rows(info.n_rows, footprint.n_hidden, 1)
        return max(usual, footprint.tile_rows)

    if shareable and not remote and budget.may_start_workers and flops >= WORKER_FLOPS:
        most = min(cores, max(2, int(n_results)))
        counts = [n for n in range(most, 1, -1) if n * min(cores // n, MAX_THREADS) >= 0.9 * cores]
        yield from (Plan(n, cores // n, full_tile(cores // n), remote=True) for n in counts)
        if cores > MAX_THREADS:  # one process would leave cores idle, so smaller tiles are better
            for thread_rows in (128, 64, 32):
                for n in counts:
                    yield Plan(n, cores // n, thread_rows * (cores // n), remote=True)
    long_enough = flops >= _THREAD_TASK_FLOPS and n_results >= 2 * cores
    if not remote and 1 < cores <= _MOST_THREAD_TASKS and long_enough:
        yield Plan(1, cores, full_tile(1), task_per_thread=True)
    processes = cluster.n_workers if cluster and remote else 1
    threads = min(cores, MAX_THREADS)
    while threads:
        halves = [n for k in range(1, 6) if (n := footprint.tile_rows >> k) > 256 * threads]
        for tile_rows in (full_tile(threads), *halves, 256 * threads, 128 * threads):
            yield Plan(processes, threads, tile_rows, remote)
        threads //= 2


def _task_rows(
    info: SourceInfo, footprint: Footprint, processes: int, threads: int, tile_rows: int
) -> int:
    """Long enough to make merging cheap, and as many for each process."""
    cores = processes * threads
    flops = max(TASK_FLOPS * threads, max(8, cores) * footprint.result * _FLOPS_PER_RESULT_BYTE)
    rows = flops / footprint.flops
    if footprint.result_row:
        rows = min(rows, max(tile_rows, _TASK_RESULT_BYTES // footprint.result_row))
    rounds = math.ceil(info.n_rows / (rows * processes))
    return math.ceil(info.n_rows / (rounds * processes))


def _working_bytes(
    info: SourceInfo, footprint: Footprint, threads: int, tile_rows: int, tile_values: int
) -> int:
    def items(n_rows: int, longest: int, limit: int) -> int:
        return min(n_rows * longest, limit + longest)

    tile_rows = min(tile_rows, info.n_rows)
    rows = slice_rows(tile_rows, footprint.n_hidden, threads)
    thread = rows * footprint.slice_row + 40 * items(rows, info.longest_row, SLICE_VALUES)
    # A tile's rows are held as they were read, joined, and without the held-out ones.
    tile = tile_rows * (footprint.tile_row + 200) + 30 * items(
        tile_rows, info.most_items, tile_values
    )
    # Each label of a set also becomes a column, a target and a weight.
    tile += 40 * items(tile_rows, info.largest_set, tile_values)
    return (
        info.read_bytes
        + tile
        + threads * (thread + footprint.thread + thread_bytes(footprint.n_hidden))
    )
