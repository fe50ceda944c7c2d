"""What the default system keeps in a store, and how it compares an attempt with that."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import filterfalse

import numpy as np

from ..audio.listening import Speech
from ..errors import DamageError, Error
from ..model.setup import Setup
from ..native.binding import Floats
from ..native.frontend import EMBEDDING
from ..native.records import MAX_POOLED, AdaptedModel, Evidence, Records, direction
from ..native.rules import Voices, is_same_voice
from ..storage.container import Part
from ..storage.store import SHARED, Store

type Lessons = Mapping[str, Sequence[Speech]]  # accepted attempts by name, oldest first

_CACHED_PEOPLE = 128
_COMPARED_TAKES = 3


class FusedScorer:
    """A person's records are "print" and its "direction", and "enrolled" once the print has learnt.
    Everyone shares the pool, stored as "site", made from the people in "pooled": the first distinct voices
    by name, summed in that order, so that it does not matter who came when."""

    def __init__(self, store: Store, setup: Setup) -> None:
        self._store, self._setup = store, setup
        self._records = setup.records()
        self._print = lru_cache(_CACHED_PEOPLE)(lambda name: store.read(name, "print"))

    def add(self, name: str, takes: Sequence[Speech]) -> None:
        """The name is on the store's list already."""
        person = self._records.enrolled(self._setup.enrolment_takes(takes))
        self._keep(name, person)
        pooled = self._pooled()
        before = [other for other in pooled if other < name]
        voices = (direction(other) for other in map(self._intact, before) if other)
        joins = len(before) < MAX_POOLED and Voices(voices).offer(direction(person))
        if pooled != sorted(pooled) or (joins and before != pooled):
            self.rebuild()
        elif joins:  # as a rebuild would, without reading everyone
            self._keep_pool([*pooled, name], self._records.pooled([person], self.pool(None)))

    def extend(self, name: str, takes: Sequence[Speech]) -> None:
        """What was learnt is dropped: the new takes are better evidence."""
        self._keep(name, self._records.enrolled(self._setup.enrolment_takes(takes), self.enrolled(name)))
        self._store.erase_record(name, "enrolled")
        self.rebuild()

    def learn(self, lessons: Lessons) -> None:
        for name, own in lessons.items():
            person, enrolled = self._learnt(name, own), self.enrolled(name)
            if not self._store.has_record(name, "enrolled"):
                self._store.write(name, "enrolled", enrolled)
            self._keep(name, person)
        self._refresh_pool(lessons)

    def unlearn(self, names: Iterable[str]) -> list[str]:
        learnt = [name for name in names if self._store.has_record(name, "enrolled")]
        for name in learnt:
            self._keep(name, self.enrolled(name))
            self._store.erase_record(name, "enrolled")
        self._refresh_pool(learnt)
        return learnt

    def enrolled(self, name: str) -> bytes:
        return self._store.read(name, "enrolled" if self._store.has_record(name, "enrolled") else "print")

    def records(self, name: str) -> dict[str, Part]:
        kinds = ["print", "enrolled"] if self._store.has_record(name, "enrolled") else ["print"]
        return {kind: self._store.read(name, kind) for kind in kinds}

    def check_records(self, records: Mapping[str, Part]) -> None:
        if set(records) - {"enrolled"} != {"print"}:
            raise Error("a person's records are not of this system")
        if any(bytes(record) == self._records.nobody for record in records.values()):
            raise Error("a person's record is empty")
        self._records.pooled(map(bytes, records.values()))  # the core checks each

    def adopt(self, name: str, records: Mapping[str, Part]) -> None:
        self._keep(name, bytes(records["print"]))
        if "enrolled" in records:
            self._store.write(name, "enrolled", bytes(records["enrolled"]))

    def forget(self, name: str) -> None:
        if name in self._pooled():
            self.rebuild()

    def rebuild(self) -> None:
        self._make_pool(self._distinct(self._directions()))

    def pool(self, names: Iterable[str] | None) -> bytes:
        if names is None:
            return self._store.read(SHARED, "site")
        voices = self._distinct((name, self._print(name)) for name in sorted(names))
        return self._records.pooled(map(self._print, voices))

    def candidates(self, speech: Speech) -> list[str]:
        names, directions, damaged = self._index
        return [names[row] for row in self._setup.take(speech).shortlist(directions)] + damaged

    def compare(self, names: Sequence[str], speech: Speech, lessons: Lessons) -> Evidence:
        people = [self._learnt(name, lessons.get(name, ())) for name in names]
        return self._adapted.compare(self._setup.take(speech), people)

    def ending(self, name: str, speech: Speech) -> int:
        return int(self._adapted.compare(self._setup.take(speech), [self._print(name)])["ending"][0])

    def namesakes(self, takes: Sequence[Speech], threshold: float) -> list[str]:
        """By the score whatever the words were, or by the network alone, since another phrase lowers that."""
        if not (names := [name for name in self.candidates(takes[0]) if self._intact(name)]):
            return []
        without_digits = Records(self._records.ubm)  # finding them is slow, and leaves the direction alone
        own = direction(without_digits.enrolled(self._setup.enrolment_takes(takes[:_COMPARED_TAKES])))
        scores = np.mean([self.compare(names, take, {})["score"] for take in takes[:_COMPARED_TAKES]], 0)
        pairs = zip(names, scores, strict=True)
        return [
            name
            for name, score in pairs
            if score >= threshold or is_same_voice(own, direction(self._print(name)))
        ]

    def _learnt(self, name: str, attempts: Sequence[Speech]) -> bytes:
        person = self._print(name)
        for speech in attempts:
            person = self._records.learnt(person, self.enrolled(name), self._setup.take(speech))
        return person

    def _distinct(self, people: Iterable[tuple[str, bytes | None]]) -> list[str]:
        """Whom the pool takes, given each name with a record that starts with its direction."""
        pooled, voices = list[str](), Voices()
        for name, own in people:
            if len(pooled) == MAX_POOLED:
                break
            if own and voices.offer(direction(own)) and self._intact(name):
                pooled.append(name)
                voices.add(direction(own))
        return pooled

    def _refresh_pool(self, changed: Iterable[str]) -> None:
        if set(changed).intersection(pooled := self._pooled()):
            self._make_pool([name for name in pooled if self._intact(name)])

    def _make_pool(self, names: list[str]) -> None:
        self._keep_pool(names, self._records.pooled(map(self._print, names)))

    def _intact(self, name: str) -> bytes | None:
        """The print, or None: one person's damage must not block what is done for another."""
        try:
            return self._print(name)
        except DamageError:
            return None

    def _keep(self, name: str, person: bytes) -> None:
        self._store.upgrade()  # the reader of format 1 takes a record's newer fields for damage
        self._store.write(name, "print", person)
        self._store.write(name, "direction", direction(person).tobytes())
        self._print.cache_clear()

    def _keep_pool(self, pooled: list[str], pool: bytes) -> None:
        self._store.write(SHARED, "pooled", json.dumps(pooled, ensure_ascii=False).encode())
        self._store.write(SHARED, "site", pool)

    def _pooled(self) -> list[str]:
        return list(json.loads(self._store.read(SHARED, "pooled")))

    def _directions(self) -> Iterator[tuple[str, bytes | None]]:
        for name, own in self._store.read_each("direction"):
            if own is None and (person := self._intact(name)):
                own = direction(person).tobytes()
            yield name, own

    @cached_property
    def _index(self) -> tuple[list[str], Floats, list[str]]:
        """Names with their directions, and the damaged, who cannot be ruled out."""
        # Of two names with equal scores the first wins: the one that stands for that voice in the pool.
        pooled = set(self._pooled())
        found = dict(sorted(self._directions(), key=lambda one: one[0] not in pooled))
        directions = np.frombuffer(b"".join(filter(None, found.values())), np.float32).reshape(-1, EMBEDDING)
        return list(filter(found.get, found)), directions, list(filterfalse(found.get, found))

    @cached_property
    def _adapted(self) -> AdaptedModel:
        return self._setup.adapted(self._records, self.pool(None))
