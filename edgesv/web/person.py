"""One person. The name travels in the query, since a path cannot hold every name."""

import io
import json
from itertools import zip_longest
from typing import Any, NamedTuple

from flask import Blueprint, render_template, request, send_file
from flask.typing import ResponseReturnValue

from ..errors import DamageError, Error
from ..live import manager
from ..people.audit import chosen
from ..people.names import normal_name
from ..verifier import handle_of
from .context import by, done, door, status_of, verifier
from .lists import failures_of

views = Blueprint("person", __name__, url_prefix="/person")
BADGE_SECONDS = 20
_LATEST = 10


class Note(NamedTuple):
    key: str = ""
    text: str = ""


class Details(NamedTuple):
    """As the form holds them."""

    badges: str
    valid_until: str
    notes: list[Note]


def _name() -> str:
    return request.args.get("name", "")


def _posted(prefix: str = "") -> Details:
    def texts(field: str) -> list[str]:
        return [text.replace("\r\n", "\n") for text in request.form.getlist(prefix + field)]

    notes = [Note(*pair) for pair in zip_longest(texts("note_key"), texts("note_text"), fillvalue="")]
    return Details("\n".join(texts("badges")), "".join(texts("valid_until")), notes)


def _changes(shown: Details, typed: Details) -> dict[str, Any]:
    """Only what was edited, so that a form left open does not undo someone else's change. What two doors
    disagree on is given anyway, which settles it."""
    disputed = request.form.getlist("disputed")
    changes: dict[str, Any] = {}
    if typed.badges != shown.badges or "badges" in disputed:
        changes["badges"] = [badge for badge in typed.badges.split("\n") if badge.strip()]
    if typed.valid_until != shown.valid_until or "valid_until" in disputed:
        changes["valid_until"] = typed.valid_until or None
    kept = [note for note in typed.notes if note.text.strip()]
    if not all(keys := [normal_name(note.key) for note in kept]) or len(set(keys)) < len(keys):
        raise Error("each note needs a title of its own")
    gone = {note.key: None for note in shown.notes if note not in kept}
    return changes | {"notes": gone | dict(note for note in kept if disputed or note not in shown.notes)}


@views.get("")
def page(error: Error | None = None, typed: Details | None = None) -> ResponseReturnValue:
    try:
        with handle_of(verifier()).transaction() as roster:
            entry = roster.entry(name := roster.known_name(_name()))
            barred = roster.ledger.calendar.bar(entry.person.valid_until)
            disputed = roster.cards.of(name).disputed() if roster.cards.in_group else []
            lines = chosen(roster.store.lines(name), _LATEST, name, None, None)[::-1]
    except DamageError as damage:
        return render_template("damaged.html", name=_name(), error=damage), status_of(damage)
    person = entry.person
    notes = [Note(key, text.replace("\r\n", "\n")) for key, text in person.notes.items()]
    shown = _posted("shown_") if typed else Details("\n".join(person.badges), person.valid_until or "", notes)
    return render_template(
        "person.html",
        person=person,
        barred=barred,
        disputed=disputed,
        failures=failures_of(entry),
        failures_before_delay=door().config.policy.failures_before_delay,
        shown=shown,
        typed=typed or shown,
        lines=lines,
        badge_seconds=BADGE_SECONDS,
        has_reader=bool(door().config.reader),
        error=error,
    ), status_of(error)


@views.post("/details")
def update() -> ResponseReturnValue:
    typed, message = _posted(), "Saved."
    try:
        if "read_badge" in request.form:
            if not (badge := manager.await_badge(door().config, BADGE_SECONDS)):
                raise Error(f"no unused badge was shown within {BADGE_SECONDS} s, so nothing was saved")
            typed, message = typed._replace(badges=f"{typed.badges}\n{badge}"), f"Saved, with badge {badge}."
        verifier().update(_name(), **_changes(_posted("shown_"), typed), by=by())
    except Error as error:
        return page(error, typed)
    return done(message, "person.page", name=_name())


@views.post("/rename")
def rename() -> ResponseReturnValue:
    try:
        person = verifier().rename(_name(), request.form.get("new_name", ""), by=by())
    except Error as error:
        return page(error)
    return done("Renamed.", "person.page", name=person.name)


@views.post("/unblock")
def unblock() -> ResponseReturnValue:
    verifier().unblock(_name(), by=by())
    return done("Unblocked. They can try again at once.", "person.page", name=_name())


@views.get("/remove")
def confirm_removal() -> ResponseReturnValue:
    with handle_of(verifier()).transaction() as roster:
        name = roster.known_name(_name())
        rivals, in_group = roster.cards.rivals(name), roster.cards.in_group
    return render_template("remove.html", name=name, rivals=rivals, in_group=in_group)


@views.post("/remove")
def remove() -> ResponseReturnValue:
    verifier().remove(_name(), by=by())
    with handle_of(verifier()).transaction() as roster:
        advice = " Check under Now that each other door is in step." * roster.cards.in_group
    return done(f"Removed, with their voice, details and history.{advice}", "people.page")


@views.get("/report.json")
def report() -> ResponseReturnValue:
    text = json.dumps(verifier().report(_name()), ensure_ascii=False, indent=2)
    return send_file(io.BytesIO(text.encode()), "application/json", True, "report.json")
