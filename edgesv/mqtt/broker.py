"""Logging in to an MQTT broker."""

import queue
import re
import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..errors import Error
from ..files import read_text
from ..options import Options, within

LARGEST_PACKET = 2 << 20

_KEEPALIVE_SECONDS = 10
_RETRY_SECONDS = 1, 4  # at first, and at most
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
    client = Client(CallbackAPIVersion.VERSION2, name, protocol=MQTTv5, reconnect_on_failure=False)
    if settings.username:
        password = settings.password_file and read_text(settings.password_file).rstrip("\r\n")
        client.username_pw_set(settings.username, password)
    if settings.tls:
        client.tls_set_context(_tls(settings))
    _limit_packets(client)
    return client


def _limit_packets(client: Any) -> None:
    """For a broker that ignores the login's limit. paho has none, and asks for a whole packet at once."""
    receive = client._sock_recv

    def receive_within_limit(size: int) -> Any:
        if size > LARGEST_PACKET:
            raise ConnectionError(f"a packet is larger than {LARGEST_PACKET >> 20} MiB")
        return receive(size)

    client._sock_recv = receive_within_limit


class Session:
    """Keeps a client logged in, on a thread. `on_lost` gets the cause once for each failure or end."""

    def __init__(self, client: Any, on_login: Callable[[], object], on_lost: Callable[[str], object]) -> None:
        self._client, self._on_login, self._on_lost = client, on_login, on_lost
        self._logged_in, self._refusal, self._fault = False, "", ""
        self._closing, self._thread = threading.Event(), threading.Thread()
        client.on_socket_register_write = lambda *_: None  # with one, other threads only queue their packets
        client.on_connect = self._on_connect
        client.on_disconnect = self._on_disconnect
        client.on_log = self._on_log

    def start(self, settings: MqttSettings) -> None:
        from paho.mqtt.packettypes import PacketTypes
        from paho.mqtt.properties import Properties

        port = settings.port or (8883 if settings.tls else 1883)
        login = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        login.MaximumPacketSize = LARGEST_PACKET
        reset = partial(
            self._client.connect_async,
            settings.host,
            port,
            _KEEPALIVE_SECONDS,
            clean_start=True,
            properties=login,
        )
        reset()
        # `loop_start` would wake its thread through TCP on loopback, and hang where the unit blocks that.
        self._thread = threading.Thread(target=self._run, args=(reset,), name="mqtt", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._client.disconnect()
        if self._thread.is_alive():
            self._thread.join(1)

    def _run(self, reset: Callable[[], object]) -> None:
        """paho's own retries end for good at any exception, as from a packet that it cannot parse."""
        pause = _RETRY_SECONDS[0]
        while not self._closing.is_set():
            cause = self._stay_connected()
            reset()  # or paho may keep the socket, and go on saying that it is connected
            if not self._closing.is_set():
                self._on_lost(cause)
            pause = _RETRY_SECONDS[0] if self._logged_in else pause
            self._closing.wait(pause)
            pause = min(2 * pause, _RETRY_SECONDS[1])

    def _stay_connected(self) -> str:
        """Returns why that ended."""
        self._logged_in, self._refusal, self._fault = False, "", ""
        try:
            self._client.reconnect()
        except (OSError, UnicodeError) as error:
            return f"cannot connect: {error}"
        try:
            if not self._closing.is_set():  # paho forgets a `disconnect` that comes while it connects
                self._client.loop_forever(_POLL_SECONDS)
        except Exception as error:
            self._fault = f"a packet could not be handled ({type(error).__name__})"
        unanswered = f"the broker did not answer ({self._fault}); check `port`, `tls` and `cert_file`"
        return self._refusal or (f"the connection ended: {self._fault}" if self._logged_in else unanswered)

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
        # paho calls it an unspecified error when the other end just closes.
        self._fault = self._fault or (
            "closed by the broker" if reason == "Unspecified error" else str(reason)
        )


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
