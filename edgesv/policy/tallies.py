"""Tallies between the core and the store. They rest on the time since boot: a Pi has no wall clock."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from ..people.ledger import Ledger, Who
from .backlog import Backlog

_TIMES = {"failures": "failed_at", "talk": "talked_at"}  # an `esv_tally`'s amounts, each with its time


@cache
def _boot() -> str:
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return ""


class Tallies:
    """A stored one has "failures" and "talk", each as [amount, boot, uptime when it last rose]."""

    def __init__(self, backlog: Backlog, clock: Callable[[], float]) -> None:
        self._backlog, self._clock = backlog, clock
        self._times: dict[tuple[Who | None, str], tuple[object, float]] = {}  # by `clock`, with the record

    def read(self, ledger: Ledger, who: Who | None) -> tuple[float, ...]:
        """The fields of an `esv_tally`."""
        stored = self._backlog.tally(ledger, who)
        return tuple(part for key in _TIMES for part in self._dated(who, key, stored.get(key)))

    def write(self, ledger: Ledger, who: Who | None, old: Any, new: Any) -> None:
        for key, at in _TIMES.items():
            if (getattr(old, key), getattr(old, at)) != (getattr(new, key), getattr(new, at)):
                record = [round(getattr(new, key), 3), _boot(), time.monotonic()]
                self._times[who, key] = record, getattr(new, at)
                rest = {name: own for name, own in self._backlog.tally(ledger, who).items() if name != key}
                self._backlog.set_tally(ledger, who, rest | {key: record} if record[0] else rest)

    def _dated(self, who: Who | None, key: str, record: Any) -> tuple[float, float]:
        if not record:
            return 0, 0
        amount, boot, uptime = record
        if (who, key) not in self._times or self._times[who, key][0] != record:
            # After a reboot, only the time since then is known to have passed.
            age = time.monotonic() - (uptime if boot == _boot() and uptime <= time.monotonic() else 0)
            self._times[who, key] = record, self._clock() - age
        return amount, self._times[who, key][1]
