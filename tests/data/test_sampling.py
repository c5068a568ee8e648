from dataclasses import replace

import numpy as np
import pytest
from row_helpers import block_of, numbered_block, rows_of, stored, whole

import ooc_elm
from ooc_elm.data.chain import ChainedSource
from ooc_elm.data.labels import label_key
from ooc_elm.data.source import BlockSource
from ooc_elm.errors import BudgetError, DataError, OptionError, OutputError


def row_numbers(dataset):
    return whole(dataset).X[:, [0]].toarray().ravel().astype(int) - 1


@pytest.mark.parametrize("stratify", [False, True])
def test_a_split_is_exact_uniform_and_independent_of_blocks(tmp_path, stratify):
    block = numbered_block(150_000, 1)
    cut = ChainedSource([BlockSource(block.slice(at, at + 7001)) for at in range(0, 150_000, 7001)])

    def draw(source, seed=0, **options):
        output = tmp_path / "sample.h5"
        sample = ooc_elm.sample(
            source, output, rows=30_000, seed=seed, stratify=stratify, **options
        )
        return row_numbers(sample)

    chosen = draw(BlockSource(block), rest=tmp_path / "rest.h5")
    rest = row_numbers(ooc_elm.open_dataset(tmp_path / "rest.h5"))
    assert len(chosen) == 30_000 and (np.diff(chosen) > 0).all()
    assert (np.sort(np.concatenate([chosen, rest])) == np.arange(150_000)).all()
    assert np.bincount(chosen // 15_000) == pytest.approx(3000, abs=200)
    assert (draw(cut) == chosen).all() and (draw(cut, seed=1) != chosen).any()


def test_stratifying_keeps_each_share(tmp_path):
    labels = np.repeat([0.0, 1.0, 2.0], [900, 86, 14]).view(np.uint64)
    source = BlockSource(replace(numbered_block(1000), label_keys=labels))
    sample = ooc_elm.sample(source, tmp_path / "out.h5", rows=100, stratify=True)
    assert sample.info.labels.counts.tolist() == [90, 9, 1]


def test_everything_about_the_rows_is_kept(tmp_path):
    block = block_of([({0: 0.1}, ["+1", "cat"], 2, 5), ({9: 0.2}, ["+1"], 3, 6)], np.float64)
    names = {label_key(name): name for name in ("+1", "cat")}
    source = stored(tmp_path / "in.h5", block, names=names, dtype="float64")
    first = ooc_elm.sample(source, tmp_path / "a.h5", rows=1, rest=tmp_path / "b.h5")
    parts = [first, ooc_elm.open_dataset(tmp_path / "b.h5")]
    assert sorted(rows_of(*map(whole, parts))) == rows_of(block)
    for part in parts:
        assert (part.info.index_base, part.n_features, part.info.labels.multilabel) == (0, 10, True)
        assert part.info.labels.names[0] == "+1"


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"rows": 0}, OptionError, "--rows"),
        ({"rows": 3}, OptionError, "at most 2"),
        ({"rows": 2, "rest": "rest.h5"}, OptionError, "at most 1"),
        ({"seed": -1}, OptionError, "--seed"),
        ({"rest": "out.h5"}, OptionError, "two files"),
        ({"rest": "in.h5"}, OutputError, "also an input"),
        ({"stratify": True}, DataError, "label sets"),
        ({"mem": "1M"}, BudgetError, "Raise --mem"),
    ],
)
def test_impossible_samples_are_refused(tmp_path, monkeypatch, options, error, cause):
    monkeypatch.chdir(tmp_path)
    stored("in.h5", block_of([({1: 1}, [1, 2], 1, -1)] * 2))
    with pytest.raises(error, match=cause):
        ooc_elm.sample("in.h5", "out.h5", **{"rows": 1, **options})
    assert [path.name for path in tmp_path.iterdir()] == ["in.h5"]
