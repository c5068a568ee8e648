"""Adding nodes to a trained model, in one pass that computes only the new sums."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from ooc_elm.errors import ModelError, OptionError
from ooc_elm.model.model import Model, as_model
from ooc_elm.model.scoring import rows_for
from ooc_elm.passes.gram import GramTask, accumulate
from ooc_elm.passes.job import start_job
from ooc_elm.runtime.machine import release_memory
from ooc_elm.training.budgeting import Sizing
from ooc_elm.training.draws import Draw
from ooc_elm.training.nodes import NodeMaker
from ooc_elm.training.options import Options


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
    learner = as_model(model, run.get("mem"))._learner
    old_sums, old = learner.sums_for("grow"), learner.unsolved
    layer, total = old.frozen.layer, Options.take_from({"hidden": hidden}).hidden or 0
    if total <= layer.n_hidden:
        raise OptionError(
            f"--hidden is the new total, so give more than the model's {layer.n_hidden}."
        )
    options = replace(Options(**old.frozen.settings), hidden=total)
    with (
        start_job(**run) as (job, reading),
        rows_for(old.frozen.indexing, job, data, y, weights=weights, **reading) as source,
    ):
        info, n_outputs = source.info, old.targets.n_outputs
        if info.n_rows != old.tally.n_rows:
            raise _other_rows(
                info.name, f"it has {info.n_rows:,} rows, and the model {old.tally.n_rows:,}"
            )
        old.targets.including(info)
        sizing = Sizing.of(source, n_outputs, job)
        plan = sizing.checked_plan(options)

        def reserve(new_bytes: int) -> None:
            nonlocal plan
            plan = replace(sizing, layer_bytes=new_bytes + layer.lookup_bytes()).checked_plan(
                options
            )

        draw = Draw(source, options.seed, n_outputs, hold_out=False, stream=1 + layer.n_hidden)
        added = NodeMaker(options, draw, job, plan.local.threads, reserve, extended=layer).build()
        grown = replace(layer, parts=[*layer.parts, *added.parts])
        del draw, added
        release_memory()
        task = GramTask(grown, old.targets, first_node=layer.n_hidden)
        totals = accumulate(source, task, plan.gram, job)
        if totals.tally.row_hash != old.tally.row_hash:
            raise _other_rows(info.name, "the rows' hashes differ")
        totals.sums.add(old_sums)
        settings = old.frozen.settings | {"hidden": grown.n_hidden}
        state = replace(
            old.for_targets(old.targets), frozen=replace(old.frozen, settings=settings, layer=grown)
        )
        result = Model(state, totals.sums)
        result._learner.solve(state, totals.sums, replace(job.budget, cores=plan.local.threads))
    return result


def _other_rows(name: str, evidence: str) -> ModelError:
    return ModelError(
        f"{name} is not exactly the rows that the model has learned: {evidence}. "
        "Name every file that was trained or updated on, without any forgotten rows."
    )
