"""`--time` and `--max-rows`: the clock of a run, and fewer rows where nothing else is enough."""

from __future__ import annotations

import bisect
import logging
import math
import time
from dataclasses import replace
from numbers import Integral
from typing import Any

from ooc_elm.data.view import n_left_out, thinned
from ooc_elm.errors import BudgetError, OptionError
from ooc_elm.members import rules
from ooc_elm.model.fitting.inputs import Inputs
from ooc_elm.model.state import State
from ooc_elm.runtime.clock import Clock, measured_speed, parse_duration
from ooc_elm.training.estimates import FIXED_SECONDS, estimate, testing_seconds

logger = logging.getLogger("ooc_elm")

# Testing and saving may take this share of a run's time; a larger test file makes it late.
_FINISHING_SHARE = 0.3
# Where rows must go, the cheapest model gets this share, so that a better one is still in reach.
_THINNED_SHARE, _FEWEST_ROWS = 0.6, 10_000
# Two fits are worth making in so many times the cheapest one's time.
_SPLIT_COST = 6


def deadline_after(duration: object) -> float:
    return math.inf if duration is None else time.monotonic() + parse_duration(duration)


def check_max_rows(max_rows: Any) -> None:
    is_count = isinstance(max_rows, Integral) and not isinstance(max_rows, bool)
    if max_rows is not None and not (is_count and max_rows > 0):
        raise OptionError(f"--max-rows is {max_rows!r}. Give a whole number above 0.")


def with_clock(inputs: Inputs, deadline: float) -> Inputs:
    """The inputs with a clock that leaves time to test and save."""
    if deadline == math.inf:
        return inputs
    clock = Clock(deadline, measured_speed(inputs.job.budget.cores, deadline))
    testing = testing_seconds(inputs, inputs.request.hidden)
    finishing = FIXED_SECONDS / 2 + testing
    clock = clock.leaving(min(finishing, _FINISHING_SHARE * clock.affordable_seconds()))
    return replace(inputs, clock=clock)


def with_rows(inputs: Inputs, max_rows: int | None) -> Inputs:
    """The inputs with so many rows, or else with those that their clock has time for."""
    if max_rows or not inputs.clock.is_limited:
        return _thinned(inputs, max_rows)
    inputs = _fitting_once(inputs)
    n_rows, n_all = _rows_in_time(inputs), inputs.source.info.n_rows
    if n_rows < n_all:
        logger.warning(
            "--time is too short for all %s rows, so the model learns %s of them, spread over "
            "the data. More time would give a better model.",
            f"{n_all:,}",
            f"{n_rows:,}",
        )
    return _thinned(inputs, n_rows)


def _fitting_once(inputs: Inputs) -> Inputs:
    """Judging by the latest rows takes two fits, and both would be poor in too short a time."""
    schema, request = inputs.source.info.schema, inputs.request
    if not (schema and schema.sorted_by) or schema.group or request.holdout or inputs.validation:
        return inputs
    if inputs.template or inputs.clock.allows(_SPLIT_COST * estimate(inputs).least):
        return inputs
    logger.info(
        "--time is too short to judge by the latest rows, so the held-out score is that of random "
        "ones, and says little of the future."
    )
    return replace(inputs, request=replace(request, holdout="random"))


def with_rows_flag(state: State, inputs: Inputs) -> State:
    """With a report that tells of rows that were left out."""
    source, report = inputs.source, state.report
    if not n_left_out(source):
        return state
    if "flags" in report:
        report = report | {"flags": f"{report['flags']} --max-rows {source.info.n_rows}"}
    return replace(state, report=report | {"n_rows_left_out": n_left_out(source)})


def _thinned(inputs: Inputs, n_rows: int | None) -> Inputs:
    source = inputs.source
    if n_rows is None or n_rows >= source.info.n_rows:
        return inputs
    return replace(inputs, source=thinned(source, int(n_rows)))


def _rows_in_time(inputs: Inputs) -> int:
    """All rows if the cheapest run fits the time, and else few enough to leave room for more."""
    n_all, affordable = inputs.source.info.n_rows, inputs.clock.affordable_seconds()

    def seconds(n_rows: int) -> float:
        try:
            return estimate(_thinned(inputs, n_rows)).least - FIXED_SECONDS
        except BudgetError:  # the outline will say so
            return 0.0

    # Work that does not depend on the rows is no reason to drop them.
    pointless = 2 * seconds(min(n_all, _FEWEST_ROWS))
    if seconds(n_all) <= max(pointless, rules.NODES_TIME_SHARE * affordable):
        return n_all
    is_given = inputs.request.hidden or inputs.template
    allowed = (rules.NODES_TIME_SHARE if is_given else _THINNED_SHARE) * affordable
    # In thousands, so that the flag is easy to read.
    counts = range(_FEWEST_ROWS, n_all, 1000)
    n_fitting = bisect.bisect(counts, False, key=lambda n_rows: seconds(n_rows) > allowed)
    return counts[max(0, n_fitting - 1)]
