"""Why a line was refused, in words: what was found, its likely cause, and the remedy."""

from __future__ import annotations

import re
from typing import NamedTuple

from ooc_elm.data.text._libsvm import LABEL_BYTES_LIMIT, ROW_LABELS_LIMIT

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_ROW_FORM = "Write each row as `LABEL index:value index:value ...`."
CSV_HINT = f"This looks like a CSV file, not LIBSVM text. {_ROW_FORM}"
TABLE_HINT = f"This looks like a dense table, or indices without values. {_ROW_FORM}"
NUL_HINT = (
    "found NUL bytes. The file is binary, or a copy or download was interrupted. Fetch it again."
)
_WEIGHTS_HINT = "If the first field is label:weight, pass --label-weights."
_COMMA_HINT = "This looks like a decimal comma. Write numbers with a point."
_NOT_FINITE = r"(?i)[-+]?(nan|inf|infinity|na|n/a|null|none|\?|1\.#\w+)"

# The first pattern that matches all of the bad field gives the hint.
_ANY_FIELD_HINTS = {
    r".*np\.\w+\(.*": "This is the repr() of a NumPy 2 scalar. Write float(x) instead.",
    r".*\u2212.*": "This is a typographic minus sign. Write '-'.",
    r".*[\u00a0\u2000-\u200b\u202f\u3000].*": "It holds a Unicode space. Use plain spaces.",
    r".*\ufeff.*": "It holds a byte-order mark: a file without a last line end was joined to "
    "another. Give the files to convert separately.",
    r".*[\x00-\x1f\x7f\ufffd].*": "The file may be binary, damaged or in an unknown encoding.",
    r".*[\"'].*": "Remove the quotes, which a spreadsheet or CSV writer may have added.",
    r"\|.*": f"This looks like Vowpal Wabbit's format. {_ROW_FORM}",
}
_PAIR_HINTS = {
    r"-\d+:.*": "Indices cannot be negative. If they are signed hashes, take them modulo a size.",
    r"\+?\d+:.*": "Indices must be below 2^63. If they are hashes, take them modulo a size.",
    rf"{_NUMBER}:.*": "Indices must be whole numbers, written without a point or exponent.",
    r":.*": "The index is missing, or a space comes before the colon.",
    r".*:.*": "Indices must be whole numbers: number the features, or hash their names.",
}
_VALUE_HINTS = {
    r"": "The value is missing. If this is the last line, the file was cut short; fetch it again.",
    r"[-+]?\d+(\.\d{3})*,\d+([eE][-+]?\d+)?": _COMMA_HINT,
    rf"{_NUMBER}[,;].*": "Separate the pairs by spaces only.",
    _NOT_FINITE: "Values must be finite numbers. Leave a missing value out, or impute it.",
    rf"\d+:{_NUMBER}": "This is libffm's field:index:value, or two pairs have run together. "
    "Write index:value, with a space between pairs.",
    r"[-+.\deE]+:.*": "Two pairs have run together. Put a space between them.",
    rf"{_NUMBER}[-+]\d+(\.\d*)?|[-+]?\d*\.\d+\.\d+": "Two rows have run together, as when `cat` "
    "joins a file without a last line end. Give the files to convert separately.",
    rf"{_NUMBER}[dD][-+]?\d+": "Write the exponent with 'e'.",
    rf"[-+.]+|{_NUMBER}[eE][-+]?": "The number is unfinished; the file may be cut short.",
    r".*": "Values must be decimal numbers. Give each category an index of its own.",
}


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


def _first_hint(hints: dict[str, str], text: str) -> str:
    return next((hint for form, hint in hints.items() if re.fullmatch(form, text)), "")


def _hint(cause: str, field: str, line: str) -> str:
    has_pairs = ":" in line
    if not has_pairs and re.search("[,;]", line) and line.replace("\t", " ").isprintable():
        return CSV_HINT
    if hint := _first_hint(_ANY_FIELD_HINTS, field):
        return hint
    if cause == "doubtful set":
        return (
            f"{_COMMA_HINT} If it is a set of labels with negative, fractional, zero-padded or "
            "repeated members, pass --multilabel."
        )
    if cause == "label":
        if re.fullmatch(f"{_NOT_FINITE}|{_NUMBER}", field):
            return "Labels must be finite. Drop the row, or pass --skip-bad-lines."
        return f"Join the labels of a set by single commas, with none at the end. {_ROW_FORM}"
    if cause == "value":
        return _first_hint(_VALUE_HINTS, field.partition(":")[2])
    if line.lstrip().startswith(field) and _starts_with_pair(line):
        return f"{_first_hint(_PAIR_HINTS, field)} {_WEIGHTS_HINT}"
    if hint := _first_hint(_PAIR_HINTS, field):
        return hint
    if not re.fullmatch(_NUMBER, field):
        return "Start headings and remarks with '#', and write labels without spaces."
    if has_pairs:
        return "The line may be cut short, or two rows have run together. Mend it."
    return TABLE_HINT
