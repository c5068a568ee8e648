"""scikit-learn estimators over `train` and `OnlineELM`. They need the extra `sklearn`."""

from __future__ import annotations

import logging
from typing import Any

import numpy as np

try:
    from sklearn.base import (
        ClassifierMixin,
        ClassNamePrefixFeaturesOutMixin,
        RegressorMixin,
        TransformerMixin,
    )
    from sklearn.utils import check_array
    from sklearn.utils.class_weight import compute_class_weight
    from sklearn.utils.multiclass import check_classification_targets, is_multilabel
    from sklearn.utils.validation import check_is_fitted, column_or_1d
except ImportError as error:
    raise ImportError(
        "ooc_elm.sklearn needs scikit-learn 1.6 or later: pip install --upgrade scikit-learn"
    ) from error

from ooc_elm.errors import DataError, OptionError
from ooc_elm.model.changes.watching import imbalance_warning
from ooc_elm.sklearn.base import LAYER, SUPERVISED, BaseELM, parameters

__all__ = ["ELMClassifier", "ELMRegressor", "ELMTransformer"]

logger = logging.getLogger("ooc_elm")


class ELMRegressor(RegressorMixin, parameters(SUPERVISED), BaseELM):  # type: ignore[misc]
    """The model that `ooc_elm.train` gives, for one real target or several.

    The parameters are its options, with `n_jobs` for `jobs` and `random_state` for `seed`.
    """

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, exposure: Any = None) -> Any:
        """Learn these rows and no others. `exposure` multiplies each row's expected amount."""
        return self._fit(X, y, sample_weight, **_exposed(exposure))

    def partial_fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, exposure: Any = None
    ) -> Any:
        """Learn more rows, from empty or after `fit`. Returns the estimator."""
        return self._learn(X, y, sample_weight, **_exposed(exposure))

    def predict(self, X: Any, exposure: Any = None) -> np.ndarray:
        """The (n_rows,) values, or a column for each of several targets or quantiles."""
        return self._apply("predict", X, **_exposed(exposure))

    def _labels(
        self, y: Any, n_rows: int, weights: np.ndarray | None, first: bool, classes: Any
    ) -> tuple[Any, np.ndarray | None]:
        y = check_array(y, ensure_2d=False, dtype=np.float64, ensure_all_finite=False)
        if y.ndim == 2 and y.shape[1] > 1:  # a row may lack some of several targets
            return check_array(y, ensure_all_finite="allow-nan", input_name="y"), weights
        return check_array(y.ravel(), ensure_2d=False, input_name="y"), weights

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _task(self) -> dict[str, Any]:
        return {"task": "regression"}


class ELMClassifier(
    ClassifierMixin,
    parameters(SUPERVISED | {"class_weight": None}),  # type: ignore[misc]
    BaseELM,
):
    """The model that `ooc_elm.train` gives, for classes or for a 0/1 matrix of labels.

    The parameters are `ELMRegressor`'s, and `class_weight`: "balanced", or a weight by class.
    """

    _class_weights: np.ndarray
    _class_totals: np.ndarray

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
        self._learn(X, y, sample_weight, classes=classes)
        if self.class_weight == "balanced" and hasattr(self, "_class_totals"):
            former, self._class_totals = self._class_totals, self._pending_totals
            if (message := imbalance_warning(self._class_totals[1])) and not imbalance_warning(
                former[1]
            ):
                logger.warning(message)
        return self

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

    def _labels(
        self, y: Any, n_rows: int, weights: np.ndarray | None, first: bool, classes: Any
    ) -> tuple[Any, np.ndarray | None]:
        y = check_array(y, accept_sparse="csr", ensure_2d=False, dtype=None, input_name="y")
        indicator = is_multilabel(y)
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
            return y, weights
        if len(unknown := np.setdiff1d(y, self.classes_)):
            raise DataError(f"y has new classes {unknown}. Give the first partial_fit all classes.")
        columns = np.searchsorted(self.classes_, y)
        if self.class_weight is None:
            return columns, weights
        weights = np.ones(len(y)) if weights is None else weights
        return columns, weights * self._weigh_classes(columns, weights, first)[columns]

    def _weigh_classes(self, columns: np.ndarray, weights: np.ndarray, first: bool) -> np.ndarray:
        """Balanced weights follow the class shares of all rows so far, these included."""
        if self.class_weight != "balanced":
            return compute_class_weight(self.class_weight, classes=self.classes_, y=self.classes_)
        if not first and not hasattr(self, "_class_totals"):  # a pickle of release 1.0.0
            return self._class_weights
        # Each class's weight before and after balancing, which count once the rows are learned.
        plain, balanced = np.zeros((2, len(self.classes_))) if first else self._class_totals
        new = np.bincount(columns, weights, len(self.classes_))
        plain = plain + new
        mean = plain.sum() / max(1, np.count_nonzero(plain))
        self._class_weights = np.divide(mean, plain, out=np.ones_like(plain), where=plain > 0)
        self._pending_totals = np.array([plain, balanced + new * self._class_weights])
        if first:
            self._class_totals = self._pending_totals
        return self._class_weights

    def _task(self) -> dict[str, Any]:
        return {"task": "classification" if self._indicator_dtype is None else "multilabel"}


class ELMTransformer(
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
    parameters(LAYER),  # type: ignore[misc]
    BaseELM,
):
    """A layer of drawn nodes alone, as features for another estimator.

    `y` is ignored, so nothing is searched for. Few rows may give fewer than `hidden` columns.
    """

    def transform(self, X: Any) -> np.ndarray:
        """The (n_rows, n_hidden) outputs of the nodes."""
        return self._apply("transform", X)

    @property
    def _n_features_out(self) -> int:
        return self.model_.n_hidden

    def _labels(
        self, y: Any, n_rows: int, weights: np.ndarray | None, first: bool, classes: Any
    ) -> tuple[Any, np.ndarray | None]:
        return np.zeros(n_rows), weights

    def _task(self) -> dict[str, Any]:
        if {self.method, self.hidden} & {"auto", None}:
            raise OptionError("ELMTransformer has no score to search by. Give method and hidden.")
        return {"task": "regression", "C": 1.0, "precision": "float64"}


def _exposed(exposure: Any) -> dict[str, Any]:
    return {} if exposure is None else {"exposure": exposure}
