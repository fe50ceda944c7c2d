"""Who is about to speak: one claim at a time, and only while it is fresh."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from ..devices.badges import Badge
from ..errors import Error, UnknownPersonError
from ..events import Event, stamped
from ..options import Options, within
from ..people.handle import Handle
from ..people.names import normal_name, unknown_person
from ..policy.policy import Policy, Verdict

OLDEST_SECONDS = 3  # of a claim that has yet to be taken
UNKNOWN_BADGE = "nobody has that badge"


@dataclass(frozen=True)
class DoorSettings(Options):
    hands_free: bool = True
    claim_seconds: float = within(1, 60, 10)
    tries: int = within(1, 5, 3)


class Request(NamedTuple):
    who: str | Badge
    made_after: float  # by time.monotonic: the earliest that it can have been made
    # Tells the sender, and returns whether they can still be told.
    confirm: Callable[[Event], bool] = lambda _: True


@dataclass
class Claim:
    name: str
    taken_at: float  # by time.monotonic
    expires: float  # by the loop's clock
    tries_left: int
    audio_before: float  # the seconds of audio that came before it, whether or not they had been heard
    badge: Badge | None


class Claims:
    """For one thread at a time."""

    def __init__(
        self,
        handle: Handle,
        policy: Policy,
        rules: DoorSettings,
        clock: Callable[[], float],
        emit: Callable[[Event], Event],
        request_seconds: float = 0,
    ) -> None:
        """`request_seconds` is how long the door may take to ask for each try."""
        self._seconds = rules.claim_seconds + request_seconds
        self._handle, self._policy, self._rules, self._clock, self._emit = handle, policy, rules, clock, emit
        self.current: Claim | None = None
        self.wants_badge: Callable[[Event], None] | None = None  # whoever is giving someone a badge

    def take(self, request: Request, audio_before: float, is_enrolling: bool = False) -> Event:
        """Returns the "claim" or "claim_refused" event, or raises."""
        badge, name = (request.who, "") if isinstance(request.who, Badge) else (None, request.who)
        if not badge and isinstance(name, str) and not name.strip():  # line noise, which nobody meant
            raise unknown_person(name)
        rules = self._rules
        age = time.monotonic() - request.made_after
        if age > min(OLDEST_SECONDS, rules.claim_seconds):
            if self.current and self.current.taken_at < request.made_after:
                self.current = None
            return self.refuse("stale", name, message="the claim waited too long for the loop; make it again")
        self.current = None  # whoever claimed before has left the reader
        try:
            with self._handle.glance() as roster:
                name = (roster.holder(badge.id) if badge else roster.who(name)).name
            if is_enrolling:
                return self.refuse("enrolling", name, message="someone is being enrolled at this door")
            barred, wait = self._policy.barred(name), self._policy.wait_seconds(name)
            asked = {} if barred or wait else self._new_prompt(name)
            wait = self._policy.wait_seconds(name) if asked else wait  # the last may have gone unanswered
        except Error as error:
            if not isinstance(error, UnknownPersonError):
                self.refuse("error", message=str(error))
            elif badge:
                self._refuse_badge(badge)
            else:
                self.refuse("unknown_name")
            raise
        if barred:
            return self.refuse(barred, name, name=name)
        if wait:
            return self.refuse("locked_out", name, name=name, wait_seconds=wait)
        event = stamped(Event(event="claim", name=name, seconds=rules.claim_seconds, **asked))
        now = time.monotonic()
        expires = self._clock() - (now - request.made_after) + self._seconds
        if not request.confirm(event):
            return self.refuse("stale", name, message="its sender no longer waited for the answer")
        self.current = Claim(name, now, expires, rules.tries, audio_before, badge)
        self._emit(event)
        self._tell_prompt(name, asked)
        return event

    def refuse(self, reason: str, claimed: str | None = None, **details: object) -> Event:
        """The log names whoever was `claimed` only if they are enrolled: it may be a mistyped PIN."""
        self._policy.log_refused_claim(reason, claimed)
        return self._emit(Event(event="claim_refused", reason=reason, **details))

    def check_badge(self, claim: Claim) -> None:
        """Raises if it has been taken from them since they showed it."""
        if claim.badge:
            with self._handle.glance() as roster:
                if claim.name not in roster.holders(normal_name(claim.badge.id) or ""):
                    raise Error(f"that badge is no longer {claim.name!r}'s")

    def expire(self, began: float) -> None:
        """A claim holds for an utterance that began in time."""
        if (claim := self.current) and began > claim.expires:
            self.current = None
            self._emit(Event(event="claim_expired", name=claim.name))

    def use_try(self, claim: Claim, verdict: Verdict) -> None:
        claim.tries_left -= 1
        claim.expires = self._clock() + self._seconds
        is_barred = verdict.reason in ("expired", "wrong_clock")
        if verdict.accepted or verdict.wait_seconds or is_barred or not claim.tries_left:
            self.current = None

    def ask_again(self) -> None:
        """Each try has a prompt of its own."""
        if (claim := self.current) and (asked := self._new_prompt(claim.name)):
            if wait := self._policy.wait_seconds(claim.name):
                self.current = None
                self.refuse("locked_out", claim.name, name=claim.name, wait_seconds=wait)
            else:
                self._tell_prompt(claim.name, asked)

    def _refuse_badge(self, badge: Badge) -> None:
        """Its number may be a mistyped PIN, so it is told only while someone is being given a badge."""
        tell, self.wants_badge = self.wants_badge, None
        self.refuse("unknown_badge", **{"badge": badge.id} if tell else {})
        if tell:
            tell(Event(event="badge", badge=badge.id))

    def _new_prompt(self, name: str) -> Event:
        return Event(prompt=self._policy.new_prompt(name)) if self._handle.setup.is_prompted else {}

    def _tell_prompt(self, name: str, asked: Event) -> None:
        if asked:
            self._emit(Event(event="prompt", name=name, **asked))
