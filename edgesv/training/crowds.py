"""Speakers from folders, as crowds of people who enrol and then try, here and at simulated doors."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soxr

from ..audio.audiofile import open_audio
from ..audio.folders import people_in, speakers_in
from ..audio.listening import naming
from ..native.binding import Floats
from .simulation import RATE

CROWD = 30
LEAST_SECONDS = 12
_MOST_CROWDS = 15
_TAKES, _PIECES = 3, 5
_PIECE = int(3.6 * RATE)
_SITE_ATTEMPTS, _SITE_SAMPLES = 4, 10 * RATE


class Speaker(NamedTuple):
    recordings: Sequence[Path]
    attempts: Sequence[Path] | None = None  # a site's. Without them, the recordings are cut into both kinds

    def audio(self) -> tuple[list[Floats], list[Floats]]:
        """Takes and attempts."""
        if self.attempts is not None:
            takes, attempts = self.recordings[:_TAKES], self.attempts[:_SITE_ATTEMPTS]
            return [_read([one], _SITE_SAMPLES) for one in takes], [
                _read([one], _SITE_SAMPLES) for one in attempts
            ]
        if (count := len(self.recordings)) < _PIECES:
            pieces = np.array_split(_read(self.recordings, _PIECES * _PIECE), _PIECES)
        else:  # far apart, so that they come from different sittings if any do
            runs = np.array_split(np.arange(count), _PIECES)
            pieces = [_read(self.recordings[int(run[0]) : int(run[-1]) + 1], _PIECE) for run in runs]
        return pieces[:_TAKES], pieces[_TAKES:]


def _read(paths: Sequence[Path], most: int) -> Floats:
    """The start of the recordings, one after the other."""
    parts = [np.zeros(0, np.float32)]
    for path in paths:
        if (wanted := most - sum(map(len, parts))) <= 0:
            break
        with naming(path), open_audio(path) as file:
            blocks = [np.zeros((0, file.channels), np.float32)]
            for block in file.blocks:
                blocks.append(block)
                if sum(map(len, blocks)) * RATE >= wanted * file.rate:
                    break
        channels = np.concatenate(blocks).T
        parts.append(soxr.resample(max(channels, key=lambda own: float(own @ own)), file.rate, RATE)[:wanted])
    return np.concatenate(parts)


def _is_long_enough(paths: Sequence[Path]) -> bool:
    seconds = 0.0
    for path in paths:
        with naming(path), open_audio(path) as file:
            seconds += (file.frames or sum(map(len, file.blocks))) / file.rate
        if seconds >= LEAST_SECONDS:
            return True
    return False


def _speakers(folder: Path) -> list[Speaker]:
    if not (os.path.isdir(folder / "enroll") and os.path.isdir(folder / "test")):
        return [Speaker(paths) for paths in speakers_in(folder) if _is_long_enough(paths)]
    attempts = people_in(folder / "test")
    return [Speaker(takes, attempts.get(name, [])) for name, takes in people_in(folder / "enroll").items()]


def _in_crowds(speakers: list[Speaker]) -> Iterator[list[Speaker]]:
    """Neighbours stay together: they tend to share a corpus, and so to be as alike as at one door."""
    if speakers:
        runs = np.array_split(np.arange(len(speakers)), max(1, round(len(speakers) / CROWD)))
        chosen = np.unique(np.linspace(0, len(runs) - 1, _MOST_CROWDS).round().astype(int))
        yield from ([speakers[index] for index in runs[run]] for run in chosen)


def crowds_in(folders: Sequence[Path]) -> list[list[Speaker]]:
    """A large corpus is sampled. A site's people are never mixed with others."""
    found = [_speakers(folder) for folder in folders]
    sites = [own for own in found if own and own[0].attempts is not None]
    corpus = [speaker for own in found for speaker in own if speaker.attempts is None]
    return [crowd for speakers in (corpus, *sites) for crowd in _in_crowds(speakers)]
