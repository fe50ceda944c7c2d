"""An access panel, to which we are an OSDP reader that gives a badge only once the voice has confirmed it."""

import math
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any

from ..errors import Error
from ..events import Event
from ..options import Options, within
from .badges import WIEGAND_BITS, Badge, with_parity
from .osdp_link import LAST_ADDRESS, Link, check_baud
from .watching import STEP_SECONDS

_FRESH_SECONDS = 2


@dataclass(frozen=True)
class PanelSettings(Options):
    device: str
    key_file: str
    address: int = within(0, LAST_ADDRESS, 0)
    baud: int = 9600
    card_bits: int = 34

    def __post_init__(self) -> None:
        super().__post_init__()
        check_baud(self.baud)
        if self.card_bits not in WIEGAND_BITS:
            raise Error(f"card_bits must be 26 or 34, not {self.card_bits}")


class Panel:
    def __init__(self, settings: PanelSettings, emit: Callable[[Event], object]) -> None:
        self._link = Link(settings.device, settings.baud, settings.address, settings.key_file)
        self._osdp, self._card_bits, self._emit = self._link.osdp, settings.card_bits, emit
        self._reader: Any = None  # while the channel is secure
        self._passing: str | None = None  # whose badge waits for the panel's next poll
        self._was_sent = False

    def pass_on(self, name: str, badge: Badge) -> None:
        """It leaves at once or never. Raises if it cannot be offered."""
        event, reader = self._as_event(badge), self._reader
        if reader and not self._passing:
            with reader.lock:  # which the library holds while it serves the line
                if self._reader is reader and reader.is_sc_active() and reader.submit_event(event):
                    self._was_sent, self._passing = False, name
                    self._link.wire.deadline = time.monotonic() + _FRESH_SECONDS
                    return
        raise Error("the badge was not passed on, since the panel is not listening")

    def serve(self) -> Generator[str | None]:
        def make(info: Any, **options: object) -> Any:
            kinds = osdp.Capability.CardDataFormat, osdp.Capability.LEDControl, osdp.Capability.AudibleControl
            abilities = osdp.PDCapabilities([(kind, 1, 1) for kind in kinds])
            handlers = {"command_handler": self._obey, "event_completion_handler": settle}
            return osdp.PeripheralDevice(info, abilities, **handlers, **options)

        def settle(_event: object, status: Any) -> None:
            if status == osdp.CompletionStatus.Ok:
                self._was_sent, wire.deadline = True, math.inf

        osdp, wire = self._osdp, self._link.wire
        try:
            with self._link.session(make) as reader:
                try:
                    while True:
                        wire.check(is_secure := reader.is_sc_active())
                        self._reader = reader if is_secure else None
                        yield f"OSDP on {self._link.device}" if is_secure else None
                        reader.get_command(STEP_SECONDS)  # the library's copy
                        if self._passing and self._was_sent:
                            self._end_passing()
                finally:
                    with reader.lock:
                        self._reader = None
        finally:
            if self._passing:
                self._end_passing()

    def _end_passing(self) -> None:
        name, was_sent, self._passing = self._passing, self._was_sent, None
        failure = Event(
            event="error", message="the badge was not passed on, since the panel did not ask for it"
        )
        self._emit(Event(event="badge_passed", name=name) if was_sent else failure)

    def _obey(self, command: Any) -> Any:
        """A panel expects its lights and beeps to be taken. It can drive nothing here, and set no key."""
        commands, kinds = self._osdp.commands, self._osdp.StatusReportType
        if isinstance(command, commands.Status):
            return commands.Status(type=command.type, report=bytes(2 if command.type == kinds.Local else 0))
        if not isinstance(command, commands.LED | commands.Buzzer):
            raise self._osdp.NakError(self._osdp.NakCode.Record)
        return None

    def _as_event(self, badge: Badge) -> Any:
        events, bits, size = self._osdp.events, badge.bits, self._card_bits - 2
        if badge.is_typed:
            return events.KeyPress(data=badge.id.encode() + b"\r")
        if not bits:
            if not (badge.id.isascii() and badge.id.isdecimal() and int(badge.id) < 1 << size):
                raise Error(
                    f"the badge was not passed on, since it is no number that fits {self._card_bits} bits"
                )
            bits = with_parity(f"{int(badge.id):0{size}b}")
        data = bytes(int(bits[start : start + 8].ljust(8, "0"), 2) for start in range(0, len(bits), 8))
        return events.CardRead(data=data, bits=len(bits))
