"""Sets a door's threshold from recordings made at it."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from ..audio.listening import Speech
from ..errors import Error
from ..model.setup import Setup
from ..native.binding import Doubles
from ..native.settings import REFERENCE_RATE
from .evaluation import Site
from .metrics import CONFIDENCE, Trials, bounds, pooled
from .trials import Tried, enrolled_roster, groups_of, percent_passing, try_attempts

MIN_PEOPLE = 10
_LOOSEST = 3  # the model's own threshold for this many times the rate is as low as a site may go
_GROUP = 15
_RUINOUS_FRR = 25  # percent


@dataclass(frozen=True)
class Calibration:
    """Rates are in percent, and `verify`'s on the site's own recordings."""

    threshold_shift: float
    threshold: float
    previous_threshold: float
    far: float
    frr: float
    previous_far: float
    previous_frr: float
    far_bounds: tuple[float, float]
    frr_bounds: tuple[float, float]
    people: int
    impostor_trials: int
    replay_trials: int
    replays_accepted: float | None


def allowed_accepts(trials: int, rate: float) -> int:
    """The most false accepts that still show the rate to hold, or -1 if even none would not."""
    expected, accepts, chance = trials * rate, 0, 0.0
    while True:
        chance += (
            math.exp(accepts * math.log(expected) - expected - math.lgamma(accepts + 1)) if trials else 1
        )
        if chance > 1 - CONFIDENCE:
            return accepts - 1
        accepts += 1


def _lowest_safe(impostor: Doubles, rate: float) -> float:
    ranked = np.sort(impostor)[::-1]
    return float(np.nextafter(np.float32(ranked[allowed_accepts(len(ranked), rate)]), np.float32(np.inf)))


def _refuse_a_misfiled_recording(alone: Trials, claims: Iterable[tuple[str, Path]], rate: float) -> None:
    """One person's recording in another's folder would set a threshold that nobody reaches."""
    tenth, hundredth = np.quantile(alone.impostor, [0.9, 0.99])
    plausible = hundredth + (hundredth - tenth) * math.log10(0.1 / rate)  # a decade past the rate
    threshold = _lowest_safe(alone.impostor, rate)
    if threshold > plausible and len(alone.genuine) and alone.errors_at(threshold)[1] > _RUINOUS_FRR:
        name, path = next(islice(claims, int(alone.impostor.argmax()), None))
        raise Error(
            f"{os.fspath(path)!r} sounds far more like {name!r} than other strangers do. Move it if it is "
            "misfiled; if two people do sound so alike, no threshold tells them apart. "
            "The threshold is unchanged"
        )


def _try_groups(
    setup: Setup, people: Mapping[str, Sequence[Speech]], attempts: Sequence[tuple[str, Speech]], size: int
) -> list[Tried]:
    """Each group gets a store of its own. Its verdicts are lowered by what its size adds to the threshold."""
    tried = []
    for group in groups_of(people, size):
        with enrolled_roster(setup, group) as roster:
            scores, verdicts, replays = try_attempts(roster, attempts)
            rise = roster.threshold(REFERENCE_RATE) - setup.threshold(REFERENCE_RATE, 1)
        tried.append(Tried(scores, Trials(verdicts.genuine - rise, verdicts.impostor - rise), replays - rise))
    return tried


def _scored(trials: Trials) -> Trials:
    return Trials(*(scores[np.isfinite(scores)] for scores in trials))


def calibrate(folder: Path, setup: Setup, rate: float) -> Calibration:
    """People enrol alone and in groups, since the threshold must outlast changes to the store."""
    site, unshifted = Site(folder, setup), setup._replace(threshold_shift=0)
    people, attempts = dict(site.enrollments()), list(site.attempts())
    heard = [(name, speech) for name, speech in attempts if not speech.retry_reason]
    speakers = len({name for name, _ in heard})
    pairs = sum(len(people) - (name in people) for name, _ in heard)
    if min(len(people), speakers) < MIN_PEOPLE or allowed_accepts(pairs, rate) < 0:
        needed = math.ceil(-math.log(1 - CONFIDENCE) / rate)
        raise Error(
            f"too few recordings to support a false accept rate of {rate:g}: that takes {MIN_PEOPLE} people "
            f"and {needed:,} impostor trials (each test recording against each other person), and the "
            f"site has {min(len(people), speakers)} and {pairs:,}. The threshold is unchanged"
        )
    groups = {size: _try_groups(unshifted, people, attempts, size) for size in (1, _GROUP)}
    # The threshold owes nothing to the phrase check, since a stranger may know the phrase.
    runs = {size: _scored(pooled([one.scores for one in own])) for size, own in groups.items()}
    clips = [clip for clip, (_, speech) in zip(site.clips, attempts, strict=True) if not speech.retry_reason]
    claims = ((name, path) for name in people for speaker, path in clips if speaker != name)
    _refuse_a_misfiled_recording(runs[1], claims, rate)
    shift = max(
        unshifted.threshold(min(_LOOSEST * rate, 0.5), 1) - unshifted.threshold(rate, 1),
        *(
            _lowest_safe(trials.impostor, rate) - unshifted.threshold(rate, size)
            for size, trials in runs.items()
        ),
    )
    trials = pooled([one.verdicts for one in groups[_GROUP]])
    new, old = unshifted.threshold(rate, 1) + shift, setup.threshold(rate, 1)
    far, frr = trials.errors_at(new)
    intervals = bounds(far, len(trials.impostor)), bounds(frr, len(trials.genuine))
    replays = np.concatenate([one.replays for one in groups[_GROUP]])
    rates = far, frr, *trials.errors_at(old), *intervals
    return Calibration(
        shift, new, old, *rates, len(people), pairs, len(replays), percent_passing(replays, new)
    )
