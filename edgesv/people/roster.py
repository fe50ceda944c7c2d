"""The people in one store, with the model and system that it was made with."""

import json
import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from ..audio.listening import Speech
from ..errors import DamageError, EnrollmentError, Error, StoreError, UnknownPersonError
from ..events import timestamp
from ..model.model import MODEL, read_model
from ..model.setup import Setup
from ..native.records import Evidence
from ..scoring.fused import Lessons
from ..scoring.scorers import Scorer, make_scorer
from ..storage.container import Container, Part
from ..storage.store import SHARED, Entry, Person, Store, encode
from .details import details_of
from .enrollment import Takes
from .ledger import Ledger, Who
from .names import normal_name, unknown_person

if TYPE_CHECKING:
    from .cards import Cards
    from .merge import Card

AWAITS_SYNC = "this store came from a backup, and lets nobody in until it has synced with its group"

_FEW_BADGES = 20  # searching for each of these is quicker than reading everyone


class Member(NamedTuple):
    """A person as they move between doors."""

    person: Person
    records: dict[str, Part]


@dataclass
class _View:
    """What holds until the store's stamp changes. A policy's small commits leave that alone."""

    stamp: bytes
    scorer: Scorer
    setup: Setup
    count: int
    awaits_sync: bool
    known: dict[str, Who] = field(default_factory=dict)
    last_days: dict[str, str | None] = field(default_factory=dict)  # of those who are known


class Roster:
    """Call it inside one of the store's transactions."""

    def __init__(self, store: Store, setup: Setup) -> None:
        self.store, self.setup, self.ledger = store, setup, Ledger(store)
        self._settings = store.read(SHARED, "settings")
        self._cached: _View | None = None
        self._revision = -1

    @property
    def cards(self) -> "Cards":
        from .cards import Cards  # an attempt needs none

        return Cards(self.store, lambda name: as_enrolled(self.records(name)))

    @classmethod
    def create(cls, store: Store, setup: Setup) -> "Roster":
        model = setup.stored_model()
        store.create_tables()
        store.write(SHARED, "settings", encode([setup.mode, setup.system, zlib.crc32(model)]))
        store.write(SHARED, "calibration", encode(setup.threshold_shift))
        store.write(SHARED, "policy", encode({}))
        store.write(SHARED, "stamp", b"")
        store.write(SHARED, "origin", os.urandom(8))
        store.write(SHARED, "model", model)
        if setup.outside and store.is_a_file:
            store.write(SHARED, "onnx", setup.outside.onnx())
        roster = cls(store, setup)
        roster.change().rebuild()
        return roster

    @classmethod
    def load(cls, store: Store) -> "Roster":
        file = Container(store.read_aligned(SHARED, "model"), MODEL, f"the model in {store.label}")
        model = read_model(file, partial(store.read_apart, SHARED, "onnx"))
        mode, system, _ = json.loads(store.read(SHARED, "settings"))
        return cls(store, Setup(model, mode, system).checked())

    def reading(self, store: Store) -> "Roster":
        """The same people, through another connection to the file."""
        other = Roster(store, self.setup)
        other._settings = self._settings
        return other

    def count(self) -> int:
        return self._view().count

    def entry(self, name: str) -> Entry:
        if not (normal := normal_name(name)) or not (entry := self.store.entry(normal)):
            raise unknown_person(name)
        return entry

    def who(self, name: str) -> Who:
        known = self._view().known
        if not (isinstance(name, str) and name in known):
            entry = self.entry(name)
            name = entry.person.name
            known[name] = Who(name, entry.identity)
            self._view().last_days[name] = entry.person.valid_until
        return known[name]

    def bar(self, who: Who) -> str | None:
        """Why they cannot come in today, if so."""
        if self._view().awaits_sync:
            raise StoreError(AWAITS_SYNC)
        return self.ledger.calendar.bar(self._view().last_days[self.who(who.name).name])

    def holder(self, badge: object) -> Who:
        """A badge that two people have opens for neither."""
        if not (holders := self.holders(normal_name(badge) or "")):
            raise UnknownPersonError("nobody has that badge")
        if holders[1:]:
            raise Error(f"that badge was given to both {holders[0]!r} and {holders[1]!r}; take it from one")
        return self.who(holders[0])

    def holders(self, badge: str) -> list[str]:
        return [entry.person.name for entry in self.store.entries_with(badge) if badge in entry.person.badges]

    def known_name(self, name: object) -> str:
        """Unlike `who`, it finds a damaged person too."""
        if not (normal := normal_name(name)) or not self.store.has(normal):
            raise unknown_person(name)
        return normal

    def check_free(self, name: str, choices: str) -> None:
        if self.store.has(name):
            raise EnrollmentError(f"{name!r} is already enrolled; choose {choices}", "already_enrolled")

    def member(self, person: Person) -> Member:
        return Member(person, self._view().scorer.records(person.name))

    def records(self, name: str) -> dict[str, Part]:
        """Unlike `member`, it caches nothing, so it may be called in the middle of a change."""
        return make_scorer(self.store, self.setup).records(name)

    def check(self) -> list[str]:
        """Returns the names, sorted, if nothing is damaged but lines of the audit log."""
        names = sorted(self.member(person).person.name for person in self.store.people())
        self.store.check()
        return names

    def add(self, name: str, takes: Sequence[Speech]) -> Person:
        """In place of the voice that the name has, if any."""
        earlier = card = None
        if self.store.has(name):
            self._erase(self.cards.rivals(name))
            card, earlier = self.cards.before_replacing(name), self.erase_voice(name)
            self.change().forget(name)
        former = card.person() if card else earlier.person if earlier else None
        scorer, details = self.change(), details_of(former) if former else {"notes": {}}
        person = self.store.add(
            Person(name, timestamp(), len(takes), self.setup.seconds(takes), **details), earlier
        )
        scorer.add(name, takes)
        self.cards.enrolled(person, card)
        self._settle(name)
        return person

    def namesakes(self, name: str, takes: Sequence[Speech], false_accept_rate: float) -> list[str]:
        """The other names that this voice seems to have."""
        threshold = self.threshold(false_accept_rate / max(1, self.count()))
        with suppress(DamageError):
            return [other for other in self._view().scorer.namesakes(takes, threshold) if other != name]
        return []

    def amend(self, people: Iterable[Person], restated: Sequence[str] = ()) -> dict[str, list[str]]:
        """Gives them these details. Returns those who changed, each with what did. The `restated` fields of
        their cards were given by an operator, which ends a conflict even if it changes nothing here."""
        changed = {}
        for person in people:
            entry, new = self.entry(person.name), details_of(person)
            keys = [key for key, old in details_of(entry.person).items() if new[key] != old]
            if keys or restated:
                self.cards.amended(entry.person, person := entry.person._replace(**new), restated)
            if keys:
                self.store.update(entry._replace(person=person))
                changed[person.name] = keys
        if changed:
            self.change()
            self._settle(*changed)
        return changed

    def check_badges(self, people: Iterable[Person]) -> None:
        """Raises if any of theirs is someone else's too."""
        holders = {badge: person.name for person in people for badge in person.badges}
        if len(holders) > _FEW_BADGES:
            others = self.store.people()
        else:
            others = [entry.person for badge in holders for entry in self.store.entries_with(badge)]
        for other in others:
            for name in {holders.get(badge, other.name) for badge in other.badges} - {other.name}:
                raise Error(f"a badge of {name!r} is {other.name!r}'s already; take it from them first")

    def rename(self, entry: Entry, name: str) -> None:
        self.change()
        old, cards = entry.person.name, self.cards
        cards.move(old, name, cards.of(old).stating({"name": name}))
        cards.settle(old, name)
        self.change().rebuild()  # the pool is in order of name

    def check_member(self, member: Member) -> None:
        self._view().scorer.check_records(member.records)

    def admit(
        self, members: Iterable[Member], update: bool = False, cards: Mapping[str, "Card"] | None = None
    ) -> dict[str, bool]:
        """Each has been checked, and replaces the voice of that name. An `update` leaves a voice that was
        enrolled alike as it is. Returns those who changed, each with whether the name was taken."""
        scorer, changed = self.change(), dict[str, bool]()
        names = []
        for member in members:
            person, name = member.person, member.person.name
            own = self.cards.before_replacing(name) if (taken := self.store.has(name)) else None
            if update and self._has_enrolment(member):
                changed |= dict.fromkeys(self.amend([person]), True)
            else:
                changed[name] = taken
                if (earlier := self.erase_voice(name) if taken else None) and update:
                    person = person._replace(last_seen=None)  # this door's own stays
                scorer.adopt(name, member.records)
                self.store.add(person, earlier)
            self.cards.imported(person, own, (cards or {}).get(name))
            names.append(name)
        self.cards.settle(*names)
        self.change().rebuild()
        return changed

    def extend(self, name: str, takes: Takes, supervised: bool = False) -> Person:
        entry, scorer = self.entry(name), self.change()
        takes.check(adding=True, person=scorer.enrolled(name), supervised=supervised)
        card = self.cards.of(name)
        scorer.extend(name, takes.speech)
        self.ledger.end_epoch(name)
        person = entry.person._replace(
            takes=entry.person.takes + len(takes.speech),
            speech_seconds=entry.person.speech_seconds + self.setup.seconds(takes.speech),
        )
        self.store.update(entry._replace(person=person))
        self.cards.extended(person, card)
        return person

    def remove(self, name: object) -> None:
        """Also someone who is damaged, or of whom a restore has left only lines. A name that was given out
        twice is taken from both."""
        if not (normal := normal_name(name)) or not (self.store.has(normal) or self.store.has_lines(normal)):
            raise unknown_person(name)
        self._erase([*self.cards.rivals(normal), normal])
        self._settle(normal)

    def remove_all(self, names: Sequence[str]) -> None:
        """Outside a group. What everyone shares is made again once, and not for each."""
        self.change()
        for name in names:
            self.cards.bury(name)
        self.store.erase(*names)
        self.change().rebuild()

    def learn(self, lessons: Lessons) -> None:
        if lessons:
            self.change().learn(lessons)

    def unlearn(self, name: str | None) -> list[str]:
        """None is everyone."""
        self.ledger.end_epoch(name or SHARED)
        return self.change().unlearn([name] if name else [person.name for person in self.store.people()])

    def pool(self, names: Sequence[str] | None) -> bytes:
        return self._view().scorer.pool(names)

    def candidates(self, speech: Speech) -> list[str]:
        return self._view().scorer.candidates(speech)

    def compare(self, names: Sequence[str], speech: Speech, lessons: Lessons | None = None) -> Evidence:
        return self._view().scorer.compare(names, speech, lessons or {})

    def ending(self, name: str, speech: Speech) -> int:
        return self._view().scorer.ending(name, speech)

    def comparable(
        self, names: Sequence[str], speech: Speech, lessons: Callable[[Sequence[str]], Lessons]
    ) -> list[str]:
        """Those who are not damaged."""
        intact = []
        for name in names:
            with suppress(DamageError):
                self.compare([name], speech, lessons([name]))
                intact.append(name)
        return intact

    def calibrated_setup(self) -> Setup:
        return self._view().setup

    def shift_threshold(self, shift: float) -> None:
        self.change()
        self.store.write(SHARED, "calibration", encode(shift))

    def crowd(self) -> int:
        """How many people the threshold allows for."""
        return self.count() if self.setup.parts.rises_in_a_crowd else 1

    def threshold(self, false_accept_rate: float) -> float:
        return self.calibrated_setup().threshold(false_accept_rate, self.crowd())

    def start_afresh(self) -> None:
        """After a restore: no reader's cache holds, nor any learning that a policy has yet to save."""
        self.change()
        self.ledger.end_epoch(SHARED)

    @property
    def awaits_sync(self) -> bool:
        """Whether it may hold people whom its group has removed, and cannot tell whom."""
        return self.store.has_record(SHARED, "unsynced")

    def await_sync(self, waits: bool) -> None:
        self.change()
        if waits:
            self.store.write(SHARED, "unsynced", b"")
        else:
            self.store.erase_record(SHARED, "unsynced")

    def erase_voice(self, name: str) -> Entry | None:
        """Returns what the next one continues, unless that is damaged."""
        earlier = None
        with suppress(DamageError):
            earlier = self.store.entry(name)
        self.store.erase_voice(name)
        self.ledger.end_epoch(name)
        return earlier

    def change(self) -> Scorer:
        """Whatever can alter a decision calls this. It gives a scorer with nothing cached."""
        self._view()
        self._cached = None
        self.store.write(SHARED, "stamp", os.urandom(8))
        return make_scorer(self.store, self.setup)

    def _erase(self, names: Iterable[str]) -> None:
        for name in names:
            scorer = self.change()
            self.cards.bury(name)
            self.store.erase(name)
            scorer.forget(name)

    def _settle(self, *names: str) -> None:
        if self.cards.settle(*names):
            self.change().rebuild()

    def _has_enrolment(self, member: Member) -> bool:
        """Whatever either door has learnt since."""
        with suppress(DamageError):
            if entry := self.store.entry(member.person.name):
                return as_enrolled(self.records(entry.person.name)) == as_enrolled(member.records)
        return False

    def _view(self) -> _View:
        store = self.store
        if self._cached is None or self._revision != store.revision:
            stamp = store.read(SHARED, "stamp")
            if self._cached is None or self._cached.stamp != stamp:
                self._check_settings()
                setup = self.setup._replace(threshold_shift=json.loads(store.read(SHARED, "calibration")))
                self._cached = _View(
                    stamp, make_scorer(store, self.setup), setup, store.count(), self.awaits_sync
                )
            self._revision = store.revision
        return self._cached

    def _check_settings(self) -> None:
        """A restore can bring another model or format into the same file."""
        self.store.check_kind()
        if self.store.read(SHARED, "settings") != self._settings:
            raise self.store.replaced()


def as_enrolled(records: Mapping[str, Part]) -> dict[str, Part]:
    """Without what a door has learnt."""
    own = dict(records)
    if "enrolled" in own:
        own["print"] = own.pop("enrolled")
    if outside := own.get("outside"):  # its second half is learnt
        own["outside"] = bytes(outside[: len(outside) // 2]).ljust(len(outside), b"\0")
    return own


@contextmanager
def temporary_roster(setup: Setup) -> Iterator[Roster]:
    """For trials: it lives in memory, in one transaction."""
    store = Store(None)
    try:
        with store.transaction(write=True):
            yield Roster.create(store, setup)
    finally:
        store.close()
