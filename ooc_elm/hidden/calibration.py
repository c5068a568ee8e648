"""Turning weights into nodes: each node's scale and offset, and the range of its output."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ooc_elm.errors import DataError
from ooc_elm.hidden.layer import Layer, Nodes
from ooc_elm.hidden.projections import Projection, Projector
from ooc_elm.hidden.responses import Response
from ooc_elm.hidden.rows import Csr, Rows, slices
from ooc_elm.hidden.scaling import Scaler
from ooc_elm.runtime.team import Team

CALIBRATION_SLICE_ROWS = 64
# Other rows reach a little past the sample's extremes, and 8-bit codes clip there.
_RANGE_MARGIN = 0.1


@dataclass(eq=False)
class Directions:
    """Node weights w before calibration, with the biases b and the squared lengths |w|^2."""

    projection: Projection
    projector: Projector
    biases: np.ndarray
    squared_lengths: np.ndarray
    row_hashes: np.ndarray


class _RunningMoments:
    """Mean, variance and range of columns, gathered a slice at a time."""

    def __init__(self) -> None:
        self._count = 0

    def add(self, values: np.ndarray) -> None:
        mean, low, high = values.mean(axis=0), values.min(axis=0), values.max(axis=0)
        values -= mean
        squares = np.einsum("ij,ij->j", values, values)
        if self._count:
            share = len(values) / (self._count + len(values))
            squares += self.squares + (mean - self.mean) ** 2 * self._count * share
            mean = self.mean + share * (mean - self.mean)
            low, high = np.minimum(low, self.low), np.maximum(high, self.high)
        self.mean: np.ndarray = mean
        self.squares: np.ndarray = squares
        self.low: np.ndarray = low
        self.high: np.ndarray = high
        self._count += len(values)

    @property
    def deviation(self) -> np.ndarray:
        return np.sqrt(self.squares / self._count)


def _measure(sample: Csr, values: Callable[[Rows], np.ndarray], team: Team) -> _RunningMoments:
    moments, bounds = _RunningMoments(), list(slices(sample, CALIBRATION_SLICE_ROWS))
    for start in range(0, len(bounds), team.size):
        for part in team.map(lambda at: values(Rows.of(sample, *at)), bounds[start:][: team.size]):
            moments.add(part)
    return moments


def squared_norms(rows: Csr, scaling: Scaler) -> np.ndarray:
    parts = [scaling.apply(Rows.of(rows, *at)).squared_norms() for at in slices(rows)]
    return np.concatenate(parts)


@dataclass(eq=False)
class NodeMaker:
    """Makes nodes from a sample of rows. With `gain` None, activations get x . w + b as it is.

    `offset` is the deviation of the nodes' random offsets, or a kernel's constant term.
    """

    scaling: Scaler
    response: Response
    sample: Csr
    gain: float | None
    offset: float

    def layer(self, directions: Directions, rng: np.random.Generator, team: Team) -> Layer:
        """A float64 layer of these nodes."""
        with np.errstate(all="ignore"):
            if self.response.is_kernel:
                affine = self._kernel_terms(directions.squared_lengths)
            else:
                affine = self._activation_terms(directions, rng, team)
            zeros = np.zeros(len(directions.biases))
            scale, offset, row_scale = (term + zeros for term in affine)
            nodes = Nodes(
                directions.projection,
                scale,
                offset,
                row_scale,
                zeros,
                zeros,
                zeros,
                directions.row_hashes,
            )
            raw = Layer(self.scaling, self.response, [nodes]).prepared([directions.projector])
            outputs = _measure(self.sample, lambda rows: raw.codes(rows, Team()), team)
        if not np.isfinite(outputs.mean).all():
            raise DataError(
                f"The hidden nodes ({self.response.name}) give values that are not finite. "
                "Scale the inputs with --scale maxabs, or use a bounded activation or kernel."
            )
        margin = _RANGE_MARGIN * (outputs.high - outputs.low)
        bounds = self.response.bounds or (-np.inf, np.inf)
        nodes.mean = outputs.mean
        # A kernel peaks at its centre, which few rows of a sample come near.
        high = outputs.high + margin * (10 if self.response.is_kernel else 1)
        nodes.low, nodes.high = np.clip([outputs.low - margin, high], *bounds)
        return Layer(self.scaling, self.response, [nodes]).prepared([directions.projector])

    def _kernel_terms(self, lengths: np.ndarray) -> tuple[np.ndarray | float, ...]:
        function, gamma = self.response.function, self.response.gamma or 1.0
        if function == "decay":
            return 2 * gamma, -gamma * lengths, -gamma
        if function == "root_decay":
            return 2 * gamma**2, -(gamma**2) * lengths, -(gamma**2)
        if function == "formula":
            return 1.0, lengths, 0.0
        if function == "cosine":
            return 1 / np.sqrt(np.where(lengths > 0, lengths, 1)), 0.0, 0.0
        return (1.0, 0.0, 0.0) if function == "identity" else (gamma, self.offset, 0.0)

    def _activation_terms(
        self, directions: Directions, rng: np.random.Generator, team: Team
    ) -> tuple[np.ndarray | float, ...]:
        gaussian = self.response.function == "decay"
        if self.gain is None and not gaussian:
            return 1.0, directions.biases, 0.0
        inputs = _measure(self.sample, lambda r: directions.projector(self.scaling.apply(r)), team)
        norm = squared_norms(self.sample, self.scaling).mean()
        lengths = directions.squared_lengths
        if gaussian:
            # Calibrated centres are moved out to the rows' own length.
            stretch = np.sqrt(norm / lengths.clip(1e-12)) if self.gain else np.ones(len(lengths))
            lengths = lengths * stretch**2
            distances = norm - 2 * stretch * inputs.mean + lengths
            width = self.response.gamma or (self.gain or 1) / np.where(distances > 0, distances, 1)
            return 2 * width * stretch, -width * lengths, -width
        # A node that is constant on the sample has only rounding to magnify.
        typical = np.sqrt(norm * lengths.clip(1e-12)) if norm else 1.0
        scale = self.gain / np.where(inputs.deviation > 1e-9 * typical, inputs.deviation, typical)
        random_offsets = (self.gain or 1) * self.offset * rng.standard_normal(len(scale))
        return scale, random_offsets - scale * inputs.mean, 0.0
