"""A Wiegand reader or keypad on two GPIO lines. The kernel dates each pulse, so a busy loop loses none."""

from collections.abc import Generator

from .badges import CLEAR, ENTER, Keys, Take, from_wiegand
from .gpio import Pin, load_gpiod, naming_errors, on_its_chip
from .watching import STEP_SECONDS

_BUFFER_EVENTS = 1024  # the default, 16 a line, is less than a card
_MOST_BITS = 256
_KEYS = dict(enumerate(f"0123456789{CLEAR}{ENTER}"))
_INVERT = str.maketrans("01", "10")


class Wiegand:
    def __init__(self, chip: str, d0: int | str, d1: int | str, gap_seconds: float, take: Take) -> None:
        self._gpiod, self._gap, self._take = load_gpiod(), gap_seconds, take
        self._d0, self._d1 = Pin(d0, chip), d1

    def serve(self) -> Generator[str]:
        pin, line = on_its_chip(self._d0), self._gpiod.line
        both = {
            (pin.line, self._d1): self._gpiod.LineSettings(
                edge_detection=line.Edge.FALLING, bias=line.Bias.PULL_UP
            )
        }
        keys, bits, last_at, number = Keys(self._take), "", 0.0, 0
        with (
            naming_errors(pin, self._d1),
            self._gpiod.request_lines(
                pin.chip, config=both, consumer="edgesv", event_buffer_size=_BUFFER_EVENTS
            ) as lines,
        ):
            while True:
                yield f"Wiegand on {pin.line} and {self._d1}"
                if lines.wait_edge_events(self._gap if bits else STEP_SECONDS):
                    for pulse in lines.read_edge_events():
                        if bits and pulse.timestamp_ns / 1e9 - last_at > self._gap:
                            bits = self._end(bits, last_at, keys)
                        bits += "?" * (pulse.global_seqno != number + 1)  # the kernel dropped some
                        bits = (bits + str(lines.offsets.index(pulse.line_offset)))[-_MOST_BITS:]
                        last_at, number = pulse.timestamp_ns / 1e9, pulse.global_seqno
                elif bits:
                    bits = self._end(bits, last_at, keys)

    def _end(self, bits: str, at: float, keys: Keys) -> str:
        if "?" in bits:
            keys.press(None, at)
        elif len(bits) == 4 or (len(bits) == 8 and bits[:4].translate(_INVERT) == bits[4:]):
            keys.press(_KEYS.get(int(bits[-4:], 2)), at)
        elif len(bits) <= 8:  # noise, or a key that is damaged
            keys.press(None, at)
        else:
            self._take(from_wiegand(bits, at))
        return ""
