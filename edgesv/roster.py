"""The people in one store, with the model and system that it was made with."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from .choices import Setup
from .door import Evidence
from .enrollment import Takes, normal_name
from .errors import UnknownPersonError
from .fused import FusedScorer
from .ledger import Batch, Who
from .listening import Speech
from .model import parse_model
from .scorers import Scorer, make_scorer
from .store import SITE, Entry, Json, Person, Store, encode, timestamp


class _View(NamedTuple):
    """What holds until the store changes."""

    revision: int
    scorer: Scorer
    setup: Setup


class Roster:
    """Call it inside one of the store's transactions."""

    def __init__(self, store: Store, setup: Setup) -> None:
        self.store, self.setup = store, setup
        self._cached: _View | None = None

    @classmethod
    def create(cls, store: Store, setup: Setup) -> "Roster":
        store.create_tables()
        store.write(SITE, "settings", json.dumps({"mode": setup.mode, "system": setup.system}).encode())
        store.write(SITE, "model", setup.stored_model())
        store.write(SITE, "policy", encode({}))
        roster = cls(store, setup)
        roster.shift_threshold(setup.threshold_shift)
        roster._new_scorer().rebuild()
        return roster

    @classmethod
    def load(cls, store: Store) -> "Roster":
        model = parse_model(store.read(SITE, "model"), f"the model in {store.label}")
        return cls(store, Setup(model, **json.loads(store.read(SITE, "settings"))))

    def add(self, name: str, takes: Sequence[Speech]) -> Person:
        self._new_scorer().add(name, takes)
        person = Person(name, timestamp(), len(takes), self.setup.seconds(takes))
        self.store.add(person)
        return person

    def extend(self, name: str, takes: Takes) -> Person:
        scorer = self._new_scorer()
        takes.check_addition(scorer.enrolled(name) if isinstance(scorer, FusedScorer) else None)
        scorer.extend(name, takes.speech)
        entry = self.entry(name)
        person = entry.person._replace(
            takes=entry.person.takes + len(takes.speech),
            speech_seconds=entry.person.speech_seconds + self.setup.seconds(takes.speech),
        )
        self.store.update(entry._replace(person=person))
        return person

    def entry(self, name: str) -> Entry:
        if not (normal := normal_name(name)) or not (entry := self.store.entry(normal)):
            raise UnknownPersonError(f"nobody named {name!r} is enrolled")
        return entry

    def who(self, name: str) -> Who:
        entry = self.entry(name)
        return Who(entry.person.name, entry.identity)

    def state(self, who: Who | None) -> Json:
        if who is None:
            return dict(json.loads(self.store.read(SITE, "policy")))
        return entry.state if (entry := self._still(who)) else {}

    def apply(self, batch: Batch) -> None:
        named = {*batch.learn, *batch.seen, *batch.state, *(who for who, _ in batch.audit)}
        entries = {who: entry for who in named if who and (entry := self._still(who))}
        for who, entry in entries.items():
            person = entry.person._replace(last_seen=batch.seen.get(who, entry.person.last_seen))
            self.store.update(entry._replace(person=person, state=batch.state.get(who, entry.state)))
        if None in batch.state:
            self.store.write(SITE, "policy", encode(batch.state[None]))
        for owner, line in batch.audit:
            if owner is None or owner in entries:
                self.store.log(owner.name if owner else SITE, line)
        attempts = {who.name: heard for who, heard in batch.learn.items() if heard and who in entries}
        if attempts and isinstance(scorer := self._new_scorer(), FusedScorer):
            scorer.learn(attempts)

    def unlearn(self, names: Sequence[str]) -> list[str]:
        return scorer.unlearn(names) if isinstance(scorer := self._new_scorer(), FusedScorer) else []

    def _still(self, who: Who) -> Entry | None:
        return entry if (entry := self.store.entry(who.name)) and entry.identity == who.identity else None

    def remove(self, name: str) -> None:
        self.store.erase(name)
        self._new_scorer().rebuild()

    def candidates(self, speech: Speech) -> list[str]:
        return self._view().scorer.candidates(speech)

    def compare(self, names: Sequence[str], speech: Speech, unsaved: Batch | None = None) -> Evidence:
        scorer = self._view().scorer
        if unsaved and isinstance(scorer, FusedScorer):
            heard = {
                who.name: own for who, own in unsaved.learn.items() if who.name in names and self._still(who)
            }
            return scorer.compare(names, speech, heard)
        return scorer.compare(names, speech)

    def calibrated_setup(self) -> Setup:
        return self._view().setup

    def shift_threshold(self, shift: float) -> None:
        self._cached = None
        self.store.write(SITE, "calibration", json.dumps(shift).encode())

    def threshold(self, false_accept_rate: float) -> float:
        people = self.store.count() if self.setup.parts.rises_in_a_crowd else 1
        return self.calibrated_setup().threshold(false_accept_rate, people)

    def _view(self) -> _View:
        if self._cached is None or self._cached.revision != self.store.revision:
            setup = self.setup._replace(threshold_shift=json.loads(self.store.read(SITE, "calibration")))
            self._cached = _View(self.store.revision, self._new_scorer(), setup)
        return self._cached

    def _new_scorer(self) -> Scorer:
        self._cached = None
        return make_scorer(self.store, self.setup)


@contextmanager
def temporary_roster(setup: Setup) -> Iterator[Roster]:
    """For trials: it lives in memory, in one transaction."""
    store = Store(None)
    try:
        with store.transaction(write=True):
            yield Roster.create(store, setup)
    finally:
        store.close()
