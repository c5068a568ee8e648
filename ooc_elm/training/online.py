"""Online learning from an empty model."""

from __future__ import annotations

import logging
import math
import threading
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from ooc_elm import _restore
from ooc_elm.data.block import Block
from ooc_elm.data.labels import LabelSummary
from ooc_elm.data.source import BlockSource, Extra, RowSource
from ooc_elm.data.view import View, faded
from ooc_elm.errors import DataError, ModelError, OptionError
from ooc_elm.members.nodes.learner import layered_member
from ooc_elm.members.nodes.methods.method import NodeSettings
from ooc_elm.members.nodes.methods.registry import METHODS
from ooc_elm.model.changes.changing import checked_half_life
from ooc_elm.model.changes.history import History
from ooc_elm.model.fitting.amounts import amounts_for
from ooc_elm.model.indexing import Indexing
from ooc_elm.model.model import Model
from ooc_elm.model.pickling import Packed, pack, unpack
from ooc_elm.model.scoring import rows_for
from ooc_elm.model.state import model_records
from ooc_elm.objective.targets import Targets
from ooc_elm.options import Request
from ooc_elm.passes.counting import count_rows
from ooc_elm.passes.job import Job, open_job
from ooc_elm.runtime.machine import Budget
from ooc_elm.training import holding
from ooc_elm.training.inference import infer_task
from ooc_elm.training.train import train

logger = logging.getLogger("ooc_elm")

# While it has too few nodes, the layer is made again whenever the rows have grown by this factor.
_REFIT_GROWTH = 1.25


class OnlineELM:
    """Learns rows as they come, in chunks of any size, and keeps no archive of them.

    The first `hidden` rows (twice as many for fsvd) are held, and a provisional model answers.
    Then they become the hidden layer and settle every auto option, and later rows only update the
    sums. From there on the model does not depend on how the rows were cut into chunks. A stream
    whose first rows are sorted or trending is held for longer, but never without a bound.

    The keywords are `train`'s options, with `centres`, `index_base`, `mem` and `jobs`, and
    `half_life` as in `Model.update`.
    """

    # The names of the held rows' extra arrays: an exposure, or several targets.
    _extra: Extra = {}  # noqa: RUF012

    def __init__(
        self,
        method: str = "rkelm",
        hidden: int = 500,
        *,
        centres: Any = None,
        index_base: int | None = None,
        half_life: float | None = None,
        mem: str | int | None = None,
        jobs: int | None = None,
        **options: Any,
    ) -> None:
        hidden = hidden if centres is None else np.shape(centres)[0]
        self._keywords = {"method": method, "hidden": hidden, "direct": False} | options
        self._request = request = Request.take_from(self._keywords)
        if unknown := Request.others(self._keywords):
            raise TypeError(f"OnlineELM got an unexpected keyword argument {next(iter(unknown))!r}")
        settings = NodeSettings.of(request, method="fsvd")
        is_exact = settings.method in METHODS and layered_member(settings.method).exact
        if not (is_exact and request.hidden):
            raise OptionError(
                "Online learning needs a number for hidden, and the method rkelm, fsvd, svd or elm."
            )
        rows_a_node = METHODS[settings.method].rows_a_node(settings)
        self._rows_to_hold = math.ceil(request.hidden * rows_a_node)
        self._centres, self._index_base, self._run = centres, index_base, {"mem": mem, "jobs": jobs}
        self._indexing: Indexing | None = None
        self._half_life, self._lock = checked_half_life(half_life), threading.RLock()
        self._held: list[Block] = []
        # The most rows and values to hold, once the first rows have proved untypical.
        self._longer: tuple[int, int] | None = None
        self._model: Model | None = None
        self._frozen = False
        self._rows_at_fit = 0

    def __reduce__(self) -> tuple[Any, ...]:
        with self._lock:
            fields = {k: v for k, v in vars(self).items() if k not in ("_request", "_lock")}
        records = {name: fields.pop(name) for name in ("_indexing", "_held")}
        return _restore, ("OnlineELM", fields, pack(records))

    @classmethod
    def _restored(cls, fields: dict[str, Any], packed: Packed) -> OnlineELM:
        online = cls.__new__(cls)
        online.__setstate__(fields | unpack(packed, (*model_records(), Block, LabelSummary))[0])
        return online

    def __setstate__(self, fields: dict[str, Any]) -> None:
        if "_options" in fields:  # release 1.0.0
            held = [fields["_held"]] if fields["_held"] else []
            fields = fields | {"_held": held, "_longer": None, "_half_life": None}
            del fields["_options"]
        request = Request.take_from(fields["_keywords"])
        vars(self).update(fields, _request=request, _lock=threading.RLock())

    @property
    def frozen(self) -> bool:
        """Whether enough rows have come to fix the hidden layer."""
        return self._frozen

    @property
    def model(self) -> Model:
        """The model of all rows so far; save it, merge it or evaluate it as any other."""
        if model := self._model:
            return model
        with self._lock:
            if not self._model:
                self._make_provisional()
            assert self._model
            return self._model

    def partial_fit(
        self, data: Any, y: Any = None, *, weights: Any = None, exposure: Any = None
    ) -> OnlineELM:
        """Learn a matrix with its labels, or a file. Returns this object."""
        with self._lock:
            if self._longer and self._is_changed_elsewhere():
                self._freeze(self.model)  # a new fit to the held rows would undo that change
            if self._frozen:
                self._teach(self.model, data, y, weights=weights, exposure=exposure)
                return self
            with open_job(data, exposure=exposure, **self._limits) as job:
                if self._indexing:
                    wanted: dict[str, Any] = {"weights": weights, "adds_categories": True}
                    opened = rows_for(self._indexing, job, data, y, **wanted)
                else:
                    opened = job.rows(data, y, weights=weights, index_base=self._index_base or 0)
                with opened as source:
                    self._hold(source, job.budget)
        return self

    def predict(self, data: Any) -> Any:
        """As `Model.predict`."""
        return self.model.predict(data, **self._limits)

    def decision_function(self, data: Any) -> np.ndarray:
        """As `Model.decision_function`."""
        return self.model.decision_function(data, **self._limits)

    def predict_proba(self, data: Any) -> np.ndarray:
        """As `Model.predict_proba`; calibrated on the rows that were held."""
        return self.model.predict_proba(data, **self._limits)

    @property
    def _limits(self) -> dict[str, Any]:
        return {name: value for name, value in self._run.items() if value is not None}

    def _hold(self, source: RowSource, budget: Budget) -> None:
        """Nothing changes until all that can fail is done."""
        info, held, longer = source.info, self._held, self._longer
        if held and info.extra != self._extra:
            raise DataError(
                f"{info.name} differs from the earlier rows in its targets or in having an "
                "exposure. Give every chunk the same."
            )
        self._extra = info.extra
        amounts = amounts_for(self._request, info)
        targets = Targets(self._task(info.labels, info.n_rows), amounts=amounts).including(info)
        indexing = (self._indexing or Indexing.of(info, self._index_base)).having_learned(info)
        n_before = holding.n_rows_in(held)

        def read_until(n_rows: int) -> Iterator[Block]:
            for block in source.blocks(
                holding.n_rows_in(held) - n_before, n_rows - n_before, owned=True
            ):
                targets.encode(block)  # refuses now what a later fit would
                yield replace(block, labels=info.labels)

        if not longer:
            held = holding.stacked(held, list(read_until(self._rows_to_hold)))
            if holding.n_rows_in(held) == self._rows_to_hold:
                longer = self._longer_hold(holding.joined(held), budget)
        if longer:
            room = longer[1] - holding.n_values_in(held)
            held = holding.stacked(held, holding.first_rows(read_until(longer[0]), room))
        n_held, (most_rows, most_values) = (
            holding.n_rows_in(held),
            longer or (self._rows_to_hold, math.inf),
        )
        if n_held == most_rows or holding.n_values_in(held) >= most_values:
            model = self._fit(holding.joined(held), indexing)
            if info.n_rows > n_held - n_before:
                self._teach(model, self._tail(source, n_held - n_before, indexing))
            self._freeze(model)
            self._indexing = indexing
            return
        if self._model and self._still_serves(self._model, held, bool(longer)):
            self._teach_provisional(self._model, self._tail(source, 0, indexing))
        else:
            self._model = None
        self._held, self._longer, self._indexing = held, longer, indexing

    def _longer_hold(self, first: Block, budget: Budget) -> tuple[int, int] | None:
        """The most rows and values to hold, if the first rows cannot stand for the stream."""
        request, most = self._request, holding.longer_hold(first.n_rows, budget.total_bytes)
        if request.plain or self._centres is not None or first.nnz >= most[1]:
            return None
        task = self._task(first.labels, first.n_rows)
        if reason := holding.what_is_untypical(first, task, request.class_weight == "balanced"):
            logger.info("Up to %d rows are held. The first are not typical: %s.", most[0], reason)
        return most if reason else None

    def _still_serves(self, model: Model, held: list[Block], is_longer: bool) -> bool:
        n_held = holding.n_rows_in(held)
        if is_longer:
            return self._rows_at_fit == holding.last_stage(self._rows_to_hold, n_held)
        is_same_task = model.task == self._task(holding.joined(held).labels, n_held)
        return is_same_task and n_held < _REFIT_GROWTH * self._rows_at_fit

    def _is_changed_elsewhere(self) -> bool:
        if not self._model:
            return False
        state = self._model._state
        changes = set(state.history.changes) - {"rows_learned"}
        return bool(changes) or state.tally.n_rows != holding.n_rows_in(self._held)

    def _make_provisional(self) -> None:
        if not (self._held and self._indexing):
            raise ModelError("No rows have been learned yet. Call partial_fit first.")
        n_held = holding.n_rows_in(self._held)
        # At fixed counts of rows, so that the model does not depend on the chunks.
        n_fitted = holding.last_stage(self._rows_to_hold, n_held) if self._longer else n_held
        rows = holding.joined(self._held)
        model = self._fit(rows.slice(0, n_fitted), self._indexing)
        if n_held > n_fitted:
            rest = BlockSource(rows.slice(n_fitted, n_held), "The held rows")
            self._teach_provisional(model, self._tail(rest, 0, self._indexing))
        self._model, self._rows_at_fit = model, n_fitted

    def _freeze(self, model: Model) -> None:
        self._model, self._held, self._longer, self._frozen = model, [], None, True

    def _teach(self, model: Model, data: Any, y: Any = None, **more: Any) -> None:
        model.update(data, y, half_life=self._half_life, again=True, **more, **self._run)

    def _teach_provisional(self, model: Model, source: RowSource) -> None:
        """Without warnings about drift, which the next fit to the held rows will follow."""
        with model._watch.resting():
            self._teach(model, source)

    def _task(self, labels: Any, n_rows: int) -> str:
        return self._request.task or (
            "regression" if self._extra else infer_task(labels, n_rows)[0]
        )

    def _fit(self, held: Block, indexing: Indexing) -> Model:
        keywords: dict[str, Any] = self._keywords | self._run
        if held.n_rows < self._rows_to_hold:  # Only the full hold can leave the task in doubt.
            keywords["task"] = self._task(held.labels, held.n_rows)
        if self._centres is None:
            share = min(Fraction(1), Fraction(held.n_rows, self._rows_to_hold))
            keywords["hidden"] = math.ceil(int(self._request.hidden or 1) * share)
        source = self._tail(BlockSource(held, "The first chunk"), 0, indexing)
        rows = faded(source, self._half_life) if self._half_life else source
        base = indexing.base if indexing.known else None
        model = train(rows, centres=self._centres, index_base=base, dry_run=False, **keywords)
        if not self._half_life:
            return model
        # The tally is of the rows as they were given, which is how a refit names them.
        run: dict[str, Any] = self._run
        tally = count_rows(source, model._state.targets, Job(Budget.resolve(**run)))
        return Model(replace(model._state, tally=tally, history=History(has_faded=True)))

    def _tail(self, source: RowSource, start: int, indexing: Indexing) -> View:
        """A source's rows from `start` on, whose indices already follow `indexing`."""
        return View(
            source,
            f"from {start}",
            rows=[range(start, source.info.n_rows)],
            labels=source.info.labels,
            index_base=indexing.base,
            is_matrix=not indexing.known,
            dense_width=indexing.dense_width,
            column_names=indexing.column_names,
            schema=indexing.schema,
            extra=self._extra,
        )
