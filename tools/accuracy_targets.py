"""The scores that accuracy.py holds us to. Accuracies are in percent."""

from __future__ import annotations

REGRESSION = {"abalone", "mpg", "cadata"}
# Its whole-number targets would be taken for classes.
NEEDS_TASK_FLAG = {"abalone"}

# The peers' scores in an earlier, separate measurement. They also say which peers suit a set.
REFERENCE: dict[str, dict[str, float]] = {
    "news20": {"linear": 85.5},
    "news20-counts": {"linear": 83.2},
    "r8": {"linear": 97.5},
    "sector-sample": {"linear": 73.6},
    "url-sample": {"linear": 97.4},
    "rcv1-sample": {"linear": 87.2},
    "mnist": {"nystroem": 97.1},
    "letter": {"linear": 69.4, "nystroem": 96.3},
    "covtype-sample": {"linear": 70.9, "nystroem": 83.8},
    "a9a": {"linear": 85.1, "nystroem": 85.3},
    "dna": {"linear": 94.6, "nystroem": 96.3},
    "satimage": {"linear": 81.8, "nystroem": 91.7},
    "usps": {"linear": 91.4, "nystroem": 95.3},
    "segment": {"linear": 90.9, "nystroem": 98.0},
    "waveform": {"linear": 87.5, "nystroem": 87.6},
    "abalone": {"linear": 2.363, "nystroem": 2.191},
    "mpg": {"linear": 3.272, "nystroem": 2.203},
    "cadata": {"linear": 69_635, "nystroem": 55_019},
}
AHEAD = {"news20": 86.0, "news20-counts": 86.5, "mnist": 97.4, "letter": 96.4}
MOST_ECE = {"news20": 0.03, "mnist": 0.03, "a9a": 0.03}
GRID_SEARCHES = {"news20": "LIBLINEAR grid", "mnist": "Nystroem grid"}
BUDGET_BYTES = 1 << 30

PRECISION_TEST_ROWS = 2000
PRECISION_POINTS = 0.2
PRECISION_RMSE_PERCENT = 1.0

_RKELM = "--method rkelm --hidden 2000"
# The set, the flags, the score, and whether it is a bound or a figure to come within a point of.
NAMED = [
    ("news20", "--method fsvd --plain --hidden 1000", 79.0, "bound"),
    ("news20", "--method fsvd --plain --hidden 4000", 84.0, "bound"),
    ("mnist", "--method fsvd --hidden 2000", 96.0, "bound"),
    ("letter", "--method fsvd --hidden 2000", 95.0, "bound"),
    ("letter", _RKELM, 95.5, "bound"),
    ("satimage", _RKELM, 90.5, "bound"),
    ("usps", _RKELM, 94.3, "bound"),
    ("segment", _RKELM, 96.7, "bound"),
    ("dna", _RKELM, 95.3, "bound"),
    ("a9a", _RKELM, 84.8, "bound"),
    ("cadata", _RKELM, 57_500, "bound"),
    ("news20", "--method elm --plain --hidden 1000", 71.0, "about"),
    ("news20", "--method svd --plain --hidden 1000", 82.0, "about"),
]


def required_score(name: str, peer_score: float, regression: bool, test_rows: int) -> float:
    """The worst score that passes, given the better peer's; as a share, or an RMSE."""
    if name in AHEAD:
        return AHEAD[name] / 100
    if regression:
        return peer_score * (1.2 if name == "mpg" else 1.04)
    return peer_score - (0.015 if test_rows < 1000 else 0.01)
