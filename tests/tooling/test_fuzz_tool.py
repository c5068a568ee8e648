"""The fuzzer runs, and would notice a wrong result."""

import json
from random import Random

import fuzz
import fuzz_models
import h5py
import numpy as np
import pyarrow as pa
import pytest
import xxhash
from fuzz_damage import WrongResultError, replace_dataset
from pyarrow import parquet

import ooc_elm
from ooc_elm.data.text import reader


def fuzz_text(path):
    for seed in range(40):
        fuzz.fuzz_text(Random(seed), path)


def test_the_fuzzer_passes_the_reader_and_catches_a_broken_one(tmp_path, monkeypatch):
    fuzz_text(tmp_path / "input")
    scan_lines = reader.scan_lines

    def halving(*args, **options):
        chunk = scan_lines(*args, **options)
        chunk.values[chunk.values > 1] /= 2
        return chunk

    monkeypatch.setattr(reader, "scan_lines", halving)
    with pytest.raises(WrongResultError):
        fuzz_text(tmp_path / "input")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("target", ["csv", "parquet", "schema", "model"])
def test_damaged_tables_and_models_are_refused_or_read_soundly(tmp_path, target):
    for seed in range(8):
        fuzz.TARGETS[target](Random(seed), tmp_path / "input")


@pytest.mark.parametrize(
    ("sound", "damaged"),
    [(b"green", b"gr\xffen"), (b"x\x15\x00\x16\x06", b"x\x15\x00\x16\x00")],
    ids=["text that is not UTF-8", "a column that counts no rows"],
)
def test_damaged_parquet_gets_a_message(tmp_path, sound, damaged):
    path = tmp_path / "rows.parquet"
    table = pa.table({"y": [1, 2, 1], "x": ["red", "green", "red"]})
    parquet.write_table(table, path, compression="none")
    path.write_bytes(path.read_bytes().replace(sound, damaged))
    with pytest.raises(ooc_elm.DataError, match="cannot be read as Parquet"):
        ooc_elm.convert(path, labels="y")


def test_malformed_records_get_a_message(tmp_path, monkeypatch):
    path = tmp_path / "model.h5"
    fuzz_models.sound_model(0, path)
    monkeypatch.setattr(fuzz_models, "mutate_tree", lambda _, top: top["content"].update(members=1))
    fuzz_models.forge(path, Random(1))
    with pytest.raises(ooc_elm.ModelError, match="records are malformed"):
        ooc_elm.load_model(path)


@pytest.mark.parametrize("part", [np.s_[:, :0], np.s_[:, 1:], np.s_[0]])
def test_sums_of_the_wrong_shape_get_a_message(tmp_path, part):
    path = tmp_path / "model.h5"
    fuzz_models.sound_model(0, path)
    with h5py.File(path, "r+") as file:
        header, cross = json.loads(file["header"][:].tobytes()), file["sums/cross"][:][part]
        replace_dataset(file, "sums/cross", cross)
        header["checksums"]["/sums/cross"] = xxhash.xxh3_64_hexdigest(cross.tobytes())
        fuzz_models.sign(file, header)
    with pytest.raises(ooc_elm.ModelError, match="sums do not match"):
        ooc_elm.load_model(path)
