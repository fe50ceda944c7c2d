"""An enrolment by turns: ask, hear a take, and say how it went. It serves a terminal and the loop alike."""

from ..audio.listening import NO_ATTEMPT, NOT_SPEECH
from ..audio.utterances import Utterance
from ..errors import EnrollmentError
from ..events import Event
from ..model.setup import Setup
from ..people.streaming import Enrollment
from ..storage.store import Person

DIGIT_PAUSE_SECONDS = 1.5
_TAKE_PAUSE_SECONDS = 0.7  # at least: nobody waits at a door, and half a phrase would spoil the enrolment
_MAX_REFUSALS = 5


class Interview:
    def __init__(self, setup: Setup, enrollment: Enrollment, pause_seconds: float) -> None:
        self._enrollment, self._is_free = enrollment, setup.mode == "free"
        self._refusals = 0
        least = DIGIT_PAUSE_SECONDS if setup.is_prompted else _TAKE_PAUSE_SECONDS
        self.pause_seconds = max(pause_seconds, least)

    def progress(self, kind: str = "enrolling", **details: object) -> Event:
        return Event(event=kind, percent=self._enrollment.percent, prompt=self._enrollment.prompt, **details)

    def hear(self, utterance: Utterance) -> Person | Event | None:
        """The person once enrolled, or else "enrolling" or "take_refused". None if it was no take."""
        enrollment = self._enrollment
        try:
            if utterance.gap:
                raise EnrollmentError("the microphone lost part of that take", "gap")
            enrollment.feed(utterance.samples)
            return enrollment.finish() if enrollment.end_take() == 100 else self.progress()
        except EnrollmentError as error:
            if error.reason not in NO_ATTEMPT or enrollment.percent == 100:
                self._refusals += 1
                if self._refusals == _MAX_REFUSALS:
                    raise
            elif error.reason in NOT_SPEECH or self._is_free:
                return None
            return self.progress("take_refused", reason=error.reason, message=str(error))

    def finish(self) -> Person:
        """With the takes so far, once nobody speaks any more."""
        if not self._enrollment.percent:
            raise EnrollmentError(
                "no usable speech was heard; `edgesv doctor` checks the microphone", "no_speech"
            )
        return self._enrollment.finish()


def is_answer(progress: Event) -> bool:
    """Whether someone has plainly responded. A short sound must not keep an enrolment open for ever."""
    return progress.get("reason") != "too_little_speech"
