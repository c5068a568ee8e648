"""Shapley values: each column's part in the step from the background's scores to a row's.

A walk starts at one background row, takes the row's columns in some order, and credits each with
the change of score. Every walk ends at the row, so the parts add up however few walks there are.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from math import comb
from typing import Any

import numpy as np

from ooc_elm.data.block import Block, pointers_from
from ooc_elm.data.source import RowSource
from ooc_elm.errors import OptionError
from ooc_elm.hidden.rows import Csr, Rows
from ooc_elm.model import scoring
from ooc_elm.model.answers import Answer
from ooc_elm.model.output import open_predictions
from ooc_elm.model.serving.columns import Columns, as_block
from ooc_elm.model.state import State
from ooc_elm.passes.job import Job
from ooc_elm.passes.planner import Footprint
from ooc_elm.runtime.team import Team

# With so few columns, every subset of them is scored.
_EXACT_COLUMNS = 6
# Each order is walked forwards and backwards, which is exact for interactions of two columns.
_LEAST_ORDERS = 4
_SCORED_ROWS, _SCORED_VALUES = 2048, 1 << 18
# What a value of the mixed rows takes until it is scored, and a reason until it is written.
_VALUE_BYTES, _REASON_BYTES = 64, 512

# A row's columns that differ from the background, their contributions, and the base.
Parts = tuple[np.ndarray, np.ndarray, float]


@dataclass(eq=False)
class Explainer:
    """`output` is the column of the scores to explain, or None for each row's highest."""

    columns: Columns
    background: Rows
    output: int | None

    @classmethod
    def of(cls, state: State, output: Any = None) -> Explainer:
        columns, targets = Columns(state.indexing, state.tally.largest_index), state.targets
        chosen = None
        if output is not None:
            amounts = targets.amounts
            known = list(amounts.names or amounts.loss.quantiles) or targets.classes.tolist()
            if output not in known:
                choices = ", ".join(map(repr, known[:12])) or "nothing, since there is one score"
                raise OptionError(f"There is no output {output!r} to explain. Give {choices}.")
            chosen = known.index(output)
        elif targets.is_regression:
            chosen = targets.amounts.main_columns[0]
        elif targets.task == "classification" and targets.n_scores == 2:
            chosen = 1
        return cls(columns, state.background or columns.typical_row(), chosen)

    def parts(self, state: State, block: Block, team: Team) -> list[Parts]:
        function = scoring.block_rates if state.targets.is_regression else scoring.block_scores
        starts = function(state, as_block(self.background), team)
        outputs = np.full(block.n_rows, self.output)
        if self.output is None:
            outputs = function(state, block, team).argmax(axis=1)

        def explained(row: int) -> Parts:
            def score(rows: Csr) -> np.ndarray:
                return function(state, as_block(rows), Team())[:, outputs[row]].copy()

            own = starts[:, outputs[row]]
            return *self._shapley(Rows.of(block, row, row + 1), own, score), float(own.mean())

        return team.map(explained, range(block.n_rows))

    def _shapley(
        self, row: Rows, starts: np.ndarray, score: Callable[[Csr], np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        both = Rows.concatenate([self.background, row])
        features, places = np.unique(both.indices, return_inverse=True)
        dense = np.zeros((len(both), len(features)))
        dense[np.repeat(np.arange(len(both)), np.diff(both.indptr)), places] = both.values
        players, owners = np.unique(self.columns.of(features), return_inverse=True)
        n_players, n_starts = len(players), len(starts)
        differs = np.zeros((n_starts, n_players), bool)
        np.logical_or.at(differs.T, owners, (dense[:-1] != dense[-1]).T)

        def scores_of(origins: np.ndarray, taken: Callable[[slice], np.ndarray]) -> np.ndarray:
            """Of background rows that have `taken` some columns from the row."""
            found, step = (
                [np.zeros(0)],
                min(_SCORED_ROWS, _SCORED_VALUES // (len(features) + 1) + 1),
            )
            for part in (slice(at, at + step) for at in range(0, len(origins), step)):
                mixed = np.where(taken(part)[:, owners], dense[-1], dense[origins[part]])
                rows, at = np.nonzero(mixed)
                pointers = pointers_from(np.bincount(rows, minlength=len(mixed)))
                found.append(score(Rows(pointers, features[at], mixed[rows, at])))
            return np.concatenate(found)

        if n_players <= _EXACT_COLUMNS:
            subsets = (np.arange(2**n_players)[:, None] >> np.arange(n_players) & 1).astype(bool)
            origins, which = np.divmod(np.arange(n_starts * len(subsets)), len(subsets))
            worth = scores_of(origins, lambda part: subsets[which[part]]).reshape(n_starts, -1)
            shares = [1 / (n_players * comb(n_players - 1, size)) for size in range(n_players)]
            others = subsets.sum(axis=1, keepdims=True) - subsets
            return players, worth.mean(axis=0) @ (np.array(shares)[others] * (2 * subsets - 1))
        n_orders = max(n_starts, _LEAST_ORDERS)
        orders = np.random.default_rng(0).random((n_orders, n_players)).argsort(axis=1)
        orders, origins = np.r_[orders, orders[:, ::-1]], np.arange(2 * n_orders) % n_starts
        ranks = orders.argsort(axis=1)
        walks, turns = np.nonzero(np.take_along_axis(differs[origins], orders, axis=1))
        after = scores_of(origins[walks], lambda part: ranks[walks[part]] <= turns[part, None])
        is_first = np.diff(walks, prepend=-1) > 0
        changes = after - np.where(is_first, starts[origins[walks]], np.roll(after, 1))
        return players, np.bincount(orders[walks, turns], changes, n_players) / len(orders)

    def stream(
        self, state: State, source: RowSource, job: Job, receive: Any, function: Any, width: int
    ) -> None:
        """As `stream_rows`, with room for the mixed rows."""
        n_starts, longest = len(self.background), source.info.longest_row
        n_values = longest + len(self.background.values)
        n_scored = 2 * max(n_starts, _LEAST_ORDERS) * min(self.columns.count, n_values)

        def adapted(usual: Footprint) -> Footprint:
            scored = _SCORED_ROWS * (usual.tile_row + usual.slice_row)
            mixed = _VALUE_BYTES * (_SCORED_VALUES + n_scored) + 16 * n_starts * n_values
            thread = usual.thread + scored + mixed
            return replace(usual, thread=thread, tile_rows=0, flops=usual.flops * n_scored)

        scoring.stream_rows(state, source, job, receive, function, width, adapted)


def contributions(explainer: Explainer, state: State, source: RowSource, job: Job) -> np.ndarray:
    """What features that the model never saw contribute is counted in the base."""
    count = explainer.columns.count
    out = np.zeros((source.info.n_rows, count + 1))
    rows: Iterator[np.ndarray] = iter(out)

    def receive(parts: list[Parts]) -> None:
        for (players, amounts, base), row in zip(parts, rows, strict=False):
            np.add.at(row, np.where((players < 0) | (players > count), count, players), amounts)
            row[-1] += base

    n_players = min(count, source.info.longest_row + len(explainer.background.values))
    explainer.stream(state, source, job, receive, explainer.parts, 2 * n_players + 64)
    return out


def write_reasons(
    answer: Answer, n_reasons: Any, data: Any, output: Any, ids: Any, **run: Any
) -> None:
    """Write the answer with each row's largest contributions, whichever their sign."""
    if not isinstance(n_reasons, int | np.integer) or n_reasons < 1:
        raise OptionError(f"--reasons is {n_reasons!r}. Give a whole number from 1 up.")
    explainer = Explainer.of(answer.state)
    n_reasons = min(n_reasons, explainer.columns.count)
    words = ("reason", "value", "contribution")
    names = [f"{word}_{rank + 1}" for rank in range(n_reasons) for word in words]
    function = partial(_answers_and_reasons, explainer, answer.function, n_reasons)
    with open_predictions(answer, data, output, ids, names, **run) as (source, job, write):
        width = answer.width + n_reasons * _REASON_BYTES // 8
        explainer.stream(answer.state, source, job, lambda found: write(*found), function, width)


def _answers_and_reasons(
    explainer: Explainer, answers: Any, n_reasons: int, state: State, block: Block, team: Team
) -> list[Any]:
    columns, n_rows = explainer.columns, block.n_rows
    reasons: list[Any] = [
        ([""] * n_rows, [""] * n_rows, np.zeros(n_rows)) for _ in range(n_reasons)
    ]
    for start in range(0, n_rows, 64):
        parts = explainer.parts(state, block.slice(start, start + 64), team)
        for at, (players, amounts, _) in enumerate(parts, start):
            row, order = Rows.of(block, at, at + 1), np.argsort(-abs(amounts), kind="stable")
            for (names, values, sizes), place in zip(reasons, order, strict=False):
                number = int(players[place])
                names[at], sizes[at] = columns.name(number), amounts[place]
                values[at] = columns.shown(number, columns.cell(number, row))
    return [answers(state, block, team), *(cells for reason in reasons for cells in reason)]
