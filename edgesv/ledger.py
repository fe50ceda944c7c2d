"""What a policy asks of a `Verifier` and hands back to it, and how the store keeps that."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from .decision import Decision
from .errors import DamageError
from .listening import Speech
from .store import SITE, Entry, Json, Store, encode


class Who(NamedTuple):
    """One enrolment of a name. It stops matching once the person is removed or replaced."""

    name: str
    identity: str


class Ruling(NamedTuple):
    decision: Decision
    # The claimed person. With no claim, the best match even if rejected, or None if nobody was scored.
    who: Who | None
    on_phrase: bool = False  # it was scored, and no phrase check ruled everyone out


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
        named = {*batch.seen, *batch.state, *(who for who, _ in batch.audit)}
        entries = {who: entry for who in named if who and (entry := self._still(who))}
        for who, entry in entries.items():
            person = entry.person._replace(last_seen=batch.seen.get(who, entry.person.last_seen))
            self._store.update(entry._replace(person=person, state=batch.state.get(who, entry.state)))
        if None in batch.state:
            self._store.write(SITE, "policy", encode(batch.state[None]))
        for owner, line in batch.audit:
            if owner is None or owner in entries:
                self._store.log(owner.name if owner else SITE, line)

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

    def _still(self, who: Who) -> Entry | None:
        return entry if (entry := self._store.entry(who.name)) and entry.identity == who.identity else None
