"""Limits on a stranger's tries. They rest on the time since boot, because a Pi has no wall clock."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from .backlog import Backlog
from .ledger import Who

_TALK_SECONDS = 3600  # over which talk fades
_TALK_CHANCES = 60  # what that much talk is worth, in attempts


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


class Lockouts:
    """Keeps "failures" in the state of a claimed person or, for None, of the door; and the door's "talk".
    Each is [amount, boot, uptime when it last rose]."""

    def __init__(self, backlog: Backlog, clock: Callable[[], float], claimed: Delays) -> None:
        self._backlog, self._clock, self._claimed = backlog, clock, claimed
        # A shared delay holds up everyone, so it starts short, and it lapses.
        self._hands_free = Delays(claimed.after, 5, 300, forget=900)
        self._times: dict[tuple[Who | None, str], tuple[object, float]] = {}  # by `clock`, with the record

    def failures(self, claim: Who | None) -> int:
        return self._row(claim)[0]

    def wait(self, claim: Who | None) -> float:
        """In seconds, rounded up to a tenth."""
        failures, age = self._row(claim)
        return math.ceil(10 * max(0, self._delays(claim).following(failures) - age)) / 10

    def fail(self, claim: Who | None) -> None:
        self._write(claim, "failures", self.failures(claim) + 1)

    def succeed(self, claim: Who | None) -> None:
        if "failures" in (state := self._backlog.state(claim)):
            self._backlog.set_state(claim, {key: own for key, own in state.items() if key != "failures"})

    def overhear(self) -> None:
        self._write(None, "talk", round(self._talk() + 1, 3))

    def share(self) -> float:
        """Of the false accept rate, for the next hands-free attempt.

        Without a phrase, a stranger who tries cannot be told from one who passes by, so a delay would lock
        residents out. All that talk shares a few attempts' chances instead.
        """
        return min(1, _TALK_CHANCES / (self._talk() + 1))

    def _talk(self) -> float:
        amount, age = self._read(None, "talk")
        return amount * math.exp(-age / _TALK_SECONDS)

    def _delays(self, claim: Who | None) -> Delays:
        return self._claimed if claim else self._hands_free

    def _row(self, claim: Who | None) -> tuple[int, float]:
        failures, age = self._read(claim, "failures")
        return (int(failures) if age <= self._delays(claim).forget else 0), age

    def _write(self, who: Who | None, key: str, amount: float) -> None:
        record = [amount, _boot(), time.monotonic()]
        self._times[who, key] = record, self._clock()
        self._backlog.set_state(who, self._backlog.state(who) | {key: record})

    def _read(self, who: Who | None, key: str) -> tuple[float, float]:
        """The amount, and its age in seconds."""
        if not (record := self._backlog.state(who).get(key)):
            return 0, 0
        amount, boot, uptime = record
        if (who, key) not in self._times or self._times[who, key][0] != record:
            # After a reboot, only the time since then is known to have passed.
            age = time.monotonic() - (uptime if boot == _boot() and uptime <= time.monotonic() else 0)
            self._times[who, key] = record, self._clock() - age
        return amount, self._clock() - self._times[who, key][1]
