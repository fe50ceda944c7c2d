"""Exports: people and their model in one file, for another door or for C firmware."""

import json
import math
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from .backup import header
from .binding import check, ffi, lib
from .choices import Setup
from .container import Container, Kind, Part, pack
from .durable import replacing
from .enrollment import normal_name
from .errors import Error, ExportError
from .model import parse_model, read_model
from .roster import Member, Roster, temporary_roster
from .store import SITE, Person, encode, is_timestamp
from .systems import MODES, SYSTEMS

EXPORT = Kind("export", b"ESVEXPRT", 1 << 31, ExportError)


class Export(NamedTuple):
    setup: Setup
    members: list[Member]
    source: str


def pack_export(roster: Roster, names: Sequence[str] | None) -> tuple[list[str], bytearray]:
    """None is everyone. Returns whom it holds, and the file."""
    setup = roster.calibrated_setup()
    if names is not None:
        # A door of their own, so that the site in the file owes nothing to anyone else.
        entries = {entry.position: entry.person for entry in map(roster.entry, names)}
        with temporary_roster(setup) as few:
            few.admit(roster.member(entries[position]) for position in sorted(entries))
            return pack_export(few, None)
    names, people, prints, records = [], [], bytearray(), bytearray()
    for person, own in map(roster.member, roster.store.people()):
        prints += own.pop("print", b"")
        records += b"".join(own.values())
        names.append(person.name)
        people.append([*person[1:], {kind: len(record) for kind, record in own.items()}])
    door = ffi.new("esv_export_settings *", (setup.threshold_shift, MODES.index(setup.mode), len(names)))
    parts: dict[str, Part] = parse_model(roster.store.read(SITE, "model"), "the model").parts() | {
        "door": bytes(ffi.buffer(door)),
        "names": b"".join(name.encode() + b"\0" for name in names),
        "site": roster.store.read(SITE, "site") if setup.parts.is_fused else b"",
        "people": prints,
        "roster": encode({"system": setup.system, "people": people}),
        "records": records,
    }
    return names, pack(EXPORT, parts)


def save_export(data: bytearray, path: Path) -> None:
    if (old := header(path)) and not old.startswith(EXPORT.magic):
        raise ExportError(f"{os.fspath(path)!r} exists and is not an export; choose another name")
    with replacing(path, ExportError) as draft:
        draft.write_bytes(data)


def load_export(path: Path) -> Export:
    file = Container.load(path, EXPORT)
    try:
        return _parse(file)
    except (
        Error,
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        raise ExportError(f"{file.source} is not a usable export: {error}") from None


def _parse(file: Container) -> Export:
    model, roster = read_model(file), json.loads(file.part("roster").tobytes())
    door = file.part("door")
    if len(door) != ffi.sizeof("esv_export_settings"):
        raise Error("its settings are missing")
    settings = ffi.from_buffer("esv_export_settings *", door)
    if (
        roster["system"] not in SYSTEMS
        or settings.mode >= len(MODES)
        or not abs(settings.threshold_shift) <= 1e6
    ):
        raise Error("its system, mode or threshold is unknown")
    setup = Setup(model, MODES[settings.mode], roster["system"], settings.threshold_shift)
    *names, _ = file.part("names").tobytes().decode().split("\0")
    if len(set(names)) != settings.people:
        raise Error("its names do not match its people")
    members, records = [], file.part("records").data
    for name, (*details, sizes) in zip(names, roster["people"], strict=True):
        own: dict[str, Part] = {}
        for kind, size in sizes.items():
            own[kind], records = records[:size], records[size:]
        members.append(Member(_checked(Person(name, *details)), own))
    if setup.parts.is_fused:
        for member, record in zip(members, _prints(file, setup), strict=True):
            member.records["print"] = record
    with temporary_roster(setup) as trial:
        for member in members:
            trial.check_member(member)
    return Export(setup, members, file.source)


def _prints(file: Container, setup: Setup) -> Iterable[Part]:
    view, people = ffi.new("esv_export *"), file.part("people").data
    check(lib.esv_export_read(file.pointer, setup.model.ubm.memory.pointer, view), "its layout")
    return [people[index * view.step :][: view.step] for index in range(view.count)]


def _checked(person: Person) -> Person:
    name, enrolled_at, takes, seconds, last_seen = person
    times = is_timestamp(enrolled_at) and (last_seen is None or is_timestamp(last_seen))
    if not (normal_name(name) == name and times and type(takes) is int and takes > 0 <= seconds < math.inf):
        raise Error(f"the details of {name!r} are not valid")
    return person
