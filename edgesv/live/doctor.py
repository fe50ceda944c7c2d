"""Checks of a door's parts. Each finding says how to fix what is wrong."""

import errno
import math
import os
import platform
import stat
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, suppress
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from ..audio.listening import Speech, listen
from ..audio.sources import Block, Source, decibels
from ..devices.feedback import Feedback, FeedbackSettings
from ..devices.gpio import Button, Relay
from ..devices.panel import Panel, PanelSettings
from ..devices.readers import ReaderSettings, make_reader
from ..devices.watching import probe
from ..errors import Error
from ..events import timestamp
from ..model.setup import Setup
from ..mqtt import broker
from ..native.binding import BEST_KERNEL
from ..native.frontend import Frontend
from ..native.settings import FrontendSettings
from ..people.decision import EXPLANATIONS
from ..verifier import Verifier, handle_of
from .config import Config

_ROOM_BYTES = 1 << 20  # for the largest of a running door's writes, with its journal
_LISTEN_SECONDS = 2
_SPEECH_SECONDS = 8  # at most, once someone speaks or if the audio comes from a file
_FAULTS = "wrong_rate", "distorted", "narrow_band"
_FAINT_DB = -85
_LOUD_DB = -30


class Finding(NamedTuple):
    part: str
    status: Literal["ok", "warning", "failed"]
    message: str


type _OpenSource = Callable[[Frontend], AbstractContextManager[Source]]
type _Findings = Iterator[tuple[Literal["ok", "warning", "failed"], str]]


def _processor() -> _Findings:
    machine = platform.machine()
    if BEST_KERNEL == "plain" and machine.startswith(("armv7", "armv8", "aarch64")):
        yield "warning", f"{machine} runs the plain kernel; install the wheel for this board to use NEON"
    else:
        yield "ok", f"{machine}, {BEST_KERNEL} kernel"


def _check_room(store: Path) -> None:
    """By writing, since a quota or a failing card shows in no count of free blocks."""
    try:
        with tempfile.TemporaryFile(dir=store.resolve().parent) as file:
            file.write(os.urandom(_ROOM_BYTES))
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        cause = "the disk is full; free some space" if error.errno == errno.ENOSPC else error.strerror
        raise Error(f"the log, lock-outs and learning cannot be saved: {cause}") from None


def _store(config: Config) -> _Findings:
    path = Path(config.store)
    with Verifier(path) as verifier:
        people, mode = len(verifier.check()), verifier.mode
    if writable := os.access(path, os.W_OK) and os.access(path.resolve().parent, os.W_OK):
        _check_room(path)
    yield "ok" if people else "warning", f"{config.store!r}: {people} enrolled, {mode} mode"
    if not writable:
        yield "warning", "it or its folder is read-only, so the log, lock-outs and learning are not saved"
    if path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        yield "warning", "other users may read its voiceprints; chmod it to 600"


def _clock(config: Config) -> _Findings:
    try:
        with Verifier(config.store) as verifier, handle_of(verifier).transaction() as roster:
            is_behind, latest = roster.ledger.calendar.is_behind(), roster.ledger.calendar.latest()
    except Error:  # the store's own check reports it
        return
    if is_behind:
        raise Error(
            f"it says {timestamp()}, behind the store's last record of {timestamp(time.time() - latest)}, so "
            "everyone with a last valid day is refused; set the clock, "
            "or if it is right run `edgesv trust-clock`"
        )
    yield "ok", f"{timestamp()}; last valid days end at midnight {time.strftime('%Z')}"


def _setup(config: Config) -> Setup | None:
    with suppress(Error), Verifier(config.store) as verifier:  # the store's own check reports it
        return handle_of(verifier).setup
    return None


def _frontend(config: Config) -> Frontend:
    with suppress(Error):
        if setup := _setup(config):
            return setup.frontend
    return Frontend(FrontendSettings())


def _hear(frontend: Frontend, blocks: list[Block]) -> Speech:
    return listen(frontend, (np.concatenate([block.samples for block in blocks]), blocks[0].rate))


def _speech(heard: Speech) -> _Findings:
    if heard.retry_reason in _FAULTS:
        yield "failed", EXPLANATIONS[heard.retry_reason]
    elif heard.retry_reason in ("too_noisy", "clipped"):
        yield "warning", EXPLANATIONS[heard.retry_reason]
    elif heard.retry_reason:
        yield "ok", "nobody spoke; speak during this check to have the sample rate and the sound checked too"
    elif heard.narrow:
        yield "warning", "the speech is telephone audio, which passes only for people who enrolled with that"
    else:
        yield "ok", f"speech is heard, {heard.snr_db:.0f} dB over the noise"


def _microphone(config: Config, open_source: _OpenSource) -> _Findings:
    frontend, blocks, seconds, quiet_until = _frontend(config), list[Block](), 0.0, math.inf
    with open_source(frontend) as source:
        for item in source:
            if isinstance(item, Block):
                quiet_until = quiet_until if blocks else time.monotonic() + _LISTEN_SECONDS
                blocks.append(item._replace(samples=item.samples.copy()))
                seconds += len(item.samples) / item.rate
            elif item and item["event"] == "microphone":
                others = ", ".join(map(repr, item["available"]))
                yield "ok", f"{item['device']!r} at {item['rate']} Hz; available: {others}"
            if seconds >= _LISTEN_SECONDS and time.monotonic() >= quiet_until:
                if not _hear(frontend, blocks).seconds:
                    break
                quiet_until = math.inf
            if seconds >= _SPEECH_SECONDS:
                break
    if not seconds:
        raise Error("it gave no audio")
    samples = np.concatenate([block.samples for block in blocks])
    level, heard = decibels(samples), _hear(frontend, blocks)
    if not np.ptp(samples):
        yield "warning", "digital silence; unmute it with alsamixer, or try another --channel"
    elif np.mean(np.abs(samples) > 0.99) > 0.001:
        yield "warning", "the sound clips; lower the gain with alsamixer"
    elif level < _FAINT_DB:
        yield (
            "warning",
            f"only {level:.0f} dB; if speech is not heard, raise the gain or try another --channel",
        )
    elif level > _LOUD_DB and not heard.seconds:
        yield "warning", f"{level:.0f} dB without speech; lower the gain or move it from the noise"
    else:
        yield "ok", f"level {level:.0f} dB"
    yield from _speech(heard)
    if any(block.gap for block in blocks):
        yield "warning", "samples were lost; the board is too busy, or the USB port too weak"


def _line(part: Callable[[], Relay | Button]) -> _Findings:
    part().close()
    yield "ok", "its line is free"


def _reader(settings: ReaderSettings) -> _Findings:
    name = probe(make_reader(settings, lambda _: None))
    yield "ok", f"{name}: {'the lines are free' if settings.kind == 'wiegand' else 'it answers'}"


def _panel(settings: PanelSettings) -> _Findings:
    yield "ok", f"{probe(Panel(settings, lambda _: None))}: it polls in the secure channel"


def _feedback(config: Config, settings: FeedbackSettings) -> _Findings:
    is_prompted = bool((setup := _setup(config)) and setup.is_prompted)
    with closing(Feedback(settings, is_prompted, None, lambda _: None)) as feedback:
        feedback.test()
    if settings.speaker:
        yield "ok", f"three rising notes were played on {settings.speaker!r}"
    elif is_prompted:
        yield "warning", "without a speaker, a screen must show the digits of each prompt event"
    if settings.green is not None:
        yield "ok", "the LEDs' lines are free"


def _mqtt(settings: broker.MqttSettings) -> _Findings:
    yield "ok", broker.probe(settings)


def _sync(config: Config) -> _Findings:
    if config.sync and config.mqtt:
        from ..sync import service

        yield "ok", service.examine(config.sync, config.mqtt, config.store)


def examine(config: Config, open_source: _OpenSource) -> Iterator[Finding]:
    checks = {
        "processor": _processor(),
        "store": _store(config),
        "clock": _clock(config),
        "microphone": _microphone(config, open_source),
    }
    if config.relay:
        checks["relay"] = _line(partial(Relay, config.relay))
    if config.button:
        checks["button"] = _line(partial(Button, config.button))
    if config.reader:
        checks["reader"] = _reader(config.reader)
    if config.panel:
        checks["panel"] = _panel(config.panel)
    if config.feedback:
        checks["feedback"] = _feedback(config, config.feedback)
    if config.mqtt:
        checks["mqtt"] = _mqtt(config.mqtt)
    checks["sync"] = _sync(config)
    for part, check in checks.items():
        try:
            yield from (Finding(part, *found) for found in check)
        except Error as error:
            yield Finding(part, "failed", str(error))
