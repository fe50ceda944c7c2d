"""Whole copies of a store, and the way back from one."""

import os
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from .database import file_header, journals
from .durable import replacing
from .errors import DamageError, Error, StoreError, warn
from .listening import FilePath
from .paths import as_path, store_path
from .roster import Roster
from .store import BACKUP_ID, STORE_ID, Store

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
            store.copy_to(copy)
        copy.label = store.label  # any damage came from there
        with copy.transaction(write=True):
            names, damage = Roster.load(copy).check(), copy.audit_damage()
            copy.label = label
            copy.mend_audit_log()
            copy.mark(BACKUP_ID)
    if damage:
        on_damage(damage)
    return names


def restore(
    backup: FilePath, store: FilePath, *, force: bool = False, on_damage: Callable[[Error], None] = warn
) -> list[str]:
    """Makes `store` what `backup` is, even if it is damaged or in use. Returns the names now enrolled.

    It takes `force` to write where no store can be recognised, since the path may be a mistake.
    Altered lines in the backup's audit log do not stop it: `on_damage` is told.
    """
    source_path, path = as_path(backup), store_path(store)
    with closing(Store(source_path, noun="backup")) as source:
        if source.is_at(path):
            raise Error(f"{os.fspath(source_path)!r} is the store itself")
        old, new = file_header(path), file_header(source_path)
        if not (force or _kind(old) in (STORE_ID, BACKUP_ID)):
            raise StoreError(
                f"no store can be recognised at {os.fspath(path)!r}; use force to write one there"
            )
        with source.transaction():
            if source.is_blank():
                raise source.damaged("it is empty")
            names = Roster.load(source).check()
            if damage := source.audit_damage():
                on_damage(damage)
            if old[:_FIXED_HEADER_BYTES] == new[:_FIXED_HEADER_BYTES]:
                # In place where SQLite can, so that a running loop carries on.
                with suppress(DamageError), closing(Store(path)) as target:
                    _put_in_use(source, target)
                    return names
            with replacing(path, StoreError) as draft, closing(Store(draft)) as target:
                target.label = f"the store {os.fspath(path)!r}"
                _put_in_use(source, target)
                for journal in journals(path):
                    journal.unlink()
    return names


def _put_in_use(source: Store, target: Store) -> None:
    source.copy_to(target)
    with target.transaction(write=True):
        target.mark(STORE_ID)


def _kind(header: bytes) -> bytes:
    return header[_APPLICATION_ID_AT:][: len(STORE_ID)]
