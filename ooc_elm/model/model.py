"""The public face of a trained model."""

from __future__ import annotations

import copy
import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ooc_elm import _restore
from ooc_elm.data.locations import paths_in, source_path
from ooc_elm.data.schema import Schema
from ooc_elm.data.source import RowSource, is_source
from ooc_elm.errors import ModelError, OptionError
from ooc_elm.head.sums import Addable, with_cross
from ooc_elm.model import format1, scoring, summary
from ooc_elm.model.answers import Answer
from ooc_elm.model.archive import read_archive, write_archive
from ooc_elm.model.changes import learning
from ooc_elm.model.changes.changing import checked_half_life, checked_penalty, rows_to_refit
from ooc_elm.model.changes.watching import Watch
from ooc_elm.model.importance import Shuffles, permutation_importance
from ooc_elm.model.output import write_predictions
from ooc_elm.model.pickling import Packed, pack, unpack
from ooc_elm.model.serving import reasons as explaining
from ooc_elm.model.serving.few_rows import FewRows, as_rows
from ooc_elm.model.state import State, model_records
from ooc_elm.passes.job import Job, open_job
from ooc_elm.runtime.atomic import check_output
from ooc_elm.runtime.hdf5 import MODEL_FORMAT
from ooc_elm.runtime.locks import Edition
from ooc_elm.runtime.machine import Budget
from ooc_elm.runtime.team import Team

logger = logging.getLogger("ooc_elm")


class Model:
    """A trained model, made by `train`, `load_model`, `merge` or `grow`.

    In every method, `data` is a dense or sparse matrix, a data frame, a path or a `Dataset`. To
    predict or explain, it may also be one row as a dict, or a list of dicts. The keywords `**run`
    are those of the command line: `mem`, `jobs`, `tmp_dir`, `cluster`, `labels`, `label_weights`,
    `multilabel`, `skip_bad_lines`, and those for tables, such as `target`.

    Threads may share a model. Changes take turns, and a prediction sees each whole or not at all.
    """

    def __init__(self, state: State, sums: Addable | None = None) -> None:
        self._state = state.with_sums(sums) if sums else state
        self._lock, self._watch = threading.RLock(), Watch()
        self._edition: Edition | None = None
        self._few_rows = FewRows()

    def __reduce__(self) -> tuple[Any, ...]:
        with self._unchanging() as state:
            sums = state.sums and with_cross(state.sums, state.sums.cross.copy())
            return _restore, ("Model", pack(state, sums))

    @classmethod
    def _restored(cls, packed: Packed) -> Model:
        return cls(*unpack(packed, model_records()))

    def __repr__(self) -> str:
        return f"<Model of {summary.headline(self.info())}>"

    def __str__(self) -> str:
        return "\n".join(f"{name:<9} {text}" for name, text in summary.summary(self.info()))

    def _repr_html_(self) -> str:
        return summary.as_html(self.info())

    @property
    def method(self) -> str:
        """The nodes' method, such as fsvd or rkelm; without nodes, the leading member's name."""
        return self._state.describe()["method"]

    @property
    def task(self) -> str:
        """classification, regression or multilabel."""
        return self._state.targets.task

    @property
    def classes(self) -> np.ndarray:
        """The sorted labels, one for each column of the scores; empty for regression."""
        return self._state.targets.classes.copy()

    @property
    def n_hidden(self) -> int:
        """The number of hidden nodes that were drawn from the rows; 0 if the blend has none."""
        return self._state.describe()["n_hidden"]

    @property
    def n_rows(self) -> int:
        """The number of rows learned and not forgotten."""
        return self._state.tally.n_rows

    @property
    def C(self) -> float | None:
        """The inverse of the ridge penalty; None for a model of direct links alone."""
        return self._state.C

    @property
    def beta(self) -> np.ndarray:
        """(n_hidden, n_outputs); with no member but the nodes, scores = H @ beta + intercept."""
        nodes = self._snapshot().required_nodes("beta")
        return nodes.current_coefficients()[1:] / nodes.coding.step[:, None]

    @property
    def intercept(self) -> np.ndarray:
        """One constant an output; zeros for a plain model."""
        nodes = self._snapshot().required_nodes("intercept")
        coding, constant, weights = nodes.coding, nodes.coefficients[0], nodes.coefficients[1:]
        if not coding.intercept:
            return np.zeros_like(constant)
        return constant - (coding.shift / coding.step) @ weights

    @property
    def thresholds(self) -> np.ndarray:
        """For label sets, the score above which each label is predicted; otherwise empty."""
        return self._state.decision.thresholds.copy()

    @property
    def schema(self) -> Schema | None:
        """How the columns of a table become features, if the model was trained on one."""
        return self._state.indexing.schema

    def info(self) -> dict[str, Any]:
        """What `ooc-elm info --json` prints: the model now, and the report of its training."""
        state = self._state
        settings = state.settings | ({"hidden": self.n_hidden, "C": self.C} if state.nodes else {})
        columns = {"schema": self.schema.describe()} if self.schema else {}
        return state.history.marked(copy.deepcopy(state.report)) | {
            **columns,
            **state.describe(),
            "task": self.task,
            "loss": state.targets.loss_name,
            "quantiles": list(state.targets.loss.quantiles),
            "targets": list(state.targets.amounts.names),
            "n_rows": self.n_rows,
            "n_features": max(0, state.tally.largest_index + 1 - state.indexing.base),
            "n_stored_rows": len(state.stored_rows()),
            "members": dict(state.shares),
            "classes": list(state.targets.names),
            "index_base": state.indexing.base if state.indexing.known else None,
            "settings": copy.deepcopy(settings),
            "updatable": not (
                state.is_slim or any(m.refusal("update") for m in state.members.values())
            ),
        }

    def decision_function(self, data: Any, **run: Any) -> np.ndarray:
        """The (n_rows, n_classes) scores.

        For regression, the values of `predict` for one unit of exposure, which may be negative.
        """
        answer = Answer(self._snapshot(), "scores")
        scores = self._answered(answer, data, run)
        return scores[:, 0] if answer.state.targets.is_regression and answer.width == 1 else scores

    def predict(self, data: Any, **run: Any) -> Any:
        """An array of labels or values; for label sets, a list of lists.

        Several quantiles or targets give an (n_rows, k) array.
        """
        state = self._snapshot()
        chosen = self._answered(Answer(state), data, run)
        if self.task == "multilabel":
            return [state.targets.classes[row].tolist() for row in chosen]
        return chosen if state.targets.is_regression else state.targets.classes[chosen]

    def predict_proba(self, data: Any, *, unshifted: bool = False, **run: Any) -> np.ndarray:
        """The (n_rows, n_classes) probabilities, calibrated on held-out rows in training.

        Class weights multiply each class's odds; `unshifted` divides them out again.
        """
        return self._answered(Answer(self._snapshot(), "proba", unshifted=unshifted), data, run)

    def predict_interval(self, data: Any, interval: float = 0.9, **run: Any) -> np.ndarray:
        """For regression, (n_rows, 3): the value, and low and high bounds that hold that share.

        Several targets give (n_rows, n_targets, 3).
        """
        answer = Answer(self._snapshot(), interval=interval)
        bounds = self._answered(answer, data, run)
        return bounds.reshape(len(bounds), -1, 3) if answer.width > 3 else bounds

    def transform(self, data: Any, **run: Any) -> np.ndarray:
        """H, the (n_rows, n_hidden) outputs of the hidden nodes."""
        self._state.required_nodes("transform")
        state = self._snapshot()
        return self._gather(state, data, run, scoring.block_outputs, self.n_hidden, np.asarray)

    def write_predictions(
        self,
        data: Any,
        output: str | Path | None = None,
        *,
        what: str = "labels",
        id: str | list[str] | None = None,
        interval: float | None = None,
        unshifted: bool = False,
        reasons: int | None = None,
        **run: Any,
    ) -> None:
        """Stream "labels", "scores" or "proba" to text, HDF5 (`.h5`), Parquet or standard output.

        With `id`, columns of the table `data`, text is CSV with a header and those columns first.
        `interval` and `unshifted` are those of `predict_interval` and `predict_proba`.
        `reasons` adds so many of each row's largest contributions, as `explain` finds them.
        """
        answer = Answer(self._snapshot(), what, interval, unshifted)
        if reasons is None:
            write_predictions(answer, data, output, id, **run)
        else:
            explaining.write_reasons(answer, reasons, data, output, id, **run)

    def explain(self, data: Any, output: Any = None, **run: Any) -> np.ndarray:
        """(n_rows, n_columns + 1): each column's Shapley value, and last the base.

        A row adds up to one of its scores in `decision_function`. `output` names the class, target
        or quantile. Otherwise it is the second of two classes, the predicted one of more, the
        first target, or the middle quantile. Columns are in the order of `schema.columns`.
        """
        state = self._snapshot()
        explainer, data = explaining.Explainer.of(state, output), as_rows(data, state.indexing)
        with (
            open_job(data, **run) as job,
            scoring.rows_for(state.indexing, job, data, labelled=False) as source,
        ):
            return explaining.contributions(explainer, state, source, job)

    def to_onnx(self, path: str | Path, *, mem: str | int | None = None) -> None:
        """Write the model as ONNX, once the graph has been seen to answer as the model does."""
        from ooc_elm.model.serving.exporting import export

        export(self._snapshot(), path, Budget.resolve(mem))

    def evaluate(
        self, data: Any, y: Any = None, *, weights: Any = None, **run: Any
    ) -> dict[str, Any]:
        """The task's metrics, as `ooc-elm evaluate --json` prints them. Rows count by weight."""
        state = self._snapshot()
        with (
            open_job(data, **run) as job,
            scoring.rows_for(
                state.indexing, job, data, y, state.targets, weights=weights
            ) as source,
        ):
            return scoring.evaluate_rows(state, source, job)

    def importance(
        self,
        data: Any,
        y: Any = None,
        *,
        weights: Any = None,
        metric: str = "auto",
        repeats: int = 5,
        max_columns: int = 100,
        all_rows: bool = False,
        seed: int = 0,
        **run: Any,
    ) -> dict[str, Any]:
        """What each column's shuffling costs, as `ooc-elm importance --json` prints it."""
        state, effort = self._snapshot(), Shuffles(repeats, max_columns, all_rows, seed)
        with (
            open_job(data, **run) as job,
            scoring.rows_for(
                state.indexing, job, data, y, state.targets, weights=weights
            ) as source,
        ):
            return permutation_importance(state, source, job, metric, effort)

    def update(
        self,
        data: Any,
        y: Any = None,
        *,
        weights: Any = None,
        refit: Any = None,
        half_life: float | None = None,
        again: bool = False,
        **run: Any,
    ) -> Model:
        """Learn more rows in place. Returns the model, or raises and leaves it as it was.

        Parameters
        ----------
        refit
            All the rows that the model will then have learned: paths, a `Dataset`, ``(X, y)`` or
            ``(X, y, weights)``. Without them, direct links learn only approximately.
        half_life
            Each row's weight halves whenever so many later rows have been learned.
        again
            Count a batch that the model has already learned once more, rather than leave it out.
        """
        half_life = checked_half_life(half_life, refit)
        with self._changing("update", data, y, weights, refit, run) as (source, job, all_rows):
            self._state = learning.updated(self._state, source, job, all_rows, half_life, again)
            self._watch.after_update(self._state, source)
        return self

    def forget(
        self, data: Any, y: Any = None, *, weights: Any = None, refit: Any = None, **run: Any
    ) -> Model:
        """Unlearn rows in place; refused if the model can tell that it does not have them.

        `refit` has the rows that remain, as in `update`. With them, centres that came from the
        forgotten rows are replaced. Direct links need them, and so do a network's first rows.
        """
        with self._changing("forget", data, y, weights, refit, run) as (source, job, all_rows):
            self._state = learning.forgotten(self._state, source, job, all_rows)
        return self

    def solve(self, C: float, *, mem: str | int | None = None, jobs: int | None = None) -> Model:
        """Solve again in place for another C, without the data. Returns the model."""
        with self._unchanging() as state:
            state.require("solve")
            self._state = learning.solved(state, checked_penalty(C), Budget.resolve(mem, jobs))
        return self

    def save(self, path: str | Path, *, slim: bool = False) -> None:
        """Write the model atomically. A slim file has no sums, and can only predict."""
        check_output(path)
        with self._unchanging() as state:
            if self._edition and self._edition.is_superseded_at(path):
                logger.warning(
                    "%s was replaced after this model was read from it, and whatever that change "
                    "learned is now overwritten. Let one job at a time change a model.",
                    path,
                )
            state = state.slim() if slim else state
            write_archive(path, MODEL_FORMAT, state, state.sums)
            if self._edition and self._edition.is_superseded_at(path):
                self._edition = Edition.of(path)

    @contextmanager
    def _unchanging(self) -> Iterator[State]:
        """The state, for reading its sums, which an update of a few rows changes in place."""
        with self._lock:
            if nodes := self._state.nodes:
                nodes.current_coefficients()
            yield self._state

    def _snapshot(self) -> State:
        """A state that goes on scoring in the same way, whatever other threads do."""
        state = self._state
        if not (state.nodes and state.nodes.is_stale):
            return state
        with self._unchanging() as state:
            return state

    @contextmanager
    def _changing(
        self, action: str, data: Any, y: Any, weights: Any, refit: Any, run: dict[str, Any]
    ) -> Iterator[tuple[RowSource, Job, RowSource | None]]:
        """Take the model's turn, and open the rows of a change and those of its refit."""
        with self._lock, open_job(data, refit, **run) as job:
            self._state.require(action)
            indexing, targets = self._state.indexing, self._state.targets
            wanted: dict[str, Any] = {"weights": weights, "adds_categories": action == "update"}
            with (
                scoring.rows_for(indexing, job, data, y, targets, **wanted) as source,
                rows_to_refit(
                    refit, indexing.having_learned(source.info), targets, job
                ) as all_rows,
            ):
                if all_rows:  # a plan counts one source only
                    job = job.holding(max(source.info.read_bytes, all_rows.info.read_bytes))
                yield source, job, all_rows

    def _answered(self, answer: Answer, data: Any, run: dict[str, Any]) -> np.ndarray:
        return self._gather(answer.state, data, run, answer.function, answer.width, answer)

    def _gather(
        self,
        state: State,
        data: Any,
        run: dict[str, Any],
        function: scoring.BlockFunction,
        width: int,
        convert: Callable[[np.ndarray], np.ndarray],
    ) -> np.ndarray:
        if block := self._few_rows.block(state, data, run):
            return convert(function(state, block, Team()))
        return scoring.gathered(state, as_rows(data, state.indexing), run, function, width, convert)


def input_paths(*inputs: Any) -> list[Path]:
    """The files behind some arguments, which an output must not replace."""
    named = [getattr(data, "path", data) if is_source(data) else data for data in inputs]
    return [source_path(path) for data in named for path in paths_in(data)]


def load_model(path: str | Path, *, mem: str | int | None = None) -> Model:
    """Read a model file. Its sums are read only when they are needed."""
    edition = Edition.of(path)
    state, sums = read_archive(path, MODEL_FORMAT, model_records(), Budget.resolve(mem))
    if isinstance(state, format1.State):
        state = State(**format1.upgraded(vars(state)))
    if not isinstance(state, State):
        raise ModelError(f"{path} does not hold a model. Check the path.")
    model = Model(state, sums)
    model._edition = edition
    return model


def as_model(model: Model | str | Path, mem: str | int | None = None) -> Model:
    if isinstance(model, Model):
        return model
    if not isinstance(model, str | os.PathLike):
        raise OptionError(f"Expected a Model or the path of one, not {type(model).__name__}.")
    return load_model(model, mem=mem)
