"""A store's file from before it exists until it is closed, shared safely between threads."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from .choices import Setup
from .errors import StoreError
from .model import Model, load_model
from .roster import Roster
from .store import Store
from .systems import DEFAULT_SYSTEM, MODES


class Handle:
    """A choice that is None is left to the store, or to the defaults if there is none yet."""

    def __init__(self, path: Path, model: Model | None, mode: str | None, system: str | None) -> None:
        self._path, self._model, self._mode, self._system = path, model, mode, system
        self.lock = threading.RLock()
        self._store: Store | None = None
        self._roster: Roster | None = None
        self._closed = False
        try:
            self.find()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        with self.lock:
            if self._store:
                self._store.close()
            self._store, self._roster = None, None
            self._closed = True

    @property
    def setup(self) -> Setup:
        """The store's, or the one that the first enrolment will give it."""
        return roster.setup if (roster := self.find()) else self._new_setup

    @cached_property
    def _new_setup(self) -> Setup:
        return Setup(self._model or load_model(None), self._mode or MODES[0], self._system or DEFAULT_SYSTEM)

    def asked(self, found: Setup) -> Setup:
        return Setup(self._model or found.model, self._mode or found.mode, self._system or found.system)

    def find(self) -> Roster | None:
        with self.lock:
            if self._closed:
                raise StoreError("this Verifier is closed")
            if self._roster is None and _may_exist(self._path):
                store = self._store = self._store or Store(self._path)
                with store.transaction():
                    if store.is_blank():
                        return None
                    roster = Roster.load(store)
                check_agreement(roster, self.asked(roster.setup))
                self._roster = roster
            return self._roster

    def require(self) -> Roster:
        if not (roster := self.find()):
            path = repr(os.fspath(self._path))
            if self._store:
                raise StoreError(
                    f"there is no store in the empty file {path}; if it held one, restore a backup"
                )
            raise StoreError(f"there is no store at {path}; the first enrolment creates it")
        return roster

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[Roster]:
        with self.lock:
            roster = self.require()
            with roster.store.transaction(write):
                yield roster

    @contextmanager
    def creating(self, setup: Setup) -> Iterator[Roster]:
        """A write transaction, in which the store is made if there is none."""
        with self.lock:
            if not self.find() and self._store:  # an empty file, which may be open to everyone
                self._store.close()
                self._store = None
            store = self._store = self._store or Store(self._path, create=True)
            with store.transaction(write=True):
                roster = self._roster or (
                    Roster.create(store, setup) if store.is_blank() else Roster.load(store)
                )
                yield roster
            self._roster = roster


def _may_exist(path: Path) -> bool:
    """A store behind a closed folder must not pass for one with nobody in it."""
    try:
        path.lstat()
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return True


def check_agreement(roster: Roster, asked: Setup) -> None:
    if difference := roster.setup.difference(asked):
        raise StoreError(
            f"{roster.store.label} was created with {difference}; leave it out to use the store's own"
        )
