"""Exports: people and their model in one file, for another door or for C firmware.

Both directions hold one person at a time, since a small board has less memory than a large export.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import BinaryIO

from ..errors import DamageError, Error, ExportError
from ..events import is_timestamp
from ..files import replacing
from ..model.model import MODEL, parse_model
from ..model.setup import Setup
from ..model.systems import SYSTEMS
from ..native.binding import check, ffi, lib
from ..native.settings import MODES
from ..storage.container import MALFORMED, Archive, Kind, Part, check_target, pack, write
from ..storage.store import SHARED, Person, encode
from .details import details_of, with_details
from .handle import Handle
from .merge import Voice, digest, is_valid_voice, parse_card
from .names import normal_name
from .roster import Member, Roster, temporary_roster

EXPORT = Kind("export", b"ESVEXPRT", 1 << 31, ExportError)

# The others are the model's.
_OWN_TAGS = {"door", "names", "site", "people", "records", "roster", "details", "cards"}


def export_people(handle: Handle, path: Path, names: Sequence[str] | None) -> list[str]:
    """None is everyone. Returns the names, sorted."""
    handle.require()
    check_target(path, EXPORT)
    with replacing(path, ExportError) as draft, draft.open("r+b") as file, handle.transaction() as roster:
        return sorted(_write(file, roster, names))


def _write(file: BinaryIO, roster: Roster, asked: Sequence[str] | None) -> list[str]:
    store, setup = roster.store, roster.calibrated_setup()
    entries = {e.position: e for e in (store.entries() if asked is None else map(roster.entry, asked))}
    people = [entries[position].person for position in sorted(entries)]
    names = [person.name for person in people]
    sizes: list[dict[str, int]] = []  # of each person's other records, known once the prints are written

    def prints() -> Iterator[Part]:
        for _, own in map(roster.member, people):
            yield own.pop("print", b"")
            sizes.append({kind: len(record) for kind, record in own.items()})

    def records() -> Iterator[Part]:
        yield from (store.read(name, kind) for name, own in zip(names, sizes, strict=True) for kind in own)

    def details() -> Iterator[Part]:
        rows = [[*person[1:5], own] for person, own in zip(people, sizes, strict=True)]
        yield encode({"system": setup.system, "people": rows})

    rows = store.cards.since() if asked is None else map(store.cards.of, names)
    cards = {row.owner: row.data for row in rows if row and row.data}
    door = ffi.new("esv_export_settings *", (setup.threshold_shift, MODES.index(setup.mode), len(names)))
    parts: dict[str, Part | Iterator[Part]] = {
        **parse_model(store.read(SHARED, "model"), "the model").parts(),
        "onnx": store.read(SHARED, "onnx") if setup.outside and asked is None else b"",
        "door": bytes(ffi.buffer(door)),
        "names": b"".join(name.encode() + b"\0" for name in names),
        "site": roster.pool(None if asked is None else names),  # it owes nothing to anyone left out
        "people": prints(),
        "records": records(),
        "roster": details(),
        "details": b"".join(map(_packed_details, people)) if any(one.has_details for one in people) else b"",
        "cards": b"".join(cards.get(name, b"") + b"\0" for name in names),
    }
    write(file, EXPORT, parts)
    return names


def _packed_details(person: Person) -> bytes:
    """The day comes first, where firmware finds it."""
    return (encode([person.valid_until, person.badges, person.notes]) if person.has_details else b"") + b"\0"


def import_people(handle: Handle, path: Path, replace: bool, update: bool, by: str | None) -> list[str]:
    """All of it is checked before the store is touched. Returns the names, sorted."""
    if replace and update:
        raise Error("choose either to update people or to replace them")
    with closing(Archive(path, EXPORT)) as file:
        try:
            export = _Export(file)
        except ExportError:
            raise
        except MALFORMED as error:
            raise ExportError(f"{file.source} is not a usable export: {error}") from None
        setup, names = export.setup, [person.name for person, _ in export.people]
        if difference := setup.difference(handle.asked(setup)):
            raise ExportError(f"{file.source} was made with {difference}")
        if setup.outside and not file.size("onnx"):
            setup = setup._replace(model=handle.asked(setup).model)
            if not handle.find() and setup.model is export.setup.model:
                raise ExportError(
                    f"{file.source} lacks its speaker network; first create the store with that model"
                )
        handle.create(setup)
        with handle.transaction(write=True) as roster:
            if difference := roster.setup.difference(setup):
                raise ExportError(f"{file.source} does not suit {roster.store.label}, which has {difference}")
            for name in [] if replace or update else names:
                roster.check_free(name, "to update or to replace them")
            changed = roster.admit(
                export.members(roster if file.version == 1 else None), update, export.cards
            )
            for name, taken in changed.items():
                roster.ledger.note("import", name, by, replaced=taken)
            roster.check_badges(person for person, _ in export.people)
            if not changed:
                roster.ledger.note("import", None, by)
    return sorted(names)


class _Export:
    def __init__(self, file: Archive) -> None:
        self._file, roster = file, json.loads(file.part("roster"))
        door, listed = ffi.new("esv_export_settings *"), file.part("names")
        settings = file.part("door", size=ffi.sizeof(door[0]))
        ffi.memmove(door, settings, len(settings))
        check(lib.esv_export_check(door, file.size("door"), listed, len(listed)), "its settings")
        if roster["system"] not in SYSTEMS:
            raise Error("its system is unknown")
        parts = {tag: file.part(tag) for tag in file.places if tag not in _OWN_TAGS}
        model = parse_model(pack(MODEL, parts, file.version), "it")
        self.setup = Setup(model, MODES[door.mode], roster["system"], door.threshold_shift).tried()
        *names, _ = listed.decode().split("\0")
        self._print_bytes = len(self.setup.records().nobody) if self.setup.parts.uses_network else 0
        if len(set(names)) != door.people or file.size("people") != door.people * self._print_bytes:
            raise Error("its names do not match its people")
        *packed, _ = (file.part("details") or bytes(door.people)).split(b"\0")
        self.people: list[tuple[Person, dict[str, int]]] = [
            (_checked(Person(name, at, takes, seconds, seen), details), sizes)
            for name, (at, takes, seconds, seen, sizes), details in zip(
                names, roster["people"], packed, strict=True
            )
        ]
        *cards, _ = (file.part("cards") or bytes(door.people)).split(b"\0")
        self.cards = {name: parse_card(card) for name, card in zip(names, cards, strict=True) if card}
        if not all(card.voice for card in self.cards.values()):
            raise Error("one of its people was removed")
        if len(badges := [badge for person, _ in self.people for badge in person.badges]) > len(set(badges)):
            raise Error("two of its people have one badge")
        with temporary_roster(self.setup) as trial:
            for member in self.members():
                trial.check_member(member)

    def members(self, keeping: Roster | None = None) -> Iterator[Member]:
        """Format 1 knows no details, so its people keep those that they have in `keeping`."""
        start, step = 0, self._print_bytes
        for index, (person, sizes) in enumerate(self.people):
            own: dict[str, Part] = {}
            for kind, size in sizes.items():
                own[kind], start = self._file.part("records", start, size), start + size
            if step:
                own["print"] = self._file.part("people", index * step, step)
            with suppress(DamageError):
                if keeping and (entry := keeping.store.entry(person.name)):
                    person = person._replace(**details_of(entry.person))
            yield Member(person, own)


def _checked(person: Person, details: bytes) -> Person:
    name, enrolled_at, takes, seconds, last_seen, *_ = person
    fits_a_card = is_valid_voice(Voice(0, takes, digest(), enrolled_at, 1.0 * seconds))
    if not (normal_name(name) == name and fits_a_card and (last_seen is None or is_timestamp(last_seen))):
        raise Error(f"the details of {name!r} are not valid")
    valid_until, badges, notes = json.loads(details) if details else (None, [], {})
    return with_details(person, badges, valid_until, notes)
