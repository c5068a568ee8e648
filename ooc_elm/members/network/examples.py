"""Rows as tokens and targets, stored so that any file can be read back in a random order.

One pass shuffles each run of neighbouring rows and cuts it into pieces. A window takes pieces
from runs all over the file, so a file that is sorted by its target or by time does no harm.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from ooc_elm.data.block import pointers_from, take_ragged
from ooc_elm.hidden.rows import Rows
from ooc_elm.members.network.links import Link
from ooc_elm.runtime.shelf import Scratch, pack, unpack

PIECES_A_RUN, PIECES_A_WINDOW = 16, 64
_CHUNK_BATCHES, _CHUNK_TARGETS = 64, 1 << 18


@dataclass(eq=False)
class Examples:
    """`targets` has a column for each output. A target that a row lacks is NaN."""

    tokens: Rows
    targets: Rows
    weights: np.ndarray

    def __len__(self) -> int:
        return len(self.weights)

    def take(self, rows: np.ndarray) -> Examples:
        return Examples(_taken(self.tokens, rows), _taken(self.targets, rows), self.weights[rows])

    def dense(self, rows: np.ndarray, n_columns: int) -> tuple[np.ndarray, np.ndarray]:
        """Some rows' targets, and a weight for each, which is 0 where the row lacks it."""
        targets = _taken(self.targets, rows)
        y, weights = targets.densified(targets.indices, n_columns, float), self.weights[rows, None]
        if (is_lacking := np.isnan(y)).any():
            return np.where(is_lacking, 1, y), weights * ~is_lacking
        return y, np.broadcast_to(weights, y.shape)

    def packed(self, start: int, stop: int) -> np.ndarray:
        parts = [Rows.of(rows, start, stop) for rows in (self.tokens, self.targets)]
        return pack([*vars(parts[0]).values(), *vars(parts[1]).values(), self.weights[start:stop]])

    @classmethod
    def unpacked(cls, content: np.ndarray) -> Examples:
        arrays = unpack(content)
        return cls(Rows(*arrays[:3]), Rows(*arrays[3:6]), arrays[6])

    @classmethod
    def concatenate(cls, parts: Sequence[Examples]) -> Examples:
        return cls(
            Rows.concatenate([part.tokens for part in parts]),
            Rows.concatenate([part.targets for part in parts]),
            np.concatenate([part.weights for part in parts]),
        )


def _taken(rows: Rows, numbers: np.ndarray) -> Rows:
    return Rows(*take_ragged(numbers, rows.indptr, rows.indices, rows.values))


@dataclass(eq=False)
class Shuffled:
    """Each run is its bytes or their place in `file`, and where each of its pieces starts.

    `largest` has each output's largest target.
    """

    largest: np.ndarray
    file: Scratch | None = None
    runs: list[tuple[np.ndarray | int, np.ndarray]] = field(default_factory=list)
    n_rows: int = 0
    mean_weight: float = 1.0

    def note_largest(self, rows: Examples, is_counted: np.ndarray) -> None:
        targets = rows.targets
        counted = np.repeat(is_counted, np.diff(targets.indptr))
        np.fmax.at(self.largest, targets.indices[counted], targets.values[counted])

    def add_run(self, rows: Examples, chosen: np.ndarray, rng: np.random.Generator) -> None:
        if not len(chosen):
            return
        run = rows.take(rng.permutation(chosen))
        edges = np.arange(PIECES_A_RUN + 1) * len(run) // PIECES_A_RUN
        pieces = [run.packed(*edges[i : i + 2]) for i in range(PIECES_A_RUN)]
        content = np.concatenate(pieces)
        starts = pointers_from(np.array([len(piece) for piece in pieces]))
        self.runs.append((self.file.put(content) if self.file else content, starts))
        self.n_rows += len(run)

    def windows(self, rng: np.random.Generator) -> Iterator[Examples]:
        """Every row once. Within a window the rows are still to be shuffled."""
        n_runs = len(self.runs)
        n_windows = -(-n_runs * PIECES_A_RUN // PIECES_A_WINDOW)
        pieces = rng.permuted(np.tile(np.arange(PIECES_A_RUN, dtype=np.int8), (n_runs, 1)), axis=1)
        # Each window gets one of every `n_windows` neighbouring pieces.
        turns = np.tile(np.arange(n_windows), (PIECES_A_WINDOW, 1))
        places = rng.permuted(turns, axis=1) + n_windows * np.arange(PIECES_A_WINDOW)[:, None]
        for window in places.T:
            chosen = window[window < pieces.size]
            rows = Examples.concatenate(
                [self._piece(place // PIECES_A_RUN, int(pieces.flat[place])) for place in chosen]
            )
            if len(rows):
                rows.weights /= self.mean_weight
                yield rows

    def _piece(self, run: int, piece: int) -> Examples:
        home, starts = self.runs[run]
        start, stop = starts[piece : piece + 2].tolist()
        if isinstance(home, np.ndarray):
            return Examples.unpacked(home[start:stop])
        assert self.file
        content = np.empty(stop - start, np.uint8)
        self.file.read_into(content, home + start)
        return Examples.unpacked(content)


@dataclass(eq=False)
class Chunk:
    """Some batches: `order` has each one's rows of `tokens`, and -1 where it is padded."""

    tokens: Rows
    order: np.ndarray
    y: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, rows: Examples, order: np.ndarray, link: Link) -> Chunk:
        numbers = order.ravel()
        y, weights = rows.dense(np.maximum(numbers, 0), len(link.start))
        weights = np.where(numbers[:, None] >= 0, weights, 0).astype(np.float32)
        return cls(rows.tokens, order.copy(), link.scaled(y).astype(np.float32), weights)


def batches_of(numbers: np.ndarray, batch_rows: int) -> np.ndarray:
    """(n_batches, batch_rows), with the padding spread evenly."""
    places = np.r_[numbers, np.full(-len(numbers) % batch_rows, -1)]
    return places.reshape(batch_rows, -1).T


class Feed:
    """Batches from pass after pass. `place` is kept at the pass, and the batches taken of it."""

    def __init__(
        self, rows: Shuffled, batch_rows: int, link: Link, seed: int, place: list[int]
    ) -> None:
        self._link, self._place = link, place
        self._most = int(
            np.clip(_CHUNK_TARGETS // batch_rows // len(link.start), 1, _CHUNK_BATCHES)
        )
        self._windows = self._from_place(rows, batch_rows, seed)
        self._window: Examples | None = None
        self._order = np.zeros((0, batch_rows), np.int64)

    def take(self, n_batches: int) -> Iterator[Chunk]:
        while n_batches:
            if self._window is None or not len(self._order):
                self._window, self._order = next(self._windows)
            order, self._order = np.split(self._order, [min(n_batches, self._most)])
            n_batches, self._place[1] = n_batches - len(order), self._place[1] + len(order)
            yield Chunk.of(self._window, order, self._link)

    def _from_place(
        self, rows: Shuffled, batch_rows: int, seed: int
    ) -> Iterator[tuple[Examples, np.ndarray]]:
        while True:
            rng, skipped = np.random.default_rng([seed, 0, self._place[0]]), self._place[1]
            for window in rows.windows(rng):
                order = batches_of(rng.permutation(len(window)), batch_rows)
                if skipped < len(order):
                    yield window, order[skipped:]
                skipped = max(0, skipped - len(order))
            self._place[:] = self._place[0] + 1, 0
