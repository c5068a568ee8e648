"""The grid of C, and the downhill walk that searches it and other whole-number scales."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

# Losses within this share of the best are ties, which go to the simpler model.
TIE = 0.002


def walk(
    loss_at: Callable[[int], float],
    start: int,
    strides: tuple[int, ...],
    reach: int,
    tie: float = TIE,
) -> int:
    """Walk downhill over whole numbers within `reach` of `start`, in each stride in turn.

    Near-ties go to the smaller number. `loss_at` is called once for each number tried.
    """
    losses: dict[int, float] = {}

    def loss(position: int) -> float:
        if position not in losses:
            losses[position] = loss_at(position) if abs(position - start) <= reach else np.inf
        return losses[position]

    best = start
    while not np.isfinite(loss(best)) and best > start - reach:
        best -= strides[0]
    for stride in strides:
        for step in (stride, -stride):
            moved = False
            while loss(best + step) < loss(best) * (1 - tie):
                best, moved = best + step, True
            if moved:
                break
    least = min(losses.values())
    return min(position for position, value in losses.items() if value <= least * (1 + tie))


def penalty_at(position: int) -> float:
    """The grid of C: 1, 3, 10, 30 and so on, in both directions."""
    return float(f"{3 if position % 2 else 1}e{position // 2}")


def position_of(C: float) -> int:
    return round(2 * np.log10(np.clip(C, 1e-100, 1e100)))
