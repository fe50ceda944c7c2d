"""What a source of audio gives."""

import math
from collections.abc import Generator
from typing import NamedTuple

from ..events import Event
from ..native.binding import Floats

TICK_SECONDS = 0.25


class Block(NamedTuple):
    samples: Floats  # one channel, at a full scale of 1
    rate: int
    gap: bool = False  # samples were lost before it
    recorded_at: float = math.inf  # by time.monotonic, if the source knows


# A source that has to wait yields None now and then, so that its reader can do other work or stop.
type Source = Generator[Block | Event | None]


def decibels(samples: Floats) -> float:
    """From full scale, without the DC offset."""
    return 20 * math.log10(max(float(samples.std()), 1e-10))
