"""Writing a store: blocks stream to disk as plain bytes, and HDF5 describes them at the end."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from ooc_elm.data.block import NO_QID, Block, drop_zeros, index_dtype, pointers_from
from ooc_elm.data.labels import KINDS, LabelCounter, LabelKind
from ooc_elm.data.rounding import rounded_column, rounded_units
from ooc_elm.data.schema import Schema
from ooc_elm.data.source import BLOCK_BYTES, BLOCK_ROWS, Extra, SourceInfo, extra_of, width_of
from ooc_elm.data.store import layout
from ooc_elm.data.store.sink import SINK_BYTES, Sink
from ooc_elm.errors import DataError, OptionError, OutputError
from ooc_elm.runtime.atomic import PathLike, atomic_output
from ooc_elm.runtime.hdf5 import DATA_FORMAT, write_hdf5

# HDF5's own header fits before this offset, where it is made to place the blocks.
_BLOCKS_OFFSET = layout.PAGE_BYTES
_MAX_PENDING_PIECES = 64
# Left out of a block in which every row has the default.
_OPTIONAL_SECTIONS = (("weights", 1, layout.HAS_WEIGHTS), ("qid", NO_QID, layout.HAS_QID))


def writing_bytes(info: SourceInfo) -> int:
    """Return the memory that a `StoreWriter` needs for the rows of a source."""
    table_bytes = (
        2 * layout.TABLE_DTYPE.itemsize * (32 * (info.n_items + info.n_rows) // BLOCK_BYTES)
    )
    # Names are held as strings, as bytes, and joined.
    return (
        SINK_BYTES + 4 * BLOCK_BYTES + 32 * info.most_items + 3 * info.labels.nbytes + table_bytes
    )


class StoreWriter:
    """A context manager that writes rows to a store, and publishes it on a clean exit.

    Rows are cut into blocks by their own sizes alone, so the file does not depend on how they
    were batched.

    By default `index_base` is 0 if index 0 appears, and `dtype` is float32 unless that would
    make different values equal. The attributes from `multilabel` to `target_names` are for the
    caller to set, and mean what they do in `SourceInfo`. `label_kind` can only widen the kind that
    the labels imply, and `min_features` keeps empty columns on the right.
    """

    def __init__(self, path: PathLike, index_base: int | None = None, dtype: Any = None) -> None:
        if dtype not in (None, "float32", "float64", np.float32, np.float64):
            raise OptionError(f"--dtype is {dtype!r}. Choose float32 or float64.")
        if index_base is not None and index_base < 0:
            raise OptionError(f"--index-base is {index_base}. Choose 0 or 1.")
        self.path = Path(path)
        if self.path.suffix.lower() in (".csv", ".tsv", ".parquet"):
            raise OptionError(f"{path} would be a store, not a table. End its name in .h5.")
        self.index_base = index_base
        self.dtype, self.chooses_dtype = np.dtype(dtype or np.float32), dtype is None
        self.multilabel = False
        self.label_kind: LabelKind | None = None
        self.min_features = 0
        self.is_matrix = False
        self.schema: Schema | None = None
        self.column_names: Sequence[str] = ()
        self.target_names: Sequence[str] = ()
        self.labels = LabelCounter()
        self._extra: Extra = {}
        self.n_rows = 0
        self._table = bytearray()
        self._pending: list[Block] = []
        self._pending_rows = self._pending_bytes = 0
        self._written_bytes = self._longest_row = 0
        self._highest_index = -1
        self._saw_index_zero = False

    def __enter__(self) -> StoreWriter:
        with ExitStack() as stack:
            temporary = stack.enter_context(atomic_output(self.path, seekable=True))
            self._file = stack.enter_context(open(temporary, "w+b", buffering=0))
            self._file.seek(_BLOCKS_OFFSET)
            self.sink = stack.enter_context(closing(Sink(self._file, self.path)))
            stack.push(self._finish)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *failure: Any) -> None:
        self._cleanup.__exit__(*failure)

    @property
    def held_bytes(self) -> int:
        """The memory that the rows appended so far keep in use, or will when the file is ended."""
        return 3 * self.labels.nbytes + self._pending_bytes + len(self._table)

    def append(self, block: Block, names: Mapping[int, str] | None = None) -> None:
        """Add rows; `names` gives the first spelling of label keys. The block is not kept."""
        block, extra = self._storable(block), extra_of(block.extra, self.target_names)
        if self.n_rows and extra != self._extra:
            raise DataError(
                f"{self.path}: the rows from {self.n_rows + 1:,} on differ from the first in their "
                "targets, or in having an exposure. Give all rows the same."
            )
        self._extra = extra
        self.labels.add(block.label_keys, names)
        self.n_rows += block.n_rows
        # Nominal sizes, which do not depend on the dtypes that the rows arrived in.
        ends = block.indptr * (4 + self.dtype.itemsize) + 8 * block.label_ptr
        ends += (16 + 8 * width_of(extra)) * np.arange(len(ends))
        start = 0
        while start < block.n_rows:
            room = ends[start] + BLOCK_BYTES - self._pending_bytes
            stop = int(np.searchsorted(ends, room, side="right")) - 1
            stop = min(stop, start + BLOCK_ROWS - self._pending_rows)
            stop = max(stop, start if self._pending else start + 1)
            piece = block.slice(start, stop)
            if stop < block.n_rows:
                self._write_block([*self._pending, piece] if piece.n_rows else self._pending)
            else:
                self._hold(piece, int(ends[stop] - ends[start]))
            start = stop

    def _storable(self, block: Block) -> Block:
        block = replace(block, labels=None)
        if not block.is_well_formed():
            raise DataError(
                f"{self.path}: the rows from {self.n_rows + 1:,} on are malformed. Indices must "
                "rise in a row, values be finite and non-zero, and weights not be negative."
            )
        if self.chooses_dtype and block.values.itemsize > self.dtype.itemsize:
            rounded = rounded_units(block.indices, block.values)
            if rounded and self.n_rows:
                raise rounded.refusal(self.path)
            if rounded or (not self.n_rows and rounded_column(block.indices, block.values)):
                self.dtype = np.dtype(np.float64)
        if block.values.dtype == self.dtype:
            return block
        with np.errstate(over="ignore", under="ignore"):
            values = block.values.astype(self.dtype)
        if (huge := np.flatnonzero(np.isinf(values))).size:
            row = self.n_rows + np.searchsorted(block.indptr, huge[0], side="right")
            raise DataError(
                f"{self.path}, row {row}: {block.values[huge[0]]:g} is too large for float32. "
                "Use --dtype float64."
            )
        if values.all():
            return replace(block, values=values)
        indptr, indices, values = drop_zeros(block.indptr, block.indices, values)
        return replace(block, indptr=indptr, indices=indices, values=values)

    def _hold(self, piece: Block, n_bytes: int) -> None:
        self._pending.append(piece.copy())
        if len(self._pending) > _MAX_PENDING_PIECES:
            self._pending = [Block.concatenate(self._pending)]
        self._pending_rows += piece.n_rows
        self._pending_bytes += n_bytes

    def _write_block(self, pieces: list[Block]) -> None:
        """Write pieces as one block, without copying their indices and values together."""
        self._pending, self._pending_rows, self._pending_bytes = [], 0, 0
        dtype = index_dtype(max(self._observe(piece) for piece in pieces))
        flags = layout.WIDE_INDICES if dtype is np.int64 else 0
        rows = Block.concatenate(
            replace(piece, indices=piece.indices[:0], values=piece.values[:0]) for piece in pieces
        )
        sections = {name: [getattr(rows, name)] for name in layout.SECTIONS}
        sections["indices"] = [piece.indices.astype(dtype, copy=False) for piece in pieces]
        sections["values"] = [piece.values for piece in pieces]
        sections |= {name: [rows.extra[name].ravel()] for name in self._extra}
        for name, default, flag in _OPTIONAL_SECTIONS:
            if getattr(rows, name) is None or (getattr(rows, name) == default).all():
                del sections[name]
            else:
                flags |= flag
        offset, checksum = self._written_bytes, xxhash.xxh3_64()
        for arrays in sections.values():
            padding = bytes(-sum(array.nbytes for array in arrays) % 8)
            for part in (*(array.view(np.uint8).data for array in arrays), memoryview(padding)):
                checksum.update(part)
                self._write(part)
        counts = (rows.n_rows, int(rows.indptr[-1]), len(rows.label_keys))
        entry = (offset, *counts, flags, checksum.intdigest())
        self._table += np.array(entry, layout.TABLE_DTYPE).tobytes()

    def _observe(self, block: Block) -> int:
        """Update the statistics of the whole store, and return the block's highest index."""
        self._longest_row = max(self._longest_row, block.longest_row)
        self.multilabel = self.multilabel or bool((np.diff(block.label_ptr) > 1).any())
        if not block.nnz:
            return 0
        lowest, highest = int(block.indices.min()), int(block.indices.max())
        if self.index_base is not None and lowest < self.index_base:
            raise DataError(
                f"{self.path}: index {lowest} appears, but the index base is {self.index_base}. "
                "Use --index-base 0, or leave it out."
            )
        self._saw_index_zero |= lowest == 0
        self._highest_index = max(self._highest_index, highest)
        return highest

    def _write(self, data: bytes | memoryview) -> None:
        self._written_bytes += len(data)
        self.sink.write(data)

    def _finish(self, failure: Any, *_: Any) -> None:
        if failure:
            return
        if not self.n_rows:
            raise DataError(f"There are no rows to write to {self.path}. Check the input.")
        if self._pending:
            self._write_block(self._pending)
        self._write(bytes(-self._written_bytes % layout.PAGE_BYTES))
        self.sink.finish()
        attributes, catalogue = self._metadata()
        aligned = {"alignment_threshold": self._written_bytes, "alignment_interval": _BLOCKS_OFFSET}
        with write_hdf5(self._file, self.path, DATA_FORMAT, layout.VERSION, **aligned) as file:
            if _adopt_bytes(file, "blocks", self._written_bytes) != _BLOCKS_OFFSET:
                raise OutputError(
                    f"Cannot write {self.path}: this HDF5 library lays files out in an unknown "
                    "way. Install h5py from its wheels, and please report this."
                )
            for name, array in catalogue.items():
                file.create_dataset(name, data=array, track_times=False)
            for name, value in attributes.items():
                file.attrs[name] = np.uint64(value)
            file.attrs["identity"] = np.bytes_(layout.identity_of(attributes, catalogue.values()))

    def _metadata(self) -> tuple[dict[str, int], dict[str, np.ndarray]]:
        table = np.frombuffer(self._table, layout.TABLE_DTYPE)
        labels = self.labels.summary(self.label_kind, self.multilabel)
        base = int(not self._saw_index_zero) if self.index_base is None else self.index_base
        attributes = {
            "n_rows": self.n_rows,
            "n_features": max(self._highest_index + 1 - base, self.min_features, 0),
            "nnz": int(table["nnz"].sum()),
            "index_base": base,
            "longest_row": self._longest_row,
            "value_bytes": self.dtype.itemsize,
            "is_matrix": int(self.is_matrix),
            "label_kind": KINDS.index(labels.kind),
            "multilabel": int(labels.multilabel),
            "labels_listed": int(labels.keys is not None),
        }
        names = [name.encode(errors="surrogateescape") for name in labels.names or ()]
        catalogue = {
            "table": table,
            "label_keys": np.empty(0, np.uint64) if labels.keys is None else labels.keys,
            "label_counts": np.empty(0, np.int64) if labels.counts is None else labels.counts,
            "label_name_ptr": pointers_from(np.array([len(name) for name in names], np.int64)),
            "label_names": np.frombuffer(b"".join(names), np.uint8),
        }
        if self.schema:
            catalogue["schema"] = self.schema.to_array()
        if self.column_names:
            text = json.dumps(list(self.column_names))
            catalogue["column_names"] = np.frombuffer(text.encode(), np.uint8)
        if self._extra:
            catalogue["extra"] = np.frombuffer(json.dumps(self._extra).encode(), np.uint8)
        return attributes, catalogue


def _adopt_bytes(file: Any, name: str, n_bytes: int) -> int:
    """Allocate a contiguous dataset without filling it, and return its offset in the file."""
    from h5py import h5d, h5p, h5s, h5t

    options = h5p.create(h5p.DATASET_CREATE)
    options.set_alloc_time(h5d.ALLOC_TIME_EARLY)
    options.set_fill_time(h5d.FILL_TIME_NEVER)
    options.set_obj_track_times(False)
    space = h5s.create_simple((n_bytes,))
    return int(h5d.create(file.id, name.encode(), h5t.STD_U8LE, space, dcpl=options).get_offset())
