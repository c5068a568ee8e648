"""One line of a terminal that shows the innermost work in progress, and keeps moving."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from threading import Event, RLock, Thread
from typing import TextIO

from ooc_elm.runtime.progress import Advance

# Shorter work shows nothing of its own, so that the line does not flicker.
_DELAY_SECONDS = 0.3
_REDRAW_SECONDS = 0.1
# A clock redraws the line too, since one long step, such as a solve, must not look like a hang.
_TICK_SECONDS = 0.5


@dataclass(eq=False)
class _Work:
    label: str
    total: int | None
    unit: str
    n_done: int = 0
    start: float = field(default_factory=time.monotonic)

    def text(self, width: int, is_ascii: bool) -> str:
        from tqdm import tqdm

        in_bytes = self.unit in ("B", "bytes")
        return tqdm.format_meter(
            self.n_done,
            self.total,
            time.monotonic() - self.start,
            ncols=width,
            prefix=self.label,
            ascii=is_ascii,
            unit="B" if in_bytes else f" {self.unit}",
            unit_scale=in_bytes or (self.total or 0) >= 10_000,
            unit_divisor=1024 if in_bytes else 1000,
            bar_format=None if self.unit else "{desc} [{elapsed}]",
        )[:width]


class StatusLine:
    """Calling it opens a report, as a `Display` does. Reports may nest."""

    def __init__(self, terminal: TextIO) -> None:
        self._terminal, self._lock = terminal, RLock()
        self._open: list[_Work] = []
        self._n_shown, self._drawn_at = 0, 0.0

    @contextmanager
    def __call__(self, label: str, total: int | None, unit: str) -> Iterator[Advance]:
        work, is_over = _Work(label, total, unit), Event()

        def advance(amount: int) -> None:
            with self._lock:
                work.n_done += amount
                self._draw()

        def tick() -> None:
            while not is_over.wait(_TICK_SECONDS):
                advance(0)

        with self._lock:
            if not self._open:
                Thread(target=tick, daemon=True).start()
            self._open.append(work)
        try:
            yield advance
        finally:
            is_over.set()
            with self._lock:
                self._open.remove(work)
                if not self._open:
                    self._write("")

    @contextmanager
    def cleared(self) -> Iterator[None]:
        """Leave the terminal to other text."""
        with self._lock:
            self._write("")
            yield

    def _draw(self) -> None:
        now = time.monotonic()
        if now - self._drawn_at < _REDRAW_SECONDS:
            return
        if shown := [work for work in self._open if now - work.start >= _DELAY_SECONDS]:
            width, self._drawn_at = 0, now
            with suppress(OSError, ValueError):
                width = os.get_terminal_size(self._terminal.fileno()).columns
            is_ascii = "utf" not in (self._terminal.encoding or "").lower()
            self._write(shown[-1].text((width or 80) - 1, is_ascii))

    def _write(self, text: str) -> None:
        if text or self._n_shown:
            with suppress(OSError, ValueError):  # a terminal that is gone must not stop the work
                self._terminal.write(f"\r{text:{self._n_shown}}" + "\r" * (not text))
                self._terminal.flush()
        self._n_shown = len(text)
