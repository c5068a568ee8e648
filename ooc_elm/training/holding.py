"""The first rows of a stream, and whether they can stand for the rest of it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ooc_elm.data.block import Block

# A stream whose start is not typical is held for so many times as long, within these bounds.
_LONGER, _LEAST_ROWS, _MOST_BYTES, _BUDGET_SHARE = 20, 10_000, 32 << 20, 1 / 16
# Meanwhile its layer is made again whenever the rows have grown by a tenth.
_STAGE_DIVISOR = 10
# With fewer rows, an ordinary stream looks ordered too often.
_JUDGED_ROWS = 10
# So many rows of a class fix its share to about 15%.
_ROWS_FOR_A_SHARE = 50
# A column follows the order of the rows from this correlation, and so many standard errors.
_CORRELATION, _STANDARD_ERRORS = 0.7, 5


def what_is_untypical(rows: Block, task: str, is_balanced: bool) -> str | None:
    """Why later rows will probably differ from these, if they will."""
    if rows.n_rows < _JUDGED_ROWS:
        return None
    positions = np.repeat(np.arange(rows.n_rows), np.diff(rows.indptr))
    if task == "classification":
        counts = np.unique(rows.label_keys, return_counts=True)[1]
        if len(counts) == 1:
            return "they are all of one class"
        n_changes = np.count_nonzero(np.diff(rows.label_keys))
        expected = rows.n_rows - counts @ counts / rows.n_rows
        if n_changes < min(expected / 2, expected - 3 * expected**0.5):
            return "they are sorted by class"
        if is_balanced and counts.min() < _ROWS_FOR_A_SHARE:
            return "they have too few rows of some class to balance it"
    elif task == "regression" and len(rows.label_keys):
        column, targets = np.zeros(rows.n_rows, int), rows.label_keys.view(np.float64)
        if _follows_order(np.arange(rows.n_rows), column, targets, rows.n_rows):
            return "their targets rise or fall from row to row"
    if _follows_order(positions, rows.indices, rows.values, rows.n_rows):
        return "a column rises or falls from row to row, as a timestamp does"
    return None


def longer_hold(n_rows: int, budget_bytes: int) -> tuple[int, int]:
    """The most rows and the most values to hold, of a stream whose first `n_rows` are untypical."""
    return max(_LONGER * n_rows, _LEAST_ROWS), int(
        min(_MOST_BYTES, _BUDGET_SHARE * budget_bytes)
    ) // 12


def last_stage(n_first: int, n_held: int) -> int:
    """The rows from which the layer is made, while `n_held` are held."""
    stage = n_first
    while (following := stage + 1 + stage // _STAGE_DIVISOR) <= n_held:
        stage = following
    return stage


def n_rows_in(blocks: list[Block]) -> int:
    return sum(block.n_rows for block in blocks)


def n_values_in(blocks: list[Block]) -> int:
    return sum(block.nnz for block in blocks)


def joined(blocks: list[Block]) -> Block:
    block = Block.concatenate(blocks)
    return replace(block, labels=block.count_labels())


def first_rows(blocks: Iterable[Block], most_values: int) -> list[Block]:
    """The rows up to the one that reaches `most_values`, however they are cut into blocks."""
    taken = []
    for block in blocks:
        taken.append(block.slice(0, int(block.indptr.searchsorted(most_values))))
        if (most_values := most_values - taken[-1].nnz) <= 0:
            break
    return taken


def stacked(blocks: list[Block], more: list[Block]) -> list[Block]:
    """The rows of both in a few blocks, so that each row is copied only a few times."""
    blocks = list(blocks)
    for block in more:
        while blocks and blocks[-1].n_rows <= 2 * block.n_rows:
            block = joined([blocks.pop(), block])
        blocks.append(block)
    return blocks


def _follows_order(
    positions: np.ndarray, columns: np.ndarray, values: np.ndarray, n_rows: int
) -> bool:
    """Whether any column of a sparse matrix is strongly correlated with the row number."""
    _, slots, counts = np.unique(columns, return_inverse=True, return_counts=True)
    order, values = positions - (n_rows - 1) / 2, values.astype(np.float64)
    with np.errstate(all="ignore"):
        means = np.bincount(slots, values) / n_rows
        squares = np.bincount(slots, (values - means[slots]) ** 2) + (n_rows - counts) * means**2
        products = np.bincount(slots, order * values)
        correlations = np.abs(products) / np.sqrt(squares * (n_rows**3 - n_rows) / 12)
    varies = squares > 1e-24 * n_rows * means**2
    return bool((varies & (correlations > max(_CORRELATION, _STANDARD_ERRORS / n_rows**0.5))).any())
