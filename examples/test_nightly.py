"""A nightly check for pytest. First record a baseline: ooc-elm nightly nightly.toml --record"""

from pathlib import Path

from ooc_elm.nightly import run_nightly


def test_the_model_is_as_good_small_and_fast_as_before():
    outcome = run_nightly(Path(__file__).with_name("nightly.toml"))
    assert outcome.passed, str(outcome)
