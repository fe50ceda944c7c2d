"""The table by which doors know a person as the same one. A store of format 1 may lack it."""

import sqlite3
from typing import NamedTuple

from .checksums import is_intact, row_checksum

NOBODY = ""  # owns the row of someone who was removed

_SCHEMA = (
    "CREATE TABLE cards (turn INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, owner TEXT NOT NULL,"
    " checksum INTEGER NOT NULL, data BLOB NOT NULL)",
    "CREATE INDEX cards_by_owner ON cards (owner)",
)


class CardRow(NamedTuple):
    turn: int  # rises with each write, so that a reader finds what has changed without a scan
    id: str
    owner: str
    data: bytes | None  # None if the row is damaged


class CardTable:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def create(self) -> None:
        for statement in () if self._exists() else _SCHEMA:
            self._db.execute(statement)

    def find(self, card_id: str) -> CardRow | None:
        return next(iter(self._rows("id = ?", card_id)), None)

    def of(self, name: str) -> CardRow | None:
        return next(iter(self._rows("owner = ?", name)), None)

    def starting(self, prefix: str) -> list[CardRow]:
        """Those whose owner's name does."""
        return self._rows("owner >= ? AND owner < ?", prefix, prefix + "\U0010ffff")

    def since(self, turn: int = 0, most: int = -1) -> list[CardRow]:
        return self._rows("turn > ? ORDER BY turn LIMIT ?", turn, most)

    def last_turn(self) -> int:
        return self._exists() and self._db.execute("SELECT ifnull(max(turn), 0) FROM cards").fetchone()[0]

    def lacking(self) -> list[str]:
        """The names of those who have no card."""
        unless = " WHERE name NOT IN (SELECT owner FROM cards)" * self._exists()
        return [str(name) for (name,) in self._db.execute(f"SELECT name FROM people{unless}")]

    def put(self, card_id: str, owner: str, data: bytes) -> None:
        """In place of the row with that id, and of the owner's."""
        self.create()
        row = self.last_turn() + 1, card_id, owner, row_checksum(owner, card_id, data), data
        if owner != NOBODY:
            self._db.execute("DELETE FROM cards WHERE owner = ?", (owner,))
        self._db.execute("REPLACE INTO cards VALUES (?, ?, ?, ?, ?)", row)

    def drop(self, row: CardRow) -> None:
        self._db.execute("DELETE FROM cards WHERE turn = ?", (row.turn,))

    def take_over(self, source: "CardTable") -> None:
        if self._exists():
            self._db.execute("DELETE FROM cards")
        for row in source.since():
            self.put(row.id, row.owner, row.data or b"")

    def _exists(self) -> bool:
        return bool(self._db.execute("SELECT 1 FROM sqlite_master WHERE name = 'cards'").fetchone())

    def _rows(self, condition: str, *values: object) -> list[CardRow]:
        rows = self._db.execute(f"SELECT * FROM cards WHERE {condition}", values) if self._exists() else ()
        return [
            CardRow(turn, str(key), str(owner), data if is_intact(owner, key, checksum, data) else None)
            for turn, key, owner, checksum, data in rows
        ]
