"""The table [reader], and the reader that it names."""

from dataclasses import dataclass, fields

from ..errors import Error
from ..options import Options, within
from .badges import Take
from .gpio import DEFAULT_CHIP
from .osdp_link import LAST_ADDRESS, check_baud
from .watching import Device

# For each kind, the keys that it needs and those that it may have.
_KEYS = {
    "keyboard": (("device",), ()),
    "wiegand": (("d0", "d1"), ("chip", "frame_gap_seconds")),
    "osdp": (("device", "key_file"), ("address", "baud")),
}


@dataclass(frozen=True)
class ReaderSettings(Options):
    kind: str
    device: str | None = None
    d0: int | str | None = within(0, 65535, None)
    d1: int | str | None = within(0, 65535, None)
    chip: str = DEFAULT_CHIP
    frame_gap_seconds: float = within(0.005, 0.5, 0.03)
    key_file: str | None = None
    address: int = within(0, LAST_ADDRESS, 0)
    baud: int = 9600

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.kind not in _KEYS:
            raise Error(f"kind must be one of {', '.join(_KEYS)}, not {self.kind!r:.40}")
        needed, optional = _KEYS[self.kind]
        for option in fields(self)[1:]:
            is_given = getattr(self, option.name) != option.default
            if option.name in needed and not is_given:
                raise Error(f"{option.name} is required for the kind {self.kind!r}")
            if is_given and option.name not in needed + optional:
                raise Error(f"{option.name} has no effect for the kind {self.kind!r}")
        if self.d0 is not None and self.d0 == self.d1:
            raise Error("d0 and d1 must be two lines")
        check_baud(self.baud)


def make_reader(settings: ReaderSettings, take: Take) -> Device:
    """It raises for what trying again cannot mend, such as a missing library."""
    device = settings.device or ""
    if settings.d0 is not None and settings.d1 is not None:
        from .wiegand import Wiegand

        return Wiegand(settings.chip, settings.d0, settings.d1, settings.frame_gap_seconds, take)
    if settings.key_file:
        from .osdp_link import Link
        from .osdp_reader import OsdpReader

        return OsdpReader(Link(device, settings.baud, settings.address, settings.key_file), take)
    from .keyboard import Keyboard

    return Keyboard(device, take)
