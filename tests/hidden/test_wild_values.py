"""Wild values and heavy tails set no scale, and ordinary values pass as they are."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from support import fit

import ooc_elm
from ooc_elm.hidden.rows import Rows
from ooc_elm.hidden.scaling import FeatureStatistics

KINDS = ("standard", "minmax", "maxabs", "none")


def rows_of(X):
    matrix = sparse.csr_array(np.asarray(X, float))
    return Rows(matrix.indptr.astype(np.int64), matrix.indices, matrix.data)


def scaled(sample, kind, X=None):
    X = sample if X is None else X
    rows = FeatureStatistics(rows_of(sample)).scaling(kind).apply(rows_of(X))
    return sparse.csr_array((rows.values, rows.indices, rows.indptr), np.shape(X)).toarray()


def measurements(n_rows, seed=0):
    raw = np.random.default_rng(seed).normal(size=(n_rows, 4))
    return raw * [3, 800, 0.02, 1] + [20, 0, 1, 0], np.sin(1.5 * raw[:, 0]) + raw[:, 1] / 2


def test_ordinary_values_get_the_textbook_scaling():
    rng = np.random.default_rng(0)
    X = np.c_[measurements(900)[0], rng.exponential(size=900), rng.choice([1, 2, 9], 900)]
    sample = X[:600]
    expected = (X - sample.mean(axis=0)) / sample.std(axis=0)
    np.testing.assert_allclose(scaled(sample, "standard", X), expected, atol=1e-9)
    np.testing.assert_array_equal(scaled(sample, "none", X), X)


@pytest.mark.parametrize(
    ("code", "share"), [(-99999, 0.001), (-99999, 0.6), (1e30, 0.05), (0, 0.001), (0, 0.3)]
)
def test_a_code_for_missing_sets_no_scale(code, share):
    X = np.random.default_rng(1).normal(40.7, 0.03, (2000, 1))
    X[: int(2000 * share)] = code
    ordinary = X[:, 0] != code
    out = scaled(X, "standard")[:, 0]
    assert out[ordinary].mean() == pytest.approx(0, abs=1e-6)
    assert out[ordinary].std() == pytest.approx(1)
    assert np.abs(out[ordinary]).max() < np.abs(out[~ordinary]).min() < 8


def test_a_code_among_zeros_and_ones():
    X = np.r_[np.zeros(700), np.ones(300), -99999][:, None]
    assert scaled(X, "maxabs")[[0, 700, 1000], 0] == pytest.approx([0, 1, -0.3], abs=0.05)


def test_a_second_cluster_keeps_its_levels():
    X = np.r_[np.random.default_rng(2).normal(size=600), np.repeat([1e3, 2e3, 3e3], 130)][:, None]
    np.testing.assert_allclose(scaled(X, "standard"), (X - X.mean()) / X.std(), atol=1e-9)


@pytest.mark.parametrize("draw", ["standard_cauchy", "lognormal"])
def test_heavy_tails_leave_room_for_the_middle(draw):
    X = np.sort(getattr(np.random.default_rng(3), draw)(size=(5000, 1)), axis=0)
    out = scaled(X if draw == "standard_cauchy" else X**2.5, "standard")[:, 0]
    assert out[3750] - out[1250] > 0.4
    assert out.max() < 10
    assert (np.diff(out) >= 0).all()


@pytest.mark.parametrize("sign", [1, -1])
def test_values_that_span_orders_of_magnitude_are_spread_as_their_logarithm(sign):
    exponents = np.random.default_rng(4).normal(size=5000)
    out = scaled(sign * np.exp(3 * exponents)[:, None], "standard")[:, 0]
    assert sign * np.corrcoef(out, exponents)[0, 1] > 0.98


@given(
    st.lists(st.floats(-1e38, 1e38), min_size=1, max_size=60),
    st.floats(allow_nan=False, allow_infinity=False),
    st.sampled_from(KINDS[:3]),
)
def test_any_value_is_scaled_to_a_bounded_one(values, probe, kind):
    sample = np.c_[values, np.ones(len(values))]
    assert np.abs(scaled(sample, kind, np.r_[sample, [[probe, 1]]])).max() < 1e4


@pytest.mark.parametrize("method", ["fsvd", "rkelm"])
def test_wild_training_values_cost_little(method):
    X, y = measurements(3000)
    dirty = X[:2000].copy()
    dirty[[17, 300, 900], [0, 1, 2]] = -99999, 1e20, 9999
    options = {"method": method, "hidden": 200, "C": 1000, "scale": "standard"}
    clean, got = (fit(rows, y[:2000], **options) for rows in (X[:2000], dirty))
    scores = [model.evaluate(X[2000:], y[2000:])["r2"] for model in (clean, got)]
    assert scores[1] > scores[0] - 0.03 > 0.9


@pytest.mark.parametrize("options", [{"activation": "relu"}, {"method": "rkelm"}, {"direct": True}])
def test_a_wild_row_gets_a_sane_score_from_a_saved_model(options, tmp_path):
    X, y = measurements(1000)
    fit(X, y, hidden=100, C=1e4, scale="standard", **options).save(tmp_path / "m.h5")
    wild = X[:40].copy()
    wild[np.arange(40), np.arange(40) % 4] = np.repeat([-99999, 1e30], 20)
    assert np.abs(ooc_elm.load_model(tmp_path / "m.h5").predict(wild)).max() < 1.5 * np.abs(y).max()
