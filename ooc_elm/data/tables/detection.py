"""Telling tables from other data, without importing any library for them."""

from __future__ import annotations

import os
import re
import sys
from codecs import BOM_UTF8
from contextlib import suppress
from typing import Any

from ooc_elm.data.frames import holds_only_numbers, library_of
from ooc_elm.data.locations import STANDARD_INPUT, is_text
from ooc_elm.data.reading import LIBSVM
from ooc_elm.data.tables.options import Conversion, TableRequest
from ooc_elm.data.text.inputs import open_input
from ooc_elm.data.text.unpacking import open_text
from ooc_elm.errors import OocElmError, OptionError
from ooc_elm.options import flag_of
from ooc_elm.runtime.atomic import PathLike
from ooc_elm.runtime.machine import Budget

# pyarrow's code; then its pool, the counts of categories, the store's writer and h5py.
_LIBRARY_BYTES, _RESERVED_BYTES = 44 << 20, 52 << 20
_MIN_WORKING_BYTES = 16 << 20
_PEEKED_BYTES = 4096
_CSV_NAME = re.compile(r"(?i)\.[ct]sv(\.\w{2,4}){0,2}$")
# A label and pairs, or numbers alone, as in a row without values.
_LIBSVM_LINE = re.compile(rb"\S*(\s+(qid|cost|\d+):[-+.\deE]+)+|[-+.\d ]+")
_LINES_TRIED = 8


def is_table_frame(data: Any, request: TableRequest) -> bool:
    """Whether `data` is a frame to encode. One of numbers alone is otherwise a matrix."""
    if not library_of(data):
        return False
    schema = request.schema
    if schema and not schema.columns:
        return False
    if request.names_a_table or (schema and not schema.is_matrix):
        return True
    return not holds_only_numbers(data)


def is_parquet(path: PathLike) -> bool:
    """By its name, so that a damaged file gets the right message, or else by its content."""
    if os.fspath(path).lower().endswith(".parquet"):
        return not os.path.isdir(path)
    if not os.path.isfile(path):
        return False
    with suppress(OSError), open(path, "rb") as file:
        return file.read(5) == b"PAR1\x15"
    return False


def has_csv_name(path: PathLike) -> bool:
    return bool(_CSV_NAME.search(os.fspath(path)))


def is_table_path(path: PathLike, request: TableRequest, budget: Budget) -> bool:
    """Folders and Parquet are tables. Text is one if one is expected and it is not LIBSVM."""
    name, schema, encoding = os.fspath(path), request.schema, request.options.encoding
    is_needed = bool(schema and not schema.is_plain)
    if has_csv_name(name) and (request.names_a_table or is_needed):
        return True
    if (os.path.isdir(path) and name != STANDARD_INPUT) or is_parquet(path):
        return True
    is_named = request.names_a_table or has_csv_name(name)
    if not (is_named or (schema and schema.columns)) or not is_text(path):
        return False
    if name == STANDARD_INPUT or not os.path.isfile(path):  # A pipe cannot be looked into.
        return is_named or bool(schema and not schema.is_matrix)
    with suppress(OocElmError), open_input(name, name) as file:
        text, _ = open_text(file, name, budget.free_bytes // 2, lambda _: None, encoding)
        head = text.peek(_PEEKED_BYTES)
        has_sep = bool(re.match(rb"[^\r\n]*[,;|\t]", head))
        return not _is_libsvm(head) and (is_named or is_needed or has_sep)
    return is_named


def _is_libsvm(head: bytes) -> bool:
    """Several lines are tried, since a title such as ``Exported 10:30`` has that form too."""
    if len(head) == _PEEKED_BYTES:  # It may end inside a pair.
        head = re.sub(rb"\s\S{0,60}\Z", b"", head)
    lines = [line.partition(b"#")[0].strip() for line in head.removeprefix(BOM_UTF8).splitlines()]
    fits = [bool(_LIBSVM_LINE.fullmatch(line)) for line in filter(None, lines)][:_LINES_TRIED]
    return 2 * sum(fits) > len(fits) and fits[0]


def library_bytes() -> int:
    """What importing pyarrow will add to this process."""
    return _LIBRARY_BYTES * ("pyarrow.compute" not in sys.modules)


def conversion(
    request: TableRequest, budget: Budget, folder: PathLike | None, dtype: str | None
) -> Conversion:
    """Plan the reading of tables. Call it before pyarrow is imported, whose size it counts."""
    if idle := request.options.given(LIBSVM):
        raise OptionError(f"{flag_of(idle[0])} is for LIBSVM text, not for tables. Leave it out.")
    fixed_bytes = _RESERVED_BYTES + library_bytes()
    budget.require(fixed_bytes + _MIN_WORKING_BYTES, "Reading a table")
    working_bytes = budget.free_bytes - fixed_bytes
    return Conversion(request, working_bytes, folder, dtype or "float32", budget.cores > 1)
