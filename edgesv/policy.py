"""The rules of a door, on top of a Verifier: second tries, lock-outs, learning and the audit log."""

import math
import os
import threading
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import islice
from typing import Self

from .decision import Decision
from .door import Take
from .errors import Error
from .ledger import Batch, Ruling, UndecidedError, Who
from .listening import Audio, Speech
from .lockout import Delays, Failures, cleared
from .options import Options, within
from .store import AUDIT_LINES, Json, timestamp
from .threshold import REFERENCE_RATE
from .verifier import Verifier

# In decades of the false accept rate, from the threshold.
_NEAR_MISS = 1
_CONFIDENT = 0.25
_POOLED = 0.2  # pooling gives a stranger one more chance

_POOLING_SECONDS = 30

# A shared delay holds up everyone, so it starts short, and it lapses.
_HANDS_FREE_SECONDS = 5, 300, 900

_LOG_SECONDS = 3600
_LEARNING_SECONDS = 4 * 3600
_PEOPLE_A_WRITE = 5
_PROMPT_FAILURES = 5  # in that time, that are written at once although they start no delay
_WAITING_PEOPLE = 32
_WAITING_ATTEMPTS = 4  # for each; older ones would have faded


@dataclass(frozen=True)
class PolicySettings(Options):
    unlock_by_voice_alone: bool = False
    learn: bool = True
    failures_before_delay: int = within(1, 1_000_000, 5)
    first_delay_seconds: float = within(1, 3600, 30)
    longest_delay_seconds: float = within(1, 86400, 3600)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.first_delay_seconds > self.longest_delay_seconds:
            raise Error("first_delay_seconds must not be more than longest_delay_seconds")


@dataclass(frozen=True)
class Verdict(Decision):
    unlock: bool = False  # whether a lock may open
    wait_seconds: float = 0  # until the next try counts
    learnt: bool = False


def _warn(error: Error) -> None:
    import logging

    logging.getLogger("edgesv").warning("%s", error)


class Policy:
    """Keep one open for as long as the door runs, and close it. Threads may share it.

    A store that cannot be written does not stop decisions: `on_error` is told, and lock-outs hold in memory.
    """

    def __init__(
        self,
        door: Verifier,
        settings: PolicySettings | None = None,
        *,
        clock: Callable[[], float] = time.monotonic,
        on_error: Callable[[Error], None] = _warn,
    ) -> None:
        if not isinstance(settings, PolicySettings | None):
            raise Error("a policy's settings must be a PolicySettings")
        self._door, self._clock, self._on_error = door, clock, on_error
        self._settings = own = settings or PolicySettings()
        self._claimed = Delays(own.failures_before_delay, own.first_delay_seconds, own.longest_delay_seconds)
        self._hands_free = Delays(own.failures_before_delay, *_HANDS_FREE_SECONDS)
        self._failures = Failures(clock)
        self._lock = threading.RLock()
        self._unsaved = Batch()
        self._near_misses: dict[Who, list[tuple[float, Speech]]] = {}  # with their times
        self._replaces: dict[Who | None, Json] = {}  # the stored states that the unsaved ones follow
        self._prompt_writes = _PROMPT_FAILURES
        self._unlearnt = door.state(None).get("unlearnt")
        self._log_due, self._learning_due = clock() + _LOG_SECONDS, clock() + _LEARNING_SECONDS

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def verify(self, name: str, audio: Audio, *, learn: bool = True) -> Verdict:
        """`name` is what a badge or keypad claims. Pass `learn=False` for audio with a gap."""
        return self._attempt(self._door.who(name), self._door.hear(audio), learn)

    def identify(self, audio: Audio, *, learn: bool = True) -> Verdict:
        return self._attempt(None, self._door.hear(audio), learn)

    def wait_seconds(self, name: str | None = None) -> float:
        """What is left of a name's delay, or with None of the hands-free one."""
        with self._lock:
            return self._wait(None if name is None else self._door.who(name))

    def unblock(self, name: str | None = None) -> None:
        """Forgets a name's failures, or everyone's and the door's."""
        with self._lock:
            for who in (
                {*self._door.states(), *self._unsaved.state} if name is None else [self._door.who(name)]
            ):
                self._set_state(who, cleared(self._state(who)))
            self._note(name, "unblock")

    def unlearn(self, name: str | None = None) -> list[str]:
        """Puts a person, or everyone, back as they enrolled. Returns those whose stored voice changed."""
        with self._lock:
            # First, so that no running loop saves what it has not saved yet.
            self._set_state(None, self._state(None) | {"unlearnt": os.urandom(4).hex()})
            self._note(name, "unlearn")
            self._heed_unlearning()
            return self._door.unlearn(name)

    def audit_log(self, limit: int = AUDIT_LINES) -> list[Json]:
        """The last lines, oldest first."""
        with self._lock:
            self._save_or_report(0)
            return self._door.audit_log(limit)

    def tick(self) -> None:
        """Writes what is due. Each attempt does too; call it now and then if attempts are rare."""
        with self._lock:
            now = self._clock()
            self._near_misses = {
                who: fresh
                for who, tries in self._near_misses.items()
                if (fresh := [one for one in tries if now - one[0] <= _POOLING_SECONDS])
            }
            if now >= self._learning_due:
                self._learning_due, self._prompt_writes = now + _LEARNING_SECONDS, _PROMPT_FAILURES
                self._save_or_report(_PEOPLE_A_WRITE)
            elif now >= self._log_due:
                self._save_or_report(0)

    def close(self) -> None:
        """Writes all that waits. The Verifier stays open."""
        with self._lock:
            self._save_or_report(_WAITING_PEOPLE)

    def _attempt(self, claim: Who | None, speech: Speech, learn: bool) -> Verdict:
        with self._lock:
            self.tick()
            self._heed_unlearning()
            name = claim.name if claim else None
            try:
                ruling = self._door.decide(name, speech, self._unsaved)
            except UndecidedError as error:
                # Damage to one person must not give a stranger free tries against the others.
                if not self._wait(claim):
                    self._refuse(claim, error.ruling, Verdict(**asdict(error.ruling.decision)))
                raise
            verdict = Verdict(**asdict(ruling.decision))
            # A name that is locked out stays so without its badge.
            if wait := self._wait(claim) or (verdict.accepted and self._wait(ruling.who)):
                if verdict.score is None:
                    return replace(verdict, wait_seconds=wait)
                # Without the score, which would let an impostor practise.
                refusal = Verdict("reject", name, None, verdict.threshold, "locked_out", wait_seconds=wait)
                return self._logged(claim, claim, refusal)
            if verdict.score is None or not ruling.who:
                return verdict
            if verdict.accepted:
                return self._logged(claim, ruling.who, self._admit(claim, ruling.who, verdict, speech, learn))
            if claim and self._is_near(ruling) and (pooled := self._pool(claim, speech)):
                return self._logged(claim, claim, self._admit(claim, claim, pooled, speech, learn=False))
            return self._refuse(claim, ruling, verdict)

    def _is_near(self, ruling: Ruling) -> bool:
        return ruling.on_phrase and self._decades(ruling.decision, ruling.decision.threshold) >= -_NEAR_MISS

    def _pool(self, claim: Who, speech: Speech) -> Verdict | None:
        """Two tries count together if each came close alone, so nobody rides on another speaker's."""
        setup, earlier = self._door.stored_setup(), self._near_misses.get(claim, [])[-2:]
        self._near_misses[claim] = [*earlier, (self._clock(), speech)]
        take = partial(Take, setup.model.ubm)
        for _, other in earlier if setup.parts.is_fused else []:
            if not take(speech.segments).is_copy_of(take(other.segments)):
                both = speech._replace(segments=other.segments + speech.segments)
                decision = self._door.decide(claim.name, both, self._unsaved).decision
                # Each passed the phrase check alone, which is not made for two in a row.
                if self._decades(decision, decision.threshold) >= _POOLED:
                    return Verdict("accept", claim.name, decision.score, decision.threshold, None)
        return None

    def _admit(self, claim: Who | None, who: Who, verdict: Verdict, speech: Speech, learn: bool) -> Verdict:
        # An impostor who keeps trying gets lucky only after failures, so such an accept teaches nothing.
        first_try = not self._failures.count(claim, state := self._state(claim), self._delays(claim))
        if "failures" in state:
            self._set_state(claim, cleared(state))
        self._unsaved.seen[who] = timestamp()
        self._near_misses.pop(who, None)
        setup, waiting = self._door.stored_setup(), self._unsaved.learn
        learnt = (
            learn
            and self._settings.learn
            and first_try
            and "failures" not in self._state(who)
            and setup.parts.is_fused
            and self._decades(verdict, max(verdict.threshold, setup.threshold(REFERENCE_RATE, 1)))
            >= _CONFIDENT
            and (who in waiting or len(waiting) < _WAITING_PEOPLE)
        )
        if learnt:
            # One recording played again is not more evidence, and counting it so would spoil the voice.
            take = partial(Take, setup.model.ubm)
            new = take(speech.segments)
            others = [one for one in waiting.get(who, []) if not new.is_copy_of(take(one.segments))]
            waiting[who] = [*others, speech][-_WAITING_ATTEMPTS:]
        return replace(verdict, unlock=self._may_unlock(claim), learnt=learnt)

    def _refuse(self, claim: Who | None, ruling: Ruling, verdict: Verdict) -> Verdict:
        near = self._is_near(ruling)
        if near and verdict.reason == "different_voice":
            verdict = replace(verdict, outcome="retry", reason="near_miss")
        setup = self._door.stored_setup()
        checks_phrase = setup.parts.is_fused and setup.mode == "phrase"
        # Passers-by say nobody's phrase, and sound like nobody: that is no attempt.
        if claim or near or (checks_phrase and ruling.on_phrase):
            self._set_state(claim, self._failures.one_more(claim, self._state(claim), self._delays(claim)))
            verdict = self._logged(claim, claim, replace(verdict, wait_seconds=self._wait(claim)))
            # Now, or cutting the power would give free tries. A restart renews the ration, so it gives none.
            if verdict.wait_seconds or (self._may_unlock(claim) and self._prompt_writes > 0):
                self._prompt_writes -= 1
                self._save_or_report(0)
        return verdict

    def _may_unlock(self, claim: Who | None) -> bool:
        return bool(claim) or self._settings.unlock_by_voice_alone

    def _decades(self, verdict: Decision, threshold: float) -> float:
        setup = self._door.stored_setup()
        line = setup.model.thresholds[setup.system][setup.mode]
        assert verdict.score is not None
        return (verdict.score - threshold) / line.per_rate_decade

    def _delays(self, claim: Who | None) -> Delays:
        return self._claimed if claim else self._hands_free

    def _wait(self, claim: Who | None) -> float:
        return math.ceil(10 * self._failures.wait(claim, self._state(claim), self._delays(claim))) / 10

    def _state(self, who: Who | None) -> Json:
        """Another process's write wins over what is unsaved here."""
        stored = self._door.state(who)
        if who in self._unsaved.state and self._replaces[who] != stored:
            del self._unsaved.state[who]
        return self._unsaved.state.get(who, stored)

    def _set_state(self, who: Who | None, state: Json) -> None:
        self._replaces[who], self._unsaved.state[who] = self._door.state(who), state

    def _heed_unlearning(self) -> None:
        if (mark := self._state(None).get("unlearnt")) != self._unlearnt:
            self._unlearnt = mark
            self._unsaved.learn.clear()

    def _logged(self, claim: Who | None, owner: Who | None, verdict: Verdict) -> Verdict:
        self._log(owner, {"event": "decision", "claimed": bool(claim), **asdict(verdict)})
        return verdict

    def _note(self, name: str | None, event: str) -> None:
        """An operator's action, which must not fail silently."""
        who = None if name is None else self._door.who(name)
        self._log(who, {"event": event, "name": who.name if who else None})
        self._save(0)

    def _log(self, owner: Who | None, line: Json) -> None:
        rounded = {key: round(value, 2) if isinstance(value, float) else value for key, value in line.items()}
        self._unsaved.audit.append((owner, {"time": timestamp(), **rounded}))
        del self._unsaved.audit[:-AUDIT_LINES]

    def _save_or_report(self, learners: int) -> None:
        try:
            self._save(learners)
        except Error as error:
            self._on_error(error)

    def _save(self, learners: int) -> None:
        self._log_due = self._clock() + _LOG_SECONDS
        self._heed_unlearning()
        for who in list(self._unsaved.state):
            self._state(who)
        # Taken out first: one damaged person must not stop every later write.
        learn = {who: self._unsaved.learn.pop(who) for who in list(islice(self._unsaved.learn, learners))}
        self._door.commit(replace(self._unsaved, learn=learn))
        self._unsaved = Batch(learn=self._unsaved.learn)
