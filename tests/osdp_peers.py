"""The other ends of OSDP lines: libosdp as a reader or as a panel, on a descriptor that can be cut."""

import os
from contextlib import contextmanager, suppress

import osdp

from edgesv.devices.badges import with_parity

KEY = bytes(range(16))
_QUIET = {"log_level": osdp.LogLevel.Emergency}


def wiegand(number, size=26):
    return with_parity(f"{number:0{size - 2}b}")


def card(bits):
    size = -(-len(bits) // 8)
    return osdp.events.CardRead(data=int(bits.ljust(8 * size, "0"), 2).to_bytes(size), bits=len(bits))


class Cable(osdp.Channel):
    def __init__(self, descriptor):
        os.set_blocking(descriptor, False)
        self.descriptor, self.is_cut = descriptor, False

    def read(self, most):
        with suppress(OSError):
            data = os.read(self.descriptor, most)
            return b"" if self.is_cut else data
        return b""

    def write(self, data):
        with suppress(OSError):
            os.write(self.descriptor, b"" if self.is_cut else data)
        return len(data)

    def flush(self):
        self.read(4096)


@contextmanager
def _running(end):
    end.start()
    try:
        yield end
    finally:
        end.teardown()


def reader_on(cable, key=KEY):
    kinds = osdp.Capability.LEDControl, osdp.Capability.AudibleControl
    abilities = osdp.PDCapabilities([(kind, 1, 1) for kind in kinds])
    return _running(osdp.PeripheralDevice(osdp.PDInfo(0, cable, key), abilities, **_QUIET))


def panel_on(cable, key=KEY):
    return _running(osdp.ControlPanel([osdp.PDInfo(0, cable, key)], **_QUIET))
