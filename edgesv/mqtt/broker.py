"""Logging in to an MQTT broker."""

import queue
import re
import sys
import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from ..errors import Error
from ..files import read_text
from ..options import Options, within

_KEEPALIVE_SECONDS = 10
_POLL_SECONDS = 0.05  # the longest that a packet waits to be sent


@dataclass(frozen=True)
class MqttSettings(Options):
    host: str
    port: int | None = within(1, 65535, None)
    id: str = "door"
    username: str | None = None
    password_file: str | None = None
    tls: bool = False
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    events: bool | None = None  # None: unless the broker is there for sync
    claims: bool = False
    home_assistant: bool = False
    discovery_prefix: str = "homeassistant"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.id):
            raise Error("id must be up to 64 of the letters A to Z, digits, _ and -")
        if not re.fullmatch(r"[\w/-]{1,200}", self.discovery_prefix):
            raise Error("discovery_prefix must be a topic of letters, digits, _, - and /")
        if not re.fullmatch(r"[\w:%-]{1,63}(\.[\w%-]{1,63})*\.?", self.host):
            raise Error("host must be a name or an address alone; set port and tls with their own keys")
        if self.home_assistant and self.events is False:
            raise Error("home_assistant has no effect without events")
        needs = {"ca_file": "tls", "cert_file": "tls", "key_file": "cert_file", "password_file": "username"}
        for key, needed in needs.items():
            if getattr(self, key) and not getattr(self, needed):
                raise Error(f"{key} has no effect without {needed}")


def _tls(settings: MqttSettings) -> Any:
    import ssl  # here, since every config imports this module

    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
        if settings.ca_file:
            # Home-made authorities lack extensions that RFC 5280 asks for. Chain, name and dates still count.
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if settings.cert_file:
            context.load_cert_chain(settings.cert_file, settings.key_file, password="")
    except OSError as error:
        raise Error(f"cannot load MQTT's ca_file, cert_file or key_file: {error.strerror}") from None
    return context


def new_client(settings: MqttSettings, name: str) -> Any:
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


class Session:
    """Keeps a client logged in, on a thread. `on_lost` gets the cause each time that it fails or ends."""

    def __init__(self, client: Any, on_login: Callable[[], object], on_lost: Callable[[str], object]) -> None:
        self._client, self._on_login, self._on_lost = client, on_login, on_lost
        self._logged_in, self._refusal, self._fault = False, "", ""
        # `loop_start` would wake its thread through TCP on loopback, and hang where the unit blocks that.
        self._thread = threading.Thread(
            target=client.loop_forever, args=(_POLL_SECONDS, True), name="mqtt", daemon=True
        )
        client.on_socket_register_write = lambda *_: None  # with one, other threads only queue their packets
        client.on_connect = self._on_connect
        client.on_connect_fail = lambda *_: on_lost(f"cannot connect: {sys.exception()}")
        client.on_disconnect = self._on_disconnect
        client.on_log = self._on_log

    def start(self, settings: MqttSettings) -> None:
        port = settings.port or (8883 if settings.tls else 1883)
        self._client.connect_async(settings.host, port, _KEEPALIVE_SECONDS, clean_start=True)
        self._thread.start()

    def close(self) -> None:
        self._client.disconnect()
        self._thread.join(1)

    def _on_connect(self, _client: object, _data: object, _flags: object, reason: Any, _: object) -> None:
        if reason.is_failure:
            self._refusal = f"the broker refused: {reason}"
        else:
            self._logged_in = True
            self._on_login()

    def _on_log(self, _client: object, _data: object, level: int, text: str) -> None:
        from paho.mqtt.enums import LogLevel

        # paho tells of a socket's error nowhere else, and TLS 1.3 refuses a client's certificate that way.
        if level == LogLevel.MQTT_LOG_ERR:
            self._fault = self._fault or text

    def _on_disconnect(self, _client: object, _data: object, _flags: object, reason: Any, _: object) -> None:
        if self._logged_in:
            cause = f"the connection ended: {self._fault or reason}"
        else:
            advice = "check `port`, `tls` and `cert_file`"
            cause = self._refusal or f"the broker did not answer ({self._fault or reason}); {advice}"
        self._logged_in, self._refusal, self._fault = False, "", ""
        self._on_lost(cause)


def probe(settings: MqttSettings) -> str:
    """Logs in under a client name of its own, so that a running door stays connected."""
    answers: queue.Queue[str | None] = queue.Queue()
    with closing(Session(new_client(settings, ""), lambda: answers.put(None), answers.put)) as session:
        session.start(settings)
        try:
            refusal = answers.get(timeout=_KEEPALIVE_SECONDS)
        except queue.Empty:
            refusal = "no answer"
    if refusal:
        raise Error(f"cannot log in to {settings.host!r}: {refusal}")
    return f"logged in to {settings.host!r}"
