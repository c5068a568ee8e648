"""What the members with one hidden layer share: scores are [1, codes] @ coefficients."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.data.source import SourceInfo
from ooc_elm.head.solver import Coding
from ooc_elm.hidden import graph
from ooc_elm.hidden.bags import Bag
from ooc_elm.hidden.input_map import InputMap
from ooc_elm.hidden.layer import Layer, slice_rows
from ooc_elm.hidden.projections import Weights
from ooc_elm.hidden.rows import Rows
from ooc_elm.members.member import Member, Origins
from ooc_elm.members.nodes.methods.method import NodeSettings
from ooc_elm.members.problem import Fitted, Problem
from ooc_elm.passes.gram import encoding_footprint
from ooc_elm.passes.planner import Footprint
from ooc_elm.passes.sizing import Sizing
from ooc_elm.passes.strata import weightless
from ooc_elm.runtime.blas import gemm
from ooc_elm.runtime.records import UNSTORED
from ooc_elm.runtime.team import Team

if TYPE_CHECKING:
    from ooc_elm.members.nodes.planning import NodesPlan

# Rows whose codes a thread widens to float64 at once.
_SCORED_ROWS = 128


@dataclass(eq=False)
class LayeredMember(Member):
    """`coefficients` is (1 + n_hidden, n_outputs)."""

    layer: Layer
    has_intercept: bool
    C: float
    coefficients: np.ndarray
    # Whether `current_coefficients` must first solve for them.
    is_stale: bool = field(default=False, metadata=UNSTORED, kw_only=True)

    # Whether training holds all rows in memory, as centres and as held-out rows at once.
    holds_all_rows: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def plan(cls, settings: NodeSettings, sizing: Sizing) -> NodesPlan: ...

    @classmethod
    @abstractmethod
    def fit(cls, settings: NodeSettings, problem: Problem) -> Fitted: ...

    @property
    def coding(self) -> Coding:
        return Coding(*self.layer.coding, self.has_intercept)

    def current_coefficients(self) -> np.ndarray:
        return self.coefficients

    def describe(self) -> dict[str, Any]:
        sizes = dict.fromkeys(("n_hidden", "n_nodes"), self.layer.n_hidden)
        return sizes | {"C": self.C, "precision": self.layer.precision}

    def scores(self, block: Block, team: Team) -> np.ndarray:
        layer, coefficients = self.layer, self.current_coefficients()
        # Other members may want tiles whose codes would be too many to hold at once.
        step = team.size * slice_rows(block.n_rows, layer.n_hidden, team.size)
        if block.n_rows <= step:
            return code_scores(layer.codes(block, team), coefficients, team)
        parts = (Rows.of(block, at, at + step) for at in range(0, block.n_rows, step))
        return np.vstack([code_scores(layer.codes(p, team), coefficients, team) for p in parts])

    def traced(self, rows: Bag) -> Any:
        coefficients = self.current_coefficients()
        return graph.codes(self.layer, rows) @ coefficients[1:] + coefficients[0]

    def outputs(self, block: Block, team: Team) -> np.ndarray:
        """H, the outputs of the hidden nodes."""
        return self.layer.outputs(self.layer.codes(block, team))

    def scoring_footprint(self, info: SourceInfo) -> Footprint:
        layer = self.layer
        base = encoding_footprint(info, layer.n_hidden, layer.precision, layer.lookup_bytes())
        return replace(
            base,
            shared=base.shared + self.coefficients.nbytes,
            tile_row=0,
            slice_row=base.slice_row + base.tile_row,
            flops=base.flops + 4 * self.coefficients.size,
        )

    def prepare(self) -> None:
        self.layer.prepared()
        self.current_coefficients()

    def origins(self) -> Origins:
        parts = self.layer.parts
        hashes = np.concatenate([part.row_hashes for part in parts])
        # Unless each node is one row, its weights mix a subset or all rows, not all of them listed.
        mixes = any(
            isinstance(p.projection, Weights) and len(p.row_hashes) != len(p) for p in parts
        )
        scaling = self.layer.scaling
        return Origins(hashes, scaling.features, mixes or isinstance(scaling, InputMap))


def code_scores(codes: np.ndarray, coefficients: np.ndarray, team: Team) -> np.ndarray:
    """[1, codes] @ coefficients, summed in float64."""
    if len(codes) == 1:
        return coefficients[0] + codes @ coefficients[1:]
    out = np.tile(coefficients[0], (len(codes), 1))
    team.map(
        lambda rows: gemm(
            codes[rows].astype(np.float64, copy=False), coefficients[1:], out[rows], keep=1
        ),
        [slice(start, start + _SCORED_ROWS) for start in range(0, len(codes), _SCORED_ROWS)],
    )
    return out


def require_weight(problem: Problem, weight_of_other_rows: float = 0) -> None:
    if not (weight_of_other_rows > 0 or problem.targets.encode(problem.held.block).weights.any()):
        raise weightless(problem.source.info.name)
