"""The reduced kernel ELM: each node is a kernel around a drawn row, its centre."""

from __future__ import annotations

import numpy as np

from ooc_elm.hidden.calibration import Directions, squared_norms
from ooc_elm.hidden.input_map import InputMap
from ooc_elm.hidden.projections import DrawnRows, Projection, Weights
from ooc_elm.hidden.rows import SLICE_ROWS
from ooc_elm.members.nodes.methods.method import (
    Materials,
    Method,
    NodeSettings,
    drawn_layer_bytes,
    joined_rows,
)
from ooc_elm.passes.sizing import Sizing

_CENTRES_AT_ONCE = 256


class ReducedKernel(Method):
    name = "rkelm"
    offers = frozenset({"kernel", "gamma", "degree", "offset"})

    def directions(self, settings: NodeSettings, count: int, materials: Materials) -> Directions:
        blocks = [] if materials.centres is None else [materials.centres.slice(0, count)]
        queue = materials.unused_rows()
        for start in range(0, 0 if blocks else count, _CENTRES_AT_ONCE):
            materials.keep(blocks, [queue.take(min(_CENTRES_AT_ONCE, count - start))])
        rows, hashes = joined_rows(blocks)
        lengths = squared_norms(rows, materials.scaling)
        centres: Projection = DrawnRows(rows)
        if isinstance(input_map := materials.scaling, InputMap):
            points = input_map.points_of(input_map.terms(rows))
            centres = Weights(input_map.centred, points.T.copy(), input_map.dims)
        return Directions(*materials.compile(centres), np.zeros(count), lengths, hashes)

    def most_nodes(self, n_rows: int) -> int:
        return n_rows

    def possible_nodes(self, wanted: int, n_rows: int) -> int:
        return min(wanted, n_rows)

    def layer_bytes(self, settings: NodeSettings, sizing: Sizing) -> int:
        dims = settings.input_map.dims if settings.input_map else 0
        points = 32 * dims * (settings.hidden + 4 * SLICE_ROWS * sizing.budget.cores)
        return drawn_layer_bytes(settings.hidden, settings.hidden, sizing) + points
