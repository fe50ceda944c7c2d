"""What the commands for looking after people do."""

import json
from argparse import Namespace
from typing import Any

from ..errors import Error
from ..storage.store import Person
from ..verifier import Verifier
from .commands import changing
from .result import Result, count

_NONE = "none"


def _details(person: Person) -> list[str]:
    badges = [count(len(person.badges), "badge")] * bool(person.badges)
    return badges + [f"valid until {person.valid_until}"] * bool(person.valid_until)


def list_people(args: Namespace) -> Result:
    from unicodedata import east_asian_width

    with Verifier(args.store) as verifier:
        people = verifier.details()
    widths = {name: sum(1 + (east_asian_width(letter) in "WF") for letter in name) for name, *_ in people}
    widest = max(widths.values(), default=0)
    lines = [
        f"{one.name}{' ' * (widest - widths[one.name])}  enrolled {one.enrolled_at}  "
        f"last seen {one.last_seen or 'never':20}  "
        + ", ".join([count(one.takes, "take"), f"{one.speech_seconds:.1f} s of speech", *_details(one)])
        for one in people
    ]
    return Result("\n".join(lines) or "nobody is enrolled", [person._asdict() for person in people])


def _in_words(value: object) -> str:
    match value:
        case bool():
            return "yes" if value else "no"
        case dict() if value:
            return ", ".join(f"{_in_words(key)}: {_in_words(own)}" for key, own in value.items())
        case list() if value:
            return ", ".join(map(_in_words, value))
        case None | [] | {}:
            return "-"
    return text if (text := str(value)).isprintable() else json.dumps(text, ensure_ascii=False)


def show(args: Namespace) -> Result:
    with Verifier(args.store) as verifier:
        report = verifier.report(args.name)
    *fields, (_, log) = report.items()
    lines = [f"{key.replace('_', ' '):16}{_in_words(value)}" for key, value in fields]
    return Result("\n".join([*lines, "audit log", *(f"  {_in_words(line)}" for line in log)]), report)


def update(args: Namespace) -> Result:
    changes: dict[str, Any] = {}
    if args.badge:
        changes["badges"] = [badge for badge in args.badge if badge not in ("", _NONE)]
    if args.valid_until is not None:
        changes["valid_until"] = None if args.valid_until == _NONE else args.valid_until
    if args.note:
        if not all("=" in note for note in args.note):
            raise Error("a note is KEY=VALUE, such as consent=signed")
        changes["notes"] = dict(note.split("=", 1) for note in args.note)
    if bool(changes) == (args.name is None):
        raise Error("give either a NAME with --badge, --valid-until or --note, or --from alone")
    with changing(args) as verifier:
        if args.name is None:
            changed = verifier.update_from(args.staff_list, by=args.by)
            return Result(
                f"updated {len(changed):,} of the people in {args.staff_list}", {"updated": changed}
            )
        person = verifier.update(args.name, **changes, by=args.by)
    details = [*_details(person), *[count(len(person.notes), "note")] * bool(person.notes)]
    return Result(f"updated {person.name}: {', '.join(details) or 'no details'}", person._asdict())


def rename(args: Namespace) -> Result:
    with changing(args) as verifier:
        person = verifier.rename(args.old, args.new, by=args.by)
    return Result(f"renamed {args.old} to {person.name}", person._asdict())


def remove(args: Namespace) -> Result:
    if args.dry_run and args.name is not None:
        raise Error("--dry-run goes with --not-seen-since")
    with changing(args) as verifier:
        if args.name is not None:
            verifier.remove(args.name, by=args.by)
            return Result(f"removed {args.name}", {"removed": args.name})
        names = verifier.remove_unseen(args.not_seen_since, dry_run=args.dry_run, by=args.by)
    verb = "would remove" if args.dry_run else "removed"
    return Result(
        "\n".join(f"{verb} {name}" for name in names) or f"{verb} nobody", {verb.replace(" ", "_"): names}
    )


def trust_clock(args: Namespace) -> Result:
    with changing(args) as verifier:
        verifier.trust_clock(by=args.by)
    return Result("last valid days now go by the clock as it stands", {"trusted": True})
