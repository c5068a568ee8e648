"""Labels come back as they were written, and different ones stay different."""

import numpy as np
import pandas as pd
import pytest
from support import fit

import ooc_elm
from ooc_elm import BudgetError, OptionError

PICKS = np.arange(120) % 3
X = PICKS + np.random.default_rng(0).normal(0, 0.05, len(PICKS))
CLASSES = {
    "padded": ["007", "010", "7"],
    "dotted": ["3.1", "3.2", "3.10"],
    "long": [2**60 + 1, 2**60 + 2, 2**60 + 3],
    "accents": ["caf\u00e9", "the\u0301", "\ud55c"],
}


def csv(path, labels, picks=PICKS):
    rows = np.isin(PICKS, picks)
    pd.DataFrame({"x": X, "y": np.array(labels)[PICKS]})[rows].to_csv(path, index=False)
    return path


@pytest.mark.parametrize("labels", CLASSES.values(), ids=CLASSES)
def test_classes_stay_apart_through_every_change(labels, tmp_path):
    first, last = csv(tmp_path / "a.csv", labels, [0, 2]), csv(tmp_path / "b.csv", labels, [1])
    whole = csv(tmp_path / "c.csv", labels)
    model = fit(first, target="y", task="classification")
    other = ooc_elm.train(last, like=model, jobs=1)
    merged = ooc_elm.merge([model, other])
    model.update(last)
    for changed in (model, merged):
        assert changed.predict(whole).tolist() == [labels[pick] for pick in PICKS]
        assert changed.evaluate(whole)["accuracy"] == 1


def test_codes_are_found_however_late_they_come(tmp_path):
    labels = np.repeat(["12", "13", "012"], [20_000, 20_000, 5])
    pd.DataFrame({"x": 1.5, "y": labels}).to_csv(tmp_path / "a.csv", index=False)
    with ooc_elm.convert(tmp_path / "a.csv", target="y") as store:
        assert store.take([0, 20_000, 40_000]).y.tolist() == ["12", "13", "012"]


@pytest.mark.parametrize("suffix", ["csv", "svm"])
def test_numbers_written_in_two_ways_need_a_task_and_can_be_amounts(suffix, tmp_path):
    labels, path = ["0.5", "0.50", "2.5"], tmp_path / f"a.{suffix}"
    options = {"target": "y"} if suffix == "csv" else {}
    if options:
        csv(path, labels)
    else:
        path.write_text("".join(f"{labels[p]} 1:{x}\n" for p, x in zip(PICKS, X, strict=True)))
    with pytest.raises(OptionError, match="--task"):
        fit(path, **options)
    assert fit(path, task="regression", **options).evaluate(path)["r2"] > 0.9


@pytest.mark.parametrize(
    ("learned", "later"),
    [
        (["a", "b", "c"], ["a.", "b.", "c."]),
        (["\u00e9", "b", "c"], ["e\u0301", "b", "c"]),
        (["+1", "-1", "0"], [1, -1, 0]),
        ([0.1, 0.2, 0.3], np.float32([0.1, 0.2, 0.3])),
    ],
)
def test_labels_that_differ_in_form_alone_are_the_same_classes(learned, later):
    model = fit(X[:, None], np.array(learned)[PICKS], task="classification")
    y = np.array(later)[PICKS]
    assert model.evaluate(X[:, None], y)["accuracy"] == 1
    model.update(X[:, None] + 0.01, y)
    assert sorted(model.classes.tolist()) == sorted(learned)


def test_a_label_beside_its_look_alike_is_a_class_of_its_own():
    model = fit(X[:, None], np.array(["a", "b", "b"])[PICKS])
    model.update(X[:, None] + 0.01, np.array(["a", "b", "b."])[PICKS])
    assert model.classes.tolist() == ["a", "b", "b."]


def test_documents_as_classes_are_refused_inside_the_budget():
    table = pd.DataFrame({"x": 1.5, "y": [f"{n} {'word ' * 2000}" for n in range(600)]})
    with pytest.raises(BudgetError, match="--target"):
        fit(table, target="y", mem="120M")
