"""What a store keeps of people besides their voices: tallies, last seen, the audit log and epochs."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from ..errors import DamageError
from ..events import timestamp
from ..storage.store import SHARED, Entry, Json, Store, encode
from .calendar import Calendar

DAY_SECONDS = 86400


class Who(NamedTuple):
    """The person behind a name. It stops matching once they are removed."""

    name: str
    identity: str


def audit_line(event: str, **details: object) -> Json:
    rounded = {key: round(value, 2) if isinstance(value, float) else value for key, value in details.items()}
    return {"time": timestamp(), "event": event, **rounded}


class Ledger:
    """Call it inside one of the store's transactions."""

    def __init__(self, store: Store) -> None:
        self._store, self.calendar = store, Calendar(store)

    def tally(self, who: Who | None) -> Json:
        if who is None:
            return dict(json.loads(self._store.read(SHARED, "policy")))
        return entry.tally if (entry := self._still(who)) else {}

    def tallies(self) -> dict[Who | None, Json]:
        people = {Who(entry.person.name, entry.identity): entry.tally for entry in self._store.entries()}
        return {who: tally for who, tally in [(None, self.tally(None)), *people.items()] if tally}

    def keep(
        self,
        tallies: Mapping[Who | None, Json],
        seen: Mapping[Who, str],
        lines: Sequence[tuple[Who | None, Json]],
    ) -> None:
        """What is of someone since removed is dropped. None is the door: no removal erases its lines."""
        entries = {who: entry for who in {*seen, *tallies} if who and (entry := self._still(who))}
        for who, entry in entries.items():
            person = entry.person._replace(last_seen=seen.get(who, entry.person.last_seen))
            self._store.update(entry._replace(person=person, tally=tallies.get(who, entry.tally)))
        if None in tallies:
            self._store.write(SHARED, "policy", encode(tallies[None]))
        owners = {who: self._name_now(who) if who else SHARED for who in {who for who, _ in lines}}
        self._log(
            (owner, line | {"name": owner} if who and line.get("name") == who.name else line)
            for who, line in lines
            if (owner := owners[who]) is not None
        )

    def note(self, event: str, name: str | None, by: str | None, **details: object) -> None:
        """Logs an operator's action. A line with a name is erased with that person."""
        given = {key: value for key, value in {"by": by, **details}.items() if value}
        self._log([(name or SHARED, audit_line(event, name=name, **given))])

    def unblock(self, who: Who | None) -> None:
        """None is everyone, and the door."""
        # Never the same twice, so that it also overtakes what a running policy has not saved.
        tally = {"unblocked": os.urandom(4).hex()}
        self.keep(dict.fromkeys([who] if who else [None, *self.tallies()], tally), {}, [])

    def audit_days(self) -> float | None:
        """The store keeps a policy's limit, so that every other writer heeds it too."""
        with suppress(DamageError):  # a policy writes it again
            return float(self._store.read(SHARED, "audit_days"))
        return None

    def keep_log_for(self, days: float | None) -> None:
        """Erases older lines. None is no limit."""
        if days is None:
            self._store.erase_record(SHARED, "audit_days")
            return
        if days != self.audit_days():
            self._store.write(SHARED, "audit_days", encode(days))
        oldest, old, expired = timestamp(days * DAY_SECONDS), not days, []
        for line in self._store.lines():
            if days and "time" in line.content:  # a damaged line has none, and goes with the one before it
                old = line.content["time"] < oldest
            if old:
                expired.append(line)
        self._store.erase_lines(expired)

    def epoch(self, name: str) -> bytes:
        """It changes when a voice starts afresh: by `unlearn`, added takes, a replacement or a restore."""
        owners = [owner for owner in (SHARED, name) if self._store.has_record(owner, "epoch")]
        return b"".join(self._store.read(owner, "epoch") for owner in owners)

    def is_still(self, who: Who, epoch: bytes) -> bool:
        """Whether their voice is the one that it was in that epoch."""
        entry = self._still(who)
        return bool(entry and entry.person.name == who.name) and self.epoch(who.name) == epoch

    def end_epoch(self, owner: str) -> None:
        """Voids what any policy has learnt of a person, or of everyone, and has yet to save."""
        self._store.write(owner, "epoch", os.urandom(8))

    def _log(self, lines: Iterable[tuple[str, Json]]) -> None:
        self.calendar.advance()
        if self.audit_days() != 0:
            for owner, line in lines:
                self._store.log(owner, line)

    def _name_now(self, who: Who) -> str | None:
        """None if they were removed. Not if they are only damaged, or if a restore took them away and left
        their lines."""
        with suppress(DamageError):
            if entry := self._still(who):
                return entry.person.name
            if self._store.has(who.name) or not self._store.has_lines(who.name):
                return None
        return who.name

    def _still(self, who: Who) -> Entry | None:
        """Under any name."""
        if (entry := self._store.entry(who.name)) and entry.identity == who.identity:
            return entry
        return next(
            (one for one in self._store.entries_with(who.identity) if one.identity == who.identity), None
        )
