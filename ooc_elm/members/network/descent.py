"""The weights while they are learned, and the loop that feeds them batches."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from ooc_elm.hidden.rows import Rows
from ooc_elm.members.network import _network
from ooc_elm.members.network.examples import Examples
from ooc_elm.members.network.ramps import Ramps
from ooc_elm.objective.losses import Loss
from ooc_elm.runtime.team import Team

_CHUNK_BATCHES, _CHUNK_TARGETS = 64, 1 << 19


@dataclass(eq=False)
class Chunk:
    """Some batches: `order` has each one's rows of `tokens`, and -1 where it is padded."""

    tokens: Rows
    order: np.ndarray
    y: np.ndarray
    weights: np.ndarray

    @property
    def n_rows(self) -> int:
        return int(np.count_nonzero(self.order >= 0))


def chunks(
    windows: Iterable[Examples], batch_rows: int, n_columns: int, rng: np.random.Generator
) -> Iterator[Chunk]:
    step = int(np.clip(_CHUNK_TARGETS // (batch_rows * n_columns), 1, _CHUNK_BATCHES))
    for window in windows:
        n_batches = -(-len(window) // batch_rows)
        places = np.full(batch_rows * n_batches, -1)
        places[: len(window)] = rng.permutation(len(window))
        order = places.reshape(batch_rows, n_batches).T  # which spreads the padding evenly
        for first in range(0, n_batches, step):
            some = np.ascontiguousarray(order[first : first + step])
            rows = some.ravel()
            y = window.dense_targets(np.maximum(rows, 0), n_columns)
            weights = (window.weights[rows] * (rows >= 0))[:, None]
            if (is_lacking := np.isnan(y)).any():
                y, weights = np.where(is_lacking, 1, y), weights * ~is_lacking
            yield Chunk(window.tokens, some, y, weights)


@dataclass(eq=False)
class Descent:
    """The weights, and all that the optimiser remembers of them.

    Attributes
    ----------
    wide, narrow, dense
        As `_network.Layers` takes them. `wide` has the ramps after its `n_wide` tokens.
    back, first, second
        `dense` with its matrices transposed, and the moments of that.
    groups, histories
        For each token and then each ramp: its group, and its moment, steps and last time.
    rates, decays
        For each group. The matrices are group 0.
    time, n_steps
        The sum of all rates so far, and their number.
    """

    ramps: Ramps
    depth: int
    n_wide: int
    n_outputs: int
    wide: np.ndarray
    narrow: np.ndarray
    dense: np.ndarray
    back: np.ndarray
    first: np.ndarray
    second: np.ndarray
    groups: np.ndarray
    histories: np.ndarray
    rates: np.ndarray
    decays: np.ndarray
    head_rate: float = 0.075
    time: float = 0.0
    n_steps: int = 0

    def __post_init__(self) -> None:
        self.kernel = _network.kernels()[0]
        self.layers = _network.Layers(self.wide, self.narrow, self.dense, self.depth, self.n_wide)
        self.places = np.full(self.n_wide + len(self.narrow), -1, np.int32)
        self.places[: len(self.ramps.terms)] = np.arange(len(self.ramps.terms))

    def learn(
        self,
        chunks: Iterator[Chunk],
        loss: Loss,
        rates: Callable[[Chunk], np.ndarray | None],
        team: Team,
    ) -> None:
        """Take a step for each batch. `rates` gives a chunk's, and may end the run with None."""
        chunk = next(chunks, None)
        while chunk and (paces := rates(chunk)) is not None:
            numbers = self.n_steps + 1 + np.arange(len(paces))
            steps = np.c_[paces, self.time + paces.cumsum(), numbers].astype(np.float32)
            self.time, self.n_steps = self.time + float(paces.sum()), self.n_steps + len(paces)
            batches = self._batches(chunk, loss, steps)

            def work(thread: int, batches: _network.Batches = batches) -> Chunk | None:
                following = None if thread else next(chunks, None)
                batches.work()
                return following

            chunk = team.map(work, range(team.size))[0]

    def pulls(self, chunk: Chunk, loss: Loss, team: Team) -> np.ndarray:
        """The derivative of the chunk's loss in the size of each group's embeddings."""
        pulls = np.zeros((_network.N_PARTS, len(self.rates)))
        steps = np.zeros((len(chunk.order), 3), np.float32)
        team.map(self._batches(chunk, loss, steps, pulls).work, range(team.size))
        return pulls.sum(axis=0)

    def raw(self, tokens: Rows, team: Team) -> np.ndarray:
        raw = np.empty((len(tokens), self.n_outputs), np.float32)

        def score(rows: slice) -> None:
            self.layers.outputs(*vars(Rows.of(tokens, rows.start, rows.stop)).values(), raw[rows])

        team.map(score, team.split(0, len(tokens)))
        return raw

    def _batches(
        self, chunk: Chunk, loss: Loss, steps: np.ndarray, pulls: np.ndarray | None = None
    ) -> _network.Batches:
        def differentiate(raw: np.ndarray, first: int) -> None:
            rows = slice(first, first + len(raw))
            np.multiply(loss.gradient(raw, chunk.y[rows]), chunk.weights[rows], out=raw)

        order = chunk.order[: len(steps)]
        return _network.Batches(self, chunk.tokens, order, steps, differentiate, pulls)


def first_matrices(
    width: int, depth: int, start: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """`dense` and `back` of a network that gives every row the raw outputs `start`."""
    outputs = len(start) + -len(start) % 32
    parts = []
    for _ in range(depth):
        up, down = rng.normal(size=(width, 2 * width)), 0.3 * rng.normal(size=(width, width))
        parts += [up / width**0.5, down / width**0.5, np.zeros(2 * width)]
    parts += [np.zeros((width, outputs)), start, np.zeros(outputs - len(start))]
    dense, back = (_network.aligned(sum(part.size for part in parts)) for _ in range(2))
    np.concatenate([part.ravel() for part in parts], out=dense)
    np.concatenate([part.T.ravel() for part in parts], out=back)
    return dense, back
