"""What a policy asks of a `Verifier` and hands back to it, and how the store keeps that."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from .decision import Decision
from .errors import DamageError
from .listening import Speech
from .store import SITE, Entry, Json, Store, encode, timestamp

DAY_SECONDS = 86400


class Who(NamedTuple):
    """The person behind a name. It stops matching once they are removed."""

    name: str
    identity: str


class Ruling(NamedTuple):
    decision: Decision
    # The claimed person. With no claim, the best match even if rejected, or None if nobody was scored.
    who: Who | None
    on_phrase: bool = False  # it was scored, and no phrase check ruled everyone out
    teaches: bool = False  # nothing but the person's own speech was heard


class UndecidedError(DamageError):
    """Someone who might be the speaker is damaged. `ruling` is the rejection by everyone else."""

    ruling: Ruling


@dataclass
class Batch:
    """One atomic write. Whatever is keyed by a `Who` that no longer matches is dropped.

    None stands for the door. Keep names out of its lines and its state, which no removal erases.
    """

    learn: dict[Who, list[Speech]] = field(default_factory=dict)  # accepted attempts, oldest first
    seen: dict[Who, str] = field(default_factory=dict)  # as `store.timestamp` gives it
    audit: list[tuple[Who | None, Json]] = field(default_factory=list)
    state: dict[Who | None, Json] = field(default_factory=dict)  # small; it replaces what was there
    # From `Verifier.epoch`. Once a person's has changed, what they have in `learn` is dropped.
    epochs: dict[Who, bytes] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.learn or self.seen or self.audit or self.state)


def audit_line(event: str, **details: object) -> Json:
    rounded = {key: round(value, 2) if isinstance(value, float) else value for key, value in details.items()}
    return {"time": timestamp(), "event": event, **rounded}


class Ledger:
    """Call it inside one of the store's transactions."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def state(self, who: Who | None) -> Json:
        if who is None:
            return dict(json.loads(self._store.read(SITE, "policy")))
        return entry.state if (entry := self._still(who)) else {}

    def states(self) -> dict[Who | None, Json]:
        people = {Who(entry.person.name, entry.identity): entry.state for entry in self._store.entries()}
        return {who: state for who, state in [(None, self.state(None)), *people.items()] if state}

    def keep(self, batch: Batch) -> None:
        """All but its learning."""
        entries = {who: entry for who in {*batch.seen, *batch.state} if who and (entry := self._still(who))}
        for who, entry in entries.items():
            person = entry.person._replace(last_seen=batch.seen.get(who, entry.person.last_seen))
            self._store.update(entry._replace(person=person, state=batch.state.get(who, entry.state)))
        if None in batch.state:
            self._store.write(SITE, "policy", encode(batch.state[None]))
        removed = {who for who in {who for who, _ in batch.audit} if who and self._was_removed(who)}
        self._log((who.name if who else SITE, line) for who, line in batch.audit if who not in removed)

    def note(self, event: str, name: str | None, by: str | None, **details: object) -> None:
        """Logs an operator's action. A line with a name is erased with that person."""
        given = {key: value for key, value in {"by": by, **details}.items() if value}
        self._log([(name or SITE, audit_line(event, name=name, **given))])

    def unblock(self, who: Who | None) -> None:
        """None is everyone, and the door."""
        # Never the same twice, so that it also overtakes what a running policy has not saved.
        state = {"unblocked": os.urandom(4).hex()}
        self.keep(Batch(state=dict.fromkeys([who] if who else [None, *self.states()], state)))

    def audit_days(self) -> float | None:
        """The store keeps a policy's limit, so that every other writer heeds it too."""
        with suppress(DamageError):  # a policy writes it again
            return float(self._store.read(SITE, "audit_days"))
        return None

    def keep_log_for(self, days: float | None) -> None:
        """Erases older lines. None is no limit."""
        if days is None:
            self._store.erase_record(SITE, "audit_days")
            return
        if days != self.audit_days():
            self._store.write(SITE, "audit_days", encode(days))
        oldest, old, expired = timestamp(days * DAY_SECONDS), not days, []
        for line in self._store.lines():
            if days and "time" in line.content:  # a damaged line has none, and goes with the one before it
                old = line.content["time"] < oldest
            if old:
                expired.append(line)
        self._store.erase_lines(expired)

    def lessons(self, batch: Batch, people: Iterable[Who]) -> dict[str, list[Speech]]:
        """What the batch has for these people to learn, if it still applies."""
        return {
            who.name: batch.learn[who]
            for who in people
            if batch.learn[who] and self._still(who) and batch.epochs.get(who) in (None, self.epoch(who.name))
        }

    def epoch(self, name: str) -> bytes:
        owners = [owner for owner in (SITE, name) if self._store.has_record(owner, "epoch")]
        return b"".join(self._store.read(owner, "epoch") for owner in owners)

    def end_epoch(self, owner: str) -> None:
        """Voids what any policy has learnt of a person, or of everyone, and has yet to save."""
        self._store.write(owner, "epoch", os.urandom(8))

    def _log(self, lines: Iterable[tuple[str, Json]]) -> None:
        if self.audit_days() != 0:
            for owner, line in lines:
                self._store.log(owner, line)

    def _was_removed(self, who: Who) -> bool:
        """Not if they are only damaged, or if a restore took them away and left their lines."""
        with suppress(DamageError):
            entry = self._store.entry(who.name)
            return entry.identity != who.identity if entry else not self._store.has_lines(who.name)
        return False

    def _still(self, who: Who) -> Entry | None:
        return entry if (entry := self._store.entry(who.name)) and entry.identity == who.identity else None
