"""One end of an OSDP line through libosdp, always in the secure channel.

libosdp takes 8 s to notice a silent line, retries 300 s later, and keeps what was queued meanwhile. So a
session here ends at the first silence, and the next starts with nothing.
"""

import math
import re
import termios
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ..errors import Error
from ..files import read_text
from .causes import cause_of

LAST_ADDRESS = 126
_BAUDS = 9600, 19200, 38400, 57600, 115200, 230400
_SILENT_SECONDS = 2
_HANDSHAKE_SECONDS = 4
_WRITE_SECONDS = 0.5
_KNOWN_KEYS = bytes(range(0x30, 0x40)), bytes(16)  # the first is the standard's own, for installing


def check_baud(baud: int) -> None:
    if baud not in _BAUDS:
        raise Error(f"baud must be one of {', '.join(map(str, _BAUDS))}, not {baud}")


class Wire:
    """libosdp's channel. It raises nothing into the library, and carries nothing once it has failed."""

    def begin(self, port: Any) -> None:
        """A session. One wire serves them all, since the library never frees a channel."""
        self._port = port
        self.heard_at = self._insecure_since = self._written_at = time.monotonic()
        self._written = b""
        self._failure: str | None = None
        self.deadline = math.inf  # for something that must leave by then, or never

    def read(self, most: int) -> bytes:
        now = time.monotonic()  # first, so that what waited through a stall is not dated after it
        if data := self._use(self._port.read, most):
            self.heard_at = now
        return data or b""

    def write(self, data: bytes) -> int:
        """Returns 0 if it did not leave, so that the library does not report it as sent."""
        if data != self._written:
            self._written, self._written_at = data, time.monotonic()
        elif time.monotonic() - self._written_at > _SILENT_SECONDS:  # the library would repeat it for 8 s
            self._failure = self._failure or "the other end takes no message; check the wires and baud"
        self._use(self._port.write, data)
        return 0 if self._failure else len(data)

    def flush(self) -> None:
        self.read(self._use(lambda: self._port.in_waiting) or 0)

    def check(self, is_secure: bool) -> None:
        """Raises if the session is over."""
        self._insecure_since = math.inf if is_secure else min(self._insecure_since, time.monotonic())
        self._look_at_the_time()
        if self._failure:
            raise Error(f"OSDP on {self._port.name!r}: {self._failure}")

    def _look_at_the_time(self) -> None:
        now = time.monotonic()
        if self._failure:
            return
        if now - self.heard_at > _SILENT_SECONDS:
            self._failure = "the other end is silent; check the wires, address, baud and key"
        elif now - self._insecure_since > _HANDSHAKE_SECONDS:
            self._failure = "there is no secure channel; check the address, baud and key"
        elif now > self.deadline:
            self._failure = "the panel did not ask for the badge in time"

    def _use(self, call: Callable[..., Any], *arguments: object) -> Any:
        self._look_at_the_time()
        try:
            return None if self._failure else call(*arguments)
        except OSError:
            self._failure = "the serial port was unplugged, or its driver failed"
            return None


class Link:
    def __init__(self, device: str, baud: int, address: int, key_file: str) -> None:
        try:
            import osdp
            import serial
        except ImportError:
            raise Error("OSDP needs libosdp and pyserial: pip install 'edgesv[osdp]'") from None
        self.osdp: Any = osdp
        self._serial: Any = serial
        self.device, self.address, self._baud = device, address, baud
        self.wire = Wire()
        if not re.fullmatch(r"[0-9A-Fa-f]{32}", text := read_text(key_file).strip()):
            raise Error(f"{key_file!r} must hold an OSDP key: 32 hexadecimal digits")
        self._key = bytes.fromhex(text)
        if self._key in _KNOWN_KEYS:
            raise Error(f"{key_file!r} holds a default key, which everyone knows; make a random one")

    @contextmanager
    def session(self, make: Callable[..., Any]) -> Iterator[Any]:
        """`make` turns a PDInfo and a log level into a ControlPanel or a PeripheralDevice."""
        try:
            port = self._serial.Serial(
                self.device, self._baud, timeout=0, write_timeout=_WRITE_SECONDS, exclusive=True
            )
        except (OSError, ValueError, termios.error) as error:  # pyserial lets the last through
            raise Error(f"cannot open {self.device!r}: {cause_of(error, 'dialout')}") from None
        with port:
            self.wire.begin(port)
            flags = [self.osdp.LibFlag.EnforceSecure]
            info = self.osdp.PDInfo(self.address, self.wire, self._key, flags=flags, baud_rate=self._baud)
            end = make(info, log_level=self.osdp.LogLevel.Emergency)
            end.start()
            try:
                yield end
            finally:
                end.teardown()
