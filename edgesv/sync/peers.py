"""The other doors, as their heartbeats show them. Times are by this door's monotonic clock."""

import math
import os
import re
from dataclasses import dataclass

from ..storage.store import Json
from .messages import MOST_DOORS, Beat

IN_STEP, BEHIND, OUT_OF_TOUCH, LEFT = "in step", "behind", "out of touch", "left"
ANOTHER_MODEL, ANOTHER_KEY = "another model", "another key"
TOUCH_SECONDS = 30

_BEAT_SECONDS, _NEWS_SECONDS = 5, 0.5
_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")


@dataclass
class _Door:
    known_at: float
    beat: Beat | None = None  # None if it cannot be opened
    heard_at: float = -math.inf  # when we sent the latest nonce that it has repeated
    nonce: str = ""

    def is_in_touch(self, now: float) -> bool:
        return now - self.heard_at < TOUCH_SECONDS


class Peers:
    def __init__(self, own_id: str, model: str, visiting: bool = False) -> None:
        self.id, self.session = own_id, os.urandom(8).hex()
        self._model, self._visiting = model, visiting
        self._doors: dict[str, _Door] = {}  # with any other that uses our id
        self._nonces: dict[str, float] = {}
        self._digest, self._told_at, self._has_news = "", -math.inf, True

    def greet(self) -> None:
        self._has_news = True

    def beat(self, now: float, digest: str, people: int) -> Beat | None:
        """If one is due."""
        self._has_news |= digest != self._digest
        self._digest = digest
        if now - self._told_at < (_NEWS_SECONDS if self._has_news else _BEAT_SECONDS):
            return None
        self._told_at, self._has_news, nonce = now, False, os.urandom(6).hex()
        self._nonces = {own: at for own, at in self._nonces.items() if now - at < TOUCH_SECONDS}
        self._nonces[nonce] = now
        heard = [door.nonce for door in self._doors.values() if door.nonce]
        return Beat(self.session, self._model, digest, people, nonce, heard, self._visiting)

    def hear(self, door_id: str, beat: Beat | None, now: float) -> None:
        is_full = door_id not in self._doors and len(self._doors) >= MOST_DOORS
        if is_full or not _ID.fullmatch(door_id) or (beat and beat.session == self.session):
            return
        door = self._doors.setdefault(door_id, _Door(now))
        was_in_touch, at = door.is_in_touch(now), -math.inf
        if beat:
            at = max((self._nonces[nonce] for nonce in beat.heard if nonce in self._nonces), default=at)
            is_new = not door.beat or door.beat.session != beat.session
            self._has_news |= is_new or (not was_in_touch and at > door.heard_at)
            door.nonce = beat.nonce
        if at >= door.heard_at or not was_in_touch:
            door.beat, door.heard_at = beat, max(at, door.heard_at)

    def forget(self, door_id: str, now: float) -> None:
        if (door := self._doors.get(door_id)) and not door.is_in_touch(now):
            del self._doors[door_id]

    def states(self, now: float) -> dict[str, str]:
        return {key: self._state(door, now) for key, door in sorted(self._doors.items()) if key != self.id}

    def answering(self, now: float) -> list[str]:
        return [key for key, state in self.states(now).items() if state in (IN_STEP, BEHIND)]

    def differences(self, now: float) -> set[tuple[str, str]]:
        """Pairs of our digest and another door's."""
        beats = (self._doors[key].beat for key, state in self.states(now).items() if state == BEHIND)
        return {(self._digest, beat.digest) for beat in beats if beat}

    def strangeness(self, now: float) -> str | None:
        """How the others differ from this door, if all of them do."""
        states = set(self.states(now).values())
        return max(states) if states and states <= {ANOTHER_MODEL, ANOTHER_KEY} else None

    def has_twin(self, now: float) -> bool:
        twin = self._doors.get(self.id)
        return bool(twin and twin.is_in_touch(now) and twin.beat and not twin.beat.visiting)

    def had_time_to_answer(self, door_id: str, now: float) -> bool:
        return now - self._doors[door_id].known_at >= TOUCH_SECONDS

    def listed(self, now: float) -> list[Json]:
        return [
            {
                "id": key,
                "state": state,
                "people": door.beat.people if door.beat else None,
                "heard_seconds_ago": round(now - door.heard_at) if door.heard_at > -math.inf else None,
            }
            for key, state in self.states(now).items()
            for door in [self._doors[key]]
        ]

    def _state(self, door: _Door, now: float) -> str:
        if not door.beat:
            return ANOTHER_KEY
        if door.beat.model != self._model:
            return ANOTHER_MODEL
        if door.beat.visiting:
            return LEFT
        if not door.is_in_touch(now):
            return OUT_OF_TOUCH
        return IN_STEP if door.beat.digest == self._digest else BEHIND
