"""The pass that sorts rows into one bucket a cell, in memory where they fit and else on disk."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ooc_elm.data.block import Block, mixed, pointers_from
from ooc_elm.data.source import BLOCK_BYTES, RowSource, SourceInfo, bounded_runs
from ooc_elm.hidden.input_map import InputMap
from ooc_elm.hidden.router import Router, groups
from ooc_elm.passes.job import Job
from ooc_elm.passes.loop import run_pass
from ooc_elm.passes.planner import MIB, Footprint
from ooc_elm.passes.strata import Strata, favouring_rare
from ooc_elm.runtime.atomic import scratch_folder
from ooc_elm.runtime.open_file import OpenFile
from ooc_elm.runtime.shelf import Scratch, pack, unpack
from ooc_elm.runtime.team import Team

# Rows are gathered up to this size, sorted by cell, and put away as one run.
_LEAST_RUN_BYTES, _MOST_RUN_BYTES = 4 * MIB, 64 * MIB
# A run is held as it came, joined, and packed.
_RUN_COPIES = 3
_TILE_ROWS = 8192
# A bucket is handed out in chunks, which end at about this many rows, or values and labels.
_EXTRA = ("exposure", "targets")
CHUNK_ROWS, CHUNK_VALUES = 4096, 1 << 17
# Long rows tend to share a cell. Its sample may be this much larger than one of usual rows.
SAMPLE_EXCESS = 1.5


@dataclass(eq=False)
class Routing:
    """Finds each row's cell, and leaves out rows of weight 0.

    It can also keep only the `wanted` cells, and only a `share` of the rows, chosen by content.
    """

    input_map: InputMap
    router: Router
    wanted: np.ndarray | None = None
    share: float = 1.0

    def __call__(self, tiles: Iterator[Block], team: Team) -> list[tuple[Block, np.ndarray]]:
        return [self._route(tile, team) for tile in tiles]

    def _route(self, tile: Block, team: Team) -> tuple[Block, np.ndarray]:
        if tile.weights is not None and not tile.weights.all():
            tile = tile.take(np.flatnonzero(tile.weights))
        if self.share < 1:
            tile = tile.take(np.flatnonzero(mixed(tile.row_hashes()) < self.share * 2.0**64))
        parts = [tile.slice(rows.start, rows.stop) for rows in team.split(0, tile.n_rows, 256)]
        cells = np.concatenate(
            team.map(lambda rows: self.router.cells(self.input_map.points(rows)), parts)
        )
        kept = np.arange(len(cells)) if self.wanted is None else np.flatnonzero(self.wanted[cells])
        return replace(tile.take(kept), labels=None), cells[kept]


@dataclass(eq=False)
class Buckets:
    """Each cell's rows in the source's order. A run has its bytes, or their place in `file`.

    `sizes` counts each cell's rows, and `items` its values and labels. `usual_items` is the mean
    for a row of the whole source.
    """

    sizes: np.ndarray
    items: np.ndarray
    usual_items: float
    file: OpenFile | None
    path: Path | None
    runs: list[tuple[np.ndarray | int, np.ndarray]] = field(default_factory=list)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"file": None}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields)
        if self.path:
            self.file = OpenFile(open(self.path, "rb", buffering=0), str(self.path))  # noqa: SIM115

    @property
    def resident_bytes(self) -> int:
        return sum(np.asarray(home).nbytes + offsets.nbytes for home, offsets in self.runs)

    def chunks(self, cell: int) -> Iterator[Block]:
        pieces: list[Block] = []
        n_rows = n_values = 0
        for piece in self._pieces(cell):
            pieces.append(piece)
            n_rows, n_values = n_rows + piece.n_rows, n_values + n_items(piece)
            if n_rows >= CHUNK_ROWS or n_values >= CHUNK_VALUES:
                yield Block.concatenate(pieces)
                pieces, n_rows, n_values = [], 0, 0
        if pieces:
            yield Block.concatenate(pieces)

    def sample(
        self, cell: int, n_rows: int, rng: np.random.Generator, strata: Strata | None = None
    ) -> Block:
        """The rows that `subset` gives, in random order."""
        rows = self.subset(cell, n_rows, rng, strata)
        return rows.take(rng.permutation(rows.n_rows))

    def subset(
        self, cell: int, n_rows: int, rng: np.random.Generator, strata: Strata | None = None
    ) -> Block:
        """At most `n_rows` random rows of a cell in the source's order, however the runs were cut.

        There are fewer where the cell's rows are unusually long. `strata` favours the rare ones.
        """
        size = int(self.sizes[cell])
        affordable = int(self.sample_items(n_rows) * size / max(1, self.items[cell]))
        wanted = rng.choice(size, min(n_rows, size, max(1, affordable)), replace=False)
        if strata and len(strata.rare_keys) and len(wanted) < size:
            is_rare = np.concatenate([~strata.is_ordinary(chunk) for chunk in self.chunks(cell)])
            wanted = favouring_rare(wanted, is_rare, rng)
        wanted, parts, first = np.sort(wanted), [], 0
        for chunk in self.chunks(cell):
            here = slice(*np.searchsorted(wanted, [first, first + chunk.n_rows]))
            parts.append(chunk.take(wanted[here] - first))
            first += chunk.n_rows
        return Block.concatenate(parts)

    def sample_items(self, n_rows: int) -> float:
        """The most values and labels that a sample of `n_rows` is expected to have."""
        return max(CHUNK_VALUES, SAMPLE_EXCESS * n_rows * self.usual_items)

    def _pieces(self, cell: int) -> Iterator[Block]:
        for home, offsets in self.runs:
            at, stop = offsets[cell : cell + 2].tolist()
            while at < stop:
                length = int(self._read(home, at, 8).view("<i8")[0])
                yield _unpacked(self._read(home, at + 8, length))
                at += 8 + length

    def _read(self, home: np.ndarray | int, offset: int, length: int) -> np.ndarray:
        if isinstance(home, np.ndarray):
            return home[offset : offset + length]
        assert self.file
        content = np.empty(length, np.uint8)
        self.file.read_into(content, home + offset)
        return content

    def add_run(self, routed: list[tuple[Block, np.ndarray]]) -> None:
        """The list is emptied, to free its rows."""
        rows, cells = Block.concatenate(b for b, _ in routed), np.hstack([c for _, c in routed])
        routed.clear()
        items = np.diff(rows.indptr + rows.label_ptr)
        # Rows are charged so that a chunk's worth of either kind fills a block.
        charges = np.maximum(items * (BLOCK_BYTES // CHUNK_VALUES), BLOCK_BYTES // CHUNK_ROWS)
        lengths, parts = np.zeros(len(self.sizes), np.int64), []
        for cell, numbers in groups(cells):
            self.sizes[cell] += len(numbers)
            self.items[cell] += items[numbers].sum()
            for start, stop in bounded_runs(charges[numbers]):
                content = _packed(rows.take(numbers[start:stop]))
                parts += [np.array([len(content)], "<i8").view(np.uint8), content]
                lengths[cell] += 8 + len(content)
        del rows
        if parts:
            run = np.concatenate(parts)
            home = self.file.put(run) if isinstance(self.file, Scratch) else run
            self.runs.append((home, pointers_from(lengths)))


def n_items(rows: Block) -> int:
    return rows.nnz + len(rows.label_keys) + sum(array.size for array in rows.extra.values())


def _packed(rows: Block) -> np.ndarray:
    optional = [np.zeros(0) if column is None else column for column in (rows.weights, rows.qid)]
    features = [rows.indptr, rows.indices, rows.values]
    extra = [rows.extra.get(name, np.zeros(0)) for name in _EXTRA]
    return pack([*features, rows.label_ptr, rows.label_keys, *optional, *extra])


def _unpacked(content: np.ndarray) -> Block:
    indptr, indices, values, label_ptr, keys, *optional = unpack(content)
    weights, qid, *others = (column if len(column) else None for column in optional)
    extra = {name: array for name, array in zip(_EXTRA, others, strict=True) if array is not None}
    return Block(indptr, indices, values, label_ptr, keys, weights, qid, 0, 0, extra=extra)


def row_bytes(info: SourceInfo) -> int:
    """A row's mean size in a bucket."""
    item = (8 if info.is_matrix else 4) + (4 if info.n_features < 2**31 else 8)
    return int(item * (info.nnz / info.n_rows) + 8 * (info.n_items - info.nnz) / info.n_rows) + 40


def routing_footprint(info: SourceInfo, dims: int, n_cells: int, shared: int) -> Footprint:
    """With the shortest runs. `shared` is the map and the router."""
    index = 8 * n_cells * (1 + info.n_rows * row_bytes(info) // _MOST_RUN_BYTES)
    return Footprint(
        held=shared + index + _RUN_COPIES * min(_LEAST_RUN_BYTES, info.n_rows * row_bytes(info)),
        shared=shared,
        result_row=row_bytes(info),
        tile_row=8 * dims,
        slice_row=16 * dims + 512,
        tile_rows=_TILE_ROWS,
        flops=(100 + 8 * dims) * (100 + info.nnz / info.n_rows),
    )


@contextmanager
def bucketed(
    source: RowSource, routing: Routing, job: Job, room: int, share: float = 1.0
) -> Iterator[Buckets]:
    """Route all rows, of which about `share` are kept. They stay in memory if `room` holds them."""
    info, n_cells = source.info, routing.router.n_cells
    # The rows that are kept may be the longest ones.
    kept_row_bytes = min(row_bytes(info), share * (16 * info.most_items + 40))
    expected = int(info.n_rows * kept_row_bytes) + 4096
    on_disk = expected > room or bool(job.cluster)
    job = job if on_disk else job.holding(expected)
    shared = routing.input_map.matrix.nbytes + routing.router.anchors.nbytes
    footprint = routing_footprint(info, routing.input_map.dims, n_cells, shared)
    plan = job.plan(source, footprint, "Sorting the rows into cells")
    spare = (job.budget.total_bytes - plan.planned_bytes) // (2 * _RUN_COPIES)
    run_bytes = min(_LEAST_RUN_BYTES + spare, _MOST_RUN_BYTES)
    job.ledger.append(
        plan.planned_bytes + _RUN_COPIES * max(0, min(run_bytes, expected) - _LEAST_RUN_BYTES)
    )
    with ExitStack() as stack:
        path, file = None, None
        if on_disk:
            path = stack.enter_context(scratch_folder(job.tmp_dir)) / "rows"
            file = Scratch(path=path)
            stack.callback(file.close)
            file.require_room(expected)
        sizes, items = np.zeros((2, n_cells), np.int64)
        buckets, pending = Buckets(sizes, items, 1 + info.n_items / info.n_rows, file, path), []
        n_bytes = 0

        def absorb(routed: list[tuple[Block, np.ndarray]], n_done: int) -> None:
            nonlocal n_bytes
            for part in routed:
                pending.append(part)
                n_bytes += part[0].nbytes + 16 * part[0].n_rows
                if n_bytes >= run_bytes:
                    buckets.add_run(pending)
                    n_bytes = 0
            if pending and n_done == info.n_rows:
                buckets.add_run(pending)

        run_pass(source, routing, absorb, plan, job, "Sorting into cells")
        stack.callback(buckets.runs.clear)
        yield buckets
