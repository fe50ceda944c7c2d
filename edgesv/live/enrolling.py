"""Enrolment through the running loop's microphone."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..audio.utterances import Utterance
from ..errors import EnrollmentError, Error
from ..events import Event, stamped
from ..storage.store import Person
from ..verifier import Verifier, handle_of
from .interview import Interview, is_answer
from .manager import Tell

_FIRST_SECONDS = 60  # to walk from a desk to the door
_NEXT_SECONDS = 20


@dataclass
class Session:
    name: str
    interview: Interview
    tell: Tell
    expires: float  # by the loop's clock
    audio_before: float  # as a claim's


class Enrolling:
    """One person at a time, for one thread at a time."""

    def __init__(
        self,
        verifier: Verifier,
        pause_seconds: float,
        clock: Callable[[], float],
        emit: Callable[[Event], Event],
    ) -> None:
        self._verifier, self._pause, self._clock, self._emit = verifier, pause_seconds, clock, emit
        self.current: Session | None = None

    def begin(self, tell: Tell, name: str, audio_before: float, **choices: Any) -> Session:
        def warn(warning: Error) -> None:
            tell(stamped(Event(event="warning", message=str(warning))))

        if self.current:
            raise EnrollmentError("someone else is being enrolled at this door", "busy")
        setup = handle_of(self._verifier).setup
        rate = setup.frontend.settings.sample_rate
        enrollment = self._verifier.begin_enrollment(name, rate, on_warning=warn, **choices)
        interview = Interview(setup, enrollment, self._pause)
        self.current = session = Session(name, interview, tell, self._clock() + _FIRST_SECONDS, audio_before)
        self._step(session, interview.progress)
        return session

    def hear(self, session: Session, utterance: Utterance) -> None:
        self._step(session, lambda: session.interview.hear(utterance))

    def expire(self, began: float) -> None:
        if (session := self.current) and began > session.expires:
            self._step(session, session.interview.finish)

    def cancel(self, session: Session) -> None:
        if session is self.current:
            self._fail(session, EnrollmentError("the enrolment was cancelled", "cancelled"))

    def _step(self, session: Session, step: Callable[[], Person | Event | None]) -> None:
        try:
            result = step()
        except Error as error:
            self._fail(session, error)
            return
        if isinstance(result, Person):
            self.current = None
            # Their badges and notes are for the owner, and not for the journal or the broker.
            session.tell(self._emit(Event(event="enrolled", name=result.name)) | {"person": result._asdict()})
        elif result:
            if is_answer(result) and (result["percent"] or "reason" in result):
                session.expires = self._clock() + _NEXT_SECONDS
            session.tell(self._emit(result | {"name": session.name}))

    def _fail(self, session: Session, error: Error) -> None:
        self.current = None
        reason = getattr(error, "reason", "error")
        self._emit(Event(event="enrollment_failed", name=session.name, reason=reason, message=str(error)))
        session.tell(error)
