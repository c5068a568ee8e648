"""How many cells and nodes there may be, and what learning their map takes, from sizes alone."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ooc_elm.data.source import SourceInfo
from ooc_elm.members import rules
from ooc_elm.members.cells.planning import CellSizes, plan_cells
from ooc_elm.members.maps.learning import map_dimensions
from ooc_elm.options import Request
from ooc_elm.passes.buckets import row_bytes
from ooc_elm.passes.sizing import Sizing
from ooc_elm.runtime.clock import FLOPS_A_SECOND


def cell_sizes(request: Request, sizing: Sizing, dims: int, wanted_cells: float) -> CellSizes:
    """As given. Where auto's would make too large a file, cells get fewer nodes, then more rows."""
    n_rows, wanted = sizing.info.n_rows, max(1, round(wanted_cells))
    for n_nodes in [request.cell_nodes] if request.cell_nodes else rules.CELL_NODES:
        sizes = CellSizes(request.cells or wanted, min(n_nodes, n_rows), dims, sizing.n_outputs)
        if sizes.n_cells * sizes.cell_bytes <= rules.CELL_FILE_BYTES:
            break
    most = n_rows if request.cells else max(1, int(rules.CELL_FILE_BYTES / sizes.cell_bytes))
    return replace(sizes, n_cells=min(sizes.n_cells, most))


def within_seconds(sizes: CellSizes, request: Request, sizing: Sizing, seconds: float) -> CellSizes:
    """With no more nodes than can be fitted in these planned seconds, unless they are given."""
    while (
        not request.cell_nodes
        and sizes.n_nodes > rules.FEWEST_CELL_NODES
        and plan_cells(sizes, sizing, is_first_fit=True).seconds > seconds
    ):
        sizes = replace(sizes, n_nodes=max(rules.FEWEST_CELL_NODES, (sizes.n_nodes - 1) // 10 * 10))
    return sizes


def with_tuning(sizes: CellSizes, request: Request, sizing: Sizing) -> CellSizes:
    """With the map's memory and time, and the most nodes that a trial's cell may have."""
    n_rows = sizing.info.n_rows
    n_steps = request.map_steps or default_steps(n_rows)
    n_gathers = 1
    if request.map in (None, "full"):
        n_gathers += min(rules.MOST_MAP_ROUNDS, 1 + n_steps // (2 * rules.STEPS_A_MAP_ROUND))
    else:
        n_steps = min(n_steps // 2, 2 * rules.MOST_SCALING_STEPS) * (request.map == "scale")
    steps_seconds = n_steps * step_seconds(sizing, sizes.dims)
    return replace(
        sizes,
        n_nodes=max(sizes.n_nodes, min(request.cell_nodes or rules.CELL_NODES[0], n_rows)),
        tuning_bytes=_map_bytes(sizing, sizes),
        tuning_seconds=steps_seconds + n_gathers * gather_seconds(sizing),
    )


def batch_rows(info: SourceInfo) -> int:
    affordable = rules.MAP_BATCH_VALUES * info.n_rows // (info.n_items + 1)
    return max(64, min(rules.MAP_BATCH_ROWS, affordable))


def default_steps(n_rows: int) -> int:
    return int(np.clip(round(rules.MAP_STEPS_A_ROOT_ROW * n_rows**0.5, -1), *rules.MAP_STEPS))


def step_seconds(sizing: Sizing, dims: int) -> float:
    """On one core."""
    pairs = min(sizing.info.n_rows, batch_rows(sizing.info)) * rules.MAP_CENTRES
    return rules.MAP_BATCHES * (pairs * (800 + 8 * dims) + 3e8) / FLOPS_A_SECOND


def gather_seconds(sizing: Sizing) -> float:
    """Of the pass that gathers neighbourhoods, on one core."""
    return (1e5 * sizing.info.n_rows + 1e3 * sizing.info.nnz) / FLOPS_A_SECOND


def most_dimensions(sizing: Sizing) -> int:
    """From sizes alone. A column that is numeric and has its own dimension is in many rows."""
    info = sizing.info
    n_features = min(rules.MAP_FEATURES, sizing.census.distinct(info, info.nnz), info.n_features)
    return map_dimensions(n_features, n_features)


def _map_bytes(sizing: Sizing, sizes: CellSizes) -> int:
    """What stays in memory while a map is learned and cells are tried."""
    info, dims = sizing.info, sizes.dims
    n_sampled, n_tried = (min(info.n_rows, n) for n in (rules.MAP_SAMPLE_ROWS, rules.TRIAL_ROWS[1]))
    sample = sizing.rows_bytes(n_sampled, rules.MAP_SAMPLE_VALUES)
    tried = min(n_tried * row_bytes(info), 16 * rules.MAP_SAMPLE_VALUES + 40 * n_tried)
    judged = min(n_tried // 5 * sizes.n_outputs, rules.TRIAL_SCORES + sizes.n_outputs)
    # A map's parameters have a dozen copies: gradients, Adam's means, and the maps of each stage.
    n_bent = min(info.n_features, rules.MAP_BENT_FEATURES, 2 * dims)
    n_vectors = min(info.n_features, rules.MAP_FEATURES) + rules.MAP_KNOTS * n_bent
    parameters = 12 * 8 * dims * n_vectors
    batch_bends = rules.MAP_BATCHES * 32 * batch_rows(info) * n_bent
    return (
        sample
        + max(4 * dims * n_sampled + 32 * n_sampled, sample)
        + tried
        + 96 * judged
        + parameters
        + batch_bends
    )
