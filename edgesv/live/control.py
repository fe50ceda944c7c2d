"""The loop's local socket. A client writes a name and a newline, and reads back one line of JSON."""

import json
import os
import select
import socket
import stat
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ..errors import Error
from ..events import Event
from .claims import OLDEST_SECONDS, Request

_MAX_ADDRESS_BYTES = 100
_MAX_LINE_BYTES = 4096
_MAX_CLIENTS = 64
_LOOK_SECONDS = 0.1
_ANSWER_SECONDS = 15
_HASTY_SECONDS = 0.5  # a client that has left by then never meant to read; a later one may have given up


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
            if not select.select([client], [], [], _ANSWER_SECONDS)[0]:
                client.shutdown(socket.SHUT_RD)  # the loop has answered by now, or will find that it cannot
            answer: Event = json.loads(answers.readline())
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or "no answer"
        raise Error(f"cannot reach `edgesv run` at {path!r}: {cause}") from None
    if "message" in answer:
        raise Error(answer["message"])
    return answer


@dataclass
class _Client:
    connection: socket.socket
    came_after: float  # a socket tells no age, so this is when the loop last found nobody waiting
    received: bytes = b""
    answered: bool = False

    def answer(self, event: Event) -> bool:
        """Once. Returns whether the client may believe in its claim."""
        if self.answered:
            return False
        self.answered = True
        try:
            self.connection.sendall(json.dumps(event).encode() + b"\n")
        except OSError:
            return time.monotonic() - self.came_after < _HASTY_SECONDS
        return True


class Control:
    """Serves all clients at once, from one thread. `refuse` takes the reason and the message for a line
    that never became a claim, and returns the event."""

    def __init__(
        self,
        path: str,
        mode: int,
        claim: Callable[[Request], Event],
        refuse: Callable[[str, str], Event],
        report: Callable[[Error], None],
    ) -> None:
        self._path, self._mode = os.fspath(Path(path).absolute()), mode
        self._claim, self._refuse, self._report = claim, refuse, report
        self._clients: dict[int, _Client] = {}
        self._trouble: str | None = None
        self._closed = False
        self._listen()
        self._thread = threading.Thread(target=self._serve, daemon=True)

    @property
    def is_reachable(self) -> bool:
        return self._thread.is_alive() and self._owns_path()

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._closed = True
        with suppress(OSError):
            self._server.shutdown(socket.SHUT_RDWR)  # wakes the thread
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join(1)  # it may be stuck in a callback
        if self._owns_path():
            with suppress(OSError):
                Path(self._path).unlink()
        self._server.close()

    def _listen(self) -> None:
        server = socket.socket(socket.AF_UNIX)
        try:
            self._clear_leftover()
            with _address(self._path) as address:
                server.bind(address)
            Path(self._path).chmod(self._mode)  # nobody can connect before `listen`
            self._file, self._nobody_at = os.lstat(self._path), time.monotonic()
            server.listen()
        except OSError as error:
            server.close()
            raise Error(f"cannot take claims at {self._path!r}: {error.strerror or error}") from None
        server.setblocking(False)
        self._server = server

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

    def _owns_path(self) -> bool:
        with suppress(OSError):
            return os.path.samestat(os.lstat(self._path), self._file)
        return False

    def _serve(self) -> None:
        while not self._closed:
            if not self._owns_path():
                self._listen_again()
            self._accept()
            for descriptor, client in list(self._clients.items()):
                if self._attend(client, crowded=len(self._clients) > _MAX_CLIENTS):
                    self._clients.pop(descriptor).connection.close()
            waiting = select.poll()
            for descriptor in self._server.fileno(), *self._clients:
                waiting.register(descriptor, select.POLLIN)
            waiting.poll(1000 * _LOOK_SECONDS)
        for client in self._clients.values():
            client.connection.close()

    def _listen_again(self) -> None:
        lost = self._server
        try:
            self._listen()
        except Error as error:
            if self._trouble != (trouble := str(error)):
                self._trouble = trouble
                self._report(error)
        else:
            lost.close()
            self._trouble = None
            self._report(Error(f"the socket {self._path!r} was deleted, and has been made again"))

    def _accept(self) -> None:
        for _ in range(_MAX_CLIENTS):
            looked_at = time.monotonic()
            try:
                connection, _ = self._server.accept()
            except BlockingIOError:
                self._nobody_at = looked_at
                return
            except OSError:  # out of descriptors
                time.sleep(_LOOK_SECONDS)
                return
            connection.setblocking(False)
            self._clients[connection.fileno()] = _Client(connection, self._nobody_at)

    def _attend(self, client: _Client, crowded: bool) -> bool:
        """Returns whether the client is done with."""
        try:
            more = client.connection.recv(_MAX_LINE_BYTES)
        except BlockingIOError:
            if not (crowded or time.monotonic() - client.came_after > OLDEST_SECONDS):
                return False
            more = b""
        except OSError:
            more = b""
        client.received += more
        line, newline, _ = client.received.partition(b"\n")
        if newline:
            name = line.decode(errors="surrogateescape").strip()
            try:
                client.answer(self._claim(Request(name, client.came_after, client.answer)))
            except Error as error:
                client.answer(Event(event="error", message=str(error)))
        elif more and len(line) < _MAX_LINE_BYTES:
            return False
        elif line.strip():  # a name that was cut short may be someone else's
            client.answer(
                self._refuse("incomplete", f"a name and a newline must come within {OLDEST_SECONDS} s")
            )
        return True
