"""Delays after failures in a row. They rest on the time since boot, because a Pi has no wall clock."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from .store import Json


class Delays(NamedTuple):
    after: int  # failures
    first: float  # seconds; each further failure doubles it
    longest: float
    forget: float = float("inf")  # seconds without a failure that end the row

    def following(self, failures: int) -> float:
        if failures < self.after:
            return 0
        return float(min(self.longest, self.first * 2 ** min(failures - self.after, 32)))


@cache
def _boot() -> str:
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return ""


class Failures:
    """Reads and makes the "failures" part of a policy's state: [count, boot, uptime of the last]."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._seen: dict[object, tuple[object, float]] = {}

    def count(self, key: object, state: Json, delays: Delays) -> int:
        if "failures" not in state or self._age(key, state) > delays.forget:
            return 0
        return int(state["failures"][0])

    def wait(self, key: object, state: Json, delays: Delays) -> float:
        count = self.count(key, state, delays)
        return max(0, delays.following(count) - self._age(key, state)) if count else 0

    def one_more(self, key: object, state: Json, delays: Delays) -> Json:
        record = [self.count(key, state, delays) + 1, _boot(), time.monotonic()]
        self._seen[key] = record, self._clock()
        return state | {"failures": record}

    def _age(self, key: object, state: Json) -> float:
        record = _, boot, uptime = state["failures"]
        if key not in self._seen or self._seen[key][0] != record:
            # After a reboot, only the time since then is known to have passed.
            age = time.monotonic() - (uptime if boot == _boot() and uptime <= time.monotonic() else 0)
            self._seen[key] = record, self._clock() - age
        return self._clock() - self._seen[key][1]


def cleared(state: Json) -> Json:
    return {key: value for key, value in state.items() if key != "failures"}
