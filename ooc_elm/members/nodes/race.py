"""Racing candidates: one round on one pilot, from which only the close ones go on."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from ooc_elm.head.penalties import walk
from ooc_elm.members import rules
from ooc_elm.members.nodes.methods.method import NodeSettings
from ooc_elm.members.nodes.pilot import Pilot, Trial
from ooc_elm.members.nodes.search import Candidate, Search
from ooc_elm.runtime.clock import Clock
from ooc_elm.runtime.progress import Advance

# The candidates that are still in the race, with their latest trials, best first.
Field = list[tuple[Candidate, Trial]]


@dataclass(eq=False)
class Round:
    """`earlier` is the round before. Once `clock` has run out, only a first trial is made."""

    search: Search
    pilot: Pilot
    clock: Clock
    advance: Advance
    earlier: Field

    def __post_init__(self) -> None:
        self._trials: dict[NodeSettings, Trial | None] = {}
        self._history = self.earlier[::-1]

    def opening(self) -> Field:
        """Scaling, then each method's sharpness and variants, one coordinate at a time."""
        first, *others = self.search.methods
        scales = self._ranked(Candidate(first, scale) for scale in self.search.scales)
        best = self._sharpened(scales[0])
        # A scaling may have lost only for want of the right sharpness.
        rescaled = [replace(best, scale=other.scale) for other in scales[1:2]]
        best = self._varied(self._ranked([best, *rescaled])[0])
        entrants = [best]
        for method in others:
            rival = Candidate(method, best.scale)
            if self.loss(rival) <= rules.HOPELESS * self.loss(best):
                rival = self._sharpened(rival)
            if self.loss(rival) <= rules.CLOSE**2 * self.loss(best):
                entrants.append(self._varied(rival))
        field = self._field(entrants)
        # A scaling that is ahead with few nodes must beat the likeliest one again with more.
        finalists, likeliest = [candidate for candidate, _ in field], self.search.scales[0]
        leader = finalists[0]
        if leader.scale != likeliest:
            finalists.append(replace(leader, scale=likeliest))
        elif leader.method == first and scales[1:]:
            other = replace(leader, scale=next(c.scale for c in scales if c.scale != likeliest))
            if self.loss(other) < (1 - rules.SHARPNESS_TIE) * self.loss(leader):
                finalists.append(other)
        return self._field(finalists)

    def short_opening(self) -> Field:
        """For nodes that will not lead: each method as guessed, and the better one sharper."""
        scale = self.search.scales[0]
        best = self._ranked(Candidate(method, scale) for method in self.search.methods)[0]
        return self._field([best, replace(best, sharpness=2)])[:1]

    def rerun(self) -> Field:
        """The earlier round's field, on this pilot. The likeliest scaling has the first place."""
        leader, *others = (candidate for candidate, _ in self.earlier)
        likeliest = replace(leader, scale=self.search.scales[0])
        return self._field([likeliest] * (likeliest in others) + [leader, *others])

    def settled(self, leader: Candidate, is_small: bool) -> Field:
        """The leader at its final sharpness. `is_small` compares this pilot with the real run."""

        def is_within(start: Candidate, steps: int, factor: float) -> bool:
            return self.loss(_sharper(start, steps)) < factor * self.loss(start)

        best, better = leader, 1 - rules.SHARPNESS_TIE
        # Softer nodes are tried only if sharper ones are clearly worse.
        stride = 2 if is_within(best, 2, rules.PLATEAU) else -2
        while abs(best.sharpness - leader.sharpness) < 12 and is_within(best, stride, better):
            best = _sharper(best, stride)
        # More nodes favour sharper ones, so a larger run takes the sharp end of a plateau.
        slack = rules.PLATEAU if is_small else better
        steps = 2 * is_within(best, 2, slack)
        steps += is_within(best, steps + 1, slack)
        return self._field([_sharper(best, steps)])

    def _sharpened(self, start: Candidate) -> Candidate:
        # Near-ties go to the sharper nodes, which more rows favour and which need less precision.
        def loss_at(softness: int) -> float:
            return self.loss(replace(start, sharpness=-softness))

        softness = walk(loss_at, -start.sharpness, (2,), 12, rules.SHARPNESS_TIE)
        return replace(start, sharpness=-softness)

    def _varied(self, start: Candidate) -> Candidate:
        best = self._ranked([start, *self.search.variants(start)])[0]
        return start if best == start else self._sharpened(best)

    def _field(self, candidates: list[Candidate]) -> Field:
        trials = [(c, trial) for c in self._ranked(candidates) if (trial := self._trial(c))]
        if not trials:
            raise self.pilot.failure
        return [(c, trial) for c, trial in trials if trial.loss <= rules.CLOSE * trials[0][1].loss]

    def _ranked(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        """Best first. A later candidate must win by a margin, since earlier ones are likelier."""
        items = list(dict.fromkeys(candidates))
        return sorted(items, key=lambda c: self.loss(c) * (1 if c is items[0] else rules.PLATEAU))

    def loss(self, candidate: Candidate) -> float:
        trial = self._trial(candidate)
        return trial.loss if trial else np.inf

    def _trial(self, candidate: Candidate) -> Trial | None:
        settings = self.search.resolve(candidate)
        if settings not in self._trials:
            if self.clock.has_run_out() and any(self._trials.values()):
                return None
            trial = self.pilot.trial(settings, near_C=self._likely_C(candidate))
            self._trials[settings] = trial
            self._history += [(candidate, trial)] if trial else []
            self.advance(1)
        return self._trials[settings]

    def _likely_C(self, candidate: Candidate) -> float | None:
        """From the latest trial of the same kind that is nearest in sharpness."""
        kind = (candidate.method, candidate.activation)
        alike = [(c, t) for c, t in self._history[::-1] if (c.method, c.activation) == kind]
        if not alike:
            return None
        other, trial = min(alike, key=lambda pair: abs(pair[0].sharpness - candidate.sharpness))
        return trial.choice.C * rules.C_PER_SHARPNESS ** (candidate.sharpness - other.sharpness)


def _sharper(candidate: Candidate, steps: int) -> Candidate:
    return replace(candidate, sharpness=candidate.sharpness + steps)
