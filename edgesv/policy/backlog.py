"""What a policy has yet to write, and when it writes it. Batches spare the flash."""

import atexit
import math
import threading
import time
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice

from ..audio.listening import Speech
from ..errors import DamageError, Error, HeldError, StoreError
from ..events import timestamp
from ..people.handle import Handle
from ..people.ledger import DAY_SECONDS, Ledger, Who, audit_line
from ..scoring.fused import Lessons
from ..storage.store import AUDIT_LINES, Json
from .alarm import Alarm

# How long each may wait.
_LINE_SECONDS = 30
_TALLY_SECONDS = 3600
_LEARNING_SECONDS = 4 * 3600
_EXPIRY_SECONDS = 3600

_RELAY_SECONDS = 0.05  # a head start for whoever acts on a verdict
_PATIENCE_SECONDS = 0.05  # for another process's lock, since attempts wait meanwhile
_RETRY_HELD_SECONDS, _RETRY_SECONDS = 0.25, 5
_USUAL_HOLD_SECONDS = 10  # as by a backup, which is nothing to report

_LINES_A_WRITE = 1000  # so that a flood never fills the backlog
_PEOPLE_A_WRITE = 5
_RATION = 5  # of early writes, in the time between two saves of learning
_WAITING_PEOPLE = 32
_WAITING_ATTEMPTS = 4  # for each; older ones would have faded


@dataclass
class Batch:
    """What waits to be written. None stands for the door."""

    tallies: dict[Who | None, Json] = field(default_factory=dict)
    seen: dict[Who, str] = field(default_factory=dict)
    lines: list[tuple[Who | None, Json]] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.tallies or self.seen or self.lines)


class Backlog:
    """Use it inside `turn`. It writes by itself when the time comes, and keeps what it could not write."""

    def __init__(
        self,
        handle: Handle,
        clock: Callable[[], float],
        on_error: Callable[[Error], None],
        audit_days: float | None,
    ) -> None:
        self._handle, self._clock, self._on_error = handle, clock, on_error
        self._audit_days = audit_days
        self._lock, self._alarm = threading.RLock(), Alarm(self._wake)
        self._batch = Batch()
        self._lessons: dict[Who, tuple[bytes, list[Speech]]] = {}  # with the epoch of their voice
        self._replaces: dict[Who | None, Json] = {}  # the stored tallies that the unsaved ones follow
        self._ration = _RATION
        self._due, self._learning_due = math.inf, clock() + _LEARNING_SECONDS
        self._learners, self._expiring = 0, False  # what else the next save takes on
        self._errors: list[Error] = []
        self._trouble: str | None = None
        self._held_since = math.inf
        with self._handle.glance() as roster:
            limited = audit_days is not None or roster.ledger.audit_days() is not None
        self._expiry_due = -math.inf if limited else math.inf

    @contextmanager
    def turn(self) -> Iterator[None]:
        """One thread at a time. `on_error` is told afterwards, so that it may take locks of its own."""
        errors: list[Error] = []
        try:
            with self._lock:
                try:
                    yield
                finally:
                    errors, self._errors = self._errors, []
        finally:
            for error in errors:
                self._on_error(error)

    def tally(self, ledger: Ledger, who: Who | None) -> Json:
        """Another process's write wins over what is unsaved here."""
        stored = ledger.tally(who)
        if who in self._batch.tallies and self._replaces[who] != stored:
            del self._batch.tallies[who]
        return self._batch.tallies.get(who, stored)

    def set_tally(self, ledger: Ledger, who: Who | None, tally: Json) -> None:
        self._replaces[who], self._batch.tallies[who] = ledger.tally(who), tally
        self.save_within(_TALLY_SECONDS)

    def log(self, owner: Who | None, event: str, **details: object) -> None:
        self._batch.lines.append((owner, audit_line(event, **details)))
        del self._batch.lines[:-AUDIT_LINES]
        self.save_within(0 if len(self._batch.lines) == _LINES_A_WRITE else _LINE_SECONDS)

    def see(self, who: Who) -> None:
        self._batch.seen[who] = timestamp()

    def learn(self, who: Who, epoch: bytes, speech: Speech) -> bool:
        """Returns whether there was room."""
        if who not in self._lessons and len(self._lessons) >= _WAITING_PEOPLE:
            return False
        its_epoch, earlier = self._lessons.get(who, (epoch, []))
        waiting = earlier if its_epoch == epoch else []
        # One recording played again is not more evidence, and counting it so would spoil the voice.
        if not any(self._handle.setup.overlap(speech, one) for one in waiting):
            self._lessons[who] = epoch, [*waiting, speech][-_WAITING_ATTEMPTS:]
        return True

    def drop_lesson(self, speech: Speech) -> None:
        """If it is still waiting."""
        for _, waiting in self._lessons.values():
            waiting[:] = [one for one in waiting if one is not speech]

    def lessons(self, ledger: Ledger, names: Container[str]) -> Lessons:
        """What these people have to learn, if it still applies."""
        found = ((who, *lesson) for who, lesson in self._lessons.items() if who.name in names)
        return {who.name: waiting for who, epoch, waiting in found if waiting and ledger.is_still(who, epoch)}

    def save_within(self, seconds: float) -> None:
        """By the policy's clock at a `tick`, or by the real one without."""
        self._due = min(self._due, self._clock() + seconds)
        self._wake_within(max(seconds, _RELAY_SECONDS))

    def spend_ration(self) -> bool:
        """Whether an early write is allowed. A restart renews them, so cutting the power hides nothing."""
        self._ration -= 1
        return self._ration >= 0

    def tick_soon(self) -> None:
        """In the background, if anything is due."""
        if self._is_due():
            self._wake_within(_RELAY_SECONDS)

    def tick(self, force: bool = False) -> None:
        """Writes what is due, and with `force` the lines and tallies too."""
        if self._is_due() or force:
            try:
                self.save(_PATIENCE_SECONDS if force else 0)
            except Error as error:
                self._retry_after(error)

    def save(self, patience: float | None = None) -> None:
        """Raises if it cannot. Each step is a write of its own, so that a large one holds up no line."""
        self._save_lines(patience)
        self._save_learning(patience)
        if self._expiring:
            with self._handle.transaction(write=True, patience=patience) as roster:
                roster.ledger.keep_log_for(self._audit_days)
        self._expiring, self._trouble, self._held_since, self._due = False, None, math.inf, math.inf
        self._rest()
        if self._lessons or self._audit_days is not None:
            self._wake_within(max(1, min(self._learning_due, self._expiry_due) - self._clock()))

    def close(self) -> bool:
        """Returns whether all that waited is written."""
        with self.turn():
            self._learners = _WAITING_PEOPLE
            try:
                self.save()
            except Error as error:
                self._errors.append(
                    StoreError(f"{self._loss()}: {error}") if self._batch or self._lessons else error
                )
            self._rest()
            return not (self._batch or self._lessons)

    def _is_due(self) -> bool:
        now = self._clock()
        if now >= self._learning_due:
            self._learning_due, self._ration = now + _LEARNING_SECONDS, _RATION
            self._learners, self._due = _PEOPLE_A_WRITE, now
        if now >= self._expiry_due:
            self._expiry_due, self._expiring, self._due = now + self._expiry_seconds(), True, now
        return now >= self._due

    def _save_lines(self, patience: float | None) -> None:
        """With the tallies and sightings."""
        if batch := self._batch:
            with self._handle.transaction(write=True, patience=patience) as roster:
                for who in {*batch.tallies, *batch.seen, *(owner for owner, _ in batch.lines if owner)}:
                    self._catch_up(roster.ledger, who)
                roster.ledger.keep(batch.tallies, batch.seen, batch.lines)
            self._batch = Batch()
            self._replaces.clear()

    def _save_learning(self, patience: float | None) -> None:
        learners = list(islice(self._lessons, self._learners))
        try:
            self._teach(learners, patience)
        except DamageError:
            for who in learners:
                try:
                    self._teach([who], patience)
                except DamageError as damage:
                    self._errors.append(damage)
                    del self._lessons[who]
        self._learners = 0

    def _teach(self, learners: list[Who], patience: float | None) -> None:
        if learners:
            with self._handle.transaction(write=True, patience=patience) as roster:
                roster.learn(self.lessons(roster.ledger, {who.name for who in learners}))
        for who in learners:
            del self._lessons[who]

    def _catch_up(self, ledger: Ledger, who: Who | None) -> None:
        """Drops a tally that was overtaken, or whose owner is damaged and would stop every write."""
        try:
            self.tally(ledger, who)
        except DamageError as damage:
            self._errors.append(damage)
            self._batch.tallies.pop(who, None)
            if who:
                self._batch.seen.pop(who, None)

    def _retry_after(self, error: Error) -> None:
        held, now = isinstance(error, HeldError), time.monotonic()
        self._held_since = min(self._held_since, now) if held else math.inf
        if self._trouble != str(error) and not (held and now - self._held_since < _USUAL_HOLD_SECONDS):
            self._trouble = str(error)
            self._errors.append(error)
        # Finding the store held costs nothing, so each tick may look.
        self._due = self._clock() + (0 if held else _RETRY_SECONDS)
        self._wake_within(_RETRY_HELD_SECONDS if held else _RETRY_SECONDS)

    def _expiry_seconds(self) -> float:
        """A line outlasts its days by an hour at most, and by less if they are few."""
        if self._audit_days is None:  # the store's old limit is lifted once
            return math.inf
        return min(_EXPIRY_SECONDS, max(1, DAY_SECONDS * (self._audit_days or math.inf) / 24))

    def _loss(self) -> str:
        lines = len(self._batch.lines)
        what = f"{lines:,} line{'s' * (lines > 1)} of the audit log" if lines else "lock-outs or learning"
        return f"{what} could not be saved"

    def _wake_within(self, seconds: float) -> None:
        if self._handle.closed:
            return
        if self.close not in self._handle.before_closing:  # for a program that never closes its policy
            self._handle.before_closing.add(self.close)
            atexit.register(self.close)
        self._alarm.set(seconds)

    def _rest(self) -> None:
        self._alarm.cancel()
        self._handle.before_closing.discard(self.close)
        atexit.unregister(self.close)

    def _wake(self) -> None:
        with self.turn():
            self._alarm.cancel()
            if self.close in self._handle.before_closing:  # or it was closed while this thread waited
                self.tick(force=True)
