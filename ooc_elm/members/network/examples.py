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
from ooc_elm.runtime.shelf import Scratch, pack, unpack

PIECES_A_RUN, PIECES_A_WINDOW = 16, 64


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

    def dense_targets(self, rows: np.ndarray, n_columns: int) -> np.ndarray:
        targets = _taken(self.targets, rows)
        return targets.densified(targets.indices, n_columns, np.float32)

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
    """Each run is its bytes or their place in `file`, and where each of its pieces starts."""

    file: Scratch | None = None
    runs: list[tuple[np.ndarray | int, np.ndarray]] = field(default_factory=list)
    n_rows: int = 0

    def add_run(self, run: Examples, rng: np.random.Generator) -> None:
        run = run.take(rng.permutation(len(run)))
        edges = np.arange(PIECES_A_RUN + 1) * len(run) // PIECES_A_RUN
        pieces = [run.packed(*edges[i : i + 2]) for i in range(PIECES_A_RUN)]
        content = np.concatenate(pieces)
        starts = pointers_from(np.array([len(piece) for piece in pieces]))
        self.runs.append((self.file.put(content) if self.file else content, starts))
        self.n_rows += len(run)

    def first(self, n_runs: int) -> Shuffled:
        return Shuffled(self.file, self.runs[:n_runs])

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
            yield Examples.concatenate(
                [self._piece(place // PIECES_A_RUN, int(pieces.flat[place])) for place in chosen]
            )

    def _piece(self, run: int, piece: int) -> Examples:
        home, starts = self.runs[run]
        start, stop = starts[piece : piece + 2].tolist()
        if isinstance(home, np.ndarray):
            return Examples.unpacked(home[start:stop])
        assert self.file
        content = np.empty(stop - start, np.uint8)
        self.file.read_into(content, home + start)
        return Examples.unpacked(content)
