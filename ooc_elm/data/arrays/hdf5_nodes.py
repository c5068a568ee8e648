"""Groups and datasets of HDF5 files, found by following links in a way that can be watched."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ooc_elm.data.arrays.in_files import ForeignFile, ForeignFiles
from ooc_elm.errors import DataError
from ooc_elm.runtime.hdf5 import is_hdf5

_MAX_LINKS = 16  # as in HDF5


@dataclass(frozen=True)
class Node:
    """A group or dataset of h5py's, `item`, with the file that really holds it.

    Go from one to another through `find` or indexing, and never through `item`. HDF5 would open
    the target of an external link unwatched. `file` is None if the caller opened the file.
    """

    files: ForeignFiles
    file: ForeignFile | None
    item: Any

    @classmethod
    def root_of(cls, files: ForeignFiles, path: Path, name: str) -> Node:
        file = files.open(path, name)
        return cls(files, file, file.hdf5)

    @property
    def root(self) -> Node:
        return replace(self, item=self.file.hdf5 if self.file else self.item.file)

    @property
    def file_name(self) -> str:
        return self.file.name if self.file else str(self.item.file.filename)

    @property
    def name(self) -> str:
        return f"{self.file_name}:{self.item.name}"

    @property
    def is_dataset(self) -> bool:
        return hasattr(self.item, "shape")

    def text(self, attribute: str) -> str:
        """Return an attribute as text; empty if there is none."""
        value = self.item.attrs.get(attribute, "")
        return value.decode(errors="replace") if isinstance(value, bytes) else str(value)

    def has(self, *names: str) -> bool:
        """Tell whether this is a group with all these direct members."""
        return not self.is_dataset and all(self.item.id.links.exists(n.encode()) for n in names)

    def __getitem__(self, path: str) -> Node:
        if (node := self.find(path)) is None:
            raise DataError(f"{self.name} has no {path!r}. Copy or make the file again.")
        return node

    def find(self, path: str, n_links: int = 0) -> Node | None:
        """Return the node at `path`, which starts here or with a slash at the root."""
        import h5py

        if n_links > _MAX_LINKS:
            raise DataError(f"{self.name}: the links to {path!r} go in a circle. Correct them.")
        node: Node | None = self.root if path.startswith("/") else self
        for step in (step for step in path.split("/") if step not in ("", ".")):
            if node is None or not node.has(step):
                return None
            link = node.item.get(step, getlink=True)
            if isinstance(link, h5py.SoftLink):
                node = node.find(link.path, n_links + 1)
            elif isinstance(link, h5py.ExternalLink):
                node = node.elsewhere(link.filename, link.path, "HDF5_EXT_PREFIX", n_links + 1)
            else:
                node = replace(node, item=node.item[step])
        return node

    def elsewhere(self, file_name: str, path: str, variable: str, n_links: int = 0) -> Node:
        """Return a node of another file, which is looked for where HDF5 would look."""
        root = self.root if file_name == "." else self._other_root(Path(file_name), variable)
        if (node := root.find(path, n_links)) is None:
            raise DataError(
                f"{self.name} refers to {path!r} in {root.file_name}, which has no such dataset. "
                "Restore that file, or correct the reference."
            )
        return node

    def _other_root(self, named: Path, variable: str) -> Node:
        own = self.file.path if self.file else Path(self.file_name)
        prefixes = os.environ.get(variable, "").replace("${ORIGIN}", str(own.parent))
        folders = [Path(prefix) for prefix in prefixes.split(os.pathsep) if prefix]
        folders += [own.parent, Path(), own.resolve().parent]
        relative = named.name if named.is_absolute() else named
        places = [named] * named.is_absolute() + [folder / relative for folder in folders]
        found = next(filter(os.path.exists, places), None)
        if found is None or not is_hdf5(found):
            raise DataError(
                f"{self.name} refers to {named}, which is missing or is no readable HDF5 file. "
                f"Put it back beside {own.name}."
            )
        return Node.root_of(self.files, found, str(found))


def flush_callers_files(path: Path) -> None:
    """Have h5py write out what it holds for `path`, if this process has it open for writing."""
    if h5py := sys.modules.get("h5py"):
        for opened in h5py.h5f.get_obj_ids(types=h5py.h5f.OBJ_FILE):
            with suppress(OSError, ValueError):  # It has no name on disk, or has just been closed.
                if opened.get_intent() & h5py.h5f.ACC_RDWR and os.path.samefile(opened.name, path):
                    h5py.h5f.flush(opened)
