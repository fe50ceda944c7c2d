"""The two regressions that weigh evidence and level strangers' scores."""

from collections.abc import Callable

import numpy as np

from ..native.binding import Doubles
from ..native.settings import REFERENCE_RATE

_GENUINE_PRIOR = 0.01


def _chance(scores: Doubles) -> Doubles:
    return (1 + np.tanh(scores / 2)) / 2


def _newton(
    terms: Doubles, derivatives: Callable[[Doubles], tuple[Doubles, Doubles]], weights: Doubles
) -> Doubles:
    for _ in range(30):
        slopes, curvatures = derivatives(terms @ weights)
        curvature = (terms.T * curvatures) @ terms
        damping = 1e-7 * np.trace(curvature) * np.eye(len(weights))
        step = np.linalg.solve(curvature + damping, terms.T @ slopes)
        weights = weights - step / max(1, np.linalg.norm(step) / (0.3 * np.linalg.norm(weights) + 1))
    return weights


def logistic_weights(own: Doubles, own_shares: Doubles, other: Doubles, other_shares: Doubles) -> Doubles:
    """From the terms of genuine trials and of strangers'. Each kind's shares add up to 1."""
    genuine = np.r_[np.ones(len(own)), np.zeros(len(other))]
    shares = np.r_[_GENUINE_PRIOR * own_shares, (1 - _GENUINE_PRIOR) * other_shares]

    def derivatives(scores: Doubles) -> tuple[Doubles, Doubles]:
        chance = _chance(scores)
        return shares * (chance - genuine), shares * chance * (1 - chance)

    return _newton(np.r_[own, other], derivatives, np.zeros(own.shape[1]))


def tail_weights(scores: Doubles, shares: Doubles, terms: Doubles, constant: int) -> Doubles:
    """They give the score that REFERENCE_RATE of such trials pass. `constant` is the column of ones."""
    softness = 0.2

    def derivatives(levels: Doubles) -> tuple[Doubles, Doubles]:
        above = _chance((scores - levels) / softness)
        return shares * (REFERENCE_RATE - above), shares * above * (1 - above) / softness

    return _newton(
        terms, derivatives, np.eye(terms.shape[1])[constant] * np.quantile(scores, 1 - REFERENCE_RATE)
    )
