"""The rows that a plain random sample would get wrong: rare classes, and rows of weight 0."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from ooc_elm.data.block import Block, mixed
from ooc_elm.data.labels import LabelSummary
from ooc_elm.data.source import RowSource
from ooc_elm.errors import DataError
from ooc_elm.runtime.progress import progress

# A class is rare below this share of an equal part: 1.5% of the rows for two classes.
_RARE = 0.03
# With fewer rows, every sample has all of them.
_FEWEST_ROWS = 500
_LISTED_ROWS, _LISTED_A_CLASS = 20_000, 4
# Rare rows are precious on both sides, and the held-out ones are learned in the end.
_HELD_SHARE = 0.25


def _no_rows() -> np.ndarray:
    return np.zeros(0, np.int64)


@dataclass(eq=False)
class Strata:
    """The rows that have weight, by class.

    Attributes
    ----------
    n_rows
        Rows of positive weight.
    rare_keys, rare_counts
        The rare classes' sorted label keys, and their rows of positive weight.
    free, held
        Row numbers of rare classes, which take turns. Copies of a row are in one list.
    share
        How much of a sample is theirs, while the lists last.
    """

    n_rows: int
    rare_keys: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))
    rare_counts: np.ndarray = field(default_factory=_no_rows)
    free: np.ndarray = field(default_factory=_no_rows)
    held: np.ndarray = field(default_factory=_no_rows)
    share: float = 0.0

    @classmethod
    def of(cls, source: RowSource, task: str, seed: int, keys: np.ndarray | None = None) -> Strata:
        """Reads the rows if they have weights or rare classes, whose `keys` may be given."""
        info = source.info
        if keys is None:
            labels = weighted_labels(source) if task == "classification" else info.labels
            keys = rare_classes(labels, task)
        if not len(keys):
            return cls(count_weighted(source))
        salt = np.random.default_rng(seed).integers(2**64, dtype=np.uint64)
        n_rows, counts, (numbers, classes, hashes) = _scan(source, keys, salt)
        if counts.sum() in (0, n_rows):
            return cls(count_weighted(source))
        ranks, sizes = _ranks(classes), np.bincount(classes, minlength=len(keys))[classes]
        # A class's first row stays free, and the last quarter of them is held out.
        last_free = np.arange(len(ranks)) - ranks + sizes - 1 - np.ceil(_HELD_SHARE * (sizes - 1))
        is_held = hashes > hashes[last_free.astype(np.int64)]
        free, held = (
            numbers[side][np.argsort(_ranks(classes[side]), kind="stable")]
            for side in (~is_held, is_held)
        )
        assert info.labels.keys is not None
        share = max(0.05, 0.25 * len(keys) / len(info.labels.keys))
        return cls(n_rows, keys, counts, free, held, share)

    def is_ordinary(self, block: Block) -> np.ndarray:
        """Which rows have weight, and no rare class."""
        if not len(self.rare_keys):
            return has_weight(block)
        return has_weight(block) & (_positions(self.rare_keys, block) < 0)

    def factors(self, sample: Block, copies: np.ndarray | float = 1.0) -> np.ndarray | float:
        """Weights that give a sample's rare classes their true shares; other rows weigh 1."""
        if not len(self.rare_keys):
            return 1.0
        strata = _positions(self.rare_keys, sample) + 1
        totals = np.r_[self.n_rows - self.rare_counts.sum(), self.rare_counts]
        drawn = np.bincount(strata, copies * np.ones(sample.n_rows), len(totals))
        factors = totals / drawn.clip(1)
        return factors[strata] / (factors[0] if drawn[0] else 1)

    def order(self, sample: Block, rng: np.random.Generator) -> np.ndarray:
        """A random order of a sample's rows, in which its rare rows come early."""
        order = rng.permutation(sample.n_rows)
        if not len(self.rare_keys):
            return order
        is_rare = _positions(self.rare_keys, sample)[order] >= 0
        places = np.where(is_rare, is_rare.cumsum() / _HELD_SHARE, (~is_rare).cumsum())
        return order[np.argsort(places, kind="stable")]

    def recounted(self, sample: Block, counts: np.ndarray | float, rows: np.ndarray) -> np.ndarray:
        """The `counts` of some of a sample's rows, scaled to keep the rare classes' shares."""
        counts = np.broadcast_to(counts, sample.n_rows)
        if not len(self.rare_keys):
            return counts[rows]
        strata = _positions(self.rare_keys, sample) + 1
        sizes = np.bincount(strata)
        factors = sizes / np.bincount(strata[rows], minlength=len(sizes)).clip(1)
        return counts[rows] * factors[strata[rows]] / (factors[0] or 1)


def favouring_rare(chosen: np.ndarray, is_rare: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As many row numbers as `chosen`, of which rare rows get the first quarter while they last."""
    rare = rng.permutation(np.flatnonzero(is_rare))[: len(chosen) // 4]
    return np.r_[rare, chosen[~np.isin(chosen, rare)]][: len(chosen)]


def rare_classes(labels: LabelSummary, task: str) -> np.ndarray:
    """The sorted keys of the classes that random samples would have too few rows of."""
    keys, counts = labels.keys, labels.counts
    if task != "classification" or keys is None or counts is None or counts.sum() < _FEWEST_ROWS:
        return np.zeros(0, np.uint64)
    is_rare = counts * np.count_nonzero(counts) < _RARE * counts.sum()
    return np.sort(keys[is_rare & (counts > 0)])


def weighted_labels(source: RowSource) -> LabelSummary:
    """The source's labels, counted over the rows of positive weight."""
    labels = source.info.labels
    if not source.info.weighted or labels.keys is None or labels.multilabel or not len(labels.keys):
        return labels
    counts = np.zeros(len(labels.keys) + 1, np.int64)
    for block in _counted_blocks(source):
        np.add.at(counts, _positions(labels.keys, block)[has_weight(block)], 1)
    return replace(labels, counts=counts[:-1])


def count_weighted(source: RowSource) -> int:
    """The rows of positive weight, of which there must be some."""
    if not source.info.weighted:
        return source.info.n_rows
    if n_rows := sum(int(has_weight(block).sum()) for block in _counted_blocks(source)):
        return n_rows
    raise weightless(source.info.name)


def weightless(name: str) -> DataError:
    return DataError(f"Every row of {name} has zero weight. Give some rows a weight.")


def has_weight(block: Block) -> np.ndarray:
    return np.ones(block.n_rows, bool) if block.weights is None else block.weights > 0


def _counted_blocks(source: RowSource) -> Iterator[Block]:
    with progress("Counting rows", source.info.n_rows) as advance:
        for block in source.blocks():
            yield block
            advance(block.n_rows)


def _positions(keys: np.ndarray, block: Block) -> np.ndarray:
    """Where each row's label is among sorted keys, or -1."""
    positions = np.full(block.n_rows, -1)
    labelled = np.flatnonzero(np.diff(block.label_ptr))
    labels = block.label_keys[block.label_ptr[labelled]]
    at = keys.searchsorted(labels).clip(0, len(keys) - 1)
    positions[labelled] = np.where(keys[at] == labels, at, -1)
    return positions


def _ranks(classes: np.ndarray) -> np.ndarray:
    """Each item's place within its class, for sorted classes."""
    return np.arange(len(classes)) - classes.searchsorted(classes)


def _scan(
    source: RowSource, keys: np.ndarray, salt: np.uint64
) -> tuple[int, np.ndarray, np.ndarray]:
    """The rows with weight, those of each class in `keys`, and a bounded random list of the latter.

    The list is (3, n): row numbers, classes and salted hashes, sorted by class and then hash.
    """
    most = max(_LISTED_A_CLASS, _LISTED_ROWS // len(keys))

    def pruned(parts: list[np.ndarray]) -> np.ndarray:
        listed = np.hstack(parts)
        listed = listed[:, np.lexsort((listed[2], listed[1]))]
        return listed[:, _ranks(listed[1]) < most]

    parts, counts = [np.zeros((3, 0), np.int64)], np.zeros(len(keys), np.int64)
    start = n_rows = n_pending = 0
    for block in _counted_blocks(source):
        useful, classes = has_weight(block), _positions(keys, block)
        rows = np.flatnonzero(useful & (classes >= 0))
        if len(rows):
            hashes = mixed(block.take(rows).row_hashes() ^ salt).view(np.int64)
            parts.append(np.array([start + rows, classes[rows], hashes]))
            np.add.at(counts, classes[rows], 1)
        start, n_rows = start + block.n_rows, n_rows + int(useful.sum())
        if (n_pending := n_pending + len(rows)) > _LISTED_ROWS:
            parts, n_pending = [pruned(parts)], 0
    return n_rows, counts, pruned(parts)
