"""Training crops for the network: each voice at several speeds, in many rooms, under fresh noise.

Speeds, rooms and clipping need the waveform, so they are made once. Noise is mixed into the band
amplitudes of each batch, which costs a tenth as much and never repeats.
"""

import math

import numpy as np
import soundfile
import soxr
import torch
from hearing.examples import energies
from hearing.scenes import at_speed, room_response
from scipy import signal

from edgesv.audio.folders import people_in
from edgesv.evaluation.parallel import in_parallel, with_progress
from edgesv.native.settings import FrontendSettings

SETTINGS = FrontendSettings()
RATE, BANDS = SETTINGS.sample_rate, SETTINGS.bands
SPEEDS = 0.8, 0.865, 0.93, 1, 1.07, 1.15, 1.23  # each makes a new voice of a speaker
COPIES = 6  # of each voice; the first is dry
NOISE_FRAMES = 4000
NOISE_SAMPLES = (NOISE_FRAMES + 2) * SETTINGS.frame_shift


def read(path):
    samples, rate = soundfile.read(path, dtype="float32")
    return soxr.resample(samples, rate, RATE) / samples.std()


def in_a_room(samples, measured_rooms, random):
    return signal.oaconvolve(samples, room_response(measured_rooms, random))[: len(samples)]


def voice_copies(paths, rooms, random):
    """Band amplitudes of the speech frames, for each speed and copy in turn."""
    samples, copies = np.concatenate([read(path) for path in paths]), []
    for speed in SPEEDS:
        for copy in range(COPIES):
            if copy % 2 == 0:  # nobody holds their pitch exactly from one day to the next
                dry = at_speed(samples, speed * random.uniform(0.964, 1.037))
            heard = in_a_room(dry, rooms, random) if copy else dry
            if copy and random.random() < 0.3:  # too much gain
                peak = np.quantile(np.abs(heard[::16]), 1 - 10 ** random.uniform(-2.7, -1))
                heard = heard.clip(-peak, peak)
            speech = energies(heard, speech_only=True)
            speech = speech if len(speech) else energies(heard)
            copies.append(np.sqrt(speech / speech.mean()).astype(np.float16))
    return copies


def clatter(random):
    """Knocks, clinks and wavering calls over a faint hiss."""
    sound, seconds = 0.03 * random.standard_normal(NOISE_SAMPLES), np.arange(RATE) / RATE
    for start in random.integers(NOISE_SAMPLES - RATE, size=random.integers(40, 200)):
        if random.random() < 0.6:
            ring = random.random(4) @ np.sin(2 * np.pi * random.uniform(300, 7000, (4, 1)) * seconds)
            event = ring + random.random() * random.standard_normal(RATE)
            event *= np.exp(-seconds / random.uniform(0.005, 0.08))
        else:
            waver = 1 + random.uniform(0, 0.3) * np.sin(seconds * random.uniform(1, 9))
            phase, harmonics = np.cumsum(np.exp(random.uniform(5, 7)) * waver) / RATE, np.arange(1, 7)
            event = random.random(6) / harmonics @ np.sin(2 * np.pi * harmonics[:, None] * phase)
            event *= 0.3 * np.sin(np.pi * np.minimum(seconds / random.uniform(0.1, 1), 1))
        sound[start : start + RATE] += event * 10 ** random.uniform(-1.2, 0)
    return sound


def babble(speakers, random):
    def talker():
        turns = [read(speakers[index][0]) for index in random.integers(len(speakers), size=6)]
        return np.resize(np.concatenate(turns), NOISE_SAMPLES)

    return sum(talker() for _ in range(random.integers(3, 9)))


def noises(recordings, speakers, rooms, random):
    return [
        *(at_speed(sound, speed) for sound in recordings for speed in (0.6, 0.8, 1, 1.3, 1.7)),
        *(random.standard_normal(NOISE_SAMPLES) for _ in range(10)),
        *(in_a_room(babble(speakers, random), rooms, random) for _ in range(15)),
        *(clatter(random) for _ in range(15)),
    ]


def noise_bank(sounds):
    """Band amplitudes with each band's mean energy at 1, so that a batch can give them any colour."""
    bank = np.stack([np.resize(energies(sound), (NOISE_FRAMES, BANDS)) for sound in sounds])
    return np.sqrt(bank / bank.mean(1, keepdims=True))


def sources(speech):
    """Each speaker's paths, the measured rooms, and noises of every kind."""
    speakers = list(people_in(speech / "train").values())
    rooms, recorded = (
        [read(path) for path in sorted((speech / kind).iterdir())] for kind in ("rooms", "noise")
    )
    return speakers, rooms, noises(recorded, speakers, rooms, np.random.default_rng(0))


def prepare(speech, folder):
    """Writes about 5 GB into `folder`."""
    speakers, rooms, sounds = sources(speech)
    np.save(folder / "noise.npy", noise_bank(sounds))
    voices = in_parallel(
        lambda index: voice_copies(speakers[index], rooms, np.random.default_rng([1, index])),
        range(len(speakers)),
    )
    lengths = []
    with (folder / "frames").open("wb") as file:
        for copies in with_progress(voices, "Rooms", len(speakers)):
            file.writelines(copies)
            lengths += map(len, copies)
    np.save(folder / "lengths.npy", np.reshape(lengths, (-1, COPIES)))


def ripples(place, count):
    """Smooth curves over `place`, which runs from 0 to 1."""
    order = torch.arange(1, count + 1)[:, None]
    return torch.cos(math.pi * order * place) / order**0.7


_BAND_RIPPLES = ripples(torch.linspace(0, 1, BANDS), 8)


def network_input(energy):
    logs = energy.clamp_(min=energy.mean(1, keepdim=True) * SETTINGS.energy_floor).log_()
    return logs.sub_(logs.mean(1, keepdim=True))


def contrasts(size):
    """How much each crop's bands are stretched about their means."""
    ripple = torch.randn(size, 1, len(_BAND_RIPPLES)) @ _BAND_RIPPLES
    return (0.05 * (torch.randn(size, 1, 1) + ripple)).exp()


def envelope_warps(count, spread):
    """Matrices over the bands. Half of them move the formants and leave the pitch."""
    place, turns = (torch.arange(BANDS) + 0.5) / BANDS, math.pi * torch.arange(16)[:, None]
    waves = torch.cos(turns * place)
    to_envelope = waves.T * 2 / BANDS * torch.cos(turns.T / 32)
    shifts = spread * torch.randn(count, 1, 4) @ waves[:4] * (torch.rand(count, 1, 1) < 0.5)
    return torch.eye(BANDS) + to_envelope @ (torch.cos(turns * (place + shifts)) - waves)


class Crops:
    """Batches from a folder that `prepare` filled."""

    def __init__(self, folder, random):
        self._random = random
        self._frames = torch.from_numpy(np.memmap(folder / "frames", np.float16, "c").reshape(-1, BANDS))
        self._lengths = np.load(folder / "lengths.npy")
        self._starts = self._lengths.cumsum().reshape(self._lengths.shape) - self._lengths
        self.voices = len(self._lengths)
        self._chances = np.sqrt(self._lengths[:, 0]) / np.sqrt(self._lengths[:, 0]).sum()
        self._noise = torch.from_numpy(np.load(folder / "noise.npy"))
        self._noise_floor = 0.7 * self._noise.square().quantile(0.3, dim=1)

        place = torch.linspace(0, 1, BANDS)
        edges = [math.log1p(hz / 700) for hz in (SETTINGS.low_hz, SETTINGS.high_hz)]
        turn = 2 * math.pi * 700 * torch.linspace(*edges, BANDS + 2)[1:-1].expm1() / RATE
        self._unemphasis = 1 / (1 + SETTINGS.preemphasis**2 - 2 * SETTINGS.preemphasis * turn.cos())
        # Two sounds add with a random phase, which evens out in the wider bands.
        self._cosines = (0.7 * torch.randn(1 << 16, BANDS) * torch.exp(-0.85 * place)).clamp(-0.97, 0.97)

    def batch(self, size, frames, warp=0.003):
        """The network's input, and which voice each crop is. `warp` is a share of the band axis."""
        voices = self._random.choice(self.voices, size, p=self._chances)
        energy = self._heard(self._amplitudes(voices, frames * 5 // 4), frames)
        contrast = contrasts(size)
        return network_input(energy) @ (envelope_warps(size, warp) * contrast), torch.from_numpy(voices)

    def _amplitudes(self, voices, length):
        """At a tempo of their own; half are spliced from two places, and some have a pause."""
        random, size, time = self._random, len(voices), np.arange(length)

        def each(limit):
            return random.integers(limit, size=(size, 1))

        copies = np.where(random.random(size) < 0.3, 0, random.integers(1, COPIES, size))
        at = (time * random.uniform(0.85, 1.15, (size, 1))).astype(int) + each(1 << 20)
        at += (time > each(2 * length)) * each(1 << 20)
        at = self._starts[voices, copies, None] + at % self._lengths[voices, copies, None]
        amplitudes = self._frames.index_select(0, torch.from_numpy(at.ravel())).view(size, length, BANDS)
        pause = each(length)
        sounding = (time < pause) | (time >= pause + each(length // 2) * (each(10) < 3))
        return amplitudes.float().mul_(torch.from_numpy(sounding)[:, :, None])

    def _heard(self, speech, frames):
        """Adds noise, then prefers the frames that speech detection would keep."""
        random, (size, length, _) = self._random, speech.shape
        kinds = random.integers(len(self._noise), size=size)
        at = (kinds * NOISE_FRAMES + random.integers(NOISE_FRAMES - length, size=size))[:, None]
        noise = self._noise.view(-1, BANDS).index_select(0, torch.from_numpy(at + np.arange(length)).ravel())
        spectrum = speech[:, ::4].square().mean(1) + 1e-9
        tilt = self._unemphasis ** torch.empty(size, 1).uniform_(-1.25, 0.45)  # from white to a rumble
        colour = torch.where(torch.rand(size, 1) < 0.25, spectrum, tilt)
        colour *= 10 ** (torch.randn(size, len(_BAND_RIPPLES)) @ _BAND_RIPPLES / 2)
        snr = torch.where(torch.rand(size) < 0.25, 30 + 30 * torch.rand(size), 7 + 25 * torch.rand(size))
        colour *= ((spectrum @ self._unemphasis) / (colour @ self._unemphasis) / 10 ** (snr / 10))[:, None]
        noise = noise.view_as(speech).mul_(colour.sqrt()[:, None])
        cosines = self._cosines[random.integers(len(self._cosines) - size * length) :][: size * length]
        energy = speech.square().addcmul_(noise, noise.addcmul(speech, cosines.view_as(speech), value=2))
        over_floor = (energy @ (1 / (self._noise_floor[kinds] * colour))[:, :, None])[..., 0] / BANDS
        faint = over_floor < torch.empty(size, 1).uniform_(3, 8)
        kept = faint.byte().argsort(dim=1, stable=True)[:, :frames].sort(1).values
        kept += torch.arange(size)[:, None] * length
        return energy.view(-1, BANDS).index_select(0, kept.ravel()).view(size, frames, BANDS)
