"""What scenes are made of: speech without its pauses, rooms, noises and other sounds."""

from typing import NamedTuple

import numpy as np
import torch
from hearing import sounds
from hearing.scenes import at_speed, read, room_response, whitened
from hearing.sounds import RATE, spread
from scipy import ndimage, signal

from edgesv.audio.folders import people_in
from edgesv.evaluation.parallel import in_parallel, with_progress
from edgesv.native.frontend import Frontend, Stream
from edgesv.native.settings import FrontendSettings

SETTINGS = FrontendSettings()
SHIFT = SETTINGS.frame_shift
_LEAST_FRAMES = 300  # of a speaker
_CLIP = 1 << 18  # samples of each noise


class Corpus(NamedTuple):
    speech: torch.Tensor  # a row of samples for each frame; the first is silent
    spoken: torch.Tensor  # whether speech detection keeps the frame
    pause: torch.Tensor  # whether a pause was cut out before it
    starts: torch.Tensor  # of each speaker's frames, and the end of the last
    rooms: torch.Tensor
    noises: torch.Tensor  # white on average
    sounds: torch.Tensor  # tunes, clatter and drones


def _speaker(frontend, paths):
    samples = np.concatenate([np.pad(read(path), (0, 800)) for path in paths])
    stream = Stream(frontend)
    stream.feed(samples)
    spoken = np.zeros(len(samples) // SHIFT, bool)
    for segment in stream.finish():
        spoken[np.frombuffer(segment.times, np.int32) + 1] = True  # the middle of its window
    if spoken.sum() < _LEAST_FRAMES:
        return None
    spoken[[0, -1]] = False
    near = ndimage.maximum_filter1d(spoken, 7)
    fade = ndimage.uniform_filter1d(np.repeat(near, SHIFT).astype(np.float32), 2 * SHIFT, mode="constant")
    kept = np.flatnonzero(ndimage.maximum_filter1d(near, 3))
    rows = (samples[: len(fade)] * fade).reshape(-1, SHIFT)[kept]
    return (rows / rows.std()).astype(np.float16), spoken[kept], np.diff(kept, prepend=-2) > 1


def _sprinkled(make, random):
    """Sounds at random times, from a few to a din."""
    clip = np.zeros(_CLIP, np.float32)
    kinds = [make() for _ in range(random.integers(2, 12))]
    for start in random.integers(_CLIP, size=int(spread(random, 8, 90))):
        sound = at_speed(kinds[random.integers(len(kinds))], spread(random, 0.8, 1.25))[: _CLIP - start]
        clip[start:][: len(sound)] += sound * 10 ** random.uniform(-0.8, 0)
    return clip


def _wavering(noise, random):
    """As wind, traffic and machines do."""
    knots = int(_CLIP / RATE * spread(random, 0.5, 25))
    gains = random.normal(0, random.uniform(0.1, 0.6), knots)
    return noise * np.exp(np.interp(np.linspace(0, knots - 1, _CLIP), np.arange(knots), gains))


def _stacked(clips):
    return torch.from_numpy(np.array([clip / clip.std() for clip in clips], np.float16))


def gather(speech, soundfont, effort=1):
    random, frontend = np.random.default_rng(0), Frontend(SETTINGS)
    folders = list(people_in(speech / "train").values())[:: round(1 / min(effort, 1))]
    found = in_parallel(lambda paths: _speaker(frontend, paths), folders)
    speakers = list(filter(None, with_progress(found, "Speakers", len(folders))))
    silence = np.zeros((1, SHIFT), np.float16), np.zeros(1, bool), np.zeros(1, bool)
    rows, spoken, pause = (np.concatenate(part) for part in zip(silence, *speakers, strict=True))
    starts = np.cumsum([1, *(len(own[0]) for own in speakers)])
    measured, recorded = (list(map(read, sorted((speech / kind).iterdir()))) for kind in ("rooms", "noise"))
    rooms = np.array([np.pad(room_response(measured, random), (0, 8000))[:7000] for _ in range(2000)])

    def echoing(sound):
        return signal.oaconvolve(sound, rooms[random.integers(len(rooms))])[:_CLIP]

    def babble():
        at = random.integers(rows.size - _CLIP, size=random.integers(3, 14))
        return echoing(sum(rows.ravel()[start:][:_CLIP].astype(np.float32) for start in at))

    def many(count, make):
        return [make() for _ in range(max(2, int(count * effort)))]

    def steady():
        noise = at_speed(recorded[random.integers(len(recorded))], spread(random, 0.5, 1.8))
        return whitened(np.roll(noise, random.integers(len(noise))), _CLIP)

    def hiss():
        return random.standard_normal(_CLIP)

    tunes = sounds.played(soundfont, max(4, int(400 * effort)), random)
    noises = [
        *many(90, steady),
        *many(25, hiss),
        *many(45, lambda: _wavering(steady() if random.random() < 0.5 else hiss(), random)),
        *many(50, lambda: whitened(babble(), _CLIP)),
    ]
    others = [
        *many(220, lambda: echoing(_sprinkled(lambda: sounds.synthetic(random), random))),
        *many(
            130,
            lambda: np.resize(
                np.concatenate([tunes[i][: 4 * RATE] for i in random.integers(len(tunes), size=4)]), _CLIP
            ),
        ),
        *many(70, lambda: sounds.drone(random, _CLIP)),
    ]
    arrays = map(torch.from_numpy, (rows, spoken, pause, starts, rooms))
    return Corpus(*arrays, _stacked(noises), _stacked(others))
