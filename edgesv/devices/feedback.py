"""Tones and lights for whoever stands at the door. They run on threads, so the loop never waits for them."""

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from ..errors import Error
from ..events import Event
from ..native.binding import lib
from ..options import Options, within
from .gate import Gate, Playing
from .gpio import DEFAULT_CHIP, Lamp, Pin
from .sounds import Sounds
from .speaker import Speaker
from .watching import Condition

if TYPE_CHECKING:
    from .osdp_reader import OsdpReader

_ECHO_SECONDS = 0.3
_BLINK = [("red", 0.25), ("black", 0.25)]


class _Look(NamedTuple):
    lights: list[tuple[str, float]]  # each with its seconds. Amber follows while the door listens
    buzz_seconds: float
    buzzes: int


_LOOKS = {
    "speak": _Look([], 0.1, 1),
    "accepted": _Look([("green", 3)], 0.4, 1),
    "try_again": _Look([("red", 0.5)], 0.1, 2),
    "too_noisy": _Look(_BLINK * 2, 0.1, 3),
    "refused": _Look([("red", 2)], 0.3, 2),
    "locked_out": _Look(_BLINK * 8, 0.3, 4),
}


@dataclass(frozen=True)
class FeedbackSettings(Options):
    speaker: str | None = None
    sounds: str | None = None
    volume: float = within(0.01, 1, 0.7)
    green: int | str | None = within(0, 65535, None)
    red: int | str | None = within(0, 65535, None)
    chip: str = DEFAULT_CHIP
    active_low: bool = False
    reader: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.green is None) != (self.red is None):
            raise Error("green and red go together")
        if self.sounds and not self.speaker:
            raise Error("sounds has no effect without speaker")
        if not (self.speaker or self.reader) and self.green is None:
            raise Error("give a speaker, green and red lines, or reader = true")


class _Stage:
    """Runs one act at a time. A new one cuts the last short."""

    def __init__(self) -> None:
        self._cut = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self, act: Callable[[threading.Event], None]) -> None:
        def run() -> None:
            if earlier:
                earlier.join()
            if not cut.is_set():
                act(cut)

        self._cut.set()
        earlier, cut = self._thread, threading.Event()
        self._cut, self._thread = cut, threading.Thread(target=run, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._cut.set()
        if self._thread:
            self._thread.join(1)


class Feedback:
    """For one thread at a time. `reader` is the OSDP reader, if its LED and buzzer are to be used."""

    def __init__(
        self,
        settings: FeedbackSettings,
        is_prompted: bool,
        reader: "OsdpReader | None",
        emit: Callable[[Event], object],
    ) -> None:
        self._reader, self._emit, self._condition = reader, emit, Condition("speaker", emit)
        self._speaker = Speaker(settings.speaker, settings.volume) if settings.speaker else None
        self._sounds = Sounds(settings.sounds, is_prompted and bool(self._speaker))
        self.gate = Gate()
        # The longest that asking takes, which a visitor's time to answer must not include.
        self.request_seconds = self._sounds.longest_request(lib.ESV_PROMPT_DIGITS) if self._speaker else 0
        self._closed = False
        with ExitStack() as parts:
            self._lamps = {
                colour: parts.enter_context(closing(Lamp(Pin(line, settings.chip, settings.active_low))))
                for colour, line in (("green", settings.green), ("red", settings.red))
                if line is not None
            }
            self._lights, self._sound = (parts.enter_context(closing(_Stage())) for _ in range(2))
            self._parts = parts.pop_all()

    def give(self, cue: str, listen_seconds: float = 0, digits: str = "") -> None:
        """With `listen_seconds`, it goes on to ask for speech."""
        if self._closed:
            return
        lights = [*_LOOKS[cue].lights, ("amber", listen_seconds)] if listen_seconds else _LOOKS[cue].lights
        self._lights.start(partial(self._show, lights))
        if self._speaker or self._reader:
            asks = bool(listen_seconds)
            self.gate.playing = playing = Playing(time.monotonic(), asks and bool(self._speaker))
            self._sound.start(partial(self._play, cue, asks, digits, playing))

    def go_dark(self) -> None:
        if not self._closed:
            self._lights.start(partial(self._show, []))

    def test(self) -> None:
        """Plays the tune of an accept, or raises."""
        if self._speaker:
            self._speaker.play(self._sounds.compose("accepted", False), threading.Event())

    def close(self) -> None:
        self._closed = True
        self._parts.close()

    def _show(self, lights: list[tuple[str, float]], cut: threading.Event) -> None:
        try:
            for colour, seconds in [*lights, ("black", 0)]:
                for own, lamp in self._lamps.items():
                    lamp.set(colour in (own, "amber"))
                if self._reader:
                    self._reader.light(colour, seconds)
                if cut.wait(seconds):
                    return
        except Error as error:
            self._emit(Event(event="error", message=str(error)))

    def _play(self, cue: str, asks: bool, digits: str, playing: Playing, cut: threading.Event) -> None:
        try:
            try:
                if self._speaker:
                    self._speaker.play(self._sounds.compose(cue, asks, digits), cut)
                elif self._reader:
                    look = _LOOKS[cue]
                    self._reader.buzz(look.buzz_seconds, look.buzzes)
                    cut.wait(look.buzz_seconds * (2 * look.buzzes - 1))
            finally:
                playing.ended = time.monotonic() + (0 if asks else _ECHO_SECONDS)
        except Error as error:
            self._condition.lost(error)
        else:
            if self._speaker and not cut.is_set():
                self._condition.found(self._speaker.device)
