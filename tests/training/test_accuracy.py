"""Accuracy on real data: of the published methods with no search, and of the default model."""

import pytest

import ooc_elm


@pytest.mark.parametrize(
    ("name", "options", "metric", "least"),
    [
        ("news20", {"method": "fsvd", "plain": True, "hidden": 1000, "C": 100}, "accuracy", 0.785),
        ("letter", {"method": "fsvd", "hidden": 1000, "C": 100}, "accuracy", 0.92),
        (
            "satimage",
            {"method": "rkelm", "hidden": 800, "C": 100, "gamma": 0.1, "scale": "standard"},
            "accuracy",
            0.89,
        ),
        ("cadata", {"method": "rkelm", "hidden": 500, "C": 100}, "r2", 0.72),
        ("yeast", {"method": "rkelm", "hidden": 400, "C": 1}, "micro_f1", 0.64),
    ],
)
def test_real_data(real_data, tmp_path, name, options, metric, least):
    train, test = (real_data / f"{name}.{part}.svm.xz" for part in ("train", "test"))
    model = ooc_elm.train(train, test=test, tmp_dir=tmp_path, **options)
    assert model.info()["test"][metric] >= least


@pytest.mark.parametrize(
    ("name", "metric", "least"),
    [("segment", "accuracy", 0.96), ("r8", "accuracy", 0.97), ("abalone", "r2", 0.53)],
)
def test_the_default_model(real_data, tmp_path, name, metric, least):
    train, test = (real_data / f"{name}.{part}.svm.xz" for part in ("train", "test"))
    model = ooc_elm.train(train, test=test, tmp_dir=tmp_path)
    assert model.info()["test"][metric] >= least
