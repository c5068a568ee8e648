"""One Parquet file, read a few pages at a time."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow.parquet as pq

from ooc_elm.data.tables.arrow import from_numpy, from_strings, pa
from ooc_elm.data.tables.names import check_width
from ooc_elm.data.tables.table import Batch, batch_bytes, require_working
from ooc_elm.errors import DataError, OocElmError
from ooc_elm.runtime.progress import Advance

# What the reader holds for a column: a page packed and unpacked, and the dictionary.
_PAGE_BYTES = 3 << 20
_BUFFER_BYTES = 16 << 10
_MIN_BATCHES_BYTES = 8 << 20
# The code for Parquet, and how much larger the footer is once it has been parsed.
_CODE_BYTES, _FOOTER_COPIES = 8 << 20, 20
_PROBE_ROWS = 32
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class ParquetTable:
    """Folders called ``name=value`` between `root` and the file are columns too."""

    unit = "row"
    sep: str | None = None
    plain_numbers: Collection[int] = ()

    def __init__(self, path: Path, root: Path, advance: Advance, working_bytes: int) -> None:
        self.name, self._advance, self._size = str(path), advance, path.stat().st_size
        with self._blaming_file():
            self.held_bytes = _CODE_BYTES + _FOOTER_COPIES * _footer_bytes(path)
            what = f"{self.name}: the list of its columns and row groups"
            require_working(self.held_bytes, working_bytes, what)
            self._file = pq.ParquetFile(
                pa.OSFile(str(path)), buffer_size=_BUFFER_BYTES, pre_buffer=False
            )
            self._stored = self._file.schema_arrow.names
        folders = [part.partition("=") for part in path.relative_to(root).parts[:-1]]
        self._partitions = {
            unquote(name): "" if value == _NULL_PARTITION else unquote(value)
            for name, equals, value in folders
            if equals and unquote(name) not in self._stored
        }
        self.column_names = [*self._stored, *self._partitions]
        check_width(self.name, len(self.column_names))

    def close(self) -> None:
        self._file.close(force=True)

    def batches(self, positions: Sequence[int], working_bytes: int) -> Iterator[Batch]:
        names = {position: self.column_names[position] for position in positions}
        stored = [name for name in names.values() if name not in self._partitions]
        metadata, n_done = self._file.metadata, 0
        with self._blaming_file():
            for group in range(metadata.num_row_groups):
                if not metadata.row_group(group).num_rows:
                    continue
                n_rows = self._batch_rows(group, stored, working_bytes)
                for rows in self._file.iter_batches(n_rows, [group], stored, use_threads=False):
                    rows.validate(full=True)  # The reader checks neither text nor codes.
                    cells = {at: self._column(rows, name) for at, name in names.items()}
                    yield Batch(cells, n_done + 1 + np.arange(rows.num_rows))
                    n_done += rows.num_rows
                    self._advance(self._size * rows.num_rows // max(1, metadata.num_rows))
            if stored and n_done != metadata.num_rows:
                raise pa.ArrowInvalid(f"{n_done:,} of its {metadata.num_rows:,} rows were found")

    def _column(self, rows: pa.RecordBatch, name: str) -> pa.Array:
        if name not in self._partitions:
            return rows.column(name)
        return from_strings([self._partitions[name]]).take(from_numpy(np.zeros(len(rows), int)))

    def _batch_rows(self, group: int, names: list[str], working_bytes: int) -> int:
        """Refuse a row group whose pages do not fit, and size its batches by its first rows."""
        about, wanted = self._file.metadata.row_group(group), set(names)
        chunks = [about.column(number) for number in range(about.num_columns)]
        sizes = [
            (chunk.total_uncompressed_size, chunk.total_compressed_size)
            for chunk in chunks
            if chunk.path_in_schema in wanted
        ]
        held_bytes = sum(min(sum(pair), _PAGE_BYTES) + _BUFFER_BYTES for pair in sizes)
        what = f"{self.name}: holding a page of each of {len(sizes):,} columns"
        remedy = ", or write the file with smaller row groups"
        require_working(held_bytes + _MIN_BATCHES_BYTES, working_bytes, what, remedy)
        probe = next(self._file.iter_batches(_PROBE_ROWS, [group], names, use_threads=False), None)
        if not probe:
            raise pa.ArrowInvalid(f"row group {group} has lost its rows")
        unpacked = sum(getattr(cells, "indices", cells).nbytes for cells in probe.columns)
        row_bytes = max(
            unpacked // len(probe), sum(size for size, _ in sizes) // about.num_rows, 4 * len(names)
        )
        return max(1, batch_bytes(len(names), working_bytes - held_bytes) // (row_bytes + 1))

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


def _footer_bytes(path: Path) -> int:
    with open(path, "rb") as file:
        file.seek(max(0, path.stat().st_size - 8))
        tail = file.read(8)
    return int.from_bytes(tail[:4], "little") if tail[4:] == b"PAR1" else 0
