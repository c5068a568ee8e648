"""Tables to a store, or a frame to rows in memory.

With a schema, rows are encoded as they are read. To learn one, or to add categories to it, they
are first set aside, since only all the rows together tell what a column is.
"""

from __future__ import annotations

import os
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from ooc_elm.data.arrays.in_memory import checked_weights
from ooc_elm.data.arrays.label_layouts import labels_of
from ooc_elm.data.block import Block
from ooc_elm.data.labels import LabelCounter, LabelKind
from ooc_elm.data.schema import INDEX_BASE, Schema
from ooc_elm.data.source import BlockSource, RowSource
from ooc_elm.data.store.dataset import Dataset
from ooc_elm.data.store.writer import StoreWriter
from ooc_elm.data.tables import survey
from ooc_elm.data.tables.arrow import system_allocator
from ooc_elm.data.tables.encoding import Encoder
from ooc_elm.data.tables.files import tables_in
from ooc_elm.data.tables.frames import FrameTable
from ooc_elm.data.tables.options import Conversion
from ooc_elm.data.tables.parsing import Parsed, Parser
from ooc_elm.data.tables.profile import SpooledRows
from ooc_elm.data.tables.table import one_ahead, require_working
from ooc_elm.errors import DataError, OptionError
from ooc_elm.runtime.atomic import PathLike, scratch_folder
from ooc_elm.runtime.machine import release_memory
from ooc_elm.runtime.progress import progress

# A frame's rows stay in memory if they take no more than this share of the working memory.
_HELD_SHARE = 1 / 16
# What encoding makes of a batch's arrays, and the least that it needs beside the categories.
_ENCODING_COPIES, _MIN_ENCODING_BYTES = 12, 8 << 20


@dataclass
class _Rows:
    """Blocks to come, and what the store must know of them once they have."""

    schema: Schema
    blocks: Iterator[Block]
    spellings: dict[int, str]
    label_kind: LabelKind | None = None
    multilabel: bool = False
    target_names: Sequence[str] = ()


def convert_tables(
    paths: Sequence[PathLike], name: str, output: PathLike, how: Conversion
) -> Schema:
    """Write files, which messages call `name`, to one store, and return its schema."""
    schema = how.request.schema
    if schema and not schema.columns:
        raise DataError(
            f"{name} is a table, but the model learned rows whose columns have no names. Give it "
            "rows of the same form, or train it on a table."
        )
    parser = Parser(
        how.request, has_labels=False, several=len(paths) > 1 or os.path.isdir(paths[0])
    )
    with _encoded(_parse_files(paths, parser, how), parser, name, how) as rows:
        _store(rows, output, how)
    return rows.schema


@contextmanager
def frame_rows(frame: Any, y: Any, weights: Any, how: Conversion) -> Iterator[RowSource]:
    """Yield a frame's rows: from memory if they take a small part of the budget, else a store."""
    table, options = FrameTable(frame, how.request.known_names()), how.request.options
    if (y is not None and options.target) or (weights is not None and options.weight):
        raise OptionError("Give y or target=, and weights or weight=, but not both of a pair.")
    if isinstance(y, str):
        raise OptionError(f"y is for the labels themselves. Name their column with target={y!r}.")
    # Rows that come with their labels or weights cannot be skipped apart from those.
    if y is not None or weights is not None:
        how = replace(
            how, request=replace(how.request, options=replace(options, skip_bad_lines=False))
        )
    parser = Parser(how.request, has_labels=y is not None)
    batches = parser.parse(table, _left_by(how.request.schema, how))
    if weights is not None:
        batches = _weighed(batches, checked_weights(weights, table.n_rows))
    with ExitStack() as stack:
        with _encoded(batches, parser, table.name, how) as rows:
            rows = rows if y is None else _with_labels(rows, table.n_rows, y)
            held, held_bytes = [], 0
            for block in rows.blocks:
                held.append(block)
                if (held_bytes := held_bytes + block.nbytes) > _HELD_SHARE * how.working_bytes:
                    path = stack.enter_context(scratch_folder(how.folder)) / "rows.h5"
                    _store(replace(rows, blocks=chain(held, rows.blocks)), path, how)
                    source: RowSource = stack.enter_context(Dataset(path, table.name))
                    break
            else:
                source = _in_memory(held, rows, table.name)
            held.clear()
        yield source


def _parse_files(paths: Sequence[PathLike], parser: Parser, how: Conversion) -> Iterator[Parsed]:
    how = replace(how, working_bytes=_left_by(how.request.schema, how))
    with closing(tables_in(paths, how)) as tables:
        for table, working_bytes, threaded in tables:
            yield from parser.parse(table, working_bytes, threaded)


def _weighed(batches: Iterable[Parsed], weights: Any) -> Iterator[Parsed]:
    for parsed in batches:
        parsed.special["weight"] = np.array(weights[parsed.places[0] : parsed.places[-1] + 1], "f8")
        yield parsed


def _left_by(schema: Schema | None, how: Conversion) -> int:
    """The working memory beside a schema's categories, their look-ups and their stored copy."""
    held_bytes = 3 * schema.values_bytes // 2 if schema else 0
    what = "Looking up the table's categories"
    require_working(held_bytes + _MIN_ENCODING_BYTES, how.working_bytes, what)
    return how.working_bytes - held_bytes


@contextmanager
def _encoded(batches: Any, parser: Parser, name: str, how: Conversion) -> Iterator[_Rows]:
    schema = how.request.schema
    columns = schema.columns if schema else ()
    with system_allocator(), closing(batches), closing(SpooledRows(how.folder)) as waiting:
        may_add = how.request.adds_categories and "category" in {c.kind for c in columns}
        if schema and not may_add:
            blocks = _as_read(batches, Encoder(schema, how.request, how.dtype), parser, name)
        else:
            for parsed in batches:
                waiting.add(parsed)
            schema = _surveyed(waiting, parser, name, how)
            blocks = _replayed(waiting, Encoder(schema, how.request, how.dtype), name, how)
        with closing(blocks):
            kind: LabelKind | None = "text" if schema.target_kind == "category" else None
            labels = parser.labels
            yield _Rows(schema, blocks, labels.spellings, kind, False, labels.target_names)


def _surveyed(waiting: SpooledRows, parser: Parser, name: str, how: Conversion) -> Schema:
    _require_rows(waiting.n_rows, name)
    release_memory()
    if known := how.request.schema:
        schema = survey.extended(known, waiting, parser, _left_by(known, how))
    else:
        schema = survey.learned(waiting, parser, how.working_bytes)
    parser.report()
    _require_rows(waiting.n_rows, name)
    if not known:
        survey.announce(schema, name)
    release_memory()
    return schema


def _as_read(
    batches: Iterable[Parsed], encoder: Encoder, parser: Parser, name: str
) -> Generator[Block, None, None]:
    yield from (block for block in map(encoder.encode, batches) if block is not None)
    parser.report()
    _require_rows(encoder.n_rows, name)
    encoder.report(name)


def _replayed(
    waiting: SpooledRows, encoder: Encoder, name: str, how: Conversion
) -> Generator[Block, None, None]:
    n_pieces = 1 + _ENCODING_COPIES * waiting.largest_bytes // _left_by(encoder.schema, how)
    pieces = (
        parsed if n_pieces == 1 else parsed.only(rows)
        for parsed in waiting.replay(list(encoder.schema.features))
        for rows in np.array_split(np.arange(parsed.n_rows), min(n_pieces, parsed.n_rows))
    )
    encoded = one_ahead(map(encoder.encode, pieces), how.threaded)
    with progress("Encoding", waiting.n_rows) as advance, closing(encoded):
        for block in encoded:
            assert block is not None  # Rows with a wrong cell have left already.
            yield block
            advance(block.n_rows)
    encoder.report(name)


def _require_rows(n_rows: int, name: str) -> None:
    if not n_rows:
        raise DataError(f"{name} has no rows. Give at least one.")


def _with_labels(rows: _Rows, n_rows: int, y: Any) -> _Rows:
    labels = labels_of(y)
    if labels.n_rows != n_rows:
        raise DataError(f"X has {n_rows:,} rows but y has {labels.n_rows:,}. Give one label a row.")

    def blocks() -> Iterator[Block]:
        span = slice(0, 0)
        for block in rows.blocks:
            span = slice(span.stop, span.stop + block.n_rows)
            yield labels.added_to(block, span)

    summary, names = labels.summary, labels.target_names
    return _Rows(rows.schema, blocks(), summary.spellings, summary.kind, summary.multilabel, names)


def _store(rows: _Rows, output: PathLike, how: Conversion) -> None:
    with StoreWriter(output, INDEX_BASE, how.dtype) as writer:
        writer.schema, writer.min_features = rows.schema, rows.schema.n_features
        writer.label_kind, writer.multilabel = rows.label_kind, rows.multilabel
        writer.is_matrix, writer.target_names = True, rows.target_names
        for block in rows.blocks:
            writer.append(block)
        writer.labels.add(np.empty(0, np.uint64), rows.spellings)


def _in_memory(blocks: list[Block], rows: _Rows, name: str) -> BlockSource:
    block, counter = Block.concatenate(blocks), LabelCounter()
    counter.add(block.label_keys, rows.spellings)
    labels = counter.summary(rows.label_kind, rows.multilabel)
    source = BlockSource(replace(block, labels=labels), name, labels, rows.target_names)
    read_bytes = source.info.read_bytes + block.nbytes
    source.info = replace(source.info, is_matrix=True, read_bytes=read_bytes, schema=rows.schema)
    return source
