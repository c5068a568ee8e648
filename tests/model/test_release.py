"""Programs, files and pickles that were made for a release keep working."""

import json
import pickle
from pathlib import Path

import numpy as np
import pin_release
import pytest

import ooc_elm

RELEASES = sorted((Path(__file__).parents[1] / "formats").glob("release-*"))
PICKLES = [path for release in RELEASES for path in sorted(release.glob("*.pickle"))]
MODELS = [path for release in RELEASES for path in sorted(release.glob("model-*.h5"))]
# The changelog has the upgrade step for each of these.
NEW_DEFAULTS = {
    f"sklearn.{name}": ("method", "hidden", "C") for name in ("ELMClassifier", "ELMRegressor")
} | {"convert": ("dtype",), "write_dataset": ("dtype",)}
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
each_pickle = pytest.mark.parametrize(
    "path", PICKLES, ids=lambda path: f"{path.parent.name}-{path.stem}"
)
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def pinned(release, name):
    return json.loads((release / f"{name}.json").read_text())


@each_pickle
def test_pickles_score_as_they_did_and_can_be_pickled_again(path):
    fitted, expected = pickle.loads(path.read_bytes()), pinned(path.parent, "scores")[path.stem]
    tolerance = 1e-4 if getattr(fitted, "method", "") == "network" else 1e-7  # which is float32
    for version in (fitted, pickle.loads(pickle.dumps(fitted))):
        np.testing.assert_allclose(pin_release.scores_of(version), expected, atol=tolerance)


@each_pickle
def test_pickles_go_on_learning(path):
    fitted, (X, y) = pickle.loads(path.read_bytes()), pin_release.rows()
    model = getattr(fitted, "model_", None) or getattr(fitted, "model", fitted)
    if not model.info()["updatable"]:
        assert model.method == "kelm"
        return
    n_rows = model.n_rows
    labels = (
        X[:, 0] if model.task == "regression" else getattr(fitted, "classes_", model.classes)[y]
    )
    labels = np.c_[y, y] if model.info()["targets"] else labels
    getattr(fitted, "partial_fit", model.update)(X + 0.5, labels)
    model = getattr(fitted, "model_", None) or getattr(fitted, "model", fitted)
    assert model.n_rows == n_rows + len(X)
    assert getattr(fitted, "frozen", True)


@pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_model_files_score_the_kept_store_and_its_table_and_go_on_learning(path):
    model, expected = ooc_elm.load_model(path), pinned(path.parent, "files")[path.stem]
    store, n_rows = path.with_name("store-table.h5"), model.n_rows
    np.testing.assert_allclose(model.decision_function(store)[:3], expected, atol=1e-5)
    model.solve(model.C)  # from the stored sums
    pytest.importorskip("pyarrow")
    scores = model.decision_function(path.with_name("table.csv"))
    np.testing.assert_allclose(scores[:3], expected, atol=1e-5)
    assert model.update(store, again=True).n_rows == n_rows + 30


@each_release
def test_commands_keep_their_flags_and_choices(release):
    now = pin_release.flags()
    for command, flags in pinned(release, "flags").items():
        for flag, choices in flags.items():
            assert set(choices) <= set(now[command][flag]), (command, flag)


@each_release
def test_calls_keep_their_parameters(release):
    now = pin_release.signatures()
    for name, parameters in pinned(release, "signatures").items():
        positional = [p[:2] for p in parameters if p[1] == "POSITIONAL_OR_KEYWORD"]
        assert [p[:2] for p in now[name][: len(positional)]] == positional, name
        for parameter in parameters:
            may_differ = parameter[2] is None or parameter[0] in NEW_DEFAULTS.get(name, ())
            assert parameter in now[name] or may_differ, (name, parameter)
            if parameter[1] == "VAR_KEYWORD":  # whose name no program can use
                assert "VAR_KEYWORD" in [p[1] for p in now[name]], name
                continue
            assert parameter[:2] in [p[:2] for p in now[name]], (name, parameter)
        required = {p[0] for p in now[name] if p[2] is None and not p[1].startswith("VAR")}
        assert required <= {p[0] for p in parameters}, name


@each_release
def test_json_keeps_its_keys(release):
    now = pin_release.json_keys()
    for command, keys in pinned(release, "keys").items():
        assert set(keys) - set(now[command]) == set(), command


def test_direct_links_that_were_set_aside_come_back_with_a_refit():
    (path,) = (path for path in MODELS if path.stem == "model-set-aside")
    refitted = ooc_elm.merge([path], refit=[path.with_name("store-table.h5")] * 2)
    assert set(ooc_elm.load_model(path).info()["members"]) == {"nodes"}
    assert set(refitted.info()["members"]) == {"nodes", "linear"}
