"""The fuzzer runs, and would notice a wrong result."""

import runpy
from pathlib import Path
from random import Random

import pytest

from ooc_elm.data.text import reader

FUZZ = runpy.run_path(str(Path(__file__).parents[1] / "tools" / "fuzz.py"))


def fuzz_text(path):
    for seed in range(40):
        FUZZ["fuzz_text"](Random(seed), path)


def test_the_fuzzer_passes_the_reader_and_catches_a_broken_one(tmp_path, monkeypatch):
    fuzz_text(tmp_path / "input")
    scan_lines = reader.scan_lines

    def halving(*args, **options):
        chunk = scan_lines(*args, **options)
        chunk.values[chunk.values > 1] /= 2
        return chunk

    monkeypatch.setattr(reader, "scan_lines", halving)
    with pytest.raises(FUZZ["WrongResultError"]):
        fuzz_text(tmp_path / "input")
