"""The list of people, and what is done to many at once."""

import hashlib
import tempfile
from collections.abc import Callable
from datetime import date

from flask import Blueprint, render_template, request
from flask.typing import ResponseReturnValue

from ..errors import Error
from ..people import upkeep
from ..people.details import check_day
from ..storage.store import encode
from ..verifier import handle_of
from .context import by, done, door, sheet_of, status_of, verifier
from .guards import MOST_UPLOAD_BYTES
from .lists import Listed, folded
from .wording import counted

views = Blueprint("people", __name__, url_prefix="/people")
_GROUPS = {
    "": "Everyone",
    "failing": "With failed tries",
    "expired": "Past their last day",
    "unbadged": "Without a badge",
    "unseen": "Never seen",
}


@views.get("")
def page() -> ResponseReturnValue:
    everyone, words = door().lists.people(), folded(request.args.get("q", "")).split()
    with handle_of(verifier()).transaction() as roster:
        today = roster.ledger.calendar.latest()
    last_day = date.fromtimestamp(today).isoformat()

    def expired(one: Listed) -> bool:
        return bool(one.person and one.person.valid_until and one.person.valid_until < last_day)

    tests: dict[str, Callable[[Listed], object]] = {
        "failing": lambda one: one.failures,
        "expired": expired,
        "unbadged": lambda one: one.person and not one.person.badges,
        "unseen": lambda one: one.person and not one.person.last_seen,
    }
    found = list(filter(tests.get(request.args.get("show", "")), everyone))
    for word in set(words):
        found = [one for one in found if word in one.order or word in one.words]
    return render_template(
        "people.html", sheet=sheet_of(found), enrolled=len(everyone), groups=_GROUPS, expired=expired
    )


@views.post("/unblock")
def unblock() -> ResponseReturnValue:
    verifier().unblock(by=by())
    return done("Everyone's failed tries are forgotten, and the door's.", "people.page")


@views.get("/staff")
def staff_list(error: Error | None = None) -> ResponseReturnValue:
    return render_template("staff.html", error=error), status_of(error)


@views.post("/staff")
def take_staff_list() -> ResponseReturnValue:
    if not (upload := request.files.get("list")):
        return staff_list(Error("choose a CSV file"))
    try:
        with tempfile.NamedTemporaryFile() as copy:
            copy.write(upload.read(MOST_UPLOAD_BYTES + 1))
            copy.flush()
            changed = verifier().update_from(copy.name, by=by())
    except OSError as error:
        return staff_list(Error(f"the list cannot be taken: {error.strerror}"))
    except Error as error:
        return staff_list(Error(str(error).replace(repr(copy.name), "the list")))
    return done(f"The staff list changed {counted(len(changed), 'person', 'people')}.", "people.page")


@views.get("/unseen")
def unseen(error: Error | None = None) -> ResponseReturnValue:
    with handle_of(verifier()).transaction() as roster:
        names, in_group = None, roster.cards.in_group
    try:
        if since := request.values.get("since"):
            names = verifier().remove_unseen(check_day(since), dry_run=True)
    except Error as found:
        error = found
    return render_template(
        "unseen.html", names=names, seal=_seal(names), in_group=in_group, error=error
    ), status_of(error)


@views.post("/unseen")
def remove_unseen() -> ResponseReturnValue:
    try:
        with handle_of(verifier()).transaction(write=True) as roster:
            names = upkeep.remove_unseen(roster, check_day(request.form.get("since")), by())
            if _seal(names) != request.form.get("seal"):  # which undoes it
                raise Error("the list has changed since you saw it, so nobody was removed; check it again")
    except Error as error:
        return unseen(error)
    return done(f"Removed {counted(len(names), 'person', 'people')}.", "people.page")


def _seal(names: list[str] | None) -> str:
    return hashlib.sha256(encode(names)).hexdigest()
