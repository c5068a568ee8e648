"""Why a line was refused, in words: what was found, its likely cause, and the remedy."""

from __future__ import annotations

import re
import unicodedata
from typing import NamedTuple

from ooc_elm.data.text._libsvm import LABEL_BYTES_LIMIT, ROW_LABELS_LIMIT

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_ROW_FORM = "Write each row as `LABEL index:value index:value ...`."
CSV_HINT = f"This looks like a CSV file, not LIBSVM text. {_ROW_FORM}"
TABLE_HINT = f"This looks like a dense table, or indices without values. {_ROW_FORM}"
ENCODING_HINT = "If it is text in another encoding than UTF-8, name that with --encoding."
NUL_HINT = f"found NUL bytes. The file is binary, or its copy was interrupted. {ENCODING_HINT}"
_WEIGHTS_HINT = "If the first field is label:weight, pass --label-weights."
_COMMA_HINT = "This looks like a decimal comma. Write numbers with a point."
_NOT_FINITE = r"(?i)[-+]?(nan|inf|infinity|na|n/a|null|none|\?|1\.#\w+)"


class Fault(NamedTuple):
    """A bad line as the scanner reports it; `rest` starts at the bad field."""

    cause: str
    line: int
    start: bytes
    rest: bytes
    repeated_index: int


def explain(fault: Fault) -> str:
    """The part of the message that follows `FILE, line N: `."""
    line = fault.start.decode(errors="replace").lstrip("\ufeff")
    fields = re.split(r"[ \t\v\f]+", fault.rest.decode(errors="replace"))
    field = fields[0]
    if "\0" in field:
        return NUL_HINT
    found = repr(field if len(field) <= 40 else field[:40] + "...")
    if fault.cause in ("pair", "value", "label", "doubtful set"):
        what = {"pair": "index:value", "value": "index:value"}.get(fault.cause, "a label")
        return f"expected {what}, found {found}. {_hint(fault.cause, field, line)}"
    weights_hint = f" {_WEIGHTS_HINT}" if _starts_with_pair(line) else ""
    return {
        "huge value": f"the value in {found} is too large for the stored type. Rescale it; "
        "`convert --dtype float64` holds up to 1.8e308, and float32 up to 3.4e38.",
        "repeated index": f"index {fault.repeated_index} appears twice. Two rows may have run "
        f"together; otherwise add the values up or keep one.{weights_hint}",
        "long label": f"the label {found} is longer than the limit of {LABEL_BYTES_LIMIT:,} bytes. "
        + _ROW_FORM,
        "many labels": f"the row has more than {ROW_LABELS_LIMIT:,} labels. {CSV_HINT}",
        "weight": f"expected one weight, finite and not negative, found {found}. Correct it.",
        "qid": f"expected one qid, a whole number below 2^63, found {found}. Number the queries.",
        "unwanted row": "its label is missing, or is a word among numbers.",
    }[fault.cause]


def _starts_with_pair(line: str) -> bool:
    return re.match(r"\s*[^\s:]+:", line) is not None


def _hint(cause: str, field: str, line: str) -> str:
    value = field.partition(":")[2]
    if ":" not in line and re.search("[,;]", line) and line.replace("\t", " ").isprintable():
        return CSV_HINT
    if re.search(r"[\x00-\x1f\x7f\ufffd]", field):
        return f"The file may be binary, or packed in an unknown way. {ENCODING_HINT}"
    if odd := re.search(r"[\u00a0\u2000-\u200b\u202f\u2212\u3000\ufeff]", field):
        return f"It holds a Unicode {unicodedata.name(odd[0]).lower()}. Write plain ASCII."
    if cause == "doubtful set":
        return f"{_COMMA_HINT} If it is a set of labels, pass --multilabel."
    if cause == "label":
        return f"Labels are words or finite numbers, joined by single commas. {_ROW_FORM}"
    if cause == "value":
        if re.fullmatch(_NOT_FINITE, value):
            return "Values must be finite numbers. Leave a missing value out, or impute it."
        if re.fullmatch(r"[-+]?[\d.]+,\d+([eE][-+]?\d+)?", value):
            return _COMMA_HINT
        return "Values must be decimal numbers. The line may be cut short, or run into another."
    if re.search(r":[-+.\d]", field):
        is_first = line.lstrip().startswith(field)
        return "Indices are whole numbers from 0 to 2^63 - 1." + f" {_WEIGHTS_HINT}" * is_first
    if not re.fullmatch(_NUMBER, field):
        return "Start remarks with '#', and check that this is data and not a failed download."
    return "The line may be cut short, or run into another." if ":" in line else TABLE_HINT
