#!/usr/bin/env python3
"""Fuzz the readers of LIBSVM text and tables, and the loaders of stores and models.

    python tools/fuzz.py --seconds 1200 --seed 1

A clean OocElmError or a correct result passes. Any other error, a wrong result, a crash or a hang
is a finding, saved with its input. `--seed S --case N` runs one again in this process, given the
same `--targets`.

To catch memory faults too, fuzz a copy built with bounds checks and AddressSanitizer:

    mkdir /tmp/checked && git archive HEAD | tar -x -C /tmp/checked && cd /tmp/checked
    OOC_ELM_CHECKED=1 CFLAGS="-fsanitize=address -fno-omit-frame-pointer" \\
        LDFLAGS=-fsanitize=address python setup.py build_ext --inplace
    LD_PRELOAD="$(gcc -print-file-name=libasan.so)" ASAN_OPTIONS=detect_leaks=0 \\
        PYTHONMALLOC=malloc PYTHONPATH=. python tools/fuzz.py --seconds 1200
"""

from __future__ import annotations

import argparse
import bz2
import gzip
import io
import logging
import lzma
import multiprocessing
import re
import shutil
import sys
import tarfile
import tempfile
import time
import traceback
import warnings
import zipfile
from pathlib import Path
from random import Random
from typing import Any
from unittest import mock

import numpy as np
import zstandard
from fuzz_damage import mutate, require, sign_again
from fuzz_models import fuzz_model
from fuzz_tables import fuzz_csv, fuzz_parquet, fuzz_schema

import ooc_elm
from ooc_elm.data.block import Block
from ooc_elm.data.store.dataset import Dataset
from ooc_elm.data.text import chunks, reader

HANG_SECONDS = 60
CASES = Path(__file__).parents[1] / "tests" / "cases"


def valid_text(rng: Random) -> bytes:
    labels = rng.choice([["1", "-1", "+1.0"], ["0.5", "2e3"], ["a", "b,c"], ["1,2", "3", ""], [""]])
    extras = rng.choice([[""], ["", " qid:4", " cost:0.5"]])
    width = rng.choice([20, 10**5, 10**8, 2**62])
    lines = []
    for _ in range(rng.randint(1, 12)):
        indices = sorted(rng.sample(range(width), rng.randint(1, 12)))
        form = f".{rng.randrange(20)}{rng.choice('efgg')}"
        pairs = [f" {i}:{rng.gauss(0, 1) * 10 ** rng.randint(-5, 5):{form}}" for i in indices]
        lines.append(rng.choice(labels) + rng.choice(extras) + "".join(pairs) + "\n")
    return "".join(lines).encode()


def convert(path: Path, chunk_bytes: int, n_threads: int = 0, **options: Any) -> Dataset | None:
    plan = chunks.ReadPlan(chunk_bytes, n_threads, line_bytes=1 << 20)
    with mock.patch.object(reader, "plan_reading", lambda *_: plan):
        try:
            return ooc_elm.convert(path, path.with_suffix(".h5"), mem="256M", **options)
        except ooc_elm.OocElmError:
            return None


def content(data: Dataset | None) -> str | None:
    if data is None:
        return None
    with data:
        return data.identity()


def reference_pairs(text: bytes) -> list[tuple[int, float]]:
    """The non-zero pairs of well-formed text, found the naive way."""
    pairs = []
    for line in text.replace(b"\xef\xbb\xbf", b"").splitlines():
        found = re.findall(rb"(?<!\S)(\+?\d+):\s*(\S+)", line.partition(b"#")[0])
        pairs += sorted((int(index), float(value)) for index, value in found if float(value))
    return pairs


def fuzz_text(rng: Random, path: Path) -> None:
    """Chunks change nothing, values match a naive reading, and exported rows read back."""
    plain = sorted(CASES.glob("*.svm"))
    text = mutate(rng, rng.choice(plain).read_bytes() if rng.random() < 0.4 else valid_text(rng))
    path.write_bytes(text)
    flags = {name: rng.random() < 0.2 for name in ("label_weights", "multilabel", "skip_bad_lines")}
    dtype = rng.choice(["float32", "float64"])
    in_pieces = content(convert(path, rng.randint(1, 300), rng.randrange(3), dtype=dtype, **flags))
    data = convert(path, len(text) + 1, dtype=dtype, **flags)
    if data is None:
        return require(in_pieces is None, "only small chunks are accepted")
    with data:
        require(in_pieces == data.identity(), "the rows depend on the chunks")
        block, exported = Block.concatenate(data.blocks()), path.with_name("exported")
        multilabel = data.info.labels.multilabel
        ooc_elm.export(data, exported)
    beyond_naive = re.search(rb"\S#|\0|\x1f\x8b", text)
    if dtype == "float64" and not (
        flags["label_weights"] or flags["skip_bad_lines"] or beyond_naive
    ):
        pairs = list(zip(block.indices.tolist(), block.values.tolist(), strict=True))
        require(pairs == reference_pairs(text), "the pairs differ from a naive reading")
    # A word among numbers is refused if its row has no pairs, and export drops explicit zeros.
    again = convert(exported, 1 << 16, dtype=dtype, multilabel=multilabel)
    if again is None:
        return require(not np.diff(block.indptr).all(), "the exported text is refused")
    with again:
        hashes = Block.concatenate(again.blocks()).row_hashes()
    require(np.array_equal(hashes, block.row_hashes()), "the exported rows differ")


def pack(rng: Random, text: bytes) -> bytes:
    """Wrap text in a format that has a checksum."""
    archive, kind = io.BytesIO(), rng.choice(["zip", "tar", "none", "none"])
    if kind == "zip":
        with zipfile.ZipFile(archive, "w") as zipped:
            method = rng.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
            zipped.writestr(zipfile.ZipInfo("a.svm"), text, method)
        return archive.getvalue()
    if kind == "tar":
        with tarfile.open(fileobj=archive, mode="w") as tar:
            header = tarfile.TarInfo("a" * rng.choice([5, 120]))
            header.size = len(text)
            tar.addfile(header, io.BytesIO(text))
        text = archive.getvalue()
    compressors: list[Any] = [
        lambda data: gzip.compress(data, mtime=0),
        lambda data: bz2.compress(data, 1),
        lambda data: lzma.compress(data, preset=0),
        zstandard.ZstdCompressor(write_checksum=True).compress,
    ]
    return rng.choice(compressors)(text)


def fuzz_packed(rng: Random, path: Path) -> None:
    """Damage is refused, or leaves the rows as they were."""
    text = valid_text(rng)
    path.write_bytes(text)
    expected = content(convert(path, 1 << 16))
    path.write_bytes(mutate(rng, pack(rng, text)))
    require(content(convert(path, 512)) in (None, expected), "damage changed the rows")


def fuzz_store(rng: Random, path: Path) -> None:
    """A damaged store is refused or unchanged; a forged one is refused or safe to use."""
    path.write_bytes(valid_text(rng))
    data = convert(path, 1 << 16, multilabel=rng.random() < 0.2)
    if data is None:
        return
    with data:
        expected = Block.concatenate(data.blocks()).row_hashes()
    data.path.replace(path)
    forged = rng.random() < 0.5
    if forged:
        sign_again(path, rng)
    else:
        path.write_bytes(mutate(rng, path.read_bytes(), keep_size=rng.random() < 0.8))
    try:
        with Dataset(path) as data:
            taken = data.take(range(min(data.n_rows, 100)))
            for block in (taken, Block.concatenate(data.blocks())):
                require(block.is_well_formed(), "a malformed block was handed out")
                require(forged or np.array_equal(block.row_hashes(), expected), "rows changed")
                require(block.y is None or len(block.y) == block.n_rows, "labels are missing")
            ooc_elm.export(data, io.BytesIO())
    except ooc_elm.OocElmError:
        pass


TARGETS = {
    "text": fuzz_text,
    "packed": fuzz_packed,
    "store": fuzz_store,
    "csv": fuzz_csv,
    "parquet": fuzz_parquet,
    "schema": fuzz_schema,
    "model": fuzz_model,
}


def run_case(options: argparse.Namespace, case: int, folder: Path) -> None:
    rng = Random(f"{options.seed}/{case}")
    TARGETS[rng.choice(options.targets)](rng, folder / "input")


def save_finding(options: argparse.Namespace, case: int, folder: Path, report: str) -> None:
    name = options.findings / f"seed-{options.seed}-case-{case}"
    options.findings.mkdir(parents=True, exist_ok=True)
    name.with_suffix(".txt").write_text(report, errors="backslashreplace")
    if (folder / "input").exists():
        shutil.copy(folder / "input", name.with_suffix(".input"))
    print(f"{name}: {report.strip().splitlines()[-1]!a}", flush=True)


def work(options: argparse.Namespace, folder: Path, case: Any, n_findings: Any, end: float) -> None:
    logging.disable()
    warnings.simplefilter("ignore", ooc_elm.OocElmWarning)
    while time.time() < end:
        try:
            run_case(options, case.value, folder)
        except Exception:
            save_finding(options, case.value, folder, traceback.format_exc())
            n_findings.value += 1
        case.value += 1


def supervise(options: argparse.Namespace, folder: Path) -> int:
    """Run the cases in a child, and start another past any case that kills or stalls it."""
    context = multiprocessing.get_context("spawn")
    case, n_findings = context.RawValue("q", 0), context.RawValue("q", 0)
    start = time.time()
    end = start + options.seconds
    while time.time() < end:
        child = context.Process(target=work, args=(options, folder, case, n_findings, end))
        child.daemon = True
        child.start()
        last_seen = -1
        while child.is_alive() and case.value != last_seen:
            last_seen = case.value
            child.join(HANG_SECONDS)
            elapsed = time.time() - start
            print(f"{elapsed:.0f} s: {case.value} cases, {n_findings.value} findings", flush=True)
        if child.exitcode != 0:
            report = "hang" if child.is_alive() else f"crash with status {child.exitcode}"
            child.kill()
            child.join()
            save_finding(options, case.value, folder, report)
            n_findings.value += 1
            case.value += 1
    return n_findings.value


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seconds", type=float, default=60, help="how long to run (60)")
    parser.add_argument("--seed", type=int, default=0, help="which cases to make (0)")
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--case", type=int, help="run only this case")
    parser.add_argument(
        "--findings", type=Path, default=Path("fuzz-findings"), help="folder (fuzz-findings)"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.case is not None:
            run_case(options, options.case, Path(folder))
            return 0
        print(f"fuzzing {Path(ooc_elm.__file__).parent} with seed {options.seed}", flush=True)
        return int(supervise(options, Path(folder)) > 0)


if __name__ == "__main__":
    sys.exit(main())
