"""An operator's work on people who are enrolled. Call it inside one of the store's transactions."""

from collections.abc import Sequence
from datetime import time

from ..errors import EnrollmentError, Error
from ..storage.store import Json, Person
from .audit import Moment, as_timestamp, chosen
from .roster import Roster


def update(
    roster: Roster,
    people: Sequence[Person],
    by: str | None,
    listed: bool = False,
    restated: Sequence[str] = (),
) -> list[str]:
    """Returns those who changed. The log says what did, and keeps no badge or note."""
    changed = roster.amend(people, restated)
    roster.check_badges(person for person in people if "badges" in changed.get(person.name, ()))
    for name, keys in changed.items():
        roster.ledger.note("update", name, by, changed=" ".join(keys), listed=listed)
    return sorted(changed)


def rename(roster: Roster, old: str, new: str, by: str | None) -> Person:
    if (entry := roster.entry(old)).person.name != new:
        if roster.store.has(new):
            raise EnrollmentError(f"{new!r} is already enrolled; choose another name", "already_enrolled")
        roster.ledger.note("rename", entry.person.name, by)  # the line follows them to the new name
    elif "name" not in roster.cards.of(new).disputed():
        return entry.person
    roster.rename(entry, new)
    return next(
        one for one in roster.store.entries_with(entry.identity) if one.identity == entry.identity
    ).person


def unseen(roster: Roster, since: Moment) -> list[str]:
    first, people = as_timestamp(since, time.min), roster.store.people()
    return sorted(one.name for one in people if max(one.enrolled_at, one.last_seen or "") < first)


def remove_unseen(roster: Roster, since: Moment, by: str | None) -> list[str]:
    if roster.cards.in_group:
        raise Error(
            "a removal reaches every door of the group, and this one knows only whom it has seen; "
            "compare each door's dry run, and remove people by name"
        )
    if names := unseen(roster, since):
        roster.remove_all(names)
    for _ in names:
        roster.ledger.note("remove", None, by, unseen=True)
    return names


def report(roster: Roster, name: str) -> Json:
    entry, store = roster.entry(name), roster.store
    sizes = store.sizes(name := entry.person.name)
    return entry.person._asdict() | {
        "badges": list(entry.person.badges),
        "barred": roster.ledger.calendar.bar(entry.person.valid_until),
        "failures": entry.tally.get("failures", [0])[0],
        "has_learnt": "enrolled" in sizes,
        "identity": entry.identity,
        "record_bytes": sizes,
        "audit_log": chosen(store.lines(name), -1, name, None, None),
    }
