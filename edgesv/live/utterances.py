"""Endless audio at any rate, cut into utterances at the model's rate by the core's endpointer."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..binding import Floats, Memory, check, ffi, floats, lib
from ..core import Frontend
from ..errors import AudioError
from ..listening import check_rate
from .sources import Block

LONGEST_SECONDS = 10
_SHARE_AFTER = 1 / 3
NOT_SPEECH = "no_speech", "not_speech"  # reasons that nobody is waiting to be told
NO_ATTEMPT = *NOT_SPEECH, "too_little_speech"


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


class Utterances:
    def __init__(self, frontend: Frontend, pause_seconds: float) -> None:
        self._frontend, self._pause = frontend, pause_seconds
        self._rate = frontend.settings.sample_rate
        self._memory = Memory(lib.esv_endpointer_size(frontend.memory.pointer))
        self._piece, self._used = ffi.new("esv_piece *"), ffi.new("size_t *")
        self._earlier = self._position = 0
        self.reset()

    def reset(self) -> None:
        """Forgets all that was heard."""
        arguments = self._memory.size, self._frontend.memory.pointer, self._pause, LONGEST_SECONDS
        check(lib.esv_endpointer_init(self._memory.pointer, *arguments), "endpointer")
        self._heard = bytearray()
        self._source_rate: int | None = None
        self._resampler: Any = None
        self._earlier += self._position
        self._position, self._gap_at = 0, -math.inf  # samples

    @property
    def heard_seconds(self) -> float:
        """In all, whatever was forgotten."""
        return (self._earlier + self._position) / self._rate

    @property
    def open_seconds(self) -> float:
        """Of the utterance that is under way."""
        return len(self._heard) / 4 / self._rate

    def came_after(self, utterance: Utterance, heard_seconds: float) -> bool:
        """Whether the utterance that has just ended was spoken after that much audio, at least in good part.

        Its closing pause is no speech, and nor may a noise in that pause carry an earlier phrase along.
        """
        least = min(utterance.seconds, self._pause + _SHARE_AFTER * (utterance.seconds - self._pause))
        return self.heard_seconds - heard_seconds >= least

    def feed(self, block: Block) -> Iterator[Utterance]:
        if block.rate != self._source_rate:
            self._start(block.rate)
        samples = np.ascontiguousarray(block.samples)
        if block.gap:
            self._gap_at = self._position
        if self._resampler:
            samples = self._resampler.resample_chunk(samples)
        start, done, piece = floats(samples, len(samples)), 0, self._piece
        while done < len(samples):
            rest = len(samples) - done
            status = lib.esv_endpointer_feed(self._memory.pointer, start + done, rest, self._used, piece)
            check(status, "bad samples", AudioError)
            done += self._used[0]
            self._position += self._used[0]
            if piece.count:
                self._heard += ffi.buffer(piece.samples, 4 * piece.count)
            if piece.background:
                self._heard = bytearray()
            elif piece.last:
                yield from self.finish()

    def finish(self) -> Iterator[Utterance]:
        """At the end of the audio: the utterance that is under way, if any."""
        if self._heard:
            samples, self._heard = np.frombuffer(self._heard, np.float32), bytearray()
            # The margin covers what waits in the resampler and the endpointer.
            gap = self._position - self._gap_at < len(samples) + 0.6 * self._rate
            yield Utterance(samples, self._rate, gap, self._position / self._rate)

    def _start(self, rate: int) -> None:
        check_rate(self._frontend, rate)
        self.reset()
        self._source_rate = rate
        if rate != self._rate:
            import soxr

            self._resampler = soxr.ResampleStream(rate, self._rate, 1)
