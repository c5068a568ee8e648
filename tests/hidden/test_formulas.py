import numpy as np
import pytest
from support import assert_same_model, blobs, fit

from ooc_elm import DataError, ModelError, OptionError, load_model

X, Y = blobs(60)


@pytest.mark.parametrize(
    "text",
    [
        *("open('made', 'w')", "__import__('math')", "x.real", "x[0]", "(lambda: x)()", "[x]"),
        *("x if x else 1", "x; x", "'x'", "x % 2", "x > 0", "1j * x", "1e999 * x", "sin(x, x)"),
        *("sin(x=x)", "where(x, x, x)", "dot", "sigmod", "2", "x +", "x\0", "x + 1 / 0"),
        "x + 9**9**9",
        pytest.param("x + " + "9" * 400, id="a huge integer"),
        pytest.param("x" + " " * 1000, id="too long"),
        pytest.param("+".join("x" * 150), id="too many terms"),
        pytest.param("(" * 400 + "x" + ")" * 400, id="too deep"),
    ],
)
def test_only_whitelisted_syntax_is_taken(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(OptionError, match="usable formula"):
        fit(X, Y, activation=text)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("text", ["x", "gamma"])
def test_a_kernel_must_use_the_distance_or_the_product(text):
    with pytest.raises(OptionError, match="d, d2, dot"):
        fit(X, Y, method="rkelm", kernel=text)


def test_a_formula_without_finite_values_is_explained():
    with pytest.raises(DataError, match="not finite"):
        fit(X, Y, activation="log(x)")


@pytest.mark.parametrize(
    "options", [{"activation": "x / (1 + abs(x))"}, {"method": "rkelm", "kernel": "1 / (1 + d)"}]
)
def test_a_formula_is_saved_as_text_and_checked_again(options, tmp_path):
    model, path = fit(X, Y, **options), tmp_path / "model.h5"
    model.save(path)
    assert_same_model(load_model(path), model, X, 1e-12)
    assert np.mean(model.predict(X) == Y) > 0.7
    model._state.nodes.layer.response.name = "print(x)"
    model.save(path)
    with pytest.raises(ModelError, match="not allowed"):
        load_model(path)
