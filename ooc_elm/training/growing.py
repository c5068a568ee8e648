"""Adding nodes to a trained model."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from ooc_elm.errors import OptionError
from ooc_elm.members.member import Workload
from ooc_elm.members.nodes.member import NodesMember
from ooc_elm.methods.method import NodeSettings
from ooc_elm.model.model import Model, as_model
from ooc_elm.model.scoring import rows_for
from ooc_elm.options import Request
from ooc_elm.passes.census import Census
from ooc_elm.passes.job import start_job


def grow(
    model: Model | str | Path,
    data: Any,
    y: Any = None,
    *,
    hidden: int,
    weights: Any = None,
    **run: Any,
) -> Model:
    """A new model with `hidden` nodes in all, of which the first are those of `model`.

    `data` must be exactly the rows that the model has learned, in any order; the new nodes are
    drawn from them. `**run` is as for `Model`'s methods.
    """
    old = as_model(model, run.get("mem"))._state
    old.require("grow")
    nodes, total = cast(NodesMember, old.nodes), Request.take_from({"hidden": hidden}).hidden or 0
    if total <= nodes.layer.n_hidden:
        raise OptionError(
            f"--hidden is the new total, so give more than the model's {nodes.layer.n_hidden}."
        )
    settings = NodeSettings.of(Request(**old.settings)).fixed(hidden=total)
    with (
        start_job(**run) as (job, reading),
        rows_for(old.indexing, job, data, y, weights=weights, **reading) as source,
    ):
        old.targets.including(source.info)
        work = Workload(source, old.targets, job, census=Census.of(source, job.budget))
        nodes = nodes.grown(settings, work, old.tally)
    options, members = {"hidden": nodes.layer.n_hidden}, old.members | {"nodes": nodes}
    state = old.for_targets(old.targets)
    return Model(replace(state, settings=old.settings | options, members=members))
