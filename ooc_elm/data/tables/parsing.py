"""From the cells of tables to checked values, with the place of any cell that is wrong."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from ooc_elm.data.tables.arrow import Array, from_numpy, pa, pc
from ooc_elm.data.tables.cells import (
    Faults,
    as_strings,
    categories_of,
    faults_where,
    is_string,
    simplified,
)
from ooc_elm.data.tables.dates import AmbiguousDateError, Calendar
from ooc_elm.data.tables.kinds import IDENTIFIER, kind_of
from ooc_elm.data.tables.names import Header
from ooc_elm.data.tables.numbers import Notation, read_booleans
from ooc_elm.data.tables.options import TableRequest
from ooc_elm.data.tables.roles import Roles
from ooc_elm.data.tables.table import Batch, Table, left_for_batches, one_ahead
from ooc_elm.data.tables.targets import RoleReader
from ooc_elm.errors import DataError

logger = logging.getLogger("ooc_elm")

# The first rows decide the kinds. Their number depends on the table alone, not on its format.
_HEAD_ROWS, _HEAD_CELLS, _MIN_HEAD_ROWS = 10_000, 400_000, 50
_HEAD_CHARACTERS = 200
_NESTED = "neither numbers nor text"


@dataclass
class Parsed:
    """Rows whose cells have all been read.

    `columns` has float64 with NaN for numbers, booleans and dates, dictionary arrays for
    categories and strings for text; it lacks a column that has not shown a value yet. `special`
    has what `RoleReader` read.
    """

    n_rows: int
    columns: dict[str, Any]
    special: dict[str, np.ndarray]


class Parser:
    """Reads tables, one after another, as parts of one."""

    def __init__(self, request: TableRequest, has_labels: bool) -> None:
        self.request, self._has_labels = request, has_labels
        self.roles = Roles({}, {})
        self.labels = RoleReader()
        learned = request.schema.columns if request.schema else ()
        self.date_orders = {column.name: column.date_order for column in learned}
        self._unfilled = {c.name for c in learned if c.kind == "number" and c.fill is None}
        self._is_first = True

    def parse(self, table: Table, working_bytes: int, threaded: bool = False) -> Iterator[Parsed]:
        """Yield the table's rows. If `threaded`, it is read one batch ahead."""
        request = self.request
        self._table, self._notation = table, Notation(request.options.decimal, table.sep)
        self._notations: dict[str, Notation] = {}
        self._calendars: dict[str, Calendar] = {}
        self._locate(table, working_bytes)
        ids = self._id_position
        wanted = sorted({*self._positions.values(), *([] if ids is None else [ids])})
        self._working_bytes = left_for_batches(table, len(wanted), working_bytes)
        n_skipped, first_skipped = 0, list[int]()
        with closing(one_ahead(table.batches(wanted, self._working_bytes), threaded)) as batches:
            for batch in self._after_judging(batches, len(wanted)):
                parsed, bad = self._parse_batch(batch)
                skipped = sorted([*batch.ragged, *batch.places[bad].tolist()])
                n_skipped, first_skipped = n_skipped + len(skipped), first_skipped or skipped[:1]
                if parsed.n_rows:
                    if request.keep_ids and ids is not None:
                        request.keep_ids(_chosen(batch.cells[ids], bad))
                    yield parsed
        self.date_orders |= {name: c.order for name, c in self._calendars.items() if c.order}
        if n_skipped:
            logger.warning(
                "%s: skipped %s rows that could not be read, first at %s %s.",
                *(table.name, f"{n_skipped:,}", table.unit, f"{first_skipped[0]:,}"),
            )

    def _locate(self, table: Table, working_bytes: int) -> None:
        request, schema = self.request, self.request.schema
        header = Header(table.name, table.column_names, schema.features if schema else ())
        if self._is_first:
            self._is_first = False
            self.roles = (
                Roles.following(schema, header, request)
                if schema
                else Roles.chosen(header, request, self._has_labels)
            )
            if self._has_labels:
                self.roles.forget_targets()
            self.labels.start(self.roles, working_bytes)
        self._positions = header.require_all([*self.roles.kinds, *self.roles.special.values()])
        named = request.id_column
        self._id_position = None if named is None else header.require(named, "--id")

    def _after_judging(self, batches: Iterator[Batch], n_columns: int) -> Iterator[Batch]:
        """Yield every batch, but look at the first rows before any of them."""
        n_wanted = min(max(_HEAD_CELLS // max(n_columns, 1), _MIN_HEAD_ROWS), _HEAD_ROWS)
        held: deque[Batch] = deque()
        n_rows = n_bytes = 0
        for batch in batches:
            held.append(batch)
            n_rows += len(batch.places)
            n_bytes += sum(cells.nbytes for cells in batch.cells.values())
            if n_rows >= n_wanted or n_bytes > self._working_bytes // 8:
                break
        if n_rows:
            self._judge(list(held), n_wanted)
        while held:
            yield held.popleft()
        yield from batches

    def _judge(self, batches: list[Batch], n_rows: int) -> None:
        roles, heads = self.roles, {}
        for name, position in self._positions.items():
            parts = [batch.cells[position] for batch in batches]
            if pa.types.is_dictionary(parts[0].type) and roles.kinds.get(name, "") is None:
                roles.kinds[name] = "category"
            if (head := _first_cells(parts, n_rows)) is not None:
                heads[name] = head
                self._decide(name, head)
        numeric = [name for name, kind in roles.kinds.items() if kind == "number"]
        numeric += self.labels.judge(heads)
        self._notations = self._notation.for_columns({n: heads[n] for n in numeric if n in heads})
        plain = {
            self._positions[n] for n, found in self._notations.items() if found.has_plain_points
        }
        self._table.plain_numbers = plain - {
            self._id_position,
            self._positions.get(self.labels.wanted_as_text or ""),
        }
        places = np.concatenate([batch.places for batch in batches])
        for name, kind in roles.kinds.items():
            if kind == "date" and name in heads:
                self._read_dates(name, heads[name], places)

    def _decide(self, name: str, cells: Array) -> None:
        if self.roles.kinds.get(name, "") is None:
            kind = self.roles.kinds[name] = kind_of(name, cells, self.request.options.date_format)
            if kind == IDENTIFIER:
                self.roles.leave_out(name, kind)

    def _parse_batch(self, batch: Batch) -> tuple[Parsed, np.ndarray]:
        roles, columns = self.roles, {}
        faults: list[tuple[str, Faults | None]] = []
        if not len(batch.places):
            return Parsed(0, {}, {}), np.zeros(0, bool)
        for name in list(roles.kinds):
            if roles.kinds[name] is None:
                if (cells := simplified(batch.cells[self._positions[name]])) is None:
                    roles.leave_out(name, _NESTED)
                else:
                    self._decide(name, cells)
            if roles.kinds.get(name):
                columns[name], found = self._read_feature(name, batch)
                faults.append((name, found))
        special, role_faults = self.labels.read(
            lambda name: self._cells(name, batch),
            lambda name: self._notations.get(name, self._notation),
        )
        faults += role_faults
        bad = self._bad_rows(batch, [(name, found) for name, found in faults if found])
        return Parsed(
            int((~bad).sum()),
            {name: _chosen(values, bad) for name, values in columns.items()},
            {role: _chosen(values, bad) for role, values in special.items()},
        ), bad

    def _cells(self, name: str, batch: Batch) -> Array:
        given = batch.cells[self._positions[name]]
        if (cells := simplified(given)) is None:
            raise DataError(
                f"{self._table.name}, column {name!r} holds {given.type}, which is {_NESTED}. "
                "Convert it."
            )
        return cells

    def _read_feature(self, name: str, batch: Batch) -> tuple[Any, Faults | None]:
        cells, kind = self._cells(name, batch), self.roles.kinds[name]
        if kind == "category":
            return categories_of(cells), None
        if kind == "text":
            return as_strings(cells), None
        if kind == "boolean":
            return read_booleans(cells)
        if kind == "date":
            return self._read_dates(name, cells, batch.places)
        values, faults = self._notations.get(name, self._notation).read(cells)
        if name in self._unfilled and not faults:
            complaint = "is missing, and a model of a matrix has nothing to fill in. Give a number."
            faults = faults_where(np.isnan(values), complaint)
        return values, faults

    def _read_dates(
        self, name: str, cells: Array, places: np.ndarray
    ) -> tuple[np.ndarray, Faults | None]:
        if name not in self._calendars:
            usual = self.date_orders.get(name)
            self._calendars[name] = Calendar(self.request.options.date_format, usual)
        try:
            return self._calendars[name].read(cells)
        except AmbiguousDateError as error:
            complaint = (
                "could have its day or its month first. Give --date-format, as '%d/%m/%Y' or "
                "'%m/%d/%Y'."
            )
            raise self._error(name, cells, places, error.args[0], complaint) from None

    def _bad_rows(self, batch: Batch, faults: list[tuple[str, Faults]]) -> np.ndarray:
        """Raise for the earliest fault, unless rows that have one are to be skipped."""
        bad = np.zeros(len(batch.places), bool)
        for name, found in sorted(faults, key=lambda pair: int(pair[1].mask.argmax())):
            if not (self.request.skip_bad_lines and found.skippable):
                cells, row = self._cells(name, batch), int(found.mask.argmax())
                raise self._error(name, cells, batch.places, row, found.complaint)
            bad |= found.mask
        return bad

    def _error(
        self, name: str, cells: Array, places: np.ndarray, row: int, complaint: str
    ) -> DataError:
        text = as_strings(cells.slice(row, 1)).to_pylist()[0]
        shown = repr(text[:60]) if text else "the cell"
        place = f"{self._table.name}, {self._table.unit} {places[row]:,}, column {name!r}"
        return DataError(f"{place}: {shown} {complaint}")


def _first_cells(parts: list[Array], n_rows: int) -> Array | None:
    simple = [simplified(part[:n_rows]) for part in parts]
    usable = [part for part in simple if part is not None]
    if len(usable) < len(parts):
        return None
    if len({part.type for part in usable}) > 1:
        usable = [as_strings(part) for part in usable]
    if is_string(usable[0]) and usable[0].nbytes > _HEAD_CHARACTERS * len(usable[0]):
        usable = [pc.utf8_slice_codeunits(part, 0, _HEAD_CHARACTERS) for part in usable]
    return pa.concat_arrays(usable)[:n_rows]


def _chosen(values: Any, bad: np.ndarray) -> Any:
    if not bad.any():
        return values
    return values[~bad] if isinstance(values, np.ndarray) else values.filter(from_numpy(~bad))
