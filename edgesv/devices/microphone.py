"""A microphone that comes back: starts the capture process, watches it, and starts it again."""

import fcntl
import json
import os
import select
import subprocess
import sys
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..audio.listening import MAX_CHANNELS, MAX_RATE, check_rate
from ..audio.sources import TICK_SECONDS, Block, Source
from ..audio.utterances import PAUSE_SECONDS
from ..errors import AudioError, Error
from ..events import Event
from ..native.frontend import Frontend
from ..options import Options, within
from . import capture

_OPEN_SECONDS = 20  # for Python and PortAudio to start on a busy Pi Zero
_STALL_SECONDS = 1.5
_RETRY_SECONDS = 2  # at most; the first tries come sooner
_STALE_SECONDS = 3  # older audio is dropped, so that a door never opens long after its person spoke
_FLAT_SECONDS = 60
_ABSURD = 1000  # times full scale
_PIPE_BYTES = 1 << 20


@dataclass(frozen=True)
class MicrophoneSettings(Options):
    device: str | None = None
    channel: int | None = within(1, MAX_CHANNELS, None)
    rate: int | None = within(4000, MAX_RATE, None)
    pause_seconds: float = within(0.2, 3, PAUSE_SECONDS)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.device and self.device.isdecimal():
            raise Error("device must be a name, since numbers change; `edgesv doctor` lists the names")


class _Lost(Exception):
    """Trying again may help."""


class Microphone:
    """With `persist` it reconnects without end. Otherwise losing the microphone is an AudioError."""

    def __init__(self, settings: MicrophoneSettings, frontend: Frontend, persist: bool) -> None:
        if settings.rate:
            check_rate(frontend, settings.rate)
        self._settings, self._model_rate, self._persist = settings, frontend.settings.sample_rate, persist
        self._held: str | None = None
        self._overflows, self._pause = 0, 0.0
        self._trouble: str | None = None

    def listen(self) -> Source:
        while True:
            try:
                with self._capture() as pipe:
                    yield from self._follow(pipe)
            except _Lost as lost:
                if not self._persist:
                    raise AudioError(str(lost)) from None
                if self._trouble != str(lost):
                    self._trouble = str(lost)
                    yield Event(event="microphone_lost", message=self._trouble)
            self._pause = min(self._pause + TICK_SECONDS, _RETRY_SECONDS)
            for _ in range(round(self._pause / TICK_SECONDS)):
                time.sleep(TICK_SECONDS)
                yield None

    @contextmanager
    def _capture(self) -> Iterator[int]:
        settings = self._settings
        request = json.dumps([settings.device, self._held, settings.channel, settings.rate, self._model_rate])
        child = subprocess.Popen(
            [sys.executable, "-P", capture.__file__, request],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # ALSA reports every device that it probes
            start_new_session=True,  # Ctrl-C is for the parent
        )
        assert child.stdin and child.stdout
        with child.stdin, child.stdout:
            try:
                with suppress(AttributeError, OSError):
                    fcntl.fcntl(child.stdout, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
                yield child.stdout.fileno()
            finally:
                child.kill()
                with suppress(subprocess.TimeoutExpired):  # stuck in a driver; Popen reaps it later
                    child.wait(1)

    def _follow(self, pipe: int) -> Source:
        line = b""
        while not line.endswith(b"\n"):
            line += yield from _read(pipe, 1, _OPEN_SECONDS)
        opened: dict[str, Any] = json.loads(line)
        if "error" in opened:
            raise (AudioError if opened.get("fatal") else _Lost)(opened["error"])
        self._held = opened["device"]
        rate, channels, frames = opened["rate"], opened["channels"], opened["frames"]
        size = capture.HEADER.size + 4 * channels * frames
        data = yield from _read(pipe, size, 2 * _STALL_SECONDS)
        self._trouble, self._pause = None, 0
        yield Event(event="microphone", device=opened["device"], rate=rate, available=opened["available"])
        gap, flat, was_stale = False, 0, False
        while flat < _FLAT_SECONDS * rate:
            read_at, overflowed = capture.HEADER.unpack_from(data)
            stale = time.monotonic() - read_at > _STALE_SECONDS
            if (overflowed or stale) and not was_stale:
                gap = True
                self._overflows += 1
                yield Event(event="overflow", count=self._overflows, late=stale)
            was_stale = stale
            if not stale:
                block = np.frombuffer(data, np.float32, offset=capture.HEADER.size)
                samples = block[(self._settings.channel or 1) - 1 :: channels]
                if not (swing := np.ptp(samples)) < _ABSURD:
                    raise _Lost("the microphone gives samples that are not sound")
                flat = 0 if swing else flat + frames
                yield Block(samples, rate, gap, read_at)
                gap = False
            data = yield from _read(pipe, size, _STALL_SECONDS)
        raise _Lost("the microphone gives only digital silence; is it muted, or on another channel?")


def _read(pipe: int, size: int, patience: float) -> Generator[None, None, bytes]:
    data, waited = b"", 0.0
    while len(data) < size:
        if select.select([pipe], [], [], TICK_SECONDS)[0]:
            if not (more := os.read(pipe, size - len(data))):
                raise _Lost("the microphone was unplugged, or its driver failed")
            data += more
        elif (waited := waited + TICK_SECONDS) >= patience:
            raise _Lost("the microphone stopped giving audio")
        else:
            yield None
    return data
