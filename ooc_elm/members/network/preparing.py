"""The passes before learning: which tokens there are, and the rows as shuffled examples."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ooc_elm.data.block import Block, pointers_from
from ooc_elm.data.source import SourceInfo
from ooc_elm.data.view import View
from ooc_elm.hidden.rows import FeatureTable, Rows
from ooc_elm.members.network.examples import Examples, Shuffled
from ooc_elm.members.network.ramps import Ramps
from ooc_elm.members.network.sizes import TOKENS_A_VALUE, NetworkSizes
from ooc_elm.members.network.vocabulary import Vocabulary, profile
from ooc_elm.members.problem import Problem
from ooc_elm.objective.targets import Targets
from ooc_elm.passes.feature_counts import count_features
from ooc_elm.passes.loop import tiles
from ooc_elm.runtime.progress import progress
from ooc_elm.runtime.shelf import Scratch
from ooc_elm.runtime.team import Team


@dataclass(eq=False)
class Tokens:
    """`counts` has the rows of each of the vocabulary's keys, which come commonest first."""

    vocabulary: Vocabulary
    ramps: Ramps
    counts: np.ndarray


def features_in_role(info: SourceInfo, *roles: str) -> np.ndarray:
    spans = [span.features for span in info.columns if span.role in roles]
    return info.index_base + np.array([feature for span in spans for feature in span], np.int64)


def choose_tokens(problem: Problem, sizes: NetworkSizes) -> Tokens:
    source, n_rows = problem.source, problem.draw.strata.n_rows
    # No later row has the same date, so a token for each would only harm forecasts.
    found = profile(problem.draw.statistics_rows, n_rows, features_in_role(source.info, "trend"))
    vocabulary, most = found.vocabulary, TOKENS_A_VALUE * source.info.nnz
    as_keys = partial(_as_keys, vocabulary)
    keyed = View(source, "keys", map=as_keys, copies=8, n_features=most, nnz=source.info.nnz)
    most_keys = source.info.n_features + n_rows * int(vocabulary.is_coded.sum())
    job = problem.job.holding(problem.sizing.sample_bytes())
    counted = count_features(keyed, min(sizes.most_tokens, most_keys), job)
    # A column that never changes says nothing, and another value in it must not move the row.
    is_constant = (counted.counts >= n_rows) & np.isin(counted.features, found.features)
    # Even a single row gets its token. Otherwise a held-out row would help its own id to one, and
    # score better than new rows do.
    keys, counts = counted.features[~is_constant], counted.counts[~is_constant]
    del counted
    rare = features_in_role(source.info, "other", "missing")
    unlearned = rare[~np.isin(rare, keys)]
    keys, counts = np.r_[keys, unlearned], np.r_[counts, 0 * unlearned]
    order = np.argsort(-np.where(np.isin(keys, rare), n_rows, counts), kind="stable")
    keys, counts = keys[order], counts[order].astype(np.float32)
    return Tokens(
        replace(vocabulary, keys=keys, scales=found.scales_of(keys)), Ramps.of(found), counts
    )


def _as_keys(vocabulary: Vocabulary, block: Block, _: np.ndarray) -> Block:
    counted = block if block.weights is None else block.take(np.flatnonzero(block.weights))
    keys = vocabulary.keys_in(counted)
    # Only the keys are counted, so they are dealt evenly to the rows.
    indptr = np.arange(block.n_rows + 1) * len(keys) // max(1, block.n_rows)
    return replace(block, indptr=indptr, indices=keys, values=np.ones(len(keys), np.float32))


def examples_of(block: Block, vocabulary: Vocabulary, targets: Targets) -> Examples:
    encoded = targets.encode(block)
    values, is_known = encoded.values, encoded.columns >= 0
    if encoded.known is not None:
        values = np.where(encoded.known.ravel(), values, np.nan)
    pointers = pointers_from(is_known)[encoded.pointers]
    rows = Rows(pointers, encoded.columns[is_known].astype(np.int32), values[is_known])
    return Examples(vocabulary.tokens(block), rows, np.asarray(encoded.weights, np.float64))


def shuffle_rows(problem: Problem, sizes: NetworkSizes, vocabulary: Vocabulary) -> Shuffled:
    """All rows that have weight, except those that are held out."""
    source, held, info = problem.source, problem.held, problem.source.info
    is_among = held.scheme != "validation"
    hashes, copies = np.unique(held.block.row_hashes().view(np.int64), return_counts=True)
    table, rng = FeatureTable(hashes), problem.draw.rng(7)
    shuffled = Shuffled(np.full(problem.targets.n_outputs, -np.inf))
    if info.nnz > sizes.run_values or info.n_rows > sizes.run_plan.tile_rows:
        shuffled.file = Scratch(problem.job.tmp_dir)
        shuffled.file.require_room(8 * info.n_items + 32 * info.n_rows)
    with Team(problem.job.budget.cores) as team, progress("Shuffling", info.n_rows) as advance:
        rows = tiles(source, 0, info.n_rows, sizes.run_plan, advance)
        runs = ((tile, examples_of(tile, vocabulary, problem.targets)) for tile in rows)
        for tile, run in team.ahead(runs):
            is_kept = run.weights > 0
            shuffled.note_largest(run, is_kept)
            if is_among:
                slots = table.slots(tile.row_hashes().view(np.int64))
                is_kept &= slots < 0 if held.distinct else ~_first_copies(slots, copies)
            shuffled.add_run(run, np.flatnonzero(is_kept), rng)
    return shuffled


def _first_copies(slots: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Mark as many rows of each slot as are still `wanted`, and count those off."""
    rows = np.flatnonzero(np.r_[wanted, 0][slots])
    rows = rows[np.argsort(slots[rows], kind="stable")]
    earlier = np.arange(len(rows)) - slots[rows].searchsorted(slots[rows])
    rows = rows[earlier < wanted[slots[rows]]]
    np.subtract.at(wanted, slots[rows], 1)
    return np.isin(np.arange(len(slots)), rows)
