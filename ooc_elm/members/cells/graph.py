"""The cells in an ONNX graph. They are padded to one size, and each row gathers its own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ooc_elm.hidden.router import Router
from ooc_elm.members.cells.cell import Centres, Solution
from ooc_elm.runtime.graph import take

# Gives a cell's centres, its solution, and the columns of the scores that the solution is for.
CellReader = Callable[[int], tuple[Centres, Solution, np.ndarray]]


def traced_scores(
    exact: Any, router: Router, inhabited: np.ndarray, read: CellReader, n_outputs: int
) -> Any:
    """For the rows' points in the map. `inhabited` lists the cells that have a solution."""
    sizes = np.array([read(cell)[1].coefficients.shape for cell in inhabited]).max(axis=0)
    (n_terms, n_own), n_cells, dims = sizes.tolist(), len(inhabited), router.anchors.shape[1]
    exact.graph.expect(n_cells * n_terms * (4 * dims + 8 * n_own))
    all_centres = np.zeros((n_cells, n_terms - 1, dims), np.float32)
    weights, columns = np.zeros((n_cells, n_terms, n_own)), np.full((n_cells, n_own), -1)
    means, numbers = np.zeros((n_cells, n_own)), np.zeros((3, n_cells, 1))
    for at, cell in enumerate(inhabited):
        centres, solution, own = read(cell)
        all_centres[at, : len(centres)] = centres.points
        weights[at, : len(centres) + 1, : len(own)] = solution.coefficients
        columns[at, : len(own)], means[at, : len(own)] = own, solution.means
        numbers[:, at, 0] = centres.rate, centres.is_laplace, centres.reach

    cells = _answering(exact.astype(np.float32).astype(float), router, inhabited)
    points = (exact - take(router.anchors[inhabited], cells)).astype(np.float32)
    rate, is_laplace, reach = (take(table, cells) for table in numbers)
    gaps = points[:, None] - take(all_centres, cells)
    distances = rate * np.sqrt((gaps * gaps).sum(axis=2))
    codes = np.exp(-np.where(is_laplace > 0, distances, distances * distances))
    own_weights, mean = take(weights, cells), take(means, cells)
    scores = own_weights[:, 0] + (codes[:, None] @ own_weights[:, 1:])[:, 0]
    trust = (2 - np.sqrt((points * points).sum(axis=1, keepdims=True)) / (2 * reach)).clip(0, 1)
    return (mean + trust * (scores - mean)).added_at(take(columns, cells), n_outputs)


def _answering(points: Any, router: Router, inhabited: np.ndarray) -> Any:
    """The place among the `inhabited` of the cell that answers for each point."""

    def nearness(anchors: np.ndarray) -> Any:
        return points @ anchors.T - np.square(anchors, dtype=float).sum(axis=1) / 2

    regions = np.repeat(np.arange(len(router.regions)), np.diff(router.starts))
    is_near = nearness(router.regions).argmax(axis=1)[:, None] == regions
    to_anchors = nearness(router.anchors)
    places = np.full(router.n_cells, -1)
    places[inhabited] = np.arange(len(inhabited))
    own = take(places, np.where(is_near, to_anchors, -np.inf).argmax(axis=1))
    return np.where(own < 0, to_anchors[:, inhabited].argmax(axis=1), own)
