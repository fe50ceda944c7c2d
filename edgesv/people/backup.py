"""Whole copies of a store, and the way back from one."""

import os
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from ..errors import DamageError, Error, StoreError, warn
from ..files import FilePath, as_path, replacing, store_path
from ..storage.database import file_header, is_empty, journals
from ..storage.store import BACKUP_ID, STORE_ID, Store
from .history import History
from .names import check_operator
from .roster import Roster

_FIXED_HEADER_BYTES = 24  # of SQLite's: its magic, page size and format versions
_APPLICATION_ID_AT = 68


def back_up(store: Store, path: Path, on_damage: Callable[[Error], None]) -> list[str]:
    """The store is locked only while it is copied. Damage to anything but the audit log's lines is raised,
    so that it never replaces a good backup."""
    if store.is_at(path):
        raise Error(f"{os.fspath(path)!r} is the store itself")
    if (old := file_header(path)) and _kind(old) != BACKUP_ID:
        kind = "is a door's store, and" if _kind(old) == STORE_ID else "exists and is"
        raise Error(f"{os.fspath(path)!r} {kind} not a backup; choose another name")
    if found := journals(path):
        raise Error(f"{os.fspath(found[0])!r} shows that a store uses that name; choose another")
    with replacing(path, StoreError) as draft, closing(Store(draft)) as copy:
        copy.label = label = f"the backup {os.fspath(path)!r}"
        with store.transaction():
            store.check_kind()
            store.copy_to(copy)
        copy.label = store.label  # any damage came from there
        with copy.transaction(write=True):
            names, damage = (roster := Roster.load(copy)).check(), copy.audit_damage()
            if old and _would_lose_people(path, copy):
                raise Error(
                    f"{label} is of another store, and holds people whom this one lacks; "
                    "restore it, delete it or choose another name"
                )
            copy.label = label
            copy.mend_audit_log()
            if roster.cards.in_group:  # in case it is put in use without `restore`
                roster.await_sync(True)
            copy.mark(BACKUP_ID)
    if damage:
        on_damage(damage)
    return names


def _would_lose_people(backup: Path, store: Store) -> bool:
    """As when a store was lost, and a new one has taken its place."""
    with suppress(DamageError), closing(Store(backup, noun="backup")) as old, old.transaction():
        return old.origin != store.origin and not set(old.names()) <= set(store.names())
    return False


def restore(
    backup: FilePath,
    store: FilePath,
    *,
    force: bool = False,
    by: str | None = None,
    on_damage: Callable[[Error], None] = warn,
) -> list[str]:
    """Gives `store` the people of `backup`, even if it is damaged or in use, and returns their names.
    It keeps its own log, lock-outs and last seen, as far as they can be read. In a group of doors it also
    keeps the removals and changes that it knows of. If it may not know them all, it lets nobody in
    until it has synced.

    It takes `force` to write where no store can be recognised, since the path may be a mistake.
    Altered lines in the backup's audit log do not stop it: `on_damage` is told.
    """
    source_path, path, by = as_path(backup), store_path(store), check_operator(by)
    with closing(Store(source_path, noun="backup")) as source:
        if source.is_at(path):
            raise Error(f"{os.fspath(source_path)!r} is the store itself")
        old, new = file_header(path), file_header(source_path)
        if not (force or is_empty(path) or _kind(old) in (STORE_ID, BACKUP_ID)):
            raise StoreError(
                f"no store can be recognised at {os.fspath(path)!r}; use force to write one there"
            )
        with source.transaction():
            if is_empty(source_path):
                raise source.damaged("it is empty")
            source.check_kind()
            saved, history = Roster.load(source), History()
            saved.check()
            if damage := source.audit_damage():
                on_damage(damage)
            if old[:_FIXED_HEADER_BYTES] == new[:_FIXED_HEADER_BYTES]:
                # In place where SQLite can, so that a running loop carries on.
                with suppress(DamageError), closing(Store(path)) as target:
                    if (names := _restore_rows(saved, target, history, by)) is not None:
                        return names
                    if not history.standing.group:  # or the removed would be back between its two steps
                        return _restore_pages(source, target, history, by)
            with replacing(path, StoreError) as draft, closing(Store(draft)) as target:
                target.label = f"the store {os.fspath(path)!r}"
                names = _restore_pages(source, target, history, by)
                for journal in journals(path):
                    journal.unlink()
    return names


def _restore_rows(saved: Roster, target: Store, history: History, by: str | None) -> list[str] | None:
    """One write, so that no line can fall between. If the file is unfit for that, it only fills `history`."""
    with suppress(DamageError), target.transaction(write=True):
        history.salvage(target, saved)
        if target.is_built_like(saved.store):
            target.take_over(saved.store)
            return _put_in_use(target, history, by)
    return None


def _restore_pages(source: Store, target: Store, history: History, by: str | None) -> list[str]:
    source.copy_to(target)
    with target.transaction(write=True):
        return _put_in_use(target, history, by)


def _put_in_use(target: Store, history: History, by: str | None) -> list[str]:
    target.mark(STORE_ID)
    history.lay_over(roster := Roster.load(target))
    roster.start_afresh()
    roster.ledger.note("restore", None, by)
    return sorted(target.names())


def _kind(header: bytes) -> bytes:
    return header[_APPLICATION_ID_AT:][: len(STORE_ID)]
