"""The network's shape, length and memory, from the sizes of the data alone."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from ooc_elm.data.source import SourceInfo
from ooc_elm.hidden.rows import SLICE_VALUES
from ooc_elm.members.network import _network
from ooc_elm.members.network.examples import PIECES_A_RUN, PIECES_A_WINDOW
from ooc_elm.members.network.vocabulary import ALL_KNOTS
from ooc_elm.members.problem import MemberPlan, Workload
from ooc_elm.passes.draws import LEAVE_ONE_OUT_ROWS
from ooc_elm.passes.feature_counts import KEPT_BYTES
from ooc_elm.passes.gram import gram_footprint
from ooc_elm.passes.planner import MIB, Footprint, Plan, plan_pass, thread_bytes
from ooc_elm.runtime.clock import FLOPS_A_SECOND
from ooc_elm.runtime.machine import SLACK_BYTES

_WIDTH, _WIDTH_FOR_MILLIONS, _WIDTH_FOR_TARGETS, _DEPTH = 64, 96, 128, 3
# A batch has about the square root of the rows, within these bounds.
_BATCH_ROWS = (128, 1024)
# The rows that auto may learn grow with this power of the file's, from so many for so many.
_EFFORT_POWER, _EFFORT_ROWS, _AT_ROWS, _FEWEST_PASSES = 0.5, 10e6, 400_000, 2
# Files of so many rows gain little from more passes than these.
_MOST_PASSES = ((20_000, 60_000, 200_000), (100, 40, 16))
# Rows with more values than this cost more, and get as many times fewer passes.
_ROW_VALUES = 25
# Small data is learned several times over, in folds.
_PASSES_OF_A_FOLD = 35
# Data whose groups or latest rows are held out is learned twice.
_SHARE_OF_TWO_FITS = 0.45
# A few rows still need some hundred steps.
_FEWEST_ROWS = 100_000
# The tokens' share of the whole budget. What is free varies between runs, and the model must not.
_TOKEN_SHARE, _MOST_TOKEN_BYTES, _MOST_WIDE_BYTES = 0.36, 2048 * MIB, 32 * MIB
# A token's key, place in the table, scale, count, group and history. Its embedding is kept twice,
# and three times if it is whole.
_TOKEN_BYTES, _FLOAT_BYTES, _WIDE_FLOAT_BYTES, _NARROWEST = 46, 8, 12, 2
_RUN_ROWS, _RUN_VALUES = 16_384, 1 << 18
TOKENS_A_VALUE = 3


@dataclass(frozen=True)
class NetworkSizes:
    """`token_bytes` bounds the embeddings, and `run_values` the rows that are shuffled at once."""

    width: int
    depth: int
    batch_rows: int
    passes: float
    most_tokens: int
    token_bytes: int
    run_values: int

    @property
    def run_plan(self) -> Plan:
        return Plan(1, 1, self.run_values * _RUN_ROWS // _RUN_VALUES, tile_values=self.run_values)

    def widths(self, n_tokens: int) -> tuple[int, int]:
        """How many of so many tokens get a whole embedding, and the width of the others'."""
        room, whole = self.token_bytes - _TOKEN_BYTES * n_tokens, _WIDE_FLOAT_BYTES * self.width
        most_wide = _MOST_WIDE_BYTES // (4 * self.width)
        if n_tokens <= min(most_wide, room // whole):
            return n_tokens, _NARROWEST
        fitting = (n for n in (16, 8, 4) if _FLOAT_BYTES * n * n_tokens <= 0.9 * room)
        narrow = next(fitting, _NARROWEST)
        left = (room - _FLOAT_BYTES * narrow * n_tokens) // whole
        return int(np.clip(left, 0, min(n_tokens, most_wide // 2))), narrow

    def flops(self, info: SourceInfo, n_outputs: int) -> float:
        """Of learning one row. Looking up tokens and the loss are far from a product's speed."""
        matrices = 18 * self.width**2 * self.depth + 6 * self.width * n_outputs
        return matrices + 50 * self.width * info.nnz / info.n_rows + 1500 * n_outputs


@dataclass(frozen=True)
class NetworkPlan(MemberPlan):
    """`reading_seconds` are those of the passes that do not descend, the head's among them."""

    sizes: NetworkSizes
    reading_seconds: float
    head_seconds: float


def plan_network(work: Workload) -> NetworkPlan:
    """The roomiest plan that fits the budget, or else the smallest."""
    info, request, total = work.source.info, work.request, work.job.budget.total_bytes
    width = _WIDTH_FOR_MILLIONS if info.n_rows > 1_500_000 else _WIDTH
    is_shared = len(info.target_names) > 2 and info.n_rows > LEAVE_ONE_OUT_ROWS
    width = request.width or (_WIDTH_FOR_TARGETS if is_shared else width)
    # Any value may be a code, but few columns are ids.
    likely = min(info.nnz, work.census.distinct(info, info.nnz) + info.n_rows) + 1
    sizes = NetworkSizes(
        width + -width % 32,
        _DEPTH if request.depth is None else request.depth,
        int(np.clip(2 ** round(math.log2(info.n_rows) / 2), *_BATCH_ROWS)),
        request.passes or _most_passes(info, request.holdout in ("groups", "last")),
        likely,
        min(int(_TOKEN_SHARE * total), _MOST_TOKEN_BYTES),
        _RUN_VALUES if total >= 400 * MIB else _RUN_VALUES // 4,
    )
    for shift in range(6):
        room = min(
            sizes.token_bytes >> shift, likely * (_TOKEN_BYTES + _WIDE_FLOAT_BYTES * sizes.width)
        )
        most = min(likely, room // (_TOKEN_BYTES + _FLOAT_BYTES * _NARROWEST))
        shorter = max(sizes.run_values >> shift // 2, _RUN_VALUES // 16)
        plan = _plan(replace(sizes, most_tokens=most, token_bytes=room, run_values=shorter), work)
        if plan.planned_bytes <= total:
            break
    return plan


def _most_passes(info: SourceInfo, is_learned_twice: bool) -> float:
    n_rows = info.n_rows
    passes = _EFFORT_ROWS * (n_rows / _AT_ROWS) ** _EFFORT_POWER / n_rows
    passes = min(passes, float(np.interp(n_rows, *_MOST_PASSES)))
    passes = _PASSES_OF_A_FOLD if n_rows <= LEAVE_ONE_OUT_ROWS else passes
    passes *= min(1, _ROW_VALUES * n_rows / (info.nnz or 1))
    passes *= _SHARE_OF_TWO_FITS if is_learned_twice else 1
    return max(passes, _FEWEST_PASSES, _FEWEST_ROWS / max(128, n_rows))


def scoring_footprint(info: SourceInfo, width: int, depth: int, n_outputs: int) -> Footprint:
    """Besides the weights. A thread turns one slice of rows into tokens at a time."""
    items = TOKENS_A_VALUE * (min(info.nnz, SLICE_VALUES) + info.longest_row)
    return Footprint(
        tile_row=8 * width + 72 * n_outputs,
        thread=24 * items + 4 * _network.work_floats(64, width, depth, n_outputs + 32),
        tile_rows=4096 if n_outputs < 32 else 0,
        n_hidden=width,
        flops=6 * width**2 * depth + 4 * width * n_outputs + 5000 * info.nnz / info.n_rows,
    )


def head_footprint(
    info: SourceInfo, width: int, depth: int, n_outputs: int, layer_bytes: int
) -> Footprint:
    sums = gram_footprint(info, width, n_outputs, "float64", layer_bytes)
    own = scoring_footprint(info, width, depth, n_outputs)
    flops = own.flops + 4 * width**2
    return replace(
        sums, tile_row=own.tile_row, thread=own.thread, tile_rows=own.tile_rows, flops=flops
    )


def _plan(sizes: NetworkSizes, work: Workload) -> NetworkPlan:
    sizing, budget, width = work.sizing, work.job.budget, sizes.width
    info, n_outputs = sizing.info, sizing.n_outputs
    threads, outputs = min(budget.cores, _network.N_SHARDS), n_outputs + -n_outputs % 32
    n_dense = 3 * width * (width + 1) * sizes.depth + (width + 1) * outputs
    knots = 24 * width * min(8 * ALL_KNOTS, 3 * ALL_KNOTS + 6 * sizing.census.dense(info))
    weights = sizes.token_bytes + knots + 4 * n_dense * (16 + 2 * _network.N_SHARDS)

    def examples_bytes(n_rows: int, most_values: int) -> int:
        n_rows = min(n_rows, info.n_rows)
        targets = 1 + info.labels_in_sets / info.n_rows + work.targets.is_regression * n_outputs
        tokens = TOKENS_A_VALUE * sizing.values_in(n_rows, most_values)
        return int(8 * tokens + n_rows * (32 + 12 * targets))

    run = examples_bytes(sizes.run_plan.tile_rows, sizes.run_values)
    everything = examples_bytes(info.n_rows, info.nnz)
    window = min(everything, run * PIECES_A_WINDOW // PIECES_A_RUN)
    held = 2 * examples_bytes(sizing.held_rows(), 1_000_000) + 48 * sizing.held_rows() * n_outputs
    shard = _network.work_floats(sizes.batch_rows // _network.N_SHARDS, width, sizes.depth, outputs)
    batches = 4 * sizes.batch_rows * (width + 8 * outputs) + min(
        12 * MIB, 48 * info.n_rows * outputs
    )
    batches += 8 * examples_bytes(sizes.batch_rows, info.nnz)
    batches += threads * (4 * shard + thread_bytes(width))
    base = budget.baseline_bytes + SLACK_BYTES + sizing.sample_bytes()
    head = head_footprint(info, width, sizes.depth, n_outputs, weights * 2 // 3)
    head = replace(head, held=head.held + sizing.sample_bytes())
    head_pass = plan_pass(info, head, budget, sizing.shareable, sizing.cluster)
    phases = {
        "tokens": base + info.read_bytes + 8 * run + KEPT_BYTES * sizes.most_tokens + 2 * held,
        "network": base + weights + held + 3 * window + batches,
        "head": head_pass.planned_bytes,
    }
    head_seconds = info.n_rows * head.flops / threads / FLOPS_A_SECOND
    reading = (info.nnz * 6000 + info.n_rows * 40_000) / FLOPS_A_SECOND + head_seconds
    descending = sizes.passes * info.n_rows * sizes.flops(info, n_outputs) / FLOPS_A_SECOND
    scoring = scoring_footprint(info, width, sizes.depth, n_outputs)
    return NetworkPlan(
        phases,
        reading + descending / threads,
        replace(sizes.run_plan, threads=threads, tile_rows=sizes.batch_rows, task_rows=info.n_rows),
        sizes,
        reading,
        head_seconds,
        facts={"network_width": width, "network_depth": sizes.depth},
        scoring=replace(scoring, held=weights * 2 // 3),
    )
