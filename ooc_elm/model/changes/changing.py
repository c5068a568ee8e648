"""The arguments of `update`, `forget` and `merge`: checking them, and opening their rows."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any

from ooc_elm.data.frames import library_of
from ooc_elm.data.locations import paths_in
from ooc_elm.data.source import RowSource, is_source
from ooc_elm.errors import OptionError
from ooc_elm.model.indexing import Indexing
from ooc_elm.model.scoring import rows_for
from ooc_elm.objective.targets import Targets
from ooc_elm.passes.job import Job


def checked_penalty(C: Any) -> float:
    if isinstance(C, bool | str) or not 0 < C < math.inf:
        raise OptionError(f"-C is {C!r}. Give a positive number.")
    return float(C)


def checked_half_life(half_life: Any, refit: Any = None) -> float | None:
    if half_life is None:
        return None
    if isinstance(half_life, bool) or not (
        isinstance(half_life, Real) and 0 < float(half_life) < math.inf
    ):
        raise OptionError(f"--half-life is {half_life!r}. Give a positive number of rows.")
    if refit is not None:
        raise OptionError("--half-life fades old rows, and --refit weighs all alike. Give one.")
    return float(half_life)


@contextmanager
def rows_to_refit(
    refit: Any, indexing: Indexing, targets: Targets, job: Job
) -> Iterator[RowSource | None]:
    """`refit` is None, data with its own labels, `(data, y)` or `(X, y, weights)`."""
    if refit is None:
        yield None
        return
    is_tuple = isinstance(refit, tuple) and len(refit) in (2, 3)
    if not (is_tuple or paths_in(refit) or is_source(refit) or library_of(refit)):
        raise OptionError("refit must be paths, a Dataset, a table, (X, y) or (X, y, weights).")
    data, y, weights = (*refit, None)[:3] if is_tuple else (refit, None, None)
    job, y = job.for_other_rows(data, y, is_table=bool(indexing.schema))
    with rows_for(indexing, job, data, y, targets, weights=weights) as rows:
        yield rows
