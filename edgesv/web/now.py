"""How the door is now."""

import time

from flask import Blueprint, render_template
from flask.typing import ResponseReturnValue

from ..errors import Error
from ..storage.store import Json
from ..verifier import handle_of
from .context import by, done, loop_status, verifier
from .wording import ATTEMPTS

views = Blueprint("now", __name__)
_LATEST = 10


def _latest(decisions: list[Json]) -> list[Json]:
    """The loop's own are the freshest, since its lines wait. The log has those from before it started."""
    with handle_of(verifier()).transaction() as roster:  # the loop may remember someone who was removed
        fresh = [one for one in decisions if not one.get("name") or roster.store.has(one["name"])]
        lines = [line.content for line in roster.store.latest_lines(ATTEMPTS, _LATEST + len(decisions))]
    since = min((decision["time"] for decision in decisions), default="~")
    logged = [line for line in lines if line["event"] != "decision" or line["time"] < since]
    return sorted(logged + fresh, key=lambda line: line["time"])[: -_LATEST - 1 : -1]


def _state() -> Json:
    state: Json = {"status": loop_status(), "clock": time.strftime("%Y-%m-%d %H:%M")}
    try:
        state["latest"] = _latest(state["status"]["decisions"] if state["status"] else [])
        with handle_of(verifier()).transaction() as roster:
            state |= {"enrolled": roster.count(), "clock_is_behind": roster.ledger.calendar.is_behind()}
    except Error as error:
        state["fault"] = error
    return state


@views.get("/")
def page() -> ResponseReturnValue:
    return render_template("now.html", **_state())


@views.get("/now/state")
def state() -> ResponseReturnValue:
    return render_template("state.html", **_state())


@views.get("/now/level")
def level() -> ResponseReturnValue:
    return render_template("level.html", status=loop_status())


@views.post("/now/trust-clock")
def trust_clock() -> ResponseReturnValue:
    verifier().trust_clock(by=by())
    return done("Last valid days go by the door's clock again.", "now.page")
