"""The one place that chooses the Gram pass's precision: the narrowest that costs no accuracy.

The choice follows the data and the sizes, never the CPU. The fit checks it on the held-out rows,
and repeats the pass in a wider precision if need be.
"""

from __future__ import annotations

import logging
from collections.abc import Callable

from ooc_elm.hidden.layer import LEVELS
from ooc_elm.members import rules
from ooc_elm.members.nodes.methods.method import NodeSettings
from ooc_elm.members.nodes.methods.registry import METHODS, response_of
from ooc_elm.members.nodes.pilot import Pilot, PilotSize, Trial
from ooc_elm.members.nodes.rounding import TOLERATED_NOISE
from ooc_elm.members.problem import Problem, Workload

logger = logging.getLogger("ooc_elm")


def needs_pilot(settings: NodeSettings, n_rows: int) -> bool:
    long = n_rows * settings.hidden**2 >= rules.PILOT_WORK
    return long and "precision" in settings.free and METHODS[settings.method].has_prefixes


def likely_precisions(settings: NodeSettings, work: Workload) -> list[str]:
    """What the choice may be, narrowest first, as far as sizes tell. A fit may widen it."""
    possible, n_rows = METHODS[settings.method].precisions, work.source.info.n_rows
    if len(possible) == 1:
        return list(possible)
    roundable = _why_not_roundable(settings, work) is None
    if "precision" not in settings.free:
        return [settings.precision if roundable or settings.precision != "int8" else "float32"]
    if n_rows * settings.hidden**2 < rules.FLOAT32_WORK:
        return ["float64"]
    # --plain is the published formula, which has no rounding to 255 levels.
    may_round = roundable and not settings.plain and settings.hidden >= rules.INT8_HIDDEN
    is_worth_it = needs_pilot(settings, n_rows) or _penalty_hides_rounding(settings, n_rows)
    return ["int8"] * (may_round and is_worth_it) + ["float32"]


def choose_precision(
    settings: NodeSettings,
    problem: Problem,
    winner: Trial | None,
    start_pilot: Callable[[PilotSize], Pilot | None],
) -> str:
    """`winner` is the search's best trial, if there was a search."""
    likely, possible = likely_precisions(settings, problem), METHODS[settings.method].precisions
    if "precision" not in settings.free:
        if settings.precision not in possible:
            logger.info("%s has no Gram pass, and always works in %s.", settings.method, *possible)
        elif settings.precision not in likely:
            reason = _why_not_roundable(settings, problem)
            logger.info("--precision int8 does not apply where %s, so float32 is used.", reason)
        return likely[0]
    if "float32" not in likely or (winner and winner.needs_float64):
        return "float64"
    may_round = "int8" in likely
    if may_round and _penalty_hides_rounding(settings, problem.source.info.n_rows):
        return "int8"
    is_open = may_round or (not winner and needs_pilot(settings, problem.source.info.n_rows))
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
    rounded, exact = (pilot.problem.criterion.error(t.choice.scores) for t in (integers, floats))
    return "int8" if rounded <= exact * (1 + rules.INT8_TOLERATED_LOSS) else "float32"


def _penalty_hides_rounding(settings: NodeSettings, n_rows: int) -> bool:
    """Rounding adds its variance to the sums' diagonal, once a row, just as a penalty does.

    A kernel is left to the pilot, since its codes also clip the rows near its centres.
    """
    response = response_of(settings)
    if "C" in settings.free or not settings.C or response.is_kernel or not response.bounds:
        return False
    variance = ((response.bounds[1] - response.bounds[0]) / LEVELS) ** 2 / 12
    return bool(n_rows * variance * settings.C <= rules.INT8_TOLERATED_LOSS)


def _why_not_roundable(settings: NodeSettings, work: Workload) -> str | None:
    targets = work.targets
    if work.source.info.weighted or len(targets.class_weights) or targets.amounts.has_exposure:
        return "rows have weights"
    return "the nodes' outputs are unbounded" if response_of(settings).bounds is None else None
