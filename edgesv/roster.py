"""The people in one store, with the model and system that it was made with."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from .choices import Setup
from .core import Floats
from .model import parse_model
from .scorers import Scorer, make_scorer
from .store import SITE, Person, Store


class Roster:
    """Call it inside one of the store's transactions."""

    def __init__(self, store: Store, setup: Setup) -> None:
        self.store, self.setup = store, setup
        self._cached: tuple[int, Scorer] | None = None

    @classmethod
    def create(cls, store: Store, setup: Setup) -> "Roster":
        store.create_tables()
        store.write(SITE, "settings", json.dumps({"mode": setup.mode, "system": setup.system}).encode())
        store.write(SITE, "model", setup.stored_model())
        roster = cls(store, setup)
        roster._new_scorer().rebuild()
        return roster

    @classmethod
    def load(cls, store: Store) -> "Roster":
        model = parse_model(store.read(SITE, "model"), f"the model in {store.label}")
        return cls(store, Setup(model, **json.loads(store.read(SITE, "settings"))))

    def add(self, name: str, takes: Sequence[Floats]) -> Person:
        self._new_scorer().add(name, takes)
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        person = Person(name, now, len(takes), self.setup.seconds(takes))
        self.store.add(person)
        return person

    def remove(self, name: str) -> None:
        self.store.erase(name)
        self._new_scorer().rebuild()

    def scores(self, names: Sequence[str], features: Floats) -> list[float]:
        if self._cached is None or self._cached[0] != self.store.revision:
            self._cached = self.store.revision, self._new_scorer()
        return self._cached[1].scores(names, features)

    def threshold(self, false_accept_rate: float) -> float:
        people = self.store.count() if self.setup.parts.rises_in_a_crowd else 1
        return self.setup.threshold(false_accept_rate, people)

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
