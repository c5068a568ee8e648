"""Building the hidden layer of each method from the drawn rows."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.hidden.calibration import Calibration, Directions, squared_norms
from ooc_elm.hidden.layer import Layer
from ooc_elm.hidden.projections import (
    DrawnRows,
    Projection,
    Projector,
    RandomWeights,
    Weights,
    dense_limit,
    rank_features,
)
from ooc_elm.hidden.rows import FeatureTable, Rows, count_distinct
from ooc_elm.hidden.scaling import Scaling
from ooc_elm.hidden.subsets import singular_mixing
from ooc_elm.passes.job import Job
from ooc_elm.runtime.records import array_bytes
from ooc_elm.runtime.team import Team
from ooc_elm.training.draws import Draw
from ooc_elm.training.options import Options
from ooc_elm.training.problem import response_of
from ooc_elm.training.whole_svd import singular_vectors

_NO_HASHES = np.zeros(0, np.uint64)
_SUBSETS_AT_ONCE = 8
_CENTRES_AT_ONCE = 256


@dataclass(eq=False)
class NodeMaker:
    """Makes `options.hidden` nodes, less those of the layer that is being `extended`.

    `reserve` is told the layer's bytes as they become known, and raises if they do not fit.
    """

    options: Options
    draw: Draw
    job: Job
    threads: int
    reserve: Callable[[int], object] = lambda n_bytes: None
    centres: Block | None = None
    extended: Layer | None = None

    def build(self) -> Layer:
        """A float64 layer. Its first nodes are those that a smaller `hidden` would give."""
        options = self.options
        if self.extended:
            scaling = self.extended.scaling
        elif options.scale in ("none", "unit"):
            scaling = Scaling(options.scale)
        else:
            scaling = self.draw.statistics.scaling(str(options.scale))
        first = self.extended.n_hidden if self.extended else 0
        make = {"fsvd": self._subsets, "elm": self._random, "svd": self._whole_svd}
        with Team(self.threads) as team, np.errstate(all="ignore"):
            directions = make.get(str(options.method), self._centres)(
                scaling, first, int(options.hidden or 0) - first, team
            )
            sample, response = self.draw.calibration, response_of(options)
            calibration = Calibration(scaling, response, sample, options.gain, options.offset or 0)
            return calibration.layer(directions, self.draw.rng(1), team)

    def _spent_rows(self) -> FeatureTable | None:
        if not self.extended:
            return None
        hashes = np.concatenate([part.row_hashes for part in self.extended.parts])
        return FeatureTable(np.unique(hashes).view(np.int64))

    def _compile(self, projection: Projection, scaling: Scaling) -> tuple[Projection, Projector]:
        self.reserve(array_bytes([projection, scaling]) + projection.compiled_bytes())
        projector = projection.compile(scaling)
        if isinstance(projection, DrawnRows) and projector.rest is None:
            # Every feature has real weights, so the rows themselves are not needed again.
            return Weights(projector.table.keys, projector.weights, projector.n_frequent), projector
        return projection, projector

    def _keep(self, blocks: list[Block], more: list[Block]) -> None:
        blocks += more
        self.reserve(2 * sum(block.nbytes for block in blocks))

    def _centres(self, scaling: Scaling, first: int, count: int, team: Team) -> Directions:
        blocks = [] if self.centres is None else [self.centres.slice(0, count)]
        queue = self.draw.node_rows(self._spent_rows())
        for start in range(0, 0 if blocks else count, _CENTRES_AT_ONCE):
            self._keep(blocks, [queue.take(min(_CENTRES_AT_ONCE, count - start))])
        rows, hashes = _joined(blocks)
        lengths = squared_norms(rows, scaling)
        return Directions(
            *self._compile(DrawnRows(rows), scaling), np.zeros(count), lengths, hashes
        )

    def _subsets(self, scaling: Scaling, first: int, count: int, team: Team) -> Directions:
        size, per_subset = subset_shape(self.options, self.draw.info.n_rows)
        queue = self.draw.node_rows(self._spent_rows())
        subsets: list[Block] = []
        mixings: list[np.ndarray] = []
        while (missing := count - sum(map(len, mixings))) > 0:
            batch = min(math.ceil(missing / per_subset), max(_SUBSETS_AT_ONCE, team.size))
            self._keep(subsets, [queue.take(size) for _ in range(batch)])
            mixings += team.map(
                lambda subset: singular_mixing(Rows.of(subset), scaling, per_subset),
                subsets[-batch:],
            )
        starts = np.r_[0, np.cumsum([len(mixing) for mixing in mixings])]
        rows, hashes = _joined(subsets)
        mixing = np.ascontiguousarray(np.concatenate(mixings))
        del mixings
        projection = DrawnRows(rows, mixing, starts).prefix(count)
        biases = mixing[:count].sum(axis=1)
        hashes = hashes[: len(projection.rows)]
        return Directions(*self._compile(projection, scaling), biases, 1 - biases**2, hashes)

    def _random(self, scaling: Scaling, first: int, count: int, team: Team) -> Directions:
        sample = self.draw.calibration
        features, counts = count_distinct(sample.indices)
        frequent = np.union1d(features[rank_features(counts, sample.n_rows)[0]], scaling.centred)
        weights = RandomWeights(self.options.seed, first, count, frequent)
        projection, projector = self._compile(weights, scaling)
        # A uniform weight's mean square is a third.
        lengths = np.einsum("ij,ij->j", projector.weights, projector.weights)
        lengths += max(0, len(features) - len(frequent)) / 3
        biases = self.draw.rng(2).uniform(-1, 1, count)
        return Directions(projection, projector, biases, lengths, _NO_HASHES)

    def _whole_svd(self, scaling: Scaling, first: int, count: int, team: Team) -> Directions:
        features, vectors = singular_vectors(self.draw, scaling, first, first + count, self.job)
        biases = vectors[-1].copy()
        is_narrow = len(features) <= dense_limit(self.draw.info.nnz / self.draw.info.n_rows)
        weights = Weights(features, vectors[:-1], len(features) if is_narrow else 0)
        projection, projector = self._compile(weights, scaling)
        return Directions(projection, projector, biases, 1 - biases**2, _NO_HASHES)


def subset_shape(options: Options, n_rows: int) -> tuple[int, int]:
    """The rows in a subset, and the most nodes that it gives."""
    size = min(options.subset_rows, n_rows)
    return size, max(1, round(size * options.subset_ratio))


def _joined(blocks: list[Block]) -> tuple[Rows, np.ndarray]:
    """The blocks' rows and feature hashes. The list is emptied, to free them."""
    rows, hashes = Rows.concatenate(blocks), np.concatenate([b.feature_hashes() for b in blocks])
    blocks.clear()
    return rows, hashes
