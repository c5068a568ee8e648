"""scikit-learn estimators over `train` and `OnlineELM`. They need the extra `sklearn`."""

from __future__ import annotations

import logging
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from scipy.sparse import issparse

try:
    from joblib import effective_n_jobs
    from sklearn import base
    from sklearn.utils import check_array, check_random_state, check_X_y
    from sklearn.utils.class_weight import compute_class_weight
    from sklearn.utils.multiclass import check_classification_targets, is_multilabel
    from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data
except ImportError as error:
    raise ImportError(
        "ooc_elm.sklearn needs scikit-learn 1.6 or later: pip install --upgrade scikit-learn"
    ) from error

from ooc_elm.data.arrays.in_memory import ArraySource
from ooc_elm.data.arrays.masks import require_unmasked
from ooc_elm.data.block import Block
from ooc_elm.data.frames import column_names_of, library_of
from ooc_elm.data.opening import open_rows
from ooc_elm.data.schema import INDEX_BASE, Schema
from ooc_elm.data.tables.detection import is_table_frame
from ooc_elm.data.tables.options import TableRequest
from ooc_elm.errors import DataError, OptionError
from ooc_elm.model.changes.watching import imbalance_warning
from ooc_elm.model.model import Model
from ooc_elm.runtime.machine import Budget
from ooc_elm.training.online import OnlineELM
from ooc_elm.training.train import train

__all__ = ["ELMClassifier", "ELMRegressor", "ELMTransformer"]

logger = logging.getLogger("ooc_elm")

_MATRIX = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}
_NODE_OPTIONS = ("method", "hidden", "scale", "activation", "kernel", "gamma", "plain")
# Larger data are learned where they lie, since `_canonical` copies them.
_CANONICAL_VALUES = 1_000_000


class _ELM(base.BaseEstimator):
    """Subclasses say how y becomes the library's labels, and add training options."""

    _schema: Schema | None = None

    def __init__(
        self,
        method: str = "rkelm",
        hidden: int | str = 500,
        *,
        scale: str = "auto",
        activation: str = "auto",
        kernel: str = "auto",
        gamma: float | str = "auto",
        plain: bool = False,
        mem: str | int | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.method, self.hidden, self.scale, self.plain = method, hidden, scale, plain
        self.activation, self.kernel, self.gamma = activation, kernel, gamma
        self.mem, self.n_jobs, self.random_state = mem, n_jobs, random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_learner")

    @property
    def model_(self) -> Model:
        """The library's `Model`, to save or inspect."""
        check_is_fitted(self)
        return self._learner.model if isinstance(self._learner, OnlineELM) else self._learner

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Learn these rows and no others. Returns the estimator."""
        self.__dict__.pop("_learner", None)
        X, y, weights = self._rows(X, y, sample_weight, first=True)
        if not weights.any():
            raise DataError("Every sample weight is zero. Give at least one row some weight.")
        if X.size <= _CANONICAL_VALUES:
            X, y, weights = _canonical(X, y, weights)
        self._learner: Model | OnlineELM = train(self._source(X, y, weights), **self._keywords())
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Learn more rows, from empty or after `fit`. Returns the estimator."""
        return self._learn(*self._rows(X, y, sample_weight, not self.__sklearn_is_fitted__()))

    def _learn(self, X: Any, y: Any, weights: np.ndarray) -> Any:
        learner = getattr(self, "_learner", None) or OnlineELM(**self._keywords())
        if isinstance(learner, OnlineELM):
            self._learner = learner.partial_fit(self._source(X, y, weights))
        else:
            learner.update(self._source(X, y, weights), **self._run())
        return self

    def _rows(self, X: Any, y: Any, sample_weight: Any, first: bool) -> tuple[Any, Any, np.ndarray]:
        raise NotImplementedError

    def _validated(self, X: Any, *y: Any, reset: bool, **checks: Any) -> Any:
        """As `validate_data`, but a table is encoded to a sparse matrix first."""
        schema = self._schema = None if reset else self._schema
        if not ((reset or schema) and is_table_frame(X, TableRequest(schema=schema))):
            if schema and not schema.is_plain:
                raise DataError("The estimator was fitted on a table. Give X as a data frame too.")
            return validate_data(self, X, *y, reset=reset, **_MATRIX, **checks)
        with open_rows(X, budget=Budget.resolve(self.mem), schema=schema, labelled=False) as rows:
            self._schema, matrix = rows.info.schema, Block.concatenate(rows.blocks()).X
        if reset:
            self.feature_names_in_ = np.array(column_names_of(X), object)
            self.n_features_in_ = len(self.feature_names_in_)
        return check_X_y(matrix, *y, **_MATRIX, **checks) if y else matrix

    def _source(self, X: Any, y: Any, weights: np.ndarray) -> ArraySource:
        source = ArraySource(X, y, weights, INDEX_BASE if self._schema else 0)
        source.info = replace(source.info, schema=self._schema)
        return source

    def _options(self) -> dict[str, Any]:
        raise NotImplementedError

    def _keywords(self) -> dict[str, Any]:
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        nodes = {name: getattr(self, name) for name in _NODE_OPTIONS}
        return nodes | {"seed": seed} | self._options() | self._run()

    def _run(self) -> dict[str, Any]:
        return {"mem": self.mem, "jobs": effective_n_jobs(self.n_jobs)}

    def _apply(self, method: str, X: Any) -> np.ndarray:
        function = getattr(self.model_, method)
        require_unmasked(X=X)
        is_table = self._schema and library_of(X)
        return function(X if is_table else self._validated(X, reset=False), **self._run())


class ELMRegressor(base.RegressorMixin, _ELM):
    """Ridge regression of one target on a fixed hidden layer.

    `mem` and the parameters from `method` to `plain` are those of `ooc_elm.train`. If `method`,
    `hidden` or `C` is "auto", all that is "auto" is searched for; otherwise rules of thumb decide.
    `n_jobs` and `random_state` are as everywhere in scikit-learn.
    """

    def __init__(
        self,
        method: str = "rkelm",
        hidden: int | str = 500,
        *,
        C: float | str = 100.0,
        scale: str = "auto",
        activation: str = "auto",
        kernel: str = "auto",
        gamma: float | str = "auto",
        plain: bool = False,
        mem: str | int | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.method, self.hidden, self.C, self.scale, self.plain = method, hidden, C, scale, plain
        self.activation, self.kernel, self.gamma = activation, kernel, gamma
        self.mem, self.n_jobs, self.random_state = mem, n_jobs, random_state

    def predict(self, X: Any) -> np.ndarray:
        """The (n_rows,) values."""
        return self._apply("predict", X)

    def _rows(self, X: Any, y: Any, sample_weight: Any, first: bool) -> tuple[Any, Any, np.ndarray]:
        require_unmasked(X=X, y=y, weights=sample_weight)
        X, y = self._validated(X, y, reset=first, y_numeric=True)
        return X, y.astype(np.float64, copy=False), _weights(sample_weight, X)

    def _options(self) -> dict[str, Any]:
        return {"task": "regression", "C": self.C}


class ELMClassifier(base.ClassifierMixin, _ELM):
    """Ridge on a fixed hidden layer, for classes or for a 0/1 matrix of labels.

    The parameters are `ELMRegressor`'s, and `class_weight`: "balanced", or a weight by class.
    """

    _class_weights: np.ndarray
    _class_totals: np.ndarray

    def __init__(
        self,
        method: str = "rkelm",
        hidden: int | str = 500,
        *,
        C: float | str = 100.0,
        scale: str = "auto",
        activation: str = "auto",
        kernel: str = "auto",
        gamma: float | str = "auto",
        plain: bool = False,
        class_weight: str | dict[Any, float] | None = None,
        mem: str | int | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.method, self.hidden, self.C, self.scale, self.plain = method, hidden, C, scale, plain
        self.activation, self.kernel, self.gamma = activation, kernel, gamma
        self.class_weight = class_weight
        self.mem, self.n_jobs, self.random_state = mem, n_jobs, random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def partial_fit(  # type: ignore[override]
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None
    ) -> Any:
        """Learn more rows. If the first chunk lacks some classes, `classes` must list them all."""
        first = not self.__sklearn_is_fitted__()
        if not (first or classes is None or np.array_equal(np.unique(classes), self.classes_)):
            raise DataError(f"classes is {classes!r}, but was {self.classes_!r}. Keep it the same.")
        return self._learn(*self._rows(X, y, sample_weight, first, classes))

    def decision_function(self, X: Any) -> np.ndarray:
        """One score a class; for two classes or for labels, a margin that is positive for yes."""
        scores = self._by_class("decision_function", X)
        if self._indicator_dtype is not None:
            return scores - self.model_.thresholds
        if len(self.classes_) != 2:
            return scores
        return scores[:, 1] - scores[:, 0] - self.model_._state.decision.cut

    def predict(self, X: Any) -> np.ndarray:
        """The (n_rows,) classes, or the 0/1 matrix of labels."""
        check_is_fitted(self)
        if self._indicator_dtype is not None:
            return (self.decision_function(X) > 0).astype(self._indicator_dtype)
        return self.classes_[self._apply("predict", X)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """The (n_rows, n_classes) probabilities, calibrated on held-out rows in training."""
        return self._by_class("predict_proba", X)

    def _by_class(self, method: str, X: Any) -> np.ndarray:
        """With zeros for the classes that have had no rows, which is what ridge would give."""
        learned = self._apply(method, X)
        out = np.zeros((len(learned), len(self.classes_)))
        out[:, self.model_.classes] = learned
        return out

    def _rows(
        self, X: Any, y: Any, sample_weight: Any, first: bool, classes: Any = None
    ) -> tuple[Any, Any, np.ndarray]:
        require_unmasked(X=X, y=y, weights=sample_weight)
        X, y = self._validated(X, y, reset=first, multi_output=True)
        weights, indicator = _weights(sample_weight, X), is_multilabel(y)
        if not indicator:
            y = column_or_1d(y, warn=True)
            check_classification_targets(y)
        if first:
            self._indicator_dtype = y.dtype if indicator else None
            named = y if classes is None else classes
            self.classes_ = np.arange(y.shape[1]) if indicator else np.unique(named)
        if y.shape[1:] != (() if self._indicator_dtype is None else self.classes_.shape):
            raise DataError(f"y has shape {y.shape}, unlike the earlier y. Keep its columns.")
        if indicator:
            if self.class_weight is not None:
                raise OptionError("class_weight is not for sets of labels. Use sample_weight.")
            return X, y.tocsr() if issparse(y) else y, weights
        if len(unknown := np.setdiff1d(y, self.classes_)):
            raise DataError(f"y has new classes {unknown}. Give the first partial_fit all classes.")
        columns = np.searchsorted(self.classes_, y)
        return X, columns, weights * self._weigh_classes(columns, weights, first)[columns]

    def _weigh_classes(self, columns: np.ndarray, weights: np.ndarray, first: bool) -> np.ndarray:
        """Balanced weights follow the class shares of all rows so far, these included."""
        if not first and not hasattr(self, "_class_totals"):  # a pickle of release 1.0.0
            return self._class_weights
        # Each class's weight before and after balancing, which `_learn` keeps if all goes well.
        plain, balanced = np.zeros((2, len(self.classes_))) if first else self._class_totals
        new = np.bincount(columns, weights, len(self.classes_))
        plain = plain + new
        if self.class_weight == "balanced":
            mean = plain.sum() / max(1, np.count_nonzero(plain))
            self._class_weights = np.divide(mean, plain, out=np.ones_like(plain), where=plain > 0)
        else:
            classes = self.classes_
            self._class_weights = compute_class_weight(
                self.class_weight, classes=classes, y=classes
            )
        self._pending_totals = np.array([plain, balanced + new * self._class_weights])
        if first:
            self._class_totals = self._pending_totals
        return self._class_weights

    def _learn(self, X: Any, y: Any, weights: np.ndarray) -> Any:
        super()._learn(X, y, weights)
        if self.class_weight == "balanced" and hasattr(self, "_class_totals"):
            former, self._class_totals = self._class_totals, self._pending_totals
            if (message := imbalance_warning(self._class_totals[1])) and not imbalance_warning(
                former[1]
            ):
                logger.warning(message)
        return self

    def _options(self) -> dict[str, Any]:
        task = "classification" if self._indicator_dtype is None else "multilabel"
        return {"task": task, "C": self.C}


class ELMTransformer(base.ClassNamePrefixFeaturesOutMixin, base.TransformerMixin, _ELM):
    """The hidden layer alone, as features for another estimator.

    The parameters are `ELMRegressor`'s without `C`. `y` is ignored, so nothing is searched for.
    Few rows may give fewer than `hidden` columns.
    """

    def transform(self, X: Any) -> np.ndarray:
        """The (n_rows, n_hidden) outputs of the nodes."""
        return self._apply("transform", X)

    @property
    def _n_features_out(self) -> int:
        return self.model_.n_hidden

    def _rows(self, X: Any, y: Any, sample_weight: Any, first: bool) -> tuple[Any, Any, np.ndarray]:
        require_unmasked(X=X, weights=sample_weight)
        X = self._validated(X, reset=first)
        return X, np.zeros(X.shape[0]), _weights(sample_weight, X)

    def _options(self) -> dict[str, Any]:
        if {self.method, self.hidden} & {"auto", None}:
            raise OptionError("ELMTransformer has no score to search by. Give method and hidden.")
        return {"task": "regression", "C": 1.0, "precision": "float64"}


def _weights(sample_weight: Any, X: Any) -> np.ndarray:
    if sample_weight is None or np.isscalar(sample_weight):
        sample_weight = np.full(X.shape[0], 1.0 if sample_weight is None else sample_weight)
    weights = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != X.shape[:1] or (weights < 0).any():
        raise DataError(f"sample_weight must be {X.shape[0]} numbers, none of them negative.")
    return weights


def _canonical(X: Any, y: Any, weights: np.ndarray) -> tuple[Any, Any, np.ndarray]:
    """Each distinct row once, with its total weight, in the order of the rows' hashes.

    Nodes are drawn by position, so only this makes a weight of 2 the same as a repeated row.
    """
    blocks = ArraySource(X, y).blocks()
    hashes = np.concatenate([np.c_[block.row_hashes(), block.exact_hashes()] for block in blocks])
    _, firsts, groups = np.unique(hashes, axis=0, return_index=True, return_inverse=True)
    totals = np.bincount(groups.ravel(), weights)
    kept = firsts[totals > 0]
    return X[kept], y[kept], totals[totals > 0]
