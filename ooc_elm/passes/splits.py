"""Splits by group or by time: each side is the whole source, with the other side at weight 0."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ooc_elm.data.block import NO_QID, Block, mixed
from ooc_elm.data.source import RowSource
from ooc_elm.data.view import View
from ooc_elm.errors import OptionError
from ooc_elm.passes.draws import SCALING_ROWS, Draw
from ooc_elm.passes.strata import count_weighted, has_weight

logger = logging.getLogger("ooc_elm")

_HELD_SHARE = 0.2
# Fewer groups are more likely a mark of each row's origin than the units that new rows come in.
_FEWEST_GROUPS_FOR_AUTO = 5


@dataclass(frozen=True)
class LatestRows:
    first_held: int
    scheme = "last"

    def holds(self, block: Block, numbers: np.ndarray) -> np.ndarray:
        return numbers >= self.first_held


@dataclass(frozen=True)
class LatestDates:
    """The rows whose feature `index`, which is a date, is at least `first_held`."""

    index: int
    first_held: float = 0.0
    scheme = "last"

    def dates(self, block: Block) -> np.ndarray:
        dates, places = np.zeros(block.n_rows), np.flatnonzero(block.indices == self.index)
        dates[block.indptr.searchsorted(places, "right") - 1] = block.values[places]
        return dates

    def holds(self, block: Block, numbers: np.ndarray) -> np.ndarray:
        return self.dates(block) >= self.first_held


@dataclass(frozen=True)
class SomeGroups:
    """The groups whose salted hashes are at most `limit`. A row without one is its own group."""

    salt: int
    limit: int = 0
    scheme = "groups"

    def hashes(self, block: Block) -> np.ndarray:
        groups = np.full(block.n_rows, NO_QID) if block.qid is None else block.qid
        names = groups.astype(np.uint64)
        if (groups == NO_QID).any():
            names = np.where(groups == NO_QID, block.feature_hashes(), names)
        return mixed(names ^ np.uint64(self.salt))

    def holds(self, block: Block, numbers: np.ndarray) -> np.ndarray:
        return self.hashes(block) <= np.uint64(self.limit)


Split = LatestRows | LatestDates | SomeGroups


def side(source: RowSource, split: Split, is_held: bool) -> View:
    """The held-out rows of a split, or the others."""
    return View(source, f"{split} {is_held}", map=partial(_on_side, split, is_held), weighted=True)


def _on_side(split: Split, is_held: bool, block: Block, numbers: np.ndarray) -> Block:
    return block.weighed(split.holds(block, numbers) == is_held)


def choose_split(source: RowSource, holdout: str | None, seed: int) -> Split | None:
    """The split that `--holdout` asks for or the rows suggest, or None for rows at random."""
    if holdout == "random":
        return None
    if holdout == "last":
        return _latest_dates(source, seed) or _latest_rows(source)
    return _groups(source, seed, holdout == "groups") or _latest_dates(source, seed)


def _latest_dates(source: RowSource, seed: int) -> LatestDates | None:
    """For a table in date order. Rows of one date stay on one side, wherever they are."""
    info = source.info
    column = info.schema and info.schema.sorted_by
    trend = next((s for s in info.columns if (s.column, s.role) == (column, "trend")), None)
    if trend is None:
        return None
    split = LatestDates(info.index_base + trend.features.start)
    sample = Draw(source, seed, 1, hold_out=False).sample(SCALING_ROWS)
    dates, sizes = np.unique(split.dates(sample)[has_weight(sample)], return_counts=True)
    if len(dates) < _FEWEST_GROUPS_FOR_AUTO:
        return None
    later = 1 - sizes.cumsum()[:-1] / sizes.sum()
    nearest = np.abs(later - _HELD_SHARE).argmin()
    return replace(split, first_held=float(dates[nearest + 1])) if later[nearest] <= 0.5 else None


def _latest_rows(source: RowSource) -> LatestRows:
    n_useful = count_weighted(source)
    if n_useful < 2:
        raise OptionError(f"--holdout last needs two rows, and {source.info.name} has {n_useful}.")
    n_before, start = max(1, int((1 - _HELD_SHARE) * n_useful)), 0
    for block in source.blocks() if source.info.weighted else ():
        rows = np.flatnonzero(has_weight(block))
        if n_before < len(rows):
            return LatestRows(start + int(rows[n_before]))
        n_before, start = n_before - len(rows), start + block.n_rows
    return LatestRows(n_before)


def _groups(source: RowSource, seed: int, is_demanded: bool) -> SomeGroups | None:
    name, n_rows = source.info.name, source.info.n_rows
    if source.take(np.linspace(0, n_rows - 1, min(n_rows, 8), dtype=np.int64)).qid is None:
        if is_demanded:
            raise OptionError(
                f"--holdout groups needs groups, and {name} has none. "
                "Give each row a qid, or name a table's column with --group."
            )
        return None
    draw = Draw(source, seed, 1, hold_out=False)
    groups = SomeGroups(int(draw.rng(2).integers(2**63)))
    hashes, sizes = np.unique(groups.hashes(draw.sample(SCALING_ROWS)), return_counts=True)
    if len(hashes) == n_rows and not is_demanded:
        return None
    if len(hashes) < (2 if is_demanded else _FEWEST_GROUPS_FOR_AUTO):
        if is_demanded:
            raise OptionError(f"--holdout groups needs two groups, and {name} has one.")
        if len(hashes) > 1:
            logger.warning(
                "%s has only %d groups, so rows are held out at random, and their score may "
                "flatter the model on new groups. --holdout groups holds out whole groups.",
                name,
                len(hashes),
            )
        return None
    nearest = np.abs(sizes.cumsum()[:-1] - _HELD_SHARE * sizes.sum()).argmin()
    return replace(groups, limit=int(hashes[nearest]))
