"""Everything before the Gram pass: search, direct links, precision and the hidden layer."""

from __future__ import annotations

import logging
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.errors import BudgetError, DataError
from ooc_elm.hidden.layer import Layer
from ooc_elm.passes.job import Job
from ooc_elm.passes.targets import Targets
from ooc_elm.runtime.machine import release_memory
from ooc_elm.runtime.progress import progress
from ooc_elm.runtime.records import array_bytes
from ooc_elm.runtime.stopwatch import Stopwatch
from ooc_elm.training import direct
from ooc_elm.training.budgeting import Sizing
from ooc_elm.training.draws import Draw, HeldOut
from ooc_elm.training.nodes import NodeMaker
from ooc_elm.training.options import KERNEL_METHODS, Options
from ooc_elm.training.pilot import Pilot, PilotSize, Trial, family_of
from ooc_elm.training.precision import choose_precision
from ooc_elm.training.rounding import TOLERATED_FLOAT32_ERROR, in_precision
from ooc_elm.training.search import COARSE_PILOT, FINE_PILOT, Search

logger = logging.getLogger("ooc_elm")

_SVD_HIDDEN = 1000
# Where the linear model takes this share of the pilot's blend, more nodes and trials gain nothing.
_LINEAR_LEADS = 0.5
_HIDDEN_BESIDE_LINEAR = 2000


@dataclass(eq=False)
class Prepared:
    """What the Gram pass and the solve start from, and so what a checkpoint holds."""

    options: Options
    layer: Layer
    code_errors: np.ndarray | None = None
    direct: direct.DirectFit | None = None
    trials: list[dict[str, Any]] = field(default_factory=list)
    likely_C: float | None = None


def sized(options: Options, sizing: Sizing) -> Options:
    """With the nodes to make: as given, or for auto the most that the rows and the budget allow."""
    n_rows = sizing.info.n_rows
    if options.method == "kelm":
        return replace(options, hidden=n_rows, precision=options.precision or "float64")
    if options.hidden:
        return options
    most = n_rows if options.method == "rkelm" else max(n_rows, min(2 * n_rows + 50, 1000))
    most = min(most, options.max_hidden, _SVD_HIDDEN if options.method == "svd" else most)
    largest = sizing.largest_hidden(options, most)
    # Round, so that the choice does not follow small changes in the interpreter's size.
    return replace(
        options, hidden=max(1, largest if largest in (most, *range(100)) else largest // 100 * 100)
    )


@dataclass(eq=False)
class Preparation:
    given: Options
    methods: list[str]
    targets: Targets
    draw: Draw
    held: HeldOut
    sizing: Sizing
    job: Job
    watch: Stopwatch
    centres: Block | None = None
    trials: list[dict[str, Any]] = field(default_factory=list)
    _winner: Trial | None = None

    def run(self) -> Prepared:
        with self.watch("search"):
            options = self._search()
        with self.watch("direct"):
            links = self._direct_links(options) if options.direct else None
        if not links:
            options = replace(options, direct=False, direct_scale=None, direct_c=None)
        self.sizing = self.sizing.holding(array_bytes(links))
        options = self._with_nodes(options)
        with self.watch("search"):
            info = self.draw.info
            weighted = info.weighted or len(self.targets.class_weights) > 0
            precision = choose_precision(
                options,
                info.n_rows,
                weighted,
                self._winner,
                lambda size: self._pilot(size, options),
            )
        with self.watch("layer"):
            options = replace(options, precision=precision)
            try:
                layer, errors = self._layer(options)
            except BudgetError:
                if self.given.hidden or not self.sizing.layer_bytes:
                    raise
                layer = None
            if layer is None:  # the drawn rows were larger than planned, so auto takes fewer
                fewer = max(1, int(0.9 * self.sizing.largest_hidden(options, options.hidden or 1)))
                self.sizing = replace(self.sizing, layer_bytes=0)
                layer, errors = self._layer(replace(options, hidden=fewer))
        options = replace(options, hidden=layer.n_hidden, precision=layer.precision)
        release_memory()
        likely_C = self._winner.choice.C if self._winner else None
        return Prepared(options, layer, errors, links, self.trials, likely_C)

    def _pilot(self, size: PilotSize, options: Options) -> Pilot | None:
        options = replace(options, method=None) if len(self.methods) > 1 else options
        fitting = size.within(self.sizing, options)
        if fitting is None or fitting.n_rows < min(size.n_rows, self.draw.info.n_rows):
            logger.info("The budget cuts the search short; a larger --mem may find a better model.")
        if fitting is None:
            return None
        arguments = (self.sizing, self.job, self.trials, self.centres)
        pilot = Pilot(self.draw, self.targets, options, fitting, *arguments)
        if self._winner:
            pilot.best_C[family_of(self._winner.options)] = self._winner.choice.C
        return pilot

    def _search(self) -> Options:
        given, search = self.given, Search(self.given, self.methods, self.draw)
        wants_links = given.direct or (given.direct is None and not (given.method or given.plain))
        tunes_links = wants_links and not (given.direct and given.direct_scale and given.direct_c)
        guess, searches = search.guess(), search.is_needed()
        outline = sized(guess, self.sizing)
        pilot = self._pilot(COARSE_PILOT, outline) if searches or tunes_links else None
        if pilot is None:
            return guess.filled(direct_scale=guess.scale, direct_c=1.0)
        with progress("Searching", None, "trials") as advance:
            finalists = search.coarse(pilot, advance) if searches else []
            self._winner = finalists[0][1] if finalists else None
            links, share = self._tune_links(pilot, search) if tunes_links else ({}, 0.0)
            del pilot
            n_hidden = min(outline.hidden or 0, self.draw.info.n_rows)
            is_larger = n_hidden > COARSE_PILOT.n_hidden
            if share > _LINEAR_LEADS:
                links["max_hidden"] = min(given.max_hidden, _HIDDEN_BESIDE_LINEAR)
            elif finalists and is_larger and (pilot := self._pilot(FINE_PILOT, outline)):
                candidates = [candidate for candidate, _ in finalists]
                self._winner = search.fine(pilot, candidates, n_hidden, advance) or self._winner
        return replace(self._winner.options if self._winner else guess, **links)

    def _tune_links(self, pilot: Pilot, search: Search) -> tuple[dict[str, Any], float]:
        """The linear model's options, if it is worth solving, and its share in a blend."""
        # On dense rows, conjugate gradients need features of one size above all.
        sparse = self.draw.statistics.is_sparse
        scales = search.scales[:3] if sparse or self.given.scale else ["standard"]
        try:
            links, choice = direct.try_linear(pilot, self.given, scales, sparse)
        except DataError:
            if self.given.direct:
                raise
            return {}, 0.0
        nodes = self._winner or pilot.trial(search.guess())
        if nodes is None:
            return links, 0.0
        share, gain = direct.blend(pilot.criterion, nodes.choice.scores, choice.scores)
        # More nodes close the gap on dense rows, but never span a large vocabulary.
        helps = gain > direct.PILOT_GAIN and share > (direct.LEAST_SHARE if sparse else 0.5)
        return (links, share) if self.given.direct or helps else ({}, 0.0)

    def _direct_links(self, options: Options) -> direct.DirectFit | None:
        job = self.job.holding(self.sizing.sample_bytes())
        try:
            solver = direct.LinearSolver(self.draw, self.targets, options, job)
            rest = self.sizing.holding(solver.matrix_bytes + 32 * len(solver.features))
            if not rest.fits(sized(options, rest)):
                raise BudgetError("their weights leave no room for the hidden nodes")
        except BudgetError as error:
            cause = str(error).rstrip(".")
            logger.warning("Going on without direct links: %s.", cause[0].lower() + cause[1:])
            return None
        fit = solver.fit(self.held)
        if not (np.isfinite(fit.linear.weights).all() and np.isfinite(fit.scores).all()):
            logger.warning("Going on without direct links: they overflow. See --direct-scale.")
            return None
        return fit

    def _with_nodes(self, options: Options) -> Options:
        options, n_rows = sized(options, self.sizing), self.draw.info.n_rows
        if (
            options.method in KERNEL_METHODS
            and self.centres is None
            and int(options.hidden or 0) > n_rows
        ):
            logger.info("There are only %d rows, so all of them are centres.", n_rows)
            return replace(options, hidden=n_rows)
        return options

    def _layer(self, options: Options) -> tuple[Layer, np.ndarray]:
        def reserve(layer_bytes: int) -> None:
            if layer_bytes > self.sizing.estimated_layer_bytes(options):
                self.sizing = replace(self.sizing, layer_bytes=layer_bytes)
                self.sizing.checked_plan(options)

        release_memory()
        threads = self.sizing.checked_plan(options).local.threads
        job = replace(self.job, budget=self.sizing.holding(self.sizing.sample_bytes()).budget)
        exact = NodeMaker(options, self.draw, job, threads, reserve, self.centres).build()
        layer, errors, share = in_precision(exact, str(options.precision), self.draw.calibration)
        if options.precision == "float32" and share > TOLERATED_FLOAT32_ERROR:
            if self.given.precision is None:
                return exact, np.zeros(exact.n_hidden)
            logger.warning(
                "float32 loses digits of these inputs. Use --scale standard or --precision float64."
            )
        return layer, errors
