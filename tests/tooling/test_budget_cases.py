"""Drawn commands, inputs and budgets: each job fits its budget, or is refused within it."""

from budget_cases import describe_fault, draw_case, measure, run_case
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from row_helpers import linux_only

pytestmark = linux_only


@settings(max_examples=4, phases=[Phase.generate])
@given(seed=st.integers(0, 10_000))
def test_no_peak_is_over_its_budget(tmp_path_factory, seed):
    case = draw_case(seed, n_items=300_000)
    for run in run_case(case, tmp_path_factory.mktemp("case")):
        assert run.peak_bytes > 0 and not run.fault, describe_fault(case, run)


def test_a_peak_over_the_budget_is_noticed(tmp_path):
    (tmp_path / "rows.svm").write_text("1 1:1\n")
    run = measure(["info", "rows.svm", "--jobs", "1"], 5, tmp_path)
    assert run.fault == "a peak over the budget" and run.advised_mib > 5
