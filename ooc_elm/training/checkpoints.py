"""Saving a Gram pass as it goes, so that a killed run loses little."""

from __future__ import annotations

import logging
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ooc_elm.data.source import RowSource
from ooc_elm.errors import ModelError, OutputError
from ooc_elm.model.archive import read_archive, write_archive
from ooc_elm.model.state import RECORDS
from ooc_elm.passes.gram import Totals
from ooc_elm.passes.tally import Tally
from ooc_elm.ridge.sums import unpacked
from ooc_elm.runtime.machine import Budget
from ooc_elm.training.direct import DirectFit
from ooc_elm.training.options import Options, flag_of
from ooc_elm.training.preparation import Prepared

logger = logging.getLogger("ooc_elm")

FORMAT = "ooc-elm-checkpoint"
LEAST_SECONDS = 5
# By default, checkpoints take at most this share of the time.
_TIME_SHARE = 0.02
_BYTES_A_SECOND = 4e8


@dataclass(eq=False)
class Checkpoint:
    data_identity: str
    request: dict[str, Any]
    prepared: Prepared
    tally: Tally
    copies: np.ndarray
    n_done: int


class Checkpoints:
    """The checkpoint beside a model's `output`. `request` is all that the user asked for."""

    def __init__(
        self,
        output: Path | None,
        source: RowSource,
        request: dict[str, Any],
        interval: float | None,
    ) -> None:
        self.path = output and output.with_name(output.name + ".checkpoint")
        self._source, self._request, self._interval = source, request, interval
        self._identity = ""
        self._last_time, self._write_seconds = time.monotonic(), 0.0

    def load(self, budget: Budget) -> tuple[Prepared, Totals, int] | None:
        if not (self.path and self.path.exists()):
            logger.info("There is no checkpoint to resume, so training starts from the beginning.")
            return None
        records = (*RECORDS, Checkpoint, Prepared, DirectFit, Options)
        saved, sums = read_archive(self.path, FORMAT, records, budget)
        remedy = "Repeat the first run's command, or leave out --resume to start again."
        if sums is None or saved.data_identity != self._data_identity():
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
        return saved.prepared, Totals(unpacked(sums), saved.tally, saved.copies), saved.n_done

    def offer(self, prepared: Prepared, totals: Totals, n_done: int) -> None:
        """Save if it is time to."""
        cost = self._write_seconds or 4 * totals.sums.size**2 / _BYTES_A_SECOND
        interval = (
            max(LEAST_SECONDS, cost / _TIME_SHARE) if self._interval is None else self._interval
        )
        start = time.monotonic()
        if (
            not self.path
            or n_done == self._source.info.n_rows
            or start - self._last_time < interval
        ):
            return
        prepared = replace(prepared, options=Options(**prepared.options.settings()))
        state = (prepared, totals.tally, totals.copies, n_done)
        try:
            record = Checkpoint(self._data_identity(), self._request, *state)
            write_archive(self.path, FORMAT, record, totals.sums)
        except OutputError as error:
            logger.warning("Training goes on without this checkpoint. %s", error)
        self._last_time = time.monotonic()
        self._write_seconds = self._last_time - start

    def remove(self) -> None:
        if self.path:
            self.path.unlink(missing_ok=True)

    def _data_identity(self) -> str:
        self._identity = self._identity or self._source.identity()
        return self._identity
