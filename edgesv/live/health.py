"""What the loop's events and audio say of it. Any thread may ask, and none takes the loop's lock."""

import time
from collections import deque
from typing import Any

import numpy as np

from ..audio.sources import Block, decibels
from ..events import Event, timestamp
from .config import Config

_DECISIONS = 20
_LEVEL_SECONDS, _LEVEL_BLOCKS = 0.25, 13
_SILENT_SECONDS = 1
_DEVICES = "microphone", "reader", "panel", "speaker"


class Health:
    def __init__(self, config: Config, mode: str) -> None:
        self._fixed = {"mode": mode, "started": timestamp()}
        self._parts: dict[str, Event | None] = dict.fromkeys(_DEVICES)
        for part in "microphone", "reader", "panel":
            if getattr(config, part):
                self._parts[part] = {"ok": False, "device": None, "message": "it has yet to answer"}
        self._parts["mqtt"] = {"connected": False, "message": None} if config.mqtt else None
        self._decisions: deque[Event] = deque(maxlen=_DECISIONS)
        self._blocks: deque[Block] = deque(maxlen=_LEVEL_BLOCKS)
        self._heard_at = 0.0
        self.last_accept: Event | None = None

    def follow(self, event: Event) -> None:
        kind = event["event"]
        if kind == "decision":
            self._decisions.append(event)
            self.last_accept = event if event["outcome"] == "accept" else self.last_accept
        elif kind in ("mqtt_connected", "mqtt_lost"):
            self._parts["mqtt"] = {"connected": kind == "mqtt_connected", "message": event.get("message")}
        elif (part := kind.removesuffix("_lost")) in _DEVICES:
            device = event.get("device") or (self._parts[part] or {}).get("device")
            self._parts[part] = {"ok": part == kind, "device": device, "message": event.get("message")}

    def hear(self, block: Block) -> None:
        if not self._heard_at and not self.microphone["ok"]:  # a pipe or a file, which has no event
            self.follow(Event(event="microphone"))
        self._blocks.append(block)
        self._heard_at = time.monotonic()

    @property
    def microphone(self) -> Event:
        return self._parts["microphone"] or {}

    def report(self) -> dict[str, Any]:
        recent = {"level_db": self._level(), "decisions": list(self._decisions.copy())}
        return self._fixed | self._parts | recent

    def _level(self) -> float | None:
        if time.monotonic() - self._heard_at > _SILENT_SECONDS or not (blocks := self._blocks.copy()):
            return None
        count = round(_LEVEL_SECONDS * blocks[-1].rate)
        samples = np.concatenate([block.samples[-count:] for block in blocks])[-count:]
        return round(decibels(samples), 1) if len(samples) else None
