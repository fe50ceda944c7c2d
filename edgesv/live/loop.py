"""The running door: from blocks of audio and claims to verdicts, the relay and events."""

import logging
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from copy import replace
from typing import Self

from ..audio.listening import NO_ATTEMPT, NOT_SPEECH
from ..audio.sources import Block, Source
from ..audio.utterances import Utterance, Utterances
from ..devices.badges import Badge, Unreadable
from ..devices.gpio import Button, Relay
from ..devices.microphone import Microphone
from ..errors import Error, StoreError
from ..events import Event, stamped
from ..policy.policy import LONGEST_PROMPT_SECONDS, Policy, Verdict
from ..verifier import Verifier, handle_of
from .claims import Claim, Claims, Request
from .config import Config
from .control import Control
from .cues import Cues
from .enrolling import Enrolling
from .fittings import Fittings
from .health import Health
from .manager import Manager
from .owner import OwnersJobs
from .service import STOP_SIGNALS, notify, stopping_on_signals
from .summary import Summary

_WATCHDOG_SECONDS = 1
_STALL_SECONDS = 2
_BRIDGED_SECONDS = 0.6  # of the door's own sound, after which a phrase may go on


class _Clock:
    """Monotonic time, which audio moves ahead when it comes faster than it was spoken."""

    def __init__(self) -> None:
        self._heard, self._lead = time.monotonic(), 0.0

    def __call__(self) -> float:
        return time.monotonic() + self._lead

    def hear(self, seconds: float) -> None:
        self._heard += seconds
        self._lead = max(self._lead, self._heard - time.monotonic())


class Loop:
    """`on_event` gets each event, one at a time. `claim` and `stop` may be called from any thread."""

    def __init__(self, config: Config, on_event: Callable[[Event], object]) -> None:
        if not isinstance(config, Config):
            raise Error("a loop takes a Config, such as `load_config` gives")
        self._config, self._on_event = config, on_event
        self._clock = _Clock()
        self._lock = threading.RLock()
        self._stopping = False
        self.all_saved = True  # false if `close` had to leave lines, lock-outs or learning unwritten
        self._control: Control | None = None
        self._cues: Cues | None = None
        self._unread_seconds: Callable[[], float] = lambda: 0
        self._pressed_at = -math.inf
        self._fed_at = self._heard_at = -math.inf
        self._followers: list[Callable[[Event], None]] = []
        with ExitStack() as parts:
            # First, so that the lock is at its safe level even if the store cannot be opened.
            self._relay = config.relay and parts.enter_context(closing(Relay(config.relay)))
            self._button = config.button and parts.enter_context(closing(Button(config.button)))
            verifier = parts.enter_context(Verifier(config.store, false_accept_rate=config.false_accept_rate))
            self._handle = handle_of(verifier)
            self._setup = setup = self._handle.setup
            if setup.is_prompted and config.policy.unlock_by_voice_alone:
                raise Error("unlock_by_voice_alone has no effect in prompted mode, which needs a claim")
            self._health = Health(config, setup.mode)
            self._followers.append(self._health.follow)
            self._hands_free = config.door.hands_free and not setup.is_prompted
            self.frontend = setup.frontend
            self._utterances = Utterances(
                self.frontend, config.microphone.pause_seconds, setup.longest_seconds
            )
            self._fittings = parts.enter_context(
                closing(Fittings(config, setup.is_prompted, self._take_badge, self._emit))
            )
            feedback = self._fittings.feedback
            asking = feedback.request_seconds if feedback else 0
            rules = replace(
                config.policy,
                prompt_seconds=min(LONGEST_PROMPT_SECONDS, config.policy.prompt_seconds + asking),
            )
            self._policy = Policy(verifier, rules, clock=self._clock, on_error=self._report)
            parts.callback(self._save)
            self._claims = Claims(self._handle, self._policy, config.door, self._clock, self._emit, asking)
            self._enrolling = Enrolling(verifier, config.microphone.pause_seconds, self._clock, self._emit)
            self._cues = Cues(feedback, setup.is_prompted) if feedback else None
            self._take_claims(parts)
            if config.mqtt:
                from ..mqtt.client import Mqtt

                summary = (
                    Summary(self._handle, self._policy, self._health) if config.mqtt.home_assistant else None
                )
                mqtt = parts.enter_context(closing(Mqtt(config.mqtt, self.claim, self._from_broker, summary)))
                self._followers += [summary.follow] if summary else []
                self._followers += [mqtt.publish] if config.publishes_events else []
                mqtt.start()
            self._sync = None
            if config.sync and config.mqtt:
                from ..sync.service import Sync

                self._sync = parts.enter_context(
                    closing(Sync(config.sync, config.mqtt, config.store, self._emit))
                )
                self._sync.start()
            self._serve_the_owner(parts)
            self._fittings.start()
            parts.callback(self._fittings.close)  # first, so that no badge comes to a loop that is closing
            self._parts = parts.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Releases the relay, and saves what waits."""
        self.stop()
        with stopping_on_signals(self.stop, [*STOP_SIGNALS, signal.SIGINT]), self._parts:
            if self._relay:
                self._relay.close()  # before anything that may wait

    def stop(self) -> None:
        """Makes `run` return. It is safe in a signal handler."""
        self._stopping = True

    def claim(self, name: str) -> Event:
        """Says who is about to speak. Returns the "claim" or "claim_refused" event, or raises."""
        return self._take(Request(name, time.monotonic()))

    def run(self, source: Source | None = None, unread_seconds: Callable[[], float] = lambda: 0) -> None:
        """Listens to the config's microphone, or to `source`, until `stop` or the end of the source.

        `unread_seconds` tells how much audio waits in the source, so that it counts for no later claim.
        """
        recorded, self._unread_seconds = source is not None, unread_seconds
        source = source or Microphone(self._config.microphone, self.frontend, persist=True).listen()
        with stopping_on_signals(self.stop), closing(source):
            notify("READY=1")
            self._emit(Event(event="ready", mode=self._handle.setup.mode))
            for item in source:
                if self._stopping:
                    return
                with self._lock:
                    if isinstance(item, Block):
                        self._hear(item, recorded)
                    elif item:
                        if item["event"] == "microphone_lost" or item.get("late"):
                            self._utterances.reset()
                        self._emit(item)
                    elif time.monotonic() - self._heard_at > _STALL_SECONDS:
                        self._end_utterance()  # now, or it would count for whoever claims next
                    self._keep_house()
        with self._lock:
            for utterance in self._utterances.finish():
                self._decide(utterance)

    def _take_claims(self, parts: ExitStack) -> None:
        config = self._config
        try:
            mode = 0o660 if config.socket else 0o600
            control = Control(config.socket_path, mode, self._take, self._refuse, self._report)
            self._control = parts.enter_context(closing(control))
            control.start()
        except Error as error:
            if config.socket or config.relay or not self._hands_free:
                raise
            self._report(error)

    def _serve_the_owner(self, parts: ExitStack) -> None:
        def report() -> Event:
            return self._health.report() | {"sync": self._sync.status() if self._sync else None}

        jobs = OwnersJobs(
            self._lock, self._claims, self._enrolling, self._utterances, self._audio_so_far, report
        )
        try:
            parts.enter_context(closing(Manager(self._config.manager_path, jobs.by_name(), self._report)))
        except Error as error:  # as in a read-only folder, where the door still works
            self._report(error)

    def _audio_so_far(self) -> float:
        return self._utterances.heard_seconds + self._unread_seconds()

    def _take(self, request: Request) -> Event:
        with self._lock:
            return self._claims.take(request, self._audio_so_far(), bool(self._enrolling.current))

    def _take_badge(self, shown: Badge | Unreadable) -> None:
        if isinstance(shown, Unreadable):
            self._refuse("unreadable", shown.why)
        else:
            with suppress(Error):  # its event has told of it
                self._take(Request(shown, shown.read_after))

    def _refuse(self, reason: str, message: str) -> Event:
        with self._lock:
            return self._claims.refuse(reason, message=message)

    def _from_broker(self, event: Event) -> Event:
        if event["event"] == "claim_refused":
            self._policy.log_refused_claim(event["reason"])
        return self._emit(event)

    def _save(self) -> None:
        self.all_saved = self._policy.close()

    def _hear(self, block: Block, recorded: bool) -> None:
        if recorded:
            self._clock.hear(len(block.samples) / block.rate)
        self._health.hear(block)
        if self._button and self._button.is_pressed():
            self._pressed_at = self._clock()
        feedback = self._fittings.feedback
        for part in feedback.gate.feed(block) if feedback else [block]:
            if isinstance(part, Block):
                self._cut(part)
            else:
                self._utterances.skip(bridge=part < _BRIDGED_SECONDS and bool(self._claims.current))
        self._heard_at = time.monotonic()
        if self._heard_at - self._fed_at >= _WATCHDOG_SECONDS:
            self._fed_at = self._heard_at
            # A restart may mend a store that is gone or replaced, or a socket that cannot be made again.
            with suppress(StoreError), self._handle.glance() as roster:
                roster.ledger.tally(None)
                if self._fittings.are_watched and (not self._control or self._control.is_reachable):
                    notify("WATCHDOG=1")

    def _cut(self, block: Block) -> None:
        if (claim := self._claims.current) and block.recorded_at <= claim.taken_at:  # the loop fell behind
            claim.audio_before = self._utterances.heard_seconds + len(block.samples) / block.rate
        is_awaited = claim or self._enrolling.current
        for utterance in self._utterances.feed(block, self._pause_after if is_awaited else None):
            self._decide(utterance)

    def _pause_after(self, utterance: Utterance) -> float | None:
        if session := self._enrolling.current:
            return session.interview.pause_seconds
        if (claim := self._claims.current) and (
            own := self._utterances.part_after(utterance, claim.audio_before)
        ):
            return self._policy.pause_after(claim.name, own)
        return None

    def _end_utterance(self) -> None:
        for utterance in self._utterances.finish():
            self._decide(utterance._replace(gap=True))

    def _keep_house(self) -> None:
        if self._relay:
            self._relay.check()
        began = self._clock() - self._utterances.open_seconds
        self._claims.expire(began)
        self._enrolling.expire(began)
        self._policy.tick()

    def _decide(self, utterance: Utterance) -> None:
        if session := self._enrolling.current:
            if take := self._utterances.part_after(utterance, session.audio_before):
                self._enrolling.hear(session, take)
            return
        began, rules = self._clock() - utterance.seconds, self._config.door
        self._claims.expire(began)
        claim, pressed = self._claims.current, began <= self._pressed_at + rules.claim_seconds
        if claim and (own := self._utterances.part_after(utterance, claim.audio_before)):
            utterance = own
        else:
            claim = None  # any that there is still waits for its own speech
        if not (claim or (self._hands_free and (pressed or not self._button))):
            return
        # Unasked, a short sound is more likely a cough or a door than a person to be answered.
        ignored = NOT_SPEECH if claim or pressed else NO_ATTEMPT
        verdict = None
        with self._ending_the_claim_on_errors(claim):
            if claim:
                self._claims.check_badge(claim)
            verdict = self._policy.overhear(claim.name if claim else None, utterance, ignored)
        if verdict is not None:
            self._act_on(verdict, claim, utterance)

    @contextmanager
    def _ending_the_claim_on_errors(self, claim: Claim | None) -> Iterator[None]:
        try:
            yield
        except Error as error:
            if claim:
                self._claims.current = None
            self._report(error)

    def _act_on(self, verdict: Verdict, claim: Claim | None, utterance: Utterance) -> None:
        if verdict.unlock and self._relay:
            self._relay.pulse()
        failure = self._pass_on(claim) if verdict.unlock and claim else None
        if claim and (verdict.reason not in NO_ATTEMPT or self._setup.is_prompted):
            self._claims.use_try(claim, verdict)
        event = Event(event="decision", **verdict.to_dict(), claimed=bool(claim))
        tries_left = claim.tries_left if claim and self._claims.current else 0
        self._emit(event | {"tries_left": tries_left, "position": round(utterance.position, 2)})
        if failure:
            self._report(failure)
        if claim:
            with self._ending_the_claim_on_errors(claim):
                self._claims.ask_again()

    def _pass_on(self, claim: Claim) -> Error | None:
        """To the panel, if there is one. Returns why it could not."""
        if panel := self._fittings.panel:
            if not claim.badge:
                return Error("nothing was passed to the panel, since the claim was by name and not by badge")
            try:
                panel.pass_on(claim.name, claim.badge)
            except Error as error:
                return error
        return None

    def _report(self, error: Error) -> None:
        self._emit(Event(event="error", message=str(error)))

    def _emit(self, event: Event) -> Event:
        event = stamped(event)
        with self._lock:
            for follow in self._followers:
                follow(event)
            if self._cues:
                awaited = self._enrolling.current or self._claims.current
                self._cues.follow(event, max(1, awaited.expires - self._clock()) if awaited else 0)
            try:
                self._on_event(dict(event))
            except Exception:  # a fault in a kiosk's screen must not stop the door
                logging.getLogger("edgesv").exception("on_event failed")
        return event
