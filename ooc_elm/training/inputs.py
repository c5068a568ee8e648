"""Opening all that a training run reads, so that any fault in it shows before the work starts."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from ooc_elm.data.arrays.in_memory import ArraySource
from ooc_elm.data.block import Block
from ooc_elm.data.frames import library_of
from ooc_elm.data.source import RowSource, is_source
from ooc_elm.errors import OptionError
from ooc_elm.model.fitting.inputs import Inputs, with_implied_task
from ooc_elm.model.indexing import Indexing
from ooc_elm.model.model import input_paths
from ooc_elm.model.scoring import placing_faults, rows_for
from ooc_elm.model.state import State
from ooc_elm.objective.targets import Targets
from ooc_elm.options import Request
from ooc_elm.passes.job import Job, open_job
from ooc_elm.runtime.stopwatch import Stopwatch
from ooc_elm.training.task import define_task, targets_like

logger = logging.getLogger("ooc_elm")

_PHASES = ("open", "draw", "search", "direct", "layer", "gram", "solve", "save", "test")


@contextmanager
def open_inputs(
    request: Request,
    data: Any,
    y: Any,
    *,
    weights: Any,
    centres: Any,
    index_base: int | None,
    template: State | None,
    validation: Any,
    test: Any,
    output: str | Path | None,
    run: dict[str, Any],
) -> Iterator[Inputs]:
    """`run` has the keywords of `open_job`."""
    if index_base not in (None, 0, 1):
        raise OptionError(f"--index-base is {index_base!r}. Give 0 or 1.")
    if request.holdout and validation is not None:
        raise OptionError("--holdout and --validation both name the rows that judge. Give one.")
    stopwatch = Stopwatch(*_PHASES)
    with ExitStack() as stack:
        with stopwatch("open"):
            job = stack.enter_context(open_job(data, validation, test, writes=output, **run))
            if template:
                opened = rows_for(
                    template.indexing, job, data, y, template.targets, weights=weights
                )
                source, indexing = stack.enter_context(opened), template.indexing
                targets = targets_like(template.targets, source.info)
                request = replace(request, task=targets.task)
            else:
                opened = job.rows(data, y, weights=weights, index_base=index_base or 0)
                source = stack.enter_context(opened)
                indexing = Indexing.of(source.info, index_base)
                request, targets, source = define_task(
                    with_implied_task(request, source.info), source
                )
                stack.enter_context(placing_faults(targets, source))
            validating, testing = (
                None
                if rows is None
                else stack.enter_context(_open_other(role, rows, indexing, targets, job))
                for role, rows in (("validation", validation), ("test", test))
            )
        given_centres = None if centres is None else _centres_block(centres, indexing)
        if given_centres:
            request = _with_centres(request, given_centres.n_rows)
        if job.cluster and not source.shareable:
            logger.warning("Arrays stay in this process. Write them to a file to use the cluster.")
        yield Inputs.of(
            *(source, targets, job, request),
            stopwatch=stopwatch,
            indexing=indexing,
            template=template,
            centres=given_centres,
            validation=validating,
            test=testing,
        )


@contextmanager
def _open_other(
    role: str, rows: Any, indexing: Indexing, targets: Targets, job: Job
) -> Iterator[RowSource]:
    is_pair = isinstance(rows, tuple) and 2 <= len(rows) <= 4
    if not (is_pair or input_paths(rows) or is_source(rows) or library_of(rows)):
        raise OptionError(
            f"{role} must be a path, a Dataset, a frame with the target or a tuple (X, y)."
        )
    data, y, weights, exposure = (*(rows if is_pair else [rows]), None, None, None)[:4]
    job, y = job.for_other_rows(data, y, is_table=bool(indexing.schema))
    job = replace(job, exposure=exposure)
    with rows_for(indexing, job, data, y, targets, weights=weights) as source:
        targets.including(source.info)
        yield source


def _centres_block(centres: Any, indexing: Indexing) -> Block:
    block = Block.concatenate(ArraySource(centres, index_base=indexing.base).blocks())
    if not block.n_rows:
        raise OptionError("centres has no rows. Give at least one.")
    return block


def _with_centres(request: Request, n_centres: int) -> Request:
    if request.hidden not in (None, n_centres):
        raise OptionError(f"hidden is {request.hidden}, but there are {n_centres} centres.")
    return replace(request, hidden=n_centres)
