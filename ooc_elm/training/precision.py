"""`--precision auto`: the narrowest arithmetic that pays and costs no accuracy.

The choice follows the data and the sizes, never the CPU. It is checked again on the held-out
rows after the pass, which is then repeated in a wider precision if need be.
"""

from __future__ import annotations

import logging
from collections.abc import Callable

from ooc_elm.training.options import Options
from ooc_elm.training.pilot import CAUTION, Pilot, PilotSize, Trial
from ooc_elm.training.problem import response_of
from ooc_elm.training.rounding import TOLERATED_NOISE

logger = logging.getLogger("ooc_elm")

# In rows x nodes**2, of which float32 does about 1e11 a second on a core.
FLOAT32_WORK = 4e10
PILOT_WORK = 2e11  # from here on, int8 saves more time than its pilot takes
INT8_HIDDEN = 1000
PRECISION_PILOT = PilotSize(3000, 640)
_TOLERATED_LOSS = 0.004


def needs_pilot(options: Options, n_rows: int) -> bool:
    long = n_rows * int(options.hidden or 0) ** 2 >= PILOT_WORK
    return long and options.precision is None and options.method not in ("kelm", "svd")


def choose_precision(
    options: Options,
    n_rows: int,
    weighted: bool,
    winner: Trial | None,
    start_pilot: Callable[[PilotSize], Pilot | None],
) -> str:
    """`winner` is the search's best trial, if there was a search."""
    n_hidden = int(options.hidden or 0)
    roundable = response_of(options).bounds is not None and not weighted
    if options.method == "kelm":
        if options.precision not in (None, "float64"):
            logger.info("kelm has no Gram pass, and always works in float64.")
        return "float64"
    if options.precision == "int8" and not roundable:
        reason = "rows have weights" if weighted else "the nodes' outputs are unbounded"
        logger.info("--precision int8 does not apply where %s, so float32 is used.", reason)
        return "float32"
    if options.precision:
        return options.precision
    if n_rows * n_hidden**2 < FLOAT32_WORK or (winner and winner.needs_float64):
        return "float64"
    pilot = start_pilot(PRECISION_PILOT) if needs_pilot(options, n_rows) else None
    if not pilot:
        return "float32"
    floats = pilot.trial(options, "float32")
    if not floats or floats.needs_float64:
        return "float64"
    # --plain is the published formula, which has no rounding to 255 levels.
    if not roundable or options.plain or n_hidden < INT8_HIDDEN:
        return "float32"
    integers = pilot.trial(options, "int8", floats.choice.C)
    if not integers or integers.choice.noise * CAUTION > TOLERATED_NOISE["int8"]:
        return "float32"
    errors = [pilot.criterion.squared_error(trial.choice.scores) for trial in (integers, floats)]
    return "int8" if errors[0] <= errors[1] * (1 + _TOLERATED_LOSS) else "float32"
