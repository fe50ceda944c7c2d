"""Who may use the page: the password, the delay after wrong guesses, and those who are signed in."""

import hmac
import math
import secrets
import threading
import time
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

from ..errors import Error
from ..files import read_text

VISIT_SECONDS = 12 * 3600
_ADVISED_LENGTH = 12
_MOST_VISITS, _MOST_ADDRESSES = 100, 1000
_FORGOTTEN_SECONDS = 3600
_ANYONE = ""
# The guesses that are free, and the longest delay. The second pair is for a guesser with many addresses.
_OWN_LIMITS, _SHARED_LIMITS = (5, 300), (30, 2)


def read_password(path: str, on_warning: Callable[[Error], None]) -> str:
    password = read_text(path).rstrip("\r\n")
    if not password.strip() or len(password.splitlines()) > 1:
        raise Error(f"{path!r} must hold the page's password, as one line of text")
    if len(password) < _ADVISED_LENGTH:
        on_warning(Error(f"the password in {path!r} is short; use {_ADVISED_LENGTH} characters or more"))
    return password


class TooSoonError(Error):
    def __init__(self, seconds: int) -> None:
        super().__init__(f"too many wrong passwords; try again in {seconds} s")
        self.seconds = seconds


class Visit(NamedTuple):
    by: str  # whom the log names
    token: str  # which each of its forms carries
    began: float


class Access:
    """Visits are kept here, so that signing out ends one for good. No wall clock is used."""

    def __init__(self, password: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._password, self._clock, self._lock = _as_bytes(password), clock, threading.Lock()
        self._visits: dict[str, Visit] = {}
        self._failures: dict[str, tuple[int, float]] = {}  # by address: how many, and when the last was

    def sign_in(self, password: str, address: str, by: str) -> str | None:
        """The key of a new visit, if the password is right. During a delay it is not even compared."""
        with self._lock:
            now = self._clock()
            if (wait := max(self._wait(address, *_OWN_LIMITS), self._wait(_ANYONE, *_SHARED_LIMITS))) > 0:
                raise TooSoonError(math.ceil(wait))
            if not hmac.compare_digest(_as_bytes(password), self._password):
                for guesser in {address, _ANYONE}:
                    _keep(self._failures, guesser, (self._failed(guesser)[0] + 1, now), _MOST_ADDRESSES)
                return None
            self._failures.pop(address, None)
            key = secrets.token_urlsafe()
            _keep(self._visits, key, Visit(by, secrets.token_urlsafe(), now), _MOST_VISITS)
            return key

    def visit(self, key: str) -> Visit | None:
        visit = self._visits.get(key)
        return visit if visit and self._clock() - visit.began < VISIT_SECONDS else None

    def sign_out(self, key: str) -> None:
        with self._lock:
            self._visits.pop(key, None)

    def _failed(self, address: str) -> tuple[int, float]:
        count, last = self._failures.get(address, (0, 0))
        return count if self._clock() - last < _FORGOTTEN_SECONDS else 0, last

    def _wait(self, address: str, free: int, longest: float) -> float:
        count, last = self._failed(address)
        return last + min(longest, 2 << min(count - free, 16)) - self._clock() if count >= free else 0


def _as_bytes(password: str) -> bytes:
    """Keyboards differ in how they compose an accent."""
    return unicodedata.normalize("NFC", password).encode()


def _keep[Value](table: dict[str, Value], key: str, value: Value, most: int) -> None:
    """The oldest gives way."""
    table.pop(key, None)
    table[key] = value
    if len(table) > most:
        del table[next(iter(table))]
