"""Fits the default system's weights and any system's threshold to trials from tools/rigs/speech.py."""

import math
from itertools import product

import numpy as np
from rigs.crowds import BENCHMARK, UNPOOLED
from rigs.speech import GENUINE, GROUPS, STRANGER

from edgesv.native.records import TERMS
from edgesv.native.settings import REFERENCE_RATE, Threshold
from edgesv.training.regression import logistic_weights, tail_weights

UNSCORED = -100  # and below: a retry, or another band
WORST_SITE = 3  # times the rate
SPARING, ANY_ROUTE, ANY_CROWD = 0.7, 2, 2  # times the rate: for a benchmark, and for simulated crowds
SPARE_DECADES, UNMEASURED_DECADES = 0.03, 0.4  # the margin; and that where there are no benchmarks
MARGIN_DECADES = 0.18
ONE_SITE_DECADES = 0.25  # the margin when a single crowd is all that was measured
# These follow the corpus more than the trial, or gain nothing.
UNUSED = {
    "phrase": ("own fit", "voices", "length"),
    "free": ("own fit", "quiet network", "quiet mixture"),
    "prompted": ("length", "takes", "clarity squared", "unpooled"),
}
_EVIDENCE = np.array([term.split()[-1] in ("network", "mixture", "phrase") for term in TERMS])
_CHANGES = {
    "clarity": np.linspace(-0.8, 0.8, 9),
    "mismatch": np.linspace(-0.8, 0.8, 5),
    "voices": (0, 0.05, 0.1),
    "unpooled": (0, -3, -6),
}
_PROMPTED_CHANGES = {
    "clarity": (-0.5, 0, 0.5),
    "mismatch": (0, 1, 2),
    "quiet": (-0.8, -0.4, 0, 0.4),
    "discount": (-2, 0),
    "voices": (-0.2, -0.1, 0),
}
# These trials hold few marks, so this weight is not fitted on them: tools/hazards.py shows what it does.
SHARED_MARK = -7
ONE_CORPUS_DECADES = 0.3  # the digits' further margin in quiet, where it costs little
_ONE = np.array(TERMS) == "one"


def _scored(rows, kind):
    return rows[(rows["kind"] == kind) & (rows["score"] > UNSCORED)]


def _terms(runs, kind):
    """With shares that make every run count alike."""
    parts = [part for rows in runs if len(part := _scored(rows, kind)["terms"])]
    shares = [np.full(len(part), 1 / len(part) / len(parts)) for part in parts]
    return np.concatenate(parts).astype(float), np.concatenate(shares)


def fit_weights(runs, level=True, unused=()):
    """Logistic regression weighs the evidence. Quantile regression then levels strangers' highest scores."""
    (own, own_shares), (other, other_shares) = _terms(runs, GENUINE), _terms(runs, STRANGER)
    own, other = (terms * ~np.isin(TERMS, unused) for terms in (own, other))
    weights = logistic_weights(own, own_shares, other, other_shares) * _EVIDENCE
    if level:
        constant = int(_ONE[~_EVIDENCE].argmax())
        weights[~_EVIDENCE] = -tail_weights(other @ weights, other_shares, other[:, ~_EVIDENCE], constant)
    return weights


def _limits(runs):
    """Groups of strangers' trials, each with how many times the rate it may reach.

    The worst of many small runs is mostly chance, so only the usual stores must each hold alone.
    """
    for run in runs:
        if run.crowd == BENCHMARK and run.scenario in (*map(str, GROUPS), UNPOOLED):
            yield (rows := _scored(run.rows, STRANGER)), SPARING
            yield from (
                (rows[rows["site"] == site], SPARING * WORST_SITE) for site in np.unique(rows["site"])
            )
    simulated = [(run.route, _scored(run.rows, STRANGER)) for run in runs if run.crowd != BENCHMARK]
    for route in {route for route, _ in simulated}:
        yield np.concatenate([rows for own, rows in simulated if own == route]), ANY_ROUTE
    rows = np.concatenate([rows for _, rows in simulated])
    clarity = rows["terms"][:, TERMS.index("clarity")]
    yield rows[clarity <= np.quantile(clarity, 0.02)], ANY_ROUTE  # a stranger can make noise
    corpora = np.char.rstrip(rows["site"], "0123456789")
    yield from ((rows[corpora == corpus], ANY_CROWD) for corpus in np.unique(corpora))


def _tightened(runs, weights, changes):
    """The worst group sets the threshold for all. So noise, a move, a small store and a place outside the
    pool each pay for their own worst, in the way that rejects the fewest residents."""
    runs = [run._replace(rows=rescored(run.rows, weights)) for run in runs]
    routes = [
        np.concatenate([_scored(run.rows, GENUINE) for run in runs if run.route == route])
        for route in {run.route for run in runs}
    ]
    tails = []
    for rows, times in _limits(runs):
        allowed = int(times * REFERENCE_RATE * len(rows))
        tails.append((rows[np.argsort(-rows["score"])[: 10 * allowed + 50]], allowed))

    def levelled(change):
        moves = np.zeros(len(TERMS))
        moves[[*map(TERMS.index, changes)]] = change
        level = max(np.sort(rows["score"] + rows["terms"] @ moves)[-1 - allowed] for rows, allowed in tails)
        return moves + _ONE * (-math.log10(REFERENCE_RATE) - level - 1e-3)

    def rejected(moves):
        return math.prod(
            np.mean(rows["score"] + rows["terms"] @ moves < -math.log10(REFERENCE_RATE)) for rows in routes
        )

    return weights + min(map(levelled, product(*changes.values())), key=rejected)


def fit_scale(runs, mode):
    """Weights by which a stranger reaches a score of n once in 10^n attempts."""
    prompted = mode == "prompted"
    # Like digits say the most through one microphone. Trials after a move would drown that out.
    fitted = [run.rows for run in runs if not prompted or run.route[0] == run.route[1]]
    weights = fit_weights(fitted, unused=(*UNUSED[mode], "shared mark", *["unpooled"] * runs[0].narrow))
    weights /= _per_decade([rescored(run.rows, weights, handicap=0) for run in runs])
    weights = _tightened(runs, weights, _PROMPTED_CHANGES if prompted else _CHANGES)
    weights[TERMS.index("quiet")] -= prompted * ONE_CORPUS_DECADES
    weights[TERMS.index("shared mark")] = SHARED_MARK if mode == "phrase" and not runs[0].narrow else 0
    margin = SPARE_DECADES if any(run.crowd == BENCHMARK for run in runs) else UNMEASURED_DECADES
    return tuple((weights - _ONE * margin).tolist())


def fit_fusion(fusion, runs, mode):
    wide, narrow = (
        fit_scale([run for run in runs if run.narrow == narrow], mode) for narrow in (False, True)
    )
    # Every telephone trial has a pool of its own band that holds the person. A real store may not: then a
    # place outside the pool costs what it does otherwise, and the other voices are no help.
    narrow, unpooled, voices = list(narrow), TERMS.index("unpooled"), TERMS.index("voices")
    narrow[unpooled], narrow[voices] = min(wide[unpooled], 0), min(narrow[voices], 0)
    return fusion._replace(
        wide=fusion.wide._replace(weights=wide), narrow=fusion.narrow._replace(weights=tuple(narrow))
    )


def rescored(rows, weights, handicap=1):
    rows, scores = (
        rows.copy(),
        rows["terms"] @ np.float32(weights[: len(TERMS)]) - handicap * rows["handicap"],
    )
    rows["score"] = np.where(rows["terms"] @ _ONE > 0, scores, -np.inf)
    return rows


def _level(strangers, times):
    return np.quantile(strangers["score"], 1 - times * REFERENCE_RATE, method="higher")


def _per_decade(runs):
    strangers = filter(len, (_scored(rows, STRANGER) for rows in runs))
    return np.mean([_level(own, 1) - _level(own, 10) for own in strangers])


def _needed(rows):
    strangers = _scored(rows, STRANGER)
    sites = (strangers[strangers["site"] == site] for site in set(strangers["site"]))
    return max(_level(strangers, 1), *(_level(site, WORST_SITE) for site in sites))


def fit_threshold(runs, crowds=None):
    """Strict enough for every run and every site in it. It grows with `crowds`, the people in each run."""
    runs = [rows for rows in runs if len(_scored(rows, STRANGER))]
    per_decade = _per_decade(runs)
    needed, growth, decades = np.array([_needed(rows) for rows in runs]), 0, np.log10(crowds or 1)
    if crowds:
        growth = max(0, (needed[decades == decades.max()].max() - needed[decades == 0].max()) / decades.max())
    margin = MARGIN_DECADES if any(len(set(rows["site"])) > 1 for rows in runs) else ONE_SITE_DECADES
    highest = (needed - growth * decades).max() + margin * per_decade
    return Threshold(*(round(float(value), 4) for value in (highest, per_decade, growth)))
