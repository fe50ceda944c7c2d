"""An OSDP reader, to which we are the panel."""

import math
import queue
import time
from collections.abc import Generator
from contextlib import suppress
from typing import Any

from .badges import CLEAR, ENTER, WIEGAND_BITS, Badge, Keys, Take, Unreadable, from_wiegand
from .osdp_link import Link
from .watching import STEP_SECONDS

# A reader keeps cards through an outage, and tells no age. It has sent them all after so long without one.
_SETTLE_SECONDS = 0.7
_KEYS = {ord(key): key for key in f"0123456789{ENTER}{CLEAR}"} | {0x0D: ENTER, 0x7F: CLEAR}
_TICK_SECONDS = 0.1  # OSDP's unit of time


class OsdpReader:
    def __init__(self, link: Link, take: Take) -> None:
        self._link, self._osdp, self._take = link, link.osdp, take
        self._panel: Any = None  # while the channel is secure

    def serve(self) -> Generator[str | None]:
        def make(info: Any, **options: object) -> Any:
            return self._osdp.ControlPanel([info], event_handler=date, **options)

        def date(_address: int, event: Any) -> int:
            """On the library's thread, which goes on while this one waits for the loop."""
            shown.put((event, link.wire.heard_at))
            return 0

        link, keys, settled_at = self._link, Keys(self._take), math.inf
        shown: queue.SimpleQueue[tuple[Any, float]] = queue.SimpleQueue()
        with link.session(make) as panel:
            try:
                while True:
                    link.wire.check(is_secure := panel.is_sc_active(link.address))
                    self._panel = panel if is_secure else None
                    settled_at = (
                        min(settled_at, time.monotonic() + _SETTLE_SECONDS) if is_secure else math.inf
                    )
                    yield f"OSDP on {link.device}" if time.monotonic() > settled_at else None
                    with suppress(queue.Empty):
                        event, at = shown.get(timeout=STEP_SECONDS)
                        panel.get_event(link.address, timeout=0)  # the library's copy
                        if was_kept := at < settled_at:
                            settled_at = at + _SETTLE_SECONDS
                        self._read(event, at, was_kept, keys)
            finally:
                self._panel = None

    def light(self, colour: str, seconds: float) -> None:
        """For a time only, so that the reader's LED is left at no colour if the line is cut."""
        commands, shown = self._osdp.commands, self._osdp.LEDColor[colour.title()]
        ticks = round(seconds / _TICK_SECONDS) + 1
        state = commands.TemporaryLEDParams(on_color=shown, off_color=shown, on_count=1, timer_count=ticks)
        self._submit(commands.LED(temporary=state))

    def buzz(self, seconds: float, times: int) -> None:
        """With as long a pause after each."""
        ticks = round(seconds / _TICK_SECONDS)
        self._submit(self._osdp.commands.Buzzer(on_count=ticks, off_count=ticks, rep_count=times))

    def _submit(self, command: Any) -> None:
        if panel := self._panel:
            with suppress(RuntimeError):  # it has just been torn down
                panel.submit_command(self._link.address, command)

    def _read(self, event: Any, at: float, was_kept: bool, keys: Keys) -> None:
        if isinstance(event, self._osdp.events.KeyPress):
            for key in map(_KEYS.get, event.data):
                # A digit of unknown age spoils its entry, or the rest would pass for a shorter one.
                keys.press(None if was_kept and key not in (ENTER, CLEAR) else key, at)
        elif isinstance(event, self._osdp.events.CardRead):
            self._take(_card(event, -math.inf if was_kept else at))


def _card(event: Any, at: float) -> Badge | Unreadable:
    if not event.bits:
        return Unreadable("the reader sent a card without bits; set it to send raw or Wiegand data")
    bits = "".join(f"{byte:08b}" for byte in event.data)[: event.bits]
    if len(bits) in WIEGAND_BITS:
        return from_wiegand(bits, at)
    return Badge(f"{len(bits)}:{int(bits, 2):0{-(-len(bits) // 4)}X}", at, bits)
