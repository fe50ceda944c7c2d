"""Fits the default system's weights and any system's threshold to trials from tools/rigs/speech.py."""

import math
from itertools import product

import numpy as np
from rigs.speech import GENUINE, STRANGER
from scipy.special import expit

from edgesv.native.records import EVIDENCE_TERMS, TERMS
from edgesv.native.settings import REFERENCE_RATE, Threshold

GENUINE_PRIOR = 0.05
TAIL = 0.003  # the share of strangers' scores that the trial terms hold level; a rarer one is too noisy
WORST_SITE = 3  # times the rate
OTHER_CROWD = 5  # times the rate, for people unlike those whom the weights were fitted on
MARGIN_DECADES = 0.18
ONE_SITE_DECADES = 0.25  # the margin when a single crowd is all that was measured
_EVIDENCE = len(EVIDENCE_TERMS)


def _scored(rows, kind):
    return rows[(rows["kind"] == kind) & np.isfinite(rows["score"])]


def _terms(runs, kind):
    """With shares that make every run count alike."""
    parts = [part for rows in runs if len(part := _scored(rows, kind)["terms"])]
    shares = [np.full(len(part), 1 / len(part) / len(parts)) for part in parts]
    return np.concatenate(parts).astype(float), np.concatenate(shares)


def _newton(terms, slopes_and_curvatures, weights):
    for _ in range(30):
        slopes, curvatures = slopes_and_curvatures(terms @ weights)
        curvature = (terms.T * curvatures) @ terms
        damping = 1e-7 * np.trace(curvature) * np.eye(len(weights))
        step = np.linalg.solve(curvature + damping, terms.T @ slopes)
        weights = weights - step / max(1, np.linalg.norm(step) / (0.3 * np.linalg.norm(weights) + 1))
    return weights


def fit_weights(runs):
    """Logistic regression weighs the evidence. Quantile regression then levels strangers' highest scores."""
    (own, own_shares), (other, other_shares) = _terms(runs, GENUINE), _terms(runs, STRANGER)
    genuine = np.r_[np.ones(len(own)), np.zeros(len(other))]
    shares = np.r_[GENUINE_PRIOR * own_shares, (1 - GENUINE_PRIOR) * other_shares]

    def logistic(scores):
        chance = expit(scores)
        return shares * (chance - genuine), shares * chance * (1 - chance)

    evidence = _newton(np.r_[own, other], logistic, np.zeros(len(TERMS)))[:_EVIDENCE]
    scores, softness = other[:, :_EVIDENCE] @ evidence, 0.3

    def pinball(levels):
        above = expit((scores - levels) / softness)
        return other_shares * (TAIL - above), other_shares * above * (1 - above) / softness

    start = np.r_[np.zeros(len(TERMS) - _EVIDENCE - 1), np.quantile(scores, 1 - TAIL)]
    return np.r_[evidence, -_newton(other[:, _EVIDENCE:], pinball, start)]


def _tightened(runs, weights):
    """The worst run sets the threshold for all. So noise and further takes each pay for their own worst."""
    runs = [rescored(rows, weights) for rows in runs if len(_scored(rows, GENUINE))]
    adjustable = [TERMS.index("clarity"), TERMS.index("takes")]
    needed = np.array([_needed(rows) for rows in runs])
    typical = np.array([_scored(rows, STRANGER)["terms"][:, adjustable].mean(0) for rows in runs])

    def mean_threshold(change):
        return (needed + typical @ change).max() - (typical @ change).mean() + 0.02 * np.abs(change).sum()

    weights = weights.copy()
    weights[adjustable] += min(product(np.linspace(-2, 2, 21), repeat=2), key=mean_threshold)
    return weights


def fit_fusion(runs, other_crowd=()):
    """Scaled so that a stranger reaches a score of n once in 10^n attempts."""
    weights = _tightened(runs, fit_weights(runs))
    level, per_decade, _ = fit_threshold([rescored(rows, weights) for rows in runs])
    level = max(
        [level, *(_level(_scored(rescored(rows, weights), STRANGER), OTHER_CROWD) for rows in other_crowd)]
    )
    threshold = Threshold(-math.log10(REFERENCE_RATE), 1)
    weights[TERMS.index("one")] += threshold.level * per_decade - level
    return tuple((weights / per_decade).tolist()), threshold


def rescored(rows, weights):
    rows, scores = rows.copy(), rows["terms"] @ np.float32(weights) - rows["handicap"]
    rows["score"] = np.where(np.isfinite(rows["score"]), scores, -np.inf)
    return rows


def _level(strangers, times):
    return np.quantile(strangers["score"], 1 - times * REFERENCE_RATE, method="higher")


def _needed(rows):
    strangers = _scored(rows, STRANGER)
    sites = (strangers[strangers["site"] == site] for site in set(strangers["site"]))
    return max(_level(strangers, 1), *(_level(site, WORST_SITE) for site in sites))


def fit_threshold(runs, crowds=None):
    """Strict enough for every run and every site in it. It grows with `crowds`, the people in each run."""
    runs = [rows for rows in runs if len(_scored(rows, STRANGER))]
    per_decade = np.mean([_level(own := _scored(rows, STRANGER), 1) - _level(own, 10) for rows in runs])
    needed, growth, decades = np.array([_needed(rows) for rows in runs]), 0, np.log10(crowds or 1)
    if crowds:
        growth = max(0, (needed[decades == decades.max()].max() - needed[decades == 0].max()) / decades.max())
    margin = MARGIN_DECADES if any(len(set(rows["site"])) > 1 for rows in runs) else ONE_SITE_DECADES
    highest = (needed - growth * decades).max() + margin * per_decade
    return Threshold(*(round(float(value), 4) for value in (highest, per_decade, growth)))
