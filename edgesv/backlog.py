"""What a policy has yet to write, and when it writes it. Batches spare the flash."""

import atexit
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import replace
from itertools import islice

from .alarm import Alarm
from .errors import DamageError, Error, HeldError, StoreError
from .ledger import DAY_SECONDS, Batch, Who, audit_line
from .listening import Speech
from .store import AUDIT_LINES, Json, timestamp
from .verifier import Verifier, handle_of

# How long each may wait.
_LINE_SECONDS = 30
_STATE_SECONDS = 3600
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


class Backlog:
    """Use it inside `turn`. It writes by itself when the time comes, and keeps what it could not write."""

    def __init__(
        self,
        door: Verifier,
        clock: Callable[[], float],
        on_error: Callable[[Error], None],
        audit_days: float | None,
    ) -> None:
        self._door, self._handle, self._clock, self._on_error = door, handle_of(door), clock, on_error
        self._audit_days = audit_days
        self._lock, self._alarm = threading.RLock(), Alarm(self._wake)
        self.batch = Batch()
        self._replaces: dict[Who | None, Json] = {}  # the stored states that the unsaved ones follow
        self._ration = _RATION
        self._due, self._learning_due = math.inf, clock() + _LEARNING_SECONDS
        self._learners, self._expiring = 0, False  # what the next save takes on, besides the lines and states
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

    def state(self, who: Who | None) -> Json:
        """Another process's write wins over what is unsaved here."""
        stored = self._door.state(who)
        if who in self.batch.state and self._replaces[who] != stored:
            del self.batch.state[who]
        return self.batch.state.get(who, stored)

    def set_state(self, who: Who | None, state: Json) -> None:
        self._replaces[who], self.batch.state[who] = self._door.state(who), state
        self.save_within(_STATE_SECONDS)

    def log(self, owner: Who | None, event: str, **details: object) -> None:
        self.batch.audit.append((owner, audit_line(event, **details)))
        del self.batch.audit[:-AUDIT_LINES]
        self.save_within(0 if len(self.batch.audit) == _LINES_A_WRITE else _LINE_SECONDS)

    def see(self, who: Who) -> None:
        self.batch.seen[who] = timestamp()

    def learn(self, who: Who, speech: Speech, is_copy: Callable[[Speech, Speech], bool]) -> bool:
        """Returns whether there was room."""
        waiting, epoch = self.batch.learn, self._door.epoch(who)
        if who not in waiting and len(waiting) >= _WAITING_PEOPLE:
            return False
        earlier = waiting.get(who, []) if self.batch.epochs.get(who) == epoch else []
        # One recording played again is not more evidence, and counting it so would spoil the voice.
        waiting[who] = [*(one for one in earlier if not is_copy(speech, one)), speech][-_WAITING_ATTEMPTS:]
        self.batch.epochs[who] = epoch
        return True

    def drop_lesson(self, speech: Speech) -> None:
        """If it is still waiting."""
        for waiting in self.batch.learn.values():
            waiting[:] = [one for one in waiting if one is not speech]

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
        """Writes what is due, and with `force` the lines and states too."""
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
        if self.batch or self._audit_days is not None:
            self._wake_within(max(1, min(self._learning_due, self._expiry_due) - self._clock()))

    def close(self) -> bool:
        """Returns whether all that waited is written."""
        with self.turn():
            self._learners = _WAITING_PEOPLE
            try:
                self.save()
            except Error as error:
                self._errors.append(StoreError(f"{self._loss()}: {error}") if self.batch else error)
            self._rest()
            return not self.batch

    def _is_due(self) -> bool:
        now = self._clock()
        if now >= self._learning_due:
            self._learning_due, self._ration = now + _LEARNING_SECONDS, _RATION
            self._learners, self._due = _PEOPLE_A_WRITE, now
        if now >= self._expiry_due:
            self._expiry_due, self._expiring, self._due = now + self._expiry_seconds(), True, now
        return now >= self._due

    def _save_lines(self, patience: float | None) -> None:
        """With the states and sightings."""
        if replace(batch := self.batch, learn={}):
            with self._handle.transaction(write=True, patience=patience):
                for who in {*batch.state, *batch.seen, *(owner for owner, _ in batch.audit if owner)}:
                    self._catch_up(who)
                self._door.commit(replace(batch, learn={}))
            self.batch = Batch(learn=batch.learn, epochs=batch.epochs)
            self._replaces.clear()

    def _save_learning(self, patience: float | None) -> None:
        learners = list(islice(self.batch.learn, self._learners))
        try:
            self._teach(learners, patience)
        except DamageError:
            for who in learners:
                try:
                    self._teach([who], patience)
                except DamageError as damage:
                    self._errors.append(damage)
                    del self.batch.learn[who]
        self._learners = 0

    def _teach(self, learners: list[Who], patience: float | None) -> None:
        if lessons := {who: self.batch.learn[who] for who in learners}:
            with self._handle.transaction(write=True, patience=patience):
                self._door.commit(Batch(learn=lessons, epochs=self.batch.epochs))
        for who in learners:
            del self.batch.learn[who], self.batch.epochs[who]

    def _catch_up(self, who: Who | None) -> None:
        """Drops a state that was overtaken, or whose owner is damaged and would stop every write."""
        try:
            self.state(who)
        except DamageError as damage:
            self._errors.append(damage)
            self.batch.state.pop(who, None)
            if who:
                self.batch.seen.pop(who, None)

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
        lines = len(self.batch.audit)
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
