"""Adding nodes to a trained model."""

from __future__ import annotations

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from ooc_elm.data.source import RowSource
from ooc_elm.errors import ModelError, OptionError
from ooc_elm.members.nodes.member import NodesMember
from ooc_elm.members.nodes.methods.method import NodeSettings
from ooc_elm.members.nodes.methods.registry import METHODS
from ooc_elm.members.problem import Workload
from ooc_elm.model.model import Model, as_model
from ooc_elm.model.scoring import rows_for
from ooc_elm.model.state import State
from ooc_elm.options import Request
from ooc_elm.passes.census import Census
from ooc_elm.passes.job import open_job

logger = logging.getLogger("ooc_elm")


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
    total = Request.take_from({"hidden": hidden}).hidden or 0
    with as_model(model, run.get("mem"))._unchanging() as old:
        former = _growable_nodes(old, total)
        with (
            open_job(data, **run) as job,
            rows_for(old.indexing, job, data, y, old.targets, weights=weights) as source,
        ):
            old.targets.including(source.info)
            settings = NodeSettings.of(Request(**old.settings))
            settings = settings.fixed(hidden=_possible_total(former, settings, total, source))
            work = Workload(source, old.targets, job, census=Census.of(source, job.budget))
            nodes = former.grown(settings, work, old.tally)
        n_hidden, history = nodes.layer.n_hidden, old.history.begun(old.tally)
        history = history.counting(nodes_added=n_hidden - former.layer.n_hidden)
        return Model(
            replace(
                old.for_targets(old.targets),
                settings=old.settings | {"hidden": n_hidden},
                members=old.members | {"nodes": nodes},
                history=replace(history, batches=history.batches.all_early()),
            )
        )


def _growable_nodes(state: State, total: int) -> NodesMember:
    state.require("grow")
    nodes = cast(NodesMember, state.required_nodes("grow"))
    if total <= (n_hidden := nodes.layer.n_hidden):
        raise OptionError(f"--hidden is the new total, so give more than the model's {n_hidden}.")
    if state.history.has_faded:
        raise ModelError(
            "This model was updated with --half-life, so the weight that each row has now is "
            "unknown, and it cannot grow. Run `merge MODEL --refit DATA` first, or train again."
        )
    return nodes


def _possible_total(
    nodes: NodesMember, settings: NodeSettings, total: int, source: RowSource
) -> int:
    """Where each node is a row, a row that is a node already would add nothing."""
    layer = nodes.layer
    if METHODS[settings.method].possible_nodes(total, 1) == total:
        return total
    rows = np.unique(np.concatenate([part.row_hashes for part in layer.parts]))
    n_before = len(rows)
    for block in source.blocks(owned=True):
        rows = np.union1d(rows, block.feature_hashes())
        if (possible := layer.n_hidden + len(rows) - n_before) >= total:
            return total
    if possible == layer.n_hidden:
        raise OptionError(
            f"Every row of {source.info.name} is a centre already, so the model cannot grow. "
            "Update it with more rows first."
        )
    logger.warning(
        "The model grows to %d nodes, not %d, since %s has no other rows to make centres of.",
        possible,
        total,
        source.info.name,
    )
    return possible
