"""A member and a loss that are defined here, and nowhere else, train, blend and are saved."""

import logging
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest
from support import assert_close

from ooc_elm import ModelError, load_model, options, train
from ooc_elm.data.block import Block
from ooc_elm.members import race
from ooc_elm.members.learner import Learner
from ooc_elm.members.member import Member
from ooc_elm.members.problem import Fitted, MemberPlan, Proposal
from ooc_elm.members.registry import LEARNERS
from ooc_elm.objective import losses
from ooc_elm.passes.planner import Footprint

RNG = np.random.default_rng(0)
X = RNG.uniform(1, 2, (900, 2))
EDGES = np.linspace(1, 2, 41)[1:-1]
STEPS = RNG.normal(size=40)[EDGES.searchsorted(X.T)]
Y = STEPS.sum(axis=0)
ONLY_TOYS = {"nodes": False, "direct": False, "cells": 0}


@dataclass(frozen=True)
class Expectile(losses.Loss):
    """Guessing too low costs nine times as much as guessing too high."""

    name: ClassVar[str] = "expectile"

    def value(self, scores, y):
        return np.where(y > scores, 0.9, 0.1) * (y - scores) ** 2

    def constant(self, y, weights):
        guesses = np.linspace(y.min(), y.max(), 200)
        return guesses[[(weights @ self.value(guesses, y)).argmin()]]


@dataclass(eq=False)
class Staircase(Member):
    """One constant for each stretch of one column."""

    column: int
    levels: np.ndarray

    def scores(self, block, team):
        return self.levels[stretches(block, self.column)]

    def scoring_footprint(self, info):
        return Footprint()

    def describe(self):
        return {"n_stairs": len(self.levels)}


def stretches(block, column):
    return EDGES.searchsorted(block.values[block.indices == column])


class StaircaseLearner(Learner):
    records = (Staircase,)

    def __init__(self, name, column):
        self.name = self.title = self.report_key = name
        self.column, self.n_fits = column, 0

    def serves(self, loss):
        return True

    def plan(self, work):
        plan = work.job.plan(work.source, Footprint(), "Stairs")
        return MemberPlan({self.name: plan.planned_bytes}, 0.01, plan)

    def tune(self, problem):
        pilot = self._learned(problem.draw.sample(800), problem)
        return Proposal(None, race.pilot_gain(problem, pilot.scores(problem.held.block, None)))

    def fit(self, settings, problem):
        self.n_fits += 1
        member = self._learned(Block.concatenate(problem.source.blocks(owned=True)), problem)
        return Fitted(member, member.scores(problem.held.block, None), {})

    def _learned(self, rows, problem):
        encoded, places = problem.targets.encode(rows), stretches(rows, self.column)
        parts = [(encoded.dense()[places == i], encoded.weights[places == i]) for i in range(40)]
        return Staircase(self.column, np.array([problem.targets.loss.constant(*p) for p in parts]))


@pytest.fixture(autouse=True)
def toys(monkeypatch):
    """They come first, and stand in for the network."""
    real = dict(LEARNERS)
    LEARNERS.clear()
    LEARNERS.update({name: StaircaseLearner(name, i % 2) for i, name in enumerate("abc")})
    LEARNERS.update({name: real[name] for name in ("cells", "linear", "nodes")})
    monkeypatch.setitem(losses.NAMED_LOSSES, "expectile", lambda request: Expectile())
    losses.LOSSES.append(Expectile)
    options.LOSS_NAMES.append("expectile")
    yield
    options.LOSS_NAMES.pop()
    losses.LOSSES.pop()
    LEARNERS.clear()
    LEARNERS.update(real)


def test_toy_members_blend_and_one_that_adds_nothing_is_never_fitted(tmp_path):
    model = train(X, Y, output=tmp_path / "model.h5", **ONLY_TOYS)
    info = model.info()
    assert set(info["members"]) == {"a", "b"} and LEARNERS["c"].n_fits == 0
    assert (info["n_stairs"], model.n_hidden, model.n_rows) == (40, 0, 900)
    assert model.evaluate(X, Y)["r2"] > 0.7
    assert_close(load_model(tmp_path / "model.h5").predict(X), model.predict(X))
    assert set(train(X, Y, dry_run=True, **ONLY_TOYS)["memory"]["phases"]) == {"a", "b", "c"}
    with pytest.raises(ModelError, match="only predicts"):
        model.update(X, Y)
    with pytest.raises(ModelError, match="no hidden nodes"):
        model.transform(X)


def test_a_toy_member_blends_with_the_nodes(caplog):
    caplog.set_level(logging.ERROR)
    y = STEPS[0] + np.sin(9 * X[:, 0] * X[:, 1]) * 1.5
    model = train(X, y, max_hidden=60, direct=False)
    assert set(model.info()["members"]) == {"a", "nodes"}


def test_a_toy_loss_is_learned_blended_and_reported(tmp_path):
    model = train(X, Y, loss="expectile", output=tmp_path / "model.h5")
    predicted, result = load_model(tmp_path / "model.h5").predict(X), model.evaluate(X, Y)
    assert set(model.info()["members"]) == {"a", "b"} and (predicted > Y).mean() > 0.75
    assert result["deviance"] == pytest.approx(Expectile().value(predicted, Y).mean())
    assert result["deviance"] < 0.6 * result["constant"]["deviance"]
