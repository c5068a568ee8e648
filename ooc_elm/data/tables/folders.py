"""The files that a folder of parts stands for, and the columns that its name=value folders add."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from ooc_elm.data.tables.detection import has_csv_name, is_parquet
from ooc_elm.data.tables.names import loose
from ooc_elm.errors import DataError
from ooc_elm.runtime.atomic import PathLike
from ooc_elm.runtime.wording import listing

logger = logging.getLogger("ooc_elm")

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# These formats keep the files of deleted and overwritten rows, and list elsewhere which count.
_LAKES = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}
# What Spark and Hive call a part that has no ending.
_PART = re.compile(r"part-\d+.*|\d{6}_\d+.*")


@dataclass(frozen=True)
class Part:
    """A file, and the cells that the folders above it give all its rows."""

    path: str
    partitions: dict[str, str]


def parts_of(paths: Sequence[PathLike], wanted: Collection[str]) -> list[Part]:
    """Every file in order, with folders replaced by their files.

    A name=value folder above a path that was named, such as ``lr=0.1`` of some experiment, is a
    column only if it is `wanted` or its value differs between the files.
    """
    found: list[tuple[str, dict[str, str], dict[str, str]]] = []
    for named in paths:
        path = Path(named)
        if path.name == "_SUCCESS" and len(paths) > 1:  # from the shell's folder/*
            continue
        folder = Path(os.path.abspath(path if path.is_dir() else path.parent))
        above = list(takewhile(lambda name: "=" in name, reversed(folder.parts)))[::-1]
        if path.is_dir():
            _refuse_lake([folder, *folder.parents][len(above)])
            for file in _table_files(path):
                below = file.relative_to(path).parts[:-1]
                found.append((str(file), _partitions(above), _partitions(below)))
        else:
            found.append((os.fspath(named), _partitions(above), {}))
    known = set(map(loose, wanted))
    columns = {
        name
        for name in {name for _, above, _ in found for name in above}
        if loose(name) in known or len({(a | b).get(name) for _, a, b in found}) > 1
    }
    return [
        Part(file, {name: cell for name, cell in above.items() if name in columns} | below)
        for file, above, below in found
    ]


def _partitions(folders: Sequence[str]) -> dict[str, str]:
    return {
        unquote(name): "" if value == _NULL_PARTITION else unquote(value)
        for name, equals, value in (folder.partition("=") for folder in folders)
        if equals
    }


def _table_files(folder: Path) -> list[Path]:
    """In the order of their names, with part 2 before part 10."""
    files = sorted(_walk(folder, {}), key=_natural_order)
    are_parquet = {file: is_parquet(file) for file in files}
    parquet = [file for file in files if are_parquet[file]]
    # Spark leaves an empty file for a part that has no rows.
    rest = [file for file in files if not are_parquet[file] and file.stat().st_size]
    text = [f for f in rest if has_csv_name(f) or _PART.fullmatch(f.name)]
    if parquet and text:
        raise DataError(
            f"{folder} holds Parquet, such as {parquet[0]}, and also {text[0]}, which may be the "
            "same rows. Name the files to read, or move the others away."
        )
    if not (chosen := parquet or text):
        raise DataError(f"{folder} is a folder with no Parquet or CSV files. Name the data in it.")
    others, shapes = sorted(set(rest) - set(text)), set(map(_shape, chosen))
    for file in others:
        if _shape(file) in shapes:
            raise DataError(
                f"{file} is named like the other parts of {folder}, but is neither Parquet nor "
                "CSV. It may be damaged or unfinished; write it again, or move it away."
            )
    if others:
        names = listing([str(file.relative_to(folder)) for file in others])
        logger.warning("%s: left out %s, being neither Parquet nor CSV.", folder, names)
    return chosen


def _natural_order(file: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file))


def _shape(file: Path) -> str:
    """What the names of one table's parts share."""
    stem = file.name.partition(".")[0]
    return re.sub(r"\d+", "0", stem) if re.search(r"\d", stem) else file.name


def _walk(folder: Path, seen: dict[Path, Path]) -> Iterator[Path]:
    """Links are followed. Names that start with a dot or an underscore are writers' markers."""
    _refuse_lake(folder)
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        raise DataError(f"Cannot read {folder}: {error.strerror}. Check its access.") from None
    for path in entries:
        if path.name.startswith(".") or (path.name.startswith("_") and "=" not in path.name):
            continue
        if not path.exists():
            raise DataError(f"{path} is a link to nothing. Mend it, or remove it.")
        if (first := seen.setdefault(path.resolve(), path)) != path:
            raise DataError(
                f"{first} and {path} are the same, so their rows would count twice. Remove the "
                "link, or name the parts to read."
            )
        yield from _walk(path, seen) if path.is_dir() else [path]


def _refuse_lake(folder: Path) -> None:
    for marker, kind in _LAKES.items():
        if folder.name == marker or any(folder.glob(marker)):
            raise DataError(
                f"{folder} belongs to a {kind} table, whose files also hold deleted and "
                "overwritten rows. Export its current rows as plain Parquet, and give those."
            )
