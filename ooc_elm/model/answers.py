"""From a model's scores to what was asked of it: labels, values, probabilities or bounds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ooc_elm.errors import ModelError, OptionError
from ooc_elm.model import scoring
from ooc_elm.model.state import State
from ooc_elm.objective.probabilities import unshifted


@dataclass(frozen=True)
class Answer:
    """What is made of a model's scores: "labels", "scores" or "proba".

    With `interval`, a regression's values come with their bounds. With `unshifted`, probabilities
    are those that the classes would have without their weights.
    """

    state: State
    what: str = "labels"
    interval: float | None = None
    unshifted: bool = False

    def __post_init__(self) -> None:
        targets = self.state.targets
        if self.what not in ("labels", "scores", "proba"):
            raise OptionError(f"what is {self.what!r}. Use 'labels', 'scores' or 'proba'.")
        if self.what == "proba" and targets.is_regression:
            raise ModelError("A regression model has no probabilities. Predict its values instead.")
        if self.unshifted and self.what != "proba":
            raise OptionError("--unshifted changes probabilities. Give --proba with it.")
        if self.interval is None:
            return
        if not targets.is_regression:
            raise OptionError(
                f"--interval is for regression, and the task is {targets.task}. See --proba."
            )
        if len(targets.loss.quantiles) > 1:
            raise OptionError("This model's quantiles are its interval. Leave out --interval.")
        if not self.state.decision.intervals:
            raise ModelError("This model keeps no held-out errors for --interval. Train it again.")
        for intervals in self.state.decision.intervals:
            intervals.offsets(self.interval)  # refuses a share that the errors cannot support

    @property
    def function(self) -> scoring.BlockFunction:
        """What a pass computes from the rows: the `width` columns that this is then called with."""
        if self.interval is not None:
            return partial(scoring.block_intervals, self.interval)
        if not self.state.targets.is_regression:
            return scoring.block_scores
        return scoring.block_rates if self.what == "scores" else scoring.block_amounts

    @property
    def width(self) -> int:
        return self.state.targets.n_scores * (1 if self.interval is None else 3)

    @property
    def classes(self) -> np.ndarray:
        return self.state.targets.classes

    @property
    def class_names(self) -> Sequence[str]:
        return self.state.targets.names

    @property
    def columns(self) -> Sequence[str]:
        """What a table calls the answer's columns. A set of labels is one column."""
        targets = self.state.targets
        if not targets.is_regression:
            return ["prediction"] if self.what == "labels" else self.class_names
        if self.interval is None:
            return targets.amounts.columns
        bounded = [name + end for name in targets.amounts.names for end in ("", "_low", "_high")]
        return bounded or ["prediction", "low", "high"]

    @property
    def has_header(self) -> bool:
        """Whether text must be CSV with a header, since the columns need their names."""
        return self.state.targets.is_regression and self.state.targets.n_scores > 1

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        decision, targets = self.state.decision, self.state.targets
        if targets.is_regression:
            return scores[:, 0] if self.width == 1 and self.what == "labels" else scores
        if self.what != "proba":
            return decision.chosen(scores) if self.what == "labels" else scores
        probabilities = decision.probabilities(scores)
        if not (self.unshifted and len(targets.class_weights)):
            return probabilities
        weights = np.ones(targets.n_outputs + 1)
        weights[targets.columns(targets.weighted_keys)] = targets.class_weights
        return unshifted(probabilities, weights[:-1])
