#!/usr/bin/env python3
"""Write generated, sparse LIBSVM text to standard output, at hundreds of MB a second.

The features are cut into as many ranges as a row has values, each wider than the last, and a row
takes one index from each. So a feature's frequency falls as 1 / index, as a word's does.
Each row has two hidden bits. Alternate ranges follow one or the other, with an index that is
usually odd when the bit is set. The label is their exclusive or, flipped in 2% of rows: a linear
model scores 50%, and no model above 98%. The seed changes the rows and not this rule.
"""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace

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


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("--rows", type=int, help="(default: the shape's)")
    parser.add_argument("--features", type=int, help="at most 1e8 (default: the shape's)")
    parser.add_argument("--values", type=int, help="in each row (default: the shape's)")
    parser.add_argument("--seed", type=int, default=0, help="use another for test rows (0)")
    args = parser.parse_args()
    given = {name: getattr(args, name) for name in ("rows", "features", "values")}
    shape = replace(SHAPES[args.shape], **{k: v for k, v in given.items() if v is not None})
    if shape.rows < 0 or not 0 < 2 * shape.values < shape.features <= 10**8:
        parser.error("give rows >= 0, and 0 < 2 * values < features <= 1e8")
    try:
        for lines in chunks(shape, args.seed):
            sys.stdout.buffer.write(lines.data)
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        # Keeps the interpreter's last flush from complaining too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)


if __name__ == "__main__":
    main()
