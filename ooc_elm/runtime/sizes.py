"""Byte counts as people write and read them, in powers of 1024."""

from __future__ import annotations

import math
import re
from numbers import Real

from ooc_elm.errors import OptionError

_PREFIXES = "KMGTP"
_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([KMGTP])(?:i?B)?|B)?\s*", re.IGNORECASE | re.ASCII)


def parse_size(value: str | int) -> int:
    """Return the bytes in a size such as ``8G``, ``512M``, ``1.5GiB`` or ``4096``."""
    n_bytes = 0.0
    if isinstance(value, str):
        if match := _SIZE.fullmatch(value):
            power = _PREFIXES.index(match[2].upper()) + 1 if match[2] else 0
            n_bytes = float(match[1]) * 1024**power
    elif isinstance(value, Real) and not isinstance(value, bool):
        n_bytes = float(value)
    if not 1 <= n_bytes < math.inf:
        raise OptionError(f"{value!r} is not a size. Write a positive one, such as 512M or 8G.")
    return int(n_bytes)


def format_size(n_bytes: float) -> str:
    """Write a byte count to about three digits, as in ``1.2 GiB``."""
    size, unit = float(n_bytes), "B"
    for prefix in _PREFIXES:
        if abs(size) < 1024:
            break
        size, unit = size / 1024, f"{prefix}iB"
    digits = f"{size:.{0 if abs(size) >= 100 else 1 if abs(size) >= 10 else 2}f}"
    return f"{float(digits):g} {unit}"
