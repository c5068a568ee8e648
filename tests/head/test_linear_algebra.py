import subprocess
import sys
from itertools import product

import numpy as np
import pytest
from scipy.sparse import csr_array
from support import assert_close

from ooc_elm.head import accumulate, cholesky
from ooc_elm.head.sums import SparseTargets, Sums
from ooc_elm.hidden import _sparse
from ooc_elm.runtime.blas import gemm, syrk
from ooc_elm.runtime.team import Team

LAYOUTS = ("C", "F", "C view", "F view")


def laid_out(values, layout):
    margin = 3 * ("view" in layout)
    whole = np.full(np.add(values.shape, margin), np.nan, values.dtype, order=layout[0])
    whole[margin:, margin:] = values
    return whole[margin:, margin:]


def random(*shape, dtype=np.float64):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def definite(size):
    rows = random(size + 5, size)
    return rows.T @ rows + np.eye(size)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_gemm_works_in_place_on_every_layout(dtype):
    for m, k, n in product([0, 1, 5], [0, 1, 4], [1, 3]):
        a, b, c = (random(*shape, dtype=dtype) for shape in [(m, k), (k, n), (m, n)])
        for *layouts, keep in product(LAYOUTS, LAYOUTS, LAYOUTS, [0, 1]):
            left, right, out = map(laid_out, (a, b, c), layouts)
            gemm(left, right, out, -2, keep)
            assert np.allclose(out, -2 * a @ b + keep * c, atol=1e-5), (m, k, n, layouts)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_syrk_touches_only_the_upper_triangle(dtype):
    for k, n, *layouts in product([0, 1, 7], [1, 4], LAYOUTS, LAYOUTS):
        a, c = random(k, n, dtype=dtype), random(n, n, dtype=dtype)
        rows, out = map(laid_out, (a, c), layouts)
        syrk(rows, out, 0.5)
        assert_close(out, c + np.triu(0.5 * a.T @ a), 1e-5)


def test_blas_loads_without_scipy_linalg_and_leaves_it_importable():
    script = """
import sys
import ooc_elm.training.train
assert "scipy.linalg" not in sys.modules
import scipy.linalg.cython_blas, scipy.linalg.cython_lapack
assert "dgemm" in scipy.linalg.cython_blas.__pyx_capi__
assert "dpotrf" in scipy.linalg.cython_lapack.__pyx_capi__
assert scipy.linalg.cholesky([[4.0]]) == 2
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("kernel", [accumulate.integer_kernel(), None], ids=["best", "SYRK"])
def test_copies_of_8_bit_rows_are_summed_exactly(kernel, monkeypatch):
    monkeypatch.setattr(accumulate, "integer_kernel", lambda: kernel)
    rng = np.random.default_rng(0)
    codes = rng.choice(np.array([-127, 3, 127], np.int8), (5000, 7))
    weights = rng.choice([0.0, 1, 2, 10, 999], 5000, p=[0.05, 0.3, 0.04, 0.605, 0.005])
    sums = Sums(7, 1)
    with Team(2) as team:
        accumulator = accumulate.Accumulator(sums, team)
        for rows in (slice(3000), slice(3000, None)):
            n = len(weights[rows])
            ones = np.arange(n + 1), np.zeros(n, np.int64), np.ones(n)
            accumulator.add(codes[rows], SparseTargets(*ones, weights[rows], n_outputs=1))
        accumulator.finish()
    expected = codes.T.astype(np.int64) * weights.astype(np.int64) @ codes
    assert np.array_equal(np.triu(sums.gram[1:, 1:]), np.triu(expected))


def test_what_blas_cannot_take_is_refused():
    with pytest.raises(ValueError, match="contiguous"):
        gemm(random(4, 4)[::2, ::2], random(2, 2), random(2, 2))
    with pytest.raises(ValueError, match="shapes"):
        gemm(random(2, 3), random(2, 2), random(2, 2))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("size", "threads"), [(1, 1), (7, 1), (257, 2), (530, 3)])
def test_cholesky_and_its_solves(size, threads, layout):
    matrix = definite(size)
    lower = laid_out(matrix, layout)
    with Team(threads) as team:
        assert cholesky.factorise(lower, team)
        assert_close(lower, np.linalg.cholesky(matrix) + np.triu(matrix, 1), 1e-9)
        for width, other in product([1, 70], LAYOUTS):
            solved = laid_out(random(size, width), other)
            cholesky.solve(lower, solved, team)
            cholesky.solve(lower, solved, team, transposed=True)
            assert_close(matrix @ solved, random(size, width), 1e-9)


@pytest.mark.parametrize("last", [-1, np.nan, np.inf])
def test_cholesky_reports_a_matrix_that_is_not_definite(last):
    matrix = definite(300)
    matrix[-1, -1] = last
    with Team() as team:
        assert not cholesky.factorise(matrix, team)


@pytest.mark.parametrize("n_shares", [1, 2, 5])
def test_shares_of_a_transposed_product_are_disjoint_and_add_up(n_shares):
    rng = np.random.default_rng(0)
    X = random(300, 90) * (rng.random((300, 90)) < 0.3) * (rng.random((300, 1)) < 0.8)
    rows, factors = csr_array(X), random(300, 9)
    # Slots of -1, and beyond the output, are features that the model lacks.
    sparse = rows.indptr.astype(np.int64), rows.indices.astype(np.int32) - 1, rows.data
    shares = np.zeros((n_shares, 80, 9))
    for share, out in enumerate(shares):
        _sparse.add_transposed(*sparse, factors, out, share, n_shares)
    assert_close(shares.sum(axis=0), X[:, 1:81].T @ factors, 1e-12)
    assert (shares.any(axis=2).sum(axis=0) == 1).all()
