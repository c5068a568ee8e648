"""Batches set aside until they can be used: in memory while they are few, then on disk."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from ooc_elm.data.tables.arrow import from_numpy, pa, to_numpy
from ooc_elm.data.tables.parsing import Parsed
from ooc_elm.errors import OutputError
from ooc_elm.runtime.atomic import PathLike

_MEMORY_BYTES = 4 << 20


class Spool:
    """Named Arrow arrays, written and then read back once, in order.

    The file has no name, so nothing is left behind however the process ends.
    """

    def __init__(self, folder: PathLike | None) -> None:
        self._folder = folder = None if folder is None else str(folder)
        self._file = tempfile.SpooledTemporaryFile(_MEMORY_BYTES, dir=folder)  # noqa: SIM115
        self._sizes: list[int] = []

    def close(self) -> None:
        with suppress(OSError):  # Closing tries again to write what a full disk refused.
            self._file.close()

    def write(self, arrays: Mapping[str, Any]) -> None:
        batch = pa.RecordBatch.from_arrays(list(arrays.values()), list(arrays))
        start = self._file.tell()
        try:
            with pa.ipc.new_stream(pa.PythonFile(self._file, "w"), batch.schema) as stream:
                stream.write_batch(batch)
            self._file.flush()
        except OSError as error:
            raise OutputError(
                f"Cannot write a temporary file in {self._folder or tempfile.gettempdir()}: "
                f"{error.strerror or error}. Free space there, or give --tmp-dir."
            ) from None
        self._sizes.append(self._file.tell() - start)

    def read(self) -> Iterator[dict[str, Any]]:
        self._file.seek(0)
        for size in self._sizes:
            batch = pa.ipc.open_stream(pa.py_buffer(self._file.read(size))).read_next_batch()
            yield dict(zip(batch.schema.names, batch.columns, strict=True))


class ParsedSpool(Spool):
    """Parsed rows, which wait for the schema that is being learned from them."""

    def add(self, parsed: Parsed) -> None:
        arrays = {f":{name}": values for name, values in parsed.columns.items()} | parsed.special
        arrow = {k: from_numpy(v) if isinstance(v, np.ndarray) else v for k, v in arrays.items()}
        self.write(arrow | {"rows": pa.nulls(parsed.n_rows)})

    def replay(self) -> Iterator[Parsed]:
        for arrow in self.read():
            n_rows = len(arrow.pop("rows"))
            arrays = {
                k: to_numpy(v) if pa.types.is_primitive(v.type) else v for k, v in arrow.items()
            }
            columns = {key[1:]: values for key, values in arrays.items() if key[0] == ":"}
            yield Parsed(n_rows, columns, {k: v for k, v in arrays.items() if k[0] != ":"})
