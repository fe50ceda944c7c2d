"""Prints the loop's events from a thread, so that a reader who stalls or leaves cannot stop the door."""

import json
import os
import queue
import threading
from contextlib import suppress

from ..store import timestamp
from .sources import Event

MOST_WAITING = 10_000


class Printer:
    """Call `print` from one thread at a time."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor  # not sys.stdout, whose lock a blocked write would hold at the exit
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._dropped = 0
        self._writer = threading.Thread(target=self._write, daemon=True)
        self._writer.start()

    def print(self, event: Event) -> None:
        if self._lines.qsize() >= MOST_WAITING:
            self._dropped += 1
        else:
            self._report_drops()
            self._queue(event)

    def close(self) -> None:
        """Waits for the reader to take the rest."""
        self._report_drops()
        self._lines.put(b"")
        self._writer.join()

    def _report_drops(self) -> None:
        if self._dropped:
            self._queue(Event(event="dropped", count=self._dropped, time=timestamp()))
            self._dropped = 0

    def _queue(self, event: Event) -> None:
        self._lines.put(f"{json.dumps(event)}\n".encode())

    def _write(self) -> None:
        while line := self._lines.get():
            with suppress(OSError):
                while line:
                    line = line[os.write(self._descriptor, line) :]
