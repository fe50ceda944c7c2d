"""What makes a name and a set of takes fit to enrol."""

import unicodedata
from collections.abc import Sequence

from .core import Floats
from .decision import EXPLANATIONS
from .errors import EnrollmentError
from .listening import MAX_SECONDS, Speech

MAX_NAME_LENGTH = 200
MAX_TAKES = 100
MIN_SECONDS = {"phrase": 1.8, "free": 3.0}

_RECOMMENDED_TAKES = 3
_PHRASE_SECONDS = 1.5
_RECOMMENDED_FREE_SECONDS = 15
_ADVICE = {"phrase": "say the phrase three times", "free": "speak for about 20 seconds"}


def normal_name(name: object) -> str | None:
    """The form in which a name is stored and compared, or None if it cannot be one."""
    if not isinstance(name, str) or len(name) > MAX_NAME_LENGTH:
        return None
    if any(unicodedata.category(letter) in ("Cc", "Cs", "Zl", "Zp") for letter in name):
        return None
    return unicodedata.normalize("NFC", name).strip() or None


def check_name(name: object) -> str:
    if not (normal := normal_name(name)):
        rule = f"a name is 1 to {MAX_NAME_LENGTH} characters of text, without control characters"
        raise EnrollmentError(rule, "bad_name")
    return normal


def check_take(speech: Speech, label: str) -> Floats:
    if speech.retry_reason:
        raise EnrollmentError(f"{label}: {EXPLANATIONS[speech.retry_reason]}", speech.retry_reason)
    return speech.features


def check_not_too_much(takes: int, seconds: float) -> None:
    if takes > MAX_TAKES or seconds > MAX_SECONDS:
        limit = f"an enrolment is at most {MAX_TAKES} takes and {MAX_SECONDS // 60} minutes of speech"
        raise EnrollmentError(limit, "too_much_speech")


def check_amount(mode: str, takes: int, seconds: float) -> None:
    check_not_too_much(takes, seconds)
    if seconds < MIN_SECONDS[mode]:
        shortfall = f"enrolment needs {MIN_SECONDS[mode]:g} s of speech and got {seconds:.2f} s"
        raise EnrollmentError(f"{shortfall}; {_ADVICE[mode]}", "too_little_speech")


def percent_complete(mode: str, ended_seconds: Sequence[float], open_seconds: float) -> int:
    def share(open_seconds: float) -> float:
        if mode == "free":
            return (sum(ended_seconds) + open_seconds) / _RECOMMENDED_FREE_SECONDS
        return (len(ended_seconds) + min(1, open_seconds / _PHRASE_SECONDS)) / _RECOMMENDED_TAKES

    return 100 if share(0) >= 1 else min(99, int(100 * share(open_seconds)))
