"""`--time`: the clock of a training run."""

from __future__ import annotations

import math
import time
from dataclasses import replace

from ooc_elm.runtime.clock import Clock, measured_speed, parse_duration
from ooc_elm.training.inputs import Inputs


def deadline_after(duration: object) -> float:
    return math.inf if duration is None else time.monotonic() + parse_duration(duration)


def with_clock(inputs: Inputs, deadline: float) -> Inputs:
    if deadline == math.inf:
        return inputs
    clock = Clock(deadline, measured_speed(inputs.work.job.budget.cores))
    return replace(inputs, work=replace(inputs.work, clock=clock))
