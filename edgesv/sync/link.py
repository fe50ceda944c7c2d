"""Sync's own connection to the broker. What comes in waits in a queue of bounded size."""

import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ..mqtt.broker import MqttSettings, Session, new_client
from .messages import LARGEST_MESSAGE

_MOST_WAITING_BYTES = 16 << 20
_OVERHEAD_BYTES = 200  # of a message in the queue


class Message(NamedTuple):
    topic: str
    payload: bytes


class Lost(NamedTuple):
    cause: str


class Login(NamedTuple):
    """Or a gap in what came in, which is mended in the same way."""


class Link:
    """All goes at QoS 0. A client that sent old messages again after an outage could put back a voice that
    was erased meanwhile, and each login compares everything anyway."""

    def __init__(self, settings: MqttSettings) -> None:
        self._settings = settings
        self.wake = threading.Event()
        self._lock = threading.Lock()
        self._waiting: list[Message | Lost | Login] = []
        self._bytes = 0
        # Its name is random, or two boards from one card would throw each other off the broker.
        self._client = client = new_client(settings, f"edgesv-{settings.id}-sync-{os.urandom(4).hex()}")
        client.reconnect_delay_set(1, 4)
        client.on_message = self._on_message
        self._session = Session(client, lambda: self._put(Login()), lambda cause: self._put(Lost(cause)))
        self._is_started = False

    def start(self) -> None:
        self._session.start(self._settings)
        self._is_started = True

    def close(self) -> None:
        if self._is_started:
            self._session.close()

    def take(self) -> list[Message | Lost | Login]:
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

    def _on_message(self, _client: object, _data: object, message: Any) -> None:
        with suppress(UnicodeDecodeError):
            # One that is too large is cut short, and so refused as any other forgery is.
            payload = message.payload if len(message.payload) <= LARGEST_MESSAGE else b"?"
            self._put(Message(message.topic, payload), len(message.topic) + len(payload) + _OVERHEAD_BYTES)

    def _put(self, item: Message | Lost | Login, size: int = 0) -> None:
        with self._lock:
            self._bytes += size
            if not size or self._bytes <= _MOST_WAITING_BYTES:
                self._waiting.append(item)
            self.wake.set()
