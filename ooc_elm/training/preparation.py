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
from ooc_elm.training.pilot import Pilot, PilotSize, Trial
from ooc_elm.training.precision import choose_precision
from ooc_elm.training.rounding import TOLERATED_FLOAT32_ERROR, in_precision
from ooc_elm.training.search import COARSE_PILOT, FINE_PILOT, Search

logger = logging.getLogger("ooc_elm")

_SVD_HIDDEN = 1000


@dataclass(eq=False)
class Prepared:
    """What the Gram pass and the solve start from, and so what a checkpoint holds."""

    options: Options
    layer: Layer
    code_errors: np.ndarray | None = None
    direct: direct.DirectFit | None = None
    trials: list[dict[str, Any]] = field(default_factory=list)


def sized(options: Options, sizing: Sizing) -> Options:
    """With the nodes to make: as given, or for auto the most that the rows and the budget allow."""
    n_rows = sizing.info.n_rows
    if options.method == "kelm":
        return replace(options, hidden=n_rows, precision=options.precision or "float64")
    if options.hidden:
        return options
    most = n_rows if options.method == "rkelm" else 2 * n_rows + 50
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
                options, info.n_rows, weighted, lambda size: self._pilot(size, options)
            )
        with self.watch("layer"):
            options = replace(options, precision=precision)
            layer, errors = self._layer(options)
        options = replace(options, hidden=layer.n_hidden, precision=layer.precision)
        release_memory()
        return Prepared(options, layer, errors, links, self.trials)

    def _pilot(self, size: PilotSize, options: Options) -> Pilot | None:
        options = replace(options, method=None) if len(self.methods) > 1 else options
        fitting = size.within(self.sizing, options)
        if fitting != replace(size, n_hidden=min(size.n_hidden, options.hidden or size.n_hidden)):
            logger.info("The budget cuts the search short; a larger --mem may find a better model.")
        arguments = (self.sizing, self.job, self.trials, self.centres)
        return fitting and Pilot(self.draw, self.targets, options, fitting, *arguments)

    def _search(self) -> Options:
        given = self.given
        search = Search(given, self.methods, self.draw)
        wants_links = given.direct or (given.direct is None and not (given.method or given.plain))
        tunes_links = wants_links and not (given.direct and given.direct_scale and given.direct_c)
        options, searches = search.guess(), search.is_needed()
        outline = sized(replace(options, hidden=given.hidden), self.sizing)
        pilot = self._pilot(COARSE_PILOT, outline) if searches or tunes_links else None
        if pilot is None:
            links = {"direct_scale": options.scale, "direct_c": 1.0} if given.direct else {}
            return options.filled(direct=False, **links)
        with progress("Searching", None, "trials") as advance:
            finalists = search.coarse(pilot, advance) if searches else []
            best = finalists[0][1] if finalists else None
            chosen = self._tune_links(pilot, search, best) if tunes_links else given
            options = best.options if best else options
            is_small = pilot.draw.info.n_rows <= COARSE_PILOT.n_hidden
            del pilot
            larger = finalists and not is_small and int(outline.hidden or 0) > COARSE_PILOT.n_hidden
            if larger and (pilot := self._pilot(FINE_PILOT, outline)):
                options = search.fine(pilot, [candidate for candidate, _ in finalists], advance)
        return replace(
            options,
            direct=bool(chosen.direct),
            direct_scale=chosen.direct_scale,
            direct_c=chosen.direct_c,
        )

    def _tune_links(self, pilot: Pilot, search: Search, nodes: Trial | None) -> Options:
        """The options with the linear model's settings, and `direct` if it is worth solving."""
        scales = search.scales if self.draw.statistics.is_sparse else self._dense_scales(search)
        try:
            options, choice = direct.try_linear(pilot, self.given, scales[:3])
        except DataError:
            if self.given.direct:
                raise
            return self.given
        if self.given.direct is None and (nodes := nodes or pilot.trial(search.guess())):
            _, gain = direct.blend(pilot.criterion, nodes.choice.scores, choice.scores)
            return replace(options, direct=gain > direct.PILOT_GAIN)
        return options

    def _dense_scales(self, search: Search) -> list[str]:
        """Conjugate gradients need features of one size, which matters more than the score."""
        return search.scales if self.given.scale else ["standard"]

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
