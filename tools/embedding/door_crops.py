"""Training crops that take the whole way as sound: a room, noise, a door's microphone and speech detection.

They cost ten times as much as those of augment.py, so only the last stage of training uses them.
"""

import math

import numpy as np
import torch
from embedding.augment import (
    BANDS,
    RATE,
    SETTINGS,
    SPEEDS,
    at_speed,
    contrasts,
    network_input,
    read,
    ripples,
    room_response,
    sources,
)
from scipy import ndimage
from torch.nn import functional

from edgesv.evaluation.parallel import in_parallel

FRAMES = 144
_SHIFT, _FFT = SETTINGS.frame_shift, 512
_SPOKEN, _PAUSE = 230, 26  # frames. Speech detection finds its floor in the pause
_SAMPLES = (_SPOKEN + _PAUSE) * _SHIFT
_NOISE_SAMPLES, _ROOMS, _MICROPHONES = 1 << 19, 2048, 1024
_ENVELOPE = 36  # cepstra, which stop short of a child's pitch
_PITCH, _FORMANTS = 0.05, 0.005  # how far one voice strays in each, as a share


def _mel(hz):
    return torch.log1p(torch.as_tensor(hz) / 700)


def _between(size, low, high):
    return torch.empty(size, 1).uniform_(low, high)


def _sometimes(chance, then, otherwise):
    return torch.where(torch.rand(len(then), 1) < chance, then, otherwise)


def _power(spectrum):
    return spectrum.real.square() + spectrum.imag.square()


def _without_pauses(samples):
    samples = samples[: len(samples) // _SHIFT * _SHIFT]
    emphasised = samples - 0.9 * np.r_[samples[0], samples[:-1]]
    levels = ndimage.uniform_filter1d(np.square(emphasised).reshape(-1, _SHIFT).mean(1), 3)
    quiet, loud = np.quantile(levels, [0.05, 0.95])
    kept = ndimage.maximum_filter1d(levels > np.clip(4 * quiet, loud / 1000, 0.03 * loud), 11)
    fade = ndimage.uniform_filter1d(np.repeat(np.r_[0, kept[1:-1], 0], _SHIFT).astype(np.float32), _SHIFT)
    samples = (samples * fade)[fade > 1e-3]
    return samples / samples.std()


def _voices(paths):
    """For each speed, a row of samples for each frame."""
    samples = np.concatenate([_without_pauses(read(path)) for path in paths])
    voices = (torch.from_numpy(at_speed(samples, speed)).half() for speed in SPEEDS)
    return [voice.unfold(0, _SHIFT, _SHIFT) for voice in voices]


def _whitened(sound):
    spectrum = np.fft.rfft(np.resize(sound, _NOISE_SAMPLES))
    power = ndimage.uniform_filter1d(np.abs(spectrum) ** 2, 1536)
    sound = np.fft.irfft(spectrum / np.sqrt(power + 1e-7 * power.max()))
    return torch.from_numpy(sound / sound.std()).float()


class DoorCrops:
    """It holds about 3 GB. Voices are numbered as in augment.py."""

    def __init__(self, speech, random):
        speakers, rooms, noises = sources(speech)
        self._voices = [voice for own in in_parallel(_voices, speakers) for voice in own]
        self.voices = len(self._voices)
        lengths = torch.tensor([len(voice) for voice in self._voices]).view(-1, len(SPEEDS))
        self._chances = lengths.sum(1).sqrt().repeat_interleave(len(SPEEDS))
        responses = (torch.from_numpy(room_response(rooms, random)) for _ in range(_ROOMS))
        self._rooms = torch.stack([torch.fft.rfft(response, _SAMPLES) for response in responses])
        self._noise = torch.cat([_whitened(sound) for sound in noises]).unfold(0, _SAMPLES, 1)
        self._hiss = torch.randn(_NOISE_SAMPLES).unfold(0, _SAMPLES, 1)

        hz = self._hz = torch.fft.rfftfreq(_SAMPLES, 1 / RATE) + 1
        self._ripples = ripples(_mel(hz) / _mel(RATE / 2), 12)
        bass = 1 + (_between(_MICROPHONES, 60, 400) / hz) ** 4
        treble = 1 + (hz / _between(_MICROPHONES, 4000, 8000)) ** _between(_MICROPHONES, 4, 16)
        self._microphones = _sometimes(0.6, (bass * treble).rsqrt(), 1) * self._colours(_MICROPHONES, 2.5)

        self._bins = torch.linspace(0, 1, _FFT // 2 + 1)
        self._turns = math.pi * torch.arange(_ENVELOPE)[:, None]
        self._waves = torch.cos(self._turns * self._bins)
        self._to_envelope = self._waves.T * 4 / _FFT * torch.cos(self._turns.T / 2 / _ENVELOPE).sqrt()
        self._to_envelope[[0, -1]] /= 2
        self._bends = torch.cos(self._turns[:4] * _mel(self._bins * RATE / 2) / _mel(RATE / 2))

    def batch(self, size):
        """The network's input, and which voice each crop is."""
        voices = torch.multinomial(self._chances, size, replacement=True)
        sound = self._at_a_door(torch.stack([self._spoken(self._voices[voice]) for voice in voices]))
        sound = sound[:, 1:] - SETTINGS.preemphasis * sound[:, :-1]
        window = torch.hamming_window(SETTINGS.frame_length, periodic=False)
        spectra = _power(torch.fft.rfft(sound.unfold(1, len(window), _SHIFT) * window, _FFT))
        return network_input(self._on_another_day(spectra)) * contrasts(size), voices

    def _colours(self, size, decibels):
        return (torch.randn(size, len(self._ripples)) @ self._ripples * decibels / 8.686).exp()

    @staticmethod
    def _spoken(voice):
        """Half are spliced from two places."""
        start, cut, jump = torch.randint(1 << 20, (3,))
        time = torch.arange(_SPOKEN)
        at = (start + time + jump * (time > cut % (2 * _SPOKEN))) % len(voice)
        frames, ends = voice.index_select(0, at).float(), at.diff(append=at[-1:]) != 1
        frames[ends] *= torch.linspace(1, 0, _SHIFT)
        frames[ends.roll(1)] *= torch.linspace(0, 1, _SHIFT)
        return frames.flatten()

    def _at_a_door(self, dry):
        size = len(dry)

        def any_of(bank):
            return torch.stack([bank[index] for index in torch.randint(len(bank), (size,))])

        speech = torch.fft.rfft(dry, _SAMPLES) * _sometimes(0.7, any_of(self._rooms), 1)
        power, microphone = _power(speech), any_of(self._microphones)
        like_speech = functional.interpolate(
            functional.avg_pool1d(power[:, None], 320).sqrt(), len(self._hz), mode="linear"
        )
        tilt = ((self._hz + _between(size, 50, 400)).log() * _between(size, -1.2, 0.1)).exp()
        noise = torch.fft.rfft(any_of(self._noise))
        noise *= _sometimes(0.2, like_speech[:, 0], tilt) * self._colours(size, 5)
        audible = microphone.square() * (self._hz > 50)
        snr = _sometimes(0.25, _between(size, 30, 60), _between(size, 7, 32))
        ratio = (power * audible).sum(1, keepdim=True) / (_power(noise) * audible).sum(1, keepdim=True)
        sound = torch.fft.irfft((speech + noise * ratio.sqrt() / 10 ** (snr / 20)) * microphone)
        sound /= sound.norm(dim=1, keepdim=True) / _SAMPLES**0.5
        peak = _sometimes(0.15, _between(size, 1.7, 5), math.inf)
        return sound.clamp_(-peak, peak).addcmul_(any_of(self._hiss), 10 ** _between(size, -4, -2))

    def _on_another_day(self, spectra):
        """The band energies of speech. A voice keeps its formants far better than its pitch."""
        size = len(spectra)
        both, pitch = _between(size, -0.017, 0.017), _PITCH * torch.randn(size, 1)
        low, high = _mel(SETTINGS.low_hz), _mel(SETTINGS.high_hz)
        place = (_mel(self._bins * RATE / 2 * (both + pitch).exp()) - low) / (high - low) * (BANDS + 1)
        filters = (1 - (place[..., None] - torch.arange(1, BANDS + 1)).abs()).clamp(min=0)
        spectra = spectra[torch.arange(size)[:, None], _speech_frames(spectra @ filters + 1e-12)]
        # The filters move the whole spectrum, so its envelope is first moved the other way.
        back = pitch - _FORMANTS * torch.randn(size, len(self._bends)) @ self._bends
        change = torch.cos(self._turns * (self._bins * back.exp())[:, None]) - self._waves
        envelopes = (spectra + 1e-9).log() @ self._to_envelope
        return spectra * ((envelopes - envelopes.mean(1, keepdim=True)) @ change).exp() @ filters + 1e-12


def _speech_frames(energy):
    """FRAMES of those that stand out, at a tempo of their own. Too few are taken again."""
    size, smooth = len(energy), functional.avg_pool1d(energy.mT, 5, 1)
    floor = torch.maximum(smooth.amin(2), smooth.amax(2) * 10 ** (-SETTINGS.speech_range_db / 10))
    faint = (energy @ (1 / floor)[..., None])[..., 0] / BANDS < 10 ** _between(size, 0.7, 1.1)
    within_a_run = -functional.max_pool1d(faint.float(), 5, 1, 2)
    speech = functional.max_pool1d(within_a_run, 5, 1, 2) == 0
    speech |= speech.sum(1, keepdim=True) < 50
    count = speech.sum(1, keepdim=True)
    at = torch.arange(FRAMES) * _between(size, 0.85, 1.15) + torch.rand(size, 1) * (count - FRAMES).relu()
    return (~speech).byte().argsort(dim=1, stable=True).gather(1, at.long() % count)
