"""What the loop hears from, and the two sources that are not a microphone."""

import math
import os
import select
from collections.abc import Generator
from typing import Any, NamedTuple

import numpy as np

from ..binding import Floats
from ..errors import AudioError
from ..listening import FilePath

TICK_SECONDS = 0.25
_BLOCK_SECONDS = 0.25  # at most: a pipe is heard as soon as it holds anything

Event = dict[str, Any]


class Block(NamedTuple):
    samples: Floats  # one channel, at a full scale of 1
    rate: int
    gap: bool = False  # samples were lost before it


# A source that has to wait yields None now and then, so that its reader can do other work or stop.
Source = Generator[Block | Event | None, None, None]


def from_pipe(descriptor: int, rate: int) -> Source:
    """Mono s16le."""
    data, size = b"", 2 * max(1, round(rate * _BLOCK_SECONDS))
    while True:
        if not select.select([descriptor], [], [], TICK_SECONDS)[0]:
            yield None
        elif more := os.read(descriptor, size):
            data += more
            samples = np.frombuffer(data, "<i2", len(data) // 2)
            data = data[samples.nbytes :]
            yield Block(samples * np.float32(1 / 32768), rate)
        else:
            return


def from_file(path: FilePath, channel: int | None) -> Source:
    from ..audiofile import open_audio

    try:
        with open_audio(path) as file:
            size = max(1, round(file.rate * _BLOCK_SECONDS))
            for frames in file.blocks:
                if (channel or 1) > frames.shape[1]:
                    raise AudioError(f"there is no channel {channel}; it has {frames.shape[1]}")
                for start in range(0, len(frames), size):
                    yield Block(frames[start : start + size, (channel or 1) - 1], file.rate)
    except AudioError as error:
        raise AudioError(f"{os.fspath(path)!r}: {error}") from None


def decibels(samples: Floats) -> float:
    """From full scale, without the DC offset."""
    return 20 * math.log10(max(float(samples.std()), 1e-10))
