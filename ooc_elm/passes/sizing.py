"""All that a plan depends on besides its settings: the data's sizes and the budget."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

from ooc_elm.data.source import SourceInfo
from ooc_elm.passes import draws
from ooc_elm.passes.census import Census
from ooc_elm.runtime.executors import Cluster
from ooc_elm.runtime.machine import Budget


@dataclass(frozen=True)
class Sizing:
    """`judging_bytes` is what the metrics need while held-out rows are scored.

    `n_held` bounds those rows, and `is_validated` says that they come from another source.
    """

    info: SourceInfo
    n_outputs: int
    budget: Budget
    shareable: bool = False
    cluster: Cluster | None = None
    census: Census = field(default_factory=Census)
    judging_bytes: int = 0
    n_held: int = draws.HELD_ROWS
    is_validated: bool = False

    def holding(self, n_bytes: int) -> Sizing:
        """For steps that run while `n_bytes` more stay in memory."""
        baseline = self.budget.baseline_bytes + n_bytes
        return replace(self, budget=replace(self.budget, baseline_bytes=baseline))

    def held_rows(self) -> int:
        """The most rows that are held out."""
        most = min(self.n_held, max(200, draws.HELD_SCORES // self.n_outputs))
        return most if self.is_validated else min(self.info.n_rows, most)

    def sample_bytes(self) -> int:
        """The samples that stay in memory: held-out, scaling and calibration rows."""
        sizes = (self.n_held, draws.SCALING_ROWS, draws.CALIBRATION_ROWS)
        scaling_values = self.values_in(draws.SCALING_ROWS, draws.SAMPLE_VALUES)
        rows = sum(self.rows_bytes(min(n, self.info.n_rows), draws.SAMPLE_VALUES) for n in sizes)
        return rows + 88 * self.census.distinct(self.info, scaling_values)

    def drawing_bytes(self) -> int:
        """What it takes to draw a sample, besides those that stay."""
        chunks = 4 * self.rows_bytes(8192, draws.CHUNK_VALUES) + self.info.read_bytes
        return chunks + self.rows_bytes(draws.SCALING_ROWS, draws.SAMPLE_VALUES)

    def rows_bytes(self, n_rows: int, max_values: float = math.inf) -> int:
        value_bytes = (8 if self.info.is_matrix else 4) + (4 if self.info.n_features < 2**31 else 8)
        n_labels = self._among(n_rows, self.info.labels_in_sets, self.info.largest_set, max_values)
        return value_bytes * self.values_in(n_rows, max_values) + 8 * n_labels + 48 * n_rows

    def values_in(self, n_rows: int, limit: float = math.inf) -> int:
        return self._among(n_rows, self.info.nnz, self.info.longest_row, limit)

    def _among(self, n_rows: int, total: int, longest: int, limit: float) -> int:
        """Values or labels in some random rows: their mean, and several deviations more."""
        likely = (n_rows + 6 * n_rows**0.5) * total / self.info.n_rows + longest
        everything = total * math.ceil(n_rows / self.info.n_rows)
        return int(min(likely, everything, n_rows * longest, limit + longest))
