"""A method from outside the package needs nothing but the protocol."""

import pickle
import pickletools

import numpy as np
import pytest
from support import assert_close, assert_same_model, blobs, fit, one_hot, ridge_scores

from ooc_elm import OnlineELM, grow, load_model, train
from ooc_elm.hidden.calibration import Directions
from ooc_elm.hidden.projections import Weights
from ooc_elm.members.nodes.methods import registry as table
from ooc_elm.members.nodes.methods.method import NO_HASHES, Method

X, Y = blobs(400)


class Signs(Method):
    """Each weight is 1 or -1."""

    name = "signs"

    def directions(self, settings, count, materials):
        features = np.unique(materials.draw.calibration.indices).astype(np.int64)
        matrix = materials.draw.rng(9).choice([-1.0, 1.0], (count, len(features))).T.copy()
        weights = materials.compile(Weights(features, matrix, len(features)))
        return Directions(*weights, np.zeros(count), (matrix**2).sum(axis=0), NO_HASHES)


@pytest.fixture
def signs():
    table.register(Signs())
    yield
    table.METHOD_NAMES.remove(table.METHODS.pop("signs").name)


def test_a_new_method_is_tuned_saved_loaded_updated_and_grown(signs, tmp_path):
    model = train(X[:300], Y[:300], method="signs", max_hidden=40, output=tmp_path / "model.h5")
    assert {trial["method"] for trial in model.info()["search"]} == {"signs"}
    assert model.evaluate(X[300:], Y[300:])["accuracy"] > 0.7
    loaded = load_model(tmp_path / "model.h5")
    assert_same_model(loaded, model, X, 1e-12)
    for changed in (loaded.update(X[300:], Y[300:]), grow(loaded, X, Y, hidden=50)):
        assert changed.method == "signs"
        assert_close(changed.decision_function(X), ridge_scores(changed, X, one_hot(Y), X))


@pytest.mark.parametrize("n_rows", [None, 5, 400])
def test_pickles_name_no_inner_module(n_rows):
    fitted = OnlineELM(hidden=20).partial_fit(X[:n_rows], Y[:n_rows]) if n_rows else fit(X, Y)
    content = pickle.dumps(fitted)
    texts = [text for _, text, _ in pickletools.genops(content) if isinstance(text, str)]
    assert {text for text in texts if text.startswith("ooc_elm")} == {"ooc_elm"}
    assert_close(pickle.loads(content).decision_function(X), fitted.decision_function(X))
