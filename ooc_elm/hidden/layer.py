"""The hidden layer: the frozen map from rows to node outputs.

It emits codes z, with H = shift + step * z. Floating-point codes are H less its mean, which
keeps float32 sums accurate; 8-bit codes spread each node's range over 255 levels.
"""

from __future__ import annotations

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from ooc_elm.hidden import _activate
from ooc_elm.hidden.projections import DrawnRows, Projection, Projector
from ooc_elm.hidden.responses import Response
from ooc_elm.hidden.rows import SLICE_ROWS, Csr, FeatureTable, Rows, slices
from ooc_elm.hidden.scaling import Scaler
from ooc_elm.old_pickles import former_names
from ooc_elm.runtime.team import Team

CODE_TYPES = {"float64": np.float64, "float32": np.float32, "int8": np.int8}
LEVELS = 254
__getattr__ = former_names(__name__)


@dataclass(eq=False)
class Nodes:
    """Nodes that were made together, with one value a node in each array but the last.

    `mean`, `low` and `high` describe the outputs on the calibration sample. `row_hashes` has the
    feature hashes of the training rows that the weights were made from.
    """

    projection: Projection
    scale: np.ndarray
    offset: np.ndarray
    row_scale: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    row_hashes: np.ndarray

    def __len__(self) -> int:
        return len(self.scale)

    def prefix(self, count: int) -> Nodes:
        if count >= len(self):
            return self
        projection = self.projection.prefix(count)
        if isinstance(projection, DrawnRows):
            n_rows = len(projection.rows)
        else:
            n_rows = len(self.row_hashes) * count // len(self)
        arrays = {f.name: getattr(self, f.name)[:count] for f in fields(self)[1:-1]}
        return Nodes(projection, row_hashes=self.row_hashes[:n_rows], **arrays)

    def coding(self, precision: str) -> tuple[np.ndarray, np.ndarray]:
        """Each node's shift and step, exact in float32 so that every precision undoes them."""
        if precision == "int8":
            step = np.maximum(self.high - self.low, 1e-6) / LEVELS
            return _rounded((self.low + self.high) / 2), 1 / _rounded(1 / step)
        return _rounded(self.mean), np.ones(len(self))


def _rounded(values: np.ndarray) -> np.ndarray:
    return values.clip(-1e38, 1e38).astype(np.float32).astype(np.float64)


class _NodeEncoder:
    """One `Nodes` in the arithmetic of a precision."""

    def __init__(self, nodes: Nodes, projector: Projector, precision: str) -> None:
        dtype = np.float64 if precision == "float64" else np.float32
        shift, step = nodes.coding(precision)
        self.projector = projector.astype(dtype)
        self.affine: list[np.ndarray] = [
            a.astype(dtype) for a in (nodes.scale, nodes.offset, nodes.row_scale)
        ]
        self.shift: np.ndarray = shift.astype(dtype)
        self.inverse_step = (1 / step).astype(dtype) if precision == "int8" else None

    def encode(self, rows: Rows, response: Response, out: np.ndarray) -> None:
        u = self.projector(rows)
        norms = rows.squared_norms().astype(u.dtype)
        function = response.function
        scale, offset, row_scale = self.affine
        if u.dtype == np.float64 or function not in _activate.FUNCTIONS:
            response.apply(u, norms, scale, offset, row_scale)
            if self.inverse_step is None:
                np.subtract(u, self.shift, out=out)
                return
            function, scale, offset = "identity", np.ones_like(scale), np.zeros_like(offset)
        terms, factors = (norms, row_scale) if function.endswith("decay") else (None, None)
        _activate.activate(
            function, u, scale, offset, terms, factors, self.shift, self.inverse_step, out
        )


@dataclass(eq=False)
class Layer:
    """After the `parts` comes a node for each of the `indicators`, the features of categories that
    updates brought. Its code is 1 in a row that has the feature, and its output that node's step.
    """

    scaling: Scaler
    response: Response
    parts: list[Nodes]
    precision: str = "float64"
    indicators: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    indicator_steps: np.ndarray = field(default_factory=lambda: np.zeros(0))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(Layer(state["scaling"], state["response"], [])) | state)

    @property
    def n_hidden(self) -> int:
        return sum(map(len, self.parts)) + len(self.indicators)

    @cached_property
    def coding(self) -> tuple[np.ndarray, np.ndarray]:
        last = 0 * self.indicator_steps, self.indicator_steps
        shift, step = np.hstack([*(part.coding(self.precision) for part in self.parts), last])
        return shift, step

    @cached_property
    def _encoders(self) -> list[_NodeEncoder]:
        return self._encoders_from([part.projection.compile(self.scaling) for part in self.parts])

    def _encoders_from(self, projectors: list[Projector]) -> list[_NodeEncoder]:
        with np.errstate(all="ignore"):
            return [
                _NodeEncoder(*both, self.precision)
                for both in zip(self.parts, projectors, strict=True)
            ]

    def prepared(self, projectors: list[Projector] | None = None) -> Layer:
        """Build the look-up tables now, so that threads and workers share them."""
        self.__dict__["_encoders"] = (
            self._encoders_from(projectors) if projectors else self._encoders
        )
        return self

    def with_precision(self, precision: str) -> Layer:
        if precision == self.precision:
            return self
        layer = replace(self, precision=precision)
        if "_encoders" in self.__dict__ and precision != "float64":
            layer.prepared([encoder.projector for encoder in self._encoders])
        return layer

    def prefix(self, n_hidden: int) -> Layer:
        if n_hidden == self.n_hidden:
            return self
        (nodes,) = self.parts
        return replace(self, parts=[nodes.prefix(n_hidden)])

    def codes(self, raw: Csr, team: Team, out: np.ndarray | None = None) -> np.ndarray:
        """The (n_rows, n_hidden) codes of unscaled rows."""
        n_rows, encoders = len(raw.indptr) - 1, self._encoders
        codes = (
            np.empty((n_rows, self.n_hidden), CODE_TYPES[self.precision]) if out is None else out
        )

        def encode(bounds: tuple[int, int]) -> None:
            rows, first = self.scaling.apply(Rows.of(raw, *bounds)), 0
            for encoder in encoders:
                last = first + len(encoder.shift)
                encoder.encode(rows, self.response, codes[bounds[0] : bounds[1], first:last])
                first = last
            if len(self.indicators):
                self._indicate(Rows.of(raw, *bounds), codes[bounds[0] : bounds[1], first:])

        team.map(encode, slices(raw, slice_rows(n_rows, self.n_hidden, team.size)))
        return codes

    def _indicate(self, rows: Rows, out: np.ndarray) -> None:
        slots = FeatureTable(self.indicators).slots(rows.indices.astype(np.int64))
        found = np.flatnonzero(slots >= 0)
        out[:] = 0
        out[rows.indptr.searchsorted(found, "right") - 1, slots[found]] = 1

    def lookup_bytes(self) -> int:
        """The most memory that `prepared` takes."""
        return sum(part.projection.compiled_bytes() for part in self.parts)

    def outputs(self, codes: np.ndarray) -> np.ndarray:
        """H, in float64."""
        shift, step = self.coding
        return codes * step + shift


def slice_rows(n_rows: int, n_hidden: int, n_threads: int) -> int:
    """Rows that a thread encodes at once: more when there are few nodes, to hide the overhead."""
    most = SLICE_ROWS * max(1, min(4, 512 // n_hidden))
    return max(16, min(most, -(-n_rows // n_threads)))
