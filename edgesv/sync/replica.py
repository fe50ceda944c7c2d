"""A store as sync sees it: its cards in memory, kept current by short transactions that never wait long."""

import json
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress

from ..errors import DamageError, Error
from ..model.setup import Setup
from ..people.arrivals import Arrival, take_in
from ..people.handle import Handle
from ..people.merge import Card, Voice, decode_card, digest, is_id
from ..people.roster import Member, Roster, as_enrolled
from ..storage.cards import NOBODY, CardRow
from ..storage.container import Part
from ..storage.store import SHARED, Person, encode
from .conflicts import Conflicts

_PATIENCE_SECONDS = 0.05  # for another process's lock, since this process's attempts wait meanwhile
_ROWS_A_READ, _CARDS_A_WRITE = 500, 50


def model_of(setup: Setup) -> str:
    """Doors with the same one can use each other's voices."""
    return digest(setup.mode.encode(), setup.system.encode(), setup.stored_model())


class Replica:
    def __init__(self, handle: Handle, shelf: str) -> None:
        self._handle, self._shelf = handle, shelf
        self._epoch: bytes | None = None
        self.old_shelves: list[str] = []  # where it has put people before, under another key or group
        self._turn, self.awaits_sync = 0, False
        self._cardless: list[str] = []
        self._start_over()

    @property
    def digest(self) -> str:
        return f"{self._sum:032x}"

    @property
    def cards_to_make(self) -> int:
        return len(self._cardless)

    def refresh(self) -> list[str]:
        """Returns the ids whose cards have changed. After a restore it is not `ready` for some calls."""
        with self._transaction() as roster:
            epoch, table = roster.ledger.epoch(SHARED), roster.store.cards
            self.awaits_sync = roster.awaits_sync
            if epoch != self._epoch or table.last_turn() < self._turn:
                self._start_over()
                self._cardless, self._epoch = table.lacking(), epoch
                return []
            rows = table.since(self._turn, _ROWS_A_READ)
        if not self._has_joined:
            self._join()
        if damaged := [row for row in rows if row.data is None and row.owner != NOBODY]:
            self._mend(damaged)
        if self._cardless:
            self._make_cards()
            return []
        cards = [self._card(row) for row in rows if is_id(row.id) and (row.data or row.owner == NOBODY)]
        for card in cards:
            self._remember(card)
        self._turn = rows[-1].turn if rows else self._turn
        self.is_current = len(rows) < _ROWS_A_READ
        self.ready |= self.is_current
        return [card.id for card in cards]

    def take_in(self, arrivals: Sequence[Arrival]) -> None:
        try:
            with self._transaction(write=True) as roster:
                take_in(roster, arrivals)
        except DamageError:
            if len(arrivals) == 1:
                self.damaged.add(arrivals[0].card.id)
            for arrival in arrivals if len(arrivals) > 1 else ():
                self.take_in([arrival])

    def accepts(self, records: dict[str, Part]) -> bool:
        """Whether they are a voice of this store's model."""
        with self._transaction() as roster:
            roster.count()  # so that a fault of the store's is not taken for one of theirs
            with suppress(Error, ValueError):
                roster.check_member(Member(Person("", "", 0, 0), records))
                return True
        return False

    def voice(self, card_id: str) -> tuple[Voice, Mapping[str, Part]] | None:
        """As it is now, so never that of someone who has just been removed."""
        with self._transaction() as roster:
            row = roster.store.cards.find(card_id)
            if row and row.owner != NOBODY and row.data and (voice := decode_card(row.data).voice):
                with suppress(DamageError):
                    return voice, as_enrolled(roster.records(row.owner))
                self.damaged.add(card_id)
        return None

    def put_in_service(self) -> None:
        with self._transaction(write=True) as roster:
            if roster.ledger.epoch(SHARED) == self._epoch:  # or another restore has come between
                roster.await_sync(False)
                self.awaits_sync = False

    def forget_old_shelves(self) -> None:
        with self._transaction(write=True) as roster:
            roster.store.write(SHARED, "group", encode([self._shelf]))
        self.old_shelves = []

    def _start_over(self) -> None:
        self.cards: dict[str, Card] = {}
        self.damaged: set[str] = set()
        self.conflicts, self.people = Conflicts(), 0
        self.ready = self.is_current = self._has_joined = False
        self._turn = self._sum = 0

    def _transaction(self, write: bool = False) -> AbstractContextManager[Roster]:
        return self._handle.transaction(write, _PATIENCE_SECONDS)

    def _join(self) -> None:
        shelves = []
        with self._transaction() as roster, suppress(DamageError):  # as it is if it is missing
            shelves = json.loads(roster.store.read(SHARED, "group"))
        self.old_shelves = [shelf for shelf in shelves if shelf != self._shelf]
        if self._shelf not in shelves:
            with self._transaction(write=True) as roster:
                roster.store.upgrade()
                roster.store.write(SHARED, "group", encode([*shelves, self._shelf]))
        self._has_joined = True

    def _mend(self, rows: list[CardRow]) -> None:
        with self._transaction(write=True) as roster:
            for row in (row for row in rows if roster.store.cards.find(row.id) == row):
                if roster.store.has(row.owner):
                    self._make_card(roster, row.owner)
                else:
                    roster.store.cards.drop(row)

    def _make_cards(self) -> None:
        """For the people of format 1."""
        with self._transaction(write=True) as roster:
            for name in self._cardless[-_CARDS_A_WRITE:]:
                if roster.store.has(name):
                    self._make_card(roster, name)
        del self._cardless[-_CARDS_A_WRITE:]

    def _make_card(self, roster: Roster, name: str) -> None:
        try:
            roster.cards.keep(name, roster.cards.of(name))
        except DamageError:
            self.damaged.add(name)

    def _card(self, row: CardRow) -> Card:
        return decode_card(row.data) if row.data and row.owner != NOBODY else Card(row.id)

    def _remember(self, card: Card) -> None:
        old, self.cards[card.id] = self.cards.get(card.id), card
        for one, sign in (old, -1), (card, 1):
            if one:
                self._sum ^= int(digest(one.encoded()), 16)
                self.people += sign * bool(one.voice)
        self.conflicts.change(old, card)
        self.damaged.discard(card.id)
