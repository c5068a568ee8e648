"""What the search chooses from: scalings, methods, their variants and the nodes' sharpness."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ooc_elm.hidden.input_map import InputMap
from ooc_elm.hidden.rows import FeatureTable, Rows, count_distinct
from ooc_elm.members import rules
from ooc_elm.members.maps.stages import MapCourse
from ooc_elm.members.nodes.methods.method import NodeSettings
from ooc_elm.members.nodes.methods.registry import applicable, response_of
from ooc_elm.options import Request
from ooc_elm.passes.draws import CHUNK_VALUES, Draw, gather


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
    """Fills in the options that describe the nodes. `methods` are those to choose from.

    With a `course`, the nodes see the rows through the map that it learns.
    """

    request: Request
    methods: list[str]
    draw: Draw
    course: MapCourse | None = None
    _spreads: dict[str, tuple[float, float]] = field(default_factory=dict)

    @property
    def scales(self) -> list[str]:
        if self.course:
            return ["standard"]
        if self.request.scale or self.request.plain:
            return [self.request.scale or "none"]
        return self.draw.statistics.likely_kinds()

    def guess(self) -> NodeSettings:
        """The settings that rules of thumb give, without any trial."""
        return self.resolve(Candidate(self.methods[0], self.scales[0]))

    def is_needed(self) -> bool:
        """Whether anything is left to search."""
        if self.request.is_settled:
            return False
        first = Candidate(self.methods[0], self.scales[0])
        variants = [replace(first, sharpness=1), *self.variants(first)]
        settled = all(self.resolve(other) == self.resolve(first) for other in variants)
        return len(self.methods) * len(self.scales) > 1 or not settled

    def variants(self, best: Candidate) -> list[Candidate]:
        offset = 1 - (self.resolve(replace(best, offset=None)).offset or 0)
        variants = [replace(best, offset=offset), replace(best, degree=2)]
        if self.request.method is None and not self.request.plain:
            variants += [
                replace(best, activation="relu"),
                replace(best, activation="sin", sharpness=-2),
            ]
        return variants

    def resolve(self, candidate: Candidate) -> NodeSettings:
        """The candidate's settings, wherever the request has blanks."""
        settings = NodeSettings.of(
            self.request,
            method=candidate.method,
            scale=candidate.scale,
            activation=candidate.activation or "sigmoid",
            kernel="rbf",
            offset=candidate.offset,
            degree=candidate.degree or 3,
            input_map=self._input_map,
            map_steps=self.course and self.course.n_steps,
        )
        response, factor = response_of(settings), 2 ** (candidate.sharpness / 2)
        guesses = {}
        if response.is_kernel:
            guesses["offset"] = float(response.name == "polynomial")
            if response.uses_gamma and settings.gamma is None:
                variance, square = self._spread(settings.scale)
                unit = variance if response.uses_distance else square
                if response.uses_root:
                    unit **= 0.5
                guesses["gamma"] = _rounded(factor / unit)
        elif not settings.plain and None in (settings.gain, settings.offset):
            sparse = self.draw.statistics.is_sparse
            gain = (rules.SPARSE_GAIN if sparse else rules.DENSE_GAIN) * factor
            scale_free = response.name in ("relu", "hardlimit")
            guesses = {"gain": 1.0 if scale_free else _rounded(gain), "offset": float(not sparse)}
        blanks: dict[str, Any] = {k: v for k, v in guesses.items() if getattr(settings, k) is None}
        return applicable(replace(settings, **blanks))

    @cached_property
    def _input_map(self) -> InputMap | None:
        return self.course.for_one_layer(str(self.request.map)) if self.course else None

    def _spread(self, scale: str) -> tuple[float, float]:
        """The scaled rows' mean squared distance from their mean, and from 0."""
        if scale not in self._spreads:
            sample = gather(iter([self.draw.calibration]), 1024, CHUNK_VALUES)
            with np.errstate(all="ignore"):
                rows: Rows = (self._input_map or self.draw.statistics.scaling(scale)).apply(sample)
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


def _rounded(value: float) -> float:
    """Short, so that the printed flag is the very value."""
    return float(f"{value:.3g}")
