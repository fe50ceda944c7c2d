"""Everyone, and the whole log. The store is held only while their rows are fetched, and a row is decoded
only once: the door cannot write while anyone reads."""

import os
import threading
import unicodedata
from contextlib import closing
from typing import Any, NamedTuple

from ..errors import DamageError, StoreError
from ..files import store_path
from ..storage.store import Entry, Line, Person, Store

type _Row = tuple[Any, ...]


def folded(text: str) -> str:
    """Without case or accents, to search and sort by."""
    if text.isascii():
        return text.lower()
    letters = unicodedata.normalize("NFKD", text.casefold())
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def failures_of(entry: Entry) -> int:
    return int(entry.tally.get("failures", [0])[0])


class Listed(NamedTuple):
    order: str
    name: str
    person: Person | None = None  # None if their row is damaged
    failures: int = 0
    words: str = ""  # what a search looks through, besides the name


class _Tables(Store):
    def fetch(self, table: str) -> list[_Row]:
        with self.transaction():
            self.check_kind()
            return self._db.execute(f"SELECT * FROM {table} ORDER BY position").fetchall()

    def listed(self, row: _Row) -> Listed:
        position, name, checksum, data = row
        try:
            entry = self._entry(name, position, checksum, data)
        except DamageError:
            return Listed(folded(str(name)), str(name))
        words = folded(" ".join([*entry.person.badges, *entry.person.notes.values()]))
        return Listed(folded(name), name, entry.person, failures_of(entry), words)

    @classmethod
    def decoded(cls, rows: list[_Row]) -> list[Line]:
        with closing(cls(None)) as scratch, scratch.transaction(write=True):
            scratch.create_tables()
            scratch._db.executemany("INSERT INTO audit VALUES (?, ?, ?, ?)", rows)
            return list(scratch.lines())


class Lists:
    """Each call gives what the store holds now. Change nothing that it returns."""

    def __init__(self, store: str) -> None:
        self._store, self._lock = store, threading.Lock()
        self._people: dict[_Row, Listed] = {}
        self._lines: dict[_Row, Line] = {}

    def people(self) -> list[Listed]:
        """By name."""
        with self._lock, closing(self._open()) as tables:
            known = self._people
            self._people = {row: known.get(row) or tables.listed(row) for row in tables.fetch("people")}
            return sorted(self._people.values(), key=lambda one: (one.order, one.name))

    def lines(self) -> list[Line]:
        """As they were stored."""
        with self._lock, closing(self._open()) as tables:
            rows = tables.fetch("audit")
            if new := [row for row in rows if row not in self._lines]:
                self._lines.update(zip(new, _Tables.decoded(new), strict=True))
            self._lines = {row: self._lines[row] for row in rows}
            return list(self._lines.values())

    def _open(self) -> _Tables:
        if not os.path.lexists(path := store_path(self._store)):
            raise StoreError(f"there is no store at {self._store!r} yet; `edgesv init` creates it")
        return _Tables(path)
