"""The samples of a run, and the rows on which every choice is judged."""

from __future__ import annotations

import logging
from dataclasses import replace

from ooc_elm.data.block import Block
from ooc_elm.errors import BudgetError
from ooc_elm.members import rules
from ooc_elm.members.problem import Problem
from ooc_elm.model.fitting.inputs import Inputs
from ooc_elm.passes.draws import Draw, HeldOut
from ooc_elm.passes.splits import choose_split, side
from ooc_elm.passes.strata import Strata, rare_classes
from ooc_elm.runtime.progress import step

logger = logging.getLogger("ooc_elm")

# Of the time for two fits, this share is for the first, which also searches.
_JUDGED_FIT_TIME_SHARE = 0.5


def with_split(inputs: Inputs) -> Inputs:
    """If groups or the latest rows are held out, the inputs with those as validation rows."""
    request, source = inputs.request, inputs.source
    with inputs.stopwatch("draw"):
        split = None if inputs.validation else choose_split(source, request.holdout, request.seed)
    if split is None:
        return inputs
    return replace(
        inputs,
        request=replace(request, holdout=split.scheme),
        source=side(source, split, is_held=False),
        validation=side(source, split, is_held=True),
        is_validated=True,
        clock=inputs.clock.share(_JUDGED_FIT_TIME_SHARE),
    )


def draw_samples(inputs: Inputs, held: HeldOut | None = None) -> Problem:
    """Fix the random order of the rows, and unless they are given, the rows that judge."""
    request, work, centres = inputs.request, _with_room_to_judge(inputs), inputs.centres
    seed, task, n_outputs = request.seed, work.targets.task, work.targets.n_outputs
    with work.stopwatch("draw"), step("Drawing samples"):
        strata, hold_out = Strata.of(work.source, task, seed), not work.is_validated
        draw = Draw(work.source, seed, n_outputs, hold_out, strata=strata, n_held=work.n_held)
        if held is None and inputs.validation:
            held = _validation_rows(inputs, work.n_held)
        if any(learner.holds_all_rows(request) for learner in inputs.learners):
            centres = Block.concatenate(work.source.blocks(owned=True))
            held = held or HeldOut(centres, "leave-one-out", distinct=True)
        held = held or draw.held
    return Problem.of(work, draw, held, centres=centres)


def _with_room_to_judge(inputs: Inputs) -> Inputs:
    """With more held-out rows for a large file, if no member has to shrink or go for them."""
    info = inputs.source.info
    has_rare = len(rare_classes(info.labels, inputs.targets.task)) > 0
    one_in, most = rules.GROWN_HELD_WITH_RARE if has_rare else rules.GROWN_HELD
    wanted = max(min(info.n_rows // one_in, most), rules.VALIDATION_ROWS * inputs.is_validated)
    if wanted <= inputs.n_held:
        return inputs

    def affordable(work: Inputs) -> list[object]:
        plans = filter(None, (learner.plan(work) for learner in work.learners))
        return [plan.facts for plan in plans if plan.planned_bytes <= work.job.budget.total_bytes]

    grown = replace(inputs, n_held=wanted)
    try:
        return grown if affordable(grown) == affordable(inputs) else inputs
    except BudgetError:
        return inputs


def _validation_rows(inputs: Inputs, max_rows: int) -> HeldOut:
    source, seed, targets = inputs.validation, inputs.request.seed, inputs.targets
    assert source
    strata = Strata.of(source, targets.task, seed)
    held = Draw(source, seed, targets.n_outputs, False, strata=strata).as_validation(max_rows)
    if not inputs.request.holdout and held.block.n_rows < strata.n_rows:
        logger.info(
            "Choices are made on %s of the %s validation rows, drawn at random; "
            "--test scores every row.",
            f"{held.block.n_rows:,}",
            f"{strata.n_rows:,}",
        )
    return replace(held, split=inputs.request.holdout)
