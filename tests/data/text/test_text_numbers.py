"""Numbers are rounded once, and come back exactly."""

import io
from decimal import Decimal, localcontext
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

import ooc_elm
from ooc_elm.data.text._libsvm import PADDING, scan_lines

DTYPES = [np.float32, np.float64]


def scan(text, dtype):
    return scan_lines(
        bytearray(text + bytes(PADDING)),
        len(text),
        single=dtype is np.float32,
        label_weights=False,
        multilabel=False,
        blank_rows=False,
        skip_bad_lines=True,
        unwanted_kinds=(),
    )


def nearest(text, dtype):
    """Round exactly, ties to even."""
    guess = dtype(float(text))
    if dtype is np.float64:
        return guess
    around = [guess, *(np.nextafter(guess, dtype(side)) for side in (-np.inf, np.inf))]
    return min(
        around, key=lambda x: (abs(Fraction(float(x)) - Fraction(text)), x.view(np.uint32) & 1)
    )


def assert_rounded(numbers, dtype):
    expected = [nearest(number, dtype) for number in numbers]
    # After a space the vector loop reads the pair if it can; after a tab, the general one.
    for blank in " \t":
        chunk = scan("".join(f"1{blank}1:{number}\n" for number in numbers).encode(), dtype)
        assert chunk.n_rows == len(numbers)
        assert chunk.values.tolist() == [value for value in expected if value]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES)
@given(
    st.lists(
        st.from_regex(
            r"[-+]?([0-9]{1,22}\.?[0-9]{0,25}|\.[0-9]{1,25})([eE](\+?[0-9]|-[0-6]?[0-9]))?",
            fullmatch=True,
        ),
        min_size=1,
        max_size=3,
    )
)
def test_any_spelling_is_correctly_rounded(dtype, numbers):
    assert_rounded(numbers, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_numbers_at_and_beside_midpoints(dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    exponents = rng.uniform(np.log2(limits.smallest_subnormal), limits.maxexp - 1, 150)
    numbers = []
    with localcontext() as context:
        context.prec = 2000
        for low in (2.0 ** np.append(exponents, rng.uniform(-8, 40, 250))).astype(dtype):
            middle = (Decimal(float(low)) + Decimal(float(np.nextafter(low, dtype(np.inf))))) / 2
            nudge = middle.scaleb(-900)
            numbers += [str(middle), str(middle + nudge), str(middle - nudge)]
            numbers += [f"{middle:.{digits}g}" for digits in (9, 12, 16, 17, 18, 19, 20, 25)]
    assert_rounded(numbers, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_shape_of_a_short_pair(dtype):
    pairs = [
        ("987654321"[:n_index], f"{sign}{'123456789012345'[:whole]}{fraction}")
        for n_index in range(1, 10)
        for sign in ("", "-")
        for whole in range(1, 16)
        for fraction in ["", *(".70654321987654"[:n] for n in range(1, 15))]
    ]
    chunk = scan("".join(f"1 0:1 {index}:{value}\n" for index, value in pairs).encode(), dtype)
    assert chunk.indices[1::2].tolist() == [int(index) for index, _ in pairs]
    assert chunk.values[1::2].tolist() == [nearest(value, dtype) for _, value in pairs]


def test_the_edges_of_the_range():
    text = b"1 1:3.4028235677e38\n1 1:3.4028235678e38\n1 1:1e-99999999999999999999 2:0e999\n"
    chunk = scan(text, np.float32)
    assert chunk.values.tolist() == [np.finfo(np.float32).max]
    assert [fault[:2] for fault in chunk.faults] == [("huge value", 2)]


@pytest.mark.parametrize("dtype", DTYPES)
def test_export_is_shortest_and_exact(dtype, tmp_path):
    rng = np.random.default_rng(1)
    anything = np.frombuffer(rng.bytes(40_000), dtype)
    short = (rng.integers(1, 10**6, 3000) * 10.0 ** rng.integers(-12, 14, 3000)).astype(dtype)
    values = np.concatenate([anything[np.isfinite(anything)], short, -short])
    text = io.BytesIO()
    with ooc_elm.write_dataset([values[None]], tmp_path / "a.h5", dtype=dtype) as data:
        ooc_elm.export(data, text)
    assert np.array_equal(scan(text.getvalue(), dtype).values, values)
    for pair, value in zip(text.getvalue().decode().split(), values, strict=True):
        shortest = Decimal(np.format_float_scientific(value)).normalize()
        written = Decimal(pair.partition(":")[2]).normalize()
        assert len(written.as_tuple().digits) == len(shortest.as_tuple().digits), pair


finite = st.floats(allow_nan=False, allow_infinity=False, min_value=-1e300, max_value=1e300)
features = st.dictionaries(st.integers(0, 2000), finite.filter(bool), max_size=12)


@settings(max_examples=25)
@given(st.lists(st.tuples(finite, st.integers(0, 2**40), features), max_size=10))
def test_round_trip_agrees_with_scikit_learn(tmp_path, rows):
    rows = [(1.0, 1, {2000: 1.0}), *rows]
    X = sparse.lil_matrix((len(rows), 2001))
    for number, (_, _, row) in enumerate(rows):
        for index, value in row.items():
            X[number, index] = value
    y, qid = (np.array([row[column] for row in rows]) for column in (0, 1))
    theirs, ours = str(tmp_path / "theirs.svm"), str(tmp_path / "ours.svm")
    dump_svmlight_file(X.tocsr(), y, theirs, query_id=qid, comment="a comment", zero_based=False)
    expected = load_svmlight_file(theirs, query_id=True, zero_based=False)
    with ooc_elm.convert(theirs, dtype="float64") as data:
        (block,) = data.blocks(owned=True)
        ooc_elm.export(data, ours)
        with ooc_elm.convert(ours, dtype="float64") as again:
            assert again.identity() == data.identity()
    reread = load_svmlight_file(ours, query_id=True, zero_based=False)
    for X, y, qid in ((block.X, block.label_keys.view(np.float64), block.qid), reread):
        assert np.array_equal(X.toarray(), expected[0].toarray())
        assert np.array_equal(y, expected[1]) and np.array_equal(qid, expected[2])
