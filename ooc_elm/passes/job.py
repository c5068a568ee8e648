"""What every command that reads rows starts with: the rows, the budget and where tasks run."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ooc_elm.data.arrays.in_memory import with_exposure
from ooc_elm.data.locations import paths_in, scratch_parent, source_path
from ooc_elm.data.opening import open_rows
from ooc_elm.data.reading import ReadingOptions, column_names
from ooc_elm.data.source import RowSource, is_source
from ooc_elm.data.tables.options import TableRequest
from ooc_elm.data.tables.suitability import options_for
from ooc_elm.errors import DataError
from ooc_elm.passes.planner import Footprint, Plan, plan_pass
from ooc_elm.runtime.atomic import PathLike, check_output
from ooc_elm.runtime.executors import Cluster, connect
from ooc_elm.runtime.machine import Budget, release_memory


@dataclass(frozen=True)
class Job:
    budget: Budget
    tmp_dir: Path | None = None
    cluster: Cluster | None = None
    # Every figure that was checked against the budget; the largest is the job's planned peak.
    ledger: list[int] = field(default_factory=list)
    reading: ReadingOptions = field(default_factory=ReadingOptions)
    # The values of exposure=, where it does not name a column.
    exposure: Any = None

    def holding(self, n_bytes: int) -> Job:
        """This job, for steps that run while `n_bytes` more stay in memory."""
        baseline = self.budget.baseline_bytes + n_bytes
        return replace(self, budget=replace(self.budget, baseline_bytes=baseline))

    def require(self, planned_bytes: int, what: str, remedy: str = "") -> None:
        self.budget.require_total(planned_bytes, what, remedy)
        self.ledger.append(planned_bytes)

    def plan(self, source: RowSource, footprint: Footprint, what: str) -> Plan:
        """A plan that fits, or `BudgetError`."""
        plan = plan_pass(source.info, footprint, self.budget, source.shareable, self.cluster)
        self.require(plan.planned_bytes, what)
        return plan

    @contextmanager
    def rows(
        self,
        data: Any,
        y: Any = None,
        *,
        weights: Any = None,
        index_base: int = 0,
        **wanted: Any,
    ) -> Iterator[RowSource]:
        """Open `data` by the job's options. `wanted` has the other fields of a `TableRequest`."""
        with open_rows(
            data,
            y,
            weights=weights,
            index_base=index_base,
            request=TableRequest(self.reading, **wanted),
            budget=self.budget,
            tmp_dir=self.tmp_dir,
        ) as source:
            if not source.info.n_rows:
                raise DataError(f"{source.info.name} has no rows. Give at least one.")
            if paths_in(data):  # converting text leaves freed pages behind
                release_memory()
            yield source if self.exposure is None else with_exposure(source, self.exposure)

    def for_other_rows(self, data: Any, y: Any, is_table: bool) -> tuple[Job, Any]:
        """The job that opens test, validation or refit rows, and the `y` to give with them.

        `y` may name their labels. Otherwise the name of a column serves any table or AnnData
        file, while a file of labels serves only the rows that it came with.
        """
        files, target = paths_in(data), self.reading.target
        if paths_in(y) and (files or is_table):
            target, y = column_names("labels", y), None
        elif y is not None or not (is_table or any(str(f).endswith(".h5ad") for f in files)):
            target = ()
        return replace(self, reading=replace(self.reading, target=target), exposure=None), y


@contextmanager
def open_job(
    *inputs: Any,
    writes: PathLike | None = None,
    mem: str | int | None = None,
    jobs: int | None = None,
    tmp_dir: PathLike | None = None,
    cluster: Any = None,
    exposure: Any = None,
    **reading: Any,
) -> Iterator[Job]:
    """Take the keywords that all row-reading calls share.

    `inputs` are all the data that the job will open, so that options which serve none of them
    are refused at once. So is a file that the job `writes`, if it cannot be written or is an
    input. Temporary files go beside that file, or beside the first input.
    """
    column, values = (exposure, None) if isinstance(exposure, str) else (None, exposure)
    options = options_for(inputs, exposure=column, **reading)
    named = [getattr(data, "path", None) if is_source(data) else data for data in inputs]
    if writes is not None:
        # A pair of rows and labels may name two files.
        parts = [part for data in named for part in (data if isinstance(data, tuple) else [data])]
        files = [source_path(path) for data in [*parts, options.target] for path in paths_in(data)]
        check_output(writes, files)
    folder = scratch_parent(tmp_dir, named, writes)
    with connect(cluster, jobs) as connected:
        yield Job(Budget.resolve(mem, jobs), folder, connected, reading=options, exposure=values)
