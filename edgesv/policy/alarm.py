"""A call that is made later, from a thread that exists only while it waits."""

import math
import threading
import time
from collections.abc import Callable


class Alarm:
    """For one thread at a time. `ring` must `cancel` it before it can be set again."""

    def __init__(self, ring: Callable[[], None]) -> None:
        self._ring = ring
        self._timer: threading.Timer | None = None
        self._at = math.inf

    def set(self, seconds: float) -> None:
        """Unless it is set to ring sooner."""
        if (at := time.monotonic() + seconds) < self._at:
            self.cancel()
            self._timer, self._at = threading.Timer(seconds, self._ring), at
            self._timer.daemon = True
            self._timer.start()

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._at = None, math.inf
