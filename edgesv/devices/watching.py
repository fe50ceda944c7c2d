"""Keeps a device open on a thread, through unplugging and plugging in."""

import threading
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Protocol

from ..errors import Error
from ..events import Event

STEP_SECONDS = 0.1
_RETRY_SECONDS = 0.5


class Device(Protocol):
    def serve(self) -> Generator[str | None]:
        """Opens it, and then yields at least every STEP_SECONDS: its name, or None until it works.

        It raises once it is lost.
        """


def probe(device: Device) -> str:
    """Its name, if it works."""
    with closing(device.serve()) as steps:
        return next(filter(None, steps))


class Condition:
    """Tells of a part when it starts to work, and once of each cause for which it then does not."""

    def __init__(self, part: str, emit: Callable[[Event], object]) -> None:
        self._part, self._emit = part, emit
        self._works, self._causes = False, set[str]()

    def found(self, device: str) -> None:
        if not self._works:
            self._works, self._causes = True, set()
            self._emit(Event(event=self._part, device=device))

    def lost(self, error: Error) -> None:
        self._works = False
        if (cause := str(error)) not in self._causes:
            self._causes.add(cause)
            self._emit(Event(event=f"{self._part}_lost", message=cause))


class Watcher:
    def __init__(self, part: str, device: Device, emit: Callable[[Event], object]) -> None:
        self._device, self._condition = device, Condition(part, emit)
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._watch, name=part, daemon=True)
        self._thread.start()

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def close(self) -> None:
        self._closed.set()
        self._thread.join(1)  # it may be stuck in a callback

    def _watch(self) -> None:
        while not self._closed.is_set():
            try:
                with closing(self._device.serve()) as steps:
                    for name in steps:
                        if self._closed.is_set():
                            return
                        if name:
                            self._condition.found(name)
            except Error as error:
                self._condition.lost(error)
            self._closed.wait(_RETRY_SECONDS)
