"""Tuning the nodes member: a race over growing pilots, then its size and precision."""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property

from ooc_elm.members import rules
from ooc_elm.members.maps.stages import start_course
from ooc_elm.members.nodes.methods.method import NodeSettings
from ooc_elm.members.nodes.payoff import (
    is_saturated,
    nodes_that_pay_alone,
    nodes_that_pay_beside,
)
from ooc_elm.members.nodes.pilot import Pilot, PilotSize, Trial
from ooc_elm.members.nodes.precision import choose_precision
from ooc_elm.members.nodes.race import Field, Round
from ooc_elm.members.nodes.search import Search
from ooc_elm.members.nodes.sizes import (
    largest_nodes,
    methods_to_try,
    node_seconds,
    sized,
    within_time,
)
from ooc_elm.members.problem import Problem, Proposal
from ooc_elm.members.race import rival_scores
from ooc_elm.runtime.clock import Clock
from ooc_elm.runtime.progress import Advance, progress

logger = logging.getLogger("ooc_elm")


@dataclass(eq=False)
class NodeTuner:
    """The opening round runs once, when it is first needed; other members compare with it too."""

    problem: Problem

    @classmethod
    def of(cls, problem: Problem) -> NodeTuner:
        """The run's one tuner."""
        return problem.searches.setdefault("nodes", cls(problem))

    def __post_init__(self) -> None:
        self.request = self.problem.request
        self._opened: Field | None = None
        self._opening_size = PilotSize(*rules.COARSE_PILOT)
        self._has_noted_budget = False

    @cached_property
    def search(self) -> Search:
        course = start_course(self.request, self.problem) if self.request.maps_nodes else None
        return Search(self.request, methods_to_try(self.request), self.problem.draw, course)

    @property
    def finalists(self) -> Field:
        """Best first; none if there is nothing to search, or no room to."""
        return self._opening(self.problem, Round.opening)

    def start_pilot(self, size: PilotSize, problem: Problem) -> Pilot | None:
        """A pilot of this size or as large as fits."""
        request, sizing = self.request, problem.sizing
        largest = largest_nodes(request, sizing)
        fitting = size.within(sizing, largest)
        is_cut = fitting is None or fitting.n_rows < min(size.n_rows, sizing.info.n_rows)
        if is_cut and not self._has_noted_budget:
            logger.info("The budget cuts the search short; a larger --mem may find a better model.")
            self._has_noted_budget = True
        if fitting is None:
            return None
        problem.job.require(fitting.planned_bytes(sizing, largest), "The search")
        return Pilot(problem, fitting)

    def proposal(self, problem: Problem) -> Proposal:
        """For `problem`, which has the memory and the time that the earlier members left.

        Where one of them leads, the search is a few trials, and precision gets no pilot.
        """
        request, sizing, n_rows = self.request, problem.sizing, problem.source.info.n_rows
        follows, most, gain = (
            bool(problem.leaders) and request.hidden is None,
            request.max_hidden,
            None,
        )
        if "linear" in problem.leaders:
            most = min(most, rules.HIDDEN_BESIDE_LINEAR)
        field = self._opening(problem, Round.short_opening if follows else Round.opening)
        winner = field[0][1] if field else None
        settings = sized(winner.settings if winner else self.search.guess(), most, sizing)
        if winner:
            n_hidden = within_time(settings, sizing, problem.clock).hidden
            opener, winner = winner, self._finals(problem, field, n_hidden, follows)
            paying, gain = self._paying_nodes(problem, opener, winner, settings)
            settings = sized(winner.settings, min(most, paying), sizing)
            if "C" in settings.free:
                # More nodes want a smaller C, and the walk is quickest from just below the best.
                is_larger = settings.hidden > winner.n_hidden
                settings = replace(settings, C=winner.choice.C / (3 if is_larger else 1))
        if problem.centres and request.hidden and request.method == "rkelm":
            settings = replace(settings, hidden=request.hidden)  # given centres may outnumber rows
        elif settings.hidden < (request.hidden or 0):
            logger.info("There are only %d rows, so all of them are centres.", n_rows)

        def start_pilot(size: PilotSize) -> Pilot | None:
            return None if follows else self._timely_pilot(size, problem, problem.clock, 10)

        settings = within_time(settings, sizing, problem.clock)
        precision = choose_precision(settings, problem, winner, start_pilot)
        settings = within_time(replace(settings, precision=precision), sizing, problem.clock)
        return Proposal(settings, gain)

    def _opening(self, problem: Problem, play: Callable[[Round], Field]) -> Field:
        """With more rows each time, for as long as nothing beats a constant."""
        if self._opened is not None:
            return self._opened
        self._opened, size = [], self._opening_size
        clock = problem.clock.share(rules.OPENING_TIME_SHARE)
        pilot = self.start_pilot(size, problem) if self.search.is_needed() else None
        while pilot:
            self._opened, self._opening_size = self._round(pilot, clock, self._opened, play), size
            is_signal = pilot.problem.criterion.beats_constant(self._opened[0][1].choice.scores)
            if is_signal or play is Round.short_opening:
                break
            size, n_rows, pilot = size.grown(), pilot.n_rows, None
            if self._can_grow(size, n_rows, problem, clock, rules.OPENING_TRIALS):
                pilot = self.start_pilot(size, problem)
        return self._opened

    def _finals(self, problem: Problem, field: Field, n_hidden: int, follows: bool) -> Trial:
        """Race the field with more nodes, and with more rows for as long as the lead changes."""
        if n_hidden <= field[0][1].n_hidden:
            return field[0][1]
        clock = problem.clock.share(rules.FINALS_TIME_SHARE)
        size = PilotSize(*rules.FINE_PILOT).for_finals(self._opening_size, problem.source.info)
        pilot = self._timely_pilot(size, problem, clock, 2)
        if not pilot or pilot.n_hidden <= field[0][1].n_hidden:
            return field[0][1]
        if follows:
            return self._round(pilot, clock, field[:1], Round.rerun)[0][1]
        while True:
            with _searching(pilot) as advance:
                current = Round(self.search, pilot, clock, advance, field)
                former, field = field[0][0], current.rerun()
                is_upset = current.loss(former) > rules.PLATEAU * field[0][1].loss
                size = size.grown()
                if not (
                    is_upset
                    and field[1:]
                    and self._can_grow(size, pilot.n_rows, problem, clock, rules.FINAL_TRIALS)
                ):
                    is_small = n_hidden > 1.5 * pilot.n_hidden and not is_saturated(
                        field[0][1], problem.source.info.n_rows
                    )
                    return current.settled(field[0][0], is_small)[0][1]
            del current, pilot
            if not (pilot := self.start_pilot(size, problem)):
                return field[0][1]

    def _paying_nodes(
        self, problem: Problem, opener: Trial, winner: Trial, largest: NodeSettings
    ) -> tuple[int, float | None]:
        n_rows = problem.source.info.n_rows
        if "hidden" not in largest.free:
            return largest.hidden, None
        most = min(largest.hidden, nodes_that_pay_alone(winner, n_rows) or largest.hidden)
        if not problem.earlier or opener.judged is None or winner.judged is None:
            return most, None
        rival = rival_scores(problem)[opener.judged]

        def seconds(n_hidden: int) -> float:
            smaller = replace(largest, hidden=n_hidden, precision="float32")
            return node_seconds(smaller, problem.sizing, cores=1)

        return nodes_that_pay_beside(rival, opener, winner, n_rows, most, seconds)

    def _round(
        self, pilot: Pilot, clock: Clock, earlier: Field, play: Callable[[Round], Field]
    ) -> Field:
        with _searching(pilot) as advance:
            return play(Round(self.search, pilot, clock, advance, earlier))

    def _timely_pilot(
        self, size: PilotSize, problem: Problem, clock: Clock, n_trials: int
    ) -> Pilot | None:
        seconds = size.seconds(problem.sizing, largest_nodes(self.request, problem.sizing))
        return self.start_pilot(size, problem) if clock.allows(n_trials * seconds) else None

    def _can_grow(
        self, size: PilotSize, former_rows: int, problem: Problem, clock: Clock, n_trials: int
    ) -> bool:
        """Whether the file, the budget and the clock have room for clearly more rows."""
        sizing = problem.sizing
        largest = largest_nodes(self.request, sizing)
        return (
            size.n_rows <= rules.MOST_PILOT_ROWS
            and size.sizing(sizing).info.n_rows >= 2 * former_rows
            and size.planned_bytes(sizing, largest) <= sizing.budget.total_bytes
            and clock.allows(n_trials * size.seconds(sizing, largest))
        )


def _searching(pilot: Pilot) -> AbstractContextManager[Advance]:
    return progress(f"Searching on {pilot.n_rows:,} rows", None, "trials")
