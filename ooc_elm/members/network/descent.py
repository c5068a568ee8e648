"""The weights while they are learned, and the loop that feeds them batches."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ooc_elm.members.network import _network
from ooc_elm.members.network.examples import Chunk
from ooc_elm.members.network.preparing import Tokens
from ooc_elm.members.network.ramps import Ramps
from ooc_elm.members.network.sizes import NetworkSizes
from ooc_elm.objective.losses import Loss
from ooc_elm.runtime.team import Team

# The deviation of the first embeddings: of a number's line, coarse and fine ramps, and of a token
# that has so many rows. Rarer tokens start nearer to zero, since they could not unlearn the noise.
_RAMP_SIZES, _TOKEN_SIZE, _COMMON_ROWS = np.array([0.3, 0.09, 0]), 0.03, 100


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
    head_rate: float = 0.15
    time: float = 0.0
    n_steps: int = 0

    def __post_init__(self) -> None:
        self.kernel = _network.kernels()[0]
        self.layers = _network.Layers(self.wide, self.narrow, self.dense, self.depth, self.n_wide)
        self.places = np.full(self.n_wide + len(self.narrow), -1, np.int32)
        self.places[: len(self.ramps.terms)] = np.arange(len(self.ramps.terms))

    @property
    def arrays(self) -> list[np.ndarray]:
        return [self.wide, self.narrow, self.dense, self.back]

    def restart(self, arrays: list[np.ndarray]) -> None:
        for own, given in zip(self.arrays, arrays, strict=True):
            own[...] = given
        self.first[:], self.histories[:, 2] = 0, self.time
        for squares in (self.second, self.histories[:, 0]):
            squares[~np.isfinite(squares)] = 1

    def learn(self, chunks: Iterator[Chunk], loss: Loss, rates: np.ndarray, team: Team) -> None:
        """Take a step for each batch, at its rate. One thread reads ahead before it joins in."""
        chunk = next(chunks, None)
        while chunk:
            paces, rates = np.split(rates, [len(chunk.order)])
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

    def _batches(
        self, chunk: Chunk, loss: Loss, steps: np.ndarray, pulls: np.ndarray | None = None
    ) -> _network.Batches:
        def differentiate(raw: np.ndarray, first: int) -> None:
            rows = slice(first, first + len(raw))
            np.multiply(loss.gradient(raw, chunk.y[rows]), chunk.weights[rows], out=raw)

        return _network.Batches(self, chunk.tokens, chunk.order, steps, differentiate, pulls)


def first_descent(
    tokens: Tokens,
    sizes: NetworkSizes,
    groups: np.ndarray,
    levels: np.ndarray,
    start: np.ndarray,
    rng: np.random.Generator,
) -> Descent:
    ramps, n_knots, width = tokens.ramps, len(tokens.vocabulary.knots), sizes.width
    n_wide, narrow_width = sizes.widths(len(tokens.counts))
    of_tokens = _TOKEN_SIZE * np.sqrt(np.minimum(1, tokens.counts[:n_wide] / _COMMON_ROWS))
    of_tokens *= np.exp(np.minimum(levels[groups[n_knots : n_knots + n_wide]] + 1, 0))
    deviations = np.r_[np.zeros(n_knots), of_tokens, _RAMP_SIZES[ramps.levels]]
    wide = _network.aligned((len(deviations), width))
    rng.standard_normal(dtype=np.float32, out=wide)
    wide *= deviations[:, None].astype(np.float32)
    narrow = _network.aligned((len(tokens.counts) - n_wide, narrow_width))
    dense, back = _first_matrices(width, sizes.depth, start, rng)
    first, second = _network.aligned((2, len(dense)))
    weights = (wide, narrow, dense, back, first, second)
    histories = np.zeros((len(groups), 3), np.float32)
    rates, decays = np.ones((2, len(levels)), np.float32)
    shape = (sizes.depth, n_knots + n_wide, len(start))
    return Descent(ramps, *shape, *weights, groups, histories, rates, decays)


def _first_matrices(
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
