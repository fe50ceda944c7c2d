"""The people in one store, with the model and system that it was made with."""

import json
import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from .choices import Setup
from .container import Container, Part
from .door import Evidence
from .enrollment import Takes
from .errors import DamageError, EnrollmentError
from .fused import FusedScorer
from .ledger import Batch, Ledger, Who
from .listening import Speech
from .model import MODEL, read_model
from .names import normal_name, unknown_person
from .scorers import Scorer, make_scorer
from .store import SITE, Entry, Person, Store, encode, timestamp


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
    known: dict[str, Who] = field(default_factory=dict)


class Roster:
    """Call it inside one of the store's transactions."""

    def __init__(self, store: Store, setup: Setup) -> None:
        self.store, self.setup, self.ledger = store, setup, Ledger(store)
        self._settings = store.read(SITE, "settings")
        self._cached: _View | None = None
        self._revision = -1

    @classmethod
    def create(cls, store: Store, setup: Setup) -> "Roster":
        model = setup.stored_model()
        store.create_tables()
        store.write(SITE, "settings", encode([setup.mode, setup.system, zlib.crc32(model)]))
        store.write(SITE, "calibration", encode(setup.threshold_shift))
        store.write(SITE, "policy", encode({}))
        store.write(SITE, "stamp", b"")
        store.write(SITE, "origin", os.urandom(8))
        store.write(SITE, "model", model)
        roster = cls(store, setup)
        roster._change().rebuild()
        return roster

    @classmethod
    def load(cls, store: Store) -> "Roster":
        model = read_model(Container(store.read_aligned(SITE, "model"), MODEL, f"the model in {store.label}"))
        mode, system, _ = json.loads(store.read(SITE, "settings"))
        return cls(store, Setup(model, mode, system))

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
        return known[name]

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

    def site(self, names: Sequence[str] | None) -> bytes:
        """The default system's: the store's own, or that of a door with these people alone."""
        if not isinstance(scorer := self._view().scorer, FusedScorer):
            return b""
        return self.store.read(SITE, "site") if names is None else scorer.site_of(names)

    def check(self) -> list[str]:
        """Returns the names, sorted, if nothing is damaged but lines of the audit log."""
        names = sorted(self.member(person).person.name for person in self.store.people())
        self.store.check()
        return names

    def add(self, name: str, takes: Sequence[Speech]) -> Person:
        """In place of the voice that the name has, if any."""
        earlier = None
        if self.store.has(name):
            earlier = self._erase_voice(name)
            self._change().forget(name)
        scorer = self._change()
        person = self.store.add(Person(name, timestamp(), len(takes), self.setup.seconds(takes)), earlier)
        scorer.add(name, takes)
        return person

    def check_member(self, member: Member) -> None:
        self._view().scorer.check_records(member.records)

    def admit(self, members: Iterable[Member], update: bool = False) -> dict[str, bool]:
        """Each has been checked, and replaces the voice of that name. An `update` leaves a voice that was
        enrolled alike as it is. Returns those who changed, each with whether the name was taken."""
        scorer, changed = self._change(), {}
        for member in members:
            if update and self._has_enrolment(member):
                continue
            person, name = member.person, member.person.name
            changed[name] = self.store.has(name)
            if (earlier := self._erase_voice(name) if changed[name] else None) and update:
                person = person._replace(last_seen=None)  # this door's own stays
            scorer.adopt(name, member.records)
            self.store.add(person, earlier)
        self._change().rebuild()
        return changed

    def extend(self, name: str, takes: Takes) -> Person:
        entry, scorer = self.entry(name), self._change()
        takes.check_addition(scorer.enrolled(name) if isinstance(scorer, FusedScorer) else None)
        scorer.extend(name, takes.speech)
        self.ledger.end_epoch(name)
        person = entry.person._replace(
            takes=entry.person.takes + len(takes.speech),
            speech_seconds=entry.person.speech_seconds + self.setup.seconds(takes.speech),
        )
        self.store.update(entry._replace(person=person))
        return person

    def remove(self, name: object) -> None:
        """Also someone who is damaged, or of whom a restore has left only lines."""
        if not (normal := normal_name(name)) or not (self.store.has(normal) or self.store.has_lines(normal)):
            raise unknown_person(name)
        scorer = self._change()
        self.store.erase(normal)
        scorer.forget(normal)

    def apply(self, batch: Batch) -> None:
        self.ledger.keep(batch)
        if (attempts := self.ledger.lessons(batch, batch.learn)) and (learner := self._learner()):
            learner.learn(attempts)

    def unlearn(self, name: str | None) -> list[str]:
        """None is everyone."""
        if not (learner := self._learner()):
            return []
        self.ledger.end_epoch(name or SITE)
        return learner.unlearn([name] if name else [person.name for person in self.store.people()])

    def candidates(self, speech: Speech) -> list[str]:
        return self._view().scorer.candidates(speech)

    def compare(self, names: Sequence[str], speech: Speech, unsaved: Batch | None = None) -> Evidence:
        scorer = self._view().scorer
        if unsaved and isinstance(scorer, FusedScorer):
            compared = [who for who in unsaved.learn if who.name in names]
            return scorer.compare(names, speech, self.ledger.lessons(unsaved, compared))
        return scorer.compare(names, speech)

    def comparable(self, names: Sequence[str], speech: Speech, unsaved: Batch | None) -> list[str]:
        """Those who are not damaged."""
        intact = []
        for name in names:
            with suppress(DamageError):
                self.compare([name], speech, unsaved)
                intact.append(name)
        return intact

    def calibrated_setup(self) -> Setup:
        return self._view().setup

    def shift_threshold(self, shift: float) -> None:
        self._change()
        self.store.write(SITE, "calibration", encode(shift))

    def threshold(self, false_accept_rate: float) -> float:
        view = self._view()
        return view.setup.threshold(false_accept_rate, view.count if self.setup.parts.rises_in_a_crowd else 1)

    def start_afresh(self) -> None:
        """After a restore: no reader's cache holds, nor any learning that a policy has yet to save."""
        self._change()
        self.ledger.end_epoch(SITE)

    def _erase_voice(self, name: str) -> Entry | None:
        """Returns what the next one continues, unless that is damaged."""
        earlier = None
        with suppress(DamageError):
            earlier = self.store.entry(name)
        self.store.erase_voice(name)
        self.ledger.end_epoch(name)
        return earlier

    def _has_enrolment(self, member: Member) -> bool:
        """Whatever either door has learnt since."""
        with suppress(DamageError):
            if entry := self.store.entry(member.person.name):
                return _as_enrolled(self.member(entry.person)) == _as_enrolled(member)
        return False

    def _view(self) -> _View:
        store = self.store
        if self._cached is None or self._revision != store.revision:
            stamp = store.read(SITE, "stamp")
            if self._cached is None or self._cached.stamp != stamp:
                self._check_settings()
                setup = self.setup._replace(threshold_shift=json.loads(store.read(SITE, "calibration")))
                self._cached = _View(stamp, make_scorer(store, self.setup), setup, store.count())
            self._revision = store.revision
        return self._cached

    def _change(self) -> Scorer:
        """Whatever can alter a decision calls this. It gives a scorer with nothing cached."""
        self._view()
        self._cached = None
        self.store.write(SITE, "stamp", os.urandom(8))
        return make_scorer(self.store, self.setup)

    def _learner(self) -> FusedScorer | None:
        scorer = self._change() if self.setup.parts.is_fused else None
        return scorer if isinstance(scorer, FusedScorer) else None

    def _check_settings(self) -> None:
        """A restore can bring another model or format into the same file."""
        self.store.check_kind()
        if self.store.read(SITE, "settings") != self._settings:
            raise self.store.replaced()


def _as_enrolled(member: Member) -> dict[str, Part]:
    records = dict(member.records)
    return {"print": records["enrolled"]} if "enrolled" in records else records


@contextmanager
def temporary_roster(setup: Setup) -> Iterator[Roster]:
    """For trials: it lives in memory, in one transaction."""
    store = Store(None)
    try:
        with store.transaction(write=True):
            yield Roster.create(store, setup)
    finally:
        store.close()
