"""The connection to an MQTT broker, and the events that go to it. It waits only on threads of its own."""

import json
import queue
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..events import Event
from .broker import MqttSettings, Session, new_client
from .claims import RENEW_SECONDS, MqttClaims
from .home_assistant import IDLE, discovery

_FRESH_SECONDS = 2
_MAX_WAITING = 64
_STATE_SECONDS = 5  # it names people, so it is repeated and not retained


class Mqtt:
    """`claim` takes a name, and `report` this connection's own events. `state` is for Home Assistant."""

    def __init__(
        self,
        settings: MqttSettings,
        claim: Callable[[str], object],
        report: Callable[[Event], object],
        state: Callable[[], Event] | None = None,
    ) -> None:
        self._state, self._state_due = state, 0.0
        self._settings, self._report = settings, report
        self._topic = f"edgesv/{settings.id}"
        self._causes: set[str] = set()  # those reported since the last login
        self._waiting: queue.Queue[tuple[float, Event] | None] = queue.Queue()
        self._sender = threading.Thread(target=self._send_events, daemon=True)
        self._client = client = new_client(settings, f"edgesv-{settings.id}")
        client.will_set(f"{self._topic}/status", "offline", qos=1, retain=True)
        client.max_queued_messages_set(_MAX_WAITING)
        client.on_socket_open = self._on_socket_open
        self._session = Session(client, self._on_login, self._on_lost)
        self._claims = MqttClaims(client, f"{self._topic}/claim", claim, report)

    def start(self) -> None:
        self._session.start(self._settings)
        self._sender.start()

    def publish(self, event: Event) -> None:
        if self._client.is_connected() and self._waiting.qsize() < _MAX_WAITING:
            self._waiting.put((time.monotonic() + _FRESH_SECONDS, event))

    def close(self) -> None:
        self._report = lambda _: None
        if self._sender.is_alive():
            self._waiting.put(None)
            self._sender.join(_FRESH_SECONDS + 1)

    def _send_events(self) -> None:
        while True:
            self._claims.renew()
            self._send_state()
            with suppress(queue.Empty):
                if not (waiting := self._waiting.get(timeout=RENEW_SECONDS / 2)):
                    break
                self._send(*waiting)
                self._state_due = 0
        self._set_status("offline", time.monotonic() + 1)
        self._session.close()

    def _send(self, deadline: float, event: Event) -> None:
        # A frozen broker would take an accept from its socket whenever it woke, so it must answer first.
        if event.get("outcome") == "accept" and not self._set_status("online", deadline):
            return
        if time.monotonic() < deadline:
            # At QoS 0, neither paho nor the broker keeps it for later.
            self._client.publish(f"{self._topic}/event", json.dumps(event))
            if "outcome" in event:
                decision = {"event_type": event["outcome"], **event}
                self._client.publish(f"{self._topic}/decision", json.dumps(decision))
                self._show(decision, IDLE)

    def _send_state(self) -> None:
        is_due = time.monotonic() >= self._state_due and self._waiting.empty()
        if self._state and is_due and self._client.is_connected():
            self._state_due = time.monotonic() + _STATE_SECONDS
            self._client.publish(f"{self._topic}/state", json.dumps(self._state()))

    def _show(self, *events: Event) -> None:
        if self._settings.home_assistant:
            for event in events:
                self._client.publish(f"{self._topic}/entity", json.dumps(event))

    def _set_status(self, status: str, deadline: float) -> bool:
        """Whether the broker confirmed it in time."""
        with suppress(RuntimeError, ValueError):  # not connected, or too many wait
            sent = self._client.publish(f"{self._topic}/status", status, qos=1, retain=True)
            sent.wait_for_publish(max(0, deadline - time.monotonic()))
            return bool(sent.is_published())
        return False

    def _on_socket_open(self, _client: object, _data: object, connection: Any) -> None:
        # Otherwise TCP resends for minutes, and delivers an accept when the network is back.
        with suppress(AttributeError, OSError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1000 * _FRESH_SECONDS)

    def _on_login(self) -> None:
        if self._settings.claims:
            self._claims.subscribe()
        if self._settings.home_assistant:
            for topic, payload in discovery(self._settings).items():
                self._client.publish(topic, json.dumps(payload), retain=True)
        self._show(IDLE)  # the connection may have broken just after a decision
        self._client.publish(f"{self._topic}/status", "online", qos=1, retain=True)
        self._causes.clear()
        self._report(Event(event="mqtt_connected"))

    def _on_lost(self, cause: str) -> None:
        if cause not in self._causes:
            self._causes.add(cause)
            self._report(Event(event="mqtt_lost", message=cause))
