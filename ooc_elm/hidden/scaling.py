"""Input scaling, fitted on a sample. Sparse rows stay sparse."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from ooc_elm.hidden import _sparse
from ooc_elm.hidden.fences import MOST_WIDTHS, FeatureValues, Room, around_zero, rescaled, squashed
from ooc_elm.hidden.rows import SLICE_VALUES, Csr, FeatureTable, Rows, count_distinct, slices
from ooc_elm.hidden.stand_ins import KnownDays, TableSample

# Only features present in this share of the rows are centred, which at most doubles a row.
_CENTRED_SHARE = 0.5
# Rows count as sparse below this density over the features that they use.
_SPARSE_DENSITY = 0.03
# The commonest features get fences of their own, if they have enough values to judge by.
_FENCED_FEATURES, _FENCED_COUNT = 2048, 16
# A mark such as "missing" that has fewer rows in the sample is not learned by nodes.
_FEWEST_MARKED = 5
# Nodes have learned what so large a share of the rows has.
_ORDINARY_SHARE = 0.01


def _no_features() -> np.ndarray:
    return np.zeros(0, np.int64)


class Scaler(Protocol):
    """What a hidden layer sees rows through: a `Scaling`, or a learned map."""

    @property
    def features(self) -> np.ndarray:
        """Those that it has learned something about."""

    @property
    def centred(self) -> np.ndarray:
        """The features that `apply` puts into every row."""

    def apply(self, raw: Csr) -> Rows: ...


@dataclass(eq=False)
class Scaling:
    """x -> (x - centre) * factor, between a log and unit length where `kind` has them.

    Scaled values beyond their feature's fence are then squashed; see `fences`.
    """

    kind: str = "none"
    features: np.ndarray = field(default_factory=_no_features)
    # One a feature, and last the factor of features that the sample did not have.
    factors: np.ndarray = field(default_factory=lambda: np.ones(1))
    centred: np.ndarray = field(default_factory=_no_features)
    centres: np.ndarray = field(default_factory=lambda: np.zeros(0))
    # `fences` has a row for each feature in `fenced`, and last the fence of all others.
    fenced: np.ndarray | None = None
    fences: np.ndarray | None = None
    # (start, stop, stand-in) for each column of categories. A row that has none of those features,
    # or only one whose factor is 0, gets the stand-in. Stand-ins are among the `centred`.
    categories: np.ndarray | None = None
    dates: list[KnownDays] | None = None
    # Later features are ignored.
    last_feature: int | None = None

    @cached_property
    def _table(self) -> FeatureTable:
        return FeatureTable(self.features)

    @cached_property
    def _fence_table(self) -> FeatureTable:
        return FeatureTable(_no_features() if self.fenced is None else self.fenced)

    @cached_property
    def _category_totals(self) -> np.ndarray:
        """What each column's values add up to in a centred row."""
        assert self.categories is not None
        running = np.r_[0, self.centres.cumsum()]
        return 1 - np.diff(running[self.centred.searchsorted(self.categories[:, :2])]).ravel()

    def apply(self, raw: Csr) -> Rows:
        """The scaled rows, with int64 indices and float64 values."""
        indices = raw.indices.astype(np.int64, copy=False)
        rows = Rows(raw.indptr, indices, raw.values.astype(np.float64))
        if self.kind == "tfidf":
            _sparse.dampen(rows.values)
        if len(self.centred):
            rows = self._centre(rows)
        for date in self.dates or ():
            date.move(rows, self.centres[self.centred.searchsorted(date.features)])
        if len(self.features):
            factors = self.factors.take(self._table.slots(rows.indices))
            if self.last_feature is not None:
                factors[rows.indices > self.last_feature] = 0
            if self.categories is not None:
                columns = self.categories, self._category_totals
                _sparse.complete_columns(rows.indptr, rows.indices, rows.values, factors, *columns)
            with np.errstate(over="ignore"):
                rows.values *= factors
        if self.fences is not None:
            slots = self._fence_table.slots(rows.indices)
            _sparse.squash(rows.values, slots, self.fences, MOST_WIDTHS)
        if self.kind in ("unit", "tfidf"):
            _sparse.normalise(rows.indptr, rows.values)
        return rows

    def including(self, features: np.ndarray) -> Scaling:
        """The same, but every row has these features, so that a 0 can be replaced too."""
        centred = np.union1d(self.centred, features)
        centres = np.zeros(len(centred))
        centres[centred.searchsorted(self.centred)] = self.centres
        return replace(self, centred=centred, centres=centres)

    def _centre(self, rows: Rows) -> Rows:
        room = len(rows.values) + len(rows) * len(self.centred)
        indptr, indices, values = (
            np.empty_like(rows.indptr),
            np.empty(room, np.int64),
            np.empty(room),
        )
        _sparse.subtract_row(
            rows.indptr,
            rows.indices,
            rows.values,
            self.centred,
            self.centres,
            indptr,
            indices,
            values,
        )
        return Rows(indptr, indices[: indptr[-1]], values[: indptr[-1]])


class FeatureStatistics:
    """Counts, ranges, means and deviations of the features in a sample of rows, zeros included.

    Wild values count for none of them but the counts.
    """

    def __init__(self, sample: Csr, table: TableSample | None = None) -> None:
        self._sample, self._table = sample, table
        self.n_rows = len(sample.indptr) - 1
        self.features, self.counts = count_distinct(sample.indices)

    @property
    def is_sparse(self) -> bool:
        return bool(self.counts.sum() < _SPARSE_DENSITY * self.n_rows * len(self.features))

    @cached_property
    def _columns(self) -> dict[int, FeatureValues]:
        """The features that get their own fences, by position, and under -1 all others as one."""
        commonest = np.argsort(-self.counts, kind="stable")[:_FENCED_FEATURES]
        chosen = np.sort(commonest[self.counts[commonest] >= _FENCED_COUNT])
        table, slots = FeatureTable(self.features[chosen]), np.empty(self.counts.sum(), np.int16)
        for start in range(0, len(slots), SLICE_VALUES):
            part = slice(start, start + SLICE_VALUES)
            slots[part] = table.slots(self._sample.indices[part].astype(np.int64))
        ordered = self._sample.values[np.argsort(slots, kind="stable")]
        sizes = self.counts[chosen]
        others, *parts = np.split(ordered, len(ordered) - sizes[::-1].cumsum()[::-1])
        columns = {-1: FeatureValues.of(others, 0, keeps_zero=True)} if len(others) else {}
        for at, values in zip(chosen.tolist(), parts, strict=True):
            is_rare = len(values) < _CENTRED_SHARE * self.n_rows
            columns[at] = FeatureValues.of(values, self.n_rows - len(values), is_rare)
        return columns

    @cached_property
    def _raw_moments(self) -> np.ndarray:
        table, size = FeatureTable(self.features), len(self.features)

        def columns() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for bounds in slices(self._sample, 4096):
                rows = Scaling().apply(Rows.of(self._sample, *bounds))
                yield table.slots(rows.indices), rows.values

        full = self.counts == self.n_rows
        low, high = np.where(full, np.inf, 0), np.where(full, -np.inf, 0)
        mean = np.zeros(size)
        for slots, values in columns():
            np.minimum.at(low, slots, values)
            np.maximum.at(high, slots, values)
            np.add.at(mean, slots, values / self.n_rows)
        # In units of the largest magnitude, so that squares of huge values do not overflow.
        unit = np.maximum(np.maximum(-low, high), 1e-300)
        squares = (self.n_rows - self.counts) * (mean / unit) ** 2
        for slots, values in columns():
            np.add.at(squares, slots, (values / unit[slots] - mean[slots] / unit[slots]) ** 2)
        return np.array([low, high, mean, unit * np.sqrt(squares / self.n_rows)])

    def _moments(self, tails: dict[int, np.ndarray]) -> np.ndarray:
        """Low, high, mean and deviation of each feature, after the fences in `tails`."""
        moments = self._raw_moments.copy()
        for at, column in self._columns.items():
            if at < 0 or not (len(column.wild) or at in tails):
                continue
            levels, counts = column.levels, column.counts
            levels = squashed(levels, tails[at]) if at in tails else levels
            if column.keeps_zero:
                levels, counts = np.r_[levels, 0], np.r_[counts, self.n_rows - self.counts[at]]
            unit = np.abs(levels).max() or 1.0
            mean = np.average(levels / unit, weights=counts)
            deviation = np.sqrt(np.average((levels / unit - mean) ** 2, weights=counts))
            moments[:, at] = levels.min(), levels.max(), unit * mean, unit * deviation
        return moments

    def scaling(self, kind: str, room: Room = "wide") -> Scaling:
        """Values have `room` beyond the sample's. A trend never has it wide: it would run away."""
        # Rows of unit length are bounded already.
        if kind == "unit" or not len(self.features):
            return Scaling(kind)
        if kind == "tfidf":
            rarity = np.log((1 + self.n_rows) / (1 + np.r_[self.counts, 0])) + 1
            return Scaling(kind, self.features, rarity)
        own = {at: column for at, column in self._columns.items() if at >= 0}
        trends = set(self._table.with_role("trend") if self._table and room == "wide" else ())
        rooms: dict[int, Room] = {at: "none" if self.features[at] in trends else room for at in own}
        if kind == "none":
            # Rare features that need no scaling share a unit, and so a fence.
            reach = max(np.abs(column.range).max() for column in self._columns.values()) or 1.0
            own = {at: column for at, column in own.items() if not column.keeps_zero}
            fences = [*(column.fence(rooms[at]) for at, column in own.items()), around_zero(reach)]
            return Scaling(kind, fenced=self.features[list(own)], fences=np.array(fences))
        # The other kinds stay linear in the tails, for targets that are.
        tails = {
            at: fence
            for at, column in own.items()
            if kind == "standard" and (fence := column.tail_fence(rooms[at])) is not None
        }
        low, high, mean, deviation = self._moments(tails)
        magnitude = np.maximum(np.maximum(-low, high), 1e-300)
        common = (self.counts >= _CENTRED_SHARE * self.n_rows) & (kind != "maxabs")
        if kind == "standard":
            # A rare feature's deviation is tiny, and dividing by it would make outliers.
            centres, spread = (
                mean,
                np.where(common, deviation, np.maximum(deviation, magnitude / 3)),
            )
        elif kind == "minmax":
            centres, spread = low / 2 + high / 2, high / 2 - low / 2
        else:
            centres, spread = mean, magnitude
        factors = 1 / np.where(spread > 1e-12 * magnitude, spread, magnitude)
        centres = np.where(common, centres, 0)
        reach = np.maximum(high * factors - centres * factors, centres * factors - low * factors)
        fences = [
            rescaled(
                tails[at] if at in tails else column.fence(rooms[at]), centres[at], factors[at]
            )
            for at, column in own.items()
        ]
        fences.append(around_zero(max(1, reach.max())))
        return Scaling(
            kind,
            self.features,
            np.r_[factors, np.median(factors)],
            self.features[common],
            centres[common],
            self.features[list(own)],
            np.array(fences),
        )

    def scaling_for_nodes(self, kind: str) -> Scaling:
        """As `scaling`, but whatever is new in a row is replaced by something that the sample has.

        A linear model merely misses the effect of what is new. Nodes would lose sight of the row's
        other features, since it would lie far from every row that they were fitted to.
        """
        if kind == "tfidf" or (kind == "unit" and self.is_sparse) or not len(self.features):
            return self.scaling(kind)
        scaling = replace(self.scaling("none" if kind == "unit" else kind, "tail"), kind=kind)
        # Where a feature is never 0, that value is new too.
        scaling = scaling.including(self.features[self.counts == self.n_rows])
        factors = scaling.factors if len(scaling.features) else np.ones(len(self.features) + 1)
        if not (table := self._table):
            if self.is_sparse or (self.counts == 1).sum() > _ORDINARY_SHARE * self.n_rows:
                return scaling  # so many rows have a feature of their own that it is nothing new
            return replace(scaling, features=self.features, factors=np.r_[factors[:-1], 0])
        learned_marks = self.features[self.counts >= _FEWEST_MARKED]
        ignored = np.r_[
            np.setdiff1d(table.with_role("other", "missing"), learned_marks),
            np.setdiff1d(table.with_role("amount", "trend", "cycle"), self.features),
        ]
        features = np.union1d(self.features, ignored)
        factors = factors[np.r_[FeatureTable(self.features).slots(features), -1]]
        factors[features.searchsorted(ignored)] = 0
        replaced = np.r_[table.categories[:, 2], table.with_role("trend", "cycle")]
        return replace(
            scaling.including(replaced),
            features=features,
            factors=factors,
            categories=table.categories,
            dates=table.dates,
            last_feature=table.last_feature,
        )

    def likely_kinds(self) -> list[str]:
        """The scalings worth trying on such rows, the best guess first."""
        if not len(self.features):
            return ["none"]
        if self.is_sparse:
            return self._kinds_for_sparse_rows()
        low, high, mean, deviation = self._moments({})
        tame = 1e-6 < np.maximum(-low, high).max() < 1e6
        varying = deviation > 0
        spans = (high - low)[varying]
        if not (tame and len(spans) and (np.abs(mean) < 100 * deviation)[varying].all()):
            return ["standard", "minmax", "maxabs"]
        if spans.max() <= 2 * np.median(spans):
            return ["none", "standard", "minmax", "unit"]
        return ["standard", "minmax", "maxabs", "none"]

    def _kinds_for_sparse_rows(self) -> list[str]:
        table, common = self._table, self.features[self.counts >= _CENTRED_SHARE * self.n_rows]
        if table and np.isin(table.with_role("amount", "trend"), common).any():
            # In a row of unit length, one large or growing number would drown the rest.
            if not table.has_words:
                return ["standard", "maxabs"]
            return ["maxabs", "standard"] + ["tfidf"] * (not len(table.with_role("trend")))
        first = Scaling().apply(Rows.of(self._sample, *next(slices(self._sample))))
        with np.errstate(all="ignore"):
            norms = first.squared_norms()
        norms = norms[norms > 0]
        if len(norms) and (np.abs(norms - 1) < 0.02).all():
            return ["none", "tfidf"]
        counted = (first.values > 1).any() and not (first.values % 1).any()
        kinds = ["tfidf", "unit"] if counted else ["unit", "tfidf"]
        return [*kinds, "none", "maxabs"] if norms.max(initial=0) < 1e12 else [*kinds, "maxabs"]
