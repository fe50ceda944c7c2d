"""Which of a recording's channels holds the person at the door."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..native.frontend import Stream

_BLUR_FRAMES = 20  # by which two microphones may disagree on where a word ends
_MISSED_FRAMES, _MISSED_SHARE = 50, 0.15
_CLEANER_DB = 10
_GATED_SHARE = 0.25


class _Channel(NamedTuple):
    stream: Stream
    times: np.ndarray  # of its frames of speech
    gated: bool  # it has digital silence, which a microphone lacks


def best_channel(streams: Sequence[Stream], zero_shares: Sequence[float], min_frames: int) -> int:
    """The clearest, unless that is a loopback: a copy of what the door plays, which is clearest of all."""
    pairs = zip(streams, zero_shares, strict=True)
    channels = [_Channel(stream, _times(stream), zeros > _GATED_SHARE) for stream, zeros in pairs]
    voices = [channel for channel in channels if len(channel.times)]

    def merit(number: int) -> tuple[bool, bool, bool, float]:
        own, reason = channels[number], streams[number].retry_reason(min_frames)
        person = len(own.times) > 0 and not any(_is_loopback(own, other) for other in voices)
        return person, reason is None, reason != "no_speech", own.stream.clarity()

    return max(range(len(streams)), key=merit)


def _times(stream: Stream) -> np.ndarray:
    return np.frombuffer(b"".join(segment.times for segment in stream.segments), np.int32)


def _misses(times: np.ndarray, others: np.ndarray) -> bool:
    """Whether much of the others' speech comes when there is none here."""
    nearby = np.searchsorted(times, others + _BLUR_FRAMES) - np.searchsorted(times, others - _BLUR_FRAMES)
    return bool(np.sum(nearby == 0) >= max(_MISSED_FRAMES, _MISSED_SHARE * len(others)))


def _is_loopback(own: _Channel, other: _Channel) -> bool:
    """A loopback misses the person. If the microphone cancels the prompt, each misses the other's speech."""
    if not _misses(own.times, other.times):
        return False
    if not _misses(other.times, own.times):
        return True
    if own.gated != other.gated:
        return own.gated
    cleaner = (own.stream.snr_db() or 0) - (other.stream.snr_db() or 0)
    return cleaner > 0 if abs(cleaner) >= _CLEANER_DB else bool(own.times[0] < other.times[0])
