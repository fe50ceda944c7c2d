"""The rules of a door, on top of a Verifier: second tries, lock-outs, learning and the audit log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import replace
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

from .backlog import Backlog
from .decision import Decision
from .errors import Error, UnknownPersonError, warn
from .ledger import Ruling, UndecidedError, Who
from .listening import Audio, Speech
from .lockout import Delays, Lockouts
from .options import Options, within
from .store import AUDIT_LINES, Json
from .threshold import REFERENCE_RATE
from .verifier import Verifier, handle_of

if TYPE_CHECKING:
    from .audit import Moment

# In decades of the false accept rate, from the threshold.
_NEAR_MISS = 1
_CONFIDENT = 0.25

_POOLING_SECONDS = 30
_REMEMBERED = 3  # attempts


@dataclass(frozen=True)
class PolicySettings(Options):
    unlock_by_voice_alone: bool = False
    learn: bool = True
    failures_before_delay: int = within(1, 1_000_000, 5)
    first_delay_seconds: float = within(1, 3600, 30)
    longest_delay_seconds: float = within(1, 86400, 3600)
    audit_days: float | None = within(0, 36500, None)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.first_delay_seconds > self.longest_delay_seconds:
            raise Error("first_delay_seconds must not be more than longest_delay_seconds")


@dataclass(frozen=True)
class Verdict(Decision):
    unlock: bool = False  # whether a lock may open
    wait_seconds: float = 0  # until the next try counts
    learnt: bool = False


class _NearMiss(NamedTuple):
    time: float
    epoch: bytes  # of the voice that it came near
    speech: Speech


class Policy:
    """Keep one open for as long as the door runs, and close it. Threads may share it.

    A store that cannot be written does not stop decisions: lock-outs hold in memory, and all is written
    once it can be. `on_error` is told, perhaps from another thread.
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
        self._door, self._handle, self._clock = door, handle_of(door), clock
        with self._handle.glance():
            self._setup = door.stored_setup()
        self._settings = own = settings or PolicySettings()
        self._backlog = Backlog(door, clock, on_error, own.audit_days)
        delays = Delays(own.failures_before_delay, own.first_delay_seconds, own.longest_delay_seconds)
        self._lockouts = Lockouts(self._backlog, clock, delays)
        self._near_misses: dict[Who, list[_NearMiss]] = {}
        self._accepted: list[Speech] = []  # the last that were good enough to learn, from anyone
        self._must_save = False
        self.tick()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def verify(self, name: str, audio: Audio, *, learn: bool = True) -> Verdict:
        """`name` is what a badge or keypad claims. Pass `learn=False` for audio with a gap."""
        speech = self._door.hear(audio)
        with self._attempt():
            try:
                claim = self._door.who(name)
            except UnknownPersonError:
                self.log_refused_claim("unknown_name")
                raise
            return self._decide(claim, speech, learn)

    def identify(self, audio: Audio, *, learn: bool = True) -> Verdict:
        speech = self._door.hear(audio)
        with self._attempt():
            return self._decide(None, speech, learn)

    def wait_seconds(self, name: str | None = None) -> float:
        """What is left of a name's delay, or with None of the hands-free one."""
        with self._backlog.turn(), self._handle.glance():
            return self._lockouts.wait(None if name is None else self._door.who(name))

    def log_refused_claim(self, reason: str, name: str | None = None) -> None:
        """For a claim that got no attempt. An unknown name is left out: it may be a mistyped PIN."""
        with self._backlog.turn():
            who = None
            if name is not None:
                with suppress(Error), self._handle.glance():
                    who = self._door.who(name)
            self._backlog.log(who, "claim_refused", name=who.name if who else None, reason=reason)

    def unblock(self, name: str | None = None, *, by: str | None = None) -> None:
        """Forgets a name's failures, or everyone's and the door's."""
        with self._backlog.turn():
            self._backlog.save()
            self._door.unblock(name, by=by)

    def unlearn(self, name: str | None = None, *, by: str | None = None) -> list[str]:
        """Puts a person, or everyone, back as they enrolled. Returns those whose stored voice changed."""
        with self._backlog.turn():
            self._backlog.save()
            return self._door.unlearn(name, by=by)

    def audit_log(
        self,
        limit: int = AUDIT_LINES,
        *,
        name: str | None = None,
        since: "Moment | None" = None,
        until: "Moment | None" = None,
    ) -> list[Json]:
        """As the Verifier's, with the lines that waited to be written."""
        with self._backlog.turn():
            self._backlog.tick(force=True)
        return self._door.audit_log(limit, name=name, since=since, until=until)

    def tick(self) -> None:
        """Writes what is due by `clock`. With the real one there is no need to call it."""
        with self._backlog.turn():
            self._forget_old_near_misses()
            self._backlog.tick()

    def close(self) -> bool:
        """Writes all that waits, and returns whether it could. The Verifier stays open."""
        return self._backlog.close()

    @contextmanager
    def _attempt(self) -> Iterator[None]:
        """One read of the store. Only a failure that must outlast a power cut is written first."""
        with self._backlog.turn():
            self._forget_old_near_misses()
            self._backlog.tick_soon()
            self._must_save = False
            try:
                with self._handle.glance():
                    yield
            finally:
                if self._must_save:
                    self._backlog.tick(force=True)

    def _forget_old_near_misses(self) -> None:
        now = self._clock()
        self._near_misses = {
            who: fresh
            for who, tries in self._near_misses.items()
            if (fresh := [one for one in tries if now - one.time <= _POOLING_SECONDS])
        }

    def _decide(self, claim: Who | None, speech: Speech, learn: bool) -> Verdict:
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
            refusal = replace(decision, outcome="reject", name=name, score=None, reason="locked_out")
            return self._logged(claim, claim, Verdict(**asdict(refusal), wait_seconds=wait))
        if decision.accepted:
            return self._admit(claim, who, decision, speech if learn and ruling.teaches else None)
        if claim and self._is_near(ruling) and (pooled := self._pool(claim, speech)):
            return self._admit(claim, claim, pooled, None)
        return self._refuse(claim, ruling)

    def _pool(self, claim: Who, speech: Speech) -> Decision | None:
        """Two tries count together if each came close alone, so nobody rides on another speaker's."""
        epoch = self._door.epoch(claim)
        earlier = [one for one in self._near_misses.get(claim, [])[-2:] if one.epoch == epoch]
        self._near_misses[claim] = [*earlier, _NearMiss(self._clock(), epoch, speech)]
        for *_, other in earlier if self._setup.parts.is_fused else []:
            if not self._setup.overlap(speech, other):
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
            and self._is_no_playback(lesson)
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
        counts = overheard or (failed and self._may_unlock(claim))
        self._must_save = bool(verdict.wait_seconds or (counts and self._backlog.spend_ration()))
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

    def _is_no_playback(self, lesson: Speech) -> bool:
        """A prompt that the door has begun to play shows only when it comes again. Then the earlier lesson
        goes too. A phrase's own check leaves no room for one, but free speech needs an earlier attempt."""
        others = [other for other in self._accepted if not self._setup.is_copy(lesson, other)]
        self._accepted = [*others, lesson][-_REMEMBERED:]
        spoilt = [other for other in others if self._setup.shares_playback(lesson, other)]
        for other in spoilt:
            self._backlog.drop_lesson(other)
        return not spoilt and (self._setup.checks_phrase or bool(others))

    def _is_near(self, ruling: Ruling) -> bool:
        return ruling.on_phrase and self._decades(ruling.decision, ruling.decision.threshold) >= -_NEAR_MISS

    def _decades(self, decision: Decision, threshold: float) -> float:
        assert decision.score is not None
        return self._setup.decades(decision.score - threshold)

    def _logged(self, claim: Who | None, owner: Who | None, verdict: Verdict) -> Verdict:
        self._backlog.log(owner, "decision", claimed=bool(claim), **asdict(verdict))
        if verdict.unlock:
            self._backlog.save_within(0)
        return verdict
