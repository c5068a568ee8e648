"""How a model will score if it has to go on with its exact members alone."""

from __future__ import annotations

from ooc_elm.members.member import Fitted, is_updatable
from ooc_elm.model.changes.blends import Fallback
from ooc_elm.objective.blending import best_shares, blended
from ooc_elm.objective.criterion import Criterion


def fallback_of(
    judge: Criterion, kept: dict[str, Fitted], full_score: float | None
) -> Fallback | None:
    """None for a model that has no member to lose."""
    scores = {name: fit.scores for name, fit in kept.items() if is_updatable(fit.member)}
    if "nodes" not in scores or len(scores) == len(kept):
        return None
    shares, _ = best_shares(judge, scores)
    held_scores = blended(scores, shares)
    decision = judge.decision(held_scores)
    summary = judge.summary(held_scores, decision)
    held_out = summary | {"metric": judge.metric, "score": summary[judge.metric]}
    return Fallback(shares, decision, held_out, full_score)
