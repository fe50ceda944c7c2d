"""What every request must pass, and what every answer carries."""

import hmac
import re
from collections.abc import Iterable
from ipaddress import ip_address

from flask import Flask, abort, g, redirect, request, session, url_for
from werkzeug import Response

from ..live.web_settings import WebSettings, is_loopback
from ..people.staff import MOST_BYTES
from .access import Access

MOST_FORM_BYTES = 1 << 20
MOST_UPLOAD_BYTES = MOST_BYTES
_OPEN_TO_ALL = {"login.form", "login.sign_in", "static"}
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)]|([\w.-]+?)\.?)(?::\d{1,5})?", re.ASCII)
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # with none at all, browsers would hide a form's Origin too
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class Hosts:
    """The names that the page answers to, so that another site cannot point its own name here.

    Flask's TRUSTED_HOSTS cannot list an IPv6 address, or allow any address.
    """

    def __init__(self, settings: WebSettings, certified: Iterable[str] = ()) -> None:
        self._names = {name.lower() for name in (settings.host, *certified)}
        self._any_address = not is_loopback(settings.host)

    def __contains__(self, header: str) -> bool:
        if not (match := _HOST.fullmatch(header.lower())):
            return False
        host = match[1] or match[2]
        if is_loopback(host) or self._names & {host, f"*.{host.partition('.')[2]}"}:
            return True
        try:
            ip_address(host)
        except ValueError:
            return False
        return self._any_address


def guard(app: Flask, access: Access, hosts: Hosts) -> None:
    """A view is closed to strangers unless it is listed as open, so a new one cannot be forgotten."""

    @app.before_request
    def check() -> Response | None:
        if (host := request.headers.get("Host", "")) not in hosts:
            abort(400, "The page does not answer to that name. Use its address, or its certificate's name.")
        changes = request.method not in ("GET", "HEAD")
        if changes and not _comes_from(f"{request.scheme}://{host}"):
            abort(403, "That form came from another site, so nothing was changed.")
        g.visit = access.visit(session.get("visit", ""))
        if request.endpoint in _OPEN_TO_ALL:
            return None
        if not g.visit:
            return redirect(url_for("login.form"), 303)
        if request.endpoint == "people.take_staff_list":
            request.max_content_length = MOST_UPLOAD_BYTES + MOST_FORM_BYTES
        if changes and not hmac.compare_digest(request.form.get("csrf", "").encode(), g.visit.token.encode()):
            abort(403, "That form is out of date, so nothing was changed. Go back, reload it and try again.")
        return None

    @app.after_request
    def mark(response: Response) -> Response:
        response.headers.update(_HEADERS)
        response.headers["Cache-Control"] = "no-cache" if request.endpoint == "static" else "no-store"
        return response


def _comes_from(origin: str) -> bool:
    """A browser says where a form came from. A script says nothing, and borrows nobody's cookie."""
    site = request.headers.get("Sec-Fetch-Site", "none")
    return site in ("same-origin", "none") and request.headers.get("Origin", origin).lower() == origin.lower()
