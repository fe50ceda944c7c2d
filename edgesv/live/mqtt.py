"""Events to an MQTT broker, and claims from it. All of the network's waiting happens on other threads."""

import json
import queue
import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .. import __version__
from ..errors import Error
from .config import MqttSettings, read_text
from .sources import Event

_FRESH_SECONDS = 2
_KEEPALIVE_SECONDS = 10
_MAX_WAITING = 64


def discovery(settings: MqttSettings) -> tuple[str, dict[str, object]]:
    """The topic and payload of a Home Assistant event entity."""
    unique = f"edgesv_{settings.id}"
    return f"{settings.discovery_prefix}/event/{unique}/config", {
        "name": "Voice",
        "unique_id": unique,
        "state_topic": f"edgesv/{settings.id}/decision",
        "event_types": ["accept", "reject", "retry"],
        "availability_topic": f"edgesv/{settings.id}/status",
        "device": {
            "identifiers": [unique],
            "name": settings.id,
            "model": "edgesv",
            "sw_version": __version__,
        },
    }


def _tls(settings: MqttSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
        if settings.cert_file:
            context.load_cert_chain(settings.cert_file, settings.key_file, password="")
    except OSError as error:
        raise Error(f"cannot load MQTT's ca_file, cert_file or key_file: {error.strerror}") from None
    return context


def _port(settings: MqttSettings) -> int:
    return settings.port or (8883 if settings.tls else 1883)


def _client(settings: MqttSettings, name: str) -> Any:
    try:
        from paho.mqtt.client import Client, MQTTv5
        from paho.mqtt.enums import CallbackAPIVersion
    except ImportError:
        raise Error("MQTT needs paho-mqtt 2: pip install 'edgesv[mqtt]'") from None
    client = Client(CallbackAPIVersion.VERSION2, name, protocol=MQTTv5)
    if settings.username:
        password = settings.password_file and read_text(settings.password_file).rstrip("\r\n")
        client.username_pw_set(settings.username, password)
    if settings.tls:
        client.tls_set_context(_tls(settings))
    return client


class Mqtt:
    """`claim` takes a name, and `report` takes this connection's own events."""

    def __init__(
        self, settings: MqttSettings, claim: Callable[[str], object], report: Callable[[Event], object]
    ) -> None:
        self._settings, self._claim, self._report = settings, claim, report
        self._topic = f"edgesv/{settings.id}"
        self._state: Event = {}
        self._waiting: queue.Queue[tuple[float, Event] | None] = queue.Queue()
        self._sender = threading.Thread(target=self._send_events, daemon=True)
        self._client = client = _client(settings, f"edgesv-{settings.id}")
        client.will_set(f"{self._topic}/status", "offline", qos=1, retain=True)
        client.reconnect_delay_set(1, 4)
        client.max_queued_messages_set(_MAX_WAITING)
        client.on_socket_open = self._on_socket_open
        client.on_connect = self._on_connect
        client.on_connect_fail = lambda *_: self._lost("cannot reach the broker, or TLS failed")
        client.on_disconnect = lambda *_: self._lost("the connection ended")
        client.on_message = self._on_message

    def start(self) -> None:
        port = _port(self._settings)
        self._client.connect_async(self._settings.host, port, _KEEPALIVE_SECONDS, clean_start=True)
        self._client.loop_start()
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
        while waiting := self._waiting.get():
            deadline, event = waiting
            # A frozen broker would take an accept from its socket whenever it woke, so it must answer first.
            if event.get("outcome") == "accept" and not self._set_status("online", deadline):
                continue
            if time.monotonic() < deadline:
                # At QoS 0, neither paho nor the broker keeps it for later.
                self._client.publish(f"{self._topic}/event", json.dumps(event))
                if "outcome" in event:
                    decision = {"event_type": event["outcome"], **event}
                    self._client.publish(f"{self._topic}/decision", json.dumps(decision))
        self._set_status("offline", time.monotonic() + 1)
        self._client.disconnect()
        self._client.loop_stop()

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

    def _on_connect(self, client: Any, _data: object, _flags: object, reason: Any, _: object) -> None:
        from paho.mqtt.subscribeoptions import SubscribeOptions

        if reason.is_failure:
            self._lost(f"the broker refused: {reason}")
            return
        if self._settings.claims:
            client.subscribe(f"{self._topic}/claim", options=SubscribeOptions(retainAsPublished=True))
        if self._settings.home_assistant:
            topic, payload = discovery(self._settings)
            client.publish(topic, json.dumps(payload), retain=True)
        client.publish(f"{self._topic}/status", "online", qos=1, retain=True)
        self._change(Event(event="mqtt_connected"))

    def _on_message(self, _client: object, _data: object, message: Any) -> None:
        if not message.retain:
            with suppress(Error):  # the loop reports a refused claim
                self._claim(message.payload.decode(errors="surrogateescape").strip())

    def _lost(self, message: str) -> None:
        if self._state.get("event") != "mqtt_lost":
            self._change(Event(event="mqtt_lost", message=message))

    def _change(self, state: Event) -> None:
        self._state = state
        self._report(state)


def probe(settings: MqttSettings) -> str:
    """Logs in under a client name of its own, so that a running door stays connected."""
    answers: queue.Queue[str | None] = queue.Queue()
    client = _client(settings, "")
    client.on_connect = lambda _c, _d, _f, reason, _p: answers.put(str(reason) if reason.is_failure else None)
    try:
        client.connect(settings.host, _port(settings))
        client.loop_start()
        refusal = answers.get(timeout=_KEEPALIVE_SECONDS)
    except (OSError, queue.Empty) as error:
        refusal = str(error) or "no answer"
    client.disconnect()
    client.loop_stop()
    if refusal:
        raise Error(f"cannot log in to {settings.host!r}: {refusal}")
    return f"logged in to {settings.host!r}"
