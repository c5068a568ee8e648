"""Rows back to LIBSVM text."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import nullcontext
from typing import IO, Any

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.data.labels import LabelSummary
from ooc_elm.data.locations import paths_in, scratch_parent, source_path
from ooc_elm.data.opening import open_rows
from ooc_elm.data.source import BLOCK_BYTES, RowSource, SourceInfo, bounded_runs
from ooc_elm.data.tables.options import TableRequest
from ooc_elm.data.tables.suitability import options_for
from ooc_elm.data.text._libsvm import format_rows
from ooc_elm.errors import DataError
from ooc_elm.runtime.atomic import PathLike, check_output, output_stream
from ooc_elm.runtime.machine import Budget
from ooc_elm.runtime.progress import progress

# The longest text of an index and its value.
_PAIR_BYTES = 52
# What the reader would not take back as one text label.
_UNWRITABLE = re.compile(
    r"(?is)|.*[\x00-\x20\x7f,:].*|[#\ufeff\u2212].*|[-+]?(nan|inf|infinity)|np\..*\)"
    r"|[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?#.*"
)


def export(
    data: Any,
    output: PathLike | IO[bytes] | None = None,
    *,
    labels: PathLike | None = None,
    mem: str | int | None = None,
    jobs: int | None = None,
    tmp_dir: PathLike | None = None,
    **reading: Any,
) -> None:
    """Write rows as LIBSVM text: ``LABEL[,LABEL] [qid:N] [cost:W] index:value ...``.

    Values get the fewest digits that read back exactly, and labels their first spelling.

    Parameters
    ----------
    data
        A `Dataset`, or a path that `convert` takes. A matrix is numbered from 1.
    output
        A path, a binary stream, or None for standard output.
    labels, mem, jobs, **reading
        As for `convert`.
    tmp_dir
        Where text is converted on the way; by default beside the output.
    """
    options = options_for([data], labels=labels, **reading)
    stream: Any = output if hasattr(output, "write") else None
    path = output if isinstance(output, str | os.PathLike) and os.fspath(output) != "-" else None
    if path is not None:
        check_output(path, map(source_path, [*paths_in(data), *options.target]))
    budget, folder = Budget.resolve(mem, jobs), scratch_parent(tmp_dir, [data], path)
    request = TableRequest(options)
    with open_rows(data, request=request, index_base=1, budget=budget, tmp_dir=folder) as rows:
        if rows.info.extra:
            raise DataError(
                f"{rows.info.name} has several targets or an exposure, and LIBSVM text has no "
                "place for those. Convert the table again with one --target and no --exposure."
            )
        budget.require(_needed_bytes(rows.info), f"Exporting {rows.info.name}")
        with output_stream(path) if stream is None else nullcontext(stream) as sink:
            _write_rows(rows, sink)


def _needed_bytes(info: SourceInfo) -> int:
    longest_line = _PAIR_BYTES * (info.longest_row + 2) + _label_bytes(info) * info.largest_set
    # Text is made in a buffer and copied, while the last piece is still held.
    return info.read_bytes + info.labels.nbytes + 3 * max(BLOCK_BYTES, longest_line)


def _label_bytes(info: SourceInfo) -> int:
    return max([_PAIR_BYTES, *(4 * len(name) for name in info.labels.names or ())])


def _write_rows(rows: RowSource, sink: IO[bytes]) -> None:
    info = rows.info
    names = _spellings(info.labels, info.name)
    # Without a single pair, the reader would take the text for a list of labels.
    pair_needed = not info.nnz
    with progress("Exporting", info.n_rows) as advance:
        for block in _pieces(rows):
            text = memoryview(_format(block, names, pair_needed))
            while text:  # an unbuffered stream may take only a part
                written = sink.write(text)
                text = text[len(text) if written is None else written :]
            pair_needed = False
            advance(block.n_rows)


def _pieces(rows: RowSource) -> Iterator[Block]:
    """The rows in runs whose text takes at most a block's bytes, or in single long rows."""
    label_bytes = _label_bytes(rows.info)
    for block in rows.blocks(owned=True):
        ends = _PAIR_BYTES * block.indptr + label_bytes * block.label_ptr
        for run in bounded_runs(np.diff(ends) + 2 * _PAIR_BYTES):
            yield block.slice(*run)


def _spellings(labels: LabelSummary, source_name: str) -> dict[int, bytes]:
    for name in labels.spellings.values():
        if _UNWRITABLE.fullmatch(name):
            raise DataError(
                f"{source_name}: the label {name!r} cannot be written as LIBSVM text, where labels "
                "hold no spaces, commas or colons and are not NaN. Rename it."
            )
    return {key: name.encode(errors="surrogateescape") for key, name in labels.spellings.items()}


def _format(block: Block, names: dict[int, bytes], pair_needed: bool) -> bytes:
    keys, label_ids = np.unique(block.label_keys, return_inverse=True)
    return format_rows(
        block.indptr,
        block.indices,
        block.values,
        block.label_ptr,
        label_ids.astype(np.int64, copy=False),
        keys.view(np.float64),
        list(map(names.get, keys.tolist())),
        block.weights,
        block.qid,
        block.index_base,
        pair_needed,
    )
