"""Sync's own connection to the broker. What comes in waits in a queue of bounded size."""

import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ..mqtt.broker import MqttSettings, Session, new_client

_MOST_WAITING_BYTES = 16 << 20
_OVERHEAD_BYTES = 200  # of a message in the queue


class Message(NamedTuple):
    topic: str
    payload: bytes


class Lost(NamedTuple):
    cause: str


class Login(NamedTuple):
    """Or a gap in what came in, which is mended in the same way."""


class Denied(NamedTuple):
    """A subscription was refused."""


type Item = Message | Lost | Login | Denied


class Link:
    """All goes at QoS 0. A client that sent old messages again after an outage could put back a voice that
    was erased meanwhile, and each login compares everything anyway."""

    def __init__(self, settings: MqttSettings) -> None:
        self._settings = settings
        self.wake = threading.Event()
        self._lock = threading.Lock()
        self._waiting: list[Item] = []
        self._bytes = 0
        # Its name is random, or two boards from one card would throw each other off the broker.
        self._client = client = new_client(settings, f"edgesv-{settings.id}-sync-{os.urandom(4).hex()}")
        client.on_subscribe = self._on_subscribe
        client.on_message = self._on_message
        self._session = Session(client, lambda: self._put(Login()), lambda cause: self._put(Lost(cause)))

    def start(self) -> None:
        self._session.start(self._settings)

    def close(self) -> None:
        self._session.close()

    def take(self) -> list[Item]:
        with self._lock:
            self.wake.clear()
            taken, self._waiting = self._waiting, []
            has_gap, self._bytes = self._bytes > _MOST_WAITING_BYTES, 0
        return [*taken, Login()] if has_gap and self._client.is_connected() else taken

    def publish(self, topic: str, payload: bytes, retain: bool = False) -> None:
        if self._client.is_connected():
            self._client.publish(topic, payload, retain=retain)

    def subscribe(self, topics: Sequence[str]) -> None:
        if self._client.is_connected():
            self._client.subscribe([(topic, 0) for topic in topics])

    def unsubscribe(self, topics: Sequence[str]) -> None:
        if self._client.is_connected():
            self._client.unsubscribe(list(topics))

    def _on_subscribe(self, _client: object, _data: object, _id: int, reasons: list[Any], _: object) -> None:
        if any(reason.is_failure for reason in reasons):
            self._put(Denied())

    def _on_message(self, _client: object, _data: object, message: Any) -> None:
        with suppress(UnicodeDecodeError):
            topic, payload = message.topic, message.payload
            self._put(Message(topic, payload), len(topic) + len(payload) + _OVERHEAD_BYTES)

    def _put(self, item: Item, size: int = 0) -> None:
        with self._lock:
            self._bytes += size
            if not size or self._bytes <= _MOST_WAITING_BYTES:
                self._waiting.append(item)
            self.wake.set()
