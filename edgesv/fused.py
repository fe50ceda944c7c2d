"""What the default system keeps in a store, and how it compares an attempt with that."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import filterfalse

import numpy as np

from .binding import Floats
from .choices import Setup
from .container import Part
from .core import EMBEDDING
from .door import MAX_SITE_VOICES, Door, Evidence, Records, Take, direction, same_voice
from .errors import DamageError, Error
from .listening import Speech
from .store import SITE, Store

_CACHED_PEOPLE = 128


class FusedScorer:
    """A person's records are "print" and its "direction", and "enrolled" once the print has learnt.
    Everyone shares "site", made from the people in "pooled": the first distinct voices by name, summed in
    that order, so that it does not matter who came when."""

    def __init__(self, store: Store, setup: Setup) -> None:
        self._store, self._setup = store, setup
        self._records = Records(setup.model.ubm)
        self._print = lru_cache(_CACHED_PEOPLE)(lambda name: store.read(name, "print"))

    def add(self, name: str, takes: Sequence[Speech]) -> None:
        """The name is on the store's list already."""
        person = self._records.enrolled(self._setup.enrolment_takes(takes))
        self._keep(name, person)
        pooled, site = self._pooled(), self._store.read(SITE, "site")
        before = [other for other in pooled if other < name]
        others = (direction(other) for other in map(self._intact, before) if other)
        joins = self._may_join(direction(person), others, len(before))
        if pooled != sorted(pooled) or (joins and before != pooled):
            self.rebuild()
        elif joins:  # as a rebuild would, without reading everyone
            self._keep_site([*pooled, name], self._records.pooled([person], site))

    def extend(self, name: str, takes: Sequence[Speech]) -> None:
        """What was learnt is dropped: the new takes are better evidence."""
        self._keep(name, self._records.enrolled(self._setup.enrolment_takes(takes), self.enrolled(name)))
        self._store.erase_record(name, "enrolled")
        self.rebuild()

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
        self._pool(self._distinct(self._directions()))

    def site_of(self, names: Iterable[str]) -> bytes:
        voices = self._distinct((name, self._print(name)) for name in sorted(names))
        return self._records.pooled(map(self._print, voices))

    def candidates(self, speech: Speech) -> list[str]:
        names, directions, damaged = self._index
        return [names[row] for row in self._take(speech).shortlist(directions)] + damaged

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

    def _distinct(self, people: Iterable[tuple[str, bytes | None]]) -> list[str]:
        """Whom a site takes, given each name with a record that starts with its direction."""
        pooled: dict[str, Floats] = {}
        for name, own in people:
            if len(pooled) == MAX_SITE_VOICES:
                break
            if own and self._may_join(direction(own), pooled.values(), len(pooled)) and self._intact(name):
                pooled[name] = direction(own)
        return list(pooled)

    def _refresh_site(self, changed: Iterable[str]) -> None:
        if set(changed).intersection(pooled := self._pooled()):
            self._pool([name for name in pooled if self._intact(name)])

    def _pool(self, names: list[str]) -> None:
        self._keep_site(names, self._records.pooled(map(self._print, names)))

    def _intact(self, name: str) -> bytes | None:
        """The print, or None: one person's damage must not block what is done for another."""
        try:
            return self._print(name)
        except DamageError:
            return None

    def _keep(self, name: str, person: bytes) -> None:
        self._store.write(name, "print", person)
        self._store.write(name, "direction", direction(person).tobytes())
        self._print.cache_clear()

    def _keep_site(self, pooled: list[str], site: bytes) -> None:
        self._store.write(SITE, "pooled", json.dumps(pooled, ensure_ascii=False).encode())
        self._store.write(SITE, "site", site)

    def _pooled(self) -> list[str]:
        return list(json.loads(self._store.read(SITE, "pooled")))

    def _directions(self) -> Iterator[tuple[str, bytes | None]]:
        for name, own in self._store.read_each("direction"):
            if own is None and (person := self._intact(name)):
                own = direction(person).tobytes()
            yield name, own

    @cached_property
    def _index(self) -> tuple[list[str], Floats, list[str]]:
        """Names with their directions, and the damaged, who cannot be ruled out."""
        # Of two names with equal scores the first wins: the one that stands for that voice in the site.
        pooled = set(self._pooled())
        found = dict(sorted(self._directions(), key=lambda one: one[0] not in pooled))
        directions = np.frombuffer(b"".join(filter(None, found.values())), np.float32).reshape(-1, EMBEDDING)
        return list(filter(found.get, found)), directions, list(filterfalse(found.get, found))

    @cached_property
    def _door(self) -> Door:
        return self._setup.door(self._records, self._store.read(SITE, "site"))
