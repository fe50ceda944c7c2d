"""Prints the loop's events from a thread, so that a reader who stalls or leaves cannot stop the door."""

import json
import os
import queue
import select
import threading
import time
from collections.abc import Callable

from ..events import Event, stamped

MOST_WAITING = 10_000
_LAST_SECONDS = 1  # that a reader gets for the rest, once the loop has been told to stop


class Printer:
    """Call `print` from one thread at a time. Whatever the reader misses is counted in a "dropped" event."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor  # not sys.stdout, whose lock a blocked write would hold at the exit
        self._waiting: queue.SimpleQueue[tuple[int, Event | None]] = queue.SimpleQueue()
        self._count = 0  # of events, which numbers them: a gap in the numbers is a loss
        self._in_line = False  # a failed write left part of one
        self._failure: OSError | None = None
        self._writer = threading.Thread(target=self._write_all, daemon=True)
        self._writer.start()

    def print(self, event: Event) -> None:
        if self._waiting.qsize() < MOST_WAITING:
            self._waiting.put((self._count, event))
        self._count += 1

    def close(self, last: Event | None = None, hurried: Callable[[], bool] = lambda: False) -> None:
        """Waits for the reader to take the rest, but briefly once `hurried`. Raises if the writes fail."""
        if last:
            self._waiting.put((self._count, last))
        self._waiting.put((self._count + bool(last), None))
        deadline = time.monotonic() + _LAST_SECONDS
        while self._writer.is_alive() and not (hurried() and time.monotonic() > deadline):
            self._writer.join(0.1)
        if self._failure:
            raise self._failure

    def _write_all(self) -> None:
        told = 0  # the reader knows of all the events before this one
        while True:
            number, event = self._waiting.get()
            told = self._report_drops(told, number)
            if event is None:
                return
            told += told == number and self._write(event)
            # Not only with the next event, which may be hours away.
            if (count := self._count) > number + 1 and self._waiting.empty():
                told = self._report_drops(told, count)

    def _report_drops(self, told: int, number: int) -> int:
        if number > told and not self._write(stamped(Event(event="dropped", count=number - told))):
            return told
        return max(told, number)

    def _write(self, event: Event) -> bool:
        line = ("\n" * self._in_line + f"{json.dumps(event)}\n").encode()
        while line:
            try:
                line = line[os.write(self._descriptor, line) :]
                self._in_line = bool(line)
            except BlockingIOError:  # whoever shares the descriptor has made it non-blocking
                select.select([], [self._descriptor], [])
            except OSError as error:
                self._failure = error
                return False
        self._failure = None
        return True
