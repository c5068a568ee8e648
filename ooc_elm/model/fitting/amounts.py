"""What a regression needs to know of its targets: their loss, their scales and any wild ones."""

from __future__ import annotations

import logging
import re
from dataclasses import dataclass, field, replace

import numpy as np

from ooc_elm.data.source import RowSource, SourceInfo
from ooc_elm.errors import DataError, OptionError
from ooc_elm.objective.amounts import Amounts, weights_of
from ooc_elm.objective.losses import NAMED_LOSSES, Squared
from ooc_elm.objective.targets import Targets
from ooc_elm.options import Request

logger = logging.getLogger("ooc_elm")

_SAMPLED_VALUES, _EXTREMES = 200_000, 64
# Targets are wild behind a gap of this many times the range of all others.
_WILD_GAP = 10
# More rows than this are a second cluster, and so is a tenth of those off the median.
_WILD_ROWS, _WILD_SHARE, _SHARE_OF_VARYING = 3, 0.005, 0.1
# But these are codes for a missing value, in up to this share of the rows.
_CODE, _CODE_SHARE = re.compile(r"-?9{3,}(\.9+|\.0)?"), 0.4


def amounts_for(request: Request, info: SourceInfo) -> Amounts:
    """Without a named loss, an exposure means Poisson's, unless members are named that lack it."""
    has_exposure, names = "exposure" in info.extra, list(info.target_names)
    is_open = not (request.method not in (None, "network") or request.plain or request.updatable)
    is_open = is_open and not (request.demands_cells or request.direct or request.hidden)
    loss = NAMED_LOSSES[request.loss or ("poisson" if has_exposure and is_open else "squared")](
        request
    )
    if names and len(loss.quantiles) > 1:
        raise OptionError("Several quantiles are of one target. Train a model for each --target.")
    return Amounts(loss, has_exposure, names, has_marks=bool(names) and type(loss) is Squared)


def surveyed(amounts: Amounts, source: RowSource, request: Request) -> Amounts:
    """After one look at all targets. A named loss learns every one of them as it is."""
    is_literal = bool(request.loss or request.plain)
    if is_literal and not amounts.names:
        return amounts
    surveys = _surveys(amounts, source)
    wild = [[] if is_literal else survey.wild_values() for survey in surveys]
    tame = (np.setdiff1d(one.levels, own) for one, own in zip(surveys, wild, strict=True))
    ranges = [levels[[0, -1]].tolist() if len(levels) else [0.0, 0.0] for levels in tame]
    amounts = replace(amounts, wild=wild if any(wild) else (), ranges=() if is_literal else ranges)
    if not amounts.names:
        return amounts
    rates = []
    for name, survey, own in zip(amounts.names, surveys, wild, strict=True):
        if not survey.n_rows:
            raise DataError(f"{source.info.name} has no value of {name!r}. Leave that target out.")
        values, exposure = survey.sample[~np.isin(survey.sample[:, 0], own)].T
        rates.append((values.sum() / exposure.sum(), values.std() / exposure.mean() or 1.0))
    return replace(
        amounts,
        scales=[float(scale) for _, scale in rates],
        centres=[float(mean / scale) for mean, scale in rates],
        known_shares=[survey.n_rows / source.info.n_rows for survey in surveys],
    )


def with_later_wild(targets: Targets, source: RowSource) -> Targets:
    """With the targets of later rows that are far from those beside them and from training's."""
    amounts = targets.amounts
    if not amounts.ranges or source.info.n_rows < 1 / _SHARE_OF_VARYING:
        return targets
    found = [
        [v for v in survey.wild_values() if max(low - v, v - high) > _WILD_GAP * (high - low)]
        for survey, (low, high) in zip(_surveys(amounts, source), amounts.ranges, strict=True)
    ]
    for warning in wild_warnings(replace(amounts, wild=found), source.info.name):
        logger.warning("%s", warning)
    return replace(targets, amounts=amounts.with_wild(found)) if any(found) else targets


def _surveys(amounts: Amounts, source: RowSource) -> list[_TargetSurvey]:
    n_targets = max(1, len(amounts.names))
    surveys = [_TargetSurvey(max(1000, _SAMPLED_VALUES // n_targets)) for _ in range(n_targets)]
    for block in source.blocks():
        exposure = amounts.exposure(block)[:, 0]
        counts = (weights_of(block) > 0) & (exposure > 0)
        for survey, values in zip(surveys, amounts.actual(block).T, strict=True):
            is_known = counts & ~np.isnan(values)
            survey.add(values[is_known], exposure[is_known])
    return surveys


def wild_warnings(amounts: Amounts, name: str) -> list[str]:
    return [
        f"{name} has the target{f' {amounts.names[i]!r} of' if amounts.names else ''} "
        f"{', '.join(f'{value:g}' for value in values[:3])}{' and more' * (len(values) > 3)}, far "
        "from all others. Such targets count as missing. To learn them, name a --loss."
        for i, values in enumerate(amounts.wild)
        if values
    ]


@dataclass(eq=False)
class _TargetSurvey:
    """Every `stride`-th value with its exposure, and the lowest and highest distinct values."""

    most_sampled: int
    n_rows: int = 0
    stride: int = 1
    sample: np.ndarray = field(default_factory=lambda: np.zeros((0, 2)))
    levels: np.ndarray = field(default_factory=lambda: np.zeros(0))
    counts: np.ndarray = field(default_factory=lambda: np.zeros(0))

    def add(self, values: np.ndarray, exposure: np.ndarray) -> None:
        due = slice(-self.n_rows % self.stride, None, self.stride)
        self.sample = np.r_[self.sample, np.column_stack([values[due], exposure[due]])]
        self.n_rows += len(values)
        while len(self.sample) > self.most_sampled:
            self.sample, self.stride = self.sample[::2], 2 * self.stride
        if len(self.levels) == 2 * _EXTREMES:
            values = values[
                (values <= self.levels[_EXTREMES - 1]) | (values >= self.levels[_EXTREMES])
            ]
        self.levels, places = np.unique(np.r_[self.levels, values], return_inverse=True)
        self.counts = np.bincount(places, np.r_[self.counts, np.ones(len(values))])
        if len(self.levels) > 2 * _EXTREMES:
            kept = np.r_[:_EXTREMES, -_EXTREMES:0]
            self.levels, self.counts = self.levels[kept], self.counts[kept]

    def wild_values(self) -> list[float]:
        if len(self.levels) < 3:
            return []
        low = self._beyond_gap(-self.levels[::-1], self.counts[::-1], -self.sample[:, 0])
        high = self._beyond_gap(self.levels, self.counts, self.sample[:, 0])
        return sorted([*(-low).tolist(), *high.tolist()])

    def _beyond_gap(self, levels: np.ndarray, counts: np.ndarray, sample: np.ndarray) -> np.ndarray:
        levels, counts = levels[-_EXTREMES:], counts[-_EXTREMES:]
        median, n_beyond = np.median(sample), counts[::-1].cumsum()[::-1]
        # The other end may be wild too, so the range starts at the far quartile.
        ranges = (levels[:-1] - np.quantile(sample, 0.25 if len(levels) > 9 else 0.02)) * (
            levels[:-1] >= median
        )
        n_varying = self.n_rows * np.mean(sample != median)
        most = min(max(_WILD_ROWS, _WILD_SHARE * self.n_rows), _SHARE_OF_VARYING * n_varying)
        is_few = n_beyond[1:] <= most
        if _CODE.fullmatch(repr(float(levels[-1]))):
            is_few[-1] = n_beyond[-1] <= _CODE_SHARE * n_varying + 1
        is_wild = is_few & (ranges > 0) & (np.diff(levels) > _WILD_GAP * ranges)
        return levels[1 + is_wild.argmax() :] if is_wild.any() else levels[:0]
