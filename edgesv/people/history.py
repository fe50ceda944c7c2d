"""What a door remembers besides voices: the log, lock-outs and last seen. A restore carries it over."""

import heapq
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

from ..errors import DamageError
from ..storage.store import SHARED, Entry, Json, Line, Store, encode
from .ledger import Ledger
from .roster import Roster
from .standing import Standing


@dataclass
class History:
    lines: list[Line] = field(default_factory=list)
    entries: dict[str, Entry] = field(default_factory=dict)
    door_tally: Json | None = None
    audit_days: float | None = None
    clock: float = 0
    standing: Standing = field(default_factory=Standing)

    def salvage(self, store: Store, backup: Roster) -> None:
        """Takes as much as can be read."""
        self.standing.salvage(store, backup)
        with suppress(DamageError), store.translating_errors():
            for line in store.lines():
                self.lines.append(line)
        with suppress(DamageError), store.translating_errors():
            for name in store.names():
                with suppress(DamageError):
                    self.entries |= {name: entry} if (entry := store.entry(name)) else {}
        with suppress(DamageError), store.translating_errors():
            self.door_tally, self.audit_days = Ledger(store).tally(None), Ledger(store).audit_days()
            self.clock = Ledger(store).calendar.recorded()

    def lay_over(self, roster: Roster) -> None:
        """`roster` holds what a backup does."""
        removed = self.standing.lay_over(roster)
        self.lines = [line for line in self.lines if line.owner not in removed]
        store, ledger, entries = roster.store, roster.ledger, roster.store.entries()
        if self.clock:
            ledger.calendar.set(self.clock)
        for entry in entries:
            if own := self.entries.get(entry.person.name):
                store.update(entry.continuing(own))
                # An old backup lets nobody back in. In a group, their cards have seen to that.
                if not self.standing.group and ledger.calendar.is_past(day := own.person.valid_until):
                    roster.amend([entry.person._replace(valid_until=day)])
        if self.door_tally is not None:
            store.write(SHARED, "policy", encode(self.door_tally))
        store.replace_lines(self._merged(list(store.lines()), entries))
        ledger.keep_log_for(ledger.audit_days() if self.door_tally is None else self.audit_days)

    def _merged(self, theirs: list[Line], entries: list[Entry]) -> list[Line]:
        only_theirs = _without(theirs, self.lines)
        if any(line.content.get("event") == "remove" for line in _without(self.lines, theirs)):
            # It brings back a voice, but not the history that was erased with it.
            identities = {entry.identity for entry in self.entries.values()}
            owners = {SHARED, *(entry.person.name for entry in entries if entry.identity in identities)}
            only_theirs = [line for line in only_theirs if line.owner in owners]
        return list(heapq.merge(only_theirs, self.lines, key=lambda line: line.content.get("time", "")))


def _without(lines: list[Line], others: list[Line]) -> list[Line]:
    """Equal lines count separately: one second can hold several."""
    shared, rest = Counter(encode(line.content) for line in others), []
    for line in lines:
        shared[key := encode(line.content)] -= 1
        if shared[key] < 0:
            rest.append(line)
    return rest
