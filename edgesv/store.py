"""The store: one SQLite file of checksummed records. It holds statistics, never audio."""

import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from .errors import StoreError

FORMAT_VERSION = 1
SITE = ""  # owns the records that belong to no one person; no name is empty

_APPLICATION_ID = int.from_bytes(b"ESV1")
_BUSY_SECONDS = 10
_SCHEMA = (
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
    "CREATE TABLE people (position INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE,"
    " enrolled_at TEXT NOT NULL, takes INTEGER NOT NULL, speech_seconds REAL NOT NULL)",
    "CREATE TABLE records (owner TEXT NOT NULL, kind TEXT NOT NULL, checksum INTEGER NOT NULL,"
    " data BLOB NOT NULL, PRIMARY KEY (owner, kind))",
)


class Person(NamedTuple):
    name: str
    enrolled_at: str
    takes: int
    speech_seconds: float


def _checksum(owner: str, kind: str, data: bytes) -> int:
    """Covers the key too, so that damage cannot hand one person's voice to another."""
    return zlib.crc32(data, zlib.crc32(f"{owner}\0{kind}".encode()))


class Store:
    """Use it inside `transaction`. With no path it lives in memory."""

    def __init__(self, path: Path | None, create: bool = False) -> None:
        self.label = f"the store {os.fspath(path)!r}" if path else "the temporary store"
        self.revision = 0  # changes whenever the contents may have
        self._data_version = -1
        self._path = path
        with self._errors():
            if path and create:
                descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
                if not os.fstat(descriptor).st_size:
                    os.fchmod(descriptor, 0o600)
                os.close(descriptor)
            self._file = path.stat() if path else None
            uri = f"{path.absolute().as_uri()}?mode=rw" if path else ":memory:"
            self._db = sqlite3.connect(
                uri, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
            )
            try:
                # EXTRA also syncs the folder, without which a power cut can undo a finished commit.
                self._db.execute("PRAGMA synchronous = EXTRA")
                self._db.execute("PRAGMA secure_delete = ON")
            except sqlite3.Error:
                self._db.close()
                raise

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[None]:
        """All or nothing, on one consistent view."""
        with self._errors():
            # SQLite would go on reading the old file, and let in people whom the new one lacks.
            if self._path and self._file and not os.path.samestat(self._path.stat(), self._file):
                raise StoreError(f"{self.label} was replaced by another file; open it again")
            self._db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            try:
                data_version = self._pragma("data_version")
                self.revision += data_version != self._data_version
                self._data_version = data_version
                yield
                self._db.execute("COMMIT")
            finally:
                self._db.rollback()
                self.revision += write

    def is_blank(self) -> bool:
        """True before the first enrolment. Refuses a file that is not a store of a known format."""
        if self._pragma("application_id") != _APPLICATION_ID:
            if self._path and self._path.stat().st_size:
                raise StoreError(f"{self.label} is some other program's file")
            return True
        if (version := self._pragma("user_version")) != FORMAT_VERSION:
            raise StoreError(f"{self.label} has format {version}, which needs a newer edgesv")
        return False

    def create_tables(self) -> None:
        for statement in _SCHEMA:
            self._db.execute(statement)

    def people(self) -> list[Person]:
        """In order of enrolment."""
        rows = self._db.execute(
            "SELECT name, enrolled_at, takes, speech_seconds FROM people ORDER BY position"
        )
        people = [Person(*row) for row in rows]
        if any(tuple(map(type, person)) != (str, str, int, float) for person in people):
            raise self.damaged("its list of people cannot be read")
        return people

    def count(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM people").fetchone()[0])

    def has(self, name: str) -> bool:
        return bool(self._db.execute("SELECT 1 FROM people WHERE name = ?", (name,)).fetchone())

    def add(self, person: Person) -> None:
        self._db.execute("INSERT INTO people VALUES (NULL, ?, ?, ?, ?)", person)

    def count_more(self, name: str, takes: int, speech_seconds: float) -> Person:
        more = "UPDATE people SET takes = takes + ?, speech_seconds = speech_seconds + ? WHERE name = ?"
        self._db.execute(more, (takes, speech_seconds, name))
        query = "SELECT name, enrolled_at, takes, speech_seconds FROM people WHERE name = ?"
        return Person(*self._db.execute(query, (name,)).fetchone())

    def erase(self, name: str) -> None:
        self._db.execute("DELETE FROM people WHERE name = ?", (name,))
        self._db.execute("DELETE FROM records WHERE owner = ?", (name,))

    def has_record(self, owner: str, kind: str) -> bool:
        query = "SELECT 1 FROM records WHERE owner = ? AND kind = ?"
        return bool(self._db.execute(query, (owner, kind)).fetchone())

    def erase_record(self, owner: str, kind: str) -> None:
        self._db.execute("DELETE FROM records WHERE owner = ? AND kind = ?", (owner, kind))

    def read(self, owner: str, kind: str) -> bytes:
        query = "SELECT checksum, data FROM records WHERE owner = ? AND kind = ?"
        checksum, data = self._db.execute(query, (owner, kind)).fetchone() or (None, None)
        if not isinstance(data, bytes) or checksum != _checksum(owner, kind, data):
            whose = f"of {owner!r}" if owner else "that everyone shares"
            raise self.damaged(f"the {kind} record {whose} is missing or altered")
        return data

    def write(self, owner: str, kind: str, data: bytes) -> None:
        row = owner, kind, _checksum(owner, kind, data), data
        self._db.execute("INSERT OR REPLACE INTO records VALUES (?, ?, ?, ?)", row)

    def damaged(self, how: str) -> StoreError:
        return StoreError(f"{self.label} is damaged: {how}")

    def _pragma(self, name: str) -> int:
        return int(self._db.execute(f"PRAGMA {name}").fetchone()[0])

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
            cause = getattr(error, "strerror", None) or " ".join(str(error).split())
            raise StoreError(f"cannot use {self.label}: {cause}") from None
