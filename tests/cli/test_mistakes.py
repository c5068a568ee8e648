"""Slips that a library user makes, none of which may pass in silence."""

import numpy as np
import pytest
from sklearn.datasets import load_diabetes
from support import assert_close, blobs, fit

from ooc_elm import DataError, OnlineELM, OocElmError, OocElmWarning, load_model, merge

X, Y = blobs(90, 4)
FRAME = pytest.importorskip("pandas").DataFrame(X, columns=list("abcd"))


def trained_online(rows):
    return OnlineELM(hidden=20, C=10.0).partial_fit(rows[:5], Y[:5]).partial_fit(rows[5:], Y[5:])


@pytest.mark.parametrize("rows", [X[:, :3], X[:1, :3], np.c_[Y, X]])
def test_a_dense_matrix_of_another_width_gets_a_warning_at_the_callers_line(rows):
    model, labels = fit(X, Y), Y[: len(rows)]
    for call in (
        lambda: model.predict(rows),
        lambda: model.evaluate(rows, labels),
        lambda: model.update(rows, labels),
        lambda: trained_online(X).predict(rows),
    ):
        with pytest.warns(OocElmWarning, match=f"{rows.shape[1]} columns.* had 4") as caught:
            call()
        assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.filterwarnings("error")
def test_a_wider_matrix_is_expected_once_it_is_learned():
    model = fit(X[:, :3], Y)
    shard = fit(X[:, :3], Y, like=model)
    with pytest.warns(OocElmWarning, match="4 columns"):
        model.update(X, Y)
    assert len(model.predict(X)) == len(shard.predict(X[:, :3])) == 90


@pytest.mark.filterwarnings("error")
def test_the_columns_of_a_frame_are_matched_by_name(tmp_path):
    fit(FRAME, Y).save(tmp_path / "model.h5")
    for model in (load_model(tmp_path / "model.h5"), trained_online(FRAME)):
        scores = model.decision_function(X)
        assert_close(model.decision_function(FRAME), scores)
        for n_rows in (1, 90):
            assert_close(model.decision_function(FRAME[list("acbd")][:n_rows]), scores[:n_rows])
            with pytest.raises(DataError, match="lacks columns that the model learned: 'b'"):
                model.predict(FRAME[list("acd")][:n_rows])


def test_whole_numbers_that_often_occur_once_are_a_quantity():
    assert fit(*load_diabetes(return_X_y=True)).task == "regression"
    assert fit(X, np.arange(90) // 3).task == "classification"


def test_quantities_given_to_a_classifier_get_a_warning_and_can_be_forgotten(caplog):
    model = fit(X, Y).update(X[:3], [7, 7, 8])
    assert "fractions" not in caplog.text
    model.update(X[:5], X[:5, 0])
    assert "labels with fractions" in caplog.text
    assert model.forget(X[:5], X[:5, 0]).classes.tolist() == [0, 1, 2, 7, 8]


def test_evaluating_on_other_labels_gets_a_warning(caplog):
    assert fit(X, np.array(list("abc"))[Y]).evaluate(X, Y)["accuracy"] == 0
    assert "3 classes that the model never saw" in caplog.text


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ((Y, X[:, 0]), {}, "the rows first"),
        ((X, Y), {"test": X}, r"test must be .* a tuple \(X, y\)"),
        ((X, Y), {"validation": [X, Y]}, r"validation must be .* a tuple \(X, y\)"),
        ((X, Y), {"mem": 8}, "8 bytes. Give a unit"),
        ((X, Y), {"activation": "sigmod"}, "built-in names are sigmoid"),
        ((X, Y), {"method": "rkelm", "kernel": "rfb"}, "built-in names are rbf"),
    ],
)
def test_an_error_names_the_slip(data, options, message):
    with pytest.raises(OocElmError, match=message):
        fit(*data, **options)


def test_a_misspelt_keyword_is_named():
    with pytest.raises(TypeError, match=r"^unexpected keyword argument 'hiden'"):
        fit(X, Y, hiden=3)


def test_one_model_merges_without_a_list():
    assert merge(fit(X, Y), C=0.5).C == 0.5
