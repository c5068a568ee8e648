"""`train`: open the inputs, plan, draw samples, tune and fit each member, blend, test and save."""

from __future__ import annotations

from datetime import timedelta
from pathlib import Path
from typing import Any, Literal, overload

from ooc_elm.model.fitting.members import fit_model
from ooc_elm.model.model import Model, as_model
from ooc_elm.options import Request
from ooc_elm.runtime.atomic import require_space
from ooc_elm.runtime.progress import step
from ooc_elm.training.checkpoints import rows_to_resume, with_checkpoints
from ooc_elm.training.finishing import test_and_save
from ooc_elm.training.inputs import open_inputs
from ooc_elm.training.like import learn_like, template_of
from ooc_elm.training.outline import estimated_seconds, outline_of
from ooc_elm.training.requests import check_saving, checked_request
from ooc_elm.training.timing import (
    check_max_rows,
    deadline_after,
    with_clock,
    with_rows,
    with_rows_flag,
)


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
    time: str | float | timedelta | None = None,
    max_rows: int | None = None,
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
        Rows to make choices on, and rows to evaluate at the end: paths, frames, or tuples
        ``(X, y)``, ``(X, y, weights)`` or ``(X, y, weights, exposure)``.
    output, slim, resume, checkpoint_every
        Where to save the model. Its checkpoint lies beside it while the pass runs.
    time
        The time that training may take, such as ``"90s"``, ``"10m"`` or a number of seconds.
    max_rows
        Learn only so many rows, spread over the data. `time` may choose this as a last resort.
    dry_run
        Return the plan and `estimated_seconds` as a dict, and train nothing.
    **keywords
        The other flags of `ooc-elm train`, by name: `method`, `hidden`, `C`, `mem` and so on.
    """
    # All that can fail without reading a row fails first.
    deadline = deadline_after(time)
    check_max_rows(max_rows)
    request = checked_request(keywords, has_centres=centres is not None)
    check_saving(request, output, slim, resume, checkpoint_every)
    template = None if like is None else template_of(as_model(like, keywords.get("mem")), request)

    given = {"weights": weights, "centres": centres, "validation": validation, "test": test}
    opened = open_inputs(
        request,
        data,
        y,
        **given,
        index_base=index_base,
        template=template,
        output=None if dry_run else output,
        run=Request.others(keywords),
    )
    with step("Training"), opened as inputs:
        if resume and time is not None:
            max_rows = max_rows or rows_to_resume(inputs, output)
        inputs = with_rows(with_clock(inputs, deadline), max_rows)
        outline = outline_of(inputs)  # refuses a job that cannot fit the budget
        if dry_run:
            return outline | {"estimated_seconds": estimated_seconds(inputs, outline["n_hidden"])}
        if output is not None and not slim:
            require_space(output, 4 * outline["n_hidden"] ** 2)
        inputs = with_checkpoints(inputs, output, checkpoint_every, resume)

        state = learn_like(template, inputs) if template else fit_model(inputs)
        return test_and_save(with_rows_flag(state, inputs), inputs, output, slim)
