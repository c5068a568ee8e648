"""The classic ELM: random weights, computed from the seed when they are needed."""

from __future__ import annotations

import numpy as np

from ooc_elm.hidden.calibration import Directions
from ooc_elm.hidden.projections import RandomWeights, rank_features
from ooc_elm.hidden.rows import count_distinct
from ooc_elm.members.nodes.methods.method import NO_HASHES, Materials, Method, NodeSettings


class RandomNodes(Method):
    name = "elm"

    def directions(self, settings: NodeSettings, count: int, materials: Materials) -> Directions:
        sample = materials.draw.calibration
        features, counts = count_distinct(sample.indices)
        common = features[rank_features(counts, sample.n_rows)[0]]
        frequent = np.union1d(common, materials.scaling.centred)
        weights = RandomWeights(settings.seed, materials.first_node, count, frequent)
        projection, projector = materials.compile(weights)
        # A uniform weight's mean square is a third.
        lengths = np.einsum("ij,ij->j", projector.weights, projector.weights)
        lengths += max(0, len(features) - len(frequent)) / 3
        biases = materials.draw.rng(2).uniform(-1, 1, count)
        return Directions(projection, projector, biases, lengths, NO_HASHES)
