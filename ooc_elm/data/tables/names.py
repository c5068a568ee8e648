"""Finding columns by name, however the header spaces or capitalises them."""

from __future__ import annotations

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence

from ooc_elm.errors import DataError
from ooc_elm.runtime.wording import listing

MAX_COLUMNS = 20_000


def loose(name: str) -> str:
    """What ``Dep Time`` and ``dep_time`` have in common."""
    return re.sub(r"[\s_\ufeff]+", "", unicodedata.normalize("NFKC", name).casefold())


def check_width(table: str, n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise DataError(
            f"{table} has {n_columns:,} columns, and the limit is {MAX_COLUMNS:,}. Give so wide a "
            "matrix as LIBSVM text, HDF5 or .npy."
        )


class Header:
    """The column names of the table called `table`.

    A name in `reserved` is wanted as it stands, so it is never a loose match for another.
    """

    def __init__(self, table: str, names: Sequence[str], reserved: Collection[str] = ()) -> None:
        self.table, self.names = table, [name.strip() for name in names]
        self._exact: dict[str, list[int]] = defaultdict(list)
        self._loose: dict[str, list[int]] = defaultdict(list)
        for position, name in enumerate(self.names):
            self._exact[name].append(position)
            if name not in reserved:
                self._loose[loose(name)].append(position)

    def positions(self, name: str) -> list[int]:
        return self._exact.get(name.strip()) or self._loose.get(loose(name), [])

    def find(self, name: str) -> int | None:
        found = self.positions(name)
        if len(found) > 1:
            raise DataError(
                f"{self.table}: columns {found[0] + 1} and {found[1] + 1} are both called "
                f"{name!r}. Rename one."
            )
        return found[0] if found else None

    def require(self, name: str, flag: str) -> int:
        position = self.find(name)
        if position is None:
            close = difflib.get_close_matches(name, self.names, 1)
            hint = f"Did you mean {close[0]!r}?" if close else f"It has {listing(self.names)}."
            raise DataError(f"{self.table} has no column {name!r} for {flag}. {hint}")
        return position

    def require_all(self, names: Sequence[str]) -> dict[str, int]:
        found = {name: self.find(name) for name in names}
        if absent := [name for name, position in found.items() if position is None]:
            raise DataError(
                f"{self.table} lacks the column{'s' * (len(absent) > 1)} {listing(absent)} of the "
                f"training table. It has {listing(self.names)}. Add or rename what is missing."
            )
        return {name: position for name, position in found.items() if position is not None}
