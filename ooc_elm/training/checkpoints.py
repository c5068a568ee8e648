"""Saving a run as it goes, so that a killed one loses little."""

from __future__ import annotations

import logging
import os
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ooc_elm.data.source import RowSource
from ooc_elm.data.view import n_left_out
from ooc_elm.errors import ModelError, OutputError
from ooc_elm.head.sums import Addable, unpacked
from ooc_elm.members.problem import Checkpointer, Fitted, Proposal
from ooc_elm.members.registry import LEARNERS
from ooc_elm.model.archive import read_archive, write_archive
from ooc_elm.model.fitting.inputs import Inputs
from ooc_elm.model.state import model_records
from ooc_elm.options import flag_of
from ooc_elm.passes.gram import Totals
from ooc_elm.passes.tally import Tally
from ooc_elm.runtime.atomic import is_stream
from ooc_elm.runtime.machine import Budget
from ooc_elm.runtime.records import digest
from ooc_elm.runtime.shelf import Scratch

T = TypeVar("T")
logger = logging.getLogger("ooc_elm")

FORMAT = "ooc-elm-checkpoint"
LEAST_SECONDS = 5
# By default, checkpoints take at most this share of the time.
_TIME_SHARE = 0.02
_BYTES_A_SECOND = 4e8


@dataclass(eq=False)
class Checkpoint:
    """The results of the finished stages by name, and how far a Gram pass has come.

    The stages in `filed` each point into a file beside the checkpoint.
    """

    data_identity: str
    request: dict[str, Any]
    stages: dict[str, Any]
    filed: list[str]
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
    source = inputs.source
    request = inputs.request.as_json() | {
        "like": template and digest(template.frozen_parts()),
        "centres": centres and digest(centres.row_hashes()),
        "validation": validation and validation.identity(),
        "max_rows": source.info.n_rows if n_left_out(source) else None,
    }
    checkpoints = Checkpoints(Path(output), source, request, interval)
    if resume:
        checkpoints.load(inputs.job.budget)
    return replace(inputs, checkpoints=checkpoints)


def rows_to_resume(inputs: Inputs, output: str | Path | None) -> int | None:
    """The rows of the run that left a checkpoint. Another clock might choose others."""
    if output is None or is_stream(output) or not _path_beside(Path(output)).exists():
        return None
    saved, _ = _read(_path_beside(Path(output)), inputs.job.budget)
    return saved.request.get("max_rows") or inputs.source.info.n_rows


class Checkpoints(Checkpointer):
    """The checkpoint beside a model's `output`. `request` is all that the user asked for."""

    def __init__(
        self, output: Path, source: RowSource, request: dict[str, Any], interval: float | None
    ) -> None:
        self.path = _path_beside(output)
        self._filed: list[str] = []
        self._source, self._request, self._interval = source, request, interval
        self._stages: dict[str, Any] = {}
        self._unfinished: tuple[Checkpoint, Addable] | None = None
        self._identity = ""
        self._last_time, self._write_seconds = time.monotonic(), 0.0

    def load(self, budget: Budget) -> None:
        if not self.path.exists():
            logger.info("There is no checkpoint to resume, so training starts from the beginning.")
            return
        saved, sums = _read(self.path, budget)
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
        self._filed = [name for name in saved.filed if self._file_of(name).exists()]
        for name in set(saved.filed) - set(self._filed):
            saved.stages.pop(name, None)
        if sums or not self._filed:
            n_rows = self._source.info.n_rows
            logger.info("Resuming after %s of %s rows.", f"{saved.n_done:,}", f"{n_rows:,}")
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
        if n_done < self._source.info.n_rows and self._is_due(4 * totals.sums.size**2):
            self._write(totals.sums, totals.tally, totals.copies, n_done)

    def save_if_due(self) -> None:
        if self._is_due(0):
            self._write()

    def scratch(self, name: str) -> Scratch:
        path = self._file_of(name)
        if name not in self._filed:
            _unlink(path)  # an earlier run's model may still be reading it
            self._filed.append(name)
        weakref.finalize(self, _remove_orphan, path, self.path)
        return Scratch(path=path)

    def remove(self) -> None:
        _unlink(self.path)
        for name in {*self._filed, *LEARNERS}:
            _unlink(self._file_of(name))

    def _file_of(self, stage: str) -> Path:
        return Path(f"{self.path}-{stage}")

    def _is_due(self, n_bytes: int) -> bool:
        cost = max(self._write_seconds, n_bytes / _BYTES_A_SECOND)
        interval = (
            max(LEAST_SECONDS, cost / _TIME_SHARE) if self._interval is None else self._interval
        )
        return time.monotonic() - self._last_time >= interval

    def _write(self, sums: Addable | None = None, *progress: Any) -> None:
        start = time.monotonic()
        try:
            for name in self._filed:  # What the checkpoint points to must reach the disk first.
                with open(self._file_of(name), "r+b") as file:
                    os.fsync(file.fileno())
            record = Checkpoint(
                self._data_identity(), self._request, self._stages, self._filed, *progress
            )
            write_archive(self.path, FORMAT, record, sums)
        except (OutputError, OSError) as error:
            logger.warning("Training goes on without this checkpoint. %s", error)
        self._last_time = time.monotonic()
        self._write_seconds = self._last_time - start

    def _data_identity(self) -> str:
        self._identity = self._identity or self._source.identity()
        return self._identity


def _path_beside(output: Path) -> Path:
    return output.with_name(output.name + ".checkpoint")


def _read(path: Path, budget: Budget) -> tuple[Checkpoint, Addable | None]:
    of_members = (kind for learner in LEARNERS.values() for kind in learner.checkpoint_records)
    records = (*model_records(), *of_members, Checkpoint, Proposal, Fitted)
    return read_archive(path, FORMAT, records, budget)


def _remove_orphan(file: Path, checkpoint: Path) -> None:
    if not checkpoint.exists():
        _unlink(file)


def _unlink(path: Path) -> None:
    with suppress(FileNotFoundError, PermissionError):  # Windows keeps a file that is open
        path.unlink()
