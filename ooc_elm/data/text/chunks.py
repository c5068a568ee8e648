"""Cutting a stream into chunks of whole lines, and sizing those chunks from the budget."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from ooc_elm.data.text._libsvm import PADDING
from ooc_elm.data.text.streams import Stream

MAX_LINE_BYTES = 64 << 20

# Bytes of memory for each byte of text, at worst: a chunk of one-byte rows with weights and qid,
# and one long line of unsorted pairs.
_CHUNK_COST = 48
LINE_COST = 16

_MIN_CHUNK_BYTES = 64 << 10
_GOOD_CHUNK_BYTES = 512 << 10  # below this, more threads only wait for the interpreter
_MAX_CHUNK_BYTES = 2 << 20
_MAX_THREADS = 16
_ROOM = 1 + PADDING  # for a missing last line end, and for the scanner
_ENDLESS_RETURNS = b"\r" * 4096
_LINE_END = re.compile(rb"[\r\n]")


@dataclass(frozen=True)
class ReadPlan:
    chunk_bytes: int
    n_threads: int  # 0 does everything in the calling thread
    line_bytes: int  # the longest line that fits

    @property
    def buffer_bytes(self) -> int:
        return self.chunk_bytes + _ROOM

    @property
    def n_in_flight(self) -> int:
        """One chunk for each thread, one being read and one being written."""
        return self.n_threads + 2


def plan_reading(free_bytes: int, cores: int) -> ReadPlan:
    """Plan for the worst text, so that no file can break the budget."""
    text_bytes = free_bytes * 7 // 8 // _CHUNK_COST  # the rest lets a long line gather
    n_threads = min(cores, _MAX_THREADS, max(2, text_bytes // _GOOD_CHUNK_BYTES - 2))
    if cores == 1:
        n_threads = 0
    chunk_bytes = min(max(text_bytes // (n_threads + 2), _MIN_CHUNK_BYTES), _MAX_CHUNK_BYTES)
    line_bytes = min(max(free_bytes // LINE_COST, chunk_bytes), MAX_LINE_BYTES)
    return ReadPlan(chunk_bytes, n_threads, line_bytes)


class LongLineError(Exception):
    """The next line is too long. `size` stops counting just beyond MAX_LINE_BYTES."""

    def __init__(self, size: int, has_nul: bool) -> None:
        self.size = size
        self.has_nul = has_nul


def cut_lines(
    stream: Stream, plan: ReadPlan, spare: deque[bytearray]
) -> Iterator[tuple[bytearray, int]]:
    """Yield buffers and how many of their bytes are whole lines.

    Buffers put into `spare` are used again, which saves their page faults.
    """
    carried = b""
    while True:
        buffer = spare.pop() if spare else bytearray(plan.buffer_bytes)
        buffer[: len(carried)] = carried
        filled = len(carried)
        while True:
            searched = max(filled - 1, 0)
            with memoryview(buffer) as view:
                filled += stream.readinto(view[filled:-_ROOM])
            ended = filled < len(buffer) - _ROOM
            size = filled if ended else _after_last_line(buffer, searched, filled)
            if filled > plan.line_bytes:
                _check_first_line(stream, buffer, filled, plan.line_bytes)
            if size or ended:
                break
            buffer += bytes(plan.chunk_bytes)
        carried = bytes(buffer[size:filled])
        if ended and size and buffer[size - 1] not in b"\r\n":
            buffer[size] = ord("\n")
            size += 1
        if size:
            yield buffer, size
        if ended:
            return


def _after_last_line(buffer: bytearray, start: int, filled: int) -> int:
    """Where to cut, or 0. CRs at the very end are kept back, since an LF may follow them."""
    if buffer.endswith(_ENDLESS_RETURNS, 0, filled):
        return filled
    while filled > start and buffer[filled - 1] == ord("\r"):
        filled -= 1
    after_feed = buffer.rfind(b"\n", start, filled) + 1
    return max(after_feed, buffer.rfind(b"\r", max(start, after_feed), filled) + 1)


def _check_first_line(stream: Stream, buffer: bytearray, filled: int, line_bytes: int) -> None:
    if _LINE_END.search(buffer, 0, line_bytes + 1):
        return
    # Measure the line without keeping it, to tell a small budget from a hopeless file.
    end = _LINE_END.search(buffer, line_bytes, filled)
    size = end.start() if end else filled
    while not end and size <= MAX_LINE_BYTES and (piece := stream.read(_MIN_CHUNK_BYTES)):
        end = _LINE_END.search(piece)
        size += end.start() if end else len(piece)
    raise LongLineError(size, has_nul=buffer.find(0, 0, line_bytes) >= 0)
