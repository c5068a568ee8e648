"""`write_report`: checks what can fail early, scores the rows, then draws."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ooc_elm.errors import OocElmError
from ooc_elm.model.model import Model, as_model, input_paths
from ooc_elm.model.scoring import rows_for
from ooc_elm.passes.job import open_job
from ooc_elm.passes.planner import MIB
from ooc_elm.report import evidence
from ooc_elm.runtime.atomic import atomic_output, check_output
from ooc_elm.runtime.machine import release_memory

# matplotlib itself, its fonts, and the largest figures.
_DRAWING_BYTES = 80 * MIB


def write_report(
    model: Model | str | Path, output: str | Path, data: Any = None, y: Any = None, **run: Any
) -> None:
    """Write one self-contained HTML page about a model, and its scores on `data` if given.

    The keywords `**run` are those of `Model.evaluate`. This needs the extra `plot`.
    """
    if not find_spec("matplotlib"):
        raise OocElmError("A report needs the extra plot. Install it: pip install matplotlib")
    check_output(output, input_paths(model))
    title = "ooc-elm report" + ("" if isinstance(model, Model) else f": {Path(model).name}")
    model = as_model(model, run.get("mem"))
    info, state = model.info(), model._state
    found = evidence.from_training(info)
    with open_job(data, writes=output, **run) as job:
        job.require(job.budget.baseline_bytes + _DRAWING_BYTES, "Drawing the report")
        if data is not None:
            with rows_for(state.indexing, job, data, y, state.targets) as source:
                found.append(evidence.from_rows(state, source, job))
    del model, state
    release_memory()
    # Only now, so that matplotlib and the pass over the rows never share the budget.
    from ooc_elm.report.page import render

    page = render(title, info, found)
    with atomic_output(output) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="replace")
