"""The streaming forms of an attempt and an enrolment. `Verifier` makes them."""

from collections.abc import Callable

from numpy.typing import ArrayLike

from ..audio.listening import Listener
from ..errors import EnrollmentError
from ..storage.store import Person
from .decision import Decision
from .enrollment import Takes
from .handle import Handle
from .prompts import ENROLLMENT_PROMPTS


class Attempt:
    """Feed blocks of any size, then finish."""

    def __init__(self, handle: Handle, name: str | None, rate: float, prompt: str | None = None) -> None:
        self._handle, self._name, self._prompt = handle, name, handle.check_attempt(name, prompt)
        self._listener = Listener(handle.require().setup.frontend, rate)

    def feed(self, samples: ArrayLike) -> None:
        self._listener.feed(samples)

    def finish(self) -> Decision:
        return self._handle.decide(self._name, self._listener.finish()._replace(prompt=self._prompt))


class Enrollment:
    """Feed each take in blocks of any size and end it, then finish. Nothing is stored before that."""

    def __init__(self, takes: Takes, rate: float, save: Callable[[Takes], Person]) -> None:
        self._takes, self._rate, self._save = takes, rate, save
        self._listener = Listener(takes.setup.frontend, rate)
        self._in_take = False
        self._ended = 0

    @property
    def percent(self) -> int:
        """Progress towards the recommended amount of speech. Only takes that have ended can reach 100."""
        return self._takes.percent(self._listener.progress())

    @property
    def prompt(self) -> str | None:
        """In prompted mode, the digits for the next take. None after the last, and in other modes."""
        read = {speech.prompt for speech in self._takes.speech}
        left = (one for one in ENROLLMENT_PROMPTS if self._takes.setup.is_prompted and one not in read)
        return next(left, None)

    def feed(self, samples: ArrayLike) -> int:
        """Returns `percent`."""
        self._in_take = True
        self._listener.feed(samples)
        return self.percent

    def end_take(self) -> int:
        """Returns `percent`. If it raises, only this take is lost, and the person can repeat it."""
        listener, self._listener = self._listener, Listener(self._takes.setup.frontend, self._rate)
        self._in_take = False
        self._ended += 1
        if self._takes.setup.is_prompted and not self.prompt:
            raise EnrollmentError("every prompt has been read", "too_much_speech")
        label = f"the take of {self.prompt}" if self.prompt else f"take {self._ended}"
        self._takes.append(listener.finish()._replace(prompt=self.prompt), label, self._ended - 1)
        return self.percent

    def finish(self) -> Person:
        """If it refuses a take that does not match the others, record one more and finish again."""
        if self._in_take:
            self.end_take()
        person = self._save(self._takes)
        self._takes = Takes(self._takes.setup, self._takes.wanted)
        return person
