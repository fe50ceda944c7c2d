"""Keeps what the door plays out of what it hears."""

import math
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..audio.sources import Block
from .sounds import BEEP_HZ, BEEP_SECONDS

_PIECE_SECONDS = 0.02
_HELD_PIECES = 150
_BEEP_SHARE = 0.5  # of a piece's energy
_BEEP_ECHO_SECONDS = 0.5


@dataclass
class Playing:
    """Times are by time.monotonic."""

    began: float
    ends_with_beep: bool
    ended: float = math.inf  # as the player tells it, which may be late; with the room's echo, if no beep


def _is_beep(piece: Block) -> bool:
    if len(piece.samples) < _PIECE_SECONDS / 4 * piece.rate:  # the end of a block, too short to have a pitch
        return False
    samples = piece.samples - piece.samples.mean()
    turns = np.arange(len(samples)) * (BEEP_HZ / piece.rate)
    return bool(
        2 * abs(samples @ np.exp(2j * math.pi * turns)) ** 2
        > _BEEP_SHARE * len(samples) * (samples @ samples)
    )


def _pieces(block: Block) -> Iterator[Block]:
    """Each with the time of its end."""
    size, total = round(_PIECE_SECONDS * block.rate), len(block.samples)
    at = min(block.recorded_at, time.monotonic())
    for start in range(0, total, size):
        early = max(0, total - start - size) / block.rate
        yield Block(
            block.samples[start : start + size].copy(), block.rate, block.gap and not start, at - early
        )


class Gate:
    """A player's end is known only roughly, and too late. So audio is held while a sound plays, and given
    from where the microphone last heard the beep. One thread feeds it; any other may set `playing`."""

    def __init__(self) -> None:
        self.playing: Playing | None = None
        self._held: deque[Block] = deque(maxlen=_HELD_PIECES)
        self._passed: Playing | None = None
        self._shut_at: float | None = None

    def feed(self, block: Block) -> Iterator[Block | float]:
        """Gives what may be heard, and before it the seconds that were left out, if any."""
        playing = self.playing
        if not playing or playing is self._passed or block.recorded_at <= playing.began:
            yield block
            return
        self._shut_at = self._shut_at or playing.began
        self._held.extend(_pieces(block))
        if not self._held or self._held[-1].recorded_at <= playing.ended:
            return
        opened_at, pieces = playing.ended, list(self._held)
        if playing.ends_with_beep:
            heard = next(
                (one for one in reversed(pieces) if one.recorded_at > playing.began and _is_beep(one)), None
            )
            if heard is pieces[-1] and heard.recorded_at < playing.ended + _BEEP_ECHO_SECONDS:
                return
            opened_at = heard.recorded_at if heard else playing.ended - BEEP_SECONDS
        yield opened_at - self._shut_at
        self._held.clear()
        self._passed, self._shut_at = playing, None
        yield from (piece for piece in pieces if piece.recorded_at > opened_at)
