"""Audio at any rate and with any number of channels, to the features of its speech."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any, BinaryIO, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from ..errors import AudioError
from ..files import FilePath
from ..native.binding import Floats, lib
from ..native.frontend import Frontend, Segment, Stream
from .channels import best_channel

type Audio = FilePath | BinaryIO | tuple[ArrayLike, float]

MAX_SECONDS = 600
TELEPHONE_RATE, MAX_RATE = 8000, 384_000
MAX_CHANNELS = 32
MIN_SPEECH_SECONDS: float = lib.ESV_LEAST_ATTEMPT_MS / 1000
NOT_SPEECH = "no_speech", "not_speech"  # reasons that nobody is waiting to be told
NO_ATTEMPT = *NOT_SPEECH, "too_little_speech"
_BLOCK_FRAMES = 1 << 16


def is_number(value: object) -> bool:
    return isinstance(value, Real)


def check_rate(frontend: Frontend, rate: float) -> None:
    needed = TELEPHONE_RATE if frontend.hears_telephones else frontend.settings.sample_rate
    if not (is_number(rate) and 0 < rate <= MAX_RATE):
        raise AudioError(f"the sample rate must be a number of Hz up to {MAX_RATE}, not {rate!r}")
    if rate < needed:
        raise AudioError(
            f"{rate:g} Hz audio lacks frequencies that this model needs; record at {needed} Hz or more"
        )


@contextmanager
def naming(path: FilePath) -> Iterator[None]:
    try:
        yield
    except AudioError as error:
        raise AudioError(f"{os.fspath(path)!r}: {error}") from None


class Speech(NamedTuple):
    segments: list[Segment]
    retry_reason: str | None  # None when it may be scored
    coarse: bool = False  # from 8-bit samples, whose rounding is loud enough to spoil a match
    channel: int = 0  # the column that it was heard in
    snr_db: float | None = None
    seconds: float = 0.0  # of a voice, even one that cannot be scored
    duration: float = 0.0  # seconds of audio
    prompt: str | None = None  # the digits that it should say

    @property
    def frames(self) -> int:
        return sum(len(segment.features) for segment in self.segments)

    @property
    def narrow(self) -> bool:
        return any(segment.struct.narrow for segment in self.segments)

    @property
    def features(self) -> Floats:
        return np.concatenate([segment.features for segment in self.segments])


class Listener:
    """Follows one recording. Each channel is heard alone and the best one is chosen, because a mix would
    cancel an inverted channel and take in the hiss of a dead one."""

    def __init__(self, frontend: Frontend, rate: float, coarse: bool = False) -> None:
        check_rate(frontend, rate)
        self._frontend = frontend
        self._rate = float(rate)
        self._coarse = coarse
        self._frames = 0
        self._streams: list[Stream] = []
        self._resampler: Any = None
        self._zeros: Any = 0  # samples, in each of several channels
        self._blocks: list[Floats] = []  # only for a user's speaker model, which waits for the whole
        self._open = True

    def refuse_if_too_long(self, frames: int) -> None:
        if frames > MAX_SECONDS * self._rate:
            raise AudioError(f"the recording is longer than the limit of {MAX_SECONDS // 60} minutes")

    def feed(self, samples: ArrayLike) -> None:
        # After a failure the recording has a gap, so it stays closed.
        self._close()
        block = as_frames(samples)
        self._coarse |= block.itemsize == 1
        self._frames += len(block)
        self.refuse_if_too_long(self._frames)
        for start in range(0, len(block), _BLOCK_FRAMES):
            self._feed_channels(as_float32(block[start : start + _BLOCK_FRAMES]))
        self._open = True

    def progress(self) -> int:
        """An estimate of the frames of speech so far."""
        return max((stream.progress() for stream in self._streams), default=0)

    def finish(self) -> Speech:
        self._close()
        if not self._streams:
            raise AudioError("the recording is empty")
        if self._resampler:
            self._feed_channels(np.empty((0, len(self._streams)), np.float32), last=True)
        needed = round(MIN_SPEECH_SECONDS * self._frontend.settings.frames_per_second)
        for stream in self._streams:
            stream.finish()
        channel = best_channel(self._streams, self._zeros / self._frames, needed) if self._streams[1:] else 0
        stream = self._streams[channel]
        measures = stream.snr_db(), stream.voice_seconds(), self._frames / self._rate
        speech = Speech(stream.segments, stream.retry_reason(needed), self._coarse, channel, *measures)
        blocks, self._blocks = self._blocks, []
        if not self._frontend.embedded or speech.retry_reason or speech.narrow:
            return speech
        samples = np.concatenate([block[:, channel] for block in blocks])
        return speech._replace(segments=self._frontend.embedded(samples, speech.segments))

    def _close(self) -> None:
        if not self._open:
            raise AudioError("this recording has already ended or failed")
        self._open = False

    def _feed_channels(self, block: Floats, last: bool = False) -> None:
        channels = block.shape[1]
        if not self._streams:
            needed = self._frontend.settings.sample_rate
            self._streams = [Stream(self._frontend, narrow=self._rate < needed) for _ in range(channels)]
            if self._rate != needed:
                import soxr

                self._resampler = soxr.ResampleStream(self._rate, needed, channels)
        if channels != len(self._streams):
            raise AudioError(f"a block has {channels} channels, but the recording has {len(self._streams)}")
        if channels > 1:
            self._zeros += np.array([*map(np.count_nonzero, (block == 0).T)])
        if self._resampler:
            block = self._resampler.resample_chunk(block, last)
        if self._frontend.embedded:
            self._blocks.append(block.copy())
        for channel, stream in enumerate(self._streams):
            stream.feed(np.ascontiguousarray(block[:, channel]))


def as_frames(samples: ArrayLike) -> np.ndarray[Any, Any]:
    if isinstance(samples, bytes | bytearray | memoryview) and memoryview(samples).itemsize == 1:
        raise AudioError(
            "the samples are bytes of unknown width; for 16 bits, give numpy.frombuffer(samples, '<i2')"
        )
    try:
        block = np.asarray(samples)
    except ValueError:
        raise AudioError("the samples must be an array of numbers") from None
    if block.dtype.kind not in "iuf" or block.ndim not in (1, 2):
        raise AudioError("the samples must be an array of integers or floats, with a column for each channel")
    if block.ndim == 1:
        return block[:, None]
    if 1 <= len(block) <= MAX_CHANNELS < block.shape[1]:
        raise AudioError(f"the samples have the shape {block.shape}; transpose them to (frames, channels)")
    if not 1 <= block.shape[1] <= MAX_CHANNELS:
        raise AudioError(f"the audio has {block.shape[1]} channels (columns); the limit is {MAX_CHANNELS}")
    return block


def as_float32(block: np.ndarray[Any, Any]) -> Floats:
    """The core ignores level and DC offset, so integers need no scaling, and it refuses what overflows."""
    if block.dtype == np.float32 and block.flags.c_contiguous and block.flags.aligned:
        return block  # the guard below costs as much as hearing a small block
    if block.dtype.kind != "f":
        return block.astype(np.float32, "C")
    with np.errstate(over="ignore", invalid="ignore"):
        return np.require(block, np.float32, ["C", "A"])


def listen(frontend: Frontend, audio: Audio) -> Speech:
    """Hears a whole file or array."""
    if isinstance(audio, str | os.PathLike):
        with naming(audio):
            return _listen_to_file(frontend, audio)
    if hasattr(audio, "read"):
        return _listen_to_file(frontend, cast("BinaryIO", audio))
    if not isinstance(audio, tuple | list) or len(audio) != 2:
        raise AudioError(
            "audio must be a path, a pair (samples, rate) or a binary file; put a file's bytes in io.BytesIO"
        )
    listener = Listener(frontend, audio[1])
    listener.feed(audio[0])
    return listener.finish()


def _listen_to_file(frontend: Frontend, source: FilePath | BinaryIO) -> Speech:
    from .audiofile import open_audio

    with open_audio(source) as file:
        listener = Listener(frontend, file.rate, file.coarse)
        listener.refuse_if_too_long(file.frames or 0)
        for block in filter(len, file.blocks):
            listener.feed(block)
        return listener.finish()
