"""The public interface: enrol, verify and identify against one store."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

from .audio.folders import recordings
from .audio.listening import Audio, is_number, listen
from .errors import Error, ExportError, StoreError, warn
from .files import FilePath, as_path, file_path, store_path
from .model.model import load_model
from .model.setup import Setup
from .model.systems import check_choices
from .native.settings import REFERENCE_RATE, check_false_accept_rate
from .people.decision import Decision
from .people.enrollment import Takes
from .people.handle import Handle, check_agreement
from .people.names import check_name, check_operator, unknown_person
from .people.streaming import Attempt, Enrollment
from .storage.store import AUDIT_LINES, Json, Person

if TYPE_CHECKING:
    from .evaluation.calibration import Calibration
    from .people.audit import Moment

_IF_TAKEN = "to add to them or to replace them"


class Verifier:
    """The people enrolled in the store at `path`, which `init` or the first enrolment creates.

    `mode`, `system` and `model` are fixed then. Later they may be left out, and must agree if given.
    Threads may share a Verifier: they hear audio in parallel and take turns at the store. An `Attempt` or
    an `Enrollment` is for one thread at a time. Processes may share a store, each with its own Verifier.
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
        rate, path = check_false_accept_rate(false_accept_rate), store_path(path)
        self._handle = Handle(path, None if model is None else load_model(as_path(model)), mode, system, rate)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._handle.close()

    @property
    def mode(self) -> str:
        return self._handle.setup.mode

    @property
    def system(self) -> str:
        return self._handle.setup.system

    def stored_setup(self) -> Setup:
        """The model, mode, system and calibration of a store that exists."""
        with self._handle.transaction() as roster:
            return roster.calibrated_setup()

    def init(self) -> bool:
        """Creates a store with nobody in it, unless there is one. Returns whether it did."""
        created = self._handle.create(self._handle.setup)
        with self._handle.transaction() as roster:
            roster.store.check_kind()
        return created

    def enroll(
        self,
        name: str,
        takes: Iterable[Audio] | Audio,
        *,
        replace: bool = False,
        add: bool = False,
        by: str | None = None,
    ) -> Person:
        """Each take is audio, or a folder of recordings. If they are unfit, nothing is stored.

        For a name that is enrolled, choose whether the takes `replace` the person or `add` to them.
        Here and elsewhere, `by` is whom the audit log names as having done it.
        """
        save, heard = self._saver(name, replace, add, by), Takes(self._handle.setup)
        for number, take in enumerate(_each_take(takes), 1):
            label = repr(os.fspath(take)) if isinstance(take, str | os.PathLike) else f"take {number}"
            heard.append(listen(heard.setup.frontend, take), label)
        return save(heard)

    def verify(self, name: str, audio: Audio) -> Decision:
        """Is this the named person?"""
        return self._handle.decide(_claim(name), self._handle.hear(audio))

    def identify(self, audio: Audio) -> Decision:
        """Who is this? The false accept rate holds for the attempt as a whole."""
        return self._handle.decide(None, self._handle.hear(audio))

    def begin_enrollment(
        self, name: str, rate: float, *, replace: bool = False, add: bool = False, by: str | None = None
    ) -> Enrollment:
        save = self._saver(name, replace, add, by)
        return Enrollment(Takes(self._handle.setup), rate, save)

    def begin_verify(self, name: str, rate: float) -> Attempt:
        with self._handle.transaction() as roster:
            return Attempt(self._handle, roster.who(name).name, rate)

    def begin_identify(self, rate: float) -> Attempt:
        return Attempt(self._handle, None, rate)

    def people(self) -> list[str]:
        """The names, sorted. There are none before the store exists."""
        return [person.name for person in self.details()] if self._handle.find() else []

    def details(self) -> list[Person]:
        """When each person enrolled and was last seen, and how much speech they gave."""
        with self._handle.transaction() as roster:
            return sorted(roster.store.people())

    def remove(self, name: str, *, by: str | None = None) -> None:
        """Erases the person, their lines of the audit log, and their share of what the door has learnt."""
        by = check_operator(by)
        with self._handle.transaction(write=True) as roster:
            roster.remove(name)
            roster.ledger.note("remove", None, by)

    def unblock(self, name: str | None = None, *, by: str | None = None) -> None:
        """Forgets a name's failures, or everyone's and the door's."""
        with self._handle.transaction(write=True) as roster:
            roster.ledger.unblock(who := None if name is None else roster.who(name))
            roster.ledger.note("unblock", who.name if who else None, check_operator(by))

    def unlearn(self, name: str | None = None, *, by: str | None = None) -> list[str]:
        """Puts a person, or everyone, back as they enrolled. Returns those who had learnt anything."""
        with self._handle.transaction(write=True) as roster:
            name = None if name is None else roster.known_name(name)
            roster.ledger.note("unlearn", name, check_operator(by))
            return roster.unlearn(name)

    def check(self) -> list[str]:
        """Reads the whole store, and raises if any of it is damaged. Returns the names."""
        with self._handle.transaction() as roster:
            names = roster.check()
            if damage := roster.store.audit_damage():
                raise damage
        return names

    def backup(self, path: FilePath, *, on_damage: Callable[[Error], None] = warn) -> list[str]:
        """Writes a checked copy of the store, for `edgesv.restore`. Returns the names in it.

        Altered lines in the audit log do not stop it: the copy marks them, and `on_damage` is told.
        """
        from .people.backup import back_up

        with self._handle.lock:
            return back_up(self._handle.require().store, file_path(path, StoreError), on_damage)

    def export(self, path: FilePath, names: Iterable[str] | None = None) -> list[str]:
        """Writes these people, or everyone, with the model, for another door. Returns their names."""
        from .people.transfer import export_people

        if names is not None:
            names = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
        return export_people(self._handle, file_path(path, ExportError), names)

    def import_people(
        self, path: FilePath, *, replace: bool = False, update: bool = False, by: str | None = None
    ) -> list[str]:
        """Adds everyone in an export, or nobody, and creates the store if need be. Returns their names.

        For names that are enrolled, choose to `replace` every voice, or to `update` those enrolled anew.
        """
        from .people.transfer import import_people

        return import_people(self._handle, as_path(path), replace, update, check_operator(by))

    def calibrate(self, site: FilePath, *, by: str | None = None) -> "Calibration":
        """Sets the store's threshold from recordings made at this door, or raises if they are too few."""
        from .evaluation.calibration import calibrate

        by = check_operator(by)
        found = calibrate(as_path(site), self.stored_setup(), self._handle.false_accept_rate)
        with self._handle.transaction(write=True) as roster:
            roster.shift_threshold(found.threshold_shift)
            roster.ledger.note("calibrate", None, by)
        return found

    def reset_calibration(self, *, by: str | None = None) -> None:
        """Goes back to the model's own threshold."""
        with self._handle.transaction(write=True) as roster:
            roster.shift_threshold(0)
            roster.ledger.note("calibrate", None, check_operator(by), reset=True)

    def audit_log(
        self,
        limit: int = AUDIT_LINES,
        *,
        name: str | None = None,
        since: "Moment | None" = None,
        until: "Moment | None" = None,
    ) -> list[Json]:
        """The last lines, oldest first. An altered one reads {"event": "damaged"}.

        `since` and `until` are dates or times, in UTC unless they say otherwise. Both ends count.
        """
        from .people.audit import chosen

        with self._handle.transaction() as roster:
            lines = list(roster.store.lines())
        return chosen(lines, limit, name, since, until)

    def _saver(self, name: str, replace: bool, add: bool, by: str | None) -> Callable[[Takes], Person]:
        name, by = check_name(name), check_operator(by)
        if replace and add:
            raise Error("choose either to add to a person or to replace them")
        if add or self._handle.find():  # now, before anyone speaks in vain
            with self._handle.transaction() as roster:
                if add:
                    roster.known_name(name)
                elif not replace:
                    roster.check_free(name, _IF_TAKEN)
        return partial(self._save, name, replace, add, by)

    def _save(self, name: str, replace: bool, add: bool, by: str | None, takes: Takes) -> Person:
        if add:
            with self._handle.transaction(write=True) as roster:
                roster.ledger.note("enroll", name, by, added=True)
                return roster.extend(name, takes)
        takes.check()
        self._handle.create(takes.setup)
        with self._handle.transaction(write=True) as roster:
            if roster.setup is not takes.setup:  # another process created the store in the meantime
                check_agreement(roster, takes.setup)
            if not replace:
                roster.check_free(name, _IF_TAKEN)
            roster.ledger.note("replace" if roster.store.has(name) else "enroll", name, by)
            return roster.add(name, takes.speech)


def handle_of(verifier: Verifier) -> Handle:
    """How the packages above reach its store."""
    return verifier._handle


def _each_take(takes: Iterable[Audio] | Audio) -> Iterator[Audio]:
    one_array = isinstance(takes, tuple) and len(takes) == 2 and is_number(takes[1])
    one_file = isinstance(takes, str | bytes | bytearray | memoryview) or hasattr(takes, "read")
    for take in [takes] if one_array or one_file or not isinstance(takes, Iterable) else takes:
        if isinstance(take, str | os.PathLike) and os.path.isdir(take):
            yield from recordings(Path(take), required=True)
        else:
            yield take  # type: ignore[misc]


def _claim(name: str | None) -> str:
    if name is None:  # which would otherwise mean anyone
        raise unknown_person(name)
    return name
