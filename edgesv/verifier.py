"""The public interface: enrol, verify and identify against one store."""

import os
import time
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Self

from .audio.listening import Audio
from .errors import Error, ExportError, StoreError, warn
from .files import FilePath, as_path, file_path, read_text, store_path
from .model.model import load_model
from .model.setup import Setup
from .model.systems import check_choices
from .native.settings import REFERENCE_RATE, check_false_accept_rate
from .people.decision import Decision
from .people.details import UNCHANGED, with_details
from .people.enrolling import Saver, hear_takes
from .people.enrollment import MOST_TAKES, PHRASE_TAKES, Takes
from .people.handle import Handle
from .people.names import check_name, check_operator, unknown_person
from .people.prompts import ENROLLMENT_PROMPTS
from .people.streaming import Attempt, Enrollment
from .storage.store import AUDIT_LINES, Json, Person

if TYPE_CHECKING:
    from .evaluation.calibration import Calibration
    from .people.audit import Moment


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

    def enrollment_prompts(self) -> list[str]:
        """In prompted mode, the digits that a person reads to enrol: one take each."""
        return list(ENROLLMENT_PROMPTS)

    def enroll(
        self,
        name: str,
        takes: Iterable[Audio] | Mapping[str, Audio] | Audio,
        *,
        replace: bool = False,
        add: bool = False,
        supervised: bool = False,
        by: str | None = None,
        on_warning: Callable[[Error], None] = warn,
    ) -> Person:
        """Each take is audio, or a folder of recordings. If they are unfit, nothing is stored. In prompted
        mode they come by their prompts, or as files that are named after them.

        For a name that is enrolled, choose whether the takes `replace` the person or `add` to them. Added
        takes need not sound like the person if they are `supervised`.
        Here and elsewhere, `by` is whom the audit log names as having done it.
        """
        save = Saver(self._handle, name, replace, add, supervised, by, on_warning)
        return save(hear_takes(self._handle.setup, takes))

    def verify(self, name: str, audio: Audio, *, prompt: str | None = None) -> Decision:
        """Is this the named person? In prompted mode, do they also say the digits of `prompt`?"""
        prompt = self._handle.check_attempt(_claim(name), prompt)
        return self._handle.decide(name, self._handle.hear(audio)._replace(prompt=prompt))

    def identify(self, audio: Audio) -> Decision:
        """Who is this? The false accept rate holds for the attempt as a whole."""
        self._handle.check_attempt(None, None)
        return self._handle.decide(None, self._handle.hear(audio))

    def begin_enrollment(
        self,
        name: str,
        rate: float,
        *,
        takes: int = PHRASE_TAKES,
        replace: bool = False,
        add: bool = False,
        supervised: bool = False,
        by: str | None = None,
        on_warning: Callable[[Error], None] = warn,
    ) -> Enrollment:
        """`takes` is how many of a phrase make 100%."""
        if type(takes) is not int or not (1 if add else PHRASE_TAKES) <= takes <= MOST_TAKES:
            raise Error(f"an enrolment has {PHRASE_TAKES} to {MOST_TAKES} takes, not {takes!r}")
        save = Saver(self._handle, name, replace, add, supervised, by, on_warning)
        return Enrollment(Takes(self._handle.setup, takes), rate, save)

    def begin_verify(self, name: str, rate: float, *, prompt: str | None = None) -> Attempt:
        with self._handle.transaction() as roster:
            name = roster.who(name).name
        return Attempt(self._handle, name, rate, prompt)

    def begin_identify(self, rate: float) -> Attempt:
        return Attempt(self._handle, None, rate)

    def people(self) -> list[str]:
        """The names, sorted. There are none before the store exists."""
        return [person.name for person in self.details()] if self._handle.find() else []

    def details(self) -> list[Person]:
        """When each person enrolled and was last seen, and how much speech they gave."""
        with self._handle.transaction() as roster:
            return sorted(roster.store.people())

    def person(self, name: str) -> Person:
        with self._handle.transaction() as roster:
            return roster.entry(name).person

    def holder(self, badge: str) -> str:
        """The name of whoever has that badge."""
        with self._handle.transaction() as roster:
            return roster.holder(badge).name

    def report(self, name: str) -> Json:
        """All that is kept about them."""
        from .people.upkeep import report

        with self._handle.transaction() as roster:
            return report(roster, name)

    def update(
        self,
        name: str,
        *,
        badges: Iterable[str] | None = UNCHANGED,
        valid_until: "Moment | None" = UNCHANGED,
        notes: Mapping[str, str | None] = UNCHANGED,
        by: str | None = None,
    ) -> Person:
        """Badges and the last valid day are replaced. Notes are merged, and one that is None is deleted."""
        from .people.merge import given_fields
        from .people.upkeep import update

        with self._handle.transaction(write=True) as roster:
            person = with_details(roster.entry(name).person, badges, valid_until, notes)
            update(roster, [person], check_operator(by), restated=given_fields(badges, valid_until, notes))
            return roster.entry(name).person

    def update_from(self, staff_list: FilePath, *, by: str | None = None) -> list[str]:
        """Takes badges and days from a CSV file, all or nothing. Returns those who changed."""
        from .people.staff import MOST_BYTES, read_staff
        from .people.upkeep import update

        if (path := as_path(staff_list)).suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
            raise Error(f"{os.fspath(path)!r} is a workbook; save its sheet as CSV in UTF-8")
        text = read_text(path, MOST_BYTES)
        with self._handle.transaction(write=True) as roster:
            try:
                people = read_staff(text, roster)
            except Error as error:
                raise Error(f"{os.fspath(path)!r} changed nothing: {error}") from None
            return update(roster, people, check_operator(by), listed=True)

    def rename(self, old: str, new: str, *, by: str | None = None) -> Person:
        """Their voice, details, lock-out and log stay theirs."""
        from .people.upkeep import rename

        with self._handle.transaction(write=True) as roster:
            return rename(roster, old, check_name(new), check_operator(by))

    def remove_unseen(self, since: "Moment", *, dry_run: bool = False, by: str | None = None) -> list[str]:
        """Erases those who have neither enrolled nor come in since then. Returns their names."""
        from .people.upkeep import remove_unseen, unseen

        with self._handle.transaction(write=not dry_run) as roster:
            return unseen(roster, since) if dry_run else remove_unseen(roster, since, check_operator(by))

    def trust_clock(self, *, by: str | None = None) -> None:
        """Takes the board's clock to be right, after the store has recorded a time that was wrong."""
        with self._handle.transaction(write=True) as roster:
            roster.ledger.calendar.set(time.time())
            roster.ledger.note("trust_clock", None, check_operator(by))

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


def handle_of(verifier: Verifier) -> Handle:
    """How the packages above reach its store."""
    return verifier._handle


def _claim(name: str | None) -> str:
    if name is None:  # which would otherwise mean anyone
        raise unknown_person(name)
    return name
