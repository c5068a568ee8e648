"""From tables to batches of cells by name, with their targets, weights and groups already read."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ooc_elm.data.schema import Schema
from ooc_elm.data.tables.arrow import Array, from_numpy, holds_any, matches, pa, pc
from ooc_elm.data.tables.cells import Faults, Origin, as_strings, is_list, is_string, simplified
from ooc_elm.data.tables.dates import order_shown
from ooc_elm.data.tables.names import Header
from ooc_elm.data.tables.numbers import Notation, mark_shown, unit_of
from ooc_elm.data.tables.options import TableRequest
from ooc_elm.data.tables.roles import Roles
from ooc_elm.data.tables.table import Batch, Table, left_for_batches, one_ahead
from ooc_elm.data.tables.targets import RoleReader
from ooc_elm.errors import DataError

logger = logging.getLogger("ooc_elm")

# The first rows show how a file writes. Their number depends on the table, not on its format.
_HEAD_ROWS, _HEAD_CELLS, _MIN_HEAD_ROWS = 10_000, 400_000, 50
_HEAD_CHARACTERS = 200
# Zeros in front, or nearly as many digits as float64 keeps.
_CODE = r" *(?:0\d+|-?\d{14,}) *"
NESTED = "neither numbers nor text"


@dataclass
class Parsed:
    """Some rows: the line or number of each, the cells of features, and what `RoleReader` read."""

    origin: Origin
    places: np.ndarray
    features: dict[str, Array]
    special: dict[str, np.ndarray]
    ids: list[Array] = field(default_factory=list)

    @property
    def n_rows(self) -> int:
        return len(self.places)

    def only(self, rows: np.ndarray) -> Parsed:
        at = from_numpy(rows)
        return Parsed(
            self.origin,
            self.places[rows],
            {name: cells.take(at) for name, cells in self.features.items()},
            {role: values[rows] for role, values in self.special.items()},
            [cells.take(at) for cells in self.ids],
        )

    def bad_rows(
        self, faults: list[tuple[str, Faults | None]], cells: dict[str, Array], skips: bool
    ) -> np.ndarray:
        """Raise for the earliest fault, unless rows that have one are to be skipped."""
        bad, found = np.zeros(self.n_rows, bool), [(name, f) for name, f in faults if f]
        for name, fault in sorted(found, key=lambda pair: int(pair[1].mask.argmax())):
            if not (skips and fault.skippable):
                raise self.origin.error(name, cells[name], self.places, fault)
            bad |= fault.mask
        self.origin.skip(self.places[bad])
        return bad


class Parser:
    """Reads tables, one after another, as parts of one.

    Attributes
    ----------
    origins
        The tables read so far.
    plain, optional
        The features that came from some table as bare floats, and those that some table lacks.
    """

    def __init__(self, request: TableRequest, has_labels: bool, several: bool = False) -> None:
        self.request, self._has_labels, self._several = request, has_labels, several
        self.roles, self.labels = Roles({}, {}), RoleReader()
        self.origins: list[Origin] = []
        self.plain: set[str] = set()
        self.optional: set[str] = set()
        self._schema = request.schema or Schema(())
        self._own_marks = {column.name: column.decimal for column in self._schema.columns}

    def parse(self, table: Table, working_bytes: int, threaded: bool = False) -> Iterator[Parsed]:
        """Yield the table's rows. If `threaded`, it is read one batch ahead."""
        self._locate(table, working_bytes)
        self.origins.append(origin := Origin(table.name, table.unit, table.sep))
        wanted = sorted({*self._positions.values(), *self._id_positions})
        working_bytes = left_for_batches(table, len(wanted), working_bytes)
        n_head = min(max(_HEAD_CELLS // max(len(wanted), 1), _MIN_HEAD_ROWS), _HEAD_ROWS)
        with closing(one_ahead(table.batches(wanted, working_bytes), threaded)) as batches:
            filled = _with_rows(batches, origin)
            if head := _first_batches(filled, n_head, working_bytes // 8):
                self._judge(table, list(head), n_head)
            while batch := (head.popleft() if head else next(filled, None)):
                if (parsed := self._parsed(batch)).n_rows:
                    yield parsed

    def report(self) -> None:
        for origin in self.origins:
            if origin.n_skipped:
                logger.warning(
                    "%s: skipped %s rows that could not be read, first at %s %s.",
                    *(origin.name, f"{origin.n_skipped:,}", origin.unit),
                    f"{origin.first_skipped:,}",
                )

    def _locate(self, table: Table, working_bytes: int) -> None:
        request, schema = self.request, self.request.schema
        header = Header(
            table.name, table.column_names, schema.features if schema else self.roles.kinds
        )
        if not self.origins:
            self.roles = (
                Roles.following(schema, header, request)
                if schema
                else Roles.chosen(header, request, self._has_labels, self._several)
            )
            if self._has_labels:
                self.roles.forget_targets()
            self.labels.start(self.roles, working_bytes)
        elif not schema:
            self.optional.update(self.roles.add_features(header, request.options))
        kinds = self.roles.kinds
        absent = {n for n in (schema.optional if schema else kinds) if header.find(n) is None}
        self.optional |= absent
        names = [name for name in kinds if name not in absent]
        self._positions = header.require_all([*names, *self.roles.special.values()])
        self._id_positions = [header.require(name, "--id") for name in request.id_columns]

    def _judge(self, table: Table, batches: list[Batch], n_rows: int) -> None:
        """Note how the table writes numbers and dates, and ask it for floats where it can."""
        origin, kinds, heads = self.origins[-1], self.roles.kinds, {}
        for name, position in self._positions.items():
            parts = [batch.cells[position] for batch in batches]
            if pa.types.is_dictionary(parts[0].type) and kinds.get(name, "") is None:
                kinds[name] = "category"
            if (head := _first_cells(parts, n_rows)) is not None:
                heads[name] = head
        numeric = self.labels.judge(heads) + [n for n in kinds if kinds[n] in (None, "number")]
        texts = {name: head for name, head in heads.items() if is_string(head)}
        origin.marks = {n: m for n in numeric if n in texts and (m := mark_shown(texts[n]))}
        origin.orders = {n: o for n in kinds if n in texts and (o := order_shown(texts[n]))}
        options, self._plain = self.request.options, {}
        self._notations = {
            name: Notation.of(name, origin, options, self._schema, self._own_marks.get(name))
            for name in self._positions
        }
        for name in filter(texts.__contains__, numeric):
            if name not in kinds:
                self._notations[name].unit = unit_of(texts[name][:1000], signs_only=True)
            is_free = table.sep and name != self.labels.wanted_as_text
            if is_free and _are_plain(texts[name], self._notations[name]):
                self._plain[name] = self._positions[name]
        self.plain.update(self._plain)
        table.plain_numbers = set(self._plain.values()) - set(self._id_positions)

    def _parsed(self, batch: Batch) -> Parsed:
        origin, roles, cells = self.origins[-1], self.roles, {}
        for name, position in self._positions.items():
            given = batch.cells[position]
            simple = given if is_list(given) and name in roles.kinds else simplified(given)
            if simple is not None:
                cells[name] = self._as_floats(name, simple)
            elif self.request.schema or name in roles.special.values():
                raise DataError(
                    f"{origin.name}, column {name!r} holds {given.type}, which is {NESTED}. "
                    "Convert it."
                )
            elif name in roles.kinds:
                roles.leave_out(name, NESTED)
        special, faults = self.labels.read(cells.__getitem__, self._notations.__getitem__)
        absent = pa.nulls(len(batch.places), pa.string())
        features = {name: cells.get(name, absent) for name in roles.kinds}
        ids = [batch.cells[position] for position in self._id_positions]
        parsed = Parsed(origin, batch.places, features, special, ids)
        bad = parsed.bad_rows(faults, cells, self.request.options.skip_bad_lines)
        return parsed.only(np.flatnonzero(~bad)) if bad.any() else parsed

    def _as_floats(self, name: str, cells: Array) -> Array:
        """What the reader would have given, had it been asked in time."""
        if name not in self._plain or name not in self.roles.kinds or not is_string(cells):
            return cells
        values = self._notations[name].read_plain(cells)
        return cells if values is None else from_numpy(values)


def _with_rows(batches: Iterator[Batch], origin: Origin) -> Iterator[Batch]:
    for batch in batches:
        origin.skip(np.asarray(batch.ragged))
        if len(batch.places):
            yield batch


def _first_batches(batches: Iterator[Batch], n_rows: int, n_bytes: int) -> deque[Batch]:
    held: deque[Batch] = deque()
    while n_rows > 0 and n_bytes > 0 and (batch := next(batches, None)):
        held.append(batch)
        n_rows -= len(batch.places)
        n_bytes -= sum(cells.nbytes for cells in batch.cells.values()) + 8 * len(batch.ragged)
    return held


def _first_cells(parts: list[Array], n_rows: int) -> Array | None:
    simple: list[Any] = [simplified(part[:n_rows]) for part in parts]
    if any(part is None for part in simple):
        return None
    if len({part.type for part in simple}) > 1:
        simple = [as_strings(part) for part in simple]
    if is_string(simple[0]) and simple[0].nbytes > _HEAD_CHARACTERS * len(simple[0]):
        simple = [pc.utf8_slice_codeunits(part, 0, _HEAD_CHARACTERS) for part in simple]
    return pa.concat_arrays(simple)[:n_rows]


def _are_plain(head: Array, notation: Notation) -> bool:
    """Whether floats would lose nothing: no other file can give a point another meaning."""
    if notation.unit or not notation.has_plain_points:
        return False
    values = notation.read_plain(head)
    if values is None or np.isnan(values).all():
        return False
    return notation.mark == "." if holds_any(head, b".") else not matches(head, _CODE).any()
