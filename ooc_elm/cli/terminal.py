"""Notes, warnings, errors and progress bars on standard error."""

from __future__ import annotations

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from ooc_elm.cli.printing import printable
from ooc_elm.errors import OocElmWarning
from ooc_elm.runtime.progress import Advance, showing_progress


def tell(kind: str, message: object) -> None:
    """Print `kind: message`, above any progress bar."""
    if sys.stderr is None:
        return
    text = "\n".join(map(printable, str(message).split("\n")))
    bars = sys.modules.get("tqdm")
    # With standard error closed or full there is nowhere left to complain.
    with suppress(OSError), bars.tqdm.external_write_mode(sys.stderr) if bars else nullcontext():
        print(f"{kind}: {text}", file=sys.stderr, flush=True)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell("warning" if record.levelno >= logging.WARNING else "note", record.getMessage())


@contextmanager
def _bar(label: str, total: int | None, unit: str) -> Iterator[Advance]:
    from threading import RLock

    from tqdm import tqdm

    tqdm.set_lock(RLock())  # the default is a semaphore, which a killed process would leak
    in_bytes = unit in ("B", "bytes")
    with tqdm(
        desc=label,
        total=total,
        unit="B" if in_bytes else f" {unit}",
        unit_scale=in_bytes or (total or 0) >= 10_000,
        unit_divisor=1024 if in_bytes else 1000,
        delay=0.3,
        leave=False,
        dynamic_ncols=True,
        file=sys.stderr,
    ) as bar:
        yield bar.update


@contextmanager
def reporting() -> Iterator[None]:
    """Show what the library logs and warns of, and its progress if a person is watching."""
    logger = logging.getLogger("ooc_elm")
    handler, level = _Notes(), logger.level
    watched = sys.stderr is not None and sys.stderr.isatty()
    with warnings.catch_warnings(), showing_progress(_bar if watched else None):
        show_other = warnings.showwarning

        def show(message: Warning | str, category: type[Warning], *args: Any, **kw: Any) -> None:
            if issubclass(category, OocElmWarning):
                tell("warning", message)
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
