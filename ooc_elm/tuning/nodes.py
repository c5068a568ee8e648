"""Tuning the nodes member: the search's two rounds, then its size and precision."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace
from functools import cached_property

from ooc_elm.members.member import Problem
from ooc_elm.methods.method import NodeSettings
from ooc_elm.options import Request
from ooc_elm.runtime.progress import progress
from ooc_elm.tuning import rules
from ooc_elm.tuning.pilot import Pilot, PilotSize, Trial, TrialLog
from ooc_elm.tuning.precision import choose_precision
from ooc_elm.tuning.search import Candidate, Search
from ooc_elm.tuning.sizes import largest_nodes, methods_to_try, sized

logger = logging.getLogger("ooc_elm")


@dataclass(eq=False)
class NodeTuner:
    """The coarse round runs once, when it is first needed; other members compare with it too."""

    request: Request
    problem: Problem
    log: TrialLog

    @cached_property
    def search(self) -> Search:
        return Search(self.request, methods_to_try(self.request), self.problem.draw)

    @cached_property
    def finalists(self) -> list[tuple[Candidate, Trial]]:
        """Best first; none if there is nothing to search, or no room to."""
        size = PilotSize(*rules.COARSE_PILOT)
        pilot = self.start_pilot(size, self.problem) if self.search.is_needed() else None
        with progress("Searching", None, "trials") as advance:
            return self.search.coarse(pilot, advance) if pilot else []

    def start_pilot(self, size: PilotSize, problem: Problem) -> Pilot | None:
        """A pilot of this size or as large as fits."""
        request, sizing = self.request, problem.sizing
        largest = largest_nodes(request, sizing)
        fitting = size.within(sizing, largest)
        if fitting is None or fitting.n_rows < min(size.n_rows, sizing.info.n_rows):
            logger.info("The budget cuts the search short; a larger --mem may find a better model.")
        if fitting is None:
            return None
        problem.job.require(fitting.planned_bytes(sizing, largest), "The search")
        return Pilot(problem, str(request.metric), request.seed, fitting, self.log)

    def settings(self, problem: Problem, most_beside_leader: int | None) -> NodeSettings:
        """For `problem`, which has the memory that the other members left.

        Where another member leads, the nodes are few and the fine round is left out.
        """
        request, sizing, n_rows = self.request, problem.sizing, problem.source.info.n_rows
        winner = self.finalists[0][1] if self.finalists else None

        def start_pilot(size: PilotSize) -> Pilot | None:
            pilot = self.start_pilot(size, problem)
            if pilot and winner:
                pilot.start_from(winner)
            return pilot

        n_hidden = min(largest_nodes(request, sizing).hidden, n_rows)
        is_larger = n_hidden > PilotSize(*rules.COARSE_PILOT).n_hidden
        if winner and is_larger and not most_beside_leader:
            winner = self._fine(start_pilot(PilotSize(*rules.FINE_PILOT)), n_hidden) or winner
        settings = winner.settings if winner else self.search.guess()
        most = min(request.max_hidden, most_beside_leader or request.max_hidden)
        settings = sized(settings, most, sizing)
        if problem.centres and request.hidden and request.method == "rkelm":
            settings = replace(settings, hidden=request.hidden)  # given centres may outnumber rows
        elif settings.hidden < (request.hidden or 0):
            logger.info("There are only %d rows, so all of them are centres.", n_rows)
        if winner and "C" in settings.free:
            settings = replace(settings, C=winner.choice.C)
        return replace(settings, precision=choose_precision(settings, problem, winner, start_pilot))

    def _fine(self, pilot: Pilot | None, n_hidden: int) -> Trial | None:
        candidates = [candidate for candidate, _ in self.finalists]
        with progress("Searching", None, "trials") as advance:
            return self.search.fine(pilot, candidates, n_hidden, advance) if pilot else None
