"""A relay, a button and LEDs, through gpiod 2."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import replace
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

from ..errors import Error
from ..options import Options, within
from .causes import cause_of

DEFAULT_CHIP = "/dev/gpiochip0"
_DEBOUNCE = timedelta(milliseconds=10)


@dataclass(frozen=True)
class RelaySettings(Options):
    active_low: bool  # no default: a wrong guess holds the door open
    line: int | str = within(0, 65535)
    chip: str = DEFAULT_CHIP
    pulse_seconds: float = within(0.05, 30, 3)


@dataclass(frozen=True)
class ButtonSettings(Options):
    line: int | str = within(0, 65535)
    active_low: bool = True
    chip: str = DEFAULT_CHIP


@dataclass(frozen=True)
class Pin:
    line: int | str
    chip: str = DEFAULT_CHIP
    active_low: bool = False


type _Wired = RelaySettings | ButtonSettings | Pin


def load_gpiod() -> Any:
    try:
        import gpiod
        import gpiod.line
    except ImportError:
        raise Error("a GPIO line needs gpiod 2: pip install 'edgesv[gpio]'") from None
    return gpiod


@contextmanager
def naming_errors(settings: _Wired, *others: int | str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        cause = cause_of(error, "gpio")
        # gpiod raises the same for a missing chip and for a name that the chip does not have.
        if isinstance(error, FileNotFoundError) and Path(settings.chip).exists():
            cause = "there is no such line; `gpioinfo` lists each chip's"
        lines = " or ".join(map(repr, [settings.line, *others]))
        raise Error(f"cannot use line {lines} of {settings.chip!r}: {cause}") from None


def _has_line(path: Path, name: str) -> bool:
    with load_gpiod().Chip(str(path)) as chip, suppress(FileNotFoundError):
        chip.line_offset_from_id(name)
        return True
    return False


def on_its_chip[Settings: (RelaySettings, ButtonSettings, Pin)](settings: Settings) -> Settings:
    """Kernels number their chips differently, so a name that the default chip lacks is sought on the rest."""
    name, default = settings.line, Path(settings.chip)
    if isinstance(name, int) or settings.chip != type(settings).chip:
        return settings
    with naming_errors(settings):
        if default.exists() and _has_line(default, name):
            return settings
    found = []
    for path in sorted({path.resolve() for path in default.parent.glob("gpiochip*")}):
        with naming_errors(candidate := replace(settings, chip=str(path))):
            found += [candidate] if _has_line(path, name) else []
    if len(found) > 1:
        chips = " and ".join(candidate.chip for candidate in found)
        raise Error(f"{chips} each have a line {name!r}; choose one with `chip`")
    return found[0] if found else settings


def _request(settings: _Wired, **options: object) -> Any:
    gpiod = load_gpiod()
    line = gpiod.LineSettings(active_low=settings.active_low, **options)
    with naming_errors(settings):
        return gpiod.request_lines(settings.chip, consumer="edgesv", config={settings.line: line})


class _Output:
    """It is off at first, and at last."""

    def __init__(self, settings: RelaySettings | Pin) -> None:
        line = load_gpiod().line
        self._settings, self._values = settings, line.Value
        # The level goes with the request, so the line is never driven the other way first.
        self._request = _request(settings, direction=line.Direction.OUTPUT, output_value=line.Value.INACTIVE)

    def set(self, is_on: bool) -> None:
        with naming_errors(self._settings):
            self._request.set_value(
                self._settings.line, self._values.ACTIVE if is_on else self._values.INACTIVE
            )

    def close(self) -> None:
        try:
            self.set(False)  # a Raspberry Pi keeps a released line's level
        finally:
            self._request.release()


class Lamp(_Output):
    def __init__(self, pin: Pin) -> None:
        super().__init__(on_its_chip(pin))


class Relay:
    """A timer ends each pulse, so a busy or stuck loop cannot hold the door open."""

    def __init__(self, settings: RelaySettings) -> None:
        self._settings = settings
        self._lock = threading.RLock()
        self._timer: threading.Timer | None = None
        self._failure: Error | None = None
        self._closed = False
        self._line = _Output(on_its_chip(settings))

    def pulse(self) -> None:
        with self._lock:
            if self._closed:
                return
            if self._timer:
                self._timer.cancel()
            self._timer = threading.Timer(self._settings.pulse_seconds, self._end_pulse)
            self._timer.start()
            self._line.set(True)

    def check(self) -> None:
        """Raises if a pulse could not be ended."""
        if self._failure:
            raise self._failure

    def close(self) -> None:
        with self._lock:
            if self._closed:
                return
            if self._timer:
                self._timer.cancel()
            self._timer, self._closed = None, True
            self._line.close()

    def _end_pulse(self) -> None:
        with self._lock:
            try:
                if self._timer is threading.current_thread():
                    self._line.set(False)
            except Error as error:
                self._failure = error


class Button:
    def __init__(self, settings: ButtonSettings) -> None:
        line = load_gpiod().line
        self._settings, self._active = on_its_chip(settings), line.Value.ACTIVE
        bias = line.Bias.PULL_UP if settings.active_low else line.Bias.PULL_DOWN
        self._request = _request(
            self._settings, direction=line.Direction.INPUT, bias=bias, debounce_period=_DEBOUNCE
        )

    def is_pressed(self) -> bool:
        with naming_errors(self._settings):
            return bool(self._request.get_value(self._settings.line) == self._active)

    def close(self) -> None:
        self._request.release()
