"""Sync as a thread beside the loop, or at a desk. Whatever becomes of it, the door goes on deciding."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from ..errors import DamageError, Error, HeldError
from ..events import Event
from ..files import FilePath, store_path
from ..mqtt.broker import MqttSettings
from ..native.settings import REFERENCE_RATE
from ..people.handle import Handle
from ..people.roster import AWAITS_SYNC
from ..storage.store import Json
from . import messages, reports
from .exchange import Exchange
from .keys import Key, read_key
from .link import Denied, Link, Login, Lost, Message
from .messages import Topics
from .peers import Peers
from .replica import Replica, model_of
from .settings import SyncSettings

_POLL_SECONDS = 0.1
_YIELD_SECONDS = 0.01  # between steps, in which an attempt that waits gets the store
_RETRY_SECONDS = 1, 30  # after a fault of the store: at first, and at most
_USUAL_HOLD_SECONDS = 10  # as by a backup, which is nothing to report
_ANSWER_SECONDS = 10


def _open_store(path: Path) -> Handle:
    (handle := Handle(path, None, None, None, REFERENCE_RATE)).require()
    return handle


def _topics(settings: SyncSettings, key: Key, model: str) -> Topics:
    return Topics.of(settings.group, key.label(model))


class Sync:
    """`on_event` is called from its thread, outside any transaction. A `visiting` store is not missed by the
    others when it leaves."""

    def __init__(
        self,
        settings: SyncSettings,
        mqtt: MqttSettings,
        store: FilePath,
        on_event: Callable[[Event], object],
        visiting: bool = False,
    ) -> None:
        self._settings, self._id, self._on_event, self._visiting = settings, mqtt.id, on_event, visiting
        self._path, self._key, self._link = store_path(store), read_key(settings.key_file), Link(mqtt)
        self._handle: Handle | None = None
        self._exchange: Exchange | None = None
        self._teller, self._stopping = reports.Teller(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="sync", daemon=True)
        self._is_logged_in, self._failure, self._held_since = False, "", float("inf")
        self._retry_at, self._retry_seconds = 0.0, _RETRY_SECONDS[0]
        self._status = reports.status(None, [], 0)
        self.progress: object = None  # it changes for as long as work gets done
        self.obstacle: str | None = None  # what waiting will not cure

    def start(self) -> None:
        self._link.start()
        self._thread.start()

    def close(self) -> None:
        self._stopping.set()
        self._link.wake.set()
        if self._thread.is_alive():
            self._thread.join(_ANSWER_SECONDS)
        self._link.close()

    def status(self) -> Json:
        """As of the last step. It takes no lock."""
        return self._status

    def _run(self) -> None:
        try:
            while not self._stopping.is_set():
                self._turn()
                if not (self._exchange and self._exchange.has_work and self._held_since == float("inf")):
                    self._link.wake.wait(_POLL_SECONDS)
                self._stopping.wait(_YIELD_SECONDS)
        finally:
            self._close_store()

    def _turn(self) -> None:
        now, events = time.monotonic(), list[Event]()
        try:
            self._listen(events, now)
            if now >= self._retry_at:
                self._step(now)
        except HeldError as error:
            self._held_since = min(self._held_since, now)
            self._failure = str(error) if now - self._held_since > _USUAL_HOLD_SECONDS else self._failure
        except Exception as error:  # a thread that died would leave leavers in, and nobody would be told
            self._failure = _nameless(error)
            self._retry_at = now + self._retry_seconds
            self._retry_seconds = min(2 * self._retry_seconds, _RETRY_SECONDS[1])
            self._close_store()
        exchange = self._exchange
        troubles = [self._failure] * bool(self._failure) + (reports.faults(exchange, now) if exchange else [])
        events += self._teller.news(exchange, troubles, now)
        self._status = reports.status(exchange, troubles, now)
        if exchange:
            self.progress = exchange.rounds, exchange.replica.digest, exchange.replica.cards_to_make
        is_stuck = self._failure or (exchange and (exchange.is_stranger or exchange.is_ignored))
        self.obstacle = troubles[0] if is_stuck and troubles else None
        for event in events:
            if not self._stopping.is_set():
                self._on_event(event)

    def _listen(self, events: list[Event], now: float) -> None:
        exchange = self._exchange
        for item in self._link.take():
            if isinstance(item, Message | Denied):
                if exchange:
                    exchange.on_message(*item, now) if isinstance(item, Message) else exchange.on_denied()
                continue
            if isinstance(item, Lost):
                events += self._teller.lost(item.cause)
            elif not self._is_logged_in:
                events += self._teller.logged_in()
            self._is_logged_in = isinstance(item, Login)
            if exchange:
                exchange.on_login() if self._is_logged_in else exchange.on_lost()

    def _step(self, now: float) -> None:
        if self._exchange is None:
            self._handle = _open_store(self._path)
            model = model_of(self._handle.setup)
            topics, peers = _topics(self._settings, self._key, model), Peers(self._id, model, self._visiting)
            self._exchange = Exchange(
                Replica(self._handle, topics.shelf), peers, self._key, topics, self._link
            )
            if self._is_logged_in:
                self._exchange.on_login()
        self._exchange.step(now)
        if self._held_since < float("inf") or self._exchange.in_step:
            self._held_since, self._failure, self._retry_seconds = float("inf"), "", _RETRY_SECONDS[0]

    def _close_store(self) -> None:
        if self._handle:
            self._handle.close()
        self._handle = self._exchange = None


def _nameless(error: Exception) -> str:
    if isinstance(error, DamageError):
        return "the store is damaged, and cannot be synced; run `edgesv check`"
    return str(error) if isinstance(error, Error) else f"sync met a bug ({type(error).__name__})"


def examine(settings: SyncSettings, mqtt: MqttSettings, store: FilePath) -> str:
    """Whether this door could sync. It changes neither the store nor what the broker keeps."""
    key = read_key(settings.key_file)
    with closing(_open_store(store_path(store))) as handle, handle.transaction() as roster:
        model, awaits_sync = model_of(handle.setup), roster.awaits_sync
    peers = Peers(mqtt.id, model)
    with closing(Link(mqtt)) as link:
        link.start()
        _read_beats(link, peers, key, _topics(settings, key, model))
    if strangeness := peers.strangeness(0):
        raise Error(reports.stranger(strangeness))
    if awaits_sync:
        raise Error(f"{AWAITS_SYNC}; start the door, or run `edgesv sync --once`")
    doors = [
        f"{door} ({state})" if state in reports.STRANGERS else door for door, state in peers.states(0).items()
    ]
    found = (
        f"group {settings.group!r}, key {key.label('')[:8]}; other doors: {', '.join(doors) or 'none yet'}"
    )
    is_exposed = os.stat(settings.key_file).st_mode & 0o004  # noqa: PTH116
    return found + "; every user can read the key file, so chmod it to 600" * bool(is_exposed)


def _read_beats(link: Link, peers: Peers, key: Key, topics: Topics) -> None:
    echo, deadline, is_logged_in = topics.echo(peers.session), time.monotonic() + _ANSWER_SECONDS, False
    while link.wake.wait(max(0, deadline - time.monotonic())) and time.monotonic() < deadline:
        for item in link.take():
            if isinstance(item, Lost):
                raise Error(f"cannot reach the broker: {item.cause}")
            if isinstance(item, Denied):
                raise Error(reports.UNANSWERED)
            if isinstance(item, Login):
                is_logged_in = True
                link.subscribe([topics.door("+"), echo])
                link.publish(echo, b"?")
            elif item.topic == echo:
                return
            else:
                with suppress(Error):
                    content = key.open(*item)
                    peers.hear(
                        item.topic.rpartition("/")[2], messages.parse_beat(content) if content else None, 0
                    )
    raise Error(reports.UNANSWERED if is_logged_in else "cannot reach the broker: no answer")
