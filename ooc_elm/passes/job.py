"""What every command that reads rows starts with: the rows, the budget and where tasks run."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ooc_elm.data.locations import paths_in
from ooc_elm.data.opening import open_rows
from ooc_elm.data.source import RowSource
from ooc_elm.data.tables.options import KEYWORDS, one_target
from ooc_elm.errors import DataError
from ooc_elm.passes.planner import Footprint, Plan, plan_pass, require
from ooc_elm.runtime.executors import Cluster, connect
from ooc_elm.runtime.machine import Budget, release_memory


@dataclass(frozen=True)
class Job:
    budget: Budget
    tmp_dir: Path | None = None
    cluster: Cluster | None = None
    # Every figure that was checked against the budget; the largest is the job's planned peak.
    ledger: list[int] = field(default_factory=list)

    def holding(self, n_bytes: int) -> Job:
        """This job, for steps that run while `n_bytes` more stay in memory."""
        baseline = self.budget.baseline_bytes + n_bytes
        return replace(self, budget=replace(self.budget, baseline_bytes=baseline))

    def require(self, planned_bytes: int, what: str, remedy: str = "") -> None:
        require(planned_bytes, self.budget, what, remedy)
        self.ledger.append(planned_bytes)

    def plan(self, source: RowSource, footprint: Footprint, what: str) -> Plan:
        """A plan that fits, or `BudgetError`."""
        plan = plan_pass(source.info, footprint, self.budget, source.shareable, self.cluster)
        self.require(plan.planned_bytes, what)
        return plan

    @contextmanager
    def rows(self, data: Any, y: Any = None, **reading: Any) -> Iterator[RowSource]:
        with open_rows(data, y, budget=self.budget, tmp_dir=self.tmp_dir, **reading) as source:
            if not source.info.n_rows:
                raise DataError(f"{source.info.name} has no rows. Give at least one.")
            if paths_in(data):  # converting text leaves freed pages behind
                release_memory()
            yield source


@contextmanager
def start_job(
    *,
    mem: str | int | None = None,
    jobs: int | None = None,
    tmp_dir: str | Path | None = None,
    cluster: Any = None,
    labels: str | None = None,
    label_weights: bool = False,
    multilabel: bool = False,
    skip_bad_lines: bool = False,
    **table_options: Any,
) -> Iterator[tuple[Job, dict[str, Any]]]:
    """Take the keywords that all row-reading calls share; yield the job and those for `rows`."""
    if unknown := [name for name in table_options if name not in KEYWORDS]:
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
    target = table_options.pop("target", None)
    reading = table_options | {
        "labels": one_target(labels, target),
        "label_weights": label_weights,
        "multilabel": multilabel,
        "skip_bad_lines": skip_bad_lines,
    }
    with connect(cluster, jobs) as connected:
        folder = Path(tmp_dir).absolute() if tmp_dir else None
        yield Job(Budget.resolve(mem, jobs), folder, connected), reading
