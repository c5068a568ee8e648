"""Tables to a store, or a frame to rows in memory.

With a schema, rows are encoded as they are read. Without one, they are parsed and set aside
while the schema is learned from them all, since a sorted file's first rows show few categories.
"""

from __future__ import annotations

import logging
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from ooc_elm.data.arrays.in_memory import checked_weights
from ooc_elm.data.arrays.label_layouts import labels_of
from ooc_elm.data.block import Block
from ooc_elm.data.frames import column_names_of
from ooc_elm.data.labels import LabelCounter, LabelKind
from ooc_elm.data.schema import INDEX_BASE, Schema
from ooc_elm.data.source import BlockSource, RowSource
from ooc_elm.data.store.dataset import Dataset
from ooc_elm.data.store.writer import StoreWriter
from ooc_elm.data.tables.arrow import system_allocator
from ooc_elm.data.tables.encoding import Encoder
from ooc_elm.data.tables.files import tables_in
from ooc_elm.data.tables.frames import FrameTable
from ooc_elm.data.tables.names import listing
from ooc_elm.data.tables.options import Conversion
from ooc_elm.data.tables.parsing import Parsed, Parser
from ooc_elm.data.tables.spool import ParsedSpool
from ooc_elm.data.tables.survey import Survey
from ooc_elm.data.tables.table import one_ahead
from ooc_elm.errors import DataError, OptionError
from ooc_elm.runtime.atomic import PathLike, scratch_folder
from ooc_elm.runtime.progress import progress

logger = logging.getLogger("ooc_elm")

# A frame's rows stay in memory if they take no more than this share of the working memory.
_HELD_SHARE = 1 / 16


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
    parser = Parser(how.request, has_labels=False)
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
    skips = how.request.skip_bad_lines and y is None and weights is None
    parser = Parser(replace(how.request, skip_bad_lines=skips), has_labels=y is not None)
    with ExitStack() as stack:
        with _encoded(parser.parse(table, how.working_bytes), parser, table.name, how) as rows:
            if how.request.schema is None:
                _warn_if_a_feature(y, frame, rows.schema)
            rows = _with_targets(rows, table.n_rows, y, weights)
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
    with closing(tables_in(paths, how)) as tables:
        for table, working_bytes, threaded in tables:
            yield from parser.parse(table, working_bytes, threaded)


@contextmanager
def _encoded(batches: Any, parser: Parser, name: str, how: Conversion) -> Iterator[_Rows]:
    with system_allocator(), closing(batches), closing(ParsedSpool(how.folder)) as spool:
        if schema := how.request.schema:
            blocks = _as_read(batches, Encoder(schema, how.dtype), name)
        else:
            schema, n_rows = _learn(batches, parser, spool, name)
            blocks = _from_spool(spool, Encoder(schema, how.dtype), n_rows, how.threaded)
        with closing(blocks):
            kind: LabelKind | None = "text" if schema.target_kind == "category" else None
            labels = parser.labels
            yield _Rows(schema, blocks, labels.spellings, kind, False, labels.target_names)


def _learn(
    batches: Iterable[Parsed], parser: Parser, spool: ParsedSpool, name: str
) -> tuple[Schema, int]:
    survey = Survey(parser)
    for batch in batches:
        survey.add(batch)
        spool.add(batch)
    _require_rows(survey.n_rows, name)
    schema = survey.schema()
    _announce(schema, name)
    return schema, survey.n_rows


def _as_read(
    batches: Iterable[Parsed], encoder: Encoder, name: str
) -> Generator[Block, None, None]:
    yield from map(encoder.encode, batches)
    _require_rows(encoder.n_rows, name)
    encoder.report(name)


def _from_spool(
    spool: ParsedSpool, encoder: Encoder, n_rows: int, threaded: bool
) -> Generator[Block, None, None]:
    encoded = one_ahead(map(encoder.encode, spool.replay()), threaded)
    with progress("Encoding", n_rows) as advance, closing(encoded):
        for block in encoded:
            yield block
            advance(block.n_rows)


def _require_rows(n_rows: int, name: str) -> None:
    if not n_rows:
        raise DataError(f"{name} has no rows. Give at least one.")


def _announce(schema: Schema, name: str) -> None:
    by_reason: dict[str, list[str]] = {}
    for column, reason in schema.left_out.items():
        by_reason.setdefault(reason, []).append(column)
    notes = [f"{listing(names)} ({why})" for why, names in by_reason.items() if why != "dropped"]
    if not schema.columns:
        left_out = f" Left out: {'; '.join(notes)}." * bool(notes)
        raise DataError(f"{name} has no column to learn from.{left_out} Check --sep and --drop.")
    if notes:
        logger.info("%s: left out %s.", name, "; ".join(notes))


def _warn_if_a_feature(y: Any, frame: Any, schema: Schema) -> None:
    """A model that is given its target looks perfect, also on held-out rows."""
    name = getattr(y, "name", None)
    is_feature = (
        isinstance(name, str) and name in schema.features and name in column_names_of(frame)
    )
    if is_feature and type(column := frame[name]) is type(y) and y.equals(column):
        logger.warning("y is also the column %r of X. Drop it, or give target= instead of y.", name)


def _with_targets(rows: _Rows, n_rows: int, y: Any, weights: Any) -> _Rows:
    labels = None if y is None else labels_of(y)
    if labels and labels.n_rows != n_rows:
        raise DataError(f"X has {n_rows:,} rows but y has {labels.n_rows:,}. Give one label a row.")
    weights = None if weights is None else checked_weights(weights, n_rows)

    def blocks() -> Iterator[Block]:
        span = slice(0, 0)
        for block in rows.blocks:
            span = slice(span.stop, span.stop + block.n_rows)
            if labels:
                block = labels.added_to(block, span)
            yield (
                block if weights is None else replace(block, weights=np.array(weights[span], "f8"))
            )

    if labels is None:
        return replace(rows, blocks=blocks())
    summary, names = labels.summary, labels.target_names
    return _Rows(rows.schema, blocks(), summary.spellings, summary.kind, summary.multilabel, names)


def _store(rows: _Rows, output: PathLike, how: Conversion) -> None:
    with StoreWriter(output, INDEX_BASE, how.dtype) as writer:
        writer.schema, writer.min_features = rows.schema, rows.schema.n_features
        writer.is_matrix, writer.label_kind, writer.multilabel = (
            True,
            rows.label_kind,
            rows.multilabel,
        )
        writer.target_names = rows.target_names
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
