"""Takes in what other doors know of people. Call it inside a write to a store that is in a group."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from ..errors import DamageError
from ..scoring.scorers import Scorer
from ..storage.cards import NOBODY
from ..storage.container import Part
from .cards import plain_name
from .details import details_of
from .merge import Card
from .roster import Roster

BY_SYNC = "sync"


class Arrival(NamedTuple):
    card: Card
    records: Mapping[str, Part] | None = None  # of the card's voice, checked; without them this door's stays


def take_in(roster: Roster, arrivals: Iterable[Arrival], logged: bool = True) -> None:
    intake = _Intake(roster, roster.change(), logged)
    for card, records in arrivals:
        intake.take(card, records)
    if intake.pool_is_stale:
        roster.change().rebuild()


class _Intake:
    def __init__(self, roster: Roster, scorer: Scorer, logged: bool) -> None:
        self._roster, self._scorer, self._logged = roster, scorer, logged
        self._store, self._cards = roster.store, roster.cards
        self.pool_is_stale = False

    def take(self, card: Card, records: Mapping[str, Part] | None) -> None:
        row = self._store.cards.find(card.id)
        if row and row.owner == NOBODY:
            return
        if row and card.voice:
            self._merge(row.owner, card, records)
        elif row:
            self._cards.bury(row.owner)
            self._store.erase(row.owner)
            self._note("remove", None)
            self._settle(row.owner, voices_changed=True)
        elif not card.voice:
            self._store.cards.put(card.id, NOBODY, b"")
        elif records:
            self._keep_voice(name := self._cards.free_name(card), card, records)
            self._cards.keep(name, card)
            self._settle(name, voices_changed=True)

    def _merge(self, name: str, card: Card, records: Mapping[str, Part] | None) -> None:
        own = self._cards.of(name)
        card, before = own.merged(card), own.person()
        if records and card.voice != own.voice:
            self._keep_voice(name, card, records)
            self.pool_is_stale = True
        elif (card := card._replace(voice=own.voice)) == own:
            return
        self._cards.keep(name, card)
        after = details_of(card.person())
        if changed := [key for key, old in details_of(before).items() if after[key] != old]:
            self._note("update", name, changed=" ".join(changed))
        if plain_name(card.name) != plain_name(name):
            # Someone too damaged to rename still gets the other details.
            with suppress(DamageError):
                if self._cards.move(name, new := self._cards.free_name(card), card):
                    self._note("rename", new)
                    self._settle(new, voices_changed=True)
        self._settle(name)

    def _keep_voice(self, name: str, card: Card, records: Mapping[str, Part]) -> None:
        taken = self._store.has(name)
        earlier = self._roster.erase_voice(name) if taken else None
        self._scorer.adopt(name, records)
        self._store.add(card.person()._replace(name=name), earlier)
        self._note("import", name, replaced=taken)

    def _settle(self, name: str, voices_changed: bool = False) -> None:
        self.pool_is_stale |= self._cards.settle(name) or voices_changed

    def _note(self, event: str, name: str | None, **details: object) -> None:
        if self._logged:
            self._roster.ledger.note(event, name, BY_SYNC, **details)
