"""The socket for whoever owns the store: the door's health, enrolling at it, and reading a new badge.

A client writes one line of JSON, and reads lines of JSON until the last. Nothing here can open the door.
"""

import json
import queue
import select
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, suppress
from typing import Any

from .. import errors
from ..errors import EnrollmentError, Error
from ..events import Event
from .config import Config
from .sockets import Server, connect, unreachable

_ANSWER_SECONDS = 5
_QUIET_SECONDS = 120  # longer than an enrolment waits for anyone
_LONGEST_BADGE_SECONDS = 300
_MAX_LINE_BYTES = 1 << 16
_MAX_CLIENTS = 16
_LOOK_SECONDS = 0.1
_LAST_ANSWERS = "status", "enrolled", "badge", "error"

type Tell = Callable[[Event | Error], None]
# Takes a `Tell` and the request's arguments. It lasts until the last answer, or until the client leaves.
type Job = Callable[..., AbstractContextManager[object]]


def status(config: Config) -> dict[str, Any]:
    """How the running loop is. docs/loop.md lists the keys."""
    with closing(Answers(config, _ANSWER_SECONDS, "status")) as answers:
        return dict(next(answers)["status"])


def enroll_at_door(
    config: Config,
    name: str,
    *,
    takes: int = 6,
    replace: bool = False,
    add: bool = False,
    supervised: bool = False,
    by: str | None = None,
) -> "Answers":
    """Gives "enrolling", "take_refused" and "warning" events, and at last "enrolled" with the `person`.

    A failure is raised. Closing the iterator, from any thread, cancels the enrolment.
    """
    choices = {"takes": takes, "replace": replace, "add": add, "supervised": supervised, "by": by}
    return Answers(config, _QUIET_SECONDS, "enroll", name=name, **choices)


def await_badge(
    config: Config, seconds: float, on_waiting: Callable[[], object] = lambda: None
) -> str | None:
    """The next badge at the reader that is nobody's. None if none came, or if a later call took over."""
    if type(seconds) not in (int, float) or not 0 < seconds <= _LONGEST_BADGE_SECONDS:
        raise Error(f"wait for a badge for up to {_LONGEST_BADGE_SECONDS} s, not {seconds!r:.40}")
    with closing(Answers(config, _ANSWER_SECONDS, "badge")) as answers:
        next(answers)
        on_waiting()
        badge: str | None = next(answers)["badge"] if answers.comes_within(seconds) else None
        return badge


class Answers(Iterator[Event]):
    """To one request."""

    _closed = True

    def __init__(self, config: Config, patience: float, job: str, **arguments: object) -> None:
        self._path, self._patience, self._received = config.manager_path, patience, b""
        self._reading = threading.RLock()
        request = json.dumps({"job": job, "arguments": arguments}, default=lambda _: [])  # never valid
        try:
            self._client, self._closed = connect(self._path, _ANSWER_SECONDS), False
            self._client.sendall(request.encode() + b"\n")
        except OSError as error:
            self.close()
            raise unreachable(self._path, error) from None

    def __next__(self) -> Event:
        has_answer = self.comes_within(self._patience)
        if self._closed:
            raise StopIteration
        line, newline, self._received = self._received.partition(b"\n")
        if not (has_answer and newline):
            self.close()
            raise unreachable(self._path)
        answer: Event = json.loads(line)
        if answer["event"] in _LAST_ANSWERS:
            self.close()
        if answer["event"] == "error":
            raise _as_error(answer)
        return answer

    def comes_within(self, seconds: float) -> bool:
        """Whether `next` has no more to wait for."""
        try:
            with self._reading:
                self._client.settimeout(seconds)
                while b"\n" not in self._received and (more := self._client.recv(_MAX_LINE_BYTES)):
                    self._received += more
        except OSError as error:
            return not isinstance(error, TimeoutError)
        return True

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            with suppress(OSError):
                self._client.shutdown(socket.SHUT_RDWR)  # wakes a thread that waits in `next`
            with self._reading:  # or it would sleep on whichever file gets this one's number
                self._client.close()

    __del__ = close


def _as_event(error: Error) -> Event:
    details = {"reason": error.reason, "take": error.take} if isinstance(error, EnrollmentError) else {}
    return Event(event="error", message=str(error), kind=type(error).__name__, details=details)


def _as_error(event: Event) -> Error:
    error: Error = getattr(errors, event["kind"], Error)(event["message"], **event["details"])
    return error


class Manager:
    """Each client has a thread, so that a slow one holds up neither the others nor the door."""

    def __init__(self, path: str, jobs: Mapping[str, Job], report: Callable[[Error], None]) -> None:
        self._server, self._jobs = Server(path, 0o600, "serve the store's owner", report), jobs
        self._room = threading.Semaphore(_MAX_CLIENTS)
        self._closed = False
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed = True
        self._server.wake()
        self._thread.join(1)
        self._server.close()

    def _serve(self) -> None:
        while not self._closed:
            self._server.mend()
            if _is_readable(self._server.socket, 1) and self._room.acquire(timeout=_LOOK_SECONDS):
                try:
                    client, _ = self._server.socket.accept()
                    threading.Thread(target=self._attend, args=[client], daemon=True).start()
                except OSError:
                    self._room.release()

    def _attend(self, client: socket.socket) -> None:
        def send(answer: Event | Error) -> bool:
            event = _as_event(answer) if isinstance(answer, Error) else answer
            client.sendall(json.dumps(event).encode() + b"\n")
            return event["event"] in _LAST_ANSWERS

        answers: queue.SimpleQueue[Event | Error] = queue.SimpleQueue()
        try:
            with client, client.makefile("rb") as lines, suppress(OSError):
                client.settimeout(_ANSWER_SECONDS)
                try:
                    with self._job(lines.readline(_MAX_LINE_BYTES), answers.put):
                        while not (self._closed or _is_readable(client, 0)):  # which it is once it has left
                            with suppress(queue.Empty):
                                if send(answers.get(timeout=_LOOK_SECONDS)):
                                    break
                except Error as error:
                    send(error)
        finally:
            self._room.release()

    def _job(self, line: bytes, tell: Tell) -> AbstractContextManager[object]:
        try:
            request = json.loads(line)
            return self._jobs[request["job"]](tell, **request["arguments"])
        except (ValueError, RecursionError, KeyError, TypeError):
            raise Error("the loop does not understand that request") from None


def _is_readable(connection: socket.socket, seconds: float) -> bool:
    waiting = select.poll()
    waiting.register(connection, select.POLLIN)
    return bool(waiting.poll(1000 * seconds))
