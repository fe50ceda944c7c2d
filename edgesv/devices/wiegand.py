"""A Wiegand reader or keypad on two GPIO lines. The kernel dates each pulse, so a busy loop loses none."""

from collections.abc import Generator
from operator import attrgetter

from .badges import CLEAR, ENTER, Keys, Take, Unreadable, from_wiegand
from .gpio import Pin, load_gpiod, naming_errors, on_its_chip
from .watching import STEP_SECONDS

_BUFFER_EVENTS = 1024  # the default, 16 a line, is less than a card
_MOST_BITS = 256
_KEYS = dict(enumerate(f"0123456789{CLEAR}{ENTER}"))
_INVERT = str.maketrans("01", "10")


class _Frame:
    """Pulses by the kernel's numbers: a thread for each line queues them, so they may come out of order."""

    def __init__(self, after: int) -> None:
        self._after, self._bits = after, dict[int, int]()
        self.last, self.at = 0, 0.0

    def add(self, number: int, bit: int, at: float) -> None:
        if len(self._bits) < _MOST_BITS:
            self._bits[number] = bit
        self.last, self.at = max(self.last, number), at

    def bits(self, following: int) -> str:
        """With a ? if the kernel dropped any since the last frame, and before the number `following`."""
        is_whole = len(self._bits) == following - self._after - 1
        return "".join(str(bit) for _, bit in sorted(self._bits.items())) + "?" * (not is_whole)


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
        keys, frame = Keys(self._take), _Frame(0)
        with (
            naming_errors(pin, self._d1),
            self._gpiod.request_lines(
                pin.chip, config=both, consumer="edgesv", event_buffer_size=_BUFFER_EVENTS
            ) as lines,
        ):
            while True:
                yield f"Wiegand on {pin.line} and {self._d1}"
                if lines.wait_edge_events(self._gap if frame.last else STEP_SECONDS):
                    for pulse in sorted(lines.read_edge_events(), key=attrgetter("global_seqno")):
                        number, at = pulse.global_seqno, pulse.timestamp_ns / 1e9
                        if frame.last and at - frame.at > self._gap:
                            self._end(frame.bits(number), frame.at, keys)
                            frame = _Frame(frame.last)
                        frame.add(number, lines.offsets.index(pulse.line_offset), at)
                elif frame.last:
                    self._end(frame.bits(frame.last + 1), frame.at, keys)
                    frame = _Frame(frame.last)

    def _end(self, bits: str, at: float, keys: Keys) -> None:
        if "?" in bits:
            keys.press(None, at)
            self._take(Unreadable("the reader's pulses came faster than they were read; check for noise"))
        elif len(bits) == 4 or (len(bits) == 8 and bits[:4].translate(_INVERT) == bits[4:]):
            keys.press(_KEYS.get(int(bits[-4:], 2)), at)
        elif len(bits) <= 8:  # noise, or a key that is damaged
            keys.press(None, at)
        else:
            self._take(from_wiegand(bits, at))
