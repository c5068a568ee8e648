"""One Parquet file, read a few pages at a time."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from ooc_elm.data.tables.arrow import cell_bytes, pa, pc, to_numpy
from ooc_elm.data.tables.arrow_types import plain
from ooc_elm.data.tables.names import check_width
from ooc_elm.data.tables.table import Batch, batch_bytes, require_working, within
from ooc_elm.errors import DataError, OocElmError
from ooc_elm.runtime.progress import Advance

# What the reader holds for a column: a page packed and unpacked, and the dictionary.
_PAGE_BYTES = 3 << 20
_BUFFER_BYTES = 16 << 10
_MIN_BATCHES_BYTES = 8 << 20
# The code for Parquet, and how much larger the footer is once it has been parsed.
_CODE_BYTES, _FOOTER_COPIES = 8 << 20, 20
# Writers look at a page's size once in so many values, so it may hold them however long they are.
_PAGE_VALUES = 1024
# One read may unpack to this many batches, which are then cut apart.
_BATCHES_A_READ = 4


class ParquetTable:
    unit = "row"
    sep: str | None = None
    plain_numbers: Collection[int] = ()

    def __init__(self, path: Path, advance: Advance, working_bytes: int) -> None:
        self.name, self._advance, self._size = str(path), advance, path.stat().st_size
        with self._blaming_file():
            self.held_bytes = _CODE_BYTES + _FOOTER_COPIES * _footer_bytes(path)
            what = f"{self.name}: the list of its columns and row groups"
            require_working(self.held_bytes, working_bytes, what)
            self._source = pa.OSFile(str(path))
            self._file = self._reader()
            self.column_names = self._file.schema_arrow.names
        check_width(self.name, len(self.column_names))

    def _reader(self, **options: Any) -> Any:
        return pq.ParquetFile(
            self._source,
            buffer_size=_BUFFER_BYTES,
            pre_buffer=False,
            # Nanoseconds, the default, wrap round after the year 2262.
            coerce_int96_timestamp_unit="us",
            page_checksum_verification=True,
            **options,
        )

    def close(self) -> None:
        self._file.close(force=True)

    def batches(self, positions: Sequence[int], working_bytes: int) -> Iterator[Batch]:
        names = {position: self.column_names[position] for position in positions}
        metadata, n_done = self._file.metadata, 0
        with self._blaming_file():
            for rows, max_bytes in self._reads(list(names.values()), working_bytes):
                cells = {at: self._column(rows, name) for at, name in names.items()}
                yield from within(Batch(cells, n_done + 1 + np.arange(len(rows))), max_bytes)
                n_done += len(rows)
                self._advance(self._size * len(rows) // max(1, metadata.num_rows))
            if names and n_done != metadata.num_rows:
                raise pa.ArrowInvalid(f"{n_done:,} of its {metadata.num_rows:,} rows were found")

    def _column(self, rows: Any, name: str) -> Any:
        try:
            return plain(rows.column(name), rows.schema.field(name))
        except pa.ArrowNotImplementedError as error:
            raise DataError(
                f"{self.name}, column {name!r}: {error}. Convert the column, or give --drop."
            ) from None

    def _reads(self, names: list[str], working_bytes: int) -> Iterator[tuple[Any, int]]:
        """Yield tables of about a batch's bytes, and that number."""
        wanted = set(names)
        leaves = [at for at, path in enumerate(self._file.reader.column_paths) if path[0] in wanted]
        for group in range(self._file.metadata.num_row_groups):
            if not self._file.metadata.row_group(group).num_rows:
                continue
            n_rows, max_bytes = self._plan(group, leaves, working_bytes)
            held, held_bytes = [], 0
            for rows in self._file.iter_batches(n_rows, [group], names, use_threads=False):
                rows.validate(full=True)  # The reader checks neither text nor codes.
                held.append(rows)
                held_bytes += sum(map(cell_bytes, rows.columns)) + 256 * len(names)
                if 2 * held_bytes >= max_bytes:
                    yield pa.Table.from_batches(held), max_bytes
                    held, held_bytes = [], 0
            if held:
                yield pa.Table.from_batches(held), max_bytes

    def _plan(self, group: int, leaves: list[int], working_bytes: int) -> tuple[int, int]:
        """The rows to read at once, and a batch's bytes. Pages that do not fit are refused."""
        about = self._file.metadata.row_group(group)
        chunks = {leaf: about.column(leaf) for leaf in leaves}
        held_bytes = sum(map(_pages_bytes, chunks.values()))
        what = f"{self.name}: holding a page of each of {len(chunks):,} columns"
        remedy = ", or write the file with smaller row groups"
        require_working(held_bytes + _MIN_BATCHES_BYTES, working_bytes, what, remedy)
        max_bytes = batch_bytes(len(chunks), working_bytes - held_bytes)
        read_bytes = _BATCHES_A_READ * max_bytes
        row_bytes = sum(max(c.total_uncompressed_size, 8 * c.num_values) for c in chunks.values())
        n_rows = max_bytes * about.num_rows // max(row_bytes, 1)
        texts = {at: c for at, c in chunks.items() if c.physical_type == "BYTE_ARRAY"}
        # The sizes in the footer are means, and count a dictionary's texts once.
        if sum(chunk.total_uncompressed_size for chunk in texts.values()) > read_bytes:
            n_rows = min(n_rows, _PAGE_VALUES)
        coded = [at for at, chunk in texts.items() if "DICTIONARY" in str(chunk.encodings)]
        return max(1, min(n_rows, read_bytes // (1 + self._longest(group, coded)))), max_bytes

    def _longest(self, group: int, leaves: list[int]) -> int:
        """The bytes of a row that has the longest text of each of these columns' dictionaries."""
        if not leaves:
            return 0
        coded = self._reader(metadata=self._file.metadata, read_dictionary=leaves).reader
        n_bytes = 0
        for leaf in leaves:
            for row in islice(coded.iter_batches(1, [group], [leaf], use_threads=False), 1):
                if pa.types.is_dictionary(row.column(0).type):
                    n_bytes += to_numpy(pc.binary_length(row.column(0).dictionary)).max(initial=0)
        return int(n_bytes)

    @contextmanager
    def _blaming_file(self) -> Iterator[None]:
        try:
            yield
        except OocElmError:
            raise
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            reason = str(error).strip().splitlines()[0].rstrip(".")
            raise DataError(
                f"{self.name} cannot be read as Parquet ({reason}). It may be damaged or cut "
                "short; copy or write it again."
            ) from None


def _pages_bytes(chunk: Any) -> int:
    unpacked = chunk.total_uncompressed_size
    usual = max(_PAGE_BYTES, 3 * _PAGE_VALUES * unpacked // max(chunk.num_values, 1))
    return int(min(unpacked + chunk.total_compressed_size, usual)) + _BUFFER_BYTES


def _footer_bytes(path: Path) -> int:
    with open(path, "rb") as file:
        file.seek(max(0, path.stat().st_size - 8))
        tail = file.read(8)
    return int.from_bytes(tail[:4], "little") if tail[4:] == b"PAR1" else 0
