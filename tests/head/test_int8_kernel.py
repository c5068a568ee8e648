"""Every integer Gram kernel gives the integers of a NumPy int64 product."""

import ctypes
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ooc_elm.head import _int8

KERNELS = ["avx512-vnni", "avx-vnni", "avx2"]
GUARD = 256

# The instructions in plain C, so that any CPU can run each kernel's tiling and packing.
STAND_IN_INTRINSICS = r"""
#include <stdint.h>
#define target(features) unused
typedef int32_t __m256i __attribute__((vector_size(32)));
typedef int32_t __m512i __attribute__((vector_size(64)));
typedef int16_t shorts __attribute__((vector_size(32)));

#define DPBUSD(name, vector) \
    static __attribute__((noinline)) vector name(vector sums, vector a, vector b) { \
        for (unsigned k = 0; k < sizeof sums; k++) \
            ((uint32_t *)&sums)[k / 4] += ((uint8_t *)&a)[k] * ((int8_t *)&b)[k]; \
        return sums; \
    }
DPBUSD(_mm512_dpbusd_epi32, __m512i)
DPBUSD(_mm256_dpbusd_avx_epi32, __m256i)

#define _mm256_add_epi16(a, b) ((__m256i)((shorts)(a) + (shorts)(b)))
static __attribute__((noinline)) __m256i _mm256_madd_epi16(__m256i a, __m256i b) {
    __m256i sums = {0};
    for (int k = 0; k < 16; k++)
        sums[k / 2] += ((shorts)a)[k] * ((shorts)b)[k];
    return sums;
}
"""
STAND_IN_LIBRARY = r"""
#define GRAM_AVX_VNNI 1
#include "int8_kernels.h"
#define EXPORT(name) \
    void name(int8_t *codes, int32_t *out, void *work, int rows, int nodes, int first, int last) { \
        gram_job job = {codes, out, rows, nodes, first, last, work}; \
        add_gram_##name(&job); \
    }
EXPORT(avx512_vnni)
EXPORT(avx_vnni)
EXPORT(avx2)
"""


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    compiler = shutil.which("cc")
    if compiler is None or sys.platform == "win32":
        pytest.skip("the stand-in kernels need GCC or Clang, as `cc`")
    folder = tmp_path_factory.mktemp("stand_ins")
    (folder / "immintrin.h").write_text(STAND_IN_INTRINSICS)
    (folder / "library.c").write_text(STAND_IN_LIBRARY)
    headers = Path(__file__).parents[2] / "ooc_elm" / "head"
    flags = ["-O1", "-fno-strict-aliasing", "-Wno-psabi", "-shared", "-fPIC", "-I.", f"-I{headers}"]
    subprocess.run([compiler, *flags, "library.c", "-o", "library.so"], cwd=folder, check=True)
    return ctypes.CDLL(str(folder / "library.so"))


def add_by_stand_in(function, codes, out, first, last):
    padded_work = np.full(_int8.WORK_BYTES + 2 * GUARD + 1, 0x55, np.uint8)
    work = padded_work[GUARD + 1 : -GUARD]  # misaligned, and not zeroed
    function(codes.ctypes, out.ctypes, work.ctypes, *codes.shape, first, last)
    assert (padded_work[: GUARD + 1] == 0x55).all() and (padded_work[-GUARD:] == 0x55).all()


@pytest.fixture(scope="module", params=KERNELS + [f"{name} stand-in" for name in KERNELS])
def add_gram(request):
    name, _, stand_in = request.param.partition(" ")
    if stand_in:
        library = request.getfixturevalue("stand_ins")
        return partial(add_by_stand_in, library[name.replace("-", "_")])
    if name not in _int8.kernels():
        pytest.skip(f"this CPU cannot run {name}")
    return partial(_int8.add_gram, name)


def random_codes(n_rows, n_nodes, levels=range(-127, 128), seed=0):
    return np.random.default_rng(seed).choice(np.array(levels, np.int8), (n_rows, n_nodes))


def check_columns(add_gram, codes, first, last):
    """The columns' upper parts gain the products, and nothing changes that may not."""
    n_nodes = codes.shape[1]
    memory = np.full(n_nodes**2 + 2 * GUARD, -7, np.int32)
    out = memory[GUARD:-GUARD].reshape(n_nodes, n_nodes).T
    add_gram(codes, out, first, last)

    wide = np.asfortranarray(codes, np.int64)
    columns = out[:, first:last]
    below_diagonal = np.arange(n_nodes)[:, None] - np.arange(first, last)
    expected = wide.T @ wide[:, first:last] - 7
    np.testing.assert_array_equal(columns[below_diagonal <= 0], expected[below_diagonal <= 0])
    columns[below_diagonal <= 64] = -7
    assert (memory == -7).all()


@settings(max_examples=50)
@given(
    n_rows=st.integers(0, 70) | st.sampled_from([511, 512, 513, 1023, 1024, 1025]),
    bounds=st.lists(st.integers(0, 130), min_size=3, max_size=3).map(sorted),
    levels=st.sampled_from([range(-127, 128), [-127, 127], [127], [-127], [0, 1]]),
    seed=st.integers(0, 99),
)
def test_any_shape_and_range_matches_numpy(add_gram, n_rows, bounds, levels, seed):
    first, last, n_nodes = bounds
    check_columns(add_gram, random_codes(n_rows, n_nodes, levels, seed), first, last)


@pytest.mark.parametrize(
    ("n_rows", "n_nodes", "first", "last"),
    [(2051, 101, 0, 101), (1029, 801, 761, 790), (3, 2903, 5, 2903)],
    ids=["several slabs", "several blocks", "several strips"],
)
def test_shapes_beyond_the_cache_blocks(add_gram, n_rows, n_nodes, first, last):
    check_columns(add_gram, random_codes(n_rows, n_nodes), first, last)


def test_longest_call_does_not_overflow(add_gram):
    codes = random_codes(_int8.MAX_ROWS, 5, [-127, 127])
    codes[:, :2] = 127, -127
    check_columns(add_gram, codes, 0, 5)


def test_threads_share_one_matrix(add_gram):
    codes = random_codes(300, 211)
    out = np.zeros((211, 211), np.int32, order="F")
    bounds = [0, 1, 50, 133, 211]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(partial(add_gram, codes, out), bounds, bounds[1:]))
    np.testing.assert_array_equal(np.triu(out), np.triu(codes.T.astype(np.int64) @ codes))


def test_kernels_come_best_first_and_limits_hold():
    assert _int8.kernels() == [name for name in KERNELS if name in _int8.kernels()]
    assert _int8.MAX_ROWS * 127**2 < 2**31
    assert _int8.WORK_BYTES <= 4 << 20


@pytest.mark.skipif(not _int8.kernels(), reason="this CPU has no integer kernel")
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kernel": "abacus"}, "cannot run"),
        ({"codes": np.zeros((4, 2), np.int8)}, "expected"),
        ({"codes": np.zeros((4, 3), np.uint8)}, "dtype"),
        ({"codes": np.zeros((_int8.MAX_ROWS + 1, 3), np.int8)}, "overflow"),
        ({"out": np.zeros((3, 3), np.int32)}, "contiguous"),
        ({"first": -1}, "not a range"),
        ({"first": 3, "last": 2}, "not a range"),
        ({"last": 4}, "not a range"),
    ],
)
def test_bad_arguments_are_refused(change, message):
    arguments = {
        "kernel": _int8.kernels()[0],
        "codes": np.zeros((4, 3), np.int8),
        "out": np.zeros((3, 3), np.int32, order="F"),
        "first": 0,
        "last": 3,
    }
    with pytest.raises(ValueError, match=message):
        _int8.add_gram(**arguments | change)
