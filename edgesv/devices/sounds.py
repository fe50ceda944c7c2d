"""What the door plays: its own tones and digits, or the user's files."""

import math
from pathlib import Path

import numpy as np

from ..audio.folders import AUDIO_SUFFIXES, DIGITS
from ..audio.listening import naming
from ..errors import AudioError, Error
from ..native.binding import Floats

RATE = 16000
BEEP_HZ, BEEP_SECONDS = 2800, 0.2  # far above a voice's strong frequencies, so that it can be told from one
SPOKEN_DIGITS = DIGITS / "spoken/en"
_ECHO_SECONDS = 0.3  # before the beep, for the room to fall quiet
_BETWEEN_DIGITS_SECONDS = 0.15
_LONGEST_SECONDS = 5
_FADE_SECONDS = 0.005
# Each note has its Hz and its seconds.
_TUNES: dict[str, list[tuple[float, float]]] = {
    "speak": [],
    "accepted": [(880, 0.12), (1109, 0.12), (1319, 0.25)],
    "try_again": [(784, 0.15), (659, 0.2)],
    "too_noisy": [(988, 0.07), (740, 0.07)] * 3,
    "refused": [(392, 0.6)],
    "locked_out": [(392, 0.3), (0, 0.12)] * 3,
}


def _tone(hertz: float, seconds: float) -> Floats:
    time = np.arange(round(seconds * RATE)) / RATE
    fade = np.minimum(1, np.minimum(time, time[::-1]) / _FADE_SECONDS)
    return np.asarray(0.7 * fade * np.sin(2 * math.pi * hertz * time), np.float32)


def _read(path: Path) -> Floats:
    import soxr

    from ..audio.audiofile import open_audio

    samples = np.zeros(0, np.float32)
    with naming(path), open_audio(path) as file:
        for block in file.blocks:
            samples = np.append(samples, block.mean(axis=1))
            if len(samples) > _LONGEST_SECONDS * file.rate:
                raise AudioError(f"a sound lasts at most {_LONGEST_SECONDS} s")
        if not (len(samples) and np.isfinite(samples).all()):
            raise AudioError("it holds no sound")
        return np.asarray(soxr.resample(samples, file.rate, RATE), np.float32)


def _files(folder: Path) -> dict[str, Path]:
    try:
        paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise Error(f"cannot read the sounds in {str(folder)!r}: {error.strerror}") from None
    files = {path.stem: path for path in paths if path.suffix.lower() in AUDIO_SUFFIXES}
    digits = files.keys() & set("0123456789")
    if unknown := files.keys() - digits - _TUNES.keys():
        raise Error(f"{str(files[min(unknown)])!r} is named after no digit, and none of {', '.join(_TUNES)}")
    if 0 < len(digits) < 10:
        raise Error(f"{str(folder)!r} has some digits; give all ten, or none")
    return files


class Sounds:
    def __init__(self, folder: str | None, has_digits: bool) -> None:
        files = (_files(SPOKEN_DIGITS) if has_digits else {}) | (_files(Path(folder)) if folder else {})
        self._parts = {cue: [_tone(*note) for note in notes] for cue, notes in _TUNES.items()}
        for name, path in files.items():
            self._parts[name] = [_read(path), _tone(0, _BETWEEN_DIGITS_SECONDS * name.isdecimal())]
        self._has_digits = has_digits

    def compose(self, cue: str, asks: bool, digits: str = "") -> Floats:
        """One that `asks` for speech ends with the beep."""
        parts = [part for name in (cue, *digits) for part in self._parts[name]]
        if asks:
            parts += [_tone(0, _ECHO_SECONDS if parts else 0), _tone(BEEP_HZ, BEEP_SECONDS)]
        return np.concatenate(parts)

    def longest_request(self, digit_count: int) -> float:
        """In seconds."""
        digits = [digit * digit_count for digit in "0123456789"] if self._has_digits else [""]
        cues = "speak", "try_again", "too_noisy"
        return max(len(self.compose(cue, True, some)) for cue in cues for some in digits) / RATE
