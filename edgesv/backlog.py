"""What a policy has yet to write, and when it writes it. Batches spare the flash."""

from collections.abc import Callable
from copy import replace
from itertools import islice

from .errors import DamageError, Error
from .ledger import Batch, Who
from .listening import Speech
from .store import AUDIT_LINES, Json, timestamp
from .verifier import Verifier

_LOG_SECONDS = 3600
_LEARNING_SECONDS = 4 * 3600
_PEOPLE_A_WRITE = 5
_RATION = 5  # of early writes, in that time
_WAITING_PEOPLE = 32
_WAITING_ATTEMPTS = 4  # for each; older ones would have faded


class Backlog:
    """For one thread at a time. Only `save` raises when a write fails; the others tell `on_error`."""

    def __init__(self, door: Verifier, clock: Callable[[], float], on_error: Callable[[Error], None]) -> None:
        self._door, self._clock, self._on_error = door, clock, on_error
        self.batch = Batch()
        self._replaces: dict[Who | None, Json] = {}  # the stored states that the unsaved ones follow
        self._ration = _RATION
        self._log_due, self._learning_due = clock() + _LOG_SECONDS, clock() + _LEARNING_SECONDS

    def state(self, who: Who | None) -> Json:
        """Another process's write wins over what is unsaved here."""
        stored = self._door.state(who)
        if who in self.batch.state and self._replaces[who] != stored:
            del self.batch.state[who]
        return self.batch.state.get(who, stored)

    def set_state(self, who: Who | None, state: Json) -> None:
        self._replaces[who], self.batch.state[who] = self._door.state(who), state

    def log(self, owner: Who | None, line: Json) -> None:
        rounded = {key: round(value, 2) if isinstance(value, float) else value for key, value in line.items()}
        self.batch.audit.append((owner, {"time": timestamp(), **rounded}))
        del self.batch.audit[:-AUDIT_LINES]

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

    def tick(self) -> None:
        if (now := self._clock()) >= self._learning_due:
            self._learning_due, self._ration = now + _LEARNING_SECONDS, _RATION
            self.try_to_save(_PEOPLE_A_WRITE)
        elif now >= self._log_due:
            self.try_to_save()

    def save_early(self) -> None:
        """While the ration lasts. A restart renews it, so cutting the power hides nothing."""
        if self._ration:
            self._ration -= 1
            self.try_to_save()

    def flush(self) -> None:
        self.try_to_save(_WAITING_PEOPLE)

    def try_to_save(self, learners: int = 0) -> None:
        try:
            self.save(learners)
        except Error as error:
            self._on_error(error)

    def save(self, learners: int = 0) -> None:
        """Everything but learning, and the learning of so many people."""
        self._log_due, batch = self._clock() + _LOG_SECONDS, self.batch
        for who in {*batch.state, *batch.seen, *(owner for owner, _ in batch.audit if owner)}:
            self._catch_up(who)
        learn = {who: batch.learn.pop(who) for who in list(islice(batch.learn, learners))}
        try:
            self._door.commit(replace(batch, learn=learn))
        except DamageError as damage:
            if not learn:
                raise
            self._on_error(damage)
            self._door.commit(replace(batch, learn={}))
        self.batch = Batch(learn=batch.learn, epochs={who: batch.epochs[who] for who in batch.learn})
        self._replaces.clear()

    def _catch_up(self, who: Who | None) -> None:
        """Drops a state that was overtaken, and all of a damaged person, who would stop every write."""
        try:
            self.state(who)
        except DamageError as damage:
            self._on_error(damage)
            self.batch.state.pop(who, None)
            if who:
                self.batch.seen.pop(who, None)
                self.batch.learn.pop(who, None)
                self.batch.audit = [line for line in self.batch.audit if line[0] != who]
