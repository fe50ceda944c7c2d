"""The Flask application: its views, its settings and its error pages."""

import secrets

from flask import Flask, render_template
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException, RequestEntityTooLarge

from ..errors import Error
from ..live.web_settings import WebSettings
from ..people.cards import SHUT_OUT
from . import backup, enrol, history, login, now, people, person, wording
from .access import Access
from .context import close_verifier, status_of
from .door import Door
from .guards import MOST_FORM_BYTES, MOST_UPLOAD_BYTES, Hosts, guard


def make_app(door: Door, settings: WebSettings, access: Access, hosts: Hosts) -> Flask:
    app, tls = Flask(__name__), bool(settings.cert_file)
    app.config.update(
        DEBUG=False,
        SECRET_KEY=secrets.token_bytes(),
        # A browser shares cookies between ports, as between the tunnels to two doors.
        SESSION_COOKIE_NAME=f"{'__Host-' * tls}edgesv-{settings.port}",
        SESSION_COOKIE_SAMESITE="Strict",
        SESSION_COOKIE_SECURE=tls,
        MAX_CONTENT_LENGTH=MOST_FORM_BYTES,
        MAX_FORM_MEMORY_SIZE=MOST_FORM_BYTES,
    )
    app.extensions.update(door=door, access=access)
    app.jinja_env.lstrip_blocks = True
    app.jinja_env.filters.update(wording.FILTERS)
    app.jinja_env.globals.update(door_name=door.name, most_upload_bytes=MOST_UPLOAD_BYTES, shut_out=SHUT_OUT)
    guard(app, access, hosts)
    for module in login, now, people, person, enrol, history, backup:
        app.register_blueprint(module.views)
    app.teardown_request(close_verifier)
    app.register_error_handler(Error, _explain)
    app.register_error_handler(HTTPException, _refuse)
    for template in app.jinja_env.list_templates():  # compiling one takes longer than any page
        app.jinja_env.get_template(template)
    return app


def _explain(error: Error) -> ResponseReturnValue:
    return render_template("error.html", error=error), status_of(error)


def _refuse(error: HTTPException) -> ResponseReturnValue:
    message = error.description
    if isinstance(error, RequestEntityTooLarge):
        message = f"That is too large, so nothing was changed. A file may have {MOST_UPLOAD_BYTES >> 20} MiB."
    return render_template("error.html", error=message), error.code or 500, error.get_headers()
