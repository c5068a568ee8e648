"""The fuzzer runs, and would notice a wrong result."""

from random import Random

import fuzz
import pytest
from fuzz_damage import WrongResultError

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


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("target", ["csv", "parquet", "schema", "model"])
def test_damaged_tables_and_models_are_refused_or_read_soundly(tmp_path, target):
    for seed in range(12):
        fuzz.TARGETS[target](Random(seed), tmp_path / "input")
