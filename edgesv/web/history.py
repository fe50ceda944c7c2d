"""The log: filtered, plotted, and as CSV."""

import io
from collections.abc import Callable
from datetime import date, datetime, time

from flask import Blueprint, render_template, request, send_file
from flask.typing import ResponseReturnValue

from ..errors import Error
from ..people.audit import as_csv, chosen
from ..people.details import check_day
from ..storage.store import Json
from . import plots
from .context import door, sheet_of, status_of
from .lists import folded
from .wording import ATTEMPTS

views = Blueprint("history", __name__)
_KINDS: dict[str, tuple[str, Callable[[Json], bool]]] = {
    "": ("Everything", lambda _: True),
    "accepted": ("Accepted", lambda line: line.get("outcome") == "accept"),
    "failed": ("Not accepted", lambda line: line["event"] in ATTEMPTS and line.get("outcome") != "accept"),
    "changes": ("Changes", lambda line: line["event"] not in ATTEMPTS),
}


def _moment(field: str, time_of_day: time) -> datetime | None:
    """A day on the page is the board's, though the log is in UTC."""
    if not (day := request.args.get(field)):
        return None
    try:
        return datetime.combine(date.fromisoformat(check_day(day)), time_of_day).astimezone()
    except (ValueError, OverflowError):
        raise Error(f"{day!r} is out of range") from None


def _lines() -> list[Json]:
    """Of those people and days. Plots take every kind, or each would show nothing but failures."""
    name, part = request.args.get("name") or None, folded(request.args.get("q", "").strip())
    lines = door().lists.lines()
    if part:
        owners = {owner for owner in {line.owner for line in lines} if part in folded(owner)}
        lines = [line for line in lines if line.owner in owners]
    return chosen(lines, -1, name, _moment("since", time.min), _moment("until", time.max))


def _of_kind(lines: list[Json]) -> list[Json]:
    return list(filter(_KINDS.get(request.args.get("show", ""), _KINDS[""])[1], lines))


@views.get("/history")
def page() -> ResponseReturnValue:
    lines, error = [], None
    try:
        lines = _lines()
    except Error as found:
        error = found
    return render_template(
        "history.html",
        sheet=sheet_of(_of_kind(lines)[::-1]),
        kinds={key: label for key, (label, _) in _KINDS.items()},
        strugglers=plots.strugglers(lines),
        hours=plots.hours(lines),
        causes=plots.CAUSES,
        noisy_db=plots.NOISY_DB,
        keeps_log=door().config.policy.audit_days != 0,
        error=error,
    ), status_of(error)


@views.get("/history.csv")
def csv() -> ResponseReturnValue:
    return send_file(io.BytesIO(as_csv(_of_kind(_lines())).encode()), "text/csv", True, "history.csv")
