"""The search over scaling, method and the nodes' sharpness, one coordinate at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ooc_elm.hidden.rows import FeatureTable, Rows, count_distinct
from ooc_elm.methods.method import NodeSettings
from ooc_elm.methods.table import applicable, response_of
from ooc_elm.options import Request
from ooc_elm.passes.draws import CHUNK_VALUES, Draw, gather
from ooc_elm.ridge.penalties import walk
from ooc_elm.runtime.progress import Advance
from ooc_elm.tuning import rules
from ooc_elm.tuning.pilot import Pilot, PilotSize, Trial


@dataclass(frozen=True)
class Candidate:
    """`sharpness` multiplies the guessed gain or gamma by its power of the square root of two."""

    method: str
    scale: str
    sharpness: int = 0
    activation: str | None = None
    offset: float | None = None
    degree: int | None = None


@dataclass(eq=False)
class Search:
    """Fills in the options that describe the nodes. `methods` are those to choose from."""

    request: Request
    methods: list[str]
    draw: Draw
    _spreads: dict[str, tuple[float, float]] = field(default_factory=dict)

    @property
    def scales(self) -> list[str]:
        if self.request.scale or self.request.plain:
            return [self.request.scale or "none"]
        return self.draw.statistics.likely_kinds()

    def guess(self) -> NodeSettings:
        """The settings that rules of thumb give, without any trial."""
        return self._resolve(Candidate(self.methods[0], self.scales[0]))

    def is_needed(self) -> bool:
        """Whether anything is left to search. With method, nodes and C given, rules decide."""
        request, first = self.request, Candidate(self.methods[0], self.scales[0])
        if request.method and request.hidden and request.C:
            return False
        variants = [replace(first, sharpness=1), *self._variants(first)]
        settled = all(self._resolve(other) == self._resolve(first) for other in variants)
        return len(self.methods) * len(self.scales) > 1 or not settled

    def coarse(self, pilot: Pilot, advance: Advance) -> list[tuple[Candidate, Trial]]:
        """The best candidate of each method that is close to the best of all, best first."""
        run = self._runner(pilot, advance)
        scales = _ranked(run, [Candidate(self.methods[0], scale) for scale in self.scales])
        finalists = []
        for method in self.methods:
            best = self._sharpen(run, replace(scales[0], method=method), 2)
            if method == self.methods[0] and best.sharpness:
                best = _ranked(run, [best, *(replace(best, scale=c.scale) for c in scales[1:2])])[0]
                scales[0] = replace(best, sharpness=0)
            varied = _ranked(run, [best, *self._variants(best)])[0]
            finalists.append(best if varied == best else self._sharpen(run, varied, 2))
        trials = [(c, trial) for c in _ranked(run, finalists) if (trial := run(c))]
        if not trials:
            raise pilot.failure
        return [(c, trial) for c, trial in trials if trial.loss <= rules.CLOSE * trials[0][1].loss]

    def fine(
        self, pilot: Pilot, candidates: list[Candidate], n_hidden: int, advance: Advance
    ) -> Trial | None:
        """Settle the method and the sharpness for a real run of `n_hidden` nodes."""
        run = self._runner(pilot, advance)
        best = self._sharpen(run, _ranked(run, candidates)[0], 1)
        # More nodes favour sharper ones, so a larger run takes the sharp end of a plateau.
        limit = _loss(run(best)) * rules.PLATEAU
        for _ in range(3 if n_hidden > 1.5 * PilotSize(*rules.FINE_PILOT).n_hidden else 0):
            sharper = replace(best, sharpness=best.sharpness + 1)
            if not _loss(run(sharper)) <= limit:
                break
            best = sharper
        # A scaling that won with few nodes must beat the likeliest one again.
        return run(_ranked(run, [replace(best, scale=self.scales[0]), best])[0])

    def _runner(self, pilot: Pilot, advance: Advance) -> Callable[[Candidate], Trial | None]:
        trials: dict[NodeSettings, Trial | None] = {}

        def run(candidate: Candidate) -> Trial | None:
            settings = self._resolve(candidate)
            if settings not in trials:
                trials[settings] = pilot.trial(settings)
                advance(1)
            return trials[settings]

        return run

    def _sharpen(
        self, run: Callable[[Candidate], Trial | None], start: Candidate, stride: int
    ) -> Candidate:
        # Near-ties go to the sharper nodes, which more rows favour and which need less precision.
        def loss_at(softness: int) -> float:
            return _loss(run(replace(start, sharpness=-softness)))

        softness = walk(loss_at, -start.sharpness, (stride,), 6 * stride, rules.SHARPNESS_TIE)
        return replace(start, sharpness=-softness)

    def _variants(self, best: Candidate) -> list[Candidate]:
        offset = 1 - (self._resolve(replace(best, offset=None)).offset or 0)
        variants = [replace(best, offset=offset), replace(best, degree=2)]
        if self.request.method is None and not self.request.plain:
            variants += [
                replace(best, activation="relu"),
                replace(best, activation="sin", sharpness=-2),
            ]
        return variants

    def _resolve(self, candidate: Candidate) -> NodeSettings:
        """The candidate's settings, wherever the request has blanks."""
        settings = NodeSettings.of(
            self.request,
            method=candidate.method,
            scale=candidate.scale,
            activation=candidate.activation or "sigmoid",
            kernel="rbf",
            offset=candidate.offset,
            degree=candidate.degree or 3,
        )
        response, factor = response_of(settings), 2 ** (candidate.sharpness / 2)
        guesses = {}
        if response.is_kernel:
            guesses["offset"] = float(response.name == "polynomial")
            if response.uses_gamma and settings.gamma is None:
                variance, square = self._spread(settings.scale)
                unit = variance if response.uses_distance else square
                if response.function == "formula" and "d" in response.formula.names:
                    unit **= 0.5
                guesses["gamma"] = _rounded(factor / unit)
        elif not settings.plain and None in (settings.gain, settings.offset):
            sparse = self.draw.statistics.is_sparse
            gain = (rules.SPARSE_GAIN if sparse else rules.DENSE_GAIN) * factor
            scale_free = response.name in ("relu", "hardlimit")
            guesses = {"gain": 1.0 if scale_free else _rounded(gain), "offset": float(not sparse)}
        blanks: dict[str, Any] = {k: v for k, v in guesses.items() if getattr(settings, k) is None}
        return applicable(replace(settings, **blanks))

    def _spread(self, scale: str) -> tuple[float, float]:
        """The scaled rows' mean squared distance from their mean, and from 0."""
        if scale not in self._spreads:
            sample = gather(iter([self.draw.calibration]), 1024, CHUNK_VALUES)
            with np.errstate(all="ignore"):
                rows: Rows = self.draw.statistics.scaling(scale).apply(sample)
                features, counts = count_distinct(rows.indices)
                slots = FeatureTable(features).slots(rows.indices)
                means = np.bincount(slots, rows.values, len(features)) / len(rows)
                squares = ((rows.values - means[slots]) ** 2).sum() + (
                    len(rows) - counts
                ) @ means**2
                spreads = squares / len(rows), rows.squared_norms().mean()
            first, second = (float(x) if 1e-200 < x < 1e200 else 1.0 for x in spreads)
            self._spreads[scale] = first, second
        return self._spreads[scale]


def _loss(trial: Trial | None) -> float:
    return trial.loss if trial else np.inf


def _ranked(
    run: Callable[[Candidate], Trial | None], candidates: Iterable[Candidate]
) -> list[Candidate]:
    """Best first. A later candidate must win by a margin, since earlier ones are likelier."""
    items = list(candidates)
    return sorted(items, key=lambda c: _loss(run(c)) * (1 if c is items[0] else rules.PLATEAU))


def _rounded(value: float) -> float:
    """Short, so that the printed flag is the very value."""
    return float(f"{value:.3g}")
