"""An enrolment that the loop is making, followed on a thread so that any request can tell how it stands."""

import secrets
import threading

from ..errors import Error
from ..events import Event
from ..live.manager import Answers


class Enrolment:
    def __init__(self, name: str, how: str, answers: Answers) -> None:
        """Raises if the loop will not begin it."""
        self.key, self.name, self.how, self._answers = secrets.token_urlsafe(8), name, how, answers
        self.latest = next(answers)  # with the percent, and the next prompt
        self.takes: list[Event] = []
        self.warnings: list[str] = []
        self.is_enrolled = self.has_ended = False
        self.failure: Error | None = None
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def cancel(self) -> None:
        self._answers.close()
        self._thread.join()

    def _follow(self) -> None:
        try:
            for event in self._answers:
                if event["event"] == "enrolled":
                    self.is_enrolled = True
                elif event["event"] == "warning":
                    self.warnings.append(event["message"])
                else:
                    self.takes.append(event)
                    self.latest = event
        except Error as error:
            self.failure = error
        finally:
            self.has_ended = True
