"""How many nodes are expected to pay for the Gram pass, judged from the pilots' trend."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ooc_elm.members import rules
from ooc_elm.members.nodes.pilot import Trial
from ooc_elm.objective.blending import LEAST_GAIN, LEAST_SHARE
from ooc_elm.objective.criterion import STANDARD_ERRORS, Criterion


def is_saturated(trial: Trial, n_rows: int) -> bool:
    """Whether a trial had most of the rows, and its last doubling of the nodes gained little."""
    had_most_rows = trial.n_rows >= rules.SATURATED_ROW_SHARE * n_rows
    return had_most_rows and trial.choice.last_gain < rules.SATURATED_GAIN


def nodes_that_pay_alone(trial: Trial, n_rows: int) -> int | None:
    """A bound, if a part of the pilot's nodes did as well as all. More rows can use more nodes."""
    if is_saturated(trial, n_rows):
        return trial.n_hidden
    if trial.choice.n_hidden == trial.n_hidden:
        return None
    enough = rules.ROOM_BEYOND_PILOT * trial.choice.n_hidden * math.sqrt(n_rows / trial.n_rows)
    return max(rules.FEWEST_NODES_ALONE, int(round(enough, -2)))


def nodes_that_pay_beside(
    rival: np.ndarray,
    small: Trial,
    large: Trial,
    n_rows: int,
    most: int,
    seconds: Callable[[int], float],
) -> tuple[int, float | None]:
    """The nodes, up to `most`, whose gain beside `rival` most exceeds their price, and that gain.

    `rival` has the other members' scores of the judged rows, of which both trials scored the
    first. The nodes' error, and their distance from the rival, are taken to go on shrinking as
    they did from the small pilot to the large one. `seconds` is one core's for so many nodes.
    """
    criterion = small.criterion
    rows = slice(0, min(len(small.choice.scores), len(large.choice.scores)))
    scores = [criterion.comparable(trial.choice.scores[rows]) for trial in (small, large)]
    rival = criterion.comparable(rival[rows])

    def distance(first: np.ndarray, second: np.ndarray) -> float:
        squares = ((first[rows] - second[rows]) ** 2).sum(axis=1)
        return float(criterion.weights[rows] @ squares) + 1e-300

    errors = [distance(own, criterion.goals) for own in scores]
    gaps = [distance(own, rival) for own in scores]
    rival_error = distance(rival, criterion.goals)
    # On a long file a wrong guess costs most of the run, so the pilots must be sure of their gain.
    is_wary = n_rows >= rules.CELLS_LEAD_ROWS
    knew, knows = (_own_knowledge(own, rival, criterion, rows) for own in scores)
    surest_gain = rules.SURE_GAIN_GROWTH * knows**2 / (4 * gaps[1] * rival_error) if is_wary else 1
    if errors[1] < rival_error and not is_wary:
        return most, None
    trend = min(1.0, errors[1] / errors[0])
    gap_trend = float(np.clip(gaps[1] / gaps[0], trend**2, 1))
    # More rows alone help fixed nodes by about half of what the pilots' growth did.
    row_steps = min(1.0, math.log(max(1.0, n_rows / large.n_rows), 4)) / 2
    node_growth = math.log(max(2.0, large.n_hidden / small.n_hidden))

    def gain_of(n_hidden: int) -> float:
        steps = row_steps + math.log(n_hidden / large.n_hidden) / node_growth
        error, gap = errors[1] * trend**steps, gaps[1] * gap_trend**steps
        if is_wary and error > rival_error:  # the rest of their progress only nears the rival
            gap = min(gap, error - rival_error + knows + max(0.0, knows - knew) * max(0.0, steps))
        share = float(np.clip((rival_error - error + gap) / (2 * gap), 0, 1))
        blend = (1 - share) * rival_error + share * error - share * (1 - share) * gap
        gain = min(surest_gain, 1 - blend / rival_error)
        return gain * (share > LEAST_SHARE and gain > LEAST_GAIN)

    def profit(n_hidden: int) -> float:
        price = min(rules.PRICE_A_SECOND * seconds(n_hidden), rules.PRICE_A_NODE * n_hidden)
        return gain_of(n_hidden) - price

    halves = [most >> k for k in range(8) if most >> k > rules.FEWEST_NODES_BESIDE]
    best = max([min(most, rules.FEWEST_NODES_BESIDE), *halves], key=profit)
    return best, gain_of(best)


def _own_knowledge(
    scores: np.ndarray, rival: np.ndarray, criterion: Criterion, rows: slice
) -> float:
    """How far the scores lean against the rival's errors, less what a few wild rows could give."""
    leans = 2 * ((rival[rows] - criterion.goals[rows]) * (rival[rows] - scores[rows])).sum(axis=1)
    leans *= criterion.weights[rows]
    return max(0.0, float(leans.sum() - STANDARD_ERRORS * np.linalg.norm(leans)))
