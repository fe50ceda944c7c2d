"""Which feedback each event gets."""

from ..devices.feedback import Feedback
from ..events import Event


class Cues:
    def __init__(self, feedback: Feedback, is_prompted: bool) -> None:
        self._feedback, self._is_prompted = feedback, is_prompted
        self._before_prompt = "speak"

    def follow(self, event: Event, listen_seconds: float) -> None:
        """`listen_seconds` is what a claim or an enrolment has left after this event, or else 0."""
        kind, give = event["event"], self._feedback.give
        again = "too_noisy" if event.get("reason") == "too_noisy" else "try_again"
        if kind == "enrolled" or event.get("unlock"):
            give("accepted")
        elif kind in ("enrolling", "take_refused"):
            give("speak" if kind == "enrolling" else again, listen_seconds, event["prompt"] or "")
        elif kind == "prompt":
            give(self._before_prompt, listen_seconds, event["prompt"])
        elif listen_seconds:  # any other sound would talk over whoever is speaking
            if kind == "claim" or event.get("claimed"):
                self._before_prompt = "speak" if kind == "claim" else again
                if not self._is_prompted:
                    give(self._before_prompt, listen_seconds)
        elif kind in ("claim_refused", "enrollment_failed") or event.get("claimed"):
            give("locked_out" if event.get("wait_seconds") else "refused")
        elif kind == "claim_expired":
            self._feedback.go_dark()
