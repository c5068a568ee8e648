"""How many features some rows will use, judged from one small sample."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ooc_elm.data.source import RowSource, SourceInfo
from ooc_elm.hidden.projections import DENSE_SHARE, dense_limit
from ooc_elm.hidden.rows import count_distinct
from ooc_elm.passes.draws import CHUNK_VALUES, Draw
from ooc_elm.passes.planner import SLACK_BYTES
from ooc_elm.runtime.machine import Budget

_ROWS = 2048
_MARGIN = 1.15


@dataclass(frozen=True)
class Census:
    """A sample's values, distinct features and common ones. Without it, bounds are worst cases."""

    n_values: int = 0
    n_distinct: int = 0
    n_common: int = 0

    @classmethod
    def of(cls, source: RowSource, budget: Budget) -> Census:
        reading = source.info.read_bytes + 32 * (CHUNK_VALUES + source.info.most_items)
        if SLACK_BYTES + reading > budget.free_bytes:
            return cls()
        sample = Draw(source, 0, 1, hold_out=False).sample(_ROWS, CHUNK_VALUES - CHUNK_VALUES // 8)
        _, counts = count_distinct(sample.indices)
        return cls(sample.nnz, len(counts), int((counts >= DENSE_SHARE / 2 * sample.n_rows).sum()))

    def distinct(self, info: SourceInfo, n_values: int) -> int:
        """The most features among some values. Their number grows ever more slowly."""
        n_values = min(n_values, 2 * info.nnz)
        bound = -info.n_features * math.expm1(-n_values / max(info.n_features, 1))
        if self.n_values:
            bound = min(bound, _MARGIN * self.n_distinct * max(1, n_values / self.n_values))
        return int(bound) + 1

    def dense(self, info: SourceInfo) -> int:
        """The most features that get real weight rows."""
        limit = min(info.n_features, dense_limit(_MARGIN * info.nnz / info.n_rows))
        return min(limit, self.n_common) if self.n_distinct > 2 * limit else limit
