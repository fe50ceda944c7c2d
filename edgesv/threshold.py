"""The score that holds strangers to a false accept rate."""

import math
from numbers import Real
from typing import NamedTuple, Self

from .binding import lib
from .errors import Error

REFERENCE_RATE = 0.001
LOOSEST_RATE = 0.5
_STRICTEST_RATE = 1e-6


class Threshold(NamedTuple):
    level: float  # at REFERENCE_RATE, with one person enrolled
    per_rate_decade: float
    per_people_decade: float = 0

    def at(self, false_accept_rate: float, people: int) -> float:
        return float(lib.esv_threshold_at([self], false_accept_rate, people))

    def checked(self) -> Self:
        if not (all(map(math.isfinite, self)) and self.per_rate_decade > 0 <= self.per_people_decade):
            raise Error("a threshold is out of range")
        return self


def check_false_accept_rate(rate: object) -> float:
    if not (isinstance(rate, Real) and _STRICTEST_RATE <= float(rate) <= LOOSEST_RATE):
        raise Error(
            f"the false accept rate is a share from {_STRICTEST_RATE:g} to {LOOSEST_RATE:g}, not {rate!r}"
        )
    return float(rate)
