"""What the estimators share: their parameters, and the way from X and y to the library's rows."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from dataclasses import field, fields, make_dataclass
from numbers import Integral
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from scipy.sparse import csr_array, issparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, check_consistent_length, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from ooc_elm.data.arrays.in_memory import ArraySource
from ooc_elm.data.arrays.masks import require_unmasked
from ooc_elm.data.frames import column_names_of, holds_only_numbers, library_of
from ooc_elm.data.reading import CELLS, COLUMNS, ReadingOptions
from ooc_elm.data.source import RowSource
from ooc_elm.data.tables.detection import conversion
from ooc_elm.data.tables.options import TableRequest
from ooc_elm.errors import DataError
from ooc_elm.model.model import Model
from ooc_elm.model.serving.few_rows import dicts_in, matrix_of
from ooc_elm.options import Request
from ooc_elm.runtime.machine import Budget
from ooc_elm.training.online import OnlineELM
from ooc_elm.training.train import train

# The estimator decides the task, and has `random_state` and `class_weight` in scikit-learn's way.
_TRAINING = {
    option.name: "auto" if option.default is None else option.default
    for option in fields(Request)
    if option.name not in ("task", "seed", "class_weight")
}
_READING = [f.name for f in fields(ReadingOptions) if f.metadata["serves"] in (COLUMNS, CELLS)]
_LIMITS = ("time", "max_rows")
SUPERVISED = _TRAINING | dict.fromkeys([*_READING, *_LIMITS])
LAYER = {"method": "rkelm", "hidden": 500} | {
    name: _TRAINING[name] for name in ("scale", "activation", "kernel", "gamma", "plain")
}
_MOST_MERGED_ROWS, _MEDIAN_ROWS = 100, 500


def parameters(defaults: dict[str, Any]) -> Any:
    """A base class whose constructor stores these. Older pickles find the defaults in it."""
    defaults = defaults | {"mem": None, "n_jobs": None, "random_state": 0}
    members = [
        (name, Any, field(default=default, kw_only=name not in ("method", "hidden")))
        for name, default in defaults.items()
    ]
    return make_dataclass("Parameters", members, eq=False, repr=False)


class BaseELM(BaseEstimator):
    """Subclasses say how y becomes the library's labels, and what the task is."""

    _is_table = False
    # What stands for NaN in each column of a matrix.
    _fills: dict[int, float] | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.pop("_schema", None):  # release 1.1.0
            state |= {"_is_table": True, "_names": list(state["feature_names_in_"])}
        super().__setstate__(state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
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
        return self._fit(X, y, sample_weight)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Learn more rows, from empty or after `fit`. Returns the estimator."""
        return self._learn(X, y, sample_weight)

    def _fit(self, X: Any, y: Any, sample_weight: Any, **extra: Any) -> Any:
        self.__dict__.pop("_learner", None)
        # Whole numbers may be ids, which only a table offers as categories.
        self._is_table = self._needs_table(X) or _has_whole_numbers(X)
        X, y, weights = self._rows(X, y, sample_weight, first=True)
        if weights is not None and not weights.any():
            raise DataError("Every sample weight is zero. Give at least one row some weight.")
        if not (self._is_table or extra) and X.shape[0] <= _MOST_MERGED_ROWS:
            X, y, weights = _merged(X, y, weights)
        with self._first_rows(X, y, weights) as rows:
            keywords = self._keywords() | self._given(*_LIMITS) | extra
            self._learner: Model | OnlineELM = train(rows, **keywords)
        return self

    def _learn(self, X: Any, y: Any, sample_weight: Any, **given: Any) -> Any:
        learner = getattr(self, "_learner", None)
        if not learner:
            self._is_table = self._needs_table(X)
        classes = given.pop("classes", None)
        X, y, weights = self._rows(X, y, sample_weight, not learner, classes)
        if isinstance(learner, Model):
            learner.update(X, y, weights=weights, again=True, **self._run(), **given)
        elif learner:
            learner.partial_fit(X, y, weights=weights, **given)
        else:
            with self._first_rows(X, y, weights) as rows:
                self._learner = OnlineELM(**self._keywords()).partial_fit(rows, **given)
        return self

    def _needs_table(self, X: Any) -> bool:
        if library_of(X):
            return bool(self._given(*_READING)) or not holds_only_numbers(X)
        has_gaps = isinstance(X, np.ndarray) and X.dtype.kind == "f" and np.isnan(X).any()
        return bool(has_gaps or self._given(*_READING))

    def _rows(
        self, X: Any, y: Any, sample_weight: Any, first: bool, classes: Any = None
    ) -> tuple[Any, Any, np.ndarray | None]:
        require_unmasked(y=y, weights=sample_weight)
        if y is None and self.__sklearn_tags__().target_tags.required:
            raise DataError(f"{self} requires y to be passed, but the target y is None.")
        X = self._features(X, first)
        weights = _weights(sample_weight, X.shape[0])
        y, weights = self._labels(y, X.shape[0], weights, first, classes)
        check_consistent_length(range(X.shape[0]), y)
        return X, y, weights

    def _labels(
        self, y: Any, n_rows: int, weights: np.ndarray | None, first: bool, classes: Any
    ) -> tuple[Any, np.ndarray | None]:
        raise NotImplementedError

    def _features(self, X: Any, reset: bool) -> Any:
        """A frame if the first rows were a table, and otherwise a matrix without NaN."""
        require_unmasked(X=X)
        if not self._is_table:
            numbers = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}
            X = validate_data(self, X, reset=reset, ensure_all_finite="allow-nan", **numbers)
            if reset:
                self._fills = _medians(X)
            return _filled(X, self._fills or {})
        if library_of(X):
            if reset:
                self._names = column_names_of(X)
                self.feature_names_in_ = np.array(self._names, object)
                self.n_features_in_ = len(self._names)
            return X
        from ooc_elm.data.tables.arrow import pa

        X = validate_data(self, X, reset=reset, dtype=None, ensure_all_finite=False)
        if reset:
            self._names = list(map(str, range(X.shape[1])))
        return pa.table([pa.array(column, from_pandas=True) for column in X.T], self._names)

    def _first_rows(self, X: Any, y: Any, weights: Any) -> AbstractContextManager[RowSource]:
        if not self._is_table:
            return nullcontext(ArraySource(X, y, weights))
        request = TableRequest(ReadingOptions.of(**self._given(*_READING)))
        how = conversion(request, Budget.resolve(**self._run()), None, None)
        from ooc_elm.data.tables.converting import frame_rows

        return frame_rows(X, y, weights, how)

    def _given(self, *names: str) -> dict[str, Any]:
        values = {name: getattr(self, name, None) for name in names}
        return {name: value for name, value in values.items() if value is not None}

    def _task(self) -> dict[str, Any]:
        raise NotImplementedError

    def _keywords(self) -> dict[str, Any]:
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        options = Request.take_from(self._given(*_TRAINING)).given()
        return options | {"seed": seed} | self._task() | self._run()

    def _run(self) -> dict[str, Any]:
        jobs = {} if self.n_jobs is None else {"jobs": effective_n_jobs(self.n_jobs)}
        return self._given("mem") | jobs

    def _apply(self, method: str, X: Any, **extra: Any) -> np.ndarray:
        function = getattr(self.model_, method)
        if (rows := dicts_in(X)) and not self._is_table:
            X = self._matrix_of(rows)
        elif not rows:
            X = self._features(X, reset=False)
        return function(X, **self._run(), **extra)

    def _matrix_of(self, rows: list[Any]) -> np.ndarray:
        names = list(getattr(self, "feature_names_in_", ()))
        return _filled(matrix_of(rows, names), self._fills or {})


def _has_whole_numbers(X: Any) -> bool:
    """Whether X is a frame with a column of integers."""
    if not (library := library_of(X)):
        return False
    types = X.schema.types if library == "pyarrow" else np.atleast_1d(X.dtypes)
    return any("int" in str(kind).lower() for kind in types)


def _medians(X: Any) -> dict[int, float]:
    """By column, from some of the rows. Columns that are mostly 0 may be left out."""
    sample = csr_array(X[:: 1 + X.shape[0] // _MEDIAN_ROWS])
    columns, counts = np.unique(sample.indices, return_counts=True)
    columns = columns[2 * counts >= sample.shape[0]]
    medians = np.nanmedian(sample[:, columns].toarray(), axis=0)
    return dict(zip(columns.tolist(), medians.tolist(), strict=True))


def _filled(X: Any, fills: dict[int, float]) -> Any:
    """With each column's fill, or else 0, in place of NaN."""
    if not np.isnan((X.data if issparse(X) else X).min(initial=0)):
        return X
    X = X.copy()
    values, columns = (X.data, X.indices) if issparse(X) else (X, np.arange(X.shape[1]))
    is_gap = np.isnan(values)
    gaps, places = np.unique(np.broadcast_to(columns, values.shape)[is_gap], return_inverse=True)
    values[is_gap] = np.nan_to_num([fills.get(column, 0.0) for column in gaps.tolist()])[places]
    return X


def _weights(sample_weight: Any, n_rows: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != (n_rows,) or (weights < 0).any():
        raise DataError(f"sample_weight must be {n_rows} numbers, none of them negative.")
    return None if (weights == 1).all() else weights


def _merged(X: Any, y: Any, weights: np.ndarray | None) -> tuple[Any, Any, np.ndarray | None]:
    """Each distinct row once, with its total weight, in the order of the rows' hashes.

    Nodes are drawn by position, so only this makes a weight of 2 the same as a repeated row.
    """
    blocks = ArraySource(X, y).blocks()
    hashes = np.concatenate([np.c_[block.row_hashes(), block.exact_hashes()] for block in blocks])
    _, firsts, groups = np.unique(hashes, axis=0, return_index=True, return_inverse=True)
    if weights is None and len(firsts) == len(hashes):
        return X, y, None
    totals = np.bincount(groups.ravel(), weights).astype(np.float64)
    kept = firsts[totals > 0]
    return X[kept], y[kept], totals[totals > 0]
