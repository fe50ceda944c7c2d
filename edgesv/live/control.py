"""The loop's local socket. A client writes a name and a newline, and reads back one line of JSON."""

import json
import os
import socket
import stat
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..errors import Error
from .sources import Event

_MAX_ADDRESS_BYTES = 100
_MAX_LINE_BYTES = 4096
_CLIENT_SECONDS = 1
_ANSWER_SECONDS = 15


@contextmanager
def _address(path: str) -> Iterator[str]:
    """A socket's address is short, so a deep folder is reached through its descriptor."""
    if len(os.fsencode(path)) <= _MAX_ADDRESS_BYTES:
        yield path
        return
    folder = os.open(Path(path).parent, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{folder}/{Path(path).name}"
    finally:
        os.close(folder)


def _connect(path: str) -> socket.socket:
    with ExitStack() as on_failure, _address(path) as address:
        client = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        client.settimeout(_ANSWER_SECONDS)
        client.connect(address)
        on_failure.pop_all()
        return client


def send_claim(path: str, name: str) -> Event:
    """Tells the loop that listens at `path` who is about to speak, and returns its event."""
    if "\n" in name:
        raise Error(f"nobody named {name!r} is enrolled")
    try:
        with _connect(path) as client, client.makefile("rb") as answers:
            client.sendall(name.encode(errors="backslashreplace") + b"\n")
            answer: Event = json.loads(answers.readline())
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or "no answer"
        raise Error(f"cannot reach `edgesv run` at {path!r}: {cause}") from None
    if answer["event"] == "error":
        raise Error(answer["message"])
    return answer


class Control:
    def __init__(self, path: str, mode: int, claim: Callable[[str], Event]) -> None:
        self._path, self._claim = path, claim
        self._closed = False
        self._server = socket.socket(socket.AF_UNIX)
        try:
            self._clear_leftover()
            with _address(path) as address:
                self._server.bind(address)
            Path(path).chmod(mode)  # nobody can connect before `listen`
            self._server.listen()
        except OSError as error:
            self._server.close()
            raise Error(f"cannot take claims at {path!r}: {error.strerror or error}") from None
        threading.Thread(target=self._serve, daemon=True).start()

    def close(self) -> None:
        self._closed = True
        with suppress(OSError):
            Path(self._path).unlink()
        with suppress(OSError):
            self._server.shutdown(socket.SHUT_RDWR)  # wakes `accept`
        self._server.close()

    def _clear_leftover(self) -> None:
        try:
            _connect(self._path).close()
        except FileNotFoundError:
            return
        except ConnectionRefusedError:
            if stat.S_ISSOCK(os.lstat(self._path).st_mode):
                Path(self._path).unlink()
        else:
            raise OSError("another `edgesv run` listens there")

    def _serve(self) -> None:
        while not self._closed:
            with suppress(OSError), self._server.accept()[0] as client, client.makefile("rb") as lines:
                client.settimeout(_CLIENT_SECONDS)
                if line := lines.readline(_MAX_LINE_BYTES):
                    client.sendall(json.dumps(self._answer(line)).encode() + b"\n")

    def _answer(self, line: bytes) -> Event:
        try:
            return self._claim(line.decode(errors="surrogateescape").strip())
        except Error as error:
            return Event(event="error", message=str(error))
