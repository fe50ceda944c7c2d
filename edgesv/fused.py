"""What the default system keeps in a store, and how it compares an attempt with that."""

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, lru_cache

import numpy as np

from .binding import Floats
from .choices import Setup
from .core import EMBEDDING
from .door import MAX_SITE_VOICES, Door, Evidence, Records, Take, direction, same_voice
from .listening import Speech
from .store import SITE, Store

_CACHED_PEOPLE = 128


class FusedScorer:
    """A person's records are "print" and its "direction", and "enrolled" once the print has learnt.
    Everyone shares "site", made from the people in "pooled"."""

    def __init__(self, store: Store, setup: Setup) -> None:
        self._store, self._setup = store, setup
        self._records = Records(setup.model.ubm)
        self._print = lru_cache(_CACHED_PEOPLE)(lambda name: store.read(name, "print"))

    def add(self, name: str, takes: Sequence[Speech]) -> None:
        person = self._records.enrolled(self._setup.enrolment_takes(takes))
        self._keep(name, person)
        pooled = self._pooled()
        if self._may_join(direction(person), map(self._direction, pooled), len(pooled)):
            self._keep_site([*pooled, name], self._records.pooled([person], self._store.read(SITE, "site")))

    def extend(self, name: str, takes: Sequence[Speech]) -> None:
        """What was learnt is dropped: the new takes are better evidence."""
        self._keep(name, self._records.enrolled(self._setup.enrolment_takes(takes), self.enrolled(name)))
        self._store.erase_record(name, "enrolled")
        self._refresh_site([name])

    def learn(self, attempts: Mapping[str, Sequence[Speech]]) -> None:
        for name, own in attempts.items():
            person, enrolled = self._learnt(name, own), self.enrolled(name)
            if not self._store.has_record(name, "enrolled"):
                self._store.write(name, "enrolled", enrolled)
            self._keep(name, person)
        self._refresh_site(attempts)

    def unlearn(self, names: Iterable[str]) -> list[str]:
        """Returns those who had learnt anything."""
        learnt = [name for name in names if self._store.has_record(name, "enrolled")]
        for name in learnt:
            self._keep(name, self.enrolled(name))
            self._store.erase_record(name, "enrolled")
        self._refresh_site(learnt)
        return learnt

    def enrolled(self, name: str) -> bytes:
        """The person without anything learnt."""
        return self._store.read(name, "enrolled" if self._store.has_record(name, "enrolled") else "print")

    def rebuild(self) -> None:
        pooled: dict[str, Floats] = {}
        for person in self._store.people():
            if len(pooled) == MAX_SITE_VOICES:
                break
            if self._may_join(own := self._direction(person.name), pooled.values(), len(pooled)):
                pooled[person.name] = own
        self._keep_site(list(pooled), self._records.pooled(map(self._print, pooled)))

    def candidates(self, speech: Speech) -> list[str]:
        names, directions = self._index
        return [names[row] for row in self._take(speech).shortlist(directions)]

    def compare(
        self, names: Sequence[str], speech: Speech, unsaved: Mapping[str, Sequence[Speech]] | None = None
    ) -> Evidence:
        people = [self._learnt(name, (unsaved or {}).get(name, ())) for name in names]
        return self._door.compare(self._take(speech), people)

    def _learnt(self, name: str, attempts: Sequence[Speech]) -> bytes:
        person = self._print(name)
        for speech in attempts:
            person = self._records.learnt(person, self.enrolled(name), self._take(speech))
        return person

    def _take(self, speech: Speech) -> Take:
        return Take(self._records.ubm, speech.segments)

    @staticmethod
    def _may_join(own: Floats, pooled: Iterable[Floats], count: int) -> bool:
        return count < MAX_SITE_VOICES and not any(same_voice(own, other) for other in pooled)

    def _refresh_site(self, changed: Iterable[str]) -> None:
        if set(changed).intersection(pooled := self._pooled()):
            self._keep_site(pooled, self._records.pooled(map(self._print, pooled)))

    def _keep(self, name: str, person: bytes) -> None:
        self._store.write(name, "print", person)
        self._store.write(name, "direction", direction(person).tobytes())
        self._print.cache_clear()

    def _keep_site(self, pooled: list[str], site: bytes) -> None:
        self._store.write(SITE, "pooled", json.dumps(pooled, ensure_ascii=False).encode())
        self._store.write(SITE, "site", site)

    def _pooled(self) -> list[str]:
        return list(json.loads(self._store.read(SITE, "pooled")))

    def _direction(self, name: str) -> Floats:
        return direction(self._store.read(name, "direction"))

    @cached_property
    def _index(self) -> tuple[list[str], Floats]:
        names = [person.name for person in self._store.people()]
        return names, np.array(list(map(self._direction, names)), np.float32).reshape(-1, EMBEDDING)

    @cached_property
    def _door(self) -> Door:
        return self._setup.door(self._records, self._store.read(SITE, "site"))
