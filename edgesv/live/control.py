"""The loop's local socket. A client writes a name and a newline, and reads back one line of JSON.

A line of "badge", a tab and an ID claims by that badge. No name holds a tab.
"""

import json
import select
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from ..devices.badges import Badge
from ..errors import Error
from ..events import Event
from .claims import OLDEST_SECONDS, UNKNOWN_BADGE, Request
from .sockets import Server, connect, unreachable

_BADGE = "badge\t"
_MAX_LINE_BYTES = 4096
_MAX_CLIENTS = 64
_LOOK_SECONDS = 0.1
_ANSWER_SECONDS = 15
_HASTY_SECONDS = 0.5  # a client that has left by then never meant to read; a later one may have given up


def send_claim(path: str, name: str) -> Event:
    """Tells the loop that listens at `path` who is about to speak, and returns its event."""
    if "\n" in name or name.strip().startswith(_BADGE):
        raise Error(f"nobody named {name!r} is enrolled")
    return _send(path, name)


def send_badge(path: str, badge: str) -> Event:
    """The same, as a reader would."""
    if "\n" in badge or not badge.strip():
        raise Error(UNKNOWN_BADGE)
    return _send(path, _BADGE + badge)


def _send(path: str, line: str) -> Event:
    try:
        with connect(path, _ANSWER_SECONDS) as client, client.makefile("rb") as answers:
            client.sendall(line.encode(errors="backslashreplace") + b"\n")
            if not select.select([client], [], [], _ANSWER_SECONDS)[0]:
                client.shutdown(socket.SHUT_RD)  # the loop has answered by now, or will find that it cannot
            answer: Event = json.loads(answers.readline())
    except (OSError, ValueError) as error:
        raise unreachable(path, error) from None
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
        self._claim, self._refuse = claim, refuse
        self._clients: dict[int, _Client] = {}
        self._closed = False
        self._server = Server(path, mode, "take claims", report)
        self._thread = threading.Thread(target=self._serve, daemon=True)

    @property
    def is_reachable(self) -> bool:
        return self._thread.is_alive() and self._server.owns_path()

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._closed = True
        self._server.wake()
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join(1)  # it may be stuck in a callback
        self._server.close()

    def _serve(self) -> None:
        while not self._closed:
            self._server.mend()
            self._accept()
            for descriptor, client in list(self._clients.items()):
                if self._attend(client, crowded=len(self._clients) > _MAX_CLIENTS):
                    self._clients.pop(descriptor).connection.close()
            waiting = select.poll()
            for descriptor in self._server.socket.fileno(), *self._clients:
                waiting.register(descriptor, select.POLLIN)
            waiting.poll(1000 * _LOOK_SECONDS)
        for client in self._clients.values():
            client.connection.close()

    def _accept(self) -> None:
        for _ in range(_MAX_CLIENTS):
            looked_at = time.monotonic()
            try:
                connection, _ = self._server.socket.accept()
            except BlockingIOError:
                self._server.nobody_at = looked_at
                return
            except OSError:  # out of descriptors
                time.sleep(_LOOK_SECONDS)
                return
            connection.setblocking(False)
            self._clients[connection.fileno()] = _Client(connection, self._server.nobody_at)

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
            text = line.decode(errors="surrogateescape").strip()
            who = Badge(text.removeprefix(_BADGE), client.came_after) if text.startswith(_BADGE) else text
            try:
                client.answer(self._claim(Request(who, client.came_after, client.answer)))
            except Error as error:
                client.answer(Event(event="error", message=str(error)))
        elif more and len(line) < _MAX_LINE_BYTES:
            return False
        elif line.strip():  # a name that was cut short may be someone else's
            client.answer(
                self._refuse("incomplete", f"a name and a newline must come within {OLDEST_SECONDS} s")
            )
        return True
