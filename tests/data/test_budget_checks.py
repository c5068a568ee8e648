"""What does not fit the budget is refused before the work, and before it is read."""

import re

import numpy as np
import pytest
from support import blobs, fit, store
from test_many_inputs import MIB, allocating_at_most

import ooc_elm
from ooc_elm.data.arrays.in_memory import ArraySource
from ooc_elm.errors import BudgetError
from ooc_elm.passes.draws import Draw


def advised(refusal):
    return re.search(r"Raise --mem to (\d+M)", str(refusal.value))[1]


@pytest.mark.parametrize("dry_run", [False, True])
def test_test_rows_that_cannot_be_evaluated_are_refused_before_training(tmp_path, dry_run):
    test, output = blobs(1200, n_classes=1200), tmp_path / "model.h5"
    with pytest.raises(BudgetError, match=r"Testing the model.*leave out --test") as refusal:
        fit(*blobs(), test=test, output=output, mem="60M", dry_run=dry_run)
    assert not output.exists()
    result = fit(*blobs(), test=test, mem=advised(refusal), dry_run=dry_run)
    if dry_run:
        assert result["memory"]["planned_bytes"] == result["memory"]["phases"]["test"] > 60 * MIB
    else:
        assert result.info()["test"]["n_rows"] == 1200


def test_every_model_to_merge_is_counted_before_any_is_read(tmp_path):
    small, large = tmp_path / "small.h5", tmp_path / "large.h5"
    fit(*blobs(), hidden=200, method="elm", output=small)
    fit(*blobs(2000, n_classes=2000), like=small, output=large)
    with allocating_at_most(MIB), pytest.raises(BudgetError, match="Merging 2 models"):
        ooc_elm.merge([small, large], mem="20M")
    with pytest.raises(BudgetError) as refusal:
        ooc_elm.merge([small, large], mem="30M", jobs=1)
    with allocating_at_most((int(advised(refusal)[:-1]) - 14) * MIB):
        merged = ooc_elm.merge([small, large, large, large], mem="64M", jobs=1, again=True)
    assert merged.n_rows == 6200


@pytest.mark.slow
def test_a_large_report_counts_when_a_model_is_loaded(tmp_path):
    rows = store(tmp_path / "rows.h5", *blobs(600, n_classes=600))
    fit(rows, task="classification", test=rows, output=tmp_path / "model.h5")
    with allocating_at_most(MIB), pytest.raises(BudgetError, match="Loading") as refusal:
        ooc_elm.load_model(tmp_path / "model.h5", mem="20M")
    with allocating_at_most((int(advised(refusal)[:-1]) - 14) * MIB):
        ooc_elm.load_model(tmp_path / "model.h5", mem=advised(refusal)).info()


def test_samples_are_bounded_by_labels_as_by_values():
    source = ArraySource(np.ones((1000, 1)), np.ones((1000, 99), np.int8))
    assert Draw(source, 0, 99).sample(1000, max_values=5000).n_rows == 50
