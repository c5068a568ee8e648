"""Labels as the columns of T, and the weight of each row."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.data.labels import MAX_CLASSES, NO_LABELS, LabelKind, LabelSummary
from ooc_elm.data.source import SourceInfo
from ooc_elm.errors import DataError
from ooc_elm.head.sums import SparseTargets
from ooc_elm.hidden.rows import FeatureTable
from ooc_elm.objective.amounts import Amounts, weights_of
from ooc_elm.objective.losses import Logistic, Loss, Pinball, Softmax, Tweedie

_CLASS_LOSSES = {"classification": Softmax(), "multilabel": Logistic()}


@dataclass(eq=False)
class Targets:
    """The task, and for classes their keys and spellings in column order."""

    task: str
    kind: LabelKind = "none"
    keys: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))
    names: list[str] = field(default_factory=list)
    # Frozen when training starts. A class that comes later weighs 1.
    weighted_keys: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))
    class_weights: np.ndarray = field(default_factory=lambda: np.zeros(0))
    amounts: Amounts = Amounts()  # noqa: RUF009

    @property
    def is_regression(self) -> bool:
        return self.task == "regression"

    @property
    def loss(self) -> Loss:
        return _CLASS_LOSSES.get(self.task, self.amounts.loss)

    @property
    def loss_name(self) -> str | None:
        """The value of `--loss` that gives a regression's loss."""
        names = {Tweedie(1.0): "poisson", Tweedie(2.0): "gamma", Pinball((0.5,)): "absolute"}
        return names.get(self.loss, self.loss.name) if self.is_regression else None

    @property
    def n_outputs(self) -> int:
        """The columns that members learn."""
        return self.n_scores * (1 + self.amounts.has_marks)

    @property
    def n_scores(self) -> int:
        """The columns of a model's scores."""
        return self.amounts.n_scores if self.is_regression else len(self.keys)

    def masked(self) -> Targets:
        """For a member that leaves missing targets out by `SparseTargets.known`."""
        amounts = self.amounts
        return (
            replace(self, amounts=replace(amounts, has_marks=False)) if amounts.has_marks else self
        )

    def unmarked(self, outputs: np.ndarray) -> np.ndarray:
        """Any member's outputs as `n_scores` columns."""
        return self.amounts.unmarked(outputs) if self.amounts.has_marks else outputs

    def count_negative(self, block: Block) -> np.ndarray | int:
        return self.amounts.count_negative(block) if self.is_regression else 0

    def check_exposure(self, info: SourceInfo) -> None:
        if "exposure" in info.extra and not self.amounts.has_exposure:
            raise DataError(
                f"{info.name} has an exposure, and the model was trained without one. "
                "Leave out --exposure, or train with it."
            )

    @cached_property
    def classes(self) -> np.ndarray:
        return self._summary().decode(self.keys) if len(self.keys) else np.zeros(0)

    @cached_property
    def _table(self) -> FeatureTable:
        return FeatureTable(self.keys.view(np.int64))

    @cached_property
    def _column_weights(self) -> np.ndarray:
        slots = FeatureTable(self.weighted_keys.view(np.int64)).slots(self.keys.view(np.int64))
        return np.r_[np.r_[self.class_weights, 1.0][slots], 1.0]

    def weights_by_column(self) -> np.ndarray:
        return self._column_weights[:-1]

    def _summary(self) -> LabelSummary:
        if not len(self.keys):
            return NO_LABELS
        order = np.argsort(self.keys)
        names = tuple(self.names[i] for i in order)
        return LabelSummary(
            self.kind, False, self.keys[order], np.zeros(len(order), np.int64), names
        )

    def columns(self, keys: np.ndarray) -> np.ndarray:
        """The column of each label key, or -1."""
        return self._table.slots(np.ascontiguousarray(keys).view(np.int64)).astype(np.int64)

    def including(self, info: SourceInfo) -> Targets:
        """These targets with the classes of a source, whose labels must suit the task."""
        self.check_exposure(info)
        if problem := self.amounts.mismatch(info) if self.is_regression else self._problem(info):
            raise DataError(f"{info.name} {problem}")
        return self if self.is_regression else self._with_labels(info.labels)

    def union(self, other: Targets) -> Targets:
        return self._with_labels(other._summary())

    def only(self, kept: np.ndarray) -> Targets:
        if self.is_regression:
            return self
        return replace(self, keys=self.keys[kept], names=[self.names[i] for i in kept])

    def _with_labels(self, labels: LabelSummary) -> Targets:
        if labels.keys is None or (self.columns(labels.keys) >= 0).all():
            return self
        joined = LabelSummary.join([self._summary(), labels])
        if joined.keys is None or joined.names is None:
            raise DataError(f"A model cannot have more than {MAX_CLASSES:,} classes.")
        order = np.argsort(joined.decode(joined.keys), kind="stable")
        names = [joined.names[i] for i in order]
        return replace(self, kind=joined.kind, keys=joined.keys[order], names=names)

    def _problem(self, info: SourceInfo) -> str | None:
        labels = info.labels
        if labels.kind == "none" and not (self.task == "multilabel" and len(self.keys)):
            return "has no labels. Give rows with labels; for a matrix, pass y or --labels."
        if labels.multilabel and self.task != "multilabel":
            return f"has sets of labels, and the task is {self.task}. Use --task multilabel."
        if labels.keys is None:
            return f"has more than {MAX_CLASSES:,} distinct labels. Use --task regression."
        return None

    def encode(self, block: Block, class_weighted: bool = True) -> SparseTargets:
        if self.is_regression:
            return self.amounts.encode(block)
        pointers, keys = block.label_ptr, block.label_keys
        if self.task != "multilabel" and len(keys) != block.n_rows:
            raise DataError(
                "Some rows have no label. Give every row one, or use --task multilabel."
            )
        weights, columns = weights_of(block), self.columns(keys)
        if class_weighted and len(self.class_weights):
            weights = weights * self._column_weights[columns]
        return SparseTargets(pointers, columns, np.ones(len(keys)), weights, len(self.keys))
