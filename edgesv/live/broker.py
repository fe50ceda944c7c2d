"""Logging in to an MQTT broker."""

import queue
import ssl
from typing import Any

from ..errors import Error
from .config import MqttSettings, read_text

KEEPALIVE_SECONDS = 10


def port(settings: MqttSettings) -> int:
    return settings.port or (8883 if settings.tls else 1883)


def _tls(settings: MqttSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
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


def probe(settings: MqttSettings) -> str:
    """Logs in under a client name of its own, so that a running door stays connected."""
    answers: queue.Queue[str | None] = queue.Queue()
    client = new_client(settings, "")
    client.on_connect = lambda _c, _d, _f, reason, _p: answers.put(str(reason) if reason.is_failure else None)
    client.on_disconnect = lambda *_: answers.put("it closed the connection; check `port` and `tls`")
    try:
        client.connect(settings.host, port(settings))
        client.loop_start()
        refusal = answers.get(timeout=KEEPALIVE_SECONDS)
    except (OSError, queue.Empty) as error:
        refusal = str(error) or "no answer"
    client.disconnect()
    client.loop_stop()
    if refusal:
        raise Error(f"cannot log in to {settings.host!r}: {refusal}")
    return f"logged in to {settings.host!r}"
