"""Watching a stream of updates for signs that the model no longer suits it."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.data.source import RowSource
from ooc_elm.errors import DataError
from ooc_elm.members.registry import LEARNERS
from ooc_elm.model.scoring import block_amounts, block_scores
from ooc_elm.model.state import State
from ooc_elm.objective.amounts import weights_of
from ooc_elm.runtime.team import Team

logger = logging.getLogger("ooc_elm")

# A batch is judged by its share of rows, within these bounds. Small batches add up to a window.
_STRIDE, _LEAST_ROWS, _WINDOW_ROWS, _ROWS_AT_ONCE = 8, 30, 256, 32
# Errors must exceed the held-out ones by this share of the rows, or of the targets' variance,
# and by so many standard errors besides.
_MARGIN, _STANDARD_ERRORS = 0.08, 3
# One class may come to weigh this many times another before `balanced` is said to be lost.
_IMBALANCE = 2


class Watch:
    """Speaks once of each trouble. It lasts as long as a `Model` object, and is not saved."""

    def __init__(self) -> None:
        self._said: set[str] = set()
        self._is_resting = False
        # For each row of the window: its weight, its error and, for a regression, its target.
        self._window = np.zeros((0, 3))

    @contextmanager
    def resting(self) -> Iterator[None]:
        self._is_resting = True
        try:
            yield
        finally:
            self._is_resting = False

    def after_update(self, state: State, source: RowSource) -> None:
        if self._is_resting:
            return
        if names := state.history.approximate:
            self._say(
                "approximate",
                f"The {' and '.join(LEARNERS[name].title for name in names)} learn new rows "
                "approximately, since they do not keep the old ones. For the model that training "
                "would give, add --refit with all the rows, or train with --updatable.",
            )
        self._check_balance(state)
        with suppress(DataError):  # scores that overflow are for predicting to report
            self._check_fit(state, source)

    def _say(self, trouble: str, message: str) -> None:
        if trouble not in self._said:
            self._said.add(trouble)
            logger.warning("%s", message)

    def _check_balance(self, state: State) -> None:
        if state.settings.get("class_weight") == "balanced":
            totals = state.tally.label_counts * state.targets.weights_by_column()
            if message := imbalance_warning(totals):
                self._say("balance", message)

    def _check_fit(self, state: State, source: RowSource) -> None:
        """Rows that the model has just learned should suit it at least as well as held-out ones."""
        held, n_rows = state.report.get("held_out"), source.info.n_rows
        is_due = n_rows >= _STRIDE or state.tally.n_rows % _STRIDE < n_rows
        if not held or not is_due or (usual := _held_out_error(held, state.targets.task)) is None:
            return
        rows = np.linspace(0, n_rows - 1, min(n_rows, _WINDOW_ROWS)).astype(np.int64)
        with Team() as team:
            parts = [
                _errors(state, source.take(rows[start : start + _ROWS_AT_ONCE]), team)
                for start in range(0, len(rows), _ROWS_AT_ONCE)
            ]
        self._window = np.concatenate([self._window, *parts])[-_WINDOW_ROWS:]
        weights, errors, values = self._window.T
        if len(weights) < _LEAST_ROWS or not weights.any():
            return
        weights, task = weights / weights.sum(), state.targets.task
        error = float(weights @ errors)
        if task == "regression":
            # Clipped, so that a few wild rows neither raise the alarm nor hide the others' errors.
            errors = np.minimum(errors, np.quantile(errors, 0.9))
            values = values.clip(*np.quantile(values, [0.05, 0.95]))
            allowed = 2 * usual + _MARGIN * weights @ (values - weights @ values) ** 2
        else:
            allowed = usual + _MARGIN + (usual * (1 - usual) / held["n_rows"]) ** 0.5
        mean = weights @ errors
        doubt = (weights**2 @ (errors - mean) ** 2) ** 0.5
        if mean - _STANDARD_ERRORS * doubt > allowed:
            self._say("drift", _drift_warning(source.info.name, task, error, usual))
        elif mean < allowed:
            self._said.discard("drift")


def imbalance_warning(class_totals: np.ndarray) -> str | None:
    """For the weighted totals of classes that were meant to be balanced."""
    totals = class_totals[class_totals > 0]
    if not len(totals) or totals.max() <= _IMBALANCE * totals.min():
        return None
    return (
        "The class weights no longer make the classes balanced: they were set by earlier rows, "
        f"and one class now weighs {totals.max() / totals.min():.3g} times as much as another. "
        "Train again on all the rows, or give class_weight a weight for each class."
    )


def _held_out_error(held: dict, task: str) -> float | None:
    held = next(iter(held["targets"].values())) or {} if "targets" in held else held  # the first
    score = held.get({"regression": "rmse", "multilabel": "exact_match"}.get(task, "accuracy"))
    return None if score is None else score**2 if task == "regression" else max(0.0, 1 - score)


def _errors(state: State, block: Block, team: Team) -> np.ndarray:
    encoded, task = state.targets.encode(block), state.targets.task
    if state.targets.is_regression:
        amounts = state.targets.amounts
        actual = amounts.learned(block)[:, 0]
        predicted = block_amounts(state, block, team)[:, amounts.main_columns[0]]
        errors = np.minimum(np.abs(predicted - actual), 1e60) ** 2
        return np.c_[weights_of(block), errors, actual][~np.isnan(actual)]
    truth, chosen = encoded.dense(), state.decision.chosen(block_scores(state, block, team))
    errors = (chosen != truth).any(axis=1) if task == "multilabel" else chosen != encoded.columns
    return np.c_[encoded.weights, errors, truth[:, 0]]


def _drift_warning(name: str, task: str, error: float, usual: float) -> str:
    figures = f"it gets {error:.0%} of them wrong, against {usual:.0%}"
    if task == "regression":
        figures = f"its RMSE on them is {error**0.5:.3g}, against {usual**0.5:.3g}"
    return (
        f"The model fits the latest rows of {name} badly even after learning them: {figures} on "
        "held-out rows in training. If the rows have drifted away from those that its nodes were "
        "made from, or come sorted by class, train again on a shuffled sample of old and new "
        "rows, without columns such as a timestamp. If the old rows are out of date, update with "
        "--half-life. If the new labels are wrong, forget the rows."
    )
