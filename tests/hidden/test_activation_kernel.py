"""The fused activation against a NumPy twin."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from ooc_elm.hidden._activate import FUNCTIONS, activate

TWINS = {
    "identity": lambda u: u,
    "sigmoid": expit,
    "tanh": np.tanh,
    "relu": lambda u: np.maximum(u, 0),
    "hardlimit": lambda u: np.heaviside(u, 1),
    "decay": lambda u: np.exp(np.minimum(u, 0)),
    "root_decay": lambda u: np.exp(-np.sqrt(-np.minimum(u, 0))),
}
TOLERANCES = {
    "sigmoid": {"rtol": 0, "atol": 1.5e-7},
    "tanh": {"rtol": 0, "atol": 2e-7},
    "decay": {"rtol": 2e-7, "atol": 1.1e-18},
    "root_decay": {"rtol": 3e-6, "atol": 1.1e-18},
}
each_function = pytest.mark.parametrize("function", FUNCTIONS)


def plain_arguments(u):
    """Arguments that apply the function to `u` as it is."""
    products = np.array(u, np.float32, ndmin=2)
    zeros = np.zeros(products.shape[1], np.float32)
    return {
        "products": products,
        "scale": zeros + 1,
        "offset": zeros,
        "row_terms": None,
        "row_scale": None,
        "shift": zeros,
        "inverse_step": None,
        "out": np.empty_like(products),
    }


def run(function, arguments, inverse_step=None):
    shape = arguments["products"].shape
    if inverse_step is not None:
        steps = np.full(shape[1], inverse_step, np.float32)
        arguments = arguments | {"inverse_step": steps, "out": np.empty(shape, np.int8)}
    activate(function, **arguments)
    return arguments["out"]


@each_function
@settings(max_examples=25)
@given(
    n_rows=st.integers(0, 5),
    n_nodes=st.integers(0, 140) | st.sampled_from([1024, 1025, 2200]),
    has_row_terms=st.booleans(),
)
def test_matches_twin_in_a_slice_in_place_and_as_codes(function, n_rows, n_nodes, has_row_terms):
    rng = np.random.default_rng(n_nodes)

    def sixteenths(*shape):  # so that u is exact, even beside hardlimit's step
        return rng.integers(-40, 41, shape).astype(np.float32) / 16

    products, row_terms = sixteenths(n_rows, n_nodes), sixteenths(n_rows)
    scale, offset, row_scale, shift = sixteenths(4, n_nodes)
    arguments = plain_arguments(products) | {"scale": scale, "offset": offset, "shift": shift}
    u = products.astype(np.float64) * scale + offset
    if has_row_terms:
        arguments |= {"row_terms": row_terms, "row_scale": row_scale}
        u += np.outer(row_terms, row_scale)
    values = run(function, arguments)
    assert_allclose(values, TWINS[function](u) - shift, rtol=0, atol=4e-7)

    inverse_step = rng.uniform(1, 200, n_nodes).astype(np.float32)
    codes = np.clip(np.rint(values * inverse_step), -127, 127).astype(np.int8)
    for expected, steps in [(values, None), (codes, inverse_step)]:
        wider = np.full((n_rows, n_nodes + 5), 99, expected.dtype)
        run(function, arguments | {"inverse_step": steps, "out": wider[:, 3:-2]})
        assert_array_equal(wider[:, 3:-2], expected)
        assert (wider[:, :3] == 99).all() and (wider[:, -2:] == 99).all()

    assert_array_equal(run(function, arguments | {"out": arguments["products"]}), values)


@each_function
def test_accurate_and_never_denormal_over_all_floats(function):
    magnitudes = np.r_[np.linspace(0, 50, 100_001), np.geomspace(1e-44, 3e38, 5000), np.inf, np.nan]
    arguments = plain_arguments([magnitudes, -magnitudes])
    values = run(function, arguments)
    tiny = np.finfo(np.float32).tiny
    tolerance = TOLERANCES.get(function, {"rtol": 0, "atol": tiny})
    assert_allclose(values, TWINS[function](arguments["products"].astype(np.float64)), **tolerance)
    smallest = 1e-18 if function in ("sigmoid", "decay", "root_decay") else tiny
    assert not (np.abs(values[values != 0]) < smallest).any()


@each_function
def test_result_does_not_depend_on_position(function):
    rng = np.random.default_rng(0)
    products, row_terms = rng.normal(size=(2, 200)).astype(np.float32)
    constants = {"scale": 1.7, "offset": -0.3, "row_scale": 0.9, "shift": 0.4}
    arguments = plain_arguments(np.repeat(products[:, None], 1111, axis=1))
    arguments |= {name: np.full(1111, value, np.float32) for name, value in constants.items()}
    arguments["row_terms"] = row_terms
    for out in run(function, arguments), run(function, arguments, inverse_step=100):
        assert (out == out[:, :1]).all()


def test_codes_round_half_to_even_and_saturate():
    u = [0.5, 1.5, -2.5, 127.5, -127.5, 1e30, np.inf, -np.inf, np.nan]
    codes = run("identity", plain_arguments(u), inverse_step=1)[0]
    assert codes[:-1].tolist() == [0, 2, -2, 127, -127, 127, 127, -127]
    assert codes[-1] in (127, -127)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"function": "step"}, "Unknown function"),
        ({"scale": np.ones(2, np.float32)}, "scale has 2 values"),
        ({"row_terms": np.ones(2, np.float32)}, "or neither"),
        ({"out": np.empty((2, 4), np.float32)}, "shape"),
        ({"out": np.empty((2, 3), np.float32, order="F")}, "contiguous"),
        ({"out": np.empty((2, 3), np.int8)}, "dtype"),
        ({"inverse_step": np.ones(3, np.float32)}, "dtype"),
    ],
)
def test_bad_arguments_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        activate(**{"function": "tanh"} | plain_arguments(np.ones((2, 3))) | change)
