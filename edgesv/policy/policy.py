"""Applies the core's policy to a store: it remembers recent attempts, and keeps what the verdicts ask for."""

import math
import time
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from ..audio.listening import NO_ATTEMPT, NOT_SPEECH, Audio, Speech, listen
from ..errors import Error, UnknownPersonError, warn
from ..native.binding import REASONS, ffi, lib
from ..native.rules import bar
from ..options import Options, within
from ..people.attempt import UndecidedError, attempt, told
from ..people.decision import Decision
from ..people.ledger import Who
from ..people.prompts import check_claim, secure_random
from ..people.roster import Roster
from ..storage.store import AUDIT_LINES, Json
from ..verifier import Verifier, handle_of
from .backlog import Backlog
from .prompts import Prompts
from .tallies import Tallies

if TYPE_CHECKING:
    from ..audio.utterances import Utterance
    from ..people.audit import Moment
    from .listening import Listening

_DEFAULTS = lib.esv_policy_defaults()
LONGEST_PROMPT_SECONDS = 60
_GUESS_RATE = 0.05  # of strangers whose speech would get a guess
_NEAR_MISSES = lib.ESV_POLICY_NEAR_MISSES
# The pause that ends an utterance, by whether its words have all been said.
_PAUSE_SECONDS = {lib.ESV_WHOLE: 0, lib.ESV_UNSURE: 1.7, lib.ESV_UNFINISHED: 5}


@dataclass(frozen=True)
class PolicySettings(Options):
    unlock_by_voice_alone: bool = bool(_DEFAULTS.unlock_by_voice_alone)
    learn: bool = bool(_DEFAULTS.learn)
    failures_before_delay: int = within(1, 1_000_000, _DEFAULTS.failures_before_delay)
    first_delay_seconds: float = within(1, 3600, _DEFAULTS.first_delay_seconds)
    longest_delay_seconds: float = within(1, 86400, _DEFAULTS.longest_delay_seconds)
    prompt_seconds: float = within(5, LONGEST_PROMPT_SECONDS, _DEFAULTS.prompt_seconds)
    audit_days: float | None = within(0, 36500, None)
    best_guess: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.first_delay_seconds > self.longest_delay_seconds:
            raise Error("first_delay_seconds must not be more than longest_delay_seconds")


@dataclass(frozen=True)
class Verdict(Decision):
    unlock: bool = False  # whether a lock may open
    wait_seconds: float = 0  # until the next try counts
    learnt: bool = False
    best_guess: str | None = None  # for a greeting only, when identifying accepts nobody

    def to_dict(self) -> dict[str, Any]:
        """Its fields, fit for JSON. `best_guess` is there only if there is one."""
        return {key: value for key, value in super().to_dict().items() if value or key != "best_guess"}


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
        self._verifier, self._handle, self._clock = door, handle_of(door), clock
        with self._handle.glance() as roster:
            self._setup = roster.calibrated_setup()
        _ = self._setup.frontend  # a user's speaker network takes a while to load, and may fail to
        own = settings or PolicySettings()
        self._rules = {field: getattr(own, field) for field in dir(_DEFAULTS)}
        self._rules["learn"] &= self._setup.parts.learns
        self._guesses = own.best_guess
        self._backlog = Backlog(self._handle, clock, on_error, own.audit_days)
        self._tallies = Tallies(self._backlog, clock)
        self._near_misses: dict[Who, list[_NearMiss]] = {}
        self._accepted: list[Speech] = []  # the last that were good enough to learn, from anyone
        self._prompts = Prompts(self._setup)
        self._must_save = False
        self.tick()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def verify(self, name: str, audio: Audio, *, learn: bool = True) -> Verdict:
        """`name` is what a badge or keypad claims. Pass `learn=False` for audio with a gap."""
        speech = self._handle.hear(audio)
        with self._attempt() as roster:
            return self._decide(roster, self._claimed(roster, name), speech, learn)

    def identify(self, audio: Audio, *, learn: bool = True) -> Verdict:
        check_claim(self._setup.mode, None)
        speech = self._handle.hear(audio)
        with self._attempt() as roster:
            return self._decide(roster, None, speech, learn)

    def new_prompt(self, name: str) -> str:
        """Random digits for their next attempt. If the last went unanswered, that is a failure."""
        if not self._setup.is_prompted:
            raise Error(
                f"prompts are for a store in prompted mode, and this one is in {self._setup.mode} mode"
            )
        with self._attempt() as roster:
            turn = self._turn(roster, who := self._claimed(roster, name))
            self._pass_over(
                roster, who, turn, lib.esv_policy_ask(turn, self._prompts.of(who), secure_random())
            )
            return self._prompts.digits(who)

    def listen(self, name: str | None = None, *, rate: float) -> "Listening[Verdict]":
        """Takes blocks of audio, and decides when an utterance ends. Without a name, it identifies."""
        from .listening import Listening

        check_claim(self._setup.mode, name)
        if name is not None:
            with self._attempt() as roster:
                self._claimed(roster, name)
        decide = partial(self.overhear, name, ignored=NO_ATTEMPT if name is None else NOT_SPEECH)
        return Listening(self._setup, rate, decide, None if name is None else partial(self.pause_after, name))

    def overhear(
        self, name: str | None, utterance: "Utterance", ignored: Container[str | None]
    ) -> Verdict | None:
        """For whoever cuts a stream into utterances. One unfit for an `ignored` reason is no attempt."""
        check_claim(self._setup.mode, name)
        if (speech := self._handle.hear(utterance.audio)).retry_reason in ignored:
            return None
        with self._attempt() as roster:
            claim = None if name is None else self._claimed(roster, name)
            return self._decide(roster, claim, speech, learn=not utterance.gap)

    def pause_after(self, name: str, utterance: "Utterance") -> float | None:
        """For the same: how long a pause should end it, going by its words alone. None is the usual."""
        if not self._setup.checks_phrase:
            return None
        with suppress(Error):  # the attempt will tell of it
            speech = listen(self._setup.model.network_frontend, utterance.audio)
            if speech.retry_reason in NOT_SPEECH:
                return None
            if speech.retry_reason:
                return _PAUSE_SECONDS[lib.ESV_UNFINISHED if self._setup.is_prompted else lib.ESV_UNSURE]
            with self._backlog.turn(), self._handle.glance() as roster:
                who = roster.who(name)
                prompt = self._prompts.digits(who) if self._setup.is_prompted else None
                return _PAUSE_SECONDS[roster.ending(who.name, speech._replace(prompt=prompt))]
        return None

    def barred(self, name: str) -> str | None:
        """The reason why they cannot come in today, whatever they say: "expired" or "wrong_clock"."""
        with self._backlog.turn(), self._handle.glance() as roster:
            return roster.bar(roster.who(name))

    def wait_seconds(self, name: str | None = None) -> float:
        """What is left of a name's delay, or with None of the hands-free one."""
        with self._backlog.turn(), self._handle.glance() as roster:
            return float(lib.esv_policy_wait(self._turn(roster, None if name is None else roster.who(name))))

    def log_refused_claim(self, reason: str, name: str | None = None) -> None:
        """For a claim that got no attempt. An unknown name is left out: it may be a mistyped PIN."""
        with self._backlog.turn():
            who = None
            if name is not None:
                with suppress(Error), self._handle.glance() as roster:
                    who = roster.who(name)
            self._backlog.log(who, "claim_refused", name=who.name if who else None, reason=reason)
            if reason == "expired":  # so that turning the clock back cannot undo it
                self._backlog.save_within(0)

    def unblock(self, name: str | None = None, *, by: str | None = None) -> None:
        """Forgets a name's failures, or everyone's and the door's."""
        with self._backlog.turn():
            self._backlog.save()
            self._verifier.unblock(name, by=by)

    def unlearn(self, name: str | None = None, *, by: str | None = None) -> list[str]:
        """Puts a person, or everyone, back as they enrolled. Returns those whose stored voice changed."""
        with self._backlog.turn():
            self._backlog.save()
            return self._verifier.unlearn(name, by=by)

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
        return self._verifier.audit_log(limit, name=name, since=since, until=until)

    def tick(self) -> None:
        """Writes what is due by `clock`. With the real one there is no need to call it."""
        with self._backlog.turn():
            self._forget_old_near_misses()
            self._backlog.tick()

    def close(self) -> bool:
        """Writes all that waits, and returns whether it could. The Verifier stays open."""
        with suppress(Error), self._backlog.turn():  # or a new policy for each prompt would ask for ever
            for who in self._prompts.owing():
                with self._handle.glance() as roster:
                    turn = self._turn(roster, who)
                    self._pass_over(roster, who, turn, lib.esv_policy_withdraw(turn, self._prompts.of(who)))
        return self._backlog.close()

    @contextmanager
    def _attempt(self) -> Iterator[Roster]:
        """One read of the store. Only a failure that must outlast a power cut is written first."""
        with self._backlog.turn():
            self._forget_old_near_misses()
            self._backlog.tick_soon()
            self._must_save = False
            try:
                with self._handle.glance() as roster:
                    yield roster
            finally:
                if self._must_save:
                    self._backlog.tick(force=True)

    def _claimed(self, roster: Roster, name: str) -> Who:
        try:
            return roster.who(name)
        except UnknownPersonError:
            self.log_refused_claim("unknown_name")
            raise

    def _forget_old_near_misses(self) -> None:
        now = self._clock()
        self._near_misses = {
            who: fresh
            for who, tries in self._near_misses.items()
            if (fresh := [one for one in tries if now - one.time <= lib.ESV_POLICY_JOIN_SECONDS])
        }

    def _turn(self, roster: Roster, claim: Who | None) -> Any:
        tally, phrase = self._tallies.read(roster.ledger, claim), self._setup.checks_phrase
        return ffi.new(
            "esv_turn *", (self._rules, bool(claim), phrase, self._clock(), tally, self._setup.is_prompted)
        )

    def _decide(self, roster: Roster, claim: Who | None, speech: Speech, learn: bool) -> Verdict:
        turn, ledger = self._turn(roster, claim), roster.ledger
        turn.settings.learn &= bool(learn)
        if claim and turn.prompted:
            speech = self._prompts.answered(turn, claim, speech)
        rate = self._handle.false_accept_rate * lib.esv_policy_share(turn)
        decide = partial(attempt, roster, claim, rate=rate, lessons=partial(self._backlog.lessons, ledger))
        try:
            who, decision = decide(speech)
        except UndecidedError as error:  # damage to one person must not give free tries against the others
            verdict = lib.esv_policy_step(turn, [error.decision], [turn.tally], ffi.NULL)
            self._keep(roster, turn, verdict, claim, None, speech)
            raise
        if claim and turn.prompted and not math.isnan(decision.score):
            self._prompts.of(claim).owed = False
            if decision.outcome == lib.ESV_ACCEPTED and self._prompts.is_recording(claim, speech):
                decision = bar(decision, "playback")
        matched = self._tallies.read(ledger, who) if who and not claim else turn.tally
        verdict = lib.esv_policy_step(turn, [decision], [matched], ffi.NULL)
        if claim and verdict.near_miss and self._setup.parts.joins_tries:
            epoch = ledger.epoch(claim.name)
            earlier = [one for one in self._near_misses.get(claim, []) if one.epoch == epoch]
            self._near_misses[claim] = [*earlier, _NearMiss(turn.now, epoch, speech)][-_NEAR_MISSES:]
            for at, _, other in earlier:
                joins = verdict.near_miss and lib.esv_policy_joins(turn, [decision], at)
                if joins and not self._setup.overlap(speech, other):
                    _, joined = decide(speech._replace(segments=other.segments + speech.segments))
                    verdict = lib.esv_policy_step(turn, [decision], [matched], [joined])
        return self._keep(roster, turn, verdict, claim, who, speech)

    def _keep(
        self, roster: Roster, turn: Any, verdict: Any, claim: Who | None, who: Who | None, speech: Speech
    ) -> Verdict:
        """Does what an `esv_policy_verdict` asks for."""
        learnt, owner = False, claim
        if who and verdict.decision.outcome == lib.ESV_ACCEPTED:
            owner = who
            learnt = bool(verdict.learnt and self._is_trusted(turn, speech))
            learnt = learnt and self._backlog.learn(who, roster.ledger.epoch(who.name), speech)
            self._backlog.see(who)
            self._near_misses.pop(who, None)
        self._tallies.write(roster.ledger, claim, turn.tally, verdict.tally)
        more = {"unlock": bool(verdict.unlock), "wait_seconds": verdict.wait_seconds, "learnt": learnt}
        answer = told(Verdict, verdict.decision, claim, who, speech, **more)
        if verdict.log:
            self._backlog.log(owner, "decision", claimed=bool(claim), **answer.to_dict())
        if verdict.unlock:
            self._backlog.save_within(0)
        self._save_if_asked(verdict)
        if self._guesses and who and not claim and self._may_guess(roster, who, verdict.decision):
            return replace(answer, best_guess=who.name)  # not in the log, where no removal would erase it
        return answer

    def _may_guess(self, roster: Roster, who: Who, decision: Any) -> bool:
        """Never for other words, during a delay, or of someone who could not come in."""
        is_likely = decision.score >= roster.threshold(_GUESS_RATE / roster.count())
        is_barred = roster.bar(who) or lib.esv_policy_wait(self._turn(roster, who))
        return (
            is_likely
            and REASONS[decision.reason] in ("different_voice", "near_miss", "too_noisy")
            and not is_barred
        )

    def _pass_over(self, roster: Roster, who: Who, turn: Any, verdict: Any) -> None:
        """Keeps the failure of a prompt that went unanswered, if one did."""
        self._tallies.write(roster.ledger, who, turn.tally, verdict.tally)
        if verdict.log:
            self._backlog.log(who, "prompt_unanswered", name=who.name, wait_seconds=verdict.wait_seconds)
        self._save_if_asked(verdict)

    def _save_if_asked(self, verdict: Any) -> None:
        self._must_save = verdict.save == lib.ESV_SAVE_NOW or (
            verdict.save == lib.ESV_SAVE_SOON and self._backlog.spend_ration()
        )

    def _is_trusted(self, turn: Any, lesson: Speech) -> bool:
        """An earlier lesson that shares a playback with this one goes too."""
        found = [(other, self._setup.overlap(lesson, other)) for other in self._accepted]
        others = [other for other, overlap in found if overlap != "duplicate_take"]
        self._accepted = [*others, lesson][-lib.ESV_POLICY_ACCEPTS :]
        for other in (spoilt := [other for other, overlap in found if overlap == "playback"]):
            self._backlog.drop_lesson(other)
        return bool(lib.esv_policy_trusts(turn, len(others), len(spoilt)))
