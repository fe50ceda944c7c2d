"""What a store knows of its group's people. A restore carries it over, so that a backup undoes nothing."""

from contextlib import suppress
from dataclasses import dataclass, field

from ..errors import DamageError
from ..storage.cards import NOBODY, CardRow
from ..storage.store import SHARED, Store
from .arrivals import Arrival, take_in
from .merge import Card, decode_card, is_id
from .roster import Roster, as_enrolled

_MOST_VOICES = 1000  # that wait in memory. Any others come again from the group


@dataclass
class Standing:
    group: bytes | None = None
    is_whole: bool = False  # it has all that the backup's own store knew, so it need not wait for the group
    removed: list[str] = field(default_factory=list)  # ids
    people: dict[str, Arrival] = field(default_factory=dict)  # by id
    names: dict[str, str] = field(default_factory=dict)  # by id

    def salvage(self, store: Store, backup: Roster) -> None:
        """Takes as much as can be read, and the voices that are newer than the backup's."""
        rows, is_alike, room = list[CardRow](), False, _MOST_VOICES
        with suppress(DamageError), store.translating_errors():
            if store.has_record(SHARED, "group"):
                self.group = b"[]"
                self.group = store.read(SHARED, "group")
        with suppress(DamageError), store.translating_errors():
            while more := store.cards.since(rows[-1].turn if rows else 0, 10):
                rows += more
            is_own = store.origin == backup.store.origin and not store.has_record(SHARED, "unsynced")
            self.is_whole = bool(self.group) and is_own and all(row.data is not None for row in rows)
        with suppress(DamageError), store.translating_errors():
            is_alike = not Roster.load(store).setup.difference(backup.setup)
        self.removed = [row.id for row in rows if row.owner == NOBODY and is_id(row.id)]
        for row in rows:
            if row.owner != NOBODY and row.data:
                self.people[row.id], self.names[row.id] = Arrival(card := decode_card(row.data)), row.owner
                if self.group and is_alike and room and _lacks_voice(backup.store, card):
                    with suppress(DamageError), store.translating_errors():
                        records = as_enrolled(backup.reading(store).records(row.owner))
                        self.people[row.id], room = Arrival(card, records), room - 1

    def lay_over(self, roster: Roster) -> set[str]:
        """`roster` holds what a backup does. Returns the names of any whom it knows to be removed."""
        store = roster.store
        if self.group:
            store.upgrade()
            store.write(SHARED, "group", self.group)
        if not roster.cards.in_group:
            return set()
        for name in store.cards.lacking():
            card = roster.cards.of(name)
            if self.group and (self.people or self.removed) and card.id not in self.people:
                store.erase(name)  # removed since, or an earlier voice that format 1 gave no card
            else:
                roster.cards.keep(name, card)
        removals = [Arrival(Card(card_id)) for card_id in self.removed]
        take_in(roster, [*removals, *self.people.values()], logged=False)
        roster.change().rebuild()
        roster.await_sync(not self.is_whole)
        rows = (store.cards.find(card_id) for card_id in self.names)
        return {self.names[row.id] for row in rows if row and row.owner == NOBODY}


def _lacks_voice(backup: Store, card: Card) -> bool:
    row = backup.cards.find(card.id)
    return not (row and row.data and (row.owner == NOBODY or decode_card(row.data).voice == card.voice))
