"""A store's file from before it exists until it is closed, shared safely between threads."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from pathlib import Path

from ..audio.listening import Audio, Speech, listen
from ..errors import DamageError, HeldError, StoreError
from ..files import folder_lock, replacing
from ..model.model import Model, load_model
from ..model.setup import Setup
from ..model.systems import DEFAULT_SYSTEM
from ..native.settings import MODES
from ..storage.database import is_empty, journals
from ..storage.store import Store
from .attempt import attempt, told
from .decision import Decision
from .prompts import check_claim, check_prompt
from .roster import Roster

_GLANCE_SECONDS = 0.2  # enough for another process's small commit


class Handle:
    """A choice that is None is left to the store, or to the defaults if there is none yet."""

    def __init__(
        self, path: Path, model: Model | None, mode: str | None, system: str | None, rate: float
    ) -> None:
        self.false_accept_rate = rate
        self._path, self._model, self._mode, self._system = path, model, mode, system
        self.lock = threading.RLock()
        self._store: Store | None = None
        self._roster: Roster | None = None
        self._in_transaction: Roster | None = None
        self._glance_seconds = _GLANCE_SECONDS
        self.closed = False
        self.before_closing: set[Callable[[], object]] = set()
        if not is_empty(path):  # each use reports that, until a restore has mended it
            self.find()

    def close(self) -> None:
        for last_write in list(self.before_closing):
            last_write()
        with self.lock:
            if self._store:
                self._store.close()
            self._store, self._roster = None, None
            self.closed = True

    @property
    def setup(self) -> Setup:
        """The store's, or the one that the first enrolment will give it."""
        return roster.setup if (roster := self.find()) else self._new_setup

    @cached_property
    def _new_setup(self) -> Setup:
        return Setup(
            self._model or load_model(None), self._mode or MODES[0], self._system or DEFAULT_SYSTEM
        ).tried()

    def asked(self, found: Setup) -> Setup:
        return Setup(self._model or found.model, self._mode or found.mode, self._system or found.system)

    def find(self) -> Roster | None:
        with self.lock:
            if self.closed:
                raise StoreError("this Verifier is closed")
            if self._roster is None and _may_exist(self._path):
                self._open()
            return self._roster

    def require(self) -> Roster:
        if not (roster := self.find()):
            path = repr(os.fspath(self._path))
            raise StoreError(f"there is no store at {path}; `edgesv init` or the first enrolment creates it")
        return roster

    def hear(self, audio: Audio) -> Speech:
        return listen(self.require().setup.frontend, audio)

    def check_attempt(self, name: str | None, prompt: str | None) -> str | None:
        """Whether the mode allows it. Returns the prompt."""
        check_claim(mode := self.require().setup.mode, name)
        return check_prompt(mode, prompt)

    def decide(self, name: str | None, speech: Speech) -> Decision:
        """Verifies a claim, or with None identifies."""
        with self.transaction() as roster:
            claim = None if name is None else roster.who(name)
            who, decision = attempt(roster, claim, speech, self.false_accept_rate)
        return told(Decision, decision, claim, who, speech)

    @contextmanager
    def transaction(self, write: bool = False, patience: float | None = None) -> Iterator[Roster]:
        """One that is begun inside another is a part of that."""
        with self.lock:
            if roster := self._in_transaction:
                with roster.store.translating_errors():
                    yield roster
                return
            self._in_transaction = roster = self.require()
            try:
                with roster.store.transaction(write, patience):
                    yield roster
            finally:
                self._in_transaction = None

    @contextmanager
    def glance(self) -> Iterator[Roster]:
        """A read for someone who stands at the door, and cannot wait until another process lets go."""
        with self.lock, ExitStack() as stack:
            try:
                roster = stack.enter_context(self.transaction(patience=self._glance_seconds))
                self._glance_seconds = _GLANCE_SECONDS
            except HeldError:
                self._glance_seconds = 0  # one wait is enough for each hold
                roster = stack.enter_context(self._past_the_lock())
            yield roster

    def create(self, setup: Setup) -> bool:
        """An empty store, unless there is one. It appears whole or not at all."""
        with self.lock:
            if self.find():
                return False
            with folder_lock(self._path, StoreError):
                if _may_exist(self._path):
                    return False
                with replacing(self._path, StoreError) as draft, closing(Store(draft)) as store:
                    store.label = f"the store {os.fspath(self._path)!r}"
                    with store.transaction(write=True):
                        Roster.create(store, setup)
                    for journal in journals(self._path):
                        journal.unlink()
                self._open(setup)
            return True

    def _open(self, setup: Setup | None = None) -> None:
        """`setup` is the store's own, if that is at hand."""
        with ExitStack() as on_failure:
            store = on_failure.enter_context(closing(Store(self._path)))
            with store.transaction():
                store.check_kind()
                roster = Roster(store, setup) if setup else Roster.load(store)
            check_agreement(roster, self.asked(roster.setup))
            on_failure.pop_all()
        self._store, self._roster = store, roster

    @contextmanager
    def _past_the_lock(self) -> Iterator[Roster]:
        """Reads the file as it lies, which a copy in memory could not replace: it would miss a removal.

        Until its holder commits or runs out of cache, that is the last commit. After that a row's checksum
        shows it to be from the last commit or the coming one, and all else is an error. Nothing is cached.
        """
        locked = self.require()
        try:
            with closing(Store(self._path, unlocked=True)) as store, store.transaction():
                self._in_transaction = roster = locked.reading(store)
                yield roster
        except DamageError:
            raise locked.store.held() from None
        finally:
            self._in_transaction = None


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
            f"{roster.store.label} was created with {difference}; leave that out, or use another store"
        )
