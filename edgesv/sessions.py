"""The streaming forms of an attempt and an enrolment. `Verifier` makes them."""

from collections.abc import Callable

from numpy.typing import ArrayLike

from .core import Floats, Frontend
from .decision import Decision
from .enrollment import check_take, percent_complete
from .listening import Listener, Speech
from .store import Person


class Attempt:
    """Feed blocks of any size, then finish."""

    def __init__(self, listener: Listener, decide: Callable[[Speech], Decision]) -> None:
        self._listener, self._decide = listener, decide

    def feed(self, samples: ArrayLike) -> None:
        self._listener.feed(samples)

    def finish(self) -> Decision:
        return self._decide(self._listener.finish())


class Enrollment:
    """Feed each take in blocks of any size and end it, then finish. Nothing is stored before that."""

    def __init__(
        self, frontend: Frontend, mode: str, rate: float, save: Callable[[list[Floats]], Person]
    ) -> None:
        self._frontend, self._mode, self._rate, self._save = frontend, mode, rate, save
        self._takes: list[Floats] = []
        self._listener = Listener(frontend, rate)
        self._in_take = False

    @property
    def percent(self) -> int:
        """Progress towards the recommended amount of speech. Only takes that have ended can reach 100."""
        per_second = self._frontend.settings.frames_per_second
        ended = [len(take) / per_second for take in self._takes]
        return percent_complete(self._mode, ended, self._listener.progress() / per_second)

    def feed(self, samples: ArrayLike) -> int:
        """Returns `percent`."""
        self._in_take = True
        self._listener.feed(samples)
        return self.percent

    def end_take(self) -> int:
        """Returns `percent`. If it raises, only this take is lost, and the person can repeat it."""
        listener, self._listener = self._listener, Listener(self._frontend, self._rate)
        self._in_take = False
        self._takes.append(check_take(listener.finish(), f"take {len(self._takes) + 1}"))
        return self.percent

    def finish(self) -> Person:
        if self._in_take:
            self.end_take()
        person = self._save(self._takes)
        self._takes = []
        return person
