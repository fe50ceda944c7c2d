"""Keeps each person's card true to what is done at this door, whether or not a sync runs."""

import re
from collections.abc import Callable, Container, Mapping
from contextlib import suppress

from ..errors import DamageError, Error
from ..storage.cards import NOBODY, CardRow
from ..storage.container import Part
from ..storage.store import SHARED, Person, Store
from . import merge
from .merge import Card, Voice
from .names import normal_name

# The last valid day of someone whom a conflict shuts out. As a day, it holds in exports and firmware too.
SHUT_OUT = "1970-01-01"

_TAG = " (#"
_TAGGED = re.compile(r"(.+) \(#[0-9a-f]{8}\)")


def plain_name(name: str) -> str:
    """What is left must be a name, or nobody could remove its bearer."""
    while (tagged := _TAGGED.fullmatch(name)) and normal_name(tagged[1]) == tagged[1]:
        name = tagged[1]
    return name


def tagged_name(name: str, card_id: str) -> str:
    """For all but the first of those who were given one name."""
    return f"{plain_name(name)}{_TAG}{card_id[:8]})"


class Cards:
    """Call it inside one of the store's transactions. `enrolment` gives a person's records as enrolled."""

    def __init__(self, store: Store, enrolment: Callable[[str], Mapping[str, Part]]) -> None:
        self._store, self._table, self._enrolment = store, store.cards, enrolment

    @property
    def in_group(self) -> bool:
        """Whether the store has ever been synced."""
        return self._store.has_record(SHARED, "group")

    def of(self, name: str) -> Card:
        """Someone whose card is missing or damaged gets one that is made from their records."""
        if (row := self._table.of(name)) and row.data:
            return merge.decode_card(row.data)
        if not (entry := self._store.entry(name)):
            raise self._store.damaged_record(name, "enrolment")
        person = entry.person
        if row and merge.is_id(row.id):
            return merge.describing(Card(row.id, self._voice(person)), person)
        card = self._derived(person)
        return card._replace(id=merge.new_id()) if self._table.find(card.id) else card

    def before_replacing(self, name: str) -> Card | None:
        with suppress(DamageError):
            return self.of(name)
        self.bury(name)
        return None

    def keep(self, name: str, card: Card) -> None:
        self._store.upgrade()
        self._table.put(card.id, name, card.encoded())

    def enrolled(self, person: Person, earlier: Card | None) -> None:
        if self._are_kept():
            voice = self._voice(person)
            card = earlier.replaced(voice) if earlier else merge.first_card(merge.new_id(), person, voice)
            self.keep(person.name, card)

    def extended(self, person: Person, card: Card) -> None:
        if self._are_kept() and card.voice:
            voice = self._voice(person)._replace(generation=card.voice.generation)
            self.keep(person.name, card._replace(voice=voice))

    def amended(self, old: Person, new: Person, restated: Container[str]) -> None:
        """Stating a field again ends a dispute about it."""
        card, values = self.of(old.name), merge.values_of(new)
        again = {field: values.get(field) for field in card.disputed() if field in restated}
        if stated := again | merge.changes(old, new):
            self.keep(new.name, card.stating(stated))

    def imported(self, person: Person, own: Card | None, exported: Card | None) -> None:
        """`own` is the card that the name had before."""
        if not (exported or self._are_kept()):
            return
        card = exported or self._derived(person)
        row = self._table.find(card.id)
        if row and row.owner == NOBODY and self.in_group:
            raise Error(
                f"{person.name!r} was removed from this group of doors; "
                "enrol them again, or import an export without them"
            )
        if own and own.id == card.id:
            card = card.merged(own)
        elif own and self.in_group:
            card = own
        elif row and row.owner != NOBODY:  # they are here under another name too
            card = card._replace(id=merge.new_id())
        voice = self._voice(person)
        if card.has_old_voice or not card.voice or card.voice.digest != voice.digest:
            card = card.replaced(voice)
        self.keep(person.name, merge.describing(card, person))

    def bury(self, name: str) -> None:
        """Call it before they are erased. Only their id stays."""
        with suppress(DamageError):  # which hides the id only of someone who never had a card
            row = self._table.of(name)
            self._table.put(row.id if row else self.of(name).id, NOBODY, b"")

    def rivals(self, name: str) -> list[str]:
        """The others who were given this name, if it is a plain one."""
        rows = self._namesakes(name) if self.in_group and name == plain_name(name) else []
        return [row.owner for row in rows if row.owner != name]

    def free_name(self, card: Card) -> str:
        """Under which to store a newcomer, until `settle`."""
        name = plain_name(card.name)
        return tagged_name(name, card.id) if self._store.has(name) else name

    def settle(self, *names: str) -> bool:
        """Gives the people with these names the names and details that their cards call for, alike at every
        door. Returns whether anyone was renamed."""
        renamed = False
        for name in dict.fromkeys(map(plain_name, names if self.in_group else ())):
            rows = self._namesakes(name)
            for row in reversed(rows):  # the first may need the name that another gives up
                with suppress(DamageError):  # which must not block what is done for another
                    card = self.of(row.owner)
                    self._show(row.owner, card, is_contested=len(rows) > 1)
                    due = name if row is rows[0] else tagged_name(name, row.id)
                    renamed |= due != row.owner and self.move(row.owner, due, card)
        return renamed

    def move(self, old: str, new: str, card: Card) -> bool:
        if (new != old and self._store.has(new)) or not (entry := self._store.entry(old)):
            return False
        if new != old:
            self._store.rename(entry, new)
        self.keep(new, card)
        return True

    def _show(self, name: str, card: Card, is_contested: bool) -> None:
        if entry := self._store.entry(name):
            shown = card.person()._replace(name=name, last_seen=entry.person.last_seen)
            if is_contested or card.has_rival_voices or card.has_old_voice:
                shown = shown._replace(valid_until=SHUT_OUT)
            if shown != entry.person:
                self._store.update(entry._replace(person=shown))

    def _namesakes(self, name: str) -> list[CardRow]:
        rows = [self._table.of(name), *self._table.starting(name + _TAG)]
        return sorted((row for row in rows if row and plain_name(row.owner) == name), key=lambda row: row.id)

    def _are_kept(self) -> bool:
        """The release that reads format 1 would leave a card behind at a removal."""
        return self._store.is_a_file and self._store.format > 1

    def _derived(self, person: Person) -> Card:
        """Doors that share a person from format 1 find the same id. Without the voice, it tells nothing."""
        voice = self._voice(person)
        card_id = merge.digest(person.name.encode(), person.enrolled_at.encode(), voice.digest.encode())
        return merge.first_card(card_id, person, voice)

    def _voice(self, person: Person) -> Voice:
        digest = merge.voice_digest(self._enrolment(person.name))
        return Voice(0, person.takes, digest, person.enrolled_at, float(person.speech_seconds))
