"""Making a hidden layer: scale the inputs, ask the method for weights, and calibrate them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.hidden.calibration import NodeMaker
from ooc_elm.hidden.layer import Layer
from ooc_elm.hidden.scaling import Scaling
from ooc_elm.members.nodes.methods.method import Materials, NodeSettings
from ooc_elm.members.nodes.methods.registry import METHODS, response_of
from ooc_elm.passes.draws import Draw
from ooc_elm.passes.job import Job
from ooc_elm.runtime.team import Team


def make_layer(
    settings: NodeSettings,
    draw: Draw,
    job: Job,
    threads: int,
    reserve: Callable[[int], object] = lambda n_bytes: None,
    centres: Block | None = None,
    extended: Layer | None = None,
) -> Layer:
    """A float64 layer of `settings.hidden` nodes, less those of the layer being `extended`."""
    if extended:
        scaling = extended.scaling
    elif settings.input_map:
        scaling = settings.input_map
    elif not settings.plain:
        scaling = draw.statistics.scaling_for_nodes(settings.scale)
    elif settings.scale == "none":
        scaling = Scaling()
    else:
        scaling = draw.statistics.scaling(settings.scale)
    with Team(threads) as team, np.errstate(all="ignore"):
        materials = Materials(draw, job, team, scaling, reserve, centres, extended)
        count = settings.hidden - materials.first_node
        directions = METHODS[settings.method].directions(settings, count, materials)
        calibration = NodeMaker(
            scaling, response_of(settings), draw.calibration, settings.gain, settings.offset or 0
        )
        return calibration.layer(directions, draw.rng(1), team)
