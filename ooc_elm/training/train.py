"""`train`: opens the inputs, checks all that can fail early, runs, and saves."""

from __future__ import annotations

import logging
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, overload

from ooc_elm.data.arrays.in_memory import ArraySource
from ooc_elm.data.block import Block
from ooc_elm.data.source import RowSource, is_source
from ooc_elm.errors import ModelError, OptionError
from ooc_elm.model.indexing import Indexing
from ooc_elm.model.model import Model, as_model, input_paths
from ooc_elm.model.scoring import evaluate_rows, rows_for
from ooc_elm.model.state import State
from ooc_elm.passes.gram import solving_bytes
from ooc_elm.passes.job import Job, start_job
from ooc_elm.passes.planner import MIB
from ooc_elm.passes.targets import Targets
from ooc_elm.runtime.atomic import check_output, is_stream, require_space
from ooc_elm.runtime.machine import release_memory
from ooc_elm.runtime.records import array_bytes, digest
from ooc_elm.runtime.stopwatch import Stopwatch
from ooc_elm.training.budgeting import Sizing
from ooc_elm.training.checkpoints import Checkpoints
from ooc_elm.training.options import Options, flag_of
from ooc_elm.training.precision import PRECISION_PILOT, needs_pilot
from ooc_elm.training.preparation import sized
from ooc_elm.training.problem import check_options, methods_to_try, pose
from ooc_elm.training.run import Run, describe
from ooc_elm.training.search import COARSE_PILOT, FINE_PILOT

logger = logging.getLogger("ooc_elm")

_PHASES = ("open", "draw", "search", "direct", "layer", "gram", "solve", "save", "test")


@overload
def train(
    data: Any, y: Any = None, *, dry_run: Literal[True], **keywords: Any
) -> dict[str, Any]: ...
@overload
def train(
    data: Any, y: Any = None, *, dry_run: Literal[False] = False, **keywords: Any
) -> Model: ...
def train(
    data: Any,
    y: Any = None,
    *,
    weights: Any = None,
    centres: Any = None,
    index_base: int | None = None,
    like: Model | str | Path | None = None,
    validation: Any = None,
    test: Any = None,
    output: str | Path | None = None,
    slim: bool = False,
    resume: bool = False,
    checkpoint_every: float | None = None,
    dry_run: bool = False,
    **keywords: Any,
) -> Model | dict[str, Any]:
    """Train a model inside a memory budget.

    Parameters
    ----------
    data, y, weights
        A path, a list of paths or a `Dataset`; or a matrix with its labels and row weights.
    centres
        A matrix of kernel centres for rkelm, in place of drawn rows.
    index_base
        The index, in LIBSVM files, of a matrix's first column.
    like
        A model whose frozen part and C are used, so that the two can be merged.
    validation, test
        Paths or ``(X, y)`` pairs: rows to make choices on, and rows to evaluate at the end.
    output, slim, resume, checkpoint_every
        Where to save the model. Its checkpoint lies beside it while the pass runs.
    dry_run
        Return the plan as a dict, and train nothing.
    **keywords
        The other flags of `ooc-elm train`, by name: `method`, `hidden`, `C`, `mem` and so on.
    """
    watch, options = Stopwatch(*_PHASES), Options.take_from(keywords)
    methods = methods_to_try(options, centres is not None)
    check_options(options, methods)
    if index_base not in (None, 0, 1):
        raise OptionError(f"--index-base is {index_base!r}. Give 0 or 1.")
    if resume and output is None:
        raise OptionError("resume needs output=, beside which the checkpoint lies.")
    if output is not None and not dry_run:
        check_output(output, input_paths(data, validation, test, keywords.get("labels")))
    template = None if like is None else _template(as_model(like, keywords.get("mem")), options)
    with ExitStack() as stack:
        with watch("open"):
            job, reading = stack.enter_context(start_job(**keywords))
            if template:
                indexing = template.frozen.indexing
                opened = rows_for(indexing, job, data, y, weights=weights, **reading)
            else:
                opened = job.rows(data, y, weights=weights, index_base=index_base or 0, **reading)
            source = stack.enter_context(opened)
            indexing = (
                template.frozen.indexing if template else Indexing.of(source.info, index_base)
            )
            options, targets = (
                _pose_like(template, options, source) if template else pose(options, source.info)
            )
            validating, testing = (
                None
                if rows is None or dry_run
                else _open_other(stack, role, rows, indexing, targets, job, reading)
                for role, rows in (("validation", validation), ("test", test))
            )
        given_centres = None if centres is None else _centres_block(centres, indexing)
        if given_centres:
            options = _with_centres(options, given_centres.n_rows)
        job = job.holding(
            200 * targets.n_outputs + sum(s.info.read_bytes for s in (validating, testing) if s)
        )
        if job.cluster and not source.shareable:
            logger.warning("Arrays stay in this process. Write them to a file to use the cluster.")
        sizing = Sizing.of(source, targets.n_outputs, job)
        outline = _outline(options, methods, template, sizing, job)
        if dry_run:
            return outline
        if output is not None and not slim:
            require_space(output, 4 * outline["n_hidden"] ** 2)
        request = options.settings() | {
            "like": template and digest(template.frozen),
            "centres": given_centres and digest(given_centres.row_hashes()),
            "validation": validating and validating.identity(),
        }
        saved_at = None if output is None or is_stream(output) else Path(output)
        checkpoints = Checkpoints(saved_at, source, request, checkpoint_every)
        run = Run(source, options, targets, indexing, sizing, job, watch, checkpoints, resume)
        model = run.like(template) if template else run.fresh(methods, validating, given_centres)
        report = model._learner.state.report
        try:
            if testing:
                with watch("test"):
                    report["test"] = _test(model._learner.state, testing, job)
        finally:  # a fault in the test rows must not cost the model
            report["seconds"], report["memory"]["planned_bytes"] = watch.seconds(), max(job.ledger)
            if output is not None:
                with watch("save"):
                    model.save(output, slim=slim)
                    checkpoints.remove()
        report["seconds"] = watch.seconds()
    return model


def _outline(
    options: Options, methods: list[str], template: State | None, sizing: Sizing, job: Job
) -> dict[str, Any]:
    """The plan before any row is read. Raises `BudgetError` if the job cannot fit."""
    info, direct = sizing.info, options.direct or (options.direct is None and not options.method)
    if template:
        layer = template.frozen.layer
        sizing = replace(sizing, layer_bytes=layer.lookup_bytes())
        largest = replace(Options(**template.frozen.settings), hidden=layer.n_hidden)
    else:
        largest = sized(replace(options, method=methods[0] if len(methods) == 1 else None), sizing)
        if largest.method == "rkelm":
            largest = replace(largest, hidden=min(int(largest.hidden or 0), info.n_rows))
    plan = sizing.checked_plan(largest)
    job.ledger.append(plan.planned_bytes)
    searches = not (template or (options.method and options.hidden and options.C))
    pilots = [COARSE_PILOT, FINE_PILOT] * searches + [PRECISION_PILOT] * needs_pilot(
        largest, info.n_rows
    )
    for size in filter(None, (size.within(sizing, largest) for size in pilots)):
        job.ledger.append(size.planned_bytes(sizing, largest))
    outline = describe(plan, job)
    if not template and ((direct and not options.plain) or options.method == "svd"):
        # How many features occur is not known yet; these steps check, and stay within the budget.
        width = 2 * int(largest.hidden or 0) if options.method == "svd" else sizing.n_outputs
        likely = 48 * width * sizing.census.distinct(info, info.nnz) + 96 * MIB
        memory = outline["memory"]
        memory["planned_bytes"] = min(memory["budget_bytes"], memory["planned_bytes"] + likely)
    return {
        "method": largest.method or "auto",
        "task": options.task,
        "n_rows": info.n_rows,
        "n_hidden": largest.hidden,
        "C": options.C,
        "precision": largest.precision or "auto",
        **outline,
    }


def _template(model: Model, options: Options) -> State:
    state = model._learner.unsolved
    if model.method == "kelm":
        raise ModelError("A kelm model's centres are its rows, so --like cannot use it. Use rkelm.")
    settings = state.frozen.settings | {"hidden": model.n_hidden}
    for name, value in options.given().items():
        if name != "C" and value != settings[name] and (name, value) != ("direct", False):
            raise OptionError(
                f"{flag_of(name)} {value} contradicts --like, whose model has {settings[name]}. "
                "Leave it out."
            )
    return state


def _pose_like(template: State, options: Options, source: RowSource) -> tuple[Options, Targets]:
    old = template.targets
    empty = Targets(old.task, weighted_keys=old.weighted_keys, class_weights=old.class_weights)
    return replace(options, task=old.task), empty.including(source.info)


def _open_other(
    stack: ExitStack,
    role: str,
    rows: Any,
    indexing: Indexing,
    targets: Targets,
    job: Job,
    reading: dict[str, Any],
) -> RowSource:
    """Open test or validation rows before the work, so that a fault in them costs nothing."""
    is_pair = isinstance(rows, tuple) and len(rows) == 2
    if not (is_pair or input_paths(rows) or is_source(rows)):
        raise OptionError(f"{role} must be a path, a Dataset or a tuple (X, y).")
    data, y = rows if is_pair else (rows, None)
    # The name of a column serves any AnnData file; a file of labels serves only its own rows.
    labels = reading["labels"] if str(data).endswith(".h5ad") and input_paths(data) else None
    if is_pair and input_paths(y):
        labels, y = y, None
    source = stack.enter_context(rows_for(indexing, job, data, y, **reading | {"labels": labels}))
    targets.including(source.info)
    return source


def _centres_block(centres: Any, indexing: Indexing) -> Block:
    block = Block.concatenate(ArraySource(centres, index_base=indexing.base).blocks())
    if not block.n_rows:
        raise OptionError("centres has no rows. Give at least one.")
    return block


def _with_centres(options: Options, n_centres: int) -> Options:
    if options.hidden not in (None, n_centres):
        raise OptionError(f"hidden is {options.hidden}, but there are {n_centres} centres.")
    return replace(options, method="rkelm", hidden=n_centres)


def _test(state: State, source: RowSource, job: Job) -> dict[str, Any]:
    release_memory()
    layer = state.frozen.layer
    held = array_bytes(state) + solving_bytes(layer.n_hidden, state.targets.n_outputs, 0)
    return evaluate_rows(state, source, job.holding(held))
