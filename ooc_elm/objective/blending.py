"""Each member's share of the model's scores, fitted on the held-out rows."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from functools import partial
from itertools import combinations, permutations

import numpy as np

from ooc_elm.objective.criterion import Criterion
from ooc_elm.objective.losses import Softmax

# A member stays if it has this share, and removes this share of the held-out error.
LEAST_SHARE, LEAST_GAIN = 0.1, 0.005
# Where little can be explained, as with rare clicks, this share of what the blend explains will do.
_EXPLAINED_GAIN = 0.1
# With a rare class and so faint a signal, its few held-out rows favour the member that was tuned
# on them most. All that explain this share of what the blend does then count equally.
_FAINT, _TIE = 0.03, 0.7
# A large member must remove this share more for each megabyte.
_GAIN_A_MEGABYTE = 1e-4
_SHARPNESSES = (4, 6, 9, 14)


def price_of(n_bytes: int) -> float:
    return _GAIN_A_MEGABYTE * n_bytes / 1e6


def sharpened(criterion: Criterion, scores: np.ndarray, rows: slice | np.ndarray) -> np.ndarray:
    """The scores of some rows, or for classes their softmax, if that is nearer to the truth.

    Least squares understates how sure it is, so its squared error says little beside that of
    probabilities. The decision mends that after the blend, and this stands in for it.
    """
    if criterion.targets.task != "classification":
        return scores
    goals, weights = criterion.goals[rows], criterion.weights[rows]
    forms = [scores, *(Softmax().mean(sharpness * scores) for sharpness in _SHARPNESSES)]
    return min(forms, key=lambda form: weights @ np.square(form - goals).sum(axis=1))


def earned_shares(
    criterion: Criterion,
    scores: dict[str, np.ndarray],
    demanded: Collection[str],
    sizes: Mapping[str, int],
) -> dict[str, float]:
    """The shares of the `demanded` members, and of those others that earn one."""
    shares, gains = best_shares(criterion, scores)
    explained = _explained(criterion, blended(scores, shares))
    if criterion.is_lopsided and 0 < explained < _FAINT:
        tied = [n for n in scores if _explained(criterion, scores[n]) > _TIE * explained]
        if tied and set(demanded) & set(scores) <= set(tied):
            return dict.fromkeys(tied, 1 / len(tied))
    least_gain = min(LEAST_GAIN, _EXPLAINED_GAIN * (explained or 1))
    if len(scores) > 1:
        gains = {
            n: g - price_of(sizes.get(n, 0)) * least_gain / LEAST_GAIN for n, g in gains.items()
        }
    idle = [
        name
        for name in scores
        if name not in demanded and not (gains[name] > least_gain and shares[name] > LEAST_SHARE)
    ]
    if not idle or len(scores) == 1:
        return shares
    worst = min(idle, key=gains.__getitem__)
    return earned_shares(
        criterion, {k: v for k, v in scores.items() if k != worst}, demanded, sizes
    )


def best_shares(
    criterion: Criterion, scores: dict[str, np.ndarray]
) -> tuple[dict[str, float], dict[str, float]]:
    """The shares of least error, and the share of that error that each member removes.

    The scores may be those of the first held-out rows only.
    """
    names, everyone = list(scores), range(len(scores))
    if len(names) == 1:
        return {names[0]: 1.0}, {names[0]: 1.0}
    parts = np.stack([criterion.comparable(part) for part in scores.values()])
    rows = slice(parts.shape[1])
    if criterion.targets.task == "classification" and any(map(_are_probabilities, parts)):
        best_among = partial(
            _by_trading, lambda blend: criterion.error(sharpened(criterion, blend, rows)), parts
        )
    elif criterion.is_quadratic:
        parts -= criterion.goals[rows]
        parts *= np.sqrt(criterion.weights[rows, None])
        errors = parts.reshape(len(parts), -1)
        best_among = partial(_on_simplex, errors @ errors.T)
    else:
        best_among = partial(_by_trading, criterion.error, parts)
    shares, least = best_among(everyone)
    gains = {}
    for left_out, name in enumerate(names):
        _, error = best_among([i for i in everyone if i != left_out])
        gains[name] = 1 - least / error if error > 0 else 0.0
    shares = shares.round(3)
    shares[shares.argmax()] += 1 - shares.sum()
    return dict(zip(names, shares.round(3).tolist(), strict=True)), gains


def blended(scores: dict[str, np.ndarray], shares: dict[str, float]) -> np.ndarray:
    return np.sum([share * scores[name] for name, share in shares.items()], axis=0)


def _explained(criterion: Criterion, scores: np.ndarray) -> float:
    """The share of the best constant's error that the scores remove, if any."""
    constant, error = criterion.constant_error(), criterion.error(scores)
    return 1 - error / constant if error < constant else 0.0


def _are_probabilities(scores: np.ndarray) -> bool:
    return bool(scores.min() >= 0 and np.allclose(scores.sum(axis=1), 1))


def _by_trading(
    judge: Callable[[np.ndarray], float], parts: np.ndarray, allowed: Collection[int]
) -> tuple[np.ndarray, float]:
    """For any loss: from the best member alone, pairs trade ever smaller parts while that helps."""

    def error_of(shares: np.ndarray) -> float:
        return float(np.nan_to_num(judge(np.tensordot(shares, parts, 1)), nan=np.inf))

    alone = np.eye(len(parts))
    shares = min(alone[list(allowed)], key=error_of)
    least, step = error_of(shares), 0.5
    while step > 0.01 and len(allowed) > 1:
        pairs = ((a, b) for a, b in permutations(allowed, 2) if shares[b] > 0)
        best = min(
            (shares + min(step, shares[b]) * (alone[a] - alone[b]) for a, b in pairs), key=error_of
        )
        if (error := error_of(best)) < least:
            shares, least = best, error
        else:
            step /= 2
    return shares, least


def _on_simplex(products: np.ndarray, allowed: Collection[int]) -> tuple[np.ndarray, float]:
    """The s >= 0 of sum 1 that minimises s'Ps. Members are few, so every support is tried."""
    best, least = np.eye(len(products))[min(allowed)], np.inf
    for size in range(1, len(allowed) + 1):
        for support in map(list, combinations(allowed, size)):
            part = products[np.ix_(support, support)]
            if not np.isfinite(part).all():
                continue
            part = part / (part.trace() or 1) + 1e-12 * np.eye(size)
            shares = np.zeros(len(products))
            shares[support] = np.linalg.solve(part, np.ones(size))
            shares /= shares.sum()
            error = float(shares[support] @ products[np.ix_(support, support)] @ shares[support])
            if (shares >= 0).all() and error < least:
                best, least = shares, error
    return best, least
