"""The public interface: enrol, verify and identify against one store."""

import math
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

from .choices import Setup
from .core import Frontend
from .decision import Decision
from .door import judge
from .enrollment import Takes, check_name, normal_name
from .errors import EnrollmentError, Error, StoreError, UnknownPersonError
from .folders import recordings
from .ledger import Batch, Ruling, Who
from .listening import Audio, FilePath, Listener, Speech, is_number, listen
from .model import load_model
from .roster import Roster
from .sessions import Attempt, Enrollment
from .store import AUDIT_LINES, Json, Person, Store
from .systems import DEFAULT_SYSTEM, MODES, check_choices
from .threshold import LOOSEST_RATE, REFERENCE_RATE, check_false_accept_rate

if TYPE_CHECKING:
    from .calibration import Calibration


class Verifier:
    """The people enrolled in the store at `path`, which the first enrolment creates.

    `mode`, `system` and `model` are fixed then. Later they may be left out, and must agree if given.
    Threads may share a Verifier, and processes a store.
    """

    def __init__(
        self,
        path: FilePath,
        *,
        mode: str | None = None,
        system: str | None = None,
        model: FilePath | None = None,
        false_accept_rate: float = REFERENCE_RATE,
    ) -> None:
        check_choices(mode, system)
        self._rate = check_false_accept_rate(false_accept_rate)
        self._path = _store_path(path)
        self._mode, self._system = mode, system
        self._model = None if model is None else load_model(_as_path(model))
        self._lock = threading.RLock()
        self._store: Store | None = None
        self._roster: Roster | None = None
        self._closed = False
        try:
            self._find_roster()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            if self._store:
                self._store.close()
            self._store, self._roster = None, None
            self._closed = True

    @property
    def mode(self) -> str:
        return self._setup.mode

    @property
    def system(self) -> str:
        return self._setup.system

    @property
    def frontend(self) -> Frontend:
        """The store's, or the one that the first enrolment will give it."""
        return self._setup.frontend

    def stored_setup(self) -> Setup:
        """The model, mode, system and calibration of a store that exists."""
        with self._transaction() as roster:
            return roster.calibrated_setup()

    def enroll(
        self, name: str, takes: Iterable[Audio] | FilePath, *, replace: bool = False, add: bool = False
    ) -> Person:
        """Each take is audio, or a folder of recordings. If they are unfit, nothing is stored.

        For a name that is enrolled, choose whether the takes `replace` the person or `add` to them.
        """
        name, heard = self._new_name(name, replace, add), Takes(self._setup)
        for number, take in enumerate(_each_take(takes), 1):
            label = repr(os.fspath(take)) if isinstance(take, str | os.PathLike) else f"take {number}"
            heard.append(listen(heard.setup.frontend, take), label)
        return self._save(name, replace, add, heard)

    def verify(self, name: str, audio: Audio) -> Decision:
        """Is this the named person?"""
        with self._transaction() as roster:
            name = _known_name(roster, name)
        return self._decide(name, listen(roster.setup.frontend, audio))

    def identify(self, audio: Audio) -> Decision:
        """Who is this? The false accept rate holds for the attempt as a whole."""
        return self._decide(None, listen(self._require_roster().setup.frontend, audio))

    def begin_enrollment(
        self, name: str, rate: float, *, replace: bool = False, add: bool = False
    ) -> Enrollment:
        save = partial(self._save, self._new_name(name, replace, add), replace, add)
        return Enrollment(Takes(self._setup), rate, save)

    def begin_verify(self, name: str, rate: float) -> Attempt:
        with self._transaction() as roster:
            name = _known_name(roster, name)
        return Attempt(Listener(roster.setup.frontend, rate), partial(self._decide, name))

    def begin_identify(self, rate: float) -> Attempt:
        return Attempt(Listener(self._require_roster().setup.frontend, rate), partial(self._decide, None))

    def people(self) -> list[str]:
        """The names, sorted. There are none before the store exists."""
        return [person.name for person in self.details()] if self._find_roster() else []

    def details(self) -> list[Person]:
        """When each person enrolled, and from how much speech."""
        with self._transaction() as roster:
            return sorted(roster.store.people())

    def remove(self, name: str) -> None:
        """Erases the person, and their share of what the door has learnt."""
        with self._transaction(write=True) as roster:
            roster.remove(_known_name(roster, name))

    def calibrate(self, site: FilePath) -> "Calibration":
        """Sets the store's threshold from recordings made at this door, or raises if they are too few."""
        from .calibration import calibrate

        found = calibrate(_as_path(site), self.stored_setup(), self._rate)
        with self._transaction(write=True) as roster:
            roster.shift_threshold(found.threshold_shift)
        return found

    def reset_calibration(self) -> None:
        """Goes back to the model's own threshold."""
        with self._transaction(write=True) as roster:
            roster.shift_threshold(0)

    # What a policy builds on. `ledger` has the types.

    def hear(self, audio: Audio) -> Speech:
        return listen(self._require_roster().setup.frontend, audio)

    def listener(self, rate: float) -> Listener:
        """The streaming form of `hear`."""
        return Listener(self._require_roster().setup.frontend, rate)

    def decide(self, claim: str | None, speech: Speech, unsaved: Batch | None = None) -> Ruling:
        """Verifies a claim, or with None identifies, as if people had learnt `unsaved`. It writes nothing."""
        with self._transaction() as roster:
            who = None if claim is None else roster.who(claim)
            claim = who.name if who else None
            names = [claim] if claim else roster.candidates(speech)
            # A stranger gets one chance for each person.
            threshold = roster.threshold(self._rate / (1 if claim else max(1, roster.store.count())))
            if speech.retry_reason:
                return Ruling(Decision("retry", claim, None, threshold, speech.retry_reason), who)
            if not names:
                return Ruling(Decision("reject", None, None, threshold, "nobody_enrolled"), None)
            evidence = roster.compare(names, speech, unsaved)
            near_miss = roster.threshold(LOOSEST_RATE) if speech.coarse else math.inf
            best, reason = judge(evidence, threshold)
            who = who or roster.who(names[best])
        if not math.isfinite(score := float(evidence["score"][best])):
            raise roster.store.damaged("a score is not a number")
        on_phrase = not evidence["veto"].all()
        if not reason:
            return Ruling(Decision("accept", names[best], score, threshold, None), who, on_phrase)
        if score >= near_miss:
            return Ruling(Decision("retry", claim, score, threshold, "low_resolution"), who, on_phrase)
        return Ruling(Decision("reject", claim, score, threshold, reason), who, on_phrase)

    def who(self, name: str) -> Who:
        """Raises UnknownPersonError if there is no such person."""
        with self._transaction() as roster:
            return roster.who(name)

    def state(self, who: Who | None) -> Json:
        """What `commit` last kept for a person, or with None for the door. It starts empty."""
        with self._transaction() as roster:
            return roster.state(who)

    def states(self) -> dict[Who | None, Json]:
        """Every state that is not empty. It reads the whole list of people."""
        with self._transaction() as roster:
            found: dict[Who | None, Json] = {None: roster.state(None)}
            found |= {Who(entry.person.name, entry.identity): entry.state for entry in roster.store.entries()}
        return {who: state for who, state in found.items() if state}

    def commit(self, batch: Batch) -> None:
        """All of it is on flash when this returns, or none of it if this raises."""
        if batch:
            with self._transaction(write=True) as roster:
                roster.apply(batch)

    def audit_log(self, limit: int = AUDIT_LINES) -> list[Json]:
        """The last lines, oldest first."""
        with self._transaction() as roster:
            return roster.store.audit_log(limit)

    def unlearn(self, name: str | None = None) -> list[str]:
        """Puts a person, or everyone, back as they enrolled. Returns those who had learnt anything."""
        with self._transaction(write=True) as roster:
            everyone = name is None
            names = (
                [person.name for person in roster.store.people()] if everyone else [_known_name(roster, name)]
            )
            return roster.unlearn(names)

    def _decide(self, claim: str | None, speech: Speech) -> Decision:
        return self.decide(claim, speech).decision

    def _new_name(self, name: str, replace: bool, add: bool) -> str:
        name = check_name(name)
        if replace and add:
            raise Error("choose either to add to a person or to replace them")
        if add or self._find_roster():
            with self._transaction() as roster:
                _known_name(roster, name) if add else _is_taken(roster, name, replace)
        return name

    def _save(self, name: str, replace: bool, add: bool, takes: Takes) -> Person:
        if add:
            with self._transaction(write=True) as roster:
                return roster.extend(_known_name(roster, name), takes)
        takes.check_new()
        setup = takes.setup
        with self._lock:
            self._find_roster()
            store = self._store = self._store or Store(self._path, create=True)
            with store.transaction(write=True):
                roster = self._roster or (
                    Roster.create(store, setup) if store.is_blank() else Roster.load(store)
                )
                if roster.setup is not setup:  # another process created the store in the meantime
                    _check_agreement(roster, setup)
                if _is_taken(roster, name, replace):
                    roster.remove(name)
                person = roster.add(name, takes.speech)
            self._roster = roster
        return person

    @property
    def _setup(self) -> Setup:
        return roster.setup if (roster := self._find_roster()) else self._new_setup

    @cached_property
    def _new_setup(self) -> Setup:
        return Setup(self._model or load_model(None), self._mode or MODES[0], self._system or DEFAULT_SYSTEM)

    def _find_roster(self) -> Roster | None:
        with self._lock:
            if self._closed:
                raise StoreError("this Verifier is closed")
            if self._roster is None and os.path.lexists(self._path):
                store = self._store = self._store or Store(self._path)
                with store.transaction():
                    if store.is_blank():
                        return None
                    roster = Roster.load(store)
                model, mode, system, _ = roster.setup
                _check_agreement(
                    roster, Setup(self._model or model, self._mode or mode, self._system or system)
                )
                self._roster = roster
            return self._roster

    def _require_roster(self) -> Roster:
        if not (roster := self._find_roster()):
            raise StoreError(
                f"there is no store at {os.fspath(self._path)!r}; the first enrolment creates it"
            )
        return roster

    @contextmanager
    def _transaction(self, write: bool = False) -> Iterator[Roster]:
        with self._lock:
            roster = self._require_roster()
            with roster.store.transaction(write):
                yield roster


def _as_path(path: FilePath) -> Path:
    if not isinstance(path, str | bytes | os.PathLike) or not (text := os.fsdecode(path)) or "\0" in text:
        raise Error(f"{path!r} is not a path")
    return Path(text)


def _store_path(path: FilePath) -> Path:
    absolute = _as_path(path).absolute()
    if os.fsdecode(path).endswith(os.sep) or os.path.isdir(absolute):
        raise StoreError(f"{os.fsdecode(path)!r} names a folder; a store is a file")
    if not os.path.isdir(absolute.parent):
        raise StoreError(f"the store's folder {os.fspath(absolute.parent)!r} does not exist")
    return absolute


def _each_take(takes: Iterable[Audio] | FilePath) -> Iterator[Audio]:
    one_array = isinstance(takes, tuple) and len(takes) == 2 and is_number(takes[1])
    for take in [takes] if one_array or isinstance(takes, str) or not isinstance(takes, Iterable) else takes:
        if isinstance(take, str | os.PathLike) and os.path.isdir(take):
            yield from recordings(Path(take), required=True)
        else:
            yield take  # type: ignore[misc]


def _known_name(roster: Roster, name: object) -> str:
    if not (normal := normal_name(name)) or not roster.store.has(normal):
        raise UnknownPersonError(f"nobody named {name!r} is enrolled")
    return normal


def _is_taken(roster: Roster, name: str, replace: bool) -> bool:
    taken = roster.store.has(name)
    if taken and not replace:
        raise EnrollmentError(
            f"{name!r} is already enrolled; choose to add to them or to replace them", "already_enrolled"
        )
    return taken


def _check_agreement(roster: Roster, asked: Setup) -> None:
    found, label = roster.setup, roster.store.label
    for kind, own, other in ("mode", found.mode, asked.mode), ("system", found.system, asked.system):
        if own != other:
            raise StoreError(f"{label} was created with the {kind} {own!r}, not {other!r}")
    if asked.model is not found.model and asked.stored_model() != found.stored_model():
        raise StoreError(
            f"{label} was created with another model; leave the model out to use the store's own"
        )
