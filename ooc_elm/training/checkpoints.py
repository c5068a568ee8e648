"""Saving a run as it goes, so that a killed one loses little."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ooc_elm.data.source import RowSource
from ooc_elm.errors import ModelError, OutputError
from ooc_elm.members.member import Fitted, Recall
from ooc_elm.members.nodes.fitting import MadeLayer
from ooc_elm.model.archive import read_archive, write_archive
from ooc_elm.model.state import RECORDS
from ooc_elm.options import flag_of
from ooc_elm.passes.gram import Totals
from ooc_elm.passes.tally import Tally
from ooc_elm.ridge.sums import Addable, unpacked
from ooc_elm.runtime.atomic import is_stream
from ooc_elm.runtime.machine import Budget
from ooc_elm.runtime.records import digest
from ooc_elm.training.inputs import Inputs
from ooc_elm.tuning.table import TUNING_RECORDS

T = TypeVar("T")
logger = logging.getLogger("ooc_elm")

FORMAT = "ooc-elm-checkpoint"
LEAST_SECONDS = 5
# By default, checkpoints take at most this share of the time.
_TIME_SHARE = 0.02
_BYTES_A_SECOND = 4e8


@dataclass(eq=False)
class Checkpoint:
    """The results of the finished stages by name, and how far a Gram pass has come."""

    data_identity: str
    request: dict[str, Any]
    stages: dict[str, Any]
    tally: Tally | None = None
    copies: np.ndarray | None = None
    n_done: int = 0


def with_checkpoints(
    inputs: Inputs, output: str | Path | None, interval: float | None, resume: bool
) -> Inputs:
    """The inputs, with a checkpoint beside `output` that is loaded if the run is to `resume`."""
    if output is None or is_stream(output):
        return inputs
    template, centres, validation = inputs.template, inputs.centres, inputs.validation
    request = inputs.request.as_json() | {
        "like": template and digest([m.frozen_parts() for m in template.members.values()]),
        "centres": centres and digest(centres.row_hashes()),
        "validation": validation and validation.identity(),
    }
    checkpoints = Checkpoints(Path(output), inputs.work.source, request, interval)
    if resume:
        checkpoints.load(inputs.work.job.budget)
    return replace(inputs, work=replace(inputs.work, checkpoints=checkpoints))


class Checkpoints(Recall):
    """The checkpoint beside a model's `output`. `request` is all that the user asked for."""

    def __init__(
        self, output: Path, source: RowSource, request: dict[str, Any], interval: float | None
    ) -> None:
        self.path = output.with_name(output.name + ".checkpoint")
        self._source, self._request, self._interval = source, request, interval
        self._stages: dict[str, Any] = {}
        self._unfinished: tuple[Checkpoint, Addable] | None = None
        self._identity = ""
        self._last_time, self._write_seconds = time.monotonic(), 0.0

    def load(self, budget: Budget) -> None:
        if not self.path.exists():
            logger.info("There is no checkpoint to resume, so training starts from the beginning.")
            return
        records = (*RECORDS, *TUNING_RECORDS, Checkpoint, Fitted, MadeLayer)
        saved, sums = read_archive(self.path, FORMAT, records, budget)
        remedy = "Repeat the first run's command, or leave out --resume to start again."
        if saved.data_identity != self._data_identity():
            raise ModelError(f"{self.path} was made from other data. {remedy}")
        for name, value in self._request.items():
            if saved.request.get(name) != value:
                was, now = (
                    v if v is not None else "auto" for v in (saved.request.get(name), value)
                )
                raise ModelError(
                    f"{self.path} was made with {flag_of(name)} {was}, not {now}. {remedy}"
                )
        logger.info(
            "Resuming after %s of %s rows.", f"{saved.n_done:,}", f"{self._source.info.n_rows:,}"
        )
        self._stages, self._unfinished = saved.stages, (saved, sums) if sums else None

    def stage(self, name: str, compute: Callable[[], T]) -> T:
        if name not in self._stages:
            self._stages[name] = compute()
        return self._stages[name]

    def replace(self, name: str, record: object) -> None:
        self._stages[name] = record

    def progress(self) -> tuple[Totals | None, int]:
        if not self._unfinished:
            return None, 0
        (saved, sums), self._unfinished = self._unfinished, None
        assert saved.tally is not None and saved.copies is not None
        return Totals(unpacked(sums), saved.tally, saved.copies), saved.n_done

    def offer(self, totals: Totals, n_done: int) -> None:
        cost = self._write_seconds or 4 * totals.sums.size**2 / _BYTES_A_SECOND
        interval = (
            max(LEAST_SECONDS, cost / _TIME_SHARE) if self._interval is None else self._interval
        )
        if n_done < self._source.info.n_rows and time.monotonic() - self._last_time >= interval:
            self._write(totals.sums, totals.tally, totals.copies, n_done)

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)

    def _write(self, sums: Addable | None = None, *progress: Any) -> None:
        start = time.monotonic()
        try:
            record = Checkpoint(self._data_identity(), self._request, self._stages, *progress)
            write_archive(self.path, FORMAT, record, sums)
        except OutputError as error:
            logger.warning("Training goes on without this checkpoint. %s", error)
        self._last_time = time.monotonic()
        self._write_seconds = self._last_time - start

    def _data_identity(self) -> str:
        self._identity = self._identity or self._source.identity()
        return self._identity
