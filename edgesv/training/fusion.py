"""Fits a user's speaker model into the bundled system: how much each counts, and where the threshold lies."""

import os
from collections.abc import Iterator, Sequence
from copy import replace
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..audio.listening import Speech, listen
from ..audio.onnx import SpeakerModel
from ..errors import Error, ModelError
from ..evaluation.metrics import Trials
from ..evaluation.parallel import in_parallel, with_progress
from ..evaluation.trials import enrolled_roster, groups_of, would_enrol
from ..model.model import MODEL, Model
from ..model.outside import Outside, digest
from ..model.setup import Setup
from ..model.systems import DEFAULT_SYSTEM
from ..native.binding import Doubles, Floats, lib
from ..native.frontend import Frontend
from ..native.records import outside_cosines
from ..native.settings import REFERENCE_RATE, Blend, Threshold
from ..scoring.blended import outside_direction
from .crowds import CROWD, LEAST_SECONDS, Speaker, crowds_in
from .regression import logistic_weights, tail_weights
from .simulation import RATE, SimulatedDoor

_DOORS = 2
_GROUPS = 15, 3, 1
_MOST_BYTES = MODEL.max_bytes - (1 << 22)
_USELESS_EER = 40  # percent
_LEAST_STRANGERS, _LEAST_GENUINE = 3000, 100  # trials
# Of the bundled score's fitted weight. A corpus flatters it, as its network has heard some public ones and
# leans on a sitting's microphone. On a phrase it has two more kinds of evidence than a corpus can show.
_FLATTERED, _WITH_A_PHRASE = 0.5, 3
_SAME_WORDS_DECADES = 1.2  # that they would add to strangers' scores, if the cosine alone decided
_DOUBT_DECADES = 10  # over the number of speakers


class _Heard(NamedTuple):
    people: dict[str, list[Speech]]
    attempts: list[tuple[str, Speech]]


class _Trial(NamedTuple):
    genuine: bool
    bundled: float
    heard: Floats
    known: Floats
    pooled: Floats


@dataclass(frozen=True)
class Gain:
    """Percentages on the trials that were fitted: of the bundled system, the speaker model, and both."""

    eer: tuple[float, ...]
    frr_at_reference_rate: tuple[float, ...]


@dataclass(frozen=True)
class Summary:
    speakers: int
    trials: int
    gains: dict[str, Gain]  # for each mode that the recordings could show


def fuse(folders: Sequence[Path], path: Path, bundled: Model, seed: int = 0) -> tuple[Model, Summary]:
    onnx = _read(path)
    frontend = bundled.network_frontend.embedding(SpeakerModel(onnx, threads=1).embedded)
    crowds = crowds_in(folders)
    if (speakers := sum(map(len, crowds))) < CROWD:
        raise Error(
            f"too few speakers: fusion needs {CROWD}, each in their own folder with {LEAST_SECONDS} s of "
            f"recordings, and these have {speakers}. A few hundred give a surer threshold"
        )

    def try_crowd(number: int) -> dict[str, list[_Trial]]:
        found: dict[str, list[_Trial]] = {"free": [], "phrase": []}
        for place, heard in enumerate(
            _places(crowds[number], frontend, np.random.default_rng([seed, number]))
        ):
            if not place:
                modes = ["free", *["phrase"] * _say_phrases(crowds[number], heard, bundled)]
            for mode in modes:
                found[mode] += _trials(Setup(bundled, mode, DEFAULT_SYSTEM), heard)
        return found

    tried = list(with_progress(in_parallel(try_crowd, range(len(crowds))), "Crowds", len(crowds)))
    free, phrase = ([trial for own in tried for trial in own[mode]] for mode in ("free", "phrase"))
    if not _are_enough(free):
        raise Error("too few of the recordings hold usable wide-band speech to fit a threshold")
    centre = np.mean([trial.heard for trial in free if trial.genuine], 0, np.float64).astype(np.float32)
    lines, scores = bundled.thresholds[DEFAULT_SYSTEM], _Scores(free, centre)
    if (eer := scores.trials(scores.cosine).eer()) > _USELESS_EER:
        raise ModelError(f"the speaker model tells no voices apart: its equal error rate is {eer:.0f}%")
    blends = {
        "free": scores.blend(_FLATTERED, lines["free"], _DOUBT_DECADES / speakers),
        "phrase": scores.blend(
            _WITH_A_PHRASE, lines["phrase"], _DOUBT_DECADES / speakers, _SAME_WORDS_DECADES
        ),
    }
    gains = {"free": scores.gain(blends["free"])}
    if _are_enough(phrase):
        at_sites = sum(len(crowd) for crowd, own in zip(crowds, tried, strict=True) if own["phrase"])
        scores = _Scores(phrase, centre)
        blends["phrase"] = scores.blend(1, lines["phrase"], _DOUBT_DECADES / at_sites)
        gains["phrase"] = scores.gain(blends["phrase"])
    outside = Outside(digest(onnx), centre, blends, lambda: onnx)
    return replace(bundled, outside=outside), Summary(speakers, len(free) + len(phrase), gains)


def _read(path: Path) -> bytes:
    try:
        if path.stat().st_size > _MOST_BYTES or not path.is_file():
            raise ModelError(f"{os.fspath(path)!r} is not a file of at most {_MOST_BYTES >> 20} MiB")
        return path.read_bytes()
    except OSError as error:
        raise ModelError(f"cannot read the speaker model {os.fspath(path)!r}: {error.strerror}") from None


def _places(crowd: list[Speaker], frontend: Frontend, random: np.random.Generator) -> Iterator[_Heard]:
    """As they were recorded, and then at each door."""
    voices = [speaker.audio() for speaker in crowd]

    def usable(clips: list[Floats], door: SimulatedDoor | None) -> list[Speech]:
        recorded = (door.record(clip.astype(float)) if door else clip for clip in clips if clip.any())
        heard = (listen(frontend, (clip, RATE)) for clip in recorded)
        return [speech for speech in heard if not (speech.retry_reason or speech.narrow)]

    for door in [None, *(SimulatedDoor(random) for _ in range(_DOORS))]:
        found = _Heard({}, [])
        for number, (takes, attempts) in enumerate(voices):
            if len(own := usable(takes, door)) > 1:
                found.people[str(number)] = own
            found.attempts.extend((str(number), speech) for speech in usable(attempts, door))
        yield found


def _say_phrases(crowd: list[Speaker], heard: _Heard, bundled: Model) -> bool:
    """Whether it is a site whose people mostly would enrol with a pass-phrase."""
    enrols = partial(would_enrol, Setup(bundled, "phrase", DEFAULT_SYSTEM))
    return crowd[0].attempts is not None and 2 * sum(map(enrols, heard.people.values())) > len(crowd)


def _trials(setup: Setup, heard: _Heard) -> Iterator[_Trial]:
    """The enrolled claim their own names, and the rest of the crowd claims them all."""
    attempts = [(speaker, speech, outside_direction(speech)) for speaker, speech in heard.attempts]
    one_each = list({attempt[0]: attempt for attempt in attempts}.values())
    for size in _GROUPS if heard.people else ():
        for group in groups_of(heard.people, min(size, max(1, len(heard.people) // 2))):
            means = {name: np.mean([*map(outside_direction, own)], 0) for name, own in group.items()}
            pooled = np.array([*means.values()])
            strangers = [one for one in (attempts if size == _GROUPS[0] else one_each) if one[0] not in group]
            with enrolled_roster(setup, group) as roster:
                for speaker, speech, direction in [one for one in attempts if one[0] in group] + strangers:
                    names = [speaker] if speaker in group else list(group)
                    for name, score in zip(names, roster.compare(names, speech)["score"], strict=True):
                        yield _Trial(name == speaker, score, direction, means[name], pooled)


def _are_enough(trials: list[_Trial]) -> bool:
    genuine = sum(trial.genuine for trial in trials)
    return genuine >= _LEAST_GENUINE and len(trials) - genuine >= _LEAST_STRANGERS


class _Scores:
    def __init__(self, trials: list[_Trial], centre: Floats) -> None:
        self._genuine = np.array([trial.genuine for trial in trials])
        self.bundled = np.array([trial.bundled for trial in trials], float)
        self.cosine = np.array([outside_cosines(centre, t.pooled, t.heard, [t.known])[0] for t in trials])
        self._alone = np.array([lib.esv_blend_aloneness(len(trial.pooled)) for trial in trials])
        self._terms = np.c_[self.bundled, self.cosine, self._alone, np.ones(len(trials))]  # as in a Blend

    def trials(self, scores: Doubles) -> Trials:
        return Trials(scores[self._genuine], scores[~self._genuine])

    def blend(self, trust: float, line: Threshold, doubt: float, same_words: float = 0) -> Blend:
        """On the scale of the bundled threshold. The margins are in decades of the false accept rate."""
        spreads = np.r_[self._terms[~self._genuine, :2].std(0).clip(1e-9), 1, 1]
        own, other = (self._terms[kind] / spreads for kind in (self._genuine, ~self._genuine))
        shares = [np.full(len(terms), 1 / len(terms)) for terms in (own, other)]
        evidence = logistic_weights(own, shares[0], other, shares[1])[:2].clip(1e-6) * [trust, 1]
        weights = np.r_[evidence, -tail_weights(other[:, :2] @ evidence, shares[1], other[:, 2:], 1)]
        common, rare = np.quantile(other @ weights, [1 - 10 * REFERENCE_RATE, 1 - REFERENCE_RATE])
        weights[-1] -= rare
        weights *= line.per_rate_decade / (rare - common)
        weights[-1] += line.level - line.per_rate_decade * (doubt + same_words * evidence[1] / evidence.sum())
        return Blend(*(weights / spreads).tolist())

    def gain(self, blend: Blend) -> Gain:
        systems = [self.trials(scores) for scores in (self.bundled, self.cosine, self._terms @ blend)]
        return Gain(tuple(one.eer() for one in systems), tuple(one.frr_at(REFERENCE_RATE) for one in systems))
