"""What a reader gives."""

import math
from collections.abc import Callable
from typing import NamedTuple


class Badge(NamedTuple):
    id: str
    read_after: float  # by time.monotonic: the earliest that it can have been shown
    bits: str | None = None  # of a card as it was sent, in 0s and 1s
    is_typed: bool = False


class Unreadable(NamedTuple):
    """Something was shown, and it is no badge. `why` holds none of its data."""

    why: str


type Take = Callable[[Badge | Unreadable], object]

WIEGAND_BITS = 26, 34
ENTER, CLEAR = "#", "*"
_NUMBER_DIGITS = 10
_MOST_KEYS = 63  # with its Enter, what one OSDP message holds
_KEY_SECONDS = 5  # between two keys of one entry


def with_parity(data: str) -> str:
    """Wiegand's: even over the first half, and odd over the second."""
    half = len(data) // 2
    return f"{data[:half].count('1') % 2}{data}{1 - data[half:].count('1') % 2}"


def from_wiegand(bits: str, read_after: float) -> Badge | Unreadable:
    if len(bits) not in WIEGAND_BITS:
        return Unreadable(f"the reader sent {len(bits)} bits, and a card has 26 or 34")
    if with_parity(bits[1:-1]) != bits:
        return Unreadable("the card's parity is wrong; if it always is, swap d0 and d1")
    return Badge(f"{int(bits[1:-1], 2):0{_NUMBER_DIGITS}}", read_after, bits)


class Keys:
    """Gathers an entry, key by key. One that may have lost a key never passes for a shorter one."""

    def __init__(self, take: Take, is_keypad: bool = True) -> None:
        self._take, self._is_keypad = take, is_keypad
        self._typed, self._is_spoilt, self._pressed_at = "", False, -math.inf

    def press(self, key: str | None, at: float) -> None:
        """None is a key that was lost, or is unknown."""
        if key == CLEAR or at - self._pressed_at > _KEY_SECONDS:
            self._typed, self._is_spoilt = "", False
        self._pressed_at = at
        if key == ENTER:
            typed, is_spoilt, self._typed, self._is_spoilt = self._typed, self._is_spoilt, "", False
            if is_spoilt:
                self._take(Unreadable("part of the entry was lost, or is neither a letter nor a digit"))
            elif typed:
                self._take(Badge(typed, at, is_typed=self._is_keypad))
        elif key is None or len(self._typed) == _MOST_KEYS:
            self._is_spoilt = True
        elif key != CLEAR:
            self._typed += key
