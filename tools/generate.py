#!/usr/bin/env python3
"""Generate rows for tests at scale. The seed changes the rows, and not the rule behind them.

These kinds are written straight to the store that -o names:

local    Six numbers, of which three place the row in a landscape with detail at every scale.
         The class is whether the noisy height is above 0; with --regression, the height is the
         target. More rows keep showing more of the detail, up to 50 million and beyond.
ratings  One-hot ids of a user and an item, and a rating from 1 to 5.
ids      The same with a million users and a million items, and an amount with noise of 0.5.
products The ids again, where the product of the two ids' effects adds to their sum.
clicks   One-hot ids of a user, an advert, a site, a device and an hour; 0.2% of rows are clicks.

The shapes large, kdd2010 and webspam are sparse LIBSVM text, written to standard output at hundreds
of MB a second. Their features are cut into as many ranges as a row has values, each wider than the
last, and a row takes one index from each. So a feature's frequency falls as 1 / index, as a word's
does. Each row has two hidden bits. Alternate ranges follow one or the other, with an index that is
usually odd when the bit is set. The label is their exclusive or, flipped in 2% of rows: a linear
model scores 50%, and no model above 98%.
"""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

_LABEL_NOISE = 0.02
_CHUNK_VALUES = 1 << 16
# _DIGITS[w][n] is the last w digits of n, as one item that NumPy can copy whole.
_FOUR_DIGITS = (np.arange(10_000)[:, None] // [1000, 100, 10, 1] % 10 + ord("0")).astype(np.uint8)
_DIGITS = {w: _FOUR_DIGITS[:, -w:].copy().view(f"V{w}").ravel() for w in (1, 2, 3, 4)}


@dataclass(frozen=True)
class Shape:
    rows: int
    features: int
    values: int


SHAPES = {
    "large": Shape(16_500_000, 100_000, 200),
    "kdd2010": Shape(19_000_000, 30_000_000, 30),
    "webspam": Shape(30_000, 16_600_000, 3700),
}


def range_edges(shape: Shape) -> np.ndarray:
    """Even edges in geometric steps. The indices of one range have equally many digits."""
    edges = [2]
    for remaining in range(shape.values, 0, -1):
        low = edges[-1]
        high = 2 * round(low * (shape.features / low) ** (1 / remaining) / 2)
        edges.append(min(max(high, low + 2), 10 ** len(str(low))))
    return np.array(edges, np.uint32)


def _column_view(lines: np.ndarray, offset: int, count: int, step: int, size: int) -> np.ndarray:
    """In every line, `count` items of `size` bytes that lie `step` bytes apart."""
    return np.ndarray((len(lines), count), f"V{size}", lines, offset, (lines.shape[1], step))


def _write_tokens(lines: np.ndarray, offset: int, indices: np.ndarray, digits: int) -> None:
    count, step = indices.shape[1], digits + 3
    if digits > 4:
        high = indices // 10_000
        _column_view(lines, offset, count, step, digits - 4)[...] = _DIGITS[digits - 4].take(high)
        indices, offset, digits = indices - high * 10_000, offset + digits - 4, 4
    _column_view(lines, offset, count, step, digits)[...] = _DIGITS[digits].take(indices)


def chunks(shape: Shape, seed: int) -> Iterator[np.ndarray]:
    """Lines as rows of bytes. All have one layout, so one buffer is filled again and again."""
    rng, edges = np.random.default_rng(seed), range_edges(shape)
    lows, pairs = edges[:-1], (np.diff(edges) // 2).astype(np.uint64)
    widths = np.array([len(str(low)) for low in lows])
    template = "0" + "".join(f" {low}:1" for low in lows) + "\n"
    starts = 2 + np.cumsum(widths + 3) - (widths + 3)
    height = max(1, _CHUNK_VALUES // shape.values)
    buffer = np.tile(np.frombuffer(template.encode(), np.uint8), (height, 1))
    groups = [(int(w), *np.searchsorted(widths, [w, w + 1])) for w in np.unique(widths)]
    for done in range(0, shape.rows, height):
        lines = buffer[: shape.rows - done]
        bits = rng.integers(0, 2, (len(lines), 2), np.uint8)
        flipped = rng.random(len(lines)) < _LABEL_NOISE
        lines[:, 0] = ord("0") + (bits[:, 0] ^ bits[:, 1] ^ flipped)
        # One draw a value: its high half picks the index, and its lowest byte the rest.
        draws = rng.bit_generator.random_raw((len(lines), shape.values))
        spare = draws.astype(np.uint8)
        odd = np.tile(bits, (shape.values + 1) // 2)[:, : shape.values] ^ (spare < 16)
        indices = ((draws >> 32) * pairs >> 32).astype(np.uint32) * 2 + lows + odd
        values = ord("2") + (spare & 1)
        for digits, first, stop in groups:
            start, step = int(starts[first]), digits + 3
            _write_tokens(lines, start, indices[:, first:stop], digits)
            lines[:, start + digits + 1 :: step][:, : stop - first] = values[:, first:stop]
        yield lines


Batch = tuple[Any, np.ndarray]
Draw = Callable[[np.random.Generator, int], Batch]
_RULE_SEED = 20_000_003
_BATCH_ROWS = 1 << 17
_GRID_POINTS = 192
_HEIGHT_NOISE = 0.1
# The columns have unlike units, as a real table's do. The landscape uses every other one.
_COLUMN_WIDTHS = np.array([1, 5, 100, 0.2, 10, 1000], np.float32)
_CLICK_SHARE = 0.002


def landscape(rule: np.random.Generator) -> np.ndarray:
    """Heights on a cubic grid, of variance 1. Each halving of scale keeps 60% of the variance."""
    from scipy import fft

    shape = (_GRID_POINTS,) * 3
    along = fft.fftfreq(_GRID_POINTS, 1 / _GRID_POINTS).astype(np.float32) ** 2
    squared = along[:, None, None] + along[:, None] + along[: _GRID_POINTS // 2 + 1]
    # A band of frequencies twice as high holds eight times as many waves.
    amplitudes = np.maximum(squared, 1) ** np.float32((np.log2(0.6) - 3) / 4) * (squared > 0)
    heights = fft.irfftn(fft.rfftn(rule.standard_normal(shape, np.float32)) * amplitudes, shape)
    return heights / heights.std()


def local_rows(rule: np.random.Generator, regression: bool) -> Draw:
    from scipy.ndimage import map_coordinates

    heights = landscape(rule)

    def draw(rng: np.random.Generator, n_rows: int) -> Batch:
        X = rng.random((n_rows, len(_COLUMN_WIDTHS)), np.float32)
        y = map_coordinates(heights, X[:, ::2].T * (_GRID_POINTS - 1), order=1)
        y += _HEIGHT_NOISE * rng.standard_normal(n_rows, np.float32)
        return X * _COLUMN_WIDTHS, y if regression else (y > 0).astype(np.int64)

    return draw


class Fields:
    """Columns of ids. Each id has an effect of its own, and a taste that others' ids may share."""

    def __init__(self, rule: np.random.Generator, sizes: list[int], effects: list[float]) -> None:
        self._sizes = np.array(sizes)
        self._starts, self._n_ids = self._sizes.cumsum() - self._sizes, sum(sizes)
        self.effects = rule.standard_normal(self._n_ids) * np.repeat(effects, sizes)
        self._tastes = rule.standard_normal((self._n_ids, 4)) / 2

    def draw(self, rng: np.random.Generator, n_rows: int) -> Batch:
        """One-hot rows, in which low ids are the popular ones, and each row's signal."""
        from scipy.sparse import csr_array

        n_fields = len(self._sizes)
        ids = (self._sizes * rng.random((n_rows, n_fields)) ** 3).astype(np.int64) + self._starts
        match = np.einsum("ij,ij->i", self._tastes[ids[:, 0]], self._tastes[ids[:, 1]])
        parts = np.ones(ids.size, np.float32), ids.ravel(), np.arange(n_rows + 1) * n_fields
        return csr_array(parts, (n_rows, self._n_ids)), self.effects[ids].sum(axis=1) + match / 2


def rating_rows(rule: np.random.Generator, regression: bool) -> Draw:
    """Whole ratings, which serve as classes too; with `regression`, in steps of a half."""
    fields, step = Fields(rule, [20_000, 5000], [0.45, 0.55]), 0.5 if regression else 1

    def draw(rng: np.random.Generator, n_rows: int) -> Batch:
        X, signal = fields.draw(rng, n_rows)
        liking = 3.5 + signal + 0.7 * rng.standard_normal(n_rows)
        return X, (np.round(liking / step) * step).clip(1, 5)

    return draw


def id_rows(rule: np.random.Generator, regression: bool, multiplies: bool = False) -> Draw:
    fields = Fields(rule, [1_000_000] * 2, [0.7, 0.7])

    def draw(rng: np.random.Generator, n_rows: int) -> Batch:
        X, signal = fields.draw(rng, n_rows)
        product = fields.effects[X.indices].reshape(n_rows, 2).prod(axis=1)
        return X, signal + multiplies * product + 0.5 * rng.standard_normal(n_rows)

    return draw


def click_rows(rule: np.random.Generator, regression: bool) -> Draw:
    from scipy.optimize import brentq
    from scipy.special import expit

    fields = Fields(rule, [100_000, 2000, 1000, 50, 24], [0.5, 1.5, 1.3, 0.6, 0.3])
    _, signals = fields.draw(rule, 500_000)
    intercept = brentq(lambda shift: expit(signals + shift).mean() - _CLICK_SHARE, -30, 0)

    def draw(rng: np.random.Generator, n_rows: int) -> Batch:
        X, signal = fields.draw(rng, n_rows)
        return X, (rng.random(n_rows) < expit(signal + intercept)).astype(np.int64)

    return draw


KINDS: dict[str, Callable[..., Draw]] = {
    "local": local_rows,
    "ratings": rating_rows,
    "ids": id_rows,
    "clicks": click_rows,
}
KINDS["products"] = partial(id_rows, multiplies=True)


def batches(kind: str, n_rows: int, seed: int, regression: bool = False) -> Iterator[Batch]:
    draw = KINDS[kind](np.random.default_rng(_RULE_SEED), regression)
    rng = np.random.default_rng(seed)
    return (draw(rng, min(_BATCH_ROWS, n_rows - done)) for done in range(0, n_rows, _BATCH_ROWS))


def write_text(shape: Shape, seed: int) -> None:
    try:
        for lines in chunks(shape, seed):
            sys.stdout.buffer.write(lines.data)
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        # Keeps the interpreter's last flush from complaining too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)


def write_store(args: argparse.Namespace) -> None:
    import ooc_elm

    rows = batches(args.kind, args.rows or 1_000_000, args.seed, args.regression)
    try:
        ooc_elm.write_dataset(rows, args.output).close()
    except ooc_elm.OocElmError as error:
        sys.exit(f"error: {error}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("kind", choices=[*KINDS, *SHAPES])
    add("-o", "--output", help="the store to write, for local, ratings and clicks")
    add("--rows", type=int, help="(default: the shape's, or a million)")
    add("--regression", action="store_true", help="real targets, for local and ratings")
    add("--features", type=int, help="of a shape; at most 1e8 (default: its own)")
    add("--values", type=int, help="in each row of a shape (default: its own)")
    add("--seed", type=int, default=0, help="use another for test rows (0)")
    args = parser.parse_args()
    given = {k: v for k in ("rows", "features", "values") if (v := getattr(args, k)) is not None}
    if min([args.seed + 1, *given.values()]) < 1:
        parser.error("give sizes of 1 or more, and a seed of 0 or more")
    if args.regression and args.kind not in ("local", "ratings"):
        parser.error("--regression is for local and ratings")
    if args.kind in KINDS:
        if not args.output or given.keys() - {"rows"}:
            parser.error(f"{args.kind} needs -o STORE, and takes neither --features nor --values")
        return write_store(args)
    if args.output:
        parser.error(f"{args.kind} is text: pipe it into `ooc-elm convert - -o STORE`")
    shape = replace(SHAPES[args.kind], **given)
    if not 2 * shape.values < shape.features <= 10**8:
        parser.error("give 2 * values < features <= 1e8")
    write_text(shape, args.seed)


if __name__ == "__main__":
    main()
