"""How long loops report progress without printing; the command line installs the bars."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

Advance = Callable[[int], object]
Display = Callable[[str, "int | None", str], AbstractContextManager[Advance]]

_display: ContextVar[Display | None] = ContextVar("display", default=None)


def progress(label: str, total: int | None, unit: str = "rows") -> AbstractContextManager[Advance]:
    """Open a progress report, whose value is called with each amount of work done."""
    display = _display.get()
    return display(label, total, unit) if display else nullcontext(lambda amount: None)


def step(label: str) -> AbstractContextManager[Advance]:
    """Report work that has nothing to count, of which only the time so far is shown."""
    return progress(label, None, "")


@contextmanager
def showing_progress(display: Display | None) -> Iterator[None]:
    """Send the reports opened inside to `display`, or nowhere."""
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)
