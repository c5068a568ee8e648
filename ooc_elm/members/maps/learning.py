"""Learning the map: gradient steps that make small kernel models err less on unseen rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.hidden import _sparse
from ooc_elm.hidden.input_map import InputMap
from ooc_elm.hidden.rows import FeatureTable, count_distinct
from ooc_elm.hidden.scaling import Scaling
from ooc_elm.members import rules
from ooc_elm.members.maps.gradient import point_gradient
from ooc_elm.objective.targets import Targets
from ooc_elm.runtime.progress import Advance
from ooc_elm.runtime.team import Team

# Gives rows of one neighbourhood: first the centres, and last those that judge.
Batches = Callable[[np.random.Generator], Block]

_FEWEST_ROWS = 24
_MOST_OUTPUTS = 32
_GRADIENT_MEMORY, _SPREAD_MEMORY = 0.8, 0.97
# Adam would move a parameter whose gradient is only noise as fast as any other.
_DAMPING = 0.05


@dataclass(frozen=True, eq=False)
class MapParameters:
    """The map in the form in which it is learned.

    A feature moves a point along its row of `directions`, times its scale. Between two knots, a
    numeric feature's pace is multiplied by exp(`log_paces`), and it also moves along `turns`.
    """

    scaling: Scaling
    features: np.ndarray
    units: np.ndarray
    knots: np.ndarray
    log_scales: np.ndarray
    directions: np.ndarray
    log_paces: np.ndarray
    turns: np.ndarray
    kind: str = "none"

    @classmethod
    def initial(cls, scaling: Scaling, sample: Block, rng: np.random.Generator) -> MapParameters:
        """Numeric features get a dimension each, and many two-valued ones share a few."""
        rows = scaling.apply(sample)
        features, counts = count_distinct(rows.indices)
        commonest = np.argsort(-counts, kind="stable")[: rules.MAP_FEATURES]
        features, counts = features[commonest], counts[commonest]
        slots = FeatureTable(features).slots(rows.indices)
        low, high = np.full(len(features) + 1, np.inf), np.full(len(features) + 1, -np.inf)
        np.minimum.at(low, slots, rows.values)
        np.maximum.at(high, slots, rows.values)
        inner = (rows.values > low[slots]) & (rows.values < high[slots])
        has_inner = np.bincount(slots + 1, inner, len(features) + 1)[1:] > 0
        low, high, has_zeros = low[:-1], high[:-1], counts < len(rows)
        is_numeric = has_inner | (has_zeros & (low < high))
        spans = np.where(has_zeros, high.clip(0) - low.clip(None, 0), high - low)
        units = np.where(is_numeric | (spans <= 0), 1.0, spans)
        order = np.argsort(~is_numeric, kind="stable")
        features, units, n_numeric = features[order], units[order], int(is_numeric.sum())

        n_bent = min(n_numeric, rules.MAP_BENT_FEATURES)
        rows = scaling.apply(sample.slice(0, rules.MAP_KNOT_VALUES // max(1, n_bent)))
        columns = rows.densified(FeatureTable(features).slots(rows.indices), n_bent, np.float64)
        knots = np.quantile(columns, np.linspace(0, 1, rules.MAP_KNOTS), axis=0).T.copy()
        directions = _directions(len(features), n_numeric, rng)
        paces, dims = np.zeros((n_bent, rules.MAP_KNOTS - 1)), directions.shape[1]
        learned = (np.zeros(len(features)), directions, paces, np.zeros((*paces.shape, dims)))
        return cls(scaling, features, units, knots, *learned)

    @property
    def dims(self) -> int:
        return self.directions.shape[1]

    @property
    def scales(self) -> np.ndarray:
        return np.exp(self.log_scales) / self.units

    def input_map(self) -> InputMap:
        matrix, dims = self.scales[:, None] * self.directions, self.dims
        n_bent, lengths = len(self.knots) * (self.kind == "full"), np.diff(self.knots)
        segments = (
            self.turns * (lengths > 0)[..., None]
            + self._stretches()[..., None] * (self.directions[: len(lengths), None])
        )
        bends = np.zeros((n_bent, self.knots.shape[1], dims))
        bends[:, 1:] = segments[:n_bent].cumsum(axis=1) * self.scales[:n_bent, None, None]
        parts = (self.features, matrix, self.knots[:n_bent], bends.reshape(-1, dims))
        return InputMap(self.kind, self.scaling, *parts)

    def gradients(
        self, current: InputMap, matrix: np.ndarray, bends: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Each parameter's gradient, from those of the map's `matrix` and `bends`."""
        gradients = {"log_scales": np.einsum("ij,ij->i", matrix, current.matrix)}
        if self.kind != "full":
            return gradients
        n_bent, lengths = len(self.knots), np.diff(self.knots)
        by_knot = bends.reshape(n_bent, self.knots.shape[1], current.dims)
        gradients["log_scales"][:n_bent] += (by_knot * current.bends.reshape(by_knot.shape)).sum(
            axis=(1, 2)
        )
        # A segment moves the bend at every later knot.
        segments = by_knot[:, :0:-1].cumsum(axis=1)[:, ::-1] * self.scales[:n_bent, None, None]
        directions = self.scales[:, None] * matrix
        directions[:n_bent] += np.einsum("ijk,ij->ik", segments, self._stretches())
        along = np.einsum("ijk,ik->ij", segments, self.directions[:n_bent])
        return gradients | {
            "directions": directions,
            "log_paces": along * np.exp(self.log_paces) * lengths,
            "turns": segments * (lengths > 0)[..., None],
        }

    def _stretches(self) -> np.ndarray:
        return np.expm1(self.log_paces) * np.diff(self.knots)


def map_dimensions(n_features: int, n_numeric: int) -> int:
    if n_features <= rules.MAP_SQUARE_FEATURES:
        return max(1, n_features)
    own = min(n_numeric, rules.MAP_OWN_DIMENSIONS)
    return own + min(n_features - own, rules.MAP_SHARED_DIMENSIONS)


def _directions(n_features: int, n_numeric: int, rng: np.random.Generator) -> np.ndarray:
    dims = map_dimensions(n_features, n_numeric)
    directions, own = np.eye(n_features, dims), min(n_numeric, rules.MAP_OWN_DIMENSIONS)
    if dims < n_features:
        shared = rng.standard_normal((n_features - own, dims - own))
        directions[own:, own:] = shared / np.linalg.norm(shared, axis=1, keepdims=True)
    return directions


@dataclass(eq=False)
class _Adam:
    n_steps: int = 0
    means: dict[str, np.ndarray] = field(default_factory=dict)
    squares: dict[str, np.ndarray] = field(default_factory=dict)

    def moves(self, gradients: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """How far each parameter goes at a rate of 1."""
        self.n_steps += 1
        moves = {}
        for name, gradient in gradients.items():
            mean = _GRADIENT_MEMORY * self.means.get(name, 0) + (1 - _GRADIENT_MEMORY) * gradient
            square = _SPREAD_MEMORY * self.squares.get(name, 0) + (1 - _SPREAD_MEMORY) * gradient**2
            self.means[name], self.squares[name] = mean, square
            spread = np.sqrt(square / (1 - _SPREAD_MEMORY**self.n_steps))
            spread += _DAMPING * spread.sum() / max(1, spread.size) + 1e-300
            moves[name] = -mean / (1 - _GRADIENT_MEMORY**self.n_steps) / spread
        return moves


@dataclass(eq=False)
class MapLearner:
    """The result depends on the rows and the seed alone, not on the number of threads."""

    targets: Targets
    seed: int
    team: Team
    advance: Advance

    def improved(
        self,
        start: MapParameters,
        kind: str,
        batches: Batches,
        n_steps: int,
        stage: int,
        pace: float = 1,
    ) -> MapParameters:
        """After `n_steps` steps, whose size falls to nothing over the second half."""
        parameters, adam = replace(start, kind=kind), _Adam()
        for step in range(n_steps):
            current = parameters.input_map()

            def gradient_on(
                batch: int, step: int = step, current: InputMap = current
            ) -> list[np.ndarray]:
                rows = batches(np.random.default_rng([self.seed, stage, step, batch]))
                return map_gradient(current, rows, self.targets)[1]

            parts = self.team.map(gradient_on, range(rules.MAP_BATCHES))
            matrix, bends = (np.nan_to_num(sum(each)) for each in zip(*parts, strict=True))
            size = pace * min(1, 2 - 2 * (step + 1) / (n_steps + 1))
            moves = adam.moves(parameters.gradients(current, matrix, bends))
            moved = {
                k: getattr(parameters, k) + size * rules.MAP_RATES[k] * v for k, v in moves.items()
            }
            # Only the scales' ratios matter.
            moved["log_scales"] = (
                moved["log_scales"] - moved["log_scales"].max(initial=-np.inf)
            ).clip(-20)
            parameters = replace(parameters, **moved)
            self.advance(1)
        return parameters


def fitted_rows(n_rows: int) -> int:
    """How many of a batch's first rows its small model learns. The others judge that model."""
    return n_rows - n_rows // 4


def map_gradient(
    current: InputMap, rows: Block, targets: Targets
) -> tuple[float, list[np.ndarray]]:
    """A batch's error, and its gradients in the map's `matrix` and `bends`."""
    gradients, n_rows = [np.zeros_like(current.matrix), np.zeros_like(current.bends)], rows.n_rows
    if n_rows < _FEWEST_ROWS:
        return 0.0, gradients
    truth, weights = _teaching_targets(rows, targets)
    if not np.ptp(truth, axis=0).any():
        return 0.0, gradients
    terms, sizes = current.terms(rows), (fitted_rows(n_rows), min(rules.MAP_CENTRES, n_rows // 3))
    model = (*sizes, rules.MAP_WIDTH, rules.MAP_PENALTY)
    error, by_point = point_gradient(current.points_of(terms), truth, weights, *model)
    for part, gradient in zip(terms, gradients, strict=True):
        _sparse.add_transposed(*part, by_point, gradient, 0, 1)
    return error, gradients


def _teaching_targets(rows: Block, targets: Targets) -> tuple[np.ndarray, np.ndarray]:
    """Dense targets that no wild value dominates, and weights with a mean of 1 in each class."""
    encoded = targets.encode(rows)
    weights = encoded.weights + 1e-300
    if targets.is_regression:
        values = encoded.dense()[:, : min(targets.n_scores, _MOST_OUTPUTS)]
        low, high = np.quantile(values, [0.02, 0.98], axis=0)
        reach = np.where(high > low, rules.MAP_TARGET_REACH * (high - low), np.inf)
        return values.clip(low - reach, high + reach) - low, weights / weights.mean()
    counts = np.bincount(encoded.columns + 1, minlength=targets.n_outputs + 1)[1:]
    commonest = np.argsort(-counts, kind="stable")[: min(_MOST_OUTPUTS, np.count_nonzero(counts))]
    columns = np.full(targets.n_outputs + 1, -1)
    columns[commonest] = np.arange(len(commonest))
    truth = replace(encoded, columns=columns[encoded.columns], n_outputs=len(commonest)).dense()
    if targets.task == "multilabel":
        return truth, weights / weights.mean()
    classes = encoded.columns + 1
    return truth, weights / np.bincount(classes, weights)[classes] * np.bincount(classes)[classes]
