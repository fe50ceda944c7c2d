"""A USB reader or keypad that types, through evdev. It is grabbed, so that no console gets its keys."""

import fcntl
import select
import string
import struct
import time
from collections.abc import Generator
from contextlib import ExitStack, closing, suppress
from typing import Any

from ..errors import Error
from .badges import CLEAR, ENTER, Keys, Take
from .causes import cause_of
from .watching import STEP_SECONDS

_EVIOCSCLOCKID = 0x400445A0  # which evdev lacks. By default keys are dated by the wall clock, which may jump
_DOWN = 1
_MEANINGS = {
    **{key: key for key in string.digits + string.ascii_uppercase},
    **{f"KP{digit}": digit for digit in string.digits},
    **dict.fromkeys(["ENTER", "KPENTER"], ENTER),
    **dict.fromkeys(["ESC", "BACKSPACE", "DELETE", "KPASTERISK"], CLEAR),
    **dict.fromkeys(["LEFTSHIFT", "RIGHTSHIFT", "CAPSLOCK", "NUMLOCK"], ""),
}


class Keyboard:
    def __init__(self, wanted: str, take: Take) -> None:
        try:
            import evdev
        except ImportError:
            raise Error("a USB reader needs evdev: sudo apt install python3-evdev") from None
        self._evdev: Any = evdev
        self._wanted, self._take = wanted, take
        self._meanings = {evdev.ecodes.ecodes[f"KEY_{key}"]: meaning for key, meaning in _MEANINGS.items()}

    def serve(self) -> Generator[str]:
        codes, keys = self._evdev.ecodes, Keys(self._take, is_keypad=False)
        try:
            with ExitStack() as opened:
                device = self._find(opened)
                fcntl.ioctl(device.fd, _EVIOCSCLOCKID, struct.pack("i", time.CLOCK_MONOTONIC))
                device.grab()
                while True:
                    yield device.name
                    for event in device.read() if select.select([device.fd], [], [], STEP_SECONDS)[0] else ():
                        if (event.type, event.code) == (codes.EV_SYN, codes.SYN_DROPPED):
                            keys.press(None, event.timestamp())
                        elif (event.type, event.value) == (codes.EV_KEY, _DOWN):
                            keys.press(self._meanings.get(event.code), event.timestamp())
        except (OSError, UnicodeDecodeError) as error:
            raise Error(f"cannot use the reader {self._wanted!r}: {cause_of(error, 'input')}") from None

    def _find(self, opened: ExitStack) -> Any:
        if self._wanted.startswith("/"):
            return opened.enter_context(closing(self._evdev.InputDevice(self._wanted)))
        with ExitStack() as candidates:
            enter = {code for code, meaning in self._meanings.items() if meaning == ENTER}
            typing = []
            for path in sorted(self._evdev.list_devices()):
                # Unplugged just now, or with a name or serial number that evdev cannot decode.
                with suppress(OSError, UnicodeDecodeError):
                    device = candidates.enter_context(closing(self._evdev.InputDevice(path)))
                    if enter.intersection(device.capabilities().get(self._evdev.ecodes.EV_KEY, ())):
                        typing.append(device)
        found = [device for device in typing if self._wanted.casefold() in device.name.casefold()]
        if len(found) == 1:
            return opened.enter_context(closing(self._evdev.InputDevice(found[0].path)))
        names = ", ".join(repr(device.name) for device in found or typing) or "none"
        if found:
            raise Error(f"several readers match {self._wanted!r}: {names}; give a path in /dev/input/by-path")
        raise Error(f"no reader matches {self._wanted!r}; available to the group input: {names}")
