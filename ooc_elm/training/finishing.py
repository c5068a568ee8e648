"""The end of a run: test the model, complete its report, and save it."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from ooc_elm.model.fitting.inputs import Inputs
from ooc_elm.model.model import Model
from ooc_elm.model.scoring import evaluate_rows
from ooc_elm.model.state import State
from ooc_elm.runtime.machine import release_memory
from ooc_elm.runtime.progress import step
from ooc_elm.runtime.records import array_bytes


def test_and_save(state: State, inputs: Inputs, output: str | Path | None, slim: bool) -> Model:
    job, stopwatch = inputs.job, inputs.stopwatch
    tested: dict[str, Any] = {}

    def reported() -> Model:
        memory = state.report["memory"]
        planned = max([memory["planned_bytes"], *job.ledger])
        return Model(
            replace(
                state,
                report=state.report
                | tested
                | {
                    "memory": memory | {"planned_bytes": planned},
                    "seconds": stopwatch.seconds(),
                },
            )
        )

    try:
        if inputs.test:
            release_memory()
            with stopwatch("test"):
                tested["test"] = evaluate_rows(state, inputs.test, job.holding(array_bytes(state)))
    finally:  # a fault in the test rows must not cost the model
        if output is not None:
            with stopwatch("save"), step("Saving"):
                reported().save(output, slim=slim)
                inputs.checkpoints.remove()
    return reported()
