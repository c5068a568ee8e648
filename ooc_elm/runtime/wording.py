"""Numbers and lists as people read them."""

from __future__ import annotations

from collections.abc import Sequence


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def figure(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"
    return "undefined" if value is None else str(value)


def duration(seconds: float) -> str:
    if seconds < 120:
        return counted(max(1, round(seconds)), "second")
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:,.1f} hours"


def listing(names: Sequence[str], most: int = 12, quoted: bool = True) -> str:
    shown = ", ".join(repr(name[:60]) if quoted else name for name in names[:most])
    return shown + f" and {len(names) - most:,} more" * (len(names) > most) or "none"
