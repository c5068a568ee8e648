"""The network once it is frozen, and the head that corrects it from additive sums.

The head is a ridge regression of the network's residuals on its last hidden layer: one Newton step
from the frozen scores. So each row adds its own term to the sums, whatever the loss.

The network has partly learned its training rows by heart, so their residuals would only teach the
head to be too sure. Their sum is the anchor, which is taken off again when the head is solved.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.data.source import SourceInfo
from ooc_elm.errors import ModelError
from ooc_elm.head.solver import Coding, Factor, is_semidefinite
from ooc_elm.head.sums import PackedSums, ScaledSums, SparseTargets, Sums, unpacked, with_cross
from ooc_elm.hidden.bags import Bag
from ooc_elm.hidden.rows import Rows, slices
from ooc_elm.members.member import (
    Additive,
    lost_digits,
    never_learned,
    refusal_if_slim,
    select_columns,
)
from ooc_elm.members.network import _network
from ooc_elm.members.network.graph import traced_codes
from ooc_elm.members.network.links import Link
from ooc_elm.members.network.sizes import head_footprint, scoring_footprint
from ooc_elm.members.network.vocabulary import Vocabulary
from ooc_elm.members.problem import MemberPlan, Workload
from ooc_elm.passes.gram import GramTask, Totals, accumulate
from ooc_elm.passes.job import Job
from ooc_elm.passes.planner import Footprint, pass_seconds
from ooc_elm.runtime.machine import Budget
from ooc_elm.runtime.records import array_bytes
from ooc_elm.runtime.team import Team

_SLICE_ROWS = 2048
# Processors round the float32 layer differently, by about this share.
_ROUNDING = 1e-5


@dataclass(eq=False)
class NetworkLayer:
    """`wide` and `narrow` are the tokens' embeddings, and `dense` is laid out as layers.h says."""

    vocabulary: Vocabulary
    wide: np.ndarray
    narrow: np.ndarray
    dense: np.ndarray
    depth: int
    link: Link
    precision = "float64"

    @property
    def n_hidden(self) -> int:
        return self.wide.shape[1]

    @property
    def head(self) -> np.ndarray:
        """(n_hidden + 1, n_raw_outputs): the weights that descent left, with the bias last."""
        width = self.n_hidden
        last = self.dense[self.depth * (3 * width + 2) * width :]
        return last.reshape(width + 1, -1)[:, : len(self.link.start)]

    def prepared(self) -> object:
        return self.vocabulary.tables

    def codes(self, block: Block, team: Team, out: np.ndarray | None = None, /) -> np.ndarray:
        """The last hidden layer."""
        layers = _network.Layers(self.wide, self.narrow, self.dense, self.depth, len(self.wide))
        codes = np.empty((block.n_rows, self.n_hidden)) if out is None else out

        def encode(part: slice) -> None:
            rows, own = Rows.of(block, part.start, part.stop), codes[part]
            for start, stop in slices(rows, _SLICE_ROWS):
                tokens = self.vocabulary.tokens(Rows.of(rows, start, stop))
                layers.hidden(tokens.indptr, tokens.indices, tokens.values, own[start:stop])

        team.map(encode, team.split(0, block.n_rows, 256))
        return codes

    def raw(self, codes: np.ndarray) -> np.ndarray:
        head = self.head
        return codes @ head[:-1] + head[-1]


@dataclass(eq=False)
class NetworkMember(Additive):
    """`coefficients` are those of [1, hidden layer] in the corrections.

    Attributes
    ----------
    columns
        The raw output of each of the model's outputs, or -1 for a class that came later.
    stride
        For a loss with corners, what stands for the inverse of its curvature.
    anchor, anchored_weight
        The training rows' cross sums for one unit of weight, and their weight.
    """

    has_learned_layer = True

    layer: NetworkLayer
    columns: np.ndarray
    stride: float
    C: float
    coefficients: np.ndarray
    sums: PackedSums | None
    anchor: np.ndarray
    anchored_weight: float = 0.0

    def scores(self, block: Block, team: Team) -> np.ndarray:
        codes, link = self.layer.codes(block, team), self.layer.link
        corrections = codes @ self.coefficients[1:] + self.coefficients[0]
        return link.corrected(self._means(self.layer.raw(codes)), corrections)

    def traced(self, rows: Bag) -> Any:
        codes, link = traced_codes(self.layer, rows), self.layer.link
        corrections = codes @ self.coefficients[1:] + self.coefficients[0]
        means = link.means(self.layer.raw(codes))[:, self.columns] * (self.columns >= 0)
        return link.corrected(means, corrections)

    def scoring_footprint(self, info: SourceInfo) -> Footprint:
        layer = self.layer
        footprint = scoring_footprint(info, layer.n_hidden, layer.depth, len(self.columns))
        return replace(footprint, held=self._table_bytes, shared=array_bytes(layer))

    def describe(self) -> dict[str, Any]:
        n_tokens = len(self.layer.wide) + len(self.layer.narrow)
        return {"n_tokens": n_tokens}

    def prepare(self) -> None:
        self.layer.prepared()

    def slim(self) -> NetworkMember:
        return replace(self, sums=None)

    def refusal(self, action: str) -> str | None:
        return refusal_if_slim(self.sums, action)

    def frozen_parts(self) -> dict[str, Any]:
        return {"the network that was learned from their rows": self.layer}

    def for_columns(self, old_columns: np.ndarray) -> NetworkMember:
        sums = self.sums and replace(
            self.sums, cross=select_columns(self.sums.cross.T, old_columns).T.copy()
        )
        return replace(
            self,
            columns=np.r_[self.columns, -1][old_columns],
            coefficients=select_columns(self.coefficients, old_columns),
            sums=sums,
            anchor=select_columns(self.anchor.T, old_columns).T.copy(),
        )

    def emptied(self) -> NetworkMember:
        zeros = np.zeros_like(self.coefficients)
        return replace(self, coefficients=zeros, sums=PackedSums([], zeros.T.copy(), 0.0))

    def faded(self, factor: float) -> NetworkMember:
        sums = PackedSums.of(ScaledSums(self._sums(), factor))
        return replace(self, sums=sums, anchored_weight=factor * self.anchored_weight)

    def plan_update(self, work: Workload) -> MemberPlan:
        layer, info = self.layer, work.source.info
        footprint = head_footprint(info, layer.n_hidden, layer.depth, len(self.columns), 0)
        held = footprint.held + self._table_bytes
        footprint = replace(footprint, held=held, shared=array_bytes(layer))
        plan = work.job.plan(work.source, footprint, "A pass through the network")
        seconds = pass_seconds(info.n_rows * footprint.flops, plan)
        return MemberPlan({"head": plan.planned_bytes}, seconds, plan)

    def totals_of(self, work: Workload) -> Totals:
        task = GramTask(self.layer, work.targets.masked(), residuals=self._residuals)
        plan = self.plan_update(work).main_pass
        return accumulate(work.source, task, plan, work.job, label="The network's head")

    def updated(self, work: Workload) -> NetworkMember:
        sums = self.totals_of(work).sums
        sums.add(self._sums())
        return self._solved(sums, self.C)

    def without(self, work: Workload, n_rows_left: int) -> NetworkMember:
        if not n_rows_left:
            return self.emptied()
        sums, removed = self._sums(), self.totals_of(work).sums
        sums.add(removed, -1)
        with Team() as team:
            is_sound = is_semidefinite(sums, _ROUNDING * sums.gross_trace + 1e-300, team)
        if not is_sound or sums.weight < -_ROUNDING * removed.weight:
            raise never_learned(work.source.info.name, "the network's sums would become negative")
        if sums.is_swamped_by(removed):
            raise lost_digits(work.source.info.name)
        return self._solved(sums, self.C)

    def merged(self, other: NetworkMember, job: Job) -> NetworkMember:
        sums = self._sums()
        sums.add(other._sums())
        return replace(self, sums=PackedSums.of(sums))

    def solved(self, C: float, former_C: float, budget: Budget) -> NetworkMember:
        return self._solved(self._sums(), self.C * C / former_C)

    @property
    def _table_bytes(self) -> int:
        return 8 * len(self.layer.vocabulary.keys) + (2 << 20)

    def _sums(self) -> Sums:
        if self.sums is None:
            raise ModelError(str(self.refusal("solve")))
        return unpacked(self.sums)

    def _solved(self, sums: Sums, C: float) -> NetworkMember:
        width = self.layer.n_hidden
        cross = sums.cross - self.anchor * min(sums.weight, self.anchored_weight)
        coding = Coding(np.zeros(width), np.ones(width), intercept=True)
        factor = Factor(unpacked(with_cross(sums, cross)), coding)
        with Team() as team:
            factor.factorise_near(C, team)
            coefficients = np.ascontiguousarray(factor.coefficients(team))
        return replace(self, C=C, coefficients=coefficients, sums=PackedSums.of(sums))

    def _means(self, raw: np.ndarray) -> np.ndarray:
        means = self.layer.link.means(raw)
        is_same = len(self.columns) == means.shape[1] and self.columns[0] == 0 <= self.columns.min()
        return means if is_same else select_columns(means, self.columns)

    def _residuals(self, codes: np.ndarray, targets: SparseTargets) -> SparseTargets:
        """What the head should add to each score. A row's outputs share their mean curvature."""
        link, y, weights = self.layer.link, targets.dense(), targets.weights
        raw = np.minimum(self.layer.raw(codes), link.ceiling)
        if link.loss.link not in ("identity", "log"):
            steps = y - self._means(raw)
        elif (curvatures := link.loss.curvature(raw, link.loss.mean(raw))) is None:
            steps = -link.loss.gradient(raw, link.scaled(y)) * self.stride
        else:
            curvature = curvatures.mean(axis=1) + 1e-300
            steps = -link.loss.gradient(raw, link.scaled(y)) / curvature[:, None]
            weights = weights * curvature
        if targets.known is not None:
            steps *= targets.known
        n_rows, width = steps.shape
        pointers, columns = width * np.arange(n_rows + 1), np.tile(np.arange(width), n_rows)
        return SparseTargets(pointers, columns, steps.ravel(), weights, width)
