"""Endless audio at any rate, cut into utterances at the model's rate by the core's endpointer."""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ..errors import AudioError
from ..native.binding import Floats, Memory, check, ffi, floats, lib
from ..native.frontend import Frontend
from .listening import TELEPHONE_RATE, check_rate
from .sources import Block

PAUSE_SECONDS = 0.58
_LOOK_SECONDS = 0.16, 0.56  # into a pause, at which the words so far are looked at: a faint end comes late
_STEP_SECONDS = 0.04
_SHARE_AFTER = 1 / 3
_GAP_SECONDS = 0.3  # longer than between the words of a phrase


class Utterance(NamedTuple):
    samples: Floats
    rate: int
    gap: bool
    position: float  # seconds of audio heard when it was over

    @property
    def audio(self) -> tuple[Floats, int]:
        return self.samples, self.rate

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.rate


# How long a pause after these words ends the utterance. None is the usual.
type Patience = Callable[[Utterance], float | None]


def _is_in_a_gap(utterance: Utterance, sample: int) -> bool:
    step, length = utterance.rate // 50, round(_GAP_SECONDS * 50)
    power = utterance.samples[: len(utterance.samples) // step * step].reshape(-1, step).var(axis=1)
    quiet = power <= max(power.max() / 1000, 4 * np.quantile(power, 0.1))
    around = quiet[max(0, sample // step - length) : sample // step + length + 1]
    return bool(np.convolve(around, np.ones(length)).max(initial=0) == length)


class Utterances:
    def __init__(self, frontend: Frontend, pause_seconds: float, longest_seconds: float = 10) -> None:
        self._frontend, self._pause, self._longest = frontend, pause_seconds, longest_seconds
        self._rate = frontend.settings.sample_rate
        self._memory = Memory(lib.esv_endpointer_size(frontend.memory.pointer))
        self._piece, self._used = ffi.new("esv_piece *"), ffi.new("size_t *")
        self._earlier = self._position = self._began = 0
        self.reset()

    def reset(self) -> None:
        """Forgets all that was heard."""
        arguments = self._memory.size, self._frontend.memory.pointer, self._pause, self._longest
        check(lib.esv_endpointer_init(self._memory.pointer, *arguments), "endpointer")
        self._heard = bytearray()
        self._looks = 0  # at this pause
        self._paused = self._pause  # for how long the last utterance had, when it was given
        self._waiting = self._pause
        self._source_rate: int | None = None
        self._resamplers: list[Any] = []
        self._earlier += self._position
        self._position, self._gap_at = 0, -math.inf  # samples

    def skip(self, bridge: bool = False) -> None:
        """Forgets the words so far of the utterance that is under way, but not the background.

        To `bridge` is to keep them, as an utterance with a gap.
        """
        if bridge and self._heard:
            self._gap_at = self._position
        else:
            self._heard = bytearray()

    @property
    def heard_seconds(self) -> float:
        """In all, whatever was forgotten."""
        return (self._earlier + self._position) / self._rate

    @property
    def open_seconds(self) -> float:
        """Of the utterance that is under way."""
        return len(self._heard) / 4 / self._rate

    def part_after(self, utterance: Utterance, heard_seconds: float) -> Utterance | None:
        """What counts of the utterance that has just ended, for a claim that came after that much audio.

        One may start to speak while claiming. But speech that had ended is left out, even if another sound
        in its closing pause kept the utterance open.
        """
        pause = self._paused
        least = min(utterance.seconds, pause + _SHARE_AFTER * (utterance.seconds - pause))
        claimed_at = round(heard_seconds * self._rate) - self._earlier - self._began
        if self.heard_seconds - heard_seconds < least or claimed_at >= len(utterance.samples):
            return None
        if claimed_at > _GAP_SECONDS * self._rate and _is_in_a_gap(utterance, claimed_at):
            return utterance._replace(samples=utterance.samples[claimed_at:])
        return utterance

    def feed(self, block: Block, patience: Patience | None = None) -> Iterator[Utterance]:
        """`patience` is asked in each pause."""
        if block.rate != self._source_rate:
            self._start(block.rate)
        samples = np.ascontiguousarray(block.samples)
        if block.gap:
            self._gap_at = self._position
        for resampler in self._resamplers:
            samples = resampler.resample_chunk(samples)
        start, done, piece = floats(samples, len(samples)), 0, self._piece
        while done < len(samples):
            rest = min(len(samples) - done, round(_STEP_SECONDS * self._rate) if patience else len(samples))
            status = lib.esv_endpointer_feed(self._memory.pointer, start + done, rest, self._used, piece)
            check(status, "bad samples", AudioError)
            done += self._used[0]
            self._position += self._used[0]
            if piece.count:
                began = self._began if self._heard else self._position
                self._heard += ffi.buffer(piece.samples, 4 * piece.count)
                self._began = min(began, self._position - len(self._heard) // 4)  # pieces can come late
            if piece.background:
                self._heard = bytearray()
            elif piece.last:
                yield from self.finish()
            if patience or self._looks:
                self._look(patience)

    def finish(self) -> Iterator[Utterance]:
        """At the end of the audio: the utterance that is under way, if any."""
        if self._heard:
            samples, self._heard = np.frombuffer(self._heard, np.float32), bytearray()
            self._paused = self._waiting
            yield self._utterance(samples)

    def _utterance(self, samples: Floats) -> Utterance:
        # The margin covers what waits in the resampler and the endpointer.
        gap = self._position - self._gap_at < len(samples) + 0.6 * self._rate
        return Utterance(samples, self._rate, gap, self._position / self._rate)

    def _look(self, patience: Patience | None) -> None:
        quiet = lib.esv_endpointer_quiet(self._memory.pointer) if self._heard else 0
        looks = sum(quiet >= seconds for seconds in _LOOK_SECONDS) if patience else 0
        if looks == self._looks:
            return
        self._looks, self._paused, pause = looks, quiet if looks else self._paused, None
        if patience and looks:
            pause = patience(self._utterance(np.frombuffer(bytes(self._heard), np.float32)))
        self._waiting = self._pause if pause is None else max(pause, _LOOK_SECONDS[0])
        check(lib.esv_endpointer_wait(self._memory.pointer, self._waiting), "endpointer")

    def _start(self, rate: int) -> None:
        check_rate(self._frontend, rate)
        self.reset()
        self._source_rate = rate
        if rate != self._rate:
            import soxr

            # By way of a telephone's rate, so that a lower one is heard as it is from a file.
            rates = [rate, *[TELEPHONE_RATE] * (TELEPHONE_RATE < rate < self._rate), self._rate]
            self._resamplers = [soxr.ResampleStream(*pair, 1) for pair in pairwise(rates)]
