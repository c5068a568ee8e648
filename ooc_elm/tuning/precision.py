"""The one place that chooses the Gram pass's precision: the narrowest that costs no accuracy.

The choice follows the data and the sizes, never the CPU. The fit checks it on the held-out rows,
and repeats the pass in a wider precision if need be.
"""

from __future__ import annotations

import logging
from collections.abc import Callable

from ooc_elm.members.member import Problem
from ooc_elm.members.nodes.rounding import TOLERATED_NOISE
from ooc_elm.methods.method import NodeSettings
from ooc_elm.methods.table import METHODS, response_of
from ooc_elm.tuning import rules
from ooc_elm.tuning.pilot import Pilot, PilotSize, Trial

logger = logging.getLogger("ooc_elm")


def needs_pilot(settings: NodeSettings, n_rows: int) -> bool:
    long = n_rows * settings.hidden**2 >= rules.PILOT_WORK
    return long and "precision" in settings.free and METHODS[settings.method].has_prefixes


def choose_precision(
    settings: NodeSettings,
    problem: Problem,
    winner: Trial | None,
    start_pilot: Callable[[PilotSize], Pilot | None],
) -> str:
    """`winner` is the search's best trial, if there was a search."""
    info, possible = problem.source.info, METHODS[settings.method].precisions
    given = None if "precision" in settings.free else settings.precision
    weighted = info.weighted or len(problem.targets.class_weights) > 0
    roundable = response_of(settings).bounds is not None and not weighted
    if len(possible) == 1:
        if given not in (None, *possible):
            logger.info("%s has no Gram pass, and always works in %s.", settings.method, *possible)
        return possible[0]
    if given == "int8" and not roundable:
        reason = "rows have weights" if weighted else "the nodes' outputs are unbounded"
        logger.info("--precision int8 does not apply where %s, so float32 is used.", reason)
        return "float32"
    if given:
        return given
    if info.n_rows * settings.hidden**2 < rules.FLOAT32_WORK or (winner and winner.needs_float64):
        return "float64"
    # --plain is the published formula, which has no rounding to 255 levels.
    may_round = roundable and not settings.plain and settings.hidden >= rules.INT8_HIDDEN
    is_open = needs_pilot(settings, info.n_rows) and (may_round or not winner)
    pilot = start_pilot(PilotSize(*rules.PRECISION_PILOT)) if is_open else None
    if not pilot:
        return "float32"
    floats = pilot.trial(settings, "float32", near_C=winner.choice.C if winner else None)
    if not floats or floats.needs_float64:
        return "float64"
    if not may_round:
        return "float32"
    integers = pilot.trial(settings, "int8", floats.choice.C)
    if not integers or integers.choice.noise * rules.ROUNDING_CAUTION > TOLERATED_NOISE["int8"]:
        return "float32"
    rounded, exact = (
        pilot.problem.judge.squared_error(t.choice.scores) for t in (integers, floats)
    )
    return "int8" if rounded <= exact * (1 + rules.INT8_TOLERATED_LOSS) else "float32"
