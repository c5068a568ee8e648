"""The `ROWS FEATURES LABELS` line that starts files of the Extreme Classification Repository."""

from __future__ import annotations

import re
from typing import NamedTuple

from ooc_elm.data.text.streams import Stream

_SEARCHED_BYTES = 64 << 10
_START = rb"(?:\xef\xbb\xbf)*[ \t]*"
_END = rb"[ \t]*(?:#[^\r\n\0]*)?(?:\r*\n|\r)"
_REMARK = re.compile(_START + rb"(?:#[^\r\n\0]*)?(?:\r*\n|\r)")
_HEADER = re.compile(_START + rb"(\d{1,18})[ \t]+\d{1,19}[ \t]+\d{1,19}" + _END)


class CountsLine(NamedTuple):
    line: int
    n_rows: int


def take_header(stream: Stream) -> CountsLine | None:
    """If the first line that is no comment is a header, read up to its end."""
    head = stream.peek(_SEARCHED_BYTES)
    line, start = 1, 0
    while remark := _REMARK.match(head, start):
        line, start = line + 1, remark.end()
    header = _HEADER.match(head, start)
    if not header:
        return None
    stream.read(header.end())
    return CountsLine(line, int(header[1]))
