"""Pass one: the bounded samples of rows. They depend on the data and the seed alone."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count

import numpy as np

from ooc_elm.data.block import Block, mixed
from ooc_elm.data.source import RowSource
from ooc_elm.hidden.rows import FeatureTable
from ooc_elm.hidden.scaling import FeatureStatistics
from ooc_elm.hidden.stand_ins import TableSample
from ooc_elm.passes.gram import MarkedRows
from ooc_elm.passes.strata import Strata, weightless

# With fewer rows one hold-out is too noisy, and leave-one-out is affordable.
LEAVE_ONE_OUT_ROWS = 6000
LEFT_OUT_ROWS = 3000
HELD_SHARE = 0.15
HELD_ROWS = 6000
HELD_SCORES = 400_000
# Of the held-out rows, and of those that scaling and calibration see, at most these are rare.
_RARE_HELD_SHARE, _RARE_SCALING_SHARE = 0.2, 0.015
SCALING_ROWS = 10_000
SAMPLE_VALUES = 1_000_000
CALIBRATION_ROWS = 1024
CHUNK_VALUES = 1 << 18
_FEW_DISTINCT_ROWS = 100
_MIXED_SHARE = 0.05
# Neighbouring rows that are read together. The hash keeps two or three of a held run.
_HELD_RUN, _SCALING_RUN = 16, 4


def shuffled(positions: np.ndarray, n_rows: int, key: np.ndarray) -> np.ndarray:
    """The rows at some positions of a random order of all rows, which is never stored.

    A Feistel network permutes the next power of four, and is repeated for values out of range.
    """
    half = np.uint64(max(1, ((n_rows - 1).bit_length() + 1) // 2))
    mask = (np.uint64(1) << half) - np.uint64(1)

    def permuted(values: np.ndarray) -> np.ndarray:
        left, right = values >> half, values & mask
        for round_key in key:
            left, right = right, left ^ (mixed(right + round_key) & mask)
        return (left << half) | right

    # For few rows, one table is quicker than the many short repeats.
    table = permuted(np.arange(4 ** int(half), dtype=np.uint64)) if half <= 6 else None
    rows, pending = positions.astype(np.uint64), np.arange(len(positions))
    while len(pending):
        rows[pending] = permuted(rows[pending]) if table is None else table[rows[pending]]
        pending = pending[rows[pending] >= n_rows]
    return rows.astype(np.int64)


def gather(chunks: Iterator[Block], max_rows: int, max_values: int = SAMPLE_VALUES) -> Block:
    """The first rows of a stream, within both bounds, but at least one.

    Labels in sets count as values do.
    """
    parts: list[Block] = []
    for chunk in chunks:
        has_sets = chunk.labels is not None and chunk.labels.multilabel
        ends = chunk.indptr + chunk.label_ptr if has_sets else chunk.indptr
        fitting = min(max_rows, int(ends.searchsorted(max_values, "right")) - 1)
        parts.append(chunk.slice(0, fitting if parts else max(fitting, 1)))
        max_rows, max_values = max_rows - parts[-1].n_rows, max_values - int(ends[parts[-1].n_rows])
        if parts[-1].n_rows < chunk.n_rows or max_rows <= 0 or max_values <= 0:
            break
    return Block.concatenate(parts)


class RowQueue:
    """Hands out a stream of chunks in any amounts."""

    def __init__(self, chunks: Iterator[Block]) -> None:
        self._chunks, self._rest = chunks, Block.empty()

    def take(self, n_rows: int) -> Block:
        parts = []
        while n_rows:
            if not self._rest.n_rows:
                self._rest = next(self._chunks)
            parts.append(self._rest.slice(0, n_rows))
            self._rest = self._rest.slice(n_rows, self._rest.n_rows)
            n_rows -= parts[-1].n_rows
        return Block.concatenate(parts)


@dataclass(eq=False)
class HeldOut:
    """The rows on which choices are scored, by "hold-out", "leave-one-out" or "validation".

    With `distinct`, each stands for all of its copies in the data, and they leave together.
    `counts` says how many rows of a plain random sample each stands for. Validation rows that
    were split from the training rows have the kind of that `split`.
    """

    block: Block
    scheme: str
    distinct: bool
    counts: np.ndarray | float = 1.0
    split: str | None = None

    @classmethod
    def without_copies(cls, rows: Block, scheme: str, strata: Strata) -> HeldOut:
        _, first, counts = np.unique(rows.row_hashes(), return_index=True, return_counts=True)
        order = np.argsort(first)
        # One very common row must not decide everything.
        block, counts = rows.take(first[order]), counts[order].clip(1, max(1, rows.n_rows // 50))
        return cls(block, scheme, True, counts * strata.factors(block, counts))

    @cached_property
    def marked(self) -> MarkedRows | None:
        if not self.distinct:
            return None
        hashes = FeatureTable(self.block.row_hashes().view(np.int64))
        return MarkedRows(hashes, skip=self.scheme == "hold-out")


class Draw:
    """One seeded order of a source's rows, from which every sample is cut.

    Calibration takes the start and nodes what follows, because a node responds more strongly to
    its own rows. Rows whose content hashes below `HELD_SHARE` are kept for holding out.
    No sample has rows of weight 0. With `strata`, rare classes get more than their share of each.
    """

    def __init__(
        self,
        source: RowSource,
        seed: int,
        n_outputs: int,
        hold_out: bool = True,
        stream: int = 0,
        strata: Strata | None = None,
        n_held: int = HELD_ROWS,
    ) -> None:
        self.source, self.info = source, source.info
        self.strata = strata or Strata(self.info.n_rows)
        self._seed = [seed, stream]
        self._max_held = max(200, HELD_SCORES // n_outputs)
        length = max(1.0, self.info.n_items / self.info.n_rows)
        self._chunk_rows = int(np.clip(CHUNK_VALUES / length, 1, 8192))
        self._n_calibration = self._positions_for(
            int(max(1, min(CALIBRATION_ROWS, SAMPLE_VALUES / 2 / length, self.strata.n_rows // 4)))
        )
        self._held: HeldOut | None = None
        self._holds_out = self._repetitive = False
        if hold_out and self.strata.n_rows > LEAVE_ONE_OUT_ROWS:
            first = self._chunks(0, self._positions_for(self._chunk_rows), run=_SCALING_RUN)
            self._repetitive = _is_repetitive(gather(first, self._chunk_rows))
            self._holds_out = not self._repetitive
        if self._holds_out:
            self._held = self._hold_out(int(min(n_held, SAMPLE_VALUES / length) / HELD_SHARE))
            self._holds_out = self._held is not None

    def rng(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng([*self._seed, *purpose])

    @property
    def held(self) -> HeldOut:
        if self._held is None:
            # From the end of the order, which the nodes reach last.
            n_rows = min(LEFT_OUT_ROWS, self._max_held)
            chunks = self._chunks(max(0, self.info.n_rows - self._positions_for(n_rows)))
            rows = gather(self._with_rare(chunks, self._free_rare, _RARE_HELD_SHARE), n_rows)
            if self._repetitive or _is_repetitive(rows):
                self._held = HeldOut(rows, "leave-one-out", False, self.strata.factors(rows))
            else:
                self._held = HeldOut.without_copies(rows, "leave-one-out", self.strata)
        return self._held

    def as_validation(self, max_rows: int) -> HeldOut:
        return HeldOut(self.sample(min(max_rows, self._max_held)), "validation", False)

    def sample(self, max_rows: int, max_values: int = SAMPLE_VALUES) -> Block:
        """Random rows that are not held out. Their weights give rare classes their true shares."""
        chunks = self._with_rare(self._chunks(held=False), self._free_rare, self.strata.share)
        rows = gather(chunks, max_rows, max_values)
        if not len(self.strata.rare_keys):
            return rows
        weights = np.ones(rows.n_rows) if rows.weights is None else rows.weights
        return replace(rows, weights=weights * self.strata.factors(rows))

    @cached_property
    def statistics_rows(self) -> Block:
        chunks = self._chunks(held=False, run=_SCALING_RUN)
        return gather(self._with_rare(chunks, self._free_rare, _RARE_SCALING_SHARE), SCALING_ROWS)

    @cached_property
    def statistics(self) -> FeatureStatistics:
        rows, schema = self.statistics_rows, self.info.schema
        if not schema or schema.is_matrix:
            return FeatureStatistics(rows)
        return FeatureStatistics(rows, TableSample(rows, schema, self.info.index_base))

    @cached_property
    def calibration(self) -> Block:
        chunks = self._chunks(0, self._n_calibration, held=False)
        rare = self._free_rare[: int(_RARE_SCALING_SHARE * CALIBRATION_ROWS)]
        chunks = self._with_rare(chunks, rare, _RARE_SCALING_SHARE)
        sample = gather(chunks, CALIBRATION_ROWS, SAMPLE_VALUES // 2)
        return sample if sample.n_rows else self.sample(1)

    def node_rows(self, spent: FeatureTable | None = None) -> RowQueue:
        """Every row once, then all again in new orders.

        Copies and rows with `spent` feature hashes come late, if a bounded search finds others.
        """

        def chunks() -> Iterator[Block]:
            if spent:
                used = spent.keys
                for chunk in self._chunks(0, 4 * len(spent) + 8 * SCALING_ROWS):
                    hashes, firsts = np.unique(chunk.feature_hashes(), return_index=True)
                    is_new = ~np.isin(hashes.view(np.int64), used)
                    used = np.r_[used, hashes[is_new].view(np.int64)]
                    yield chunk.take(np.sort(firsts[is_new]))
            first = self._chunks(self._n_calibration, held=False)
            yield from self._with_rare(first, self._free_rare, self.strata.share)
            yield from self._chunks(0, self._n_calibration, held=False)
            if self._holds_out:
                yield from self._with_rare(self._chunks(held=True), self.strata.held, 0.5)
            if not self.sample(1).n_rows:
                raise weightless(self.info.name)
            for epoch in count(1):
                yield from self._chunks(epoch=epoch)

        return RowQueue(chunks())

    @property
    def _free_rare(self) -> np.ndarray:
        strata = self.strata
        return strata.free if self._holds_out else np.r_[strata.free, strata.held]

    def _positions_for(self, n_rows: int) -> int:
        """How much of the order holds so many rows that have weight."""
        return -(-n_rows * self.info.n_rows // self.strata.n_rows)

    def _with_rare(
        self, chunks: Iterator[Block], rare: np.ndarray, share: float
    ) -> Iterator[Block]:
        """Chunks in which the rows numbered `rare` come at even steps, as `share` of all."""
        for chunk in chunks:
            if len(rare):
                step = (1 - share) / share
                now, rare = np.split(rare, [int(np.ceil(chunk.n_rows / step))])
                places = np.r_[np.arange(chunk.n_rows), np.arange(len(now)) * step]
                both = Block.concatenate([chunk, self.source.take(now)])
                yield both.take(np.argsort(places, kind="stable"))
            else:
                yield chunk
        for start in range(0, len(rare), self._chunk_rows):
            yield self.source.take(rare[start : start + self._chunk_rows])

    def _chunks(
        self,
        start: int = 0,
        stop: int | None = None,
        held: bool | None = None,
        epoch: int = 0,
        run: int = 1,
    ) -> Iterator[Block]:
        """Positions of a random order of the rows, or of runs of neighbours, which read faster.

        Rows of weight 0 and of rare classes are passed over.
        """
        n_rows = self.info.n_rows
        n_runs, step = -(-n_rows // run), max(1, self._chunk_rows // run)
        stop = n_runs if stop is None else min(-(-stop // run), n_runs)
        key = self.rng(0, epoch).integers(2**64, size=7, dtype=np.uint64)
        for first in range(start // run, stop, step):
            runs = shuffled(np.arange(first, min(first + step, stop)), n_runs, key[1:])
            numbers = (runs[:, None] * run + np.arange(run)).ravel()
            chunk = self.source.take(numbers[numbers < n_rows])
            chunk = _where(chunk, self.strata.is_ordinary(chunk))
            if held is not None and self._holds_out:
                below = mixed(chunk.row_hashes() ^ key[0]) < np.uint64(HELD_SHARE * 2.0**64)
                chunk = _where(chunk, below == held)
            if chunk.n_rows:
                yield chunk

    def _hold_out(self, n_scanned: int) -> HeldOut | None:
        chunks = self._chunks(0, self._positions_for(n_scanned), held=True, run=_HELD_RUN)
        n_rows = int(n_scanned * HELD_SHARE)
        rare = self.strata.held[: int(n_rows * _RARE_HELD_SHARE)]
        most = min(n_rows, self._max_held) if len(rare) else self._max_held
        rows = gather(self._with_rare(chunks, rare, _RARE_HELD_SHARE), most)
        held = HeldOut.without_copies(rows, "hold-out", self.strata)
        # Copies can leave one side nearly empty; leave-one-out then takes over.
        lopsided = rows.n_rows > 0.6 * min(n_scanned, self.strata.n_rows)
        return None if lopsided or held.block.n_rows < _FEW_DISTINCT_ROWS else held


def _where(block: Block, mask: np.ndarray) -> Block:
    return block if mask.all() else block.take(np.flatnonzero(mask))


def _is_repetitive(rows: Block) -> bool:
    """Whether a few patterns, or patterns with mixed labels, make up the rows.

    New rows will then be copies too, so rows are left out one at a time. Leaving out all copies
    of one label would leave the other labels of that pattern to mislead the model.
    """
    n_distinct, n_patterns = (
        len(np.unique(rows.row_hashes())),
        len(np.unique(rows.feature_hashes())),
    )
    few = n_distinct < min(_FEW_DISTINCT_ROWS, rows.n_rows / 2)
    return few or n_distinct - n_patterns > _MIXED_SHARE * n_distinct
