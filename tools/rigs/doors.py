"""Doors and telephone lines that no benchmark has, for fitting thresholds. Each takes and gives samples."""

import io

import numpy as np
import soundfile
import soxr
from hearing import sounds
from hearing.scenes import at_speed, read, room_response, whitened
from hearing.sounds import RATE, band, curve, filtered, spread
from scipy import signal

from edgesv.audio.folders import people_in

_NOISE_SAMPLES = 1 << 19


class Surroundings:
    """The rooms and the noises that doors are made from."""

    def __init__(self, speech):
        random = np.random.default_rng(0)
        self.rooms, recorded = (
            list(map(read, sorted((speech / kind).iterdir()))) for kind in ("rooms", "noise")
        )
        talkers = [paths[0] for paths in people_in(speech / "train").values()]

        def chatter():
            return np.resize(
                np.concatenate([read(path) for path in random.choice(talkers, 8)]), _NOISE_SAMPLES
            )

        def clatter():
            gaps = (np.pad(sounds.synthetic(random), (0, random.integers(RATE))) for _ in range(30))
            return np.resize(np.concatenate(list(gaps)), _NOISE_SAMPLES)

        self.noises = [whitened(at_speed(noise, speed)) for noise in recorded for speed in (0.7, 1.2)]
        self.noises += [whitened(sum(chatter() for _ in range(count))) for count in (2, 4, 8)]
        self.noises += [whitened(clatter() + 0.5 * noise) for noise in self.noises[:10:2]]


class Door:
    """One microphone, and a few kinds of noise. The talker's place and the noise's level always change."""

    def __init__(self, surroundings, random):
        self._random, self._rooms = random, surroundings.rooms
        limits, seed = (spread(random, 80, 400), spread(random, 4500, 9000)), random.integers(1 << 30)
        self._microphone = lambda hz: band(hz, *limits) * curve(np.random.default_rng(seed), hz, 4)
        self._quietest = random.uniform(18, 32)

        def coloured(noise):
            slope = random.uniform(-1.1, 0)
            return filtered(
                noise, lambda hz: (hz + 200) ** slope * curve(random, hz, 4) * self._microphone(hz)
            )

        kinds = random.choice(len(surroundings.noises), random.integers(1, 5), replace=False)
        self._noises = [coloured(surroundings.noises[kind]) for kind in kinds]

    def __call__(self, samples):
        random, samples = self._random, np.pad(samples, (RATE // 5, RATE // 4))
        heard = signal.oaconvolve(samples, room_response(self._rooms, random))[: len(samples)]
        heard, noise = filtered(heard, self._microphone), self._noises[random.integers(len(self._noises))]
        noise = noise.take(np.arange(len(heard)) + random.integers(len(noise)), mode="wrap")
        return heard + noise * heard.std() / noise.std() * 10 ** (-random.uniform(9, self._quietest) / 20)


class Line:
    """A telephone line: its band, 8 kHz and G.711. It gives a pair (samples, rate)."""

    def __init__(self, random):
        self._limits = spread(random, 60, 330), random.uniform(3300, 4000), random.uniform(2, 8), 20
        self._law = random.choice(["ALAW", "ULAW"])

    def __call__(self, samples):
        low = soxr.resample(filtered(samples, lambda hz: band(hz, *self._limits)), RATE, RATE // 2)
        soundfile.write(file := io.BytesIO(), low / abs(low).max() / 2, RATE // 2, self._law, format="WAV")
        return soundfile.read(io.BytesIO(file.getvalue()), dtype="float32")
