"""What an operator records about a person: badges, a last valid day and notes."""

import re
from collections.abc import Iterable, Mapping
from datetime import date, datetime
from typing import Any

from ..errors import Error
from ..storage.store import Person
from .names import normal_name

DETAILS = "badges", "valid_until", "notes"
UNCHANGED: Any = object()

_MOST_BADGES, MOST_NOTES = 16, 32
_LONGEST_KEY, _LONGEST_NOTE = 64, 1000


def check_badge(badge: object) -> str:
    """It is text, since leading zeros count."""
    if not (normal := normal_name(badge)) or len(normal) > _LONGEST_KEY:
        raise Error(f"a badge is text of 1 to {_LONGEST_KEY} characters, such as '001234'")
    return normal


def check_day(day: object) -> str:
    try:
        if isinstance(day, str) and re.fullmatch(r"\d{4}-\d\d-\d\d", day.strip(), re.ASCII):
            day = date.fromisoformat(day.strip())
    except ValueError:
        pass
    if not isinstance(day, date):
        raise Error(f"{day!r:.40} is not a date such as 2030-01-31")
    return (day.date() if isinstance(day, datetime) else day).isoformat()


def _badges(badges: object) -> tuple[str, ...]:
    given = [] if badges is None else [badges] if isinstance(badges, str) else badges
    if not isinstance(given, Iterable) or isinstance(given, bytes):
        raise Error("badges are a list of text, such as ['001234']")
    if len(found := tuple(dict.fromkeys(map(check_badge, given)))) > _MOST_BADGES:
        raise Error(f"a person has at most {_MOST_BADGES} badges")
    return found


def _notes(earlier: Mapping[str, str], notes: object) -> dict[str, str]:
    if not isinstance(notes, Mapping):
        raise Error("notes are a dict of text, such as {'consent': 'notice 3'}")
    merged = dict(earlier)
    for key, text in notes.items():
        if not (normal := normal_name(key)) or len(normal) > _LONGEST_KEY:
            raise Error(f"a note's key is text of 1 to {_LONGEST_KEY} characters")
        if text is not None and not (
            isinstance(text, str)
            and len(text) <= _LONGEST_NOTE
            and normal_name(re.sub(r"\s", "", text)[:800] + ".")
        ):
            raise Error(f"the note {normal!r} must be text of at most {_LONGEST_NOTE:,} characters")
        merged[normal] = text or ""
    if len(kept := {key: text for key, text in merged.items() if text}) > MOST_NOTES:
        raise Error(f"a person has at most {MOST_NOTES} notes")
    return kept


def with_details(
    person: Person, badges: object = UNCHANGED, valid_until: object = UNCHANGED, notes: object = UNCHANGED
) -> Person:
    """Badges and the day are replaced. Notes are merged, and one that is empty or None is deleted."""
    if badges is not UNCHANGED:
        person = person._replace(badges=_badges(badges))
    if valid_until is not UNCHANGED:
        person = person._replace(valid_until=None if valid_until is None else check_day(valid_until))
    return person if notes is UNCHANGED else person._replace(notes=_notes(person.notes, notes))


def details_of(person: Person) -> dict[str, Any]:
    return {key: getattr(person, key) for key in DETAILS}
