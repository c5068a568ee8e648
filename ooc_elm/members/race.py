"""The race between members: whether each is worth its passes."""

from __future__ import annotations

import numpy as np

from ooc_elm.members import rules
from ooc_elm.members.problem import Problem, Proposal
from ooc_elm.objective.blending import (
    LEAST_GAIN,
    LEAST_SHARE,
    best_shares,
    blended,
    price_of,
    sharpened,
)

# Under --time, a later member needs at least these seconds of a typical core to be of any use.
_FEWEST_SECONDS = 2.5
# The shares of the error that a faint signal explains.
_FAINT = (0.02, 0.15)
# Rows with more values are images or signals, which suit the nodes at any length.
_SHORT_ROW = 64
# A pilot is judged on so many rows at least, and is given so many standard errors.
_FEWEST_RACE_ROWS, _DOUBT = 200, 0.25
# A member may gain so many times what its pilot does, but not with so many times the others' error.
_ROUGH_HOPE, _HOPE, _FAR_BEHIND = 2.0, 1.5, 1.6
# What a rough pilot that is so far behind may still come to gain.
_OUTSIDE_GAIN = 0.04


def is_worth_tuning(problem: Problem) -> bool:
    """For a member that the user has not asked for."""
    return not problem.earlier or problem.clock.allows(_FEWEST_SECONDS)


def leaves_only_noise(problem: Problem) -> bool:
    """Whether a leader has found a signal, but one so faint that local detail would drown."""
    if not problem.leaders:
        return False
    criterion = problem.blending
    explained = 1 - criterion.error(rival_scores(problem)) / (criterion.constant_error() or 1)
    return _FAINT[0] < explained < _FAINT[1] and not criterion.is_lopsided


def leaves_only_detail(problem: Problem) -> bool:
    """Whether the network leads on a long table, where one smooth layer could add nothing."""
    info = problem.source.info
    is_long_table = info.n_rows >= rules.CELLS_LEAD_ROWS and info.nnz <= _SHORT_ROW * info.n_rows
    return is_long_table and "network" in problem.leaders


def is_worth_fitting(proposal: Proposal, problem: Problem) -> bool:
    """For a member that the user has not asked for, once its pilots are done."""
    gain = proposal.expected_gain
    return not problem.earlier or gain is None or gain > LEAST_GAIN


def rival_scores(problem: Problem) -> np.ndarray:
    """The held-out scores of the earlier members' best blend."""
    scores = {name: fit.scores for name, fit in problem.earlier.items()}
    return blended(scores, best_shares(problem.blending, scores)[0])


def pilot_gain(problem: Problem, scores: np.ndarray) -> float | None:
    """`Proposal.expected_gain` of a pilot, from its scores of the first held-out rows."""
    if not problem.earlier:
        return None
    both = {
        "rival": rival_scores(problem)[: len(scores)],
        "pilot": problem.targets.unmarked(scores),
    }
    shares, gains = best_shares(problem.blending, both)
    return gains["pilot"] * (shares["pilot"] > LEAST_SHARE)


def may_earn(
    problem: Problem, rows: np.ndarray, scores: np.ndarray, n_bytes: int, is_rough: bool
) -> bool:
    """Whether a member of `n_bytes` may earn a share, by a pilot's scores of held-out `rows`.

    A pilot `is_rough` if the member has yet to learn its map, which can change a poor one wholly.
    """
    criterion = problem.criterion
    if not problem.earlier or len(rows) < _FEWEST_RACE_ROWS:
        return True
    rival = rival_scores(problem)
    pilot = rival.copy()
    pilot[rows] = sharpened(criterion, problem.targets.unmarked(scores), rows)
    rival, pilot = criterion.comparable(rival)[rows], criterion.comparable(pilot)[rows]
    weights, errors, gaps = criterion.weights[rows], rival - criterion.goals[rows], rival - pilot
    # A blend gains by as much as the pilot leans against the rival's errors.
    leans = weights * (errors * gaps).sum(axis=1)
    lean = max(0.0, leans.sum() + _DOUBT * np.linalg.norm(leans - leans.mean()))
    gap, error = (weights @ np.square(part).sum(axis=1) + 1e-300 for part in (gaps, errors))
    share, hope = min(1.0, lean / gap), _ROUGH_HOPE if is_rough else _HOPE
    if error + gap - 2 * leans.sum() > _FAR_BEHIND * error:
        # Near rows are of less use where the held-out ones are later, or from other groups.
        return is_rough and not problem.held.split and price_of(n_bytes) < _OUTSIDE_GAIN
    return bool(hope * share * (2 * lean - share * gap) / error > LEAST_GAIN + price_of(n_bytes))
