"""The `ooc-elm` command: gathers the subcommands, and turns failures into messages."""

from __future__ import annotations

import atexit
import errno
import gc
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from threading import Timer
from typing import Any, NoReturn

import click

from ooc_elm import __version__
from ooc_elm.cli import (
    data_commands,
    export_command,
    importance_command,
    model_commands,
    nightly_command,
    report_command,
)
from ooc_elm.cli.options import refuse_repeated_flags
from ooc_elm.cli.terminal import reporting, tell
from ooc_elm.errors import OocElmError

# Shells report 128 plus the number of the signal.
_INTERRUPTED = 130
_PIPE_CLOSED = 141
_RESEND_SECONDS = 0.02


class _Terminated(BaseException):
    """Raised by a signal, so that workers and temporary files are cleaned up."""


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            refuse_repeated_flags(command, ctx, rest)
        return name, command, rest

    def invoke(self, ctx: click.Context) -> Any:
        # Caught here, because click would give both the status of an ordinary failure.
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            _drop_output()
            ctx.exit(_PIPE_CLOSED)
        except KeyboardInterrupt:
            tell("error", "interrupted")
            ctx.exit(_INTERRUPTED)


@click.group(
    "ooc-elm",
    cls=_Commands,
    commands=[
        *data_commands.COMMANDS,
        *model_commands.COMMANDS,
        importance_command.importance,
        report_command.report,
        export_command.export,
        nightly_command.nightly,
    ],
    context_settings={
        "help_option_names": ["-h", "--help"],
        "show_default": True,
        "max_content_width": 100,
    },
)
@click.version_option(__version__, message="%(prog)s %(version)s")
def cli() -> None:
    """Train nonlinear models on data larger than RAM, inside a memory budget."""


def main(args: Sequence[str] | None = None) -> NoReturn:
    """Run a command and exit with its status."""
    # Our own threads do the parallel work, so OpenBLAS's would only cost start-up time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    _fill_standard_descriptors()
    # Searching every object for cycles, only to exit, takes a fifth of a short command's time.
    atexit.register(gc.freeze)
    sys.exit(_run(args))


def _fill_standard_descriptors() -> None:
    """Keep a closed stream's number from going to a data file, which a worker would write to."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def _run(args: Sequence[str] | None) -> int:
    from ooc_elm.runtime.machine import whole_process

    try:
        with _signals_as_exceptions(), whole_process(), reporting():
            status = cli.main(args, prog_name="ooc-elm", standalone_mode=False)
            if sys.stdout is not None:
                sys.stdout.flush()  # a failure must show here, not while the interpreter exits
        return status if isinstance(status, int) else 0
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except (click.Abort, KeyboardInterrupt):
        return _INTERRUPTED
    except _Terminated as stop:
        tell("error", f"stopped by {signal.Signals(stop.args[0]).name}")
        return 128 + stop.args[0]
    except BrokenPipeError:
        _drop_output()
        return _PIPE_CLOSED
    except (OocElmError, OSError, MemoryError) as error:
        tell("error", _describe(error))
        try:
            if sys.stdout is not None:
                sys.stdout.flush()
        except OSError:
            _drop_output()
        return 1


def _describe(error: Exception) -> str:
    if isinstance(error, OocElmError):
        return str(error)
    if not isinstance(error, OSError):
        return "the machine ran out of memory. Lower --mem, or close other programs."
    reason = error.strerror or str(error)
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        place = error.filename or "the output"
        return f"cannot write {place}: {reason}. The disk is full; free space or write elsewhere."
    return f"{error.filename}: {reason}." if error.filename else f"{reason}."


def _drop_output() -> None:
    """Discard what standard output still buffers, or the interpreter would complain at exit."""
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 1)


@contextmanager
def _signals_as_exceptions() -> Iterator[None]:
    is_stopping = False

    def stop(number: int, frame: object) -> None:
        nonlocal is_stopping
        if not is_stopping:  # a second signal must not cut the clean-up short
            is_stopping = True
            raise _Terminated(number)

    def resend(number: int) -> None:
        nonlocal is_stopping
        is_stopping = False
        os.kill(os.getpid(), number)

    def on_lost(lost: Any) -> None:
        """Python drops an exception that is raised while it finalises an object."""
        if isinstance(lost.exc_value, _Terminated | KeyboardInterrupt):
            number = lost.exc_value.args[0] if lost.exc_value.args else signal.SIGINT
            Timer(_RESEND_SECONDS, resend, [number]).start()
        else:
            report_lost(lost)

    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    # A signal that is ignored, as under nohup, stays so.
    caught = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    for number in caught:
        signal.signal(number, stop)
    report_lost, sys.unraisablehook = sys.unraisablehook, on_lost
    try:
        yield
    finally:
        sys.unraisablehook = report_lost
        for number in caught:
            signal.signal(number, signal.SIG_DFL)
