"""Libraries stay on one thread during a job, and the caller's settings come back."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numexpr
import numpy as np
import pytest
from support import assert_close, blobs, fit
from threadpoolctl import ThreadpoolController, threadpool_limits

from ooc_elm.objective import probabilities
from ooc_elm.runtime import _blas, blas, thread_limits
from ooc_elm.runtime.team import Team


def counts(libraries=None):
    libraries = libraries or thread_limits._libraries(per_thread=False)
    return {library["num_threads"] for library in libraries.info()}


@pytest.fixture
def three_threads():
    """As a program that starts on three cores: nobody has asked threadpoolctl for a limit."""
    libraries = thread_limits._libraries(per_thread=False)
    if not libraries.info():
        pytest.skip("this BLAS has no setting for the whole process")
    limit = libraries.limit(limits=3)
    thread_limits._give_up_control()
    yield
    limit.restore_original_limits()
    thread_limits._give_up_control()


def test_the_probabilities_are_fitted_on_one_thread(three_threads, monkeypatch):
    seen, fit_classes = set(), probabilities.fit_classes

    def watched(*arguments, **keywords):
        seen.update(counts())
        return fit_classes(*arguments, **keywords)

    monkeypatch.setattr(probabilities, "fit_classes", watched)
    fit(*blobs(100, 2))
    assert seen == {1} and counts() == {3}


def test_a_job_leaves_other_threads_free_to_set_limits(three_threads):
    def job_then_limit():
        with Team():
            inside = counts()
        with threadpool_limits(2):
            return inside, counts()

    with Team():
        assert counts() == {1}
    with ThreadPoolExecutor(1) as other:
        assert other.submit(job_then_limit).result() == ({1}, {2})
        with threadpool_limits(2):  # while that thread lives on
            assert counts() == {2}
    assert counts() == {3}


def test_the_last_of_two_overlapping_jobs_restores_the_setting(three_threads):
    second = Team()
    with ThreadPoolExecutor(1) as other:
        with Team():
            other.submit(second.__enter__).result()
        assert counts() == {1}
        other.submit(second.__exit__).result()
        assert counts() == {3}


def test_each_thread_sets_a_limit_that_is_its_own(monkeypatch):
    """OpenMP's own setting stands in for that of MKL, or of OpenBLAS built with OpenMP."""
    pytest.importorskip("sklearn")  # loads OpenMP
    openmp = ThreadpoolController().select(user_api="openmp")
    with ThreadPoolExecutor(1) as fresh:
        if fresh.submit(counts, openmp).result() <= {1}:
            pytest.skip("a new thread has one OpenMP thread anyway")
    shared = thread_limits._libraries(per_thread=False)
    monkeypatch.setattr(
        thread_limits, "_libraries", lambda per_thread: openmp if per_thread else shared
    )
    both_busy = threading.Barrier(2)

    def count_in_pool(_):
        both_busy.wait(60)
        return counts(openmp)

    with openmp.limit(limits=3):
        with Team(2) as team:
            assert [counts(openmp), *team.map(count_in_pool, range(2))] == [{1}] * 3
        assert counts(openmp) == {3}


def test_formulas_use_only_the_jobs_threads(monkeypatch, request):
    before = numexpr.set_num_threads(3)
    request.addfinalizer(lambda: numexpr.set_num_threads(before))
    seen, evaluate = set(), numexpr.evaluate

    def counting(*args, **keywords):
        seen.add(numexpr.get_num_threads())
        return evaluate(*args, **keywords)

    monkeypatch.setattr(numexpr, "evaluate", counting)
    X, y = blobs(2000)
    one, two = (fit(X, y, activation="x / (1 + abs(x))", jobs=jobs) for jobs in (1, 2))
    assert_close(one.decision_function(X), two.decision_function(X))
    assert (seen, numexpr.get_num_threads()) == ({1}, 3)


def numpys_ilp64_routines():
    paths = [library["filepath"] for library in ThreadpoolController().info()]
    found = (blas.exported_routines(path, "scipy_{}_64_") for path in paths)
    return next(filter(None, found), None) or pytest.skip("no BLAS with 64-bit integers is loaded")


@pytest.mark.parametrize("ilp64", [False, True], ids=["SciPy's tables", "64-bit integers"])
def test_every_way_of_linking_gives_the_same_algebra(ilp64, request):
    request.addfinalizer(blas._link)
    _blas.link(numpys_ilp64_routines() if ilp64 else blas.public_routines(), ilp64)
    a = np.random.default_rng(0).standard_normal((40, 7))
    for dtype in (np.float32, np.float64):
        rows, product, upper = a.astype(dtype), np.empty((7, 7), dtype), np.zeros((7, 7), dtype)
        blas.gemm(rows.T, rows, product)
        blas.syrk(rows, upper)
        assert_close(product, a.T @ a, 1e-4)
        assert_close(upper, np.triu(a.T @ a), 1e-4)
    solved = a.T.copy()
    assert blas.potrf(product) and not blas.potrf(-np.eye(3))
    blas.trsm(product, solved)
    assert_close(solved, np.linalg.solve(np.linalg.cholesky(a.T @ a), a.T))
