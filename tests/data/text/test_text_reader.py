"""What the LIBSVM reader accepts and refuses, wherever its chunks happen to part."""

import codecs
import io
import json
import logging
import sys
from pathlib import Path

import numpy as np
import pytest

import ooc_elm
from ooc_elm import BudgetError, DataError
from ooc_elm.data.labels import MAX_CLASSES
from ooc_elm.data.text import chunks, reader

CASES = Path(__file__).parents[2] / "cases"
EXPECTED = json.loads((CASES / "expected.json").read_text())


@pytest.fixture
def use_chunks(monkeypatch):
    def use(chunk_bytes, n_threads=2, line_bytes=1 << 20):
        plan = chunks.ReadPlan(chunk_bytes, n_threads, line_bytes)
        monkeypatch.setattr(reader, "plan_reading", lambda free_bytes, cores: plan)

    return use


@pytest.fixture
def read(tmp_path):
    """Convert texts, one file each, and return the exported rows."""

    def convert(*texts, **options):
        paths = [tmp_path / f"{name}.svm" for name in "abc"[: len(texts)]]
        for path, text in zip(paths, texts, strict=True):
            path.write_bytes(text)
        exported = io.BytesIO()
        with ooc_elm.convert(paths, tmp_path / "out.h5", **options) as data:
            ooc_elm.export(data, exported)
        return exported.getvalue()

    return convert


@pytest.mark.parametrize("chunk_bytes", [7, 1 << 16])
@pytest.mark.parametrize("name", EXPECTED)
def test_cases_from_bug_reports(name, chunk_bytes, use_chunks, tmp_path):
    use_chunks(chunk_bytes)
    case = EXPECTED[name]
    options = {"label_weights": "--label-weights" in case.get("options", [])}
    if "refuse" in case:
        place = f"{name}, line {case['line']}:" if case["line"] else name
        with pytest.raises(DataError, match=place):
            ooc_elm.convert(CASES / name, tmp_path / "out.h5", **options)
        assert not list(tmp_path.iterdir())
        return
    with ooc_elm.convert(CASES / name, tmp_path / "out.h5", **options) as data:
        (block,) = data.blocks(owned=True)
    rows = [[(i, np.float32(v)) for i, v in row if np.float32(v)] for row in case["rows"]]
    assert np.diff(block.indptr).tolist() == [len(row) for row in rows]
    assert list(zip(block.indices, block.values, strict=True)) == [p for row in rows for p in row]
    assert (block.y.tolist() if isinstance(block.y, np.ndarray) else block.y) == case["labels"]
    assert (None if block.weights is None else block.weights.tolist()) == case.get("weights")


QUIRKS = [
    (b"1 1:2\r\r\n", b"1 1:2\n"),
    (b"1 1:2\r\r1 2:3\r", b"1 1:2\n1 2:3\n"),
    (codecs.BOM_UTF8 + b"1 1:2", b"1 1:2\n"),
    (b" \t\n# 1:2\n+1.0\t1: 2 # x\n", b"1 1:2\n"),
    (b"1 qid:7 cost:0.5 3:1 2:0 1:4\n", b"1 qid:7 cost:0.5 1:4 3:1\n"),
    (b"1 9223372036854775807:1 2147483647:2\n", b"1 2147483647:2 9223372036854775807:1\n"),
    (b"2 , 3 1:1\n 1:5\n", b"2,3 1:1\n 1:5\n"),
    (b"C# 1:1#\xe9\ncaf\xc3\xa9 1:1\n", b"C# 1:1\ncaf\xc3\xa9 1:1\n"),
    (b"9007199254740993 1:1\n9007199254740992 1:1\n",) * 2,
]


@pytest.mark.slow
@pytest.mark.parametrize(("text", "expected"), QUIRKS)
def test_a_quirk_reads_the_same_across_every_chunk_boundary(text, expected, read, use_chunks):
    start = b"1 1:0.5 7:12\n"
    for chunk_bytes in range(len(start), len(start + text) + 2, 1 + len(text) // 16):
        use_chunks(chunk_bytes, n_threads=chunk_bytes % 3)
        assert read(start + text) == start + expected


@pytest.mark.parametrize("end", [b"\n", b"\r", b"\r\n", b"\r\r\n"])
@pytest.mark.parametrize("chunk_bytes", range(5, 10))
def test_lines_are_counted_across_chunks(end, chunk_bytes, read, use_chunks):
    use_chunks(chunk_bytes)
    with pytest.raises(DataError, match="line 7:"):
        read(end.join([b"1 1:1", b"", b"# c", b"1 2:2", b"", b"", b"1 2:x", b"1 y:1"]))


def test_the_last_of_a_million_lines(tmp_path):
    path, lines = tmp_path / "a.svm", b"1 1:1\n" * 999_999
    path.write_bytes(lines + b"1 1:1 1:2\n")
    with pytest.raises(DataError, match="line 1000000: index 1 appears twice"):
        ooc_elm.convert(path)
    path.write_bytes(lines + b"2,cat qid:3 0:1 5000000000:2\n")
    with ooc_elm.convert(path, mem="40M", jobs=1) as small, ooc_elm.convert(path) as large:
        assert small.identity() == large.identity()
        assert (large.info.index_base, large.info.labels.multilabel) == (0, True)
        assert large.take([0, 999_999]).y == [["1"], ["2", "cat"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"label,x,y\n1,0.5,2\n", "line 1: .*CSV"),
        (b"1;0,5;2\n0;1,5;3\n", "line 1: .*CSV"),
        (b"1,2,3\n" * 100_001 + b"x:", "line 1: .*CSV"),
        (b"1 0.5 2\n", "line 1: .*dense table"),
        (b"1 1:1\n0,50 1:1\n1,05 1:1\n", "line 3: .*decimal comma"),
        (b"-1:0.5 1:2\n", "line 1: .*--label-weights"),
        (b"1 1:1\n1 cost:-1 1:1\n", "line 2: .*weight"),
        (b"1 qid:x 1:1\n", "line 1: .*qid"),
        (b"1 1:1\n1 1:2\xc2\xa02:3\n", "line 2: .*no-break space"),
        (b"1 1:1\n\xe2\x88\x921 1:2\n", "line 2: .*minus"),
        (b"1 1:1\n# \0\0\0", "line 2: .*NUL"),
        (b"1 1:1\nNA 1:2\n", "line 2: .*missing value"),
        (b"label\n1 1:2\n", "line 1: .*only a word"),
        (b"1 1:1\n1 1:1e\n", "line 2: .*cut short"),
        (b"1 1:1\n1e999 1:1\n", "line 2: .*finite"),
        (b"x" * 1001 + b" 1:1\n", "line 1: .*limit"),
        (b"version https://git-lfs.github.com/spec/v1\n", "line 1: .*failed download"),
        (b"1 2 2\n0 0:1\n1 1:1\n", "line 1: .*promises 1 rows, but 2"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_refusals_name_line_and_cause(text, message, read):
    with pytest.raises(DataError, match=f"a.svm, {message}"):
        read(text)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_wide_encodings_are_known_by_their_mark(encoding, read):
    text = "\ufeff1,é 1:2\r\n\ufeff0 2:3\r\n".encode(encoding)
    assert read(text) == "1,é 1:2\n0 2:3\n".encode()
    with pytest.raises(DataError, match=encoding[:6].upper()):
        read(text[:-1])


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-32-be", "cp1252"])
def test_other_encodings_must_be_named(encoding, read):
    with pytest.raises(DataError, match="--encoding"):
        read("é 1:2\n".encode(encoding))


def test_declared_label_sets(read):
    assert read(b"1 1:1\n2:1\n-1,1,1 1:1\n", multilabel=True) == b"1 1:1\n 2:1\n-1,1 1:1\n"


@pytest.mark.parametrize("chunk_bytes", [2, 100])
def test_blank_lines_under_a_header_are_rows_until_all_have_come(chunk_bytes, read, use_chunks):
    use_chunks(chunk_bytes)
    assert read(b"# c\r\n3 2 2\r\n\r\n1 0:1\r\n\r\n\r\n\r\n") == b" 0:0\n1 0:1\n 0:0\n"


def test_several_files_keep_their_own_line_numbers(read):
    assert read(b"1 1:1", "2 2:2\n".encode("utf-16")) == b"1 1:1\n2 2:2\n"
    with pytest.raises(DataError, match=r"b\.svm, line 2:"):
        read(b"1 1:1\n" * 5, b"1 1:1\n1 x\n")


def test_bad_lines_are_skipped_counted_and_leave_no_trace(read, caplog, use_chunks):
    use_chunks(40)
    text = b"+2 0:1 1:x\n2 1:1\n" + b"cat 1:nan\n" * 6 + b"3:4\n? 1:1\n1 2:2\n"
    with caplog.at_level(logging.WARNING, "ooc_elm"):
        assert read(text, skip_bad_lines=True) == b"2 1:1\n1 2:2\n"
    (message,) = caplog.messages
    assert "skipped 9 bad lines" in message and "a.svm, line 3:" in message
    with pytest.raises(DataError, match="No line could be read"):
        read(b"1 x\n", skip_bad_lines=True)


def test_standard_input(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"1 1:1\n1 x\n")))
    with pytest.raises(DataError, match="standard input, line 2:"):
        ooc_elm.convert("-", tmp_path / "out.h5")


def test_index_base_and_width_count_explicit_zeros(tmp_path):
    (tmp_path / "a.svm").write_bytes(b"1 2:1\n1 0:0 2:1 9:0\n")
    with ooc_elm.convert(tmp_path / "a.svm") as data:
        assert (data.info.index_base, data.n_features, data.nnz) == (0, 10, 2)
    with pytest.raises(DataError, match="line 2: index 0"):
        ooc_elm.convert(tmp_path / "a.svm", index_base=1)


def test_a_long_line_is_read_or_says_what_budget_it_needs(read):
    line = b"1 " + b" ".join(b"%d:1" % index for index in range(1, 200_000)) + b"\n"
    text = b"1 1:1\n" * 3 + line + b"1 1:1\n"
    assert read(text, mem="64M") == text
    with pytest.raises(BudgetError, match=r"line 4: .*Raise --mem"):
        read(text, mem="40M")


def test_a_line_beyond_the_limit(read, monkeypatch, use_chunks):
    use_chunks(64, line_bytes=1000)
    for module in (chunks, reader):
        monkeypatch.setattr(module, "MAX_LINE_BYTES", 1000)
    assert read(b"1 1:1\n1 1:1".ljust(1006) + b"\n") == b"1 1:1\n" * 2
    with pytest.raises(DataError, match=r"line 2: .*longer than the limit"):
        read(b"1 1:1\n1 1:1".ljust(1007) + b"\n")


def test_only_text_labels_are_limited_in_number(read):
    text = b"".join(b"%d.5 1:1\n" % number for number in range(MAX_CLASSES + 1))
    assert read(text) == text
    with pytest.raises(DataError, match=r"a\.svm: .*65,536 distinct labels"):
        read(text.replace(b".5", b"x"))
