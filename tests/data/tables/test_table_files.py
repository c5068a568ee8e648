"""Tables as people save them give the clean file's rows, or a message that names the cause."""

import csv
import gzip
import io
import lzma
import unicodedata
from datetime import datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from row_helpers import run_python
from table_helpers import NAMES, as_columns, as_csv, converted, orders, saved

import ooc_elm
from ooc_elm import BudgetError, DataError, OptionError
from ooc_elm.data.reading import ReadingOptions
from ooc_elm.data.tables import table
from ooc_elm.data.tables.delimited import DelimitedTable
from ooc_elm.data.tables.options import TableRequest
from ooc_elm.data.text.streams import Stream

pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")

ROWS = orders()
CLEAN = as_csv(ROWS)
LINES = CLEAN.splitlines(keepends=True)


def spelling(kind, write, **options):
    return as_csv(ROWS, spell=lambda c: write(c) if type(c) is kind else str(c), **options)


def dated(form):
    return spelling(datetime, lambda moment: moment.strftime(form))


def european(number):
    return f"{number:,}".translate(str.maketrans(",.", ".,"))


FORMS = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": as_csv(ROWS, delimiter="\t").encode("utf-16"),
    "row names of R": as_csv([[n + 1, *row] for n, row in enumerate(ROWS)], delimiter="\t"),
    "R's spaces": as_csv(
        [[f"r{n}", *row] for n, row in enumerate(ROWS)], delimiter=" ", quoting=csv.QUOTE_ALL
    ),
    "separator after rows alone": LINES[0] + "".join(LINES[1:]).replace("\n", ",\n"),
    "short totals": f"{CLEAN},Grand total,90000\n",
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "no-break spaces": CLEAN.replace("New York", "New\xa0York"),
    "gzip": gzip.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "tabs": as_csv(ROWS, delimiter="\t"),
    "bars": as_csv(ROWS, delimiter="|"),
    "decimal commas": spelling(float, lambda x: str(x).replace(".", ","), delimiter=";"),
    "quoted decimal commas": spelling(float, lambda x: str(x).replace(".", ",")),
    "thousands commas": spelling(float, "{:,}".format),
    "thousands points": spelling(float, european, delimiter=";"),
    "thousands spaces": spelling(float, lambda x: european(x).replace(".", "\u202f")),
    "exponents": spelling(float, "{:.8E}".format),
    "minus signs": spelling(float, lambda x: str(x).replace("-", "\u2212")),
    "whole numbers with points": spelling(int, "{:.1f}".format),
    "capital booleans": spelling(bool, lambda flag: str(flag).upper()),
    "all quoted": as_csv(ROWS, quoting=csv.QUOTE_ALL),
    "spaces around": CLEAN.replace(",", " , "),
    "spaces before quotes": as_csv(ROWS, quoting=csv.QUOTE_ALL).replace(",", ", "),
    "quoted line breaks": as_csv([[*r[:6], r[6].replace(" ", ",\r\n"), r[7]] for r in ROWS]),
    "empty rows": "".join([*LINES[:9], "\n  \n,,,,,,,\n", *LINES[9:], ',,,"",,,,\n\n\x1a']),
    "title": f"Orders, by day\n\n{CLEAN}",
    "padded title": f"Orders,,,,,,,\nExported,today,,,,,,\n,,,,,,,\n{CLEAN}",
    "title like libsvm": f"Exported 10:30\n{CLEAN}",
    "totals": f"{CLEAN}Total,,,90000,500,,,\n\n",
    "a slip of case": CLEAN.replace("Oslo", "OSLO", 1),
    "sep line": "sep=;\n" + as_csv(ROWS, delimiter=";"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "index column": as_csv([[n, *row] for n, row in enumerate(ROWS)], ["", *NAMES]),
    "header as words": as_csv(ROWS, [f" {name.replace('_', ' ').title()} " for name in NAMES]),
    **{f"missing as {text}": as_csv(ROWS, missing=text) for text in ("NA", "N/A", "null", " ")},
    "iso dates": dated("%Y-%m-%dT%H:%M:%S.000Z"),
    "day first": dated("%d/%m/%Y %H:%M"),
    "month first": dated("%m/%d/%y %I:%M %p"),
    "dotted dates": dated("%d.%m.%Y, %H:%M:%S"),
    "year first": dated("%Y/%m/%d %H:%M"),
    "month names": dated("%a, %d %b %Y %H:%M:%S +0000"),
    "long month names": dated("%B %d, %Y %H:%M"),
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return converted(tmp_path_factory.mktemp("clean"), CLEAN, "late")


def assert_same_rows(block, expected):
    assert block.row_hashes().tolist() == expected.row_hashes().tolist()


@pytest.mark.parametrize("form", FORMS)
def test_a_form_gives_the_clean_files_rows(form, clean, tmp_path):
    assert_same_rows(converted(tmp_path, FORMS[form], "late")[1], clean[1])
    converted(tmp_path, CLEAN, "late")
    like = (tmp_path / "table.h5").rename(tmp_path / "like.h5")
    assert_same_rows(converted(tmp_path, FORMS[form], None, like=like)[1], clean[1])


@pytest.mark.parametrize(
    "form", ["crlf", "quoted line breaks", "totals", "empty rows", "day first"]
)
def test_rows_do_not_depend_on_the_size_of_batches(form, clean, tmp_path, monkeypatch):
    monkeypatch.setattr(table, "_MAX_BATCH_BYTES", 333)
    assert_same_rows(converted(tmp_path, FORMS[form], "late")[1], clean[1])


@settings(max_examples=150)
@given(
    st.lists(st.tuples(*[st.text('a ,"\n\ré', max_size=4)] * 2), min_size=1, max_size=8),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.integers(1, 40),
)
def test_cells_and_lines_are_those_of_pythons_csv_module(pairs, line_end, size):
    rows = [["k", *pair] for pair in pairs]
    text = as_csv(rows, "abc", lineterminator=line_end, quoting=csv.QUOTE_ALL)
    reader = csv.reader(io.StringIO(text, newline=""))
    last_lines = [reader.line_num for _ in reader]
    request = TableRequest(ReadingOptions.of(sep=",", target="a"))
    read = DelimitedTable(Stream(iter([text.encode()])), "text", request)
    batches = list(read.batches([1, 2], size * table.BATCH_COPIES))
    for position in (1, 2):
        cells = [cell for batch in batches for cell in batch.cells[position].to_pylist()]
        assert cells == [row[position] for row in rows]
    assert [line - 1 for batch in batches for line in batch.places] == last_lines[:-1]


def test_a_parquet_file_gives_the_same_rows(clean, tmp_path):
    pq.write_table(pa.table(as_columns(ROWS)), tmp_path / "one", row_group_size=50)
    assert converted(tmp_path, tmp_path / "one", "late")[0] == clean[0]
    assert_same_rows(converted(tmp_path, tmp_path / "one", "late")[1], clean[1])


def test_a_cut_parquet_file_is_named(tmp_path):
    pq.write_table(pa.table(as_columns(ROWS)), tmp_path / "a.parquet")
    cut = saved(tmp_path, (tmp_path / "a.parquet").read_bytes()[:-20], "b.parquet")
    with pytest.raises(DataError, match=r"b\.parquet cannot be read as Parquet"):
        converted(tmp_path, cut, "late")


def test_a_pipe_is_read_once_and_imports_no_pandas(clean, tmp_path):
    code = (
        "import sys, ooc_elm; ooc_elm.convert(['-', sys.argv[2]], sys.argv[1], target='late');"
        "assert 'pandas' not in sys.modules"
    )
    pq.write_table(pa.table(as_columns(ROWS[100:])), tmp_path / "rest.parquet")
    text = "".join(FORMS["day first"].splitlines(keepends=True)[:101])
    done = run_python(code, tmp_path / "piped.h5", tmp_path / "rest.parquet", input=text)
    assert done.returncode == 0, done.stderr
    with ooc_elm.open_dataset(tmp_path / "piped.h5") as store:
        assert_same_rows(next(store.blocks()), clean[1])


def test_pyarrow_is_needed_for_tables_alone(tmp_path):
    saved(tmp_path, "1 1:2\n0 2:1\n", "rows.svm"), saved(tmp_path, CLEAN)
    code = """
import sys, pytest, ooc_elm
sys.modules["pyarrow"] = None
ooc_elm.convert("rows.svm")
with pytest.raises(ooc_elm.OptionError, match="pip install pyarrow"):
    ooc_elm.convert("table.csv", target="late")
"""
    done = run_python(code, cwd=tmp_path)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "is empty"),
        ("x,y\n", {}, "has no rows"),
        ("1,2\n3,4\n", {}, "line 1: .* names the columns"),
        ("x,y\n1,2\n", {"target": None}, "with --target. It has 'x', 'y'"),
        ("x,delay\n1,2\n", {"target": "dealy"}, "Did you mean 'delay'"),
        ("x,x,y\n1,2,3\n", {}, "columns 1 and 2 are both called 'x'"),
        ("y\n1\n2\n", {}, "no column to learn from"),
        ('x,y\n"a\nb",1\n\n3,4,5\n', {}, "line 5: the row has 3 cells, and the header has 2"),
        ("x,y\n1,2\n3", {}, "line 3: the row has 1 cell,"),
        ('x,y\na,1\n"b,2\nc,3\n', {}, "line 3: a quote opens a cell"),
        ('x,y\na,1\n"b,2\n"c,3\n', {}, "line 3: a quote opens a cell"),
        ("x,y\nkg,m\n1,2\n3,4\n", {}, "line 2, column 'y': 'm' is not a number"),
        ("x,y\n1,2\n3,\n", {}, "line 3, column 'y': .*missing target.*--skip-bad-lines"),
        ("x,y\n1,a\n3,NA\n", {}, "line 3, column 'y': 'NA' .*--categorical"),
        ("x,y,w\n1,2,1\n3,4,-1\n", {"weight": "w"}, "line 3, column 'w': '-1' is not a weight"),
        (b"x,y\n\xc3\xa9,1\n\xe9,2\n", {}, "line 3: .*not UTF-8.*--encoding"),
        ("x,y\n1,2\n", {"drop": "z"}, "no column 'z' for --drop"),
        ("x,y\n1,2\n", {"sep": ",,"}, "--sep is ',,'"),
        ("x,y\n1,2\n", {"encoding": "utf-9"}, "--encoding is 'utf-9'"),
        ("x,y\n1,2\n", {"multilabel": True}, "--multilabel is for LIBSVM"),
        pytest.param("x,y\n" + "a" * 2**21 + ",1\n", {}, "line 2: .*limit of 1", id="long"),
        pytest.param("y" + ",x" * 20_000 + "\n", {}, "20,001 columns, and the limit", id="wide"),
    ],
)
def test_a_refusal_names_the_cause_and_leaves_nothing(text, options, message, tmp_path):
    with pytest.raises((DataError, OptionError), match=message):
        converted(tmp_path, text, **options)
    assert [path.name for path in tmp_path.iterdir()] == ["table.csv"]


def test_a_word_among_numbers_is_an_error_however_late(tmp_path):
    text = "x,y\n" + "1.5,2\n" * 400_000 + "oops,2\n"
    with pytest.raises(DataError, match="line 400,002, column 'x': 'oops' is not a number"):
        converted(tmp_path, text)


def test_bad_rows_can_be_skipped_and_are_counted(tmp_path, caplog):
    text = "x,y\n1,1\n2\n3,3\nfour,4\n5,\n6,6,6\n7,7\n"
    block = converted(tmp_path, text, skip_bad_lines=True)[1]
    assert block.y.tolist() == block.values.tolist() == [1, 3, 7]
    assert "skipped 4 rows that could not be read, first at line 3" in caplog.text


@pytest.mark.parametrize("encoding", ["cp1251", "iso2022_jp", "utf-16-le"])
def test_other_encodings_are_named_by_a_flag(encoding, tmp_path):
    text = "x,y\nМосква,1\nМосква,2\n".encode(encoding)  # noqa: RUF001
    assert list(converted(tmp_path, text, encoding=encoding)[0].columns[0].values) == ["Москва"]


def cells_read(text, names, size=1 << 20, **wanted):
    request = TableRequest(ReadingOptions.of(target=names[-1]), **wanted)
    read = DelimitedTable(Stream(iter([text.encode()])), "text", request)
    batches = read.batches(range(len(names)), size * table.BATCH_COPIES)
    columns = ([cells.to_pylist() for cells in batch.cells.values()] for batch in batches)
    return [list(row) for batch in columns for row in zip(*batch, strict=True)]


@pytest.mark.parametrize("size", [1, 17, 1000])
@pytest.mark.parametrize("ending", ['a 5" screen', 'fits a 5"', "no quote"])
def test_tabs_may_come_without_quoting(ending, size):
    cells = ['"Great, said the box', "plain", ending, '"Best" buy', '"open at the end']
    rows = [[str(number), cell, "y"] for number, cell in enumerate(cells)]
    text = "".join("\t".join(row) + "\n" for row in [list("abc"), *rows])
    assert cells_read(text, "abc", size) == rows


@pytest.mark.parametrize("size", [1, 17, 1000])
def test_tabs_may_come_with_quoting(size):
    rows = [["1", "a\tb", "two\nlines"], ["2", '"said"\nso', "z"]]
    assert cells_read(as_csv(rows, "abc", delimiter="\t"), "abc", size) == rows


@pytest.mark.parametrize("size", [1, 1000])
def test_every_record_is_a_row_where_no_target_is_read(size):
    text = 'a,b\n,\n1,2\n\n"",""\n' + "3,4\n" * 5 + "Total,99\n"
    rows = [[None, None], ["1", "2"], [None, None], *[["3", "4"]] * 5, ["Total", "99"]]
    assert cells_read(text, "ab", size, labelled=False) == rows
    lone = cells_read('a\r\n1\r\n\r\n""\r\n2\r\n\x1a', "a", size, labelled=False)
    assert lone == [["1"], [None], [None], ["2"]]


@pytest.mark.parametrize(("last", "n_rows"), [("Total,3,2", 10), ("Total,36,36", 9)])
def test_a_row_is_not_one_of_totals_by_its_name_alone(last, n_rows):
    text = "a,b,c\n" + "".join(f"shop {n},{n},{n}\n" for n in range(9)) + last
    assert len(cells_read(text, "abc")) == n_rows


def test_a_small_budget_is_refused_before_reading(tmp_path):
    with pytest.raises(BudgetError, match=r"Reading a table needs .* Raise --mem"):
        converted(tmp_path, CLEAN, "late", mem="40M")


def test_the_store_keeps_the_schema_and_checks_it(clean, tmp_path):
    path = ooc_elm.convert(saved(tmp_path, CLEAN), target="late").path
    assert path.name == "table.h5"
    assert ooc_elm.sample(path, tmp_path / "part.h5", rows=9).schema == clean[0]
    joined = ooc_elm.convert([path, tmp_path / "table.csv"], tmp_path / "twice.h5")
    assert (joined.schema, joined.n_rows) == (clean[0], 240)
    assert np.array_equal(joined.take(range(120, 240)).row_hashes(), clean[1].row_hashes())
    with pytest.raises(DataError, match="fails its checksum"):
        ooc_elm.open_dataset(saved(tmp_path, path.read_bytes().replace(b"Oslo", b"Olso"), "bad.h5"))


def test_shards_converted_apart_are_not_joined(tmp_path):
    shards = [
        ooc_elm.convert(saved(tmp_path, as_csv(orders(seed=n)), f"{n}.csv"), target="late").path
        for n in (0, 1)
    ]
    for join in (ooc_elm.convert, lambda *paths: ooc_elm.sample(*paths, rows=5)):
        with pytest.raises(DataError, match=r"1\.h5 was converted apart .* --like"):
            join(shards, tmp_path / "both.h5")
