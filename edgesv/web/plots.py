"""The figures behind the plots. The templates draw them as SVG."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from statistics import median
from typing import NamedTuple

from ..storage.store import Json
from .wording import local

NOISY_DB = 15  # of speech over the noise
_SHOWN = 8


class Cause(NamedTuple):
    label: str
    advice: str


CAUSES = {
    "voice": Cause("Voice did not match", "If it was them, add takes at this door."),
    "words": Cause("Wrong words", "Remind them what to say, or replace their voice."),
    "sound": Cause("Noise or poor sound", "They should stand closer, or speak up."),
    "barred": Cause("Locked out or expired", "Unblock them, or check their last valid day."),
}
_CAUSE_OF = {
    **dict.fromkeys(["different_voice", "near_miss", "playback"], "voice"),
    **dict.fromkeys(["wrong_phrase", "no_prompt"], "words"),
    **dict.fromkeys(["locked_out", "expired", "wrong_clock"], "barred"),
}


class Struggler(NamedTuple):
    name: str
    failed: int
    attempts: int
    causes: dict[str, int]


class Hour(NamedTuple):
    hour: int
    attempts: int
    noisy: int
    median_db: float | None


def strugglers(lines: Iterable[Json]) -> list[Struggler]:
    """The names that fail most often."""
    attempts, reasons = Counter[str](), defaultdict[str, list[str]](list)
    for line in lines:
        if line["event"] in ("decision", "claim_refused") and (name := line.get("name")):
            attempts[name] += 1
            if line.get("outcome") != "accept":
                reasons[name].append(line.get("reason", ""))
    found = []
    for name in sorted(reasons, key=lambda name: (-len(reasons[name]), attempts[name], name))[:_SHOWN]:
        counts = Counter(_CAUSE_OF.get(reason, "sound") for reason in reasons[name])
        causes = {cause: counts[cause] for cause in CAUSES if counts[cause]}
        found.append(Struggler(name, counts.total(), attempts[name], causes))
    return found


def hours(lines: Iterable[Json]) -> list[Hour]:
    """Each hour of the board's day, or none if no attempt was measured."""
    levels = defaultdict[int, list[float]](list)
    for line in lines:
        if (snr_db := line.get("snr_db")) is not None and (moment := local(line.get("time"))):
            levels[moment.hour].append(snr_db)
    return [
        Hour(hour, len(own), sum(level < NOISY_DB for level in own), median(own) if own else None)
        for hour, own in ((hour, levels[hour]) for hour in range(24 if levels else 0))
    ]
