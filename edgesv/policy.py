"""The rules of a door, on top of a Verifier: second tries, lock-outs, learning and the audit log."""

import threading
import time
from collections.abc import Callable
from copy import replace
from dataclasses import asdict, dataclass
from typing import Self

from .backlog import Backlog
from .decision import Decision
from .errors import Error, warn
from .ledger import Ruling, UndecidedError, Who
from .listening import Audio, Speech
from .lockout import Delays, Lockouts
from .options import Options, within
from .store import AUDIT_LINES, Json
from .threshold import REFERENCE_RATE
from .verifier import Verifier

# In decades of the false accept rate, from the threshold.
_NEAR_MISS = 1
_CONFIDENT = 0.25

_POOLING_SECONDS = 30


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
        on_error: Callable[[Error], None] = warn,
    ) -> None:
        if not (isinstance(door, Verifier) and isinstance(settings, PolicySettings | None)):
            raise Error("a policy takes an open Verifier, and its settings as a PolicySettings")
        self._door, self._clock, self._setup = door, clock, door.stored_setup()
        self._settings = own = settings or PolicySettings()
        self._backlog = Backlog(door, clock, on_error)
        delays = Delays(own.failures_before_delay, own.first_delay_seconds, own.longest_delay_seconds)
        self._lockouts = Lockouts(self._backlog, clock, delays)
        self._near_misses: dict[Who, list[tuple[float, Speech]]] = {}  # with their times
        self._lock = threading.RLock()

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
            return self._lockouts.wait(self._who(name))

    def unblock(self, name: str | None = None) -> None:
        """Forgets a name's failures, or everyone's and the door's."""
        with self._lock:
            named = self._who(name)
            for who in [named] if named else {None, *self._door.states(), *self._backlog.batch.state}:
                self._lockouts.unblock(who)
            self._note(named, "unblock")

    def unlearn(self, name: str | None = None) -> list[str]:
        """Puts a person, or everyone, back as they enrolled. Returns those whose stored voice changed."""
        with self._lock:
            changed = self._door.unlearn(name)
            self._note(self._who(name), "unlearn")
            return changed

    def audit_log(self, limit: int = AUDIT_LINES) -> list[Json]:
        """The last lines, oldest first."""
        with self._lock:
            self._backlog.try_to_save()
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
            self._backlog.tick()

    def close(self) -> None:
        """Writes all that waits. The Verifier stays open."""
        with self._lock:
            self._backlog.flush()

    def _attempt(self, claim: Who | None, speech: Speech, learn: bool) -> Verdict:
        with self._lock:
            self.tick()
            name, wait = claim.name if claim else None, self._lockouts.wait(claim)
            share = self._lockouts.share() if self._any_talk_may_unlock(claim) else 1
            try:
                ruling = self._door.decide(name, speech, self._backlog.batch, share)
            except UndecidedError as error:
                if not wait:  # damage to one person must not give a stranger free tries against the others
                    self._refuse(claim, error.ruling)
                raise
            decision, who = ruling.decision, ruling.who
            if decision.score is None or not who:
                return Verdict(**asdict(decision), wait_seconds=wait)
            if decision.accepted and not claim:  # a name that is locked out stays so without its badge
                wait = wait or self._lockouts.wait(who)
            if wait:  # without the score, which would let an impostor practise
                refusal = Verdict("reject", name, None, decision.threshold, "locked_out", wait_seconds=wait)
                return self._logged(claim, claim, refusal)
            if decision.accepted:
                return self._admit(claim, who, decision, speech if learn else None)
            if claim and self._is_near(ruling) and (pooled := self._pool(claim, speech)):
                return self._admit(claim, claim, pooled, None)
            return self._refuse(claim, ruling)

    def _pool(self, claim: Who, speech: Speech) -> Decision | None:
        """Two tries count together if each came close alone, so nobody rides on another speaker's."""
        earlier = self._near_misses.get(claim, [])[-2:]
        self._near_misses[claim] = [*earlier, (self._clock(), speech)]
        for _, other in earlier if self._setup.parts.is_fused else []:
            if not self._setup.is_copy(speech, other):
                both = speech._replace(segments=other.segments + speech.segments)
                decision = self._door.decide(claim.name, both, self._backlog.batch).decision
                # Each passed the phrase check alone, which is not made for two in a row.
                if self._decades(decision, decision.threshold) >= 0:
                    return replace(decision, outcome="accept", reason=None)
        return None

    def _admit(self, claim: Who | None, who: Who, decision: Decision, lesson: Speech | None) -> Verdict:
        learnt = (
            lesson is not None
            and self._may_teach(claim, who, decision)
            and self._backlog.learn(who, lesson, self._setup.is_copy)
        )
        self._lockouts.succeed(claim)
        self._backlog.see(who)
        self._near_misses.pop(who, None)
        verdict = Verdict(**asdict(decision), unlock=self._may_unlock(claim), learnt=learnt)
        return self._logged(claim, who, verdict)

    def _refuse(self, claim: Who | None, ruling: Ruling) -> Verdict:
        verdict, near = Verdict(**asdict(ruling.decision)), self._is_near(ruling)
        if near and verdict.reason == "different_voice":
            verdict = replace(verdict, outcome="retry", reason="near_miss")
        if overheard := self._any_talk_may_unlock(claim):
            self._lockouts.overhear()
        # Passers-by say nobody's phrase, and sound like nobody: that is no failure.
        if failed := claim or near or (self._setup.checks_phrase and ruling.on_phrase):
            self._lockouts.fail(claim)
            verdict = self._logged(claim, claim, replace(verdict, wait_seconds=self._lockouts.wait(claim)))
        # Now, or cutting the power would give free tries.
        if verdict.wait_seconds:
            self._backlog.try_to_save()
        elif overheard or (failed and self._may_unlock(claim)):
            self._backlog.save_early()
        return verdict

    def _may_unlock(self, claim: Who | None) -> bool:
        return bool(claim) or self._settings.unlock_by_voice_alone

    def _any_talk_may_unlock(self, claim: Who | None) -> bool:
        return not claim and self._settings.unlock_by_voice_alone and not self._setup.checks_phrase

    def _may_teach(self, claim: Who | None, who: Who, decision: Decision) -> bool:
        if not (self._settings.learn and self._setup.parts.is_fused):
            return False
        # An impostor who keeps trying gets lucky only after failures, so such an accept teaches nothing.
        if any(map(self._lockouts.failures, {claim, who})):
            return False
        usual = self._door.stored_setup().threshold(REFERENCE_RATE, 1)  # a calibration can change it
        return self._decades(decision, max(decision.threshold, usual)) >= _CONFIDENT

    def _is_near(self, ruling: Ruling) -> bool:
        return ruling.on_phrase and self._decades(ruling.decision, ruling.decision.threshold) >= -_NEAR_MISS

    def _decades(self, decision: Decision, threshold: float) -> float:
        assert decision.score is not None
        return self._setup.decades(decision.score - threshold)

    def _who(self, name: str | None) -> Who | None:
        return None if name is None else self._door.who(name)

    def _logged(self, claim: Who | None, owner: Who | None, verdict: Verdict) -> Verdict:
        self._backlog.log(owner, {"event": "decision", "claimed": bool(claim), **asdict(verdict)})
        return verdict

    def _note(self, who: Who | None, event: str) -> None:
        """An operator's action, which must not fail silently."""
        self._backlog.log(who, {"event": event, "name": who.name if who else None})
        self._backlog.save()
