"""What the door tells of itself, and when."""

import re
import time
from typing import Any

Event = dict[str, Any]


def timestamp(seconds_ago: float = 0) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(max(0, time.time() - seconds_ago)))


def is_timestamp(text: str) -> bool:
    return bool(re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", text, re.ASCII))


def stamped(event: Event) -> Event:
    return event if "time" in event else event | {"time": timestamp()}
