"""Times, attempts and the log's lines in plain words."""

from collections.abc import Callable
from datetime import date, datetime
from typing import Any, NamedTuple

from ..people.decision import EXPLANATIONS
from ..storage.store import Json
from ..sync import peers

_REASONS = EXPLANATIONS | {
    "unknown_name": "nobody of that name is enrolled",
    "unknown_badge": "nobody has that badge",
    "stale": "it reached the door too late",
    "incomplete": "it was cut short",
    "enrolling": "someone was being enrolled",
    "error": "the door had a fault",
    "wrong_clock": "the door's clock is behind, so their last valid day cannot be checked",
}
_CHANGES = {
    "enroll": "Enrolled",
    "replace": "Voice replaced",
    "import": "Imported",
    "update": "Details changed",
    "rename": "Renamed",
    "remove": "Someone was removed",
    "restore": "Backup restored",
    "backup": "Backup downloaded",
    "trust_clock": "Clock confirmed",
    "calibrate": "Calibrated",
    "unblock": "Unblocked",
    "unlearn": "Learning undone",
}
_STANDINGS = {
    peers.IN_STEP: ("good", ""),
    peers.BEHIND: ("unsure", "it may lack a removal or another change; this should last only moments"),
    peers.OUT_OF_TOUCH: ("bad", "it may let in people who were removed; check its power and network"),
    peers.LEFT: ("plain", "it connects only now and then"),
    peers.ANOTHER_MODEL: ("bad", "it takes no changes, not even removals; tell whoever installed it"),
    peers.ANOTHER_KEY: ("bad", "it takes no changes, not even removals; tell whoever installed it"),
}
_DETAILS = {"valid_until": "last valid day"}
ATTEMPTS = "decision", "claim_refused", "prompt_unanswered"


class Told(NamedTuple):
    tone: str  # good, bad, unsure or plain
    what: str
    why: str = ""


def sentence(message: object) -> str:
    """An error's message, which begins in lower case and has no full stop."""
    text = str(message)
    return text[:1].upper() + text[1:] + "." * (not text.endswith((".", "?")))


def reason(key: str | None) -> str:
    return _REASONS.get(key, key.replace("_", " ")) if key else ""


def told(line: Json) -> Told:
    event, why = line.get("event", "decision"), reason(line.get("reason"))
    if event == "decision":
        if line.get("outcome") == "accept":
            return (
                Told("good", "Let in") if line.get("unlock") else Told("good", "Recognised", "not unlocked")
            )
        return (
            Told("unsure", "Asked again", why)
            if line.get("outcome") == "retry"
            else Told("bad", "Refused", why)
        )
    if event == "claim_refused":
        return Told("bad", "Turned away", why)
    if event == "prompt_unanswered":
        return Told("unsure", "No answer", "the digits were not read")
    if event == "damaged":
        return Told("bad", "Damaged line", "it cannot be read")
    changed = ", ".join(_DETAILS.get(key, key) for key in str(line.get("changed", "")).split())
    notes = (
        changed,
        "from a staff list" * bool(line.get("listed")),
        f"by {line['by']}" if line.get("by") else "",
    )
    what = "Takes added" if line.get("added") else _CHANGES.get(event, event.replace("_", " ").capitalize())
    return Told("plain", what, " · ".join(filter(None, notes)))


def standing(state: str) -> Told:
    """Of another door."""
    tone, why = _STANDINGS.get(state, ("unsure", ""))
    return Told(tone, state.capitalize(), why)


def local(timestamp: str | None) -> datetime | None:
    """In the board's time zone."""
    try:
        return datetime.fromisoformat(timestamp or "").astimezone()
    except (ValueError, OverflowError):
        return None


def when(timestamp: str | None) -> str:
    if not (moment := local(timestamp)):
        return ""
    day = {0: "Today", 1: "Yesterday"}.get((date.today() - moment.date()).days) or moment.date().isoformat()
    return f"{day} {moment:%H:%M}"


def counted(number: float, one: str, many: str | None = None) -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def span(seconds: float) -> str:
    for unit, size in ("day", 86400), ("hour", 3600), ("minute", 60):
        if seconds >= 2 * size:
            return counted(int(seconds // size), unit)
    return f"{seconds:.0f} s"


FILTERS: dict[str, Callable[..., Any]] = {
    one.__name__: one for one in (sentence, reason, told, standing, when, counted, span)
}
