import numpy as np
import pytest
from scipy.linalg import block_diag

from ooc_elm.hidden._sparse import mix_blocks


@pytest.mark.parametrize("lanes", [8, 16])
@pytest.mark.parametrize("seed", range(20))
def test_blocks_are_mixed_as_by_one_dense_product(seed, lanes):
    rng = np.random.default_rng(seed)
    n_rows, size, widths = rng.integers(6, 30), rng.integers(1, 40), rng.integers(16, 140, 3)
    blocks = [rng.random((size, width), np.float32) for width in widths]
    rows, out = rng.random((n_rows, 3 * size), np.float32), np.empty((n_rows, sum(widths)), "f4")
    packed = np.concatenate([block.ravel() for block in blocks])
    if not mix_blocks(rows, packed, np.r_[0, widths.cumsum()], out, lanes):
        pytest.skip("no kernel for this processor")
    np.testing.assert_allclose(out, rows @ block_diag(*blocks), rtol=1e-5)


@pytest.mark.parametrize(("n_rows", "width"), [(5, 16), (6, 15)])
def test_small_blocks_are_left_to_blas(n_rows, width):
    rows, out = np.ones((n_rows, 1), "f4"), np.empty((n_rows, width), "f4")
    assert not mix_blocks(rows, np.ones(width, "f4"), np.array([0, width]), out)
