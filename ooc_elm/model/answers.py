"""From a model's scores to what was asked of it: labels, values, probabilities or bounds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ooc_elm.errors import ModelError, OptionError
from ooc_elm.model.state import State
from ooc_elm.objective.intervals import with_bounds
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
        task = self.state.targets.task
        if self.what not in ("labels", "scores", "proba"):
            raise OptionError(f"what is {self.what!r}. Use 'labels', 'scores' or 'proba'.")
        if self.what == "proba" and task == "regression":
            raise ModelError("A regression model has no probabilities. Predict its values instead.")
        if self.unshifted and self.what != "proba":
            raise OptionError("--unshifted changes probabilities. Give --proba with it.")
        if self.interval is not None and task != "regression":
            raise OptionError(f"--interval is for regression, and the task is {task}. See --proba.")
        if self.interval is not None:
            self(np.zeros((1, 1)))  # refuses a share that the residuals cannot support

    @property
    def classes(self) -> np.ndarray:
        return self.state.targets.classes

    @property
    def class_names(self) -> Sequence[str]:
        return self.state.targets.names

    @property
    def columns(self) -> Sequence[str]:
        """What a table calls the answer's columns. A set of labels is one column."""
        if self.interval is not None:
            return ("prediction", "low", "high")
        if self.what == "labels" or self.state.targets.task == "regression":
            return ("prediction",)
        return self.class_names

    @property
    def has_header(self) -> bool:
        """Whether text must be CSV with a header, since the columns need their names."""
        return False

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        decision, targets = self.state.decision, self.state.targets
        if self.interval is not None:
            return with_bounds(decision.residuals, scores[:, 0], self.interval)
        if self.what != "proba":
            return decision.chosen(scores) if self.what == "labels" else scores
        probabilities = decision.probabilities(scores)
        if not (self.unshifted and len(targets.class_weights)):
            return probabilities
        weights = np.ones(targets.n_outputs + 1)
        weights[targets.columns(targets.weighted_keys)] = targets.class_weights
        return unshifted(probabilities, weights[:-1])
