"""What the loop does for whoever may use the manager's socket. Each job lasts as long as its client."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

from ..audio.utterances import Utterances
from ..events import Event
from .claims import Claims
from .enrolling import Enrolling
from .manager import Job, Tell


@dataclass
class OwnersJobs:
    lock: AbstractContextManager[object]  # the loop's
    claims: Claims
    enrolling: Enrolling
    utterances: Utterances
    audio_so_far: Callable[[], float]
    report: Callable[[], dict[str, Any]]

    def by_name(self) -> dict[str, Job]:
        return {"status": self._status, "enroll": self._enroll, "badge": self._await_badge}

    @contextmanager
    def _status(self, tell: Tell) -> Iterator[None]:
        session = self.enrolling.current
        tell(Event(event="status", status=self.report() | {"enrolling": session and session.name}))
        yield

    @contextmanager
    def _enroll(
        self, tell: Tell, name: str, takes: int, replace: bool, add: bool, supervised: bool, by: str | None
    ) -> Iterator[None]:
        with self.lock:
            session = self.enrolling.begin(
                tell,
                name,
                self.audio_so_far(),
                takes=takes,
                replace=replace,
                add=add,
                supervised=supervised,
                by=by,
            )
            self.claims.current = None
            self.utterances.skip()
        try:
            yield
        finally:
            with self.lock:
                if session is self.enrolling.current:
                    self.utterances.skip()  # a take is no attempt
                    self.enrolling.cancel(session)

    @contextmanager
    def _await_badge(self, tell: Tell) -> Iterator[None]:
        with self.lock:
            if earlier := self.claims.wants_badge:
                earlier(Event(event="badge", badge=None))
            self.claims.wants_badge = tell
            tell(Event(event="waiting"))
        try:
            yield
        finally:
            with self.lock:
                if self.claims.wants_badge is tell:
                    self.claims.wants_badge = None
