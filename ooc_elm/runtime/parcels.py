"""Objects sent between processes, with their large arrays in a mapped file.

The pipe or socket carries only a small description. The file holds raw array bytes, so nothing
is unpickled from it, and workers that map one file share its pages.
"""

from __future__ import annotations

import mmap
import pickle
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ooc_elm.errors import OutputError, WorkerError

_ALIGNMENT = 64


@dataclass(frozen=True)
class Parcel:
    description: bytes
    path: Path
    spans: tuple[tuple[int, int], ...]

    @classmethod
    def pack(cls, content: object, folder: Path) -> Parcel:
        buffers: list[pickle.PickleBuffer] = []
        description = pickle.dumps(content, protocol=5, buffer_callback=buffers.append)
        path = folder / uuid.uuid4().hex
        spans = []
        try:
            with path.open("wb") as file:
                for buffer in buffers:
                    file.write(bytes(_ALIGNMENT - file.tell() % _ALIGNMENT))
                    spans.append((file.tell(), file.write(buffer.raw())))
                file.write(b"\0")  # an empty file cannot be mapped
        except OSError as error:
            raise OutputError(
                f"{folder}: cannot write the workers' scratch files ({error.strerror}). "
                "Give --tmp-dir a folder with room that every worker can reach."
            ) from error
        return cls(description, path, tuple(spans))

    def open(self) -> Any:
        """The object, whose arrays are read-only."""
        try:
            with self.path.open("rb") as file:
                pages = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        except OSError as error:
            raise WorkerError(
                f"{self.path.parent}: cannot read the workers' scratch files ({error.strerror}). "
                "Give --tmp-dir a folder that has the same path for every worker."
            ) from error
        return pickle.loads(self.description, buffers=[pages[a : a + n] for a, n in self.spans])

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
