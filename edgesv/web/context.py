"""What the views share within one request."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from flask import current_app, flash, g, redirect, request, url_for
from werkzeug import Response

from ..errors import Error, StoreError, UnknownPersonError
from ..live import manager
from ..storage.store import Json
from ..verifier import Verifier
from .door import Door

_ROWS = 50


def door() -> Door:
    found: Door = current_app.extensions["door"]
    return found


def verifier() -> Verifier:
    """Each request opens its own, so it follows a restore and waits for no other request's work."""
    if "verifier" not in g:
        g.verifier = Verifier(door().config.store)
    opened: Verifier = g.verifier
    return opened


def close_verifier(_: BaseException | None) -> None:
    if opened := g.pop("verifier", None):
        opened.close()


def loop_status() -> Json | None:
    """None if the loop does not answer."""
    try:
        return manager.status(door().config)
    except Error as error:
        g.silence = error
        return None


def by() -> str:
    return str(g.visit.by)


def status_of(error: Error | None) -> int:
    if error is None:
        return 200
    return 404 if isinstance(error, UnknownPersonError) else 503 if isinstance(error, StoreError) else 400


def done(message: str, endpoint: str, **query: Any) -> Response:
    flash(message)
    return redirect(url_for(endpoint, **query), 303)


class Sheet[Row](NamedTuple):
    """One page of a long list."""

    rows: Sequence[Row]
    number: int
    last: int
    total: int


def sheet_of[Row](rows: Sequence[Row]) -> Sheet[Row]:
    last = max(1, math.ceil(len(rows) / _ROWS))
    number = min(last, max(1, request.args.get("page", 1, type=int)))
    return Sheet(rows[(number - 1) * _ROWS : number * _ROWS], number, last, len(rows))
