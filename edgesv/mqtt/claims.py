"""Claims from an MQTT broker. A message carries no age, so only one that cannot have waited is taken."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..errors import Error
from ..events import Event

RENEW_SECONDS = 1
_OLDEST_SECONDS = 3


class MqttClaims:
    """The subscription is renewed again and again. The broker answers in order, so a claim that follows
    an answer is younger than the request, however long the network, the broker or this process stalled."""

    def __init__(
        self, client: Any, topic: str, claim: Callable[[str], object], report: Callable[[Event], object]
    ) -> None:
        self._client, self._topic, self._claim, self._report = client, topic, claim, report
        self._asked_at = self._younger_than = -math.inf
        self._may_renew = False
        client.on_subscribe = self._on_subscribe
        client.on_message = self._on_message

    def subscribe(self) -> None:
        from paho.mqtt.subscribeoptions import SubscribeOptions

        self._may_renew, self._asked_at = False, time.monotonic()
        # Both show how a claim was published. A broker lowers the QoS to the subscription's.
        options = SubscribeOptions(
            qos=1, retainAsPublished=True, retainHandling=SubscribeOptions.RETAIN_DO_NOT_SEND
        )
        self._client.subscribe(self._topic, options=options)

    def renew(self) -> None:
        """One request at a time, or a broker that woke could answer a new one ahead of an old claim."""
        due = time.monotonic() - self._asked_at >= RENEW_SECONDS
        if due and self._may_renew and self._client.is_connected():
            self.subscribe()

    def _on_subscribe(self, _client: object, _data: object, _id: int, reasons: list[Any], _: object) -> None:
        if reasons[0].is_failure:
            self._report(Event(event="error", message=f"cannot subscribe to {self._topic}: {reasons[0]}"))
        else:
            self._younger_than, self._may_renew = self._asked_at, True

    def _on_message(self, _client: object, _data: object, message: Any) -> None:
        # Above QoS 0, a publisher keeps a message through an outage, and sends it when the broker is back.
        if message.retain or message.qos:
            self._refuse("publish claims at QoS 0, and do not retain them")
        elif time.monotonic() - self._younger_than > _OLDEST_SECONDS:
            self._refuse("the connection to the broker stalled")
        else:
            with suppress(Error):  # the loop reports a refused claim
                self._claim(message.payload.decode(errors="surrogateescape").strip())

    def _refuse(self, why: str) -> None:
        self._report(Event(event="claim_refused", reason="stale", message=why))
