"""Batches of speech as doors hear it. Each door hears two people, so that a network can learn what is the
door's and not theirs."""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy import fft

from edgesv.native.frontend import Frontend

from .corpus import SETTINGS, SHIFT

BANDS, RATE = SETTINGS.bands, SETTINGS.sample_rate
NARROW_BANDS = 46  # as in csrc/internal.h
SPEEDS = 0.85, 0.92, 1, 1.085, 1.18  # each makes a new voice of a speaker
DOORS = 16  # in a batch
_PITCH = 0.04  # how far a voice strays, as a share
_BANK = 1500  # of microphones and of colours


class Batch(NamedTuple):
    """The first half are at the doors in order, and so are the second."""

    heard: torch.Tensor  # band energies
    spoken: torch.Tensor  # the frames of the nearest talker
    voices: torch.Tensor
    strays: torch.Tensor  # the logarithm of how much faster each is than its voice
    narrow: torch.Tensor
    talkers: torch.Tensor  # whether someone else talks
    dry: torch.Tensor  # band energies without the room and the noise


def between(size, low, high):
    return torch.empty(size, 1).uniform_(low, high)


def sometimes(chance, then, otherwise):
    return torch.where(torch.rand(len(then), 1) < chance, then, otherwise)


def ripples(place, count):
    """Smooth curves over `place`, which runs from 0 to 1."""
    order = torch.arange(1, count + 1)[:, None]
    return torch.cos(math.pi * order * place) / order**0.7


def _gain(decibels):
    return 10 ** (decibels / 20)


def _at_level(spectra, levels=1):
    rows = torch.view_as_real(spectra).flatten(1)
    rows *= levels * (torch.stack([row @ row for row in rows])[:, None] + 1e-18).rsqrt()
    return spectra


class Scenes:
    def __init__(self, corpus, frames, pauses, talkers, desks):
        """`pauses` is the most share of a scene that is left empty, and `talkers` the chance of another.
        A share `desks` has neither a room nor any noise."""
        self._corpus, self._frames, self._pauses, self._talkers = corpus, frames, pauses, talkers
        self._desks = desks
        self._frontend, self._samples = Frontend(SETTINGS), frames * SHIFT
        self.voices = (len(corpus.starts) - 1) * len(SPEEDS)
        self._chances = corpus.starts.diff().float()
        hz = torch.fft.rfftfreq(self._samples, 1 / RATE) + 1
        waves = ripples(torch.log1p(hz / 700) / math.log1p(RATE / 2 / 700), 24)

        def colours(decibels):
            return _gain(between(_BANK, 0.3, 1.4) * decibels * torch.randn(_BANK, len(waves)) @ waves)

        def band(low, high, order):
            return ((1 + (low / hz) ** 4) * (1 + (hz / high).clamp(max=2) ** order)).rsqrt()

        doors = band(between(_BANK, 60, 450), between(_BANK, 4000, 8000), between(_BANK, 4, 16))
        steep = band(between(_BANK, 60, 900), between(_BANK, 2500, 7000), between(_BANK, 10, 80))
        self._microphones = sometimes(0.07, steep, sometimes(0.6, doors, 1)) * colours(3)
        lines = band(between(_BANK, 50, 350), between(_BANK, 3300, 4000), 60) * colours(2)
        self._lines = lines * sometimes(0.6, ((hz - 200) / between(_BANK, 60, 150)).clamp(0.003, 1), 1)
        self._colours = (hz + between(_BANK, 50, 500)) ** between(_BANK, -1.2, 0.15) * colours(5) * (hz > 50)
        self._microphones, self._colours = self._microphones.cfloat(), self._colours.cfloat()
        self._rooms = torch.fft.rfft(corpus.rooms, self._samples)
        self._rooms[: len(self._rooms) // 4] = 1
        self._hiss = torch.randn(1 << 20)

    def _talk(self, random):
        """The spectra of a few people at one speed, with pauses before, within and after."""
        corpus, speed = self._corpus, random.integers(len(SPEEDS))
        frames = fft.next_fast_len(round(self._frames * SPEEDS[speed] * math.exp(random.normal(0, _PITCH))))
        speakers = torch.multinomial(self._chances, DOORS, replacement=True)
        rows, pause = np.zeros((DOORS, frames), np.int64), corpus.pause.numpy()
        for row, speaker in zip(rows, speakers.tolist(), strict=True):
            first, end = corpus.starts.numpy()[speaker : speaker + 2]
            length = int((frames - 12) * (1 - random.uniform(0.05, self._pauses)))
            at, start = random.integers(first, end), random.integers(frames - 12 - length)
            end_of_talk = start + length
            while start < end_of_talk:
                count = min(end_of_talk - start, end - at)
                if len(cuts := np.flatnonzero(pause[at + 1 : at + count])):
                    count = cuts[0] + 1
                row[start : start + count] = np.arange(at, at + count)
                start += count + int(random.random() < 0.5) * int(random.uniform(0, 50 * self._pauses))
                at = at + count if at + count < end else first
                if random.random() < 0.3:  # to another word, perhaps of another recording
                    at = random.integers(first, end)
                    at -= pause[max(first, at - 60) : at + 1][::-1].argmax()
        rows = torch.from_numpy(rows)
        spectra = torch.fft.rfft(corpus.speech.index_select(0, rows.ravel()).view(DOORS, -1).float())
        spectra = torch.nn.functional.pad(spectra, (0, self._samples // 2 + 1 - spectra.shape[1]))
        middles = ((torch.arange(self._frames) + 1.25) * frames / self._frames).long().clamp(max=frames - 1)
        stray = math.log(frames / self._frames / SPEEDS[speed])
        voices = speakers * len(SPEEDS) + speed
        return spectra, corpus.spoken[rows[:, middles]], voices, torch.full((DOORS,), stray)

    def _pieces(self, bank, kinds):
        """A stretch of each of those clips, from anywhere in it."""
        windows = bank.unfold(1, self._samples, 1)
        starts = torch.randint(windows.shape[1], (len(kinds),))
        return torch.stack([windows[kind, at] for kind, at in zip(kinds, starts, strict=True)]).float()

    def _bands(self, sound):
        energies = self._frontend.band_energies(np.pad(sound.numpy().ravel(), (0, 2 * SHIFT)))
        return torch.from_numpy(energies).view(len(sound), self._frames, BANDS)[:, :-4] + 1e-12

    def batch(self, random, coloured=True):
        """Unless `coloured`, the dry speech has not passed the microphone either."""
        corpus, size = self._corpus, 2 * DOORS

        def shared(values):
            return torch.cat([values, values])

        def any_of(bank):
            return shared(torch.randint(len(bank), (DOORS,)))

        def where(chance):
            return shared(torch.rand(DOORS) < chance)

        def add(chosen, sound, decibels):
            if len(rows := (chosen & ~desk).nonzero()[:, 0]):
                heard = sound(rows).mul_(microphone.index_select(0, rows))
                for row, own in zip(
                    rows.tolist(), _at_level(heard, _gain(shared(decibels))[rows]), strict=True
                ):
                    mix[row] += own

        def talker(rows):
            pieces = self._pieces(corpus.speech.view(1, -1), 0 * rows)
            return torch.fft.rfft(pieces) * self._rooms.index_select(
                0, torch.randint(len(self._rooms), rows.shape)
            )

        talk, spoken, voices, strays = map(
            torch.cat, zip(self._talk(random), self._talk(random), strict=True)
        )
        microphone, narrow = self._microphones.index_select(0, any_of(self._microphones)), where(0.12)
        microphone[narrow] *= self._lines[any_of(self._lines)[narrow]]
        desk = where(self._desks)
        picked_up = talk * microphone
        mix = _at_level(self._rooms.index_select(0, any_of(self._rooms) * ~desk).mul_(picked_up))
        noises, colours, others = any_of(corpus.noises), any_of(self._colours), any_of(corpus.sounds)
        add(
            where(0.8),
            lambda rows: (
                torch.fft.rfft(self._pieces(corpus.noises, noises[rows]))
                * self._colours.index_select(0, colours[rows])
            ),
            -sometimes(0.15, between(DOORS, 28, 50), between(DOORS, 6, 28)),
        )
        add(
            where(0.25),
            lambda rows: torch.fft.rfft(self._pieces(corpus.sounds, others[rows])),
            -between(DOORS, 6, 28),
        )
        add(talkers := where(self._talkers), talker, -between(DOORS, 10, 26))
        sound = torch.fft.irfft(mix, self._samples).mul_(self._samples / 2**0.5)
        peak = shared(sometimes(0.1, between(DOORS, 2, 6), math.inf))
        hiss = self._pieces(self._hiss[None], torch.zeros(size, dtype=torch.long))
        sound.clamp_(-peak, peak).addcmul_(hiss, _gain(shared(between(DOORS, -80, -35))))
        coding = shared(between(DOORS, 0, 0.03))[narrow]  # G.711's error grows with each sample
        sound[narrow] *= 1 + coding * hiss[narrow].flip(1)
        dry = self._bands(
            torch.fft.irfft(_at_level(picked_up if coloured else talk, self._samples), self._samples)
        )
        return Batch(self._bands(sound), spoken[:, :-4], voices, strays, narrow, talkers & ~desk, dry)
