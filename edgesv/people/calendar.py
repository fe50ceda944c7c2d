"""Today's date, for people's last valid days. A board's clock can be wrong, so the store never goes back."""

import time
from contextlib import suppress

from ..errors import DamageError
from ..storage.store import SHARED, Store, encode

_PLAINLY_SECONDS = 2 * 3600  # a board without a battery starts from a time that it saved up to an hour before
_STEP_SECONDS = 600  # between records, which spares the flash


def _day(seconds: float) -> str:
    return time.strftime("%Y-%m-%d", time.localtime(seconds))


class Calendar:
    """Call it inside one of the store's transactions."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._recorded = self._latest = 0.0  # the latter for a process that never writes

    def recorded(self) -> float:
        """The latest time at which the store was written, give or take ten minutes."""
        return float(self._store.read(SHARED, "clock")) if self._store.has_record(SHARED, "clock") else 0

    def latest(self) -> float:
        if (recorded := self.recorded()) != self._recorded:
            self._recorded = self._latest = recorded
        self._latest = max(self._latest, time.time())
        return self._latest

    def is_behind(self) -> bool:
        """Whether the board's clock is plainly so."""
        return time.time() < self.latest() - _PLAINLY_SECONDS

    def is_past(self, valid_until: str | None) -> bool:
        return valid_until is not None and _day(self.latest()) > valid_until

    def bar(self, valid_until: str | None) -> str | None:
        """Why someone with that last valid day cannot come in now, if so."""
        if valid_until is None:
            return None
        return "expired" if self.is_past(valid_until) else "wrong_clock" if self.is_behind() else None

    def advance(self) -> None:
        with suppress(DamageError):  # which refuses those with a date, and must stop no other write
            latest, recorded = self.latest(), self._recorded
            if latest - recorded >= _STEP_SECONDS or _day(latest) != _day(recorded):
                self.set(latest)

    def set(self, seconds: float) -> None:
        self._store.write(SHARED, "clock", encode(seconds))
