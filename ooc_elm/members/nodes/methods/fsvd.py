"""FSVD-H-ELM: the nodes are the top singular vectors of small random subsets of the rows."""

from __future__ import annotations

import math

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.hidden.calibration import Directions
from ooc_elm.hidden.projections import DrawnRows
from ooc_elm.hidden.rows import Rows
from ooc_elm.hidden.subsets import DIRECT_VALUES, singular_mixing
from ooc_elm.members.nodes.methods.method import (
    Materials,
    Method,
    NodeSettings,
    drawn_layer_bytes,
    joined_rows,
)
from ooc_elm.passes.sizing import Sizing

_SUBSETS_AT_ONCE = 8


class SubsetSvd(Method):
    name = "fsvd"
    offers = Method.offers | {"subset_rows", "subset_ratio"}

    def directions(self, settings: NodeSettings, count: int, materials: Materials) -> Directions:
        size, per_subset = _subset_shape(settings, materials.draw.info.n_rows)
        queue, team = materials.unused_rows(), materials.team
        subsets: list[Block] = []
        mixings: list[np.ndarray] = []
        while (missing := count - sum(map(len, mixings))) > 0:
            batch = min(math.ceil(missing / per_subset), max(_SUBSETS_AT_ONCE, team.size))
            materials.keep(subsets, [queue.take(size) for _ in range(batch)])
            mixings += team.map(
                lambda subset: singular_mixing(Rows.of(subset), materials.scaling, per_subset),
                subsets[-batch:],
            )
        starts = np.r_[0, np.cumsum([len(mixing) for mixing in mixings])]
        rows, hashes = joined_rows(subsets)
        mixing = np.ascontiguousarray(np.concatenate(mixings))
        del mixings
        projection = DrawnRows(rows, mixing, starts).prefix(count)
        biases = mixing[:count].sum(axis=1)
        hashes = hashes[: len(projection.rows)]
        return Directions(*materials.compile(projection), biases, 1 - biases**2, hashes)

    def rows_a_node(self, settings: NodeSettings) -> float:
        return 1 / settings.subset_ratio

    def layer_bytes(self, settings: NodeSettings, sizing: Sizing) -> int:
        size, per_subset = _subset_shape(settings, sizing.info.n_rows)
        n_rows = size * math.ceil(settings.hidden / min(per_subset, sizing.info.n_features + 1))
        return drawn_layer_bytes(n_rows, settings.hidden, sizing) + 16 * size * settings.hidden

    def thread_bytes(self, settings: NodeSettings, sizing: Sizing) -> int:
        size = settings.subset_rows
        return 96 * sizing.values_in(size) + 48 * size**2 + 32 * DIRECT_VALUES


def _subset_shape(settings: NodeSettings, n_rows: int) -> tuple[int, int]:
    """The rows in a subset, and the most nodes that it gives."""
    size = min(settings.subset_rows, n_rows)
    return size, max(1, round(size * settings.subset_ratio))
