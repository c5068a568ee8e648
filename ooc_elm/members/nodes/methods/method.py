"""What a method is: the settings that it offers, the bytes that it needs, and its weights."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, Protocol

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.hidden.calibration import Directions
from ooc_elm.hidden.input_map import InputMap
from ooc_elm.hidden.layer import Layer
from ooc_elm.hidden.projections import DrawnRows, Projection, Projector, Weights, projector_bytes
from ooc_elm.hidden.rows import FeatureTable, Rows
from ooc_elm.hidden.scaling import Scaler
from ooc_elm.options import PRECISIONS, Request
from ooc_elm.passes.draws import Draw, RowQueue
from ooc_elm.passes.job import Job
from ooc_elm.passes.sizing import Sizing
from ooc_elm.runtime.records import array_bytes
from ooc_elm.runtime.team import Team

NO_HASHES = np.zeros(0, np.uint64)


@dataclass(frozen=True)
class NodeSettings:
    """How a hidden layer is made and solved. None means that an option does not apply.

    `free` names those of "C", "hidden" and "precision" that the fit settles on held-out rows.
    Their values here are then where it starts. An `input_map` takes the place of the scaling.
    """

    method: str
    hidden: int = 1
    scale: str = "none"
    precision: str = "float64"
    C: float | None = None
    activation: str | None = None
    gain: float | None = None
    offset: float | None = None
    kernel: str | None = None
    gamma: float | None = None
    degree: int | None = None
    subset_rows: int = Request.subset_rows
    subset_ratio: float = Request.subset_ratio
    plain: bool = False
    seed: int = 0
    free: frozenset[str] = frozenset()
    input_map: InputMap | None = None
    map_steps: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "free", frozenset(self.free))  # a checkpoint has a list

    @classmethod
    def of(cls, request: Request, **decided: Any) -> NodeSettings:
        """The request's values, and `decided` where it has blanks."""
        given = {f.name: getattr(request, f.name, None) for f in fields(cls)}
        values = decided | {name: value for name, value in given.items() if value is not None}
        free = frozenset(name for name in ("C", "hidden", "precision") if given[name] is None)
        return cls(**values, free=free)

    def fixed(self, **values: Any) -> NodeSettings:
        """With these values, which the fit may no longer change."""
        return replace(self, **values, free=self.free - set(values))

    def options(self) -> dict[str, Any]:
        """The training options that give these settings."""
        values = {f.name: getattr(self, f.name) for f in fields(self)}
        del values["free"], values["input_map"], values["map_steps"]
        if self.input_map:
            values |= {"map": self.input_map.kind, "map_steps": self.map_steps}
        return values


@dataclass(frozen=True, eq=False)
class Materials:
    """What a method makes nodes from. With `extended`, they join that layer's.

    `reserve` is told the layer's bytes as they become known, and raises if they do not fit.
    """

    draw: Draw
    job: Job
    team: Team
    scaling: Scaler
    reserve: Callable[[int], object]
    centres: Block | None = None
    extended: Layer | None = None

    @property
    def first_node(self) -> int:
        return self.extended.n_hidden if self.extended else 0

    def unused_rows(self) -> RowQueue:
        """Random rows, starting with those that no node has been made from."""
        if not self.extended:
            return self.draw.node_rows()
        hashes = np.concatenate([part.row_hashes for part in self.extended.parts])
        return self.draw.node_rows(FeatureTable(np.unique(hashes).view(np.int64)))

    def keep(self, blocks: list[Block], more: list[Block]) -> None:
        blocks += more
        self.reserve(2 * sum(block.nbytes for block in blocks))

    def compile(self, projection: Projection) -> tuple[Projection, Projector]:
        self.reserve(array_bytes([projection, self.scaling]) + projection.compiled_bytes())
        projector = projection.compile(self.scaling)
        if isinstance(projection, DrawnRows) and projector.rest is None:
            # Every feature has real weights, so the rows themselves are not needed again.
            return Weights(projector.table.keys, projector.weights, projector.n_frequent), projector
        return projection, projector


class Method(Protocol):
    """A way to make hidden nodes. A subclass needs only a `name` and `directions`.

    Attributes
    ----------
    offers
        The options that describe its nodes; the search fills in those that are blank.
    member
        The name of the member that solves for its output weights.
    on_samples
        The method that stands in for it in trials, if not itself.
    has_prefixes
        Whether its first nodes alone are worth trying as a smaller model.
    """

    name: str
    offers: frozenset[str] = frozenset({"activation", "gain", "offset", "gamma"})
    member: str = "nodes"
    on_samples: str | None = None
    has_prefixes: bool = True
    precisions: tuple[str, ...] = PRECISIONS

    @property
    def is_kernel(self) -> bool:
        return "kernel" in self.offers

    def directions(self, settings: NodeSettings, count: int, materials: Materials) -> Directions:
        """The weights of `count` nodes. The first are those that a smaller count would give."""

    def most_nodes(self, n_rows: int) -> int:
        """The most nodes that `--hidden auto` tries on so many rows."""
        return max(n_rows, min(2 * n_rows + 50, 1000))

    def possible_nodes(self, wanted: int, n_rows: int) -> int:
        """The nodes that it makes when `wanted` are asked for."""
        return wanted

    def rows_a_node(self, settings: NodeSettings) -> float:
        """How many rows it takes to make a node."""
        return 1

    def layer_bytes(self, settings: NodeSettings, sizing: Sizing) -> int:
        """The finished layer with its look-up tables."""
        return drawn_layer_bytes(0, settings.hidden, sizing)

    def thread_bytes(self, settings: NodeSettings, sizing: Sizing) -> int:
        """What each thread needs for this method while the layer is made."""
        return 0

    def pass_bytes(self, settings: NodeSettings, sizing: Sizing) -> int:
        """An estimate for passes of its own, which plan exactly once they know the features."""
        return 0


def drawn_layer_bytes(n_rows: int, n_hidden: int, sizing: Sizing) -> int:
    """A layer that keeps `n_rows` drawn rows."""
    n_values = sizing.values_in(n_rows) if n_rows else 0
    n_features = sizing.census.distinct(sizing.info, n_values)
    projector = projector_bytes(n_values, n_features, sizing.census.dense(sizing.info), n_hidden)
    return sizing.rows_bytes(n_rows) + projector + 128 * n_hidden


def joined_rows(blocks: list[Block]) -> tuple[Rows, np.ndarray]:
    """The blocks' rows and feature hashes. The list is emptied, to free them."""
    rows, hashes = Rows.concatenate(blocks), np.concatenate([b.feature_hashes() for b in blocks])
    blocks.clear()
    return rows, hashes
