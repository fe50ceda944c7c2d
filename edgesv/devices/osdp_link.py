"""One end of an OSDP line through libosdp, always in the secure channel.

libosdp takes 8 s to notice a silent line, retries 300 s later, and keeps what was queued meanwhile. So a
session here ends at the first silence, and the next starts with nothing.
"""

import math
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ..errors import Error
from ..files import read_text

LAST_ADDRESS = 126
_BAUDS = 9600, 19200, 38400, 57600, 115200, 230400
_SILENT_SECONDS = 2
_HANDSHAKE_SECONDS = 4
_WRITE_SECONDS = 0.5
_PUBLISHED_KEY = bytes(range(0x30, 0x40))  # the standard's own, for installing


def check_baud(baud: int) -> None:
    if baud not in _BAUDS:
        raise Error(f"baud must be one of {', '.join(map(str, _BAUDS))}, not {baud}")


class Wire:
    """libosdp's channel. It raises nothing into the library, and carries nothing once it has failed."""

    def __init__(self, port: Any) -> None:
        self._port = port
        self._heard_at = self._secure_at = time.monotonic()
        self._failure: str | None = None
        self.deadline = math.inf  # for something that must leave by then, or never

    def read(self, most: int) -> bytes:
        if data := self._use(self._port.read, most):
            self._heard_at = time.monotonic()
        return data or b""

    def write(self, data: bytes) -> int:
        self._use(self._port.write, data)
        return len(data)

    def flush(self) -> None:
        self.read(self._use(lambda: self._port.in_waiting) or 0)

    def check(self, is_secure: bool) -> None:
        """Raises if the session is over."""
        self._secure_at = time.monotonic() if is_secure else self._secure_at
        self._look_at_the_time()
        if self._failure:
            raise Error(f"OSDP on {self._port.name!r}: {self._failure}")

    def _look_at_the_time(self) -> None:
        now = time.monotonic()
        if self._failure:
            return
        if now - self._heard_at > _SILENT_SECONDS:
            self._failure = "the other end is silent; check the wires, address, baud and key"
        elif now - self._secure_at > _HANDSHAKE_SECONDS:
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
        if not re.fullmatch(r"[0-9A-Fa-f]{32}", text := read_text(key_file).strip()):
            raise Error(f"{key_file!r} must hold an OSDP key: 32 hexadecimal digits")
        self._key = bytes.fromhex(text)
        if self._key == _PUBLISHED_KEY:
            raise Error(f"{key_file!r} holds OSDP's default key, which everyone knows; make a random one")

    @contextmanager
    def session(self, make: Callable[..., Any]) -> Iterator[tuple[Any, Wire]]:
        """`make` turns a PDInfo and a log level into a ControlPanel or a PeripheralDevice."""
        try:
            port = self._serial.Serial(
                self.device, self._baud, timeout=0, write_timeout=_WRITE_SECONDS, exclusive=True
            )
        except (OSError, ValueError) as error:
            raise Error(f"cannot open {self.device!r}: {getattr(error, 'strerror', None) or error}") from None
        with port:
            wire, flags = Wire(port), [self.osdp.LibFlag.EnforceSecure]
            info = self.osdp.PDInfo(self.address, wire, self._key, flags=flags, baud_rate=self._baud)
            end = make(info, log_level=self.osdp.LogLevel.Emergency)
            end.start()
            try:
                yield end, wire
            finally:
                end.teardown()
