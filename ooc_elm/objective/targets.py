"""Labels as the columns of T, and the weight of each row."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.data.labels import MAX_CLASSES, NO_LABELS, LabelKind, LabelSummary, is_hashed
from ooc_elm.data.source import SourceInfo
from ooc_elm.errors import DataError
from ooc_elm.head.sums import SparseTargets
from ooc_elm.hidden.rows import FeatureTable
from ooc_elm.objective.losses import Logistic, Loss, Softmax, Squared

_LARGEST_TARGET = 1e100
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
    regression_loss: Loss = Squared()  # noqa: RUF009

    @property
    def loss(self) -> Loss:
        return _CLASS_LOSSES.get(self.task, self.regression_loss)

    @property
    def n_outputs(self) -> int:
        return 1 if self.task == "regression" else len(self.keys)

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
        labels = info.labels
        if problem := self._problem(labels):
            raise DataError(f"{info.name} {problem}")
        return self if self.task == "regression" else self._with_labels(labels)

    def union(self, other: Targets) -> Targets:
        return self._with_labels(other._summary())

    def only(self, kept: np.ndarray) -> Targets:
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

    def _problem(self, labels: LabelSummary) -> str | None:
        if labels.kind == "none" and not (self.task == "multilabel" and len(self.keys)):
            return "has no labels. Give rows with labels; for a matrix, pass y or --labels."
        if labels.multilabel and self.task != "multilabel":
            return f"has sets of labels, and the task is {self.task}. Use --task multilabel."
        if self.task != "regression" and labels.keys is None:
            return f"has more than {MAX_CLASSES:,} distinct labels. Use --task regression."
        if self.task == "regression" and labels.keys is not None and is_hashed(labels.keys).any():
            return "has labels that are not numbers. Regression needs numbers; see --task."
        return None

    def encode(self, block: Block, class_weighted: bool = True) -> SparseTargets:
        pointers, keys = block.label_ptr, block.label_keys
        if self.task != "multilabel" and len(keys) != block.n_rows:
            raise DataError(
                "Some rows have no label. Give every row one, or use --task multilabel."
            )
        weights = np.ones(block.n_rows) if block.weights is None else block.weights
        if self.task == "regression":
            if np.abs(keys.view(np.float64)).max(initial=0) > _LARGEST_TARGET:
                raise DataError(
                    f"Some targets are beyond {_LARGEST_TARGET:g}, which is too large to square. "
                    "Divide them by a constant."
                )
            columns = np.zeros(len(keys), np.int64)
            return SparseTargets(pointers, columns, keys.view(np.float64), weights, 1)
        columns = self.columns(keys)
        if class_weighted and len(self.class_weights):
            weights = weights * self._column_weights[columns]
        return SparseTargets(pointers, columns, np.ones(len(keys)), weights, len(self.keys))
