"""Names and codes: a feature for each value that is common enough, up to two million."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from ooc_elm.data.reading import ReadingOptions
from ooc_elm.data.schema import Column
from ooc_elm.data.tables.arrow import (
    Array,
    from_numpy,
    from_strings,
    is_valid,
    lengths_of,
    matches,
    pa,
    pc,
    string_buffers,
    to_numpy,
    with_nulls,
)
from ooc_elm.data.tables.cells import (
    MISSING,
    as_strings,
    coded,
    spelled,
    spread,
    with_values,
    without_missing,
)
from ooc_elm.data.tables.counting import Counts, hashes_of, totals
from ooc_elm.data.tables.kinds.kind import ADDED, IDENTIFIER, Entries, Kind, Pairs
from ooc_elm.data.tables.profile import ColumnRows
from ooc_elm.data.tables.table import require_working
from ooc_elm.data.vocabulary import Vocabulary
from ooc_elm.runtime.graph import Graph

MAX_CATEGORIES = 2**21
# A value needs this many rows, or fewer in a table of under 400.
MIN_COUNT, _ROWS_A_COUNT = 5, 100
# Fewer will do, down to two, while the values that fall short have this share of the rows.
_RARE_SHARE = 0.02
# Longer values count as rare, which bounds the bytes of a vocabulary.
_MAX_VALUE_BYTES = 256
# A rare value is a slip if another, which differs as slips do, is so many times as common.
_SLIP_RATIO, _MOST_SLIPS = 10, 4096
_MAX_COUNTING_BYTES, _HASHED_AT_ONCE = 16 << 20, 16_384
# The spellings of a missing value, from the likeliest to mean only that.
_BLANKS = sorted(MISSING[1:], key=lambda text: text in ("NA", "None", "-"))
UNSEEN, _MISSING = -1, -2
_CODE, _REMEMBERED_CELLS = re.compile(r"-?[0-9]{1,15}(\.[0-9]*[1-9])?"), 4096


class Category(Kind):
    @staticmethod
    def claim(profile: ColumnRows, options: ReadingOptions) -> Column | str:
        draft = Column(profile.name, "category", as_numbers=profile.came_plain)
        return IDENTIFIER if profile.sample.all_differ else draft

    def read(self, cells: Array) -> tuple[Array, None]:
        """A dictionary array. Words such as NA are left, since they may be categories."""
        cells = coded(cells)
        return with_values(cells, self._normalised(cells.dictionary)), None

    def _normalised(self, values: Array) -> Array:
        values = _spelled(values)
        if self.column.as_numbers:
            numbers = matches(values, r"[-+]?(?:\d{1,15}(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d\d?)?")
            floats = with_nulls(values, ~numbers).cast(pa.float64())
            values = without_missing(pc.coalesce(as_strings(floats), values))
        return with_nulls(values, lengths_of(values) == 0)

    def survey(self, profile: ColumnRows) -> Column | str:
        census = _ValueCounts(profile, self._normalised)
        blanks = [text for text in _BLANKS if text in census.blanks]
        # A table's one way to leave a cell empty is no category, but any further way is.
        own = [t for t in blanks[not census.n_empty :] if census.blanks[t] >= census.min_count]
        values, has_others = census.commonest(own)
        if not values:
            return f"{IDENTIFIER}, or only rare values"
        gaps = bool(census.n_empty or len(own) < len(blanks))
        return replace(self.column, values=values, marks_other=has_others, marks_missing=gaps)

    def new_values(self, profile: ColumnRows) -> Vocabulary:
        def unknown(values: Array) -> Array:
            places, added = self._places(values := self._normalised(values))
            return with_nulls(values, (places != UNSEEN) | (added != UNSEEN))

        return _ValueCounts(profile, unknown).commonest([])[0]

    def encode(self, values: Array) -> Iterator[Entries]:
        column, (places, added) = self.column, self._places(values.dictionary)
        if (added != UNSEEN).any():
            features = spread(values, added, UNSEEN)
            yield Entries(ADDED, features != UNSEEN, features)
        if column.marks_other:
            places = np.where(places == UNSEEN, np.int32(len(column.values)), places)
        elif (is_new := (places == UNSEEN) & (added == UNSEEN)).any():
            self.surprises["a value that training did not"] += spread(values, is_new, False).sum()
        codes = spread(values, places, _MISSING)
        yield Entries(0, codes >= 0, codes)
        yield from self.missing_marks(codes == _MISSING)

    def encode_cell(self, cell: Any) -> Pairs | None:
        if type(cell) is int or (isinstance(cell, float) and abs(cell) < 2**53 and not cell % 1):
            cell = str(int(cell))
        is_plain = cell is None or (isinstance(cell, str) and len(cell) <= _MAX_VALUE_BYTES)
        return self._remembered(cell or "") if is_plain else None

    @cached_property
    def _remembered(self) -> Callable[[str], Pairs]:
        return lru_cache(_REMEMBERED_CELLS)(lambda t: self.pairs(self.read(from_strings([t]))[0]))

    def traced(self, graph: Graph) -> Iterator[Entries]:
        """Codes that are all numbers come as numbers. Words must be spelled as in training."""
        column, n_values = self.column, len(self.column.values)
        later, features = self.schema.additions.get(column.name, ((), np.zeros(0, int)))
        graph.expect(32 * (n_values + len(later)))
        texts: list[Any] = [*column.values, *later]
        if all(map(_CODE.fullmatch, texts)) and len(set(map(float, texts))) == len(texts):
            keys, cells = np.array(texts, float), graph.input(column.name, float)
            places = graph.look_up(keys, np.arange(len(keys)), cells)
            missing = np.isnan(cells)
        else:
            keys = np.array(list(dict.fromkeys([*texts, *MISSING])), object)
            places = graph.look_up(keys, np.arange(len(keys)), graph.input(column.name, object))
            missing = places >= len(texts)
        is_known = (places >= 0) & (places < n_values)
        if len(later):
            at = (places - n_values).clip(0, len(later) - 1)
            added = graph.op("Gather", features.astype(np.int64), at)
            yield Entries(ADDED, (places >= n_values) & ~missing, added)
        is_set = ~missing if column.marks_other else is_known
        yield Entries(0, is_set, np.where(is_known, places, n_values))
        yield from [Entries(column.n_features - 1, missing)] * column.marks_missing

    def _places(self, values: Array) -> tuple[np.ndarray, np.ndarray]:
        """Each value's place in the column's vocabulary, and the feature that an update gave it."""
        places = _find(self.column.values, values, _spelled)
        places[~is_valid(without_missing(values)) & (places == UNSEEN)] = _MISSING
        places = _with_slips(self.column.values, values, places)
        if self.column.name not in self.schema.additions:
            return places, np.full_like(places, UNSEEN)
        vocabulary, features = self.schema.additions[self.column.name]
        later = places_in(vocabulary, with_nulls(values, places != UNSEEN))
        return places, np.where(later == UNSEEN, later, features[later])


def places_in(vocabulary: Vocabulary, values: Array) -> np.ndarray:
    """The place of each value, or else of one of which it is a slip, or else `UNSEEN`."""
    return _with_slips(vocabulary, values, _find(vocabulary, values, _spelled))


def _with_slips(vocabulary: Vocabulary, values: Array, places: np.ndarray) -> np.ndarray:
    if len(at := np.flatnonzero((places == UNSEEN) & is_valid(values))):
        places[at] = _find(vocabulary, _loosened(values.take(from_numpy(at))), _loosened)
    return places


def _find(vocabulary: Vocabulary, values: Array, form: Callable[[Array], Array]) -> np.ndarray:
    """Look values up by their hashes. Arrow's own look-up would hash the vocabulary every time."""
    if form not in vocabulary.lookups:
        buffers = [None, pa.py_buffer(vocabulary.offsets), pa.py_buffer(vocabulary.text)]
        known = pa.Array.from_buffers(pa.string(), len(vocabulary), buffers)
        parts = (known[at : at + _HASHED_AT_ONCE] for at in range(0, len(known), _HASHED_AT_ONCE))
        hashes = np.concatenate([np.empty(0, np.uint64), *(hashes_of(form(p)) for p in parts)])
        order = np.argsort(hashes, kind="stable").astype(np.int32)
        vocabulary.lookups[form] = hashes[order], order
    hashes, order = vocabulary.lookups[form]
    places, wanted = np.full(len(values), UNSEEN, np.int32), hashes_of(values)
    if len(hashes):
        rising = np.argsort(wanted)  # in which order the search stays in the cache
        at = hashes.searchsorted(wanted[rising]).clip(max=len(hashes) - 1)
        places[rising] = np.where(hashes[at] == wanted[rising], order[at], UNSEEN)
    places[~is_valid(values)] = UNSEEN
    return places


def _spelled(values: Array) -> Array:
    """A day or a time has one spelling, whichever unit a library counted it in."""
    values = spelled(values)
    offsets, text = string_buffers(values)
    if (text[offsets[:-1][lengths_of(values) >= 19] + 13] == ord(":")).any():
        time = r"^(\d{4}-\d\d-\d\d)[T ](?:00:00:00|(\d\d:\d\d:\d\d))(?:\.0+)?(Z|[-+]\d{4})?$"
        values = pc.ascii_rtrim_whitespace(pc.replace_substring_regex(values, time, r"\1 \2\3"))
    return values


def _loosened(values: Array) -> Array:
    """What a category shares with its slips: ``LGA`` with ``lga.``, and ``007`` with ``7``."""
    lower = pc.utf8_rtrim(pc.utf8_lower(_spelled(values)), ".")
    return pc.replace_substring_regex(lower, r"^0+(\d+)$", r"\1")


class _ValueCounts:
    """How many rows, or how much weight, a column's values have, once `form` has changed them.

    Attributes
    ----------
    n_empty, blanks
        The rows with an empty cell, and with each spelling of a missing value.
    """

    def __init__(self, profile: ColumnRows, form: Callable[[Array], Array]) -> None:
        self.n_empty = self._n_rows = 0.0
        self.blanks: Counter[str] = Counter()
        self._values, self._counts = [from_strings([])], [np.empty(0)]
        self._rare, self._n_rare, self._kept_bytes = list[Array](), 0, 0
        room_bytes = min(_MAX_COUNTING_BYTES, max(profile.room_bytes // 16, 1 << 16))
        most_bytes = profile.batches.text_bytes[profile.name] + 32 * profile.batches.n_rows
        folder = profile.batches.spool.folder
        for group in totals(self._counted(profile, form), most_bytes, room_bytes, folder):
            self._keep(group, profile.room_bytes - 4 * room_bytes)
        # Sorting and then storing the values takes two more copies of them.
        what = f"Column {profile.name!r}: keeping its categories"
        room_bytes = profile.room_bytes - 4 * room_bytes
        require_working(3 * self._kept_bytes, room_bytes, what, ", or name the column in --drop")

    @property
    def min_count(self) -> int:
        return min(MIN_COUNT, 1 + int(self._n_rows) // _ROWS_A_COUNT)

    def commonest(self, blanks: list[str]) -> tuple[Vocabulary, bool]:
        """The values to keep, with these blanks, and whether that leaves any that are no slips."""
        self._values.append(from_strings(blanks))
        self._counts.append(np.array([self.blanks[text] for text in blanks], float))
        values, counts = self._ranked()
        least = self.min_count
        while least > 2 and counts[counts < least].sum() > _RARE_SHARE * self._n_rows:
            # In a column that is nearly an identifier, the few pairs are not worth features.
            if 2 * counts.sum() < self._n_rows - self.n_empty - self.blanks.total():
                break
            least -= 1
        kept = counts >= least
        if len(counts) <= _MOST_SLIPS:
            twins = to_numpy(_loosened(values).dictionary_encode().indices)
            kept &= (counts >= MIN_COUNT) | (
                np.bincount(twins, counts)[twins] <= _SLIP_RATIO * counts
            )
        self._note_rare(values.filter(from_numpy(~kept)))
        offsets, text = string_buffers(values.filter(from_numpy(kept)))
        vocabulary = Vocabulary(offsets, text[: offsets[-1]])
        if self._n_rare > _MOST_SLIPS:
            return vocabulary, True
        return vocabulary, any((places_in(vocabulary, v) == UNSEEN).any() for v in self._rare)

    def _counted(self, profile: ColumnRows, form: Callable[[Array], Array]) -> Iterator[Counts]:
        for values, counts, n_rows in profile.counted(weighted=True):
            values = form(values)
            self._n_rows += n_rows
            self.n_empty += n_rows - counts[is_valid(values)].sum()
            words = without_missing(values)
            if len(at := np.flatnonzero(~is_valid(words) & is_valid(values))):
                blanks = Counts.merged([Counts(values, hashes_of(values), counts).take(at)])
                self.blanks += Counter(
                    dict(zip(blanks.values.to_pylist(), blanks.counts, strict=True))
                )
            is_long = is_valid(words) & (lengths_of(words) > _MAX_VALUE_BYTES)
            self._n_rare += (_MOST_SLIPS + 1) * bool(counts[is_long].any())
            yield Counts.of(with_nulls(words, is_long), counts)

    def _keep(self, group: Counts, room_bytes: int) -> None:
        """Past the room only the bytes are counted, so that the refusal can name them."""
        common = group.counts >= min(self.min_count, 2)
        self._note_rare(group.values.filter(from_numpy(~common)))
        values = group.values.filter(from_numpy(common))
        self._kept_bytes += values.nbytes + 8 * len(values)
        if 3 * self._kept_bytes <= room_bytes:
            self._values.append(values)
            self._counts.append(group.counts[common])
            if sum(map(len, self._counts)) > 1.25 * MAX_CATEGORIES:
                values, counts = self._ranked()
                self._values, self._counts = [values], [counts]
                self._kept_bytes = values.nbytes + 8 * len(values)

    def _ranked(self) -> tuple[Array, np.ndarray]:
        """The commonest first, and those that are equally common by their text."""
        values, counts = pa.concat_arrays(self._values), np.concatenate(self._counts)
        self._values, self._counts = [], []
        both = pa.RecordBatch.from_arrays([from_numpy(counts), values], ["count", "value"])
        order = pc.sort_indices(both, [("count", "descending"), ("value", "ascending")])
        self._n_rare += (_MOST_SLIPS + 1) * (len(order) > MAX_CATEGORIES)
        return values.take(order[:MAX_CATEGORIES]), counts[to_numpy(order[:MAX_CATEGORIES])]

    def _note_rare(self, values: Array) -> None:
        self._n_rare += len(values)
        if self._n_rare <= _MOST_SLIPS:
            self._rare.append(values)
