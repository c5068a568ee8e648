"""SVD-H-ELM: the nodes are the top right singular vectors of the whole [X, 1].

They are found by subspace iteration over the blocks.
"""

from __future__ import annotations

import logging

import numpy as np

from ooc_elm.data.source import SourceInfo
from ooc_elm.errors import BudgetError, DataError
from ooc_elm.head import cholesky
from ooc_elm.head.accumulate import add_products
from ooc_elm.hidden.calibration import Directions
from ooc_elm.hidden.projections import Weights, dense_limit
from ooc_elm.hidden.rows import FeatureTable
from ooc_elm.hidden.scaling import Scaler
from ooc_elm.hidden.subsets import with_fixed_signs
from ooc_elm.members.nodes.methods.method import NO_HASHES, Materials, Method, NodeSettings
from ooc_elm.passes.draws import Draw
from ooc_elm.passes.gram import overflow_error
from ooc_elm.passes.job import Job
from ooc_elm.passes.planner import Footprint, plan_pass
from ooc_elm.passes.products import NormalTask, normal_footprint, normal_product, used_features
from ooc_elm.passes.sizing import Sizing
from ooc_elm.runtime.blas import gemm
from ooc_elm.runtime.team import Team

logger = logging.getLogger("ooc_elm")

PASSES = 6
_MOST_AUTO_NODES = 1000
# Up to this many features, one pass gives the exact answer.
_EXACT_FEATURES = 1024
_RANK_CUTOFF = 1e-13  # of the largest squared singular value


class WholeSvd(Method):
    name = "svd"
    has_prefixes = False

    def directions(self, settings: NodeSettings, count: int, materials: Materials) -> Directions:
        draw, first = materials.draw, materials.first_node
        features, vectors = singular_vectors(
            draw, materials.scaling, first, first + count, materials.job
        )
        biases = vectors[-1].copy()
        is_narrow = len(features) <= dense_limit(draw.info.nnz / draw.info.n_rows)
        weights = Weights(features, vectors[:-1], len(features) if is_narrow else 0)
        return Directions(*materials.compile(weights), biases, 1 - biases**2, NO_HASHES)

    def most_nodes(self, n_rows: int) -> int:
        return min(super().most_nodes(n_rows), _MOST_AUTO_NODES)

    def rows_a_node(self, settings: NodeSettings) -> float:
        return 2

    def pass_bytes(self, settings: NodeSettings, sizing: Sizing) -> int:
        size = sizing.census.distinct(sizing.info, sizing.info.nnz) + 1
        footprint = _footprint(sizing.info, size, _basis_width(size, settings.hidden))
        budget = sizing.holding(sizing.sample_bytes()).budget
        return plan_pass(sizing.info, footprint, budget, sizing.shareable).planned_bytes


def subspace_width(n_hidden: int) -> int:
    return n_hidden + max(16, n_hidden // 10)


def _basis_width(size: int, n_hidden: int) -> int:
    width = subspace_width(n_hidden)
    return size if size <= max(width, _EXACT_FEATURES) else width


def _footprint(info: SourceInfo, size: int, width: int) -> Footprint:
    return normal_footprint(info, size, width, 8 * size * width + 40 * width**2)


def singular_vectors(
    draw: Draw, scaling: Scaler, first: int, last: int, job: Job
) -> tuple[np.ndarray, np.ndarray]:
    """The features, and vectors first..last as columns whose last entry is the bias."""
    source, width = draw.source, subspace_width(last)
    try:
        features = used_features(source, job.budget.free_bytes // (24 * width), job, 0)
        size = len(features) + 1
        width = _basis_width(size, last)
        plan = job.plan(
            source, _footprint(draw.info, size, width), f"With {size - 1:,} features it"
        )
    except BudgetError as error:
        raise BudgetError(
            f"--method svd holds three matrices of features x {width} numbers, which do not fit: "
            f"{str(error).rstrip('.')}. Lower --hidden, or use --method fsvd, which holds none."
        ) from error
    table, exact = FeatureTable(features), width == size
    basis = np.eye(size) if exact else draw.rng(3).standard_normal((size, width))
    with Team(plan.threads) as team:
        for remaining in reversed(range(1 if exact else PASSES)):
            image = normal_product(source, NormalTask(scaling, table, basis), plan, job, "SVD pass")
            small = _product(basis.T, image, team)
            if not np.isfinite(small).all():
                raise overflow_error(draw.info.name)
            squares, rotation = np.linalg.eigh(small)
            kept = np.flatnonzero(squares > _RANK_CUTOFF * squares[-1])[::-1]
            if remaining:
                # Rotating first leaves nearly orthogonal columns, which Cholesky can finish.
                del basis
                basis = _orthonormal(_product(image, rotation[:, kept] / squares[kept], team), team)
            del image
        if len(kept) <= first:
            raise DataError(
                f"{draw.info.name} has only {len(kept)} singular vectors to make nodes of."
            )
        if len(kept) < last:
            logger.info(
                "%s has only %d singular vectors, so that many nodes are used.",
                draw.info.name,
                len(kept),
            )
        return features, with_fixed_signs(
            _product(basis, rotation[:, kept[first:last]].copy(), team)
        )


def _product(a: np.ndarray, b: np.ndarray, team: Team) -> np.ndarray:
    out = np.empty((len(a), b.shape[1]))
    shares = team.split(0, len(a))
    pieces = [slice(i, min(i + 2048, s.stop)) for s in shares for i in range(s.start, s.stop, 2048)]
    team.map(lambda rows: gemm(a[rows], b, out[rows]), pieces)
    return out


def _orthonormal(columns: np.ndarray, team: Team) -> np.ndarray:
    width = columns.shape[1]
    gram = np.zeros((width, width))
    team.map(lambda part: add_products(columns, gram, part), team.split_triangle(0, width))
    gram[np.diag_indices(width)] *= 1 + 1e-12
    if not cholesky.factorise(gram.T, team):
        raise DataError("The rows' singular vectors cannot be separated. Use --scale maxabs.")
    for start in range(0, len(columns), 4096):
        cholesky.solve(gram.T, columns[start : start + 4096].T, team)
    return columns
