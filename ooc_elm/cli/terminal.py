"""Notes, warnings, errors and progress bars on standard error."""

from __future__ import annotations

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from ooc_elm.cli.printing import printable
from ooc_elm.cli.status_line import StatusLine
from ooc_elm.errors import OocElmWarning
from ooc_elm.runtime.progress import showing_progress


def tell(kind: str, message: object, line: StatusLine | None = None) -> None:
    """Print `kind: message`, above the `line` of progress."""
    if sys.stderr is None:
        return
    text = "\n".join(map(printable, str(message).split("\n")))
    # With standard error closed or full there is nowhere left to complain.
    with suppress(OSError), line.cleared() if line else nullcontext():
        print(f"{kind}: {text}", file=sys.stderr, flush=True)


class _Notes(logging.Handler):
    def __init__(self, line: StatusLine | None) -> None:
        super().__init__()
        self._line = line

    def emit(self, record: logging.LogRecord) -> None:
        kind = "warning" if record.levelno >= logging.WARNING else "note"
        tell(kind, record.getMessage(), self._line)


@contextmanager
def reporting() -> Iterator[None]:
    """Show what the library logs and warns of, and its progress if a person is watching."""
    logger = logging.getLogger("ooc_elm")
    line = StatusLine(sys.stderr) if sys.stderr is not None and sys.stderr.isatty() else None
    handler, level = _Notes(line), logger.level
    with warnings.catch_warnings(), showing_progress(line):
        show_other = warnings.showwarning

        def show(message: Warning | str, category: type[Warning], *args: Any, **kw: Any) -> None:
            if issubclass(category, OocElmWarning):
                tell("warning", message, line)
            else:
                show_other(message, category, *args, **kw)

        warnings.showwarning = show
        warnings.simplefilter("default", OocElmWarning)
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
        try:
            yield
        finally:
            logger.removeHandler(handler)
            logger.setLevel(level)
