"""Fits the default system's weights and any system's threshold to trials from tools/speech.py."""

import numpy as np
from scipy.special import expit
from speech import GENUINE, STRANGER

from edgesv.threshold import REFERENCE_RATE, Threshold

EVIDENCE_TERMS = 3
GENUINE_PRIOR = 0.05
TAIL = 0.003  # the share of strangers' scores that the trial terms hold level; a rarer one is too noisy
WORST_SITE = 2  # times the rate
# Other crowds and doors will be harder than the hardest that was measured.
MARGIN_DECADES = 0.05


def _scored(runs, kind):
    """The terms, and weights that make every run count alike."""
    parts = [rows["terms"][(rows["kind"] == kind) & np.isfinite(rows["score"])] for rows in runs]
    parts = [part for part in parts if len(part)]
    shares = np.concatenate([np.full(len(part), 1 / len(part) / len(parts)) for part in parts])
    return np.c_[np.concatenate(parts), np.ones(len(shares))], shares


def _newton(terms, slopes_and_curvatures, start):
    weights = start
    for _ in range(40):
        slopes, curvatures = slopes_and_curvatures(terms @ weights)
        curvature = (terms.T * curvatures) @ terms
        step = np.linalg.solve(
            curvature + 1e-5 * np.trace(curvature) * np.eye(len(weights)), terms.T @ slopes
        )
        weights = weights - step / max(1, np.linalg.norm(step) / (0.3 * np.linalg.norm(weights) + 1))
    return weights


def fit_weights(runs):
    """Logistic regression weighs the evidence. Quantile regression then levels strangers' highest scores."""
    (own, own_shares), (other, other_shares) = _scored(runs, GENUINE), _scored(runs, STRANGER)
    terms, genuine = np.r_[own, other], np.r_[np.ones(len(own)), np.zeros(len(other))]
    shares = np.r_[GENUINE_PRIOR * own_shares, (1 - GENUINE_PRIOR) * other_shares]

    def logistic(scores):
        chance = expit(scores)
        return shares * (chance - genuine), shares * chance * (1 - chance)

    evidence = _newton(terms, logistic, np.zeros(terms.shape[1]))[:EVIDENCE_TERMS]
    scores, softness = other[:, :EVIDENCE_TERMS] @ evidence, 0.3

    def pinball(levels):
        above = expit((scores - levels) / softness)
        return other_shares * (TAIL - above), other_shares * above * (1 - above) / softness

    start = np.r_[np.zeros(terms.shape[1] - EVIDENCE_TERMS - 1), np.quantile(scores, 1 - TAIL)]
    levelling = _newton(other[:, EVIDENCE_TERMS:], pinball, start)[:-1]
    return tuple(np.r_[evidence, -levelling].round(3).tolist())


def fit_fusion(runs):
    """Weights and threshold, scaled so that one point of score is one decade of false accepts."""
    weights = fit_weights(runs)
    level, per_decade, _ = fit_threshold([rescored(rows, weights) for rows in runs])
    return tuple(weight / per_decade for weight in weights), Threshold(level / per_decade, 1)


def rescored(rows, weights):
    rows = rows.copy()
    rows["score"] = np.where(np.isfinite(rows["score"]), rows["terms"] @ np.float32(weights), -np.inf)
    return rows


def fit_threshold(runs, crowds=None):
    """Strict enough for every run and every site in it. It grows with `crowds`, the people in each run."""

    def level(rows, times):
        return np.quantile(
            rows["score"][rows["kind"] == STRANGER], 1 - times * REFERENCE_RATE, method="higher"
        )

    runs = [rows for rows in runs if STRANGER in rows["kind"]]
    loose, strict = (np.array([level(rows, times) for rows in runs]) for times in (10, 1))
    per_decade, growth, decades = np.mean(strict - loose), 0, 0
    worst = [
        max(
            level(rows[rows["site"] == site], WORST_SITE)
            for site in set(rows["site"][rows["kind"] == STRANGER])
        )
        for rows in runs
    ]
    strict = np.maximum(strict, worst)
    if crowds:
        decades = np.log10(crowds)
        growth = max(0, (strict[decades == decades.max()].max() - strict[decades == 0].max()) / decades.max())
    highest = (strict - growth * decades).max() + MARGIN_DECADES * per_decade
    return Threshold(*(round(float(value), 4) for value in (highest, per_decade, growth)))
