"""Enrolling at the door, through the loop's microphone."""

from flask import Blueprint, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from ..errors import EnrollmentError, Error
from ..live import manager
from ..people.names import check_name
from ..verifier import handle_of
from .context import by, door, loop_status, status_of, verifier
from .enrolment import Enrolment

views = Blueprint("enrol", __name__, url_prefix="/enrol")
_ADDED_TAKES = 3


def _how() -> str:
    return how if (how := request.args.get("how")) in ("add", "replace") else "new"


def _asked_for() -> Enrolment | None:
    """By its key, so that an old tab neither shows nor cancels someone else's."""
    latest = door().enrolment
    return latest if latest and latest.key == request.args.get("key") else None


@views.get("")
def form(error: Error | None = None) -> ResponseReturnValue:
    latest = door().enrolment
    return render_template(
        "enrol.html",
        how=_how(),
        name=request.form.get("name", request.args.get("name", "")),
        status=loop_status(),
        under_way=latest if latest and not latest.has_ended else None,
        error=error,
    ), status_of(error)


@views.post("")
def begin() -> ResponseReturnValue:
    config, how = door().config, _how()
    try:
        name = check_name(request.form.get("name", ""))
        if how == "replace":  # or a form left open would bring back someone who was removed since
            with handle_of(verifier()).transaction() as roster:
                roster.known_name(name)
        if how == "add":
            supervised = "supervised" in request.form
            answers = manager.enroll_at_door(
                config, name, takes=_ADDED_TAKES, add=True, supervised=supervised, by=by()
            )
        else:
            answers = manager.enroll_at_door(config, name, replace=how == "replace", by=by())
        door().enrolment = enrolment = Enrolment(name, how, answers)
    except Error as error:
        if isinstance(error, EnrollmentError) and error.reason == "already_enrolled":
            return form(
                Error("someone of that name is enrolled; find them under People, or use another name")
            )
        return form(error)
    return redirect(url_for("enrol.follow", key=enrolment.key), 303)


@views.get("/follow")
def follow() -> ResponseReturnValue:
    return _show("enrolling.html")


@views.get("/progress")
def progress() -> ResponseReturnValue:
    return _show("progress.html")


@views.post("/cancel")
def cancel() -> ResponseReturnValue:
    if enrolment := _asked_for():
        enrolment.cancel()
    return redirect(url_for("enrol.follow", key=request.args.get("key")), 303)


def _show(template: str) -> ResponseReturnValue:
    if not (enrolment := _asked_for()):
        return redirect(url_for("enrol.form"), 303)
    return render_template(template, enrolment=enrolment, status=loop_status())
