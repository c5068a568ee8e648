"""A regression's targets: as rows have them, as members learn them, and back again.

Members learn each target for one unit of exposure, divided by its scale. Least squares cannot leave
one of a row's several targets out, since they share one Gram matrix. So it learns two outputs for
each: the centred target, with 0 where that is missing, and a mark of 1 where it is missing. Both
are the same weighted mean of nearby rows, so the first over one minus the second is the mean of
the nearby rows that have the target.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.data.labels import is_hashed
from ooc_elm.data.source import SourceInfo
from ooc_elm.errors import DataError
from ooc_elm.head.sums import SparseTargets
from ooc_elm.objective.losses import Loss, Squared

_LARGEST_TARGET = 1e100
# Where a target is known for less than this part of its usual share, scores fade into its mean.
_LEAST_COVER = 0.2


class BadTarget(DataError):
    """A target that cannot be learned or scored, raised where its row's number is unknown."""


def weights_of(block: Block) -> np.ndarray:
    return np.ones(block.n_rows) if block.weights is None else block.weights


@dataclass(frozen=True, eq=False)
class Amounts:
    """Frozen when training starts, except that later rows may bring more `wild` values.

    Attributes
    ----------
    names
        Those of several targets; none for one.
    scales, centres, known_shares
        For each of several: its deviation, its mean over that, and the share of rows that have it.
    wild
        For each target, the values that were so far from all others that they count as missing.
    ranges
        For each target, the lowest and highest value of training; none if every value counts.
    has_marks
        Whether members learn the two outputs a target that least squares needs.
    """

    loss: Loss = Squared()  # noqa: RUF009
    has_exposure: bool = False
    names: Sequence[str] = ()
    scales: Sequence[float] = (1.0,)
    centres: Sequence[float] = (0.0,)
    known_shares: Sequence[float] = (1.0,)
    wild: Sequence[Sequence[float]] = ()
    has_marks: bool = False
    ranges: Sequence[Sequence[float]] = ()

    @property
    def n_scores(self) -> int:
        return max(1, len(self.names), len(self.loss.quantiles))

    @property
    def columns(self) -> list[str]:
        """What a table calls the predictions."""
        if self.n_scores == 1:
            return ["prediction"]
        return list(self.names) or [f"q{level:g}" for level in self.loss.quantiles]

    @property
    def main_columns(self) -> list[int]:
        """The score that stands for each target: of several quantiles, the nearest to 0.5."""
        if len(levels := self.loss.quantiles) > 1:
            return [int(np.abs(np.array(levels) - 0.5).argmin())]
        return list(range(self.n_scores))

    def with_wild(self, more: Sequence[Sequence[float]]) -> Amounts:
        both = zip_longest(self.wild, more, fillvalue=())
        return replace(self, wild=[sorted({*a, *b}) for a, b in both]) if any(more) else self

    def mismatch(self, info: SourceInfo) -> str | None:
        """Why a source's rows cannot be learned or evaluated, if they cannot."""
        ours, theirs, labels = list(self.names), list(info.target_names), info.labels
        is_unnamed = [str(i) for i in range(len(ours))] in (ours, theirs)
        if len(ours) != len(theirs) or not (is_unnamed or ours == theirs):
            has, needs = (", ".join(names) or "one target" for names in (theirs, ours))
            return f"has {has} to predict, and the model has {needs}. Give those, in that order."
        if labels.kind == "none" and not ours:
            return "has no labels. Give rows with labels; for a matrix, pass y or --labels."
        if labels.multilabel:
            return "has sets of labels, and the task is regression. Use --task multilabel."
        if labels.keys is not None and is_hashed(labels.keys).any():
            return "has labels that are not numbers. Regression needs numbers; see --task."
        if self.has_exposure and "exposure" not in info.extra:
            return "has no exposure, which the model was trained with. Give --exposure."
        return None

    def actual(self, block: Block) -> np.ndarray:
        """(n_rows, n_targets) as the rows have them, with NaN where one is missing."""
        if self.names:
            return block.extra["targets"]
        if len(block.label_keys) != block.n_rows:
            raise DataError("Some rows have no label. Give every row one.")
        return block.label_keys.view(np.float64)[:, None]

    def learned(self, block: Block) -> np.ndarray:
        """The same without the wild values."""
        values = self.actual(block)
        if not any(self.wild):
            return values
        is_wild = [np.isin(column, wild) for column, wild in zip(values.T, self.wild, strict=True)]
        return np.where(np.transpose(is_wild), np.nan, values)

    def exposure(self, block: Block) -> np.ndarray:
        """(n_rows, 1). Rows that come without one are predicted for one unit."""
        return block.extra.get("exposure", np.ones(block.n_rows))[:, None]

    def first_fault(self, block: Block) -> tuple[int, str] | None:
        """The first row whose target the loss cannot take, and what is wrong with it."""
        values = self.learned(block)
        rules = [(np.abs(values) > _LARGEST_TARGET, "that is too large to square. Divide them all")]
        if refusal := self.loss.refusal(values):
            rules.append(refusal)
        if self.has_exposure:
            is_unexposed = (self.exposure(block) == 0) & (np.abs(values) > 0)
            rules.append((is_unexposed, "its exposure is 0. Mend it, or remove the row"))
        for is_bad, reason in rules:
            if is_bad.any() and len(bad := np.argwhere(is_bad & (weights_of(block) > 0)[:, None])):
                row, column = bad[0].tolist()
                name = f" {self.names[column]!r}" if self.names else ""
                return row, f"the target{name} is {values[row, column]:g}, and {reason}."
        return None

    def check(self, block: Block) -> None:
        if fault := self.first_fault(block):
            raise BadTarget(f"In one row, {fault[1]}")

    def goals(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """(n_rows, n_scores) that scores should equal, with NaN for a missing one; and weights.

        With these weights, a row's loss for one unit of exposure is its loss for all of it.
        """
        self.check(block)
        values, weights = self.learned(block), weights_of(block)
        if self.has_exposure:
            exposure = self.exposure(block)
            values = values / np.where(exposure > 0, exposure, np.nan)
            weights = weights * exposure[:, 0] ** self.loss.degree
        if block.weights is not None:  # whose targets may be anything
            values = np.where(block.weights[:, None] > 0, values, np.nan)
        if (is_missing := np.isnan(values)).any():
            weights = weights * ~is_missing.all(axis=1)
        return np.broadcast_to(values / self.scales, (len(values), self.n_scores)), weights

    def encode(self, block: Block) -> SparseTargets:
        values, weights = self.goals(block)
        (n_rows, width), known = values.shape, ~np.isnan(values)
        pointers, columns = width * np.arange(n_rows + 1), np.tile(np.arange(width), n_rows)
        if self.has_marks:
            values = np.where(known, values - self.centres, 1).ravel()
            return SparseTargets(
                pointers, columns + width * ~known.ravel(), values, weights, 2 * width
            )
        # Any number that the loss takes will do for one that has no weight.
        values = np.where(
            known, values, self.centres if self.names else self.loss.mean(np.zeros(1))
        )
        mask = known if self.names and not known.all() else None
        return SparseTargets(pointers, columns, values.ravel(), weights, width, mask)

    def unmarked(self, outputs: np.ndarray) -> np.ndarray:
        """A member's outputs as one score a target."""
        width = self.n_scores
        if outputs.shape[-1] == width:
            return outputs
        cover = np.maximum(1 - outputs[..., width:], _LEAST_COVER * np.array(self.known_shares))
        return outputs[..., :width] / cover + self.centres

    def count_negative(self, block: Block) -> np.ndarray:
        return ((self.learned(block) < 0) & (weights_of(block) > 0)[:, None]).sum(axis=0)
