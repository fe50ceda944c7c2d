"""What a reader gives."""

from typing import NamedTuple


class Badge(NamedTuple):
    id: str
    read_after: float  # by time.monotonic: the earliest that it can have been shown
    bits: str | None = None  # of a card as it was sent, in 0s and 1s
    is_typed: bool = False
