"""A staff list, as spreadsheets save one."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from itertools import islice

from ..errors import Error
from ..storage.store import Person
from .details import check_badge, with_details
from .roster import Roster

MOST_BYTES = 1 << 23
_COLUMNS = {"name": "name", "badge": "badge", "badges": "badge", "validuntil": "valid_until"}
_TITLE_ROWS = 20
_MOST_ERRORS = 10
_NONE = "none"
_DATE = re.compile(
    r"(\d{1,4})([-./]) ?(\d{1,2})\2 ?(\d{1,4})\.?(?:[ T]\d\d?:\d\d(?::\d\d)?(?: ?[AP]M)?)?", re.A
)
_MANGLED = re.compile(r"\d+[.,]\d+(E[+-]?\d+)?|\d+E[+-]\d+|\d{1,3}([ ,.'\xa0\u202f]\d{3})+", re.I)

type Row = dict[str, str]


def _column(heading: str) -> str | None:
    return _COLUMNS.get(re.sub(r"[\W_]", "", heading).lower())


def _rows(text: str) -> Iterator[tuple[int, Row]]:
    """With their numbers in the spreadsheet. The headings show which character parts the cells."""
    for delimiter in ",;\t":
        reader = enumerate(
            csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True), 1
        )
        for _, headings in islice(reader, _TITLE_ROWS):
            known = [*filter(None, columns := [*map(_column, headings)])]
            if "name" not in known or len(known) < 2:
                continue
            if len(set(known)) < len(known):
                raise Error("a heading comes twice; give a second badge a row of its own")
            for number, cells in reader:
                if any(cell.strip() for cell in cells[len(columns) :]):
                    raise Error(f"row {number} has more cells than there are headings")
                row = {key: cell.strip() for key, cell in zip(columns, cells, strict=False) if key}
                if any(row.values()):
                    yield number, row
            return
    raise Error("no row has the headings name and badge, or name and valid_until")


def _readings(cell: str) -> dict[str, str]:
    """The days that it may mean, by whether the day or the month would come first."""
    found: dict[str, str] = {}
    if match := _DATE.fullmatch(cell):
        first, mark, second, third = match.groups()
        orders = {"day": (third, second, first), "month": (third, first, second)}
        if len(first) == 4 or mark == ".":
            orders = dict.fromkeys(orders, (first, second, third) if len(first) == 4 else orders["day"])
        for order, parts in orders.items():
            with suppress(ValueError):
                found |= {order: date(*map(int, parts)).isoformat()} if len(parts[0]) == 4 else {}
    return found


def _day(cell: str, orders: set[str]) -> str | None:
    if cell.lower() == _NONE:
        return None
    if not (readings := _readings(cell)):
        raise Error(f"{cell!r:.40} is not a date such as 2030-01-31")
    if len(days := {readings[order] for order in orders}) != 1:
        raise Error(
            f"the list does not show whether {cell!r} has the day or the month first; write 2030-01-31"
        )
    return days.pop()


def _badge(cell: str, person: Person) -> list[str]:
    if cell.lower() == _NONE:
        return []
    if _MANGLED.fullmatch(cell):
        raise Error(f"the spreadsheet has made a number of the badge {cell!r}; format that column as text")
    badge = check_badge(re.sub(r"^'|^=\"(.*)\"$", r"\1", cell))  # the two ways of marking a cell as text
    if re.search("[,;]", badge):
        raise Error(f"{badge!r} is more than one badge; give each a row of its own")
    if badge not in person.badges and any(own.lstrip("0") == badge for own in person.badges):
        raise Error(f"the badge {badge!r} has lost its leading zeros; format that column as text")
    return [badge]


def read_staff(text: str, roster: Roster) -> list[Person]:
    """Everyone whom it names, as they would be. An empty cell changes nothing, and "none" clears."""
    try:
        rows = list(_rows(text))
    except csv.Error as error:
        raise Error(f"it is not a CSV file: {error}") from None
    dates = filter(None, (_readings(row.get("valid_until", "")) for _, row in rows))
    orders = {"day", "month"}.intersection(*dates)
    people: dict[str, Person] = {}
    given: dict[str, list[str]] = {}  # the badges in each person's rows
    dated: set[str] = set()
    holders: dict[str, tuple[int, str]] = {}
    errors: list[tuple[int, object]] = []
    for number, row in rows:
        try:
            stored = roster.entry(row.get("name", "")).person
            person = people.get(name := stored.name, stored)
            if cell := row.get("valid_until"):
                if (day := _day(cell, orders)) != person.valid_until and name in dated:
                    raise Error(f"{name!r} has another date in an earlier row")
                person = with_details(person, valid_until=day)
                dated.add(name)
            if cell := row.get("badge"):
                for badge in (own := _badge(cell, stored)):
                    if (first := holders.setdefault(badge, (number, name)))[1] != name:
                        raise Error(f"row {first[0]} gives that badge to {first[1]!r}")
                given[name] = [*given.get(name, []), *own]
                person = with_details(person, badges=given[name])
            people[name] = person
        except Error as error:
            errors.append((number, error))
    for other in (one for one in roster.store.people() if one.name not in given):
        errors += [(holders[b][0], f"{other.name!r} has that badge") for b in other.badges if b in holders]
    if errors:
        shown = [f"row {number}: {error}" for number, error in sorted(errors, key=lambda one: one[0])]
        more = [f"and {len(shown) - _MOST_ERRORS:,} more"] * (len(shown) > _MOST_ERRORS)
        raise Error(". ".join([*shown[:_MOST_ERRORS], *more]))
    return list(people.values())
