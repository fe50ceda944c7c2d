"""A backup to download."""

import os
import shutil
import tempfile
from contextlib import ExitStack, suppress
from datetime import date
from pathlib import Path
from typing import BinaryIO

from flask import Blueprint, render_template, send_file
from flask.typing import ResponseReturnValue

from ..errors import Error, StoreError
from ..live.config import Config
from ..verifier import handle_of
from .context import by, door, status_of, verifier

views = Blueprint("backup", __name__)
_PREFIX = ".edgesv-download-"
_SPARE_BYTES = 1 << 24  # left for the door's own writes


def sweep(config: Config) -> None:
    """What a kill or a power cut left in the middle of a backup."""
    with suppress(OSError):
        for folder in Path(config.store).resolve().parent.glob(f"{_PREFIX}*"):
            shutil.rmtree(folder, ignore_errors=True)


@views.get("/backup")
def page(error: Error | None = None) -> ResponseReturnValue:
    return render_template("backup.html", error=error), status_of(error)


@views.post("/backup")
def download() -> ResponseReturnValue:
    with ExitStack() as on_failure:
        try:
            copy = on_failure.enter_context(_nameless_copy())
            with handle_of(verifier()).transaction(write=True) as roster:
                roster.ledger.note("backup", None, by())
        except Error as error:
            return page(error)
        response = send_file(copy, "application/octet-stream", True, f"edgesv-{date.today()}.bak")
        response.content_length = os.fstat(copy.fileno()).st_size
        on_failure.pop_all()
        return response


def _nameless_copy() -> BinaryIO:
    """It is made beside the store, since /tmp may be memory or unencrypted, and is deleted before its first
    byte is sent. So a slow download holds nothing, and a broken one leaves nothing."""
    store = Path(door().config.store).resolve()
    handle_of(verifier()).require()
    try:
        with door().backing_up, tempfile.TemporaryDirectory(prefix=_PREFIX, dir=store.parent) as folder:
            if shutil.disk_usage(folder).free < store.stat().st_size + _SPARE_BYTES:
                raise StoreError("the door's disk has no room for a copy of the store; free some first")
            verifier().backup(path := Path(folder, "backup"))
            return path.open("rb")
    except OSError as error:
        raise StoreError(f"cannot make a backup beside the store: {error.strerror}") from None
