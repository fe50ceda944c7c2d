"""Speech at random doors: a room, a microphone, noise, other sounds, and now and then a fault."""

import io
import subprocess
from typing import NamedTuple

import numpy as np
import soundfile
import soxr
from scipy import fft, ndimage, signal

from edgesv.audio.folders import people_in
from edgesv.evaluation.parallel import in_parallel

from . import sounds
from .sounds import RATE, band, curve, filtered, spread

FAULTS = "slow", "fast", "mirrored"
_TEXT = "Open the door, {} {} please. My voice is {}; let me in at {}."
_LANGUAGES = ["en-us", "en-gb", "de", "fr", "es", "it", "pl", "ru", "tr", "hi", "vi", "cmn", "ar", "sw"]
_VARIANTS = [*(f"m{number}" for number in range(1, 8)), *(f"f{number}" for number in range(1, 6)), "croak"]


def read(path):
    samples, rate = soundfile.read(path, dtype="float32")
    samples = soxr.resample(samples, rate, RATE)
    return (samples - samples.mean()) / samples.std()


def at_speed(samples, speed):
    return soxr.resample(samples, RATE * speed, RATE)


def at_tempo(samples, tempo, hop=240, slack=100):
    """Overlapping pieces, each shifted to where it best continues the last, so that the pitch stays."""
    starts = np.arange(0, len(samples) - 3 * hop - 2 * slack, hop * tempo).astype(int)
    out, window, last = np.zeros((len(starts) + 1) * hop, np.float32), np.hanning(2 * hop), 0
    for index, start in enumerate(starts):
        fits = np.correlate(samples[start:][: 2 * hop + 2 * slack], samples[last + hop :][: 2 * hop])
        last = start + fits.argmax()
        out[index * hop :][: 2 * hop] += window * samples[last:][: 2 * hop]
    return out


def room_response(measured_rooms, random):
    """A talker near the microphone: the direct sound, then a measured or a synthetic echo."""
    if random.random() < 0.25:
        echo = at_speed(measured_rooms[random.integers(len(measured_rooms))], random.uniform(0.7, 1.4))
        echo = np.r_[np.zeros(random.integers(20, 60)), echo[np.abs(echo).argmax() + 24 :][:6000]]
    else:
        decay = random.uniform(0.15, 0.7)
        seconds = np.arange(int(0.6 * decay * RATE)) / RATE
        density = np.minimum(1, 0.01 + (seconds / random.uniform(0.02, 0.08)) ** 2)
        echo = random.standard_normal(len(seconds)) * 10 ** (-3 * seconds / decay)
        echo *= (random.random(len(seconds)) < density) / np.sqrt(density)
        echo[: random.integers(10, 80)] = 0
        echo = signal.lfilter([1], [1, -random.uniform(0, 0.6)], echo)
    echo = echo * 10 ** (-random.uniform(-3, 14) / 20) / np.linalg.norm(echo)
    echo[0] = 1
    return echo.astype(np.float32)


def _trimmed(samples):
    levels = np.square(np.diff(samples[: len(samples) // 160 * 160].reshape(-1, 160))).mean(1)
    levels = ndimage.median_filter(levels, 9)
    loud = np.flatnonzero(levels >= levels.max() / 200)
    return samples[max(0, loud[0] - 15) * 160 : (loud[-1] + 15) * 160]


def _robot(random):
    """Formant synthesis, whose flat pitch stands for the most monotonous of talkers."""
    voice = f"{random.choice(_LANGUAGES)}+{random.choice(_VARIANTS)}"
    options = "-v", voice, "-s", str(random.integers(90, 200)), "-p", str(random.integers(15, 85))
    text = _TEXT.format(*random.integers(1000, size=4))
    wav = subprocess.run(["espeak-ng", "--stdout", *options, text], capture_output=True, check=True).stdout
    return [read(io.BytesIO(wav)).astype(np.float16)]


def hoarse(samples, random):
    """Part of the voice becomes breath, with the same formants."""
    transform = signal.ShortTimeFFT(signal.get_window("hann", 256), 128, RATE)
    envelope = np.sqrt(ndimage.uniform_filter1d(np.abs(transform.stft(samples)) ** 2, 7, axis=0).clip(0))
    breath = transform.istft(envelope * transform.stft(random.standard_normal(len(samples))), k1=len(samples))
    return (samples + breath * samples.std() / breath.std() * spread(random, 0.3, 3)).astype(np.float32)


def whitened(sound, samples=1 << 19):
    spectrum = fft.rfft(np.resize(sound, samples))
    power = ndimage.uniform_filter1d(np.abs(spectrum).astype(float) ** 2, 3 * samples >> 10)
    sound = fft.irfft(spectrum / np.sqrt(power + 1e-7 * power.max()))
    return (sound / sound.std()).astype(np.float32)


class Library:
    """All that scenes draw on. Speech is held in 16 bits: 115 MB for each hour."""

    def __init__(self, speech, soundfont, effort=1):
        random, folders = np.random.default_rng(0), people_in(speech / "train")
        names = list(folders)[:: round(1 / min(effort, 1))]
        self.speakers = list(
            in_parallel(lambda name: [_trimmed(read(p)).astype(np.float16) for p in folders[name]], names)
        )
        self.corpora = np.array([name[:2] for name in names] + ["robot"] * (len(names) // 25))
        self.speakers += [_robot(random) for _ in range(len(names) // 25)]
        self.chances = np.sqrt([sum(map(len, clips)) for clips in self.speakers])
        self.chances[self.corpora == "oc"] *= 3  # the only children
        measured, recorded = (
            list(map(read, sorted((speech / kind).iterdir()))) for kind in ("rooms", "noise")
        )
        self.rooms = [room_response(measured, random) for _ in range(1000)]
        self.noises = [
            whitened(at_speed(noise, speed)) for noise in recorded for speed in (0.6, 0.8, 1, 1.3, 1.7)
        ]
        self.noises += [random.standard_normal(1 << 19, np.float32) for _ in range(15)]
        self.babbles = [
            whitened(sum(self.talk(random, 1 << 18) for _ in range(random.integers(4, 12))))
            for _ in range(12)
        ]
        self.tunes = [
            tune.astype(np.float16) for tune in sounds.played(soundfont, int(2500 * effort), random)
        ]

    def someone(self, random, count=None, among=True):
        chances = self.chances * among
        return random.choice(len(chances), count, replace=False, p=chances / chances.sum())

    def talk(self, random, samples, speaker=None):
        """One speaker's clips, end to end."""
        clips = self.speakers[self.someone(random) if speaker is None else speaker]
        first = clips[random.integers(len(clips))]
        parts = [first[random.integers(max(1, len(first) - samples)) :]]
        while sum(map(len, parts)) < samples:
            parts.append(clips[random.integers(len(clips))])
        talk = np.concatenate(parts)[:samples].astype(np.float32)
        return talk / (talk.std() + 1e-6)

    def sound(self, random, tune=0.3):
        if random.random() >= tune:
            return sounds.synthetic(random)
        sound = self.tunes[random.integers(len(self.tunes))].astype(np.float32)
        return at_speed(sound, spread(random, 0.8, 1.25))


class Recording(NamedTuple):
    voice: np.ndarray
    background: np.ndarray  # noise, and whatever never stops
    intruder: np.ndarray
    mix: np.ndarray


def _any(bank, random, samples):
    sound = bank[random.integers(len(bank))]
    return sound[random.integers(len(sound) - samples) :][:samples]


def _gain(decibels):
    return np.float32(10 ** (decibels / 20))


class Scene:
    """A door. What it adds to one recording, it adds to all."""

    def __init__(self, library, random, places, faults):
        """`places` are the chances of where another sound comes, and `faults` those of each fault."""
        self._library, self._random, chance = library, random, random.random
        self.place = random.choice(list(places), p=list(places.values()))
        self.fault = random.choice(list(faults), p=list(faults.values()))
        self._seed = random.integers(1 << 30)  # for what the fault and the filters choose
        self._room = chance() < 0.6
        self._edges = (spread(random, 30, 450), spread(random, 4000, 9000)) if chance() < 0.6 else (10, 1e5)
        self._orders = random.uniform(1, 3), random.uniform(2, 8)
        if self.fault == "filtered":
            self._edges = random.choice([10, spread(random, 300, 1500)]), spread(random, 900, 9000)
            self._orders = random.uniform(1, 8), spread(random, 2, 60)
        self._hiss = random.uniform(-70, -30) if chance() < 0.85 else -200
        self._snr = random.uniform(3, 32) if chance() < 0.55 else None
        self.babble = self._snr is not None and chance() < 0.2
        self._slope, self._knee = random.uniform(-1.3, 0.1), random.uniform(50, 400)
        self._drone = random.uniform(-45, 0) if chance() < 0.12 or self.fault == "drone" else None
        self._clipping = random.uniform(1.7, 5) if chance() < 0.1 else np.inf
        speeds = {"slow": 1 / random.choice([1.378, 1.5, 2, 2, 2.756, 3, 3, 4, 6])}
        speeds |= {"fast": random.choice([1.378, 1.5, 2, 2, 2.756, 3]), "detuned": spread(random, 0.7, 1.45)}
        self.speed = speeds.get(self.fault, 1)
        self._intruders = [
            self._intruder() for _ in range(0 if self.place == "nowhere" else 1 + (chance() < 0.3))
        ]

    def _intruder(self):
        random, throughout = self._random, self.place == "throughout"
        if not throughout and random.random() < 0.07:
            return sounds.pop(random) * _gain(random.uniform(0, 50))
        sound = self._library.sound(random, 0.6 if throughout else 0.25)
        if throughout:
            sound = np.pad(sound, (0, int(RATE * spread(random, 0.02, 0.6)) * (len(sound) < 3 * RATE)))
        else:
            sound = sound[: int(RATE * spread(random, 0.25, 3))].copy()
            sound[-80:] *= np.linspace(1, 0, 80)[-len(sound) :]
        if random.random() < 0.5:
            sound = signal.oaconvolve(sound, self._library.rooms[random.integers(len(self._library.rooms))])
        level = random.uniform(-28, 0) if throughout else random.triangular(-22, 0, 32)
        return sound / (sound.std() + 1e-20) * _gain(level)

    def _microphone(self, hz):
        return band(hz, *self._edges, *self._orders) * curve(np.random.default_rng(self._seed), hz, 2.5)

    def _spoken(self, speech):
        if self._room:
            room = self._library.rooms[self._random.integers(len(self._library.rooms))]
            speech = signal.oaconvolve(speech, room)[: len(speech) + RATE // 4]
        if self.speed != 1:
            speech = self._at_the_wrong_rate(speech)
        speech = filtered(speech, self._microphone)
        return speech / (speech.std() + 1e-20)

    def _at_the_wrong_rate(self, speech):
        same = np.random.default_rng(self._seed)
        if (
            self.fault == "slow" and (1 / self.speed).is_integer() and same.random() < 0.4
        ):  # channels in a row
            gains = np.r_[1, same.choice([0, 1, 1, same.random()], round(1 / self.speed) - 1)]
            return np.outer(speech, gains).ravel()
        if self.fault == "fast" and self.speed == 2 and same.random() < 0.4:  # mono taken for stereo
            return speech[::2]
        # Straight lines leave faint images, where a real recording at a high rate has its treble.
        rough = np.interp(np.arange(0, len(speech), self.speed), np.arange(len(speech)), speech)
        exact = at_speed(speech, self.speed)[: len(rough)]
        return exact + same.choice([0, same.random()]) * (rough[: len(exact)] - exact)

    def _arranged(self, voice, padding):
        """The voice and the intruders on one line of time."""
        random, intruders = self._random, []
        voice = np.pad(voice, padding)
        for sound in self._intruders:
            gap = int(RATE * random.choice([0, spread(random, 0.03, 0.5)], p=[0.2, 0.8]))
            at = {"before": padding[0], "after": len(voice) - padding[1]}.get(self.place)
            if self.place == "between":
                middle = np.square(voice[len(voice) // 4 : len(voice) * 3 // 4])
                at = len(voice) // 4 + int(ndimage.uniform_filter1d(middle, 800).argmin())
            if at is None:
                intruders.append((random.integers(len(voice)), sound))
                continue
            energy = np.square(sound).cumsum()
            room = 2 * gap + int(np.searchsorted(energy, energy[-1] * 0.999))
            voice = np.insert(voice, at, np.zeros(room))
            intruders = [(start + room * (start >= at), own) for start, own in intruders] + [
                (at + gap, sound)
            ]
        others = np.zeros_like(voice)
        for start, sound in intruders:
            if self.place == "throughout":
                start, sound = 0, np.resize(np.roll(sound, start), len(voice))
            others[start:][: len(sound)] += sound[: len(voice) - start]
        return voice * (self.place != "alone"), others

    def _background(self, samples):
        random, library, same = self._random, self._library, np.random.default_rng([self._seed, 1])
        background = random.standard_normal(samples, np.float32) * _gain(self._hiss)
        if self._snr is not None:
            noise = filtered(
                _any(library.babbles if self.babble else library.noises, random, samples),
                lambda hz: (hz + self._knee) ** self._slope * curve(same, hz, 5) * self._microphone(hz),
            )
            background += noise / noise.std() * _gain(-self._snr)
        if self._drone is not None:
            background += sounds.drone(same, samples) * _gain(self._drone)
        return background

    def _damaged(self, mix):
        same = np.random.default_rng([self._seed, 2])
        if self.fault == "mirrored":  # from half the rate, without a proper filter
            low = at_speed(mix, 2)
            held, joined = np.repeat(low, 2), np.interp(np.arange(2 * len(low)) / 2, np.arange(len(low)), low)
            mix = np.resize(joined + same.choice([0, 1, same.random()]) * (held - joined), len(mix))
            return mix + self._random.standard_normal(len(mix)) * _gain(self._hiss - 10)
        if self.fault == "garbled":
            time, peak = np.arange(len(mix)), np.abs(mix).max()
            match same.integers(5):
                case 0:
                    return np.sign(mix) * np.log1p(spread(same, 5, 255) * np.abs(mix) / peak)
                case 1:
                    return mix * (
                        time % (period := same.integers(64, 2000)) > period * same.uniform(0.05, 0.5)
                    )
                case 2:
                    return mix * (same.random() + np.sin(time * spread(same, 0.01, 0.5)))
                case 3:
                    return np.maximum(mix, -same.random())
            return np.round(mix / peak * spread(same, 4, 60))
        return mix.clip(-self._clipping, self._clipping) if self.place == "nowhere" else mix

    def record(self, speech, padding, samples=None):
        """`padding` is the samples of quiet on each side. With `samples`, a part of that length."""
        voice, others = self._arranged(self._spoken(speech), padding)
        if samples:
            start = self._random.integers(1 + max(0, len(voice) - samples))
            voice, others = (np.pad(part, (0, samples))[start:][:samples] for part in (voice, others))
        background = self._background(len(voice))
        return Recording(voice, background, others, self._damaged(voice + background + others))
