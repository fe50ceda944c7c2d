"""The store's tables, whose rows are checksummed. They hold statistics, never audio."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import batched
from typing import Any, Literal, NamedTuple

from ..errors import DamageError, StoreError
from ..native.binding import Bytes, aligned_bytes
from .cards import CardTable
from .checksums import is_intact, row_checksum
from .database import Database, is_empty

FORMAT_VERSION = 2
SHARED = ""  # owns the records that belong to no one person; no name is empty
AUDIT_LINES = 10_000
STORE_ID, BACKUP_ID = b"ESV1", b"ESVB"  # SQLite's application ids

_BLOCK_BYTES = 1 << 15
_NAMES_A_SCAN = 500  # of the log, which has no index. An old SQLite takes 999 values
_AUDIT_TRIM = 100  # old lines go this many at a time, which spares most commits a page
_DAMAGED_LINE = b'{"event":"damaged"}'
# These can come by the thousand. In a full log all but the newest give way first, so they push out no unlock.
_BULK_EVENTS = (
    b'"event":"claim_refused"',
    b'"event":"import"',
    b'"listed":true',
    b'"by":"sync"',
    b'"unseen":true',
)
_BULK_LINES = 1000
_SCHEMA = (
    f"PRAGMA application_id = {int.from_bytes(STORE_ID)}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
    "CREATE TABLE people (position INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE,"
    " checksum INTEGER NOT NULL, data BLOB NOT NULL)",
    "CREATE TABLE records (owner TEXT NOT NULL, kind TEXT NOT NULL, checksum INTEGER NOT NULL,"
    " data BLOB NOT NULL, PRIMARY KEY (owner, kind))",
    "CREATE TABLE audit (position INTEGER PRIMARY KEY, owner TEXT NOT NULL, checksum INTEGER NOT NULL,"
    " data BLOB NOT NULL)",
)

type Json = dict[str, Any]
type Row = tuple[Any, ...]  # as it lies in its table, unchecked


class Person(NamedTuple):
    name: str
    enrolled_at: str
    takes: int
    speech_seconds: float
    last_seen: str | None = None
    badges: tuple[str, ...] = ()
    valid_until: str | None = None  # the last valid day, as 2030-01-31
    notes: dict[str, str] = {}  # noqa: RUF012 (each person who is read from a store has their own)

    @property
    def has_details(self) -> bool:
        return bool(self.badges or self.valid_until or self.notes)


class Entry(NamedTuple):
    """A row of the table of people."""

    position: int
    person: Person
    identity: str  # random, so that it tells a person from whoever takes their name later
    tally: Json  # the policy's

    def continuing(self, earlier: "Entry") -> "Entry":
        """As the same person with another voice: their lock-out holds, and last seen never moves back."""
        last_seen = max(self.person.last_seen or "", earlier.person.last_seen or "") or None
        return earlier._replace(position=self.position, person=self.person._replace(last_seen=last_seen))


class Line(NamedTuple):
    """A row of the audit log."""

    position: int
    owner: str
    content: Json


def encode(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def as_line(row: Row) -> Line:
    """One that is altered says so, and is nobody's."""
    position, owner, checksum, data = row
    if not is_intact(owner, "audit", checksum, data):
        owner, data = SHARED, _DAMAGED_LINE
    return Line(position, owner, json.loads(data.decode()))


def _holding(marks: Sequence[bytes]) -> str:
    return " OR ".join(["instr(data, ?)"] * len(marks))


class Store(Database):
    """Use it inside `transaction`. A cursor with rows left keeps its lock, so bind none to a name."""

    @property
    def cards(self) -> CardTable:
        return CardTable(self._db)

    @property
    def format(self) -> int:
        return self._pragma("user_version")

    @property
    def origin(self) -> bytes:
        """The same in a store and its backups. Format 1 has none."""
        return self.read(SHARED, "origin") if self.has_record(SHARED, "origin") else b""

    def upgrade(self) -> None:
        """For a write that the reader of format 1 would not heed."""
        if self.format < FORMAT_VERSION:
            self._db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    def check_kind(self) -> None:
        """Refuses a file that is not a store of a known format."""
        if self._pragma("application_id") not in map(int.from_bytes, (STORE_ID, BACKUP_ID)):
            if self._path and is_empty(self._path):  # no store is created so: this one has lost everything
                raise self.damaged("it is an empty file; restore a backup, or delete it to start afresh")
            raise StoreError(f"{self.label} is some other program's file, or its header is damaged")
        if (version := self.format) > FORMAT_VERSION:
            raise StoreError(f"{self.label} has format {version}, which needs a newer edgesv")
        if version < 1:
            raise self.damaged("it has no format version")

    def create_tables(self) -> None:
        for statement in _SCHEMA:
            self._db.execute(statement)
        self.cards.create()
        self.write(SHARED, "count", encode(0))

    def mark(self, kind: bytes) -> None:
        """A backup may be overwritten, so it becomes a store once it is restored or takes someone in."""
        if self._pragma("application_id") != int.from_bytes(kind):
            self._db.execute(f"PRAGMA application_id = {int.from_bytes(kind)}")

    def count(self) -> int:
        """Of people. It is a record because count(*) reads every row, and has no checksum."""
        return int(self.read(SHARED, "count"))

    def entries(self) -> list[Entry]:
        """In order of enrolment."""
        entries = list(map(self.as_entry, self.rows("people")))
        self._check_everyone([entry.person.name for entry in entries])
        return entries

    def rows(self, table: Literal["people", "audit"]) -> list[Row]:
        """For `as_entry` and `as_line`, which need no transaction."""
        return self._db.execute(f"SELECT * FROM {table} ORDER BY position").fetchall()

    def as_entry(self, row: Row) -> Entry:
        position, name, checksum, data = row
        if not is_intact(name, position, checksum, data):
            raise self.damaged_record(name, "enrolment")
        details, identity, tally = json.loads(data.decode())
        enrolled_at, takes, seconds, last_seen = details[:4]
        badges, valid_until, notes = details[4:] or ((), None, {})
        person = Person(name, enrolled_at, takes, seconds, last_seen, tuple(badges), valid_until, notes)
        return Entry(position, person, identity, tally)

    def people(self) -> list[Person]:
        return [entry.person for entry in self.entries()]

    def names(self) -> list[str]:
        """Unchecked, so of damaged people too."""
        return [str(name) for (name,) in self._db.execute("SELECT name FROM people")]

    def entry(self, name: str) -> Entry | None:
        query = "SELECT position, ?1, checksum, data FROM people WHERE name = ?1"
        row = self._db.execute(query, (name,)).fetchone()
        return self.as_entry(row or (None, name, None, None)) if row or self.has(name) else None

    def entries_with(self, text: str) -> list[Entry]:
        """Those in which a badge, an identity or any other value is that text."""
        query = "SELECT * FROM people WHERE instr(data, ?)"
        return list(map(self.as_entry, self._db.execute(query, (encode(text),)).fetchall()))

    def has(self, name: str) -> bool:
        """True of a damaged person too, so that they can be removed."""
        query = "SELECT 1 FROM people WHERE name = ? UNION ALL SELECT 1 FROM records WHERE owner = ? LIMIT 1"
        return bool(self._db.execute(query, (name, name)).fetchone())

    def add(self, person: Person, earlier: Entry | None = None) -> Person:
        """`earlier` is their own, from before `erase_voice`."""
        self.mark(STORE_ID)
        added = self._db.execute("INSERT INTO people VALUES (NULL, ?, 0, x'')", (person.name,))
        entry = Entry(added.lastrowid or 0, person, os.urandom(8).hex(), {})
        self.update(entry := entry.continuing(earlier) if earlier else entry)
        self.write(SHARED, "count", encode(self.count() + 1))
        return entry.person

    def update(self, entry: Entry) -> None:
        person = entry.person
        if person.has_details:
            self.upgrade()
        data = encode([person[1:] if person.has_details else person[1:5], entry.identity, entry.tally])
        row = row_checksum(entry.person.name, entry.position, data), data, entry.position
        self._db.execute("UPDATE people SET checksum = ?, data = ? WHERE position = ?", row)

    def rename(self, entry: Entry, name: str) -> None:
        """With their records and lines. Nothing is left of the old name."""
        old = entry.person.name
        records = {kind: self.read(old, kind) for kind in self.sizes(old)}  # damage stops it before any write
        for kind, record in records.items():
            self.write(name, kind, record)
        self._erase("records WHERE owner = ?", [(old,)])
        self._db.execute("UPDATE people SET name = ? WHERE position = ?", (name, entry.position))
        self.update(entry._replace(person=entry.person._replace(name=name)))
        for position, _, content in [line for line in self.lines(old) if line.owner == old]:
            data = encode(content | {"name": name} if content.get("name") == old else content)
            row = name, row_checksum(name, "audit", data), data, position
            self._db.execute("UPDATE audit SET owner = ?, checksum = ?, data = ? WHERE position = ?", row)
        self._erase("audit WHERE owner = ?", [(old,)])  # the altered ones

    def sizes(self, owner: str) -> dict[str, int]:
        """Of their records, by kind."""
        return dict(self._db.execute("SELECT kind, length(data) FROM records WHERE owner = ?", (owner,)))

    def erase(self, *names: str) -> None:
        for name in filter(self.has, names):
            self.erase_voice(name)
        for some in batched(names, _NAMES_A_SCAN, strict=False):
            self._erase(f"audit WHERE owner IN ({', '.join('?' * len(some))})", [some])

    def erase_voice(self, name: str) -> None:
        """All but their lines."""
        self._erase("people WHERE name = ?", [(name,)])
        self._erase("records WHERE owner = ?", [(name,)])
        self.write(SHARED, "count", encode(self.count() - 1))

    def take_over(self, source: "Store") -> None:
        """Its rows, in place of all that are here."""
        for table in "people", "records", "audit":
            self._erase(table, [()])
            rows = source._db.execute(f"SELECT * FROM {table}")
            self._db.executemany(f"INSERT INTO {table} VALUES (?, ?, ?, ?)", rows)
        self.cards.take_over(source.cards)
        self._db.execute(f"PRAGMA user_version = {source.format}")

    def is_built_like(self, other: "Store") -> bool:
        """Whether the file's structure is intact and the same, whatever has become of the rows."""
        if not 1 <= self.format <= FORMAT_VERSION:
            return False
        queries = "SELECT sql FROM sqlite_master WHERE tbl_name != 'cards'", "PRAGMA integrity_check(1)"
        return all(self._db.execute(one).fetchall() == other._db.execute(one).fetchall() for one in queries)

    def has_record(self, owner: str, kind: str) -> bool:
        query = "SELECT 1 FROM records WHERE owner = ? AND kind = ?"
        return bool(self._db.execute(query, (owner, kind)).fetchone())

    def erase_record(self, owner: str, kind: str) -> None:
        self._db.execute("DELETE FROM records WHERE owner = ? AND kind = ?", (owner, kind))

    def read(self, owner: str, kind: str) -> bytes:
        query = "SELECT checksum, data FROM records WHERE owner = ? AND kind = ?"
        checksum, data = self._db.execute(query, (owner, kind)).fetchone() or (None, b"")
        if not is_intact(owner, kind, checksum, data):
            raise self.damaged_record(owner, kind)
        return bytes(data)

    def read_aligned(self, owner: str, kind: str) -> Bytes:
        """A large record for the core to use in place, without the two copies that `read` would add."""
        query = "SELECT rowid, checksum FROM records WHERE owner = ? AND kind = ? AND typeof(data) = 'blob'"
        if row := self._db.execute(query, (owner, kind)).fetchone():
            with self._db.blobopen("records", "data", row[0], readonly=True) as blob:
                data = aligned_bytes(len(blob))
                for start in range(0, len(data), _BLOCK_BYTES):
                    data.data[start : start + _BLOCK_BYTES] = blob.read(_BLOCK_BYTES)
            if row[1] == row_checksum(owner, kind, data.data):
                return data
        raise self.damaged_record(owner, kind)

    def read_apart(self, owner: str, kind: str) -> bytes:
        """Through a connection of its own, so from any thread, and in a transaction or out of one."""
        with closing(Store(self._path)) as store, store.transaction():
            return store.read(owner, kind)

    def read_each(self, kind: str, by_name: bool = True) -> Iterator[tuple[str, bytes | None]]:
        """Everyone's record of a kind, by name or in order of enrolment. None stands for a damaged one."""
        query = (
            "SELECT name, records.checksum, records.data FROM people"
            f" LEFT JOIN records ON owner = name AND kind = ? ORDER BY {'name' if by_name else 'position'}"
        )
        names = []
        for name, checksum, data in self._db.execute(query, (kind,)):
            names.append(name)
            yield str(name), data if is_intact(name, kind, checksum, data) else None
        self._check_everyone(names)

    def write(self, owner: str, kind: str, data: bytes) -> None:
        # Unlike REPLACE, an update of the same size touches only the pages that differ.
        self._db.execute(
            "INSERT INTO records VALUES (?, ?, ?, ?)"
            " ON CONFLICT (owner, kind) DO UPDATE SET checksum = excluded.checksum, data = excluded.data",
            (owner, kind, row_checksum(owner, kind, data), data),
        )

    def log(self, owner: str, line: Json) -> None:
        data = encode(line)
        row = owner, row_checksum(owner, "audit", data), data
        position = self._db.execute("INSERT INTO audit VALUES (NULL, ?, ?, ?)", row).lastrowid or 0
        if position % _AUDIT_TRIM == 0:
            self._trim_log()

    def lines(self, of: str | None = None) -> Iterator[Line]:
        """As they were stored."""
        query = "SELECT * FROM audit WHERE ?1 IS NULL OR owner = ?1 ORDER BY position"
        yield from map(as_line, self._db.execute(query, (of,)))

    def latest_lines(self, events: Sequence[str], most: int) -> list[Line]:
        """Of those kinds, oldest first."""
        marks = [b'"event":' + encode(event) for event in events]
        query = f"SELECT * FROM audit WHERE {_holding(marks)} ORDER BY position DESC LIMIT ?"
        lines = map(as_line, reversed(self._db.execute(query, (*marks, most)).fetchall()))
        return [line for line in lines if line.content["event"] in events]

    def has_lines(self, owner: str) -> bool:
        return bool(self._db.execute("SELECT 1 FROM audit WHERE owner = ? LIMIT 1", (owner,)).fetchone())

    def erase_lines(self, lines: Iterable[Line]) -> None:
        self._erase("audit WHERE position = ?", [(line.position,) for line in lines])

    def replace_lines(self, lines: Iterable[Line]) -> None:
        self._erase("audit", [()])
        for line in lines:
            self.log(line.owner, line.content)

    def audit_damage(self) -> DamageError | None:
        if not (count := len(self._altered_lines())):
            return None
        return self.damaged(f"{count:,} line{'s' * (count > 1)} of the audit log cannot be read")

    def mend_audit_log(self) -> None:
        """Each altered line becomes one that says so."""
        row = SHARED, row_checksum(SHARED, "audit", _DAMAGED_LINE), _DAMAGED_LINE
        query = "UPDATE audit SET owner = ?, checksum = ?, data = ? WHERE position = ?"
        self._db.executemany(query, [(*row, position) for position in self._altered_lines()])

    def check(self) -> None:
        """Reads every record and the file's structure, and raises at the first damage."""
        for owner, kind, checksum, data in self._db.execute(
            "SELECT owner, kind, checksum, data FROM records"
        ):
            if not is_intact(owner, kind, checksum, data):
                raise self.damaged_record(owner, kind)
        for row in self.cards.since():
            if row.data is None:
                raise self.damaged_record(row.owner, "card")
        if (found := self._db.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
            raise self.damaged(found.splitlines()[-1])

    def damaged_record(self, owner: str, kind: str) -> DamageError:
        whose = f"of {owner!r}" if owner else "that everyone shares"
        return self.damaged(f"the {kind} record {whose} is missing or altered")

    def _erase(self, rows: str, values: Iterable[tuple[object, ...]]) -> None:
        """For real: the commit is followed by a wipe."""
        self._erased |= self._db.executemany(f"DELETE FROM {rows}", values).rowcount > 0

    def _trim_log(self) -> None:
        excess = self._db.execute("SELECT count(*) FROM audit").fetchone()[0] + _AUDIT_TRIM - AUDIT_LINES
        if excess > 0:
            self._db.execute(
                "DELETE FROM audit WHERE position IN (SELECT position FROM audit ORDER BY position NOT IN ("
                f" SELECT position FROM audit WHERE {_holding(_BULK_EVENTS)}"
                " ORDER BY position DESC LIMIT -1 OFFSET ?), position LIMIT ?)",
                (*_BULK_EVENTS, _BULK_LINES, excess),
            )

    def _altered_lines(self) -> list[int]:
        rows = self.rows("audit")
        return [position for position, owner, *line in rows if not is_intact(owner, "audit", *line)]

    def _check_everyone(self, names: Sequence[str]) -> None:
        if not len(names) == len(set(names)) == self.count():
            raise self.damaged("its list of people is incomplete")
