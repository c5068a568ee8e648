"""Online learning from an empty model."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ooc_elm import _restore
from ooc_elm.data.block import Block
from ooc_elm.data.labels import LabelSummary
from ooc_elm.data.source import BlockSource, RowSource, row_range
from ooc_elm.errors import ModelError, OptionError
from ooc_elm.members.table import layered_member
from ooc_elm.methods.method import NodeSettings
from ooc_elm.methods.table import METHODS
from ooc_elm.model.indexing import Indexing
from ooc_elm.model.model import Model
from ooc_elm.model.pickling import Packed, pack, unpack
from ooc_elm.model.scoring import rows_for
from ooc_elm.model.state import RECORDS
from ooc_elm.options import Request
from ooc_elm.passes.job import start_job
from ooc_elm.passes.targets import Targets
from ooc_elm.training.inference import infer_task
from ooc_elm.training.train import train

# Until the layer is frozen, it is made again whenever the held rows have grown by this factor.
_REFIT_GROWTH = 1.25


class OnlineELM:
    """Learns rows as they come, in chunks of any size, and keeps no archive of them.

    The first `hidden` rows (twice as many for fsvd) are held, and a provisional model answers.
    Then they become the hidden layer and settle every auto option, and later rows only update the
    sums. From there on the model does not depend on how the rows were cut into chunks.

    The keywords are `train`'s options, with `centres`, `index_base`, `mem` and `jobs`.
    """

    def __init__(
        self,
        method: str = "rkelm",
        hidden: int = 500,
        *,
        centres: Any = None,
        index_base: int | None = None,
        mem: str | int | None = None,
        jobs: int | None = None,
        **options: Any,
    ) -> None:
        hidden = hidden if centres is None else np.shape(centres)[0]
        self._keywords = {"method": method, "hidden": hidden, "direct": False} | options
        unknown = dict(self._keywords)
        self._request = request = Request.take_from(unknown)
        if unknown:
            raise TypeError(f"OnlineELM got an unexpected keyword argument {next(iter(unknown))!r}")
        settings = NodeSettings.of(request, method="fsvd")
        if "update" not in layered_member(settings.method).exact or not request.hidden:
            raise OptionError("Online learning needs a number for hidden, and any method but kelm.")
        rows_a_node = METHODS[settings.method].rows_a_node(settings)
        self._rows_to_hold = math.ceil(request.hidden * rows_a_node)
        self._centres, self._index_base, self._run = centres, index_base, {"mem": mem, "jobs": jobs}
        self._indexing: Indexing | None = None
        self._held: Block | None = None
        self._model: Model | None = None
        self._frozen = False
        self._rows_at_fit = 0

    def __reduce__(self) -> tuple[Any, ...]:
        fields = {name: value for name, value in vars(self).items() if name != "_request"}
        records = {name: fields.pop(name) for name in ("_indexing", "_held")}
        return _restore, ("OnlineELM", fields, pack(records))

    @classmethod
    def _restored(cls, fields: dict[str, Any], packed: Packed) -> OnlineELM:
        online = cls.__new__(cls)
        online.__setstate__(fields | unpack(packed, (*RECORDS, Block, LabelSummary))[0])
        return online

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields, _request=Request.take_from(dict(fields["_keywords"])))
        vars(self).pop("_options", None)  # release 1.0.0 had it

    @property
    def frozen(self) -> bool:
        """Whether enough rows have come to fix the hidden layer."""
        return self._frozen

    @property
    def model(self) -> Model:
        """The model of all rows so far; save it, merge it or evaluate it as any other."""
        if self._model is None:
            if self._held is None:
                raise ModelError("No rows have been learned yet. Call partial_fit first.")
            self._model, self._rows_at_fit = self._fit(self._held), self._held.n_rows
        return self._model

    def partial_fit(self, data: Any, y: Any = None, *, weights: Any = None) -> OnlineELM:
        """Learn a matrix with its labels, or a file. Returns this object."""
        if self._frozen:
            self.model.update(data, y, weights=weights, **self._run)
            return self
        with start_job(**self._run) as (job, _):  # type: ignore[arg-type]
            if self._indexing:
                opened = rows_for(self._indexing, job, data, y, weights=weights)
            else:
                opened = job.rows(data, y, weights=weights, index_base=self._index_base or 0)
            with opened as source:
                self._hold(source)
        return self

    def predict(self, data: Any) -> Any:
        """As `Model.predict`."""
        return self.model.predict(data)

    def decision_function(self, data: Any) -> np.ndarray:
        """As `Model.decision_function`."""
        return self.model.decision_function(data)

    def predict_proba(self, data: Any) -> np.ndarray:
        """As `Model.predict_proba`; calibrated on the rows that were held."""
        return self.model.predict_proba(data)

    def _hold(self, source: RowSource) -> None:
        info, earlier = source.info, [self._held] if self._held else []
        Targets(self._task(info.labels, info.n_rows)).including(info)
        self._indexing = (self._indexing or Indexing.of(info, self._index_base)).having_learned(
            info
        )
        wanted = self._rows_to_hold - sum(block.n_rows for block in earlier)
        new = [replace(block, labels=info.labels) for block in source.blocks(0, wanted, owned=True)]
        held = Block.concatenate([*earlier, *new])
        held = replace(held, labels=held.count_labels())
        if held.n_rows == self._rows_to_hold:
            model = self._fit(held)
            if info.n_rows > wanted:
                model.update(_Tail(source, wanted, self._indexing), **self._run)
            self._model, self._held, self._frozen = model, None, True
            return
        same_task = self._model and self._model.task == self._task(held.labels, held.n_rows)
        if self._model and same_task and held.n_rows < _REFIT_GROWTH * self._rows_at_fit:
            self._model.update(_Tail(source, 0, self._indexing), **self._run)
        else:
            self._model = None
        self._held = held

    def _task(self, labels: Any, n_rows: int) -> str:
        return self._request.task or infer_task(labels, n_rows)[0]

    def _fit(self, held: Block) -> Model:
        assert self._indexing is not None
        keywords: dict[str, Any] = self._keywords | self._run
        if self._centres is None:
            keywords["hidden"] = math.ceil(
                int(self._request.hidden or 1) * held.n_rows / self._rows_to_hold
            )
        source = _Tail(BlockSource(held, "The first chunk"), 0, self._indexing)
        base = self._indexing.base if self._indexing.known else None
        return train(source, centres=self._centres, index_base=base, dry_run=False, **keywords)


class _Tail:
    """A source's rows from `start` on, whose indices already follow `indexing`."""

    shareable = False

    def __init__(self, source: RowSource, start: int, indexing: Indexing) -> None:
        self._source, self._start = source, start
        self.info = replace(
            source.info,
            n_rows=source.info.n_rows - start,
            index_base=indexing.base,
            is_matrix=not indexing.known,
            dense_width=indexing.dense_width,
            column_names=indexing.column_names,
        )

    def identity(self) -> str:
        return f"{self._source.identity()}:{self._start}"

    def blocks(
        self, start: int = 0, stop: int | None = None, *, owned: bool = False
    ) -> Iterator[Block]:
        start, stop = row_range(start, stop, self.info.n_rows)
        return self._source.blocks(self._start + start, self._start + stop, owned=owned)

    def take(self, row_numbers: Any) -> Block:
        return self._source.take(np.asarray(row_numbers) + self._start)
