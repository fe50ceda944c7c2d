"""Everyone, and the whole log. The store is held only while their rows are fetched, and a row is decoded
only once: the door cannot write while anyone reads."""

import os
import threading
import unicodedata
from contextlib import closing
from typing import Literal, NamedTuple

from ..errors import DamageError, StoreError
from ..files import store_path
from ..storage.store import Entry, Line, Person, Row, Store, as_line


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


def _listed(store: Store, row: Row) -> Listed:
    name = str(row[1])
    try:
        entry = store.as_entry(row)
    except DamageError:
        return Listed(folded(name), name)
    words = folded(" ".join([*entry.person.badges, *entry.person.notes.values()]))
    return Listed(folded(name), name, entry.person, failures_of(entry), words)


class Lists:
    """Each call gives what the store holds now. Change nothing that it returns."""

    def __init__(self, store: str) -> None:
        self._store, self._lock = store, threading.Lock()
        self._people: dict[Row, Listed] = {}
        self._lines: dict[Row, Line] = {}

    def people(self) -> list[Listed]:
        """By name."""
        with self._lock:
            store, rows = self._fetch("people")
            self._people = {row: self._people.get(row) or _listed(store, row) for row in rows}
            return sorted(self._people.values(), key=lambda one: (one.order, one.name))

    def lines(self) -> list[Line]:
        """As they were stored."""
        with self._lock:
            _, rows = self._fetch("audit")
            self._lines = {row: self._lines.get(row) or as_line(row) for row in rows}
            return list(self._lines.values())

    def _fetch(self, table: Literal["people", "audit"]) -> tuple[Store, list[Row]]:
        if not os.path.lexists(path := store_path(self._store)):
            raise StoreError(f"there is no store at {self._store!r} yet; `edgesv init` creates it")
        with closing(Store(path)) as store, store.transaction():
            store.check_kind()
            return store, store.rows(table)
