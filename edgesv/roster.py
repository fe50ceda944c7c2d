"""The people in one store, with the model and system that it was made with."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from .choices import Setup
from .door import Evidence
from .enrollment import Takes
from .fused import FusedScorer
from .listening import Speech
from .model import parse_model
from .scorers import Scorer, make_scorer
from .store import SITE, Person, Store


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
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        person = Person(name, now, len(takes), self.setup.seconds(takes))
        self.store.add(person)
        return person

    def extend(self, name: str, takes: Takes) -> Person:
        scorer = self._new_scorer()
        takes.check_addition(scorer.enrolled(name) if isinstance(scorer, FusedScorer) else None)
        scorer.extend(name, takes.speech)
        return self.store.count_more(name, len(takes.speech), self.setup.seconds(takes.speech))

    def remove(self, name: str) -> None:
        self.store.erase(name)
        self._new_scorer().rebuild()

    def candidates(self, speech: Speech) -> list[str]:
        return self._view().scorer.candidates(speech)

    def compare(self, names: Sequence[str], speech: Speech) -> Evidence:
        return self._view().scorer.compare(names, speech)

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
