"""Signing in and out."""

from flask import Blueprint, current_app, redirect, render_template, request, session, url_for
from flask.typing import ResponseReturnValue

from ..errors import Error
from ..people.names import normal_name
from .access import Access, TooSoonError

views = Blueprint("login", __name__)
_LONGEST_NAME = 60


def _access() -> Access:
    access: Access = current_app.extensions["access"]
    return access


def _by(typed: str) -> str:
    if not typed.strip():
        return "web"
    if not (name := normal_name(typed)) or len(name) > _LONGEST_NAME:
        raise Error(f"your name is text of at most {_LONGEST_NAME} characters")
    return f"{name} (web)"


@views.get("/login")
def form() -> ResponseReturnValue:
    return render_template("login.html")


@views.post("/login")
def sign_in() -> ResponseReturnValue:
    try:
        by = _by(request.form.get("by", ""))
        key = _access().sign_in(request.form.get("password", ""), request.remote_addr or "?", by)
    except TooSoonError as error:
        return render_template("login.html", error=error), 429, {"Retry-After": str(error.seconds)}
    except Error as error:
        return render_template("login.html", error=error), 400
    if not key:
        return render_template("login.html", error="that is not the password"), 403
    _end_visit()
    session["visit"] = key
    return redirect(url_for("now.page"), 303)


@views.post("/logout")
def sign_out() -> ResponseReturnValue:
    _end_visit()
    return redirect(url_for("login.form"), 303)


def _end_visit() -> None:
    _access().sign_out(session.get("visit", ""))
    session.clear()
