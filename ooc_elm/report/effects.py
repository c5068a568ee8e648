"""How the prediction moves with a column, and how well it orders the rows, beside what happened."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.data.source import BlockSource, RowSource
from ooc_elm.hidden.rows import Rows
from ooc_elm.model import scoring
from ooc_elm.model.serving.columns import Columns, sorted_rows
from ooc_elm.model.state import State
from ooc_elm.objective.amounts import weights_of
from ooc_elm.passes.draws import Draw
from ooc_elm.passes.job import Job
from ooc_elm.runtime.progress import showing_progress

_SAMPLE_ROWS, _SAMPLE_VALUES, _CHANGED_ROWS = 50_000, 500_000, 500
_MOST_CURVES, _MOST_GROUPS, _LIFT_GROUPS = 6, 12, 10


@dataclass(eq=False)
class Curve:
    """Means for some groups of rows, of which the first `n_ordered` follow one another.

    `effects` has the mean prediction when all rows are given the group's values in the column.
    """

    name: str
    labels: list[str]
    n_ordered: int
    shares: np.ndarray
    actual: np.ndarray
    predicted: np.ndarray
    effects: np.ndarray | None = None


class Outcomes:
    """Sampled rows with one `quantity`: the first target for a unit of exposure, or a class."""

    def __init__(self, state: State, source: RowSource, job: Job) -> None:
        targets, counts = state.targets.including(source.info), state.tally.label_counts
        draw = Draw(source, 0, targets.n_outputs, hold_out=False)
        block = draw.sample(min(_SAMPLE_ROWS, _SAMPLE_VALUES // targets.n_outputs), _SAMPLE_VALUES)
        self._state, self._job, self._info = state, job.holding(4 * block.nbytes), source.info
        if targets.is_regression:
            amounts, exposure = targets.amounts, targets.amounts.exposure(block)[:, 0]
            self._output, weights = amounts.main_columns[0], weights_of(block) * exposure
            actual = amounts.learned(block)[:, 0] / np.where(exposure > 0, exposure, np.nan)
            self.quantity = "mean" + " for a unit of exposure" * amounts.has_exposure
        else:
            self._output = int(counts.argmin() if len(counts) == 2 else counts.argmax())
            column = targets.columns(state.targets.keys)[self._output]
            actual, weights = targets.encode(block).dense()[:, column], weights_of(block)
            self.quantity = f"share of class {state.targets.names[self._output]}"
        known = np.flatnonzero(~np.isnan(actual) & (weights > 0))
        self._block, self._actual, self._weights = block.take(known), actual[known], weights[known]
        self.n_rows = len(known)
        self._predicted = self._predictions(self._block) if len(known) else self._actual

    def lift(self) -> Curve:
        groups = _even_groups(self._predicted, self._weights, _LIFT_GROUPS)
        return self._curve("", groups, [str(n + 1) for n in range(len(groups))], len(groups))

    def curves(self, names: list[str]) -> list[Curve]:
        """For the first of these columns whose values can be put on an axis."""
        columns = Columns(self._state.indexing, self._state.tally.largest_index)
        numbers = {columns.name(n): n for n in np.unique(columns.of(self._block.indices)).tolist()}
        chosen = [numbers[name] for name in names if name in numbers]
        chosen = [number for number in chosen if columns.kind(number) not in ("text", "vector")]
        return [self._of_column(columns, number) for number in chosen[:_MOST_CURVES]]

    def _of_column(self, columns: Columns, number: int) -> Curve:
        block, weights = self._block, self._weights
        entries = np.flatnonzero(columns.of(block.indices) == number)
        amounts, marks = columns.keys(block, entries, columns.head(number))

        def shown(row: int) -> str:
            cell = columns.cell(number, Rows.of(block, row, row + 1))
            is_long = isinstance(cell, float) and columns.kind(number) == "number" and cell % 1
            text = f"{cell:.4g}" if is_long else columns.shown(number, cell) or "(missing)"
            return text[:10] if columns.kind(number) == "date" else text

        is_category = columns.kind(number) == "category"
        plain = np.flatnonzero((marks == 0) & (not is_category))
        groups = [plain[g] for g in _even_groups(amounts[plain], weights[plain], _MOST_GROUPS)]
        labels = [" to ".join(dict.fromkeys(map(shown, group[[0, -1]]))) for group in groups]
        n_ordered, others = len(groups), np.setdiff1d(np.arange(block.n_rows), plain)
        _, values = np.unique((marks + amounts / 2 * is_category)[others], return_inverse=True)
        for value in np.argsort(-np.bincount(values), kind="stable")[:_MOST_GROUPS]:
            groups.append(others[values == value])
            labels.append(shown(groups[-1][0]))
        curve = self._curve(columns.name(number), groups, labels, n_ordered)
        effects = [self._effect(columns, number, group) for group in groups]
        return replace(curve, effects=np.array(effects))

    def _effect(self, columns: Columns, number: int, donors: np.ndarray) -> float:
        own = self._typical_rows
        given = self._block.take(donors[np.linspace(0, len(donors) - 1, own.n_rows).astype(int)])
        both = Rows.concatenate([own, given])
        is_given, rows = np.divmod(
            np.repeat(np.arange(len(both)), np.diff(both.indptr)), own.n_rows
        )
        kept = (columns.of(both.indices) == number) == is_given
        mixed = sorted_rows(own.n_rows, rows[kept], both.indices[kept], both.values[kept])
        return float(self._predictions(replace(own, **vars(mixed))).mean())

    @cached_property
    def _typical_rows(self) -> Block:
        """Evenly spread over the predictions. A random few would shift a whole curve by chance."""
        order = np.argsort(self._predicted, kind="stable")
        running, steps = self._weights[order].cumsum(), np.arange(_CHANGED_ROWS) + 0.5
        chosen = order[running.searchsorted(steps / _CHANGED_ROWS * running[-1])]
        return self._block.take(np.random.default_rng(0).permutation(chosen))

    def _curve(self, name: str, groups: list[np.ndarray], labels: list[str], n: int) -> Curve:
        weights = self._weights
        totals = np.array([weights[group].sum() for group in groups])
        actual, predicted = (
            np.array([values[group] @ weights[group] for group in groups]) / totals
            for values in (self._actual, self._predicted)
        )
        return Curve(name, labels, n, totals / weights.sum(), actual, predicted)

    def _predictions(self, block: Block) -> np.ndarray:
        state, parts, is_regression = self._state, [], self._state.targets.is_regression

        def receive(scores: np.ndarray) -> None:
            if is_regression:
                parts.append(np.maximum(scores, state.floors)[:, self._output])
            else:
                parts.append(state.decision.probabilities(scores)[:, self._output])

        rows = BlockSource(block, "The plotted sample", self._info.labels, self._info.target_names)
        function = scoring.block_rates if is_regression else scoring.block_scores
        with showing_progress(None):
            scoring.stream_rows(state, rows, self._job, receive, function)
        return np.concatenate(parts)


def _even_groups(values: np.ndarray, weights: np.ndarray, most: int) -> list[np.ndarray]:
    """Rows by rising value, in groups of about equal weight. Equal values stay together."""
    order, (_, places) = np.argsort(values, kind="stable"), np.unique(values, return_inverse=True)
    sizes = np.bincount(places, weights)
    if len(sizes) > most:
        places = ((sizes.cumsum() - sizes / 2) / sizes.sum() * most).astype(int)[places]
    return np.split(order, np.flatnonzero(np.diff(places[order])) + 1) if len(values) else []
