"""Reading the bytes of a store, and checking each before anything relies on it."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import xxhash

from ooc_elm.data import _rows
from ooc_elm.data.block import NO_QID, Block, pointers_from
from ooc_elm.data.labels import KINDS, LabelSummary, listing_bytes
from ooc_elm.data.raw_file import FAULT_BYTES, WINDOW_BYTES, RawFile
from ooc_elm.data.schema import Schema
from ooc_elm.data.source import BLOCK_BYTES, Extra, SourceInfo, empty_extra, names_bytes
from ooc_elm.data.store import layout
from ooc_elm.errors import DataError
from ooc_elm.runtime.hdf5 import DATA_FORMAT, open_hdf5

# `take` verifies the checksums of the blocks it touches when they come to no more than this.
_VERIFY_BYTES = 64 * 1024**2
_TAKE_ROWS = 8192


@dataclass(frozen=True)
class StoreHeader:
    """All that HDF5 is asked: with it, a process reads the store without h5py."""

    identity: str
    attributes: dict[str, int]
    extents: dict[str, tuple[int, int]]  # Each dataset's offset and size in bytes.

    @classmethod
    def read(cls, file: RawFile) -> StoreHeader:
        with open_hdf5(file.name, DATA_FORMAT, layout.VERSION, DataError, handle=file.handle) as h5:
            extents = {}
            optional = {name: dtype for name, dtype in layout.OPTIONAL.items() if name in h5}
            for name, dtype in {"blocks": np.dtype("u1"), **layout.CATALOGUE, **optional}.items():
                dataset = h5[name].id
                if getattr(dataset, "dtype", None) != dtype or dataset.rank != 1:
                    raise _damaged(file.name, f"the dataset {name} has the wrong type")
                n_bytes = dataset.shape[0] * dtype.itemsize
                extents[name] = (int(dataset.get_offset()) if n_bytes else 0, n_bytes)
            attributes = {name: int(h5.attrs[name]) for name in layout.ATTRIBUTES}
            return cls(bytes(h5.attrs["identity"]).decode(), attributes, extents)

    @property
    def opening_bytes(self) -> int:
        """The memory that checking the table and listing the labels takes."""
        sizes = {name: n_bytes for name, (_, n_bytes) in self.extents.items()}
        return (
            5 * sizes["table"]
            + 12 * sum(sizes.get(name, 0) for name in layout.OPTIONAL)
            + listing_bytes(sizes["label_keys"] // 8, 6 * sizes["label_names"])
        )


class StoreReader:
    """The verified table and labels of an open store, and access to its blocks.

    `verified` remembers, by the file's stamp, which blocks have passed their checksums. With
    `labels`, the store's own list is not decoded.
    """

    def __init__(
        self,
        file: RawFile,
        header: StoreHeader,
        verified: dict[tuple[int, int], np.ndarray],
        labels: LabelSummary | None = None,
    ) -> None:
        self.file = file
        self._attributes = header.attributes
        catalogue = self._read_catalogue(header)
        self._table = catalogue["table"]
        self._value_bytes = header.attributes["value_bytes"]
        self._extra = self._extra_names(catalogue)
        self.sizes = self._checked_sizes(header.extents["blocks"])
        self.offsets = self._table["offset"] + header.extents["blocks"][0]
        self.first_rows = pointers_from(self._table["n_rows"])
        self._verified = verified.setdefault(file.stamp, np.zeros(len(self._table), bool))
        self.info = self._describe(labels or self._labels(catalogue), catalogue)

    def block(self, number: int, owned: bool) -> Block:
        """Map a block, or copy it if `owned`, and verify it."""
        buffer = self._verified_bytes(number, owned)
        entry = dict(zip(layout.TABLE_DTYPE.names or (), self._table[number].item(), strict=True))
        starts = layout.section_starts(entry, self._value_bytes, self._extra)
        parts = {
            name: buffer[starts[name] : starts[name] + size]
            for name, size in layout.section_bytes(entry, self._value_bytes, self._extra).items()
        }
        weights = np.ones(entry["n_rows"]) if self.info.weighted else None
        block = Block(
            parts["indptr"].view(np.int64),
            parts["indices"].view(np.int64 if entry["flags"] & layout.WIDE_INDICES else np.int32),
            parts["values"].view(f"f{self._value_bytes}"),
            parts["label_ptr"].view(np.int64),
            parts["label_keys"].view(np.uint64),
            parts["weights"].view(np.float64) if len(parts["weights"]) else weights,
            parts["qid"].view(np.int64) if len(parts["qid"]) else None,
            self.info.index_base,
            self.info.n_features,
            self.info.labels,
            {
                name: parts[name].view(np.float64).reshape((-1, len(names)) if names else -1)
                for name, names in self._extra.items()
            },
        )
        return self._well_formed(block, f"block {number}")

    def take(self, rows: np.ndarray) -> Block:
        """Read scattered rows straight to their places in the result."""
        order = np.argsort(rows, kind="stable")
        batches = [order[first : first + _TAKE_ROWS] for first in range(0, len(rows), _TAKE_ROWS)]
        touched = np.unique(self.block_of(rows))
        unverified = touched[~self._verified[touched]]
        if self.sizes[unverified].sum() <= _VERIFY_BYTES:
            for number in unverified.tolist():
                self._verified_bytes(number, owned=True)
        items, labels = np.empty((2, len(rows), 2), np.int64)
        for places in batches:
            items[places] = self._read_pointers(rows[places], "indptr", "nnz")
            labels[places] = self._read_pointers(rows[places], "label_ptr", "n_labels")
        flags = int(np.bitwise_or.reduce(self._table["flags"][touched]))
        indptr, label_ptr = (pointers_from(pair[:, 1] - pair[:, 0]) for pair in (items, labels))
        block = Block(
            indptr,
            np.empty(indptr[-1], np.int64 if flags & layout.WIDE_INDICES else np.int32),
            np.empty(indptr[-1], f"f{self._value_bytes}"),
            label_ptr,
            np.empty(label_ptr[-1], np.uint64),
            np.ones(len(rows)) if self.info.weighted else None,
            np.full(len(rows), NO_QID, np.int64) if flags & layout.HAS_QID else None,
            self.info.index_base,
            self.info.n_features,
            self.info.labels,
            empty_extra(self._extra, len(rows)),
        )
        for places in batches:
            self._fill(block, places, rows[places], items[places], labels[places])
        self.file.check_unchanged()  # Parts of blocks have no checksums.
        return self._well_formed(block, "a row")

    def block_of(self, rows: np.ndarray | int) -> np.ndarray:
        return np.asarray(np.searchsorted(self.first_rows, rows, side="right") - 1)

    def _locate(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        """Return each row's table entry, its place in its block, and where its sections start."""
        numbers = self.block_of(rows)
        entries, offsets = self._table[numbers], self.offsets[numbers]
        starts = layout.section_starts(entries, self._value_bytes, self._extra)
        sections = {name: offsets + start for name, start in starts.items()}
        return entries, rows - self.first_rows[numbers], sections

    def _read_pointers(self, rows: np.ndarray, section: str, total: str) -> np.ndarray:
        entries, inner, sections = self._locate(rows)
        pairs = np.empty((len(rows), 2), np.int64)
        to = 16 * np.arange(len(rows))
        self.file.gather(sections[section] + 8 * inner, np.full(len(rows), 16), pairs, to)
        starts, stops = pairs.T
        if not ((starts >= 0) & (starts <= stops) & (stops <= entries[total])).all():
            raise _damaged(self.file.name, "a row points outside its block")
        return pairs

    def _fill(
        self,
        block: Block,
        places: np.ndarray,
        rows: np.ndarray,
        items: np.ndarray,
        labels: np.ndarray,
    ) -> None:
        entries, inner, sections = self._locate(rows)

        def fetch(
            name: str, spans: np.ndarray, out: np.ndarray, to: np.ndarray, only: np.ndarray
        ) -> None:
            size, (starts, stops) = out.itemsize * math.prod(out.shape[1:]), spans[only].T
            offsets = sections[name][only] + size * starts
            if (np.diff(offsets) < 0).any():
                raise _damaged(self.file.name, "its rows overlap")
            self.file.gather(offsets, size * (stops - starts), out, size * to[only])

        every, to = np.ones(len(rows), bool), block.indptr[places]
        fetch("values", items, block.values, to, every)
        fetch("label_keys", labels, block.label_keys, block.label_ptr[places], every)
        narrow = (entries["flags"] & layout.WIDE_INDICES == 0) & (block.indices.itemsize == 8)
        fetch("indices", items, block.indices, to, ~narrow)
        for row in np.flatnonzero(narrow):  # Only where blocks of both widths meet in one result.
            start, stop = items[row].tolist()
            indices = self.file.read(int(sections["indices"][row]) + 4 * start, 4 * (stop - start))
            block.indices[to[row] : to[row] + stop - start] = indices.view(np.int32)
        own = np.column_stack([inner, inner + 1])
        for name, flag in (("weights", layout.HAS_WEIGHTS), ("qid", layout.HAS_QID)):
            if getattr(block, name) is not None:
                fetch(name, own, getattr(block, name), places, entries["flags"] & flag != 0)
        for name, array in block.extra.items():
            fetch(name, own, array, places, every)

    def _verified_bytes(self, number: int, owned: bool) -> np.ndarray:
        fetch = self.file.read if owned else self.file.view
        buffer = fetch(int(self.offsets[number]), int(self.sizes[number]))
        if xxhash.xxh3_64_intdigest(buffer.data) != int(self._table["checksum"][number]):
            first, last = self.first_rows[number : number + 2]
            raise _damaged(self.file.name, f"rows {first + 1:,} to {last:,} fail their checksum")
        self._verified[number] = True
        return buffer

    def _well_formed(self, block: Block, place: str) -> Block:
        info = self.info
        valid = block.is_well_formed(info.index_base, info.index_base + info.n_features - 1)
        if not valid or block.longest_row > info.longest_row:
            raise _damaged(self.file.name, f"{place} is malformed")
        if not info.labels.can_decode(block.label_keys):
            raise _damaged(self.file.name, f"{place} has a label that is not in its list")
        return block

    def _read_catalogue(self, header: StoreHeader) -> dict[str, np.ndarray]:
        size = self.file.size
        if any(offset + n_bytes > size for offset, n_bytes in header.extents.values()):
            raise _damaged(self.file.name, "it is cut short")
        catalogue = {
            name: self.file.read(*header.extents[name]).view(dtype)
            for name, dtype in (layout.CATALOGUE | layout.OPTIONAL).items()
            if name in header.extents
        }
        in_range = all(0 <= value <= 2**63 for value in header.attributes.values())
        if (
            not in_range
            or layout.identity_of(header.attributes, catalogue.values()) != header.identity
        ):
            raise _damaged(self.file.name, "its metadata fails its checksum")
        return catalogue

    def _checked_sizes(self, extent: tuple[int, int]) -> np.ndarray:
        """Return the blocks' sizes, if the table tiles the ``blocks`` dataset as it should."""
        table, attributes, (offset, n_bytes) = self._table, self._attributes, extent
        counts = np.stack([table["n_rows"] - 1, table["nnz"], table["n_labels"]])
        plausible = self._value_bytes in (4, 8) and ((counts >= 0) & (counts <= n_bytes)).all()
        if len(table) and plausible and offset % 8 == 0:
            sizes = layout.section_starts(table, self._value_bytes, self._extra)["end"]
            ends = pointers_from(sizes)
            if (
                (ends[:-1] == table["offset"]).all()
                and ends.max() <= n_bytes
                and int(table["n_rows"].sum()) == attributes["n_rows"]
                and int(table["nnz"].sum()) == attributes["nnz"]
                and attributes["longest_row"] <= int(table["nnz"].max())
                and attributes["index_base"] < 2**63
            ):
                return sizes
        raise _damaged(self.file.name, "its table of blocks is inconsistent")

    def _labels(self, catalogue: dict[str, np.ndarray]) -> LabelSummary:
        attributes = self._attributes
        keys, counts = catalogue["label_keys"], catalogue["label_counts"]
        pointers, text = catalogue["label_name_ptr"], catalogue["label_names"].tobytes()
        if not (
            attributes["label_kind"] < len(KINDS)
            and len(keys) == len(counts) == len(pointers) - 1
            and (keys[1:] > keys[:-1]).all()
            and _rows.pointers_are_valid(pointers, len(text))
        ):
            raise _damaged(self.file.name, "its list of labels is inconsistent")
        kind, multilabel = KINDS[attributes["label_kind"]], bool(attributes["multilabel"])
        if not attributes["labels_listed"]:
            return LabelSummary(kind, multilabel, None, None, None)
        spans = pairwise(pointers.tolist())
        names = tuple(text[start:stop].decode(errors="surrogateescape") for start, stop in spans)
        labels = LabelSummary(kind, multilabel, keys, counts, names)
        if not labels.is_consistent():
            raise _damaged(self.file.name, "its labels are not of the type that it states")
        return labels

    def _schema(self, catalogue: dict[str, np.ndarray]) -> Schema | None:
        if "schema" not in catalogue:
            return None
        try:
            schema = Schema.from_array(catalogue["schema"])
        except ValueError as error:
            raise _damaged(self.file.name, str(error)) from None
        if schema.n_features != self._attributes["n_features"]:
            raise _damaged(self.file.name, "its schema does not fit its features")
        return schema

    def _column_names(self, catalogue: dict[str, np.ndarray]) -> Sequence[str]:
        if "column_names" not in catalogue:
            return ()
        with suppress(ValueError, RecursionError):
            names = json.loads(catalogue["column_names"].tobytes())
            is_list = isinstance(names, list) and all(isinstance(name, str) for name in names)
            if is_list and len(names) == self._attributes["n_features"]:
                return names
        raise _damaged(self.file.name, "its names of columns do not fit its features")

    def _extra_names(self, catalogue: dict[str, np.ndarray]) -> Extra:
        if "extra" not in catalogue:
            return {}
        with suppress(ValueError, RecursionError, AttributeError, TypeError):
            listed = json.loads(catalogue["extra"].tobytes())
            if not {*listed} & {*layout.SECTIONS, "end"}:
                return {name: tuple(map(str, names)) for name, names in listed.items()}
        raise _damaged(self.file.name, "its list of extra arrays is malformed")

    def _describe(self, labels: LabelSummary, catalogue: dict[str, np.ndarray]) -> SourceInfo:
        schema, column_names = self._schema(catalogue), self._column_names(catalogue)
        catalogue_bytes = sum(array.nbytes for array in catalogue.values())
        attributes = self._attributes
        # A consumer still holds one block while the next is read.
        streaming_bytes = 2 * int(self.sizes.max()) + min(2 * FAULT_BYTES, self.file.size)
        taking_bytes = WINDOW_BYTES + min(4 * BLOCK_BYTES, 512 * attributes["n_rows"])
        held_bytes = labels.nbytes + catalogue_bytes + self._table.nbytes
        held_bytes += schema.nbytes if schema else names_bytes(column_names)
        in_sets = self._table["n_labels"] * bool(attributes["multilabel"])
        largest_set = int(in_sets.max())  # Only each block's total is stored.
        if labels.keys is not None:
            largest_set = min(largest_set, len(labels.keys))
        return SourceInfo(
            name=self.file.name,
            n_rows=attributes["n_rows"],
            n_features=attributes["n_features"],
            nnz=attributes["nnz"],
            index_base=attributes["index_base"],
            is_matrix=bool(attributes["is_matrix"]),
            longest_row=attributes["longest_row"],
            read_bytes=max(streaming_bytes, taking_bytes) + held_bytes,
            weighted=bool((self._table["flags"] & layout.HAS_WEIGHTS).any()),
            labels=labels,
            labels_in_sets=int(in_sets.sum()),
            largest_set=largest_set,
            value_bytes=self._value_bytes,
            column_names=column_names,
            schema=schema,
            extra=self._extra,
        )


def _damaged(name: str, cause: str) -> DataError:
    return DataError(
        f"{name} is damaged, or was changed or replaced while in use: {cause}. "
        "Copy or convert it again."
    )
