"""The network's kernels agree with a dense NumPy formula, and with each other."""

import copy

import numpy as np
import pytest
from scipy import sparse

import ooc_elm
from ooc_elm.members.network import _network, training
from ooc_elm.runtime.team import Team

RNG = np.random.default_rng(0)
X = np.c_[RNG.normal(size=(2000, 3)), RNG.integers(300, size=2000)]
Y = X[:, 0] * X[:, 1] + X[:, 3] % 2


class Started(Exception):
    pass


@pytest.fixture(scope="module")
def start():
    """A descent that has taken some steps, its loss, and the next batch."""
    descend = training.Trainer._descend

    def interrupted(trainer, course, feed, stop):
        descend(trainer, course, feed, stop)
        raise Started(course.descent, course.link.loss, next(feed.take(1)))

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Started) as caught:
        patch.setattr(training.Trainer, "_descend", interrupted)
        ooc_elm.train(X, Y, method="network", width=32, depth=2, jobs=1)
    return caught.value.args


def raw_outputs(descent, tokens, wide=None):
    wide, w = (descent.wide if wide is None else wide).astype(float), descent.wide.shape[1]
    bag = sparse.csr_array((tokens.values, tokens.indices, tokens.indptr), (len(tokens), len(wide)))
    hidden, rest = bag @ wide, descent.dense.astype(float)
    for _ in range(descent.depth):
        up, down, bias, rest = np.split(rest, np.cumsum([2 * w * w, w * w, 2 * w]))
        normal = hidden / np.sqrt((hidden**2).mean(axis=1, keepdims=True) + 0.1)
        gate, value = np.split(normal @ up.reshape(w, -1) + bias, 2, axis=1)
        hidden = hidden + (gate.clip(0) * value) @ down.reshape(w, w)
    head = rest.reshape(w + 1, -1)
    return (hidden @ head[:-1] + head[-1])[:, : descent.n_outputs]


def copied(descent, kernel):
    arrays = {k: v.copy() for k, v in vars(descent).items() if isinstance(v, np.ndarray)}
    other = copy.copy(descent)
    vars(other).update(arrays)
    other.__post_init__()
    other.kernel = kernel
    return other


def test_scoring_is_the_formula(start):
    descent, _, chunk = start
    tokens, raw = chunk.tokens, np.empty((len(chunk.tokens), 1), np.float32)
    descent.layers.outputs(tokens.indptr, tokens.indices, tokens.values, raw)
    assert raw.std() > 0.001
    np.testing.assert_allclose(raw, raw_outputs(descent, tokens), atol=1e-5)


@pytest.mark.parametrize("kernel", _network.kernels())
def test_the_backward_pass_agrees_with_finite_differences(start, kernel):
    descent, loss, chunk = start

    def total(factor):
        raw = raw_outputs(descent, chunk.tokens, descent.wide.astype(float) * factor)
        return (loss.value(raw[chunk.order.ravel()], chunk.y) * chunk.weights).sum()

    with Team() as team:
        pull = copied(descent, kernel).pulls(chunk, loss, team).sum()
    slope = (total(1 + 1e-6) - total(1 - 1e-6)) / 2e-6
    assert pull == pytest.approx(slope, rel=0.05 if kernel.endswith("16") else 1e-3)


@pytest.mark.parametrize("kernel", _network.kernels())
def test_every_kernel_takes_the_same_step_on_any_threads(start, kernel):
    descent, loss, chunk = start

    def step(kernel, threads):
        moved = copied(descent, kernel)
        with Team(threads) as team:
            moved.learn(iter([chunk]), loss, np.array([0.01]), team)
        return np.r_[moved.dense - descent.dense, (moved.wide - descent.wide).ravel()]

    np.testing.assert_array_equal(step(kernel, 1), step(kernel, 3))
    assert np.corrcoef(step(kernel, 1), step("portable", 1))[0, 1] > 0.98


@pytest.mark.parametrize("token", [-1, 10**6])
def test_a_token_outside_the_table_is_refused(start, token):
    rows = np.array([0, 1]), np.array([token], np.int32), np.ones(1, np.float32)
    with pytest.raises(ValueError, match="tokens"):
        start[0].layers.outputs(*rows, np.empty((1, 1), np.float32))


@pytest.mark.parametrize("kernel", _network.kernels())
def test_rounding_never_makes_a_matrixs_step_explode(start, kernel):
    descent, loss, chunk = start
    rng, size = np.random.default_rng(0), 64 * 32
    with Team() as team:
        for second in np.linspace(0.2, 0.5, 150):  # one of them meets the first polynomial's peak
            moved = copied(descent, kernel)
            left, right = (np.linalg.qr(rng.normal(size=(n, 2)))[0] for n in (64, 32))
            moved.first[:size] = 1e6 * (left * [1, second] @ right.T).ravel()
            moved.learn(iter([chunk]), loss, np.array([0.01]), team)
            step = (moved.back - descent.back)[:size].reshape(64, 32)
            assert np.linalg.norm(step, 2) < 0.04
