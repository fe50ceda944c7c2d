"""The audit log as people read it: in order of time, filtered, and as CSV."""

import csv
import io
import re
import sys
from collections.abc import Iterable
from datetime import UTC, date, datetime, time

from ..errors import Error
from ..storage.store import Json, Line
from .names import normal_name

type Moment = date | str

_COLUMNS = "time", "event", "name", "by", "outcome", "reason", "unlock", "claimed", "score", "threshold"
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
# A formula, a number, a date or a truth value.
_NOT_TEXT = re.compile(rf"[\W\d]|(true|false)$|({_MONTHS})[a-z]*\W*\d", re.IGNORECASE)


def chosen(
    lines: Iterable[Line], limit: int, name: str | None, since: Moment | None, until: Moment | None
) -> list[Json]:
    """The last `limit` that match, or all if it is negative."""
    if not isinstance(limit, int) or abs(limit) > sys.maxsize:
        raise Error(f"the limit must be a number of lines, not {limit!r}")
    if (owner := normal_name(name)) is None and name is not None:
        raise Error(f"{name!r} cannot be anyone's name")
    first = "" if since is None else as_timestamp(since, time.min)
    last = "~" if until is None else as_timestamp(until, time.max)
    found, at = [], ""
    for line in lines:
        at = line.content.get("time", at)  # a damaged line has none, and stays beside the one before it
        if first <= at <= last and owner in (None, line.owner):
            found.append((at, line.content))
    # A policy's lines wait a little, so an operator's can be stored ahead of them.
    newest = found if limit < 0 else found[max(0, len(found) - limit) :]
    return [content for _, content in sorted(newest, key=lambda pair: pair[0])]


def as_csv(lines: list[Json]) -> str:
    """A name that a spreadsheet would compute or convert gets an apostrophe, which marks it as text."""
    columns = dict.fromkeys([*_COLUMNS, *(key for line in lines for key in line)])
    writer = csv.DictWriter(file := io.StringIO(), columns, lineterminator="\n", quoting=csv.QUOTE_STRINGS)
    for line in lines:
        typed = {key: line[key] for key in ("name", "by") if _NOT_TEXT.match(line.get(key) or "")}
        writer.writerow(dict.fromkeys(columns) | line | {key: f"'{text}" for key, text in typed.items()})
    text = f"{','.join(columns)}\n{file.getvalue()}"
    return text if text.isascii() else f"\ufeff{text}"  # without the mark, Excel does not read UTF-8


def as_timestamp(moment: Moment, time_of_a_date: time) -> str:
    try:
        if isinstance(moment, str):
            moment = (date if len(moment) <= len("2030-01-31") else datetime).fromisoformat(moment)
        exact = moment if isinstance(moment, datetime) else datetime.combine(moment, time_of_a_date)
        utc = exact.astimezone(UTC).replace(tzinfo=None) if exact.tzinfo else exact
    except (ValueError, TypeError, OverflowError):
        raise Error(
            f"{moment!r} is not a date such as 2030-01-31, or a time such as 2030-01-31T08:00"
        ) from None
    return f"{utc.isoformat(timespec='seconds')}Z"
