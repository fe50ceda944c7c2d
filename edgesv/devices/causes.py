"""Why a device cannot be opened, in words that say what to do."""

import errno
import os


def cause_of(error: Exception, group: str) -> str:
    """`group` is the one that may use such devices."""
    number = error.args[0] if error.args else None  # termios.error has no `errno`
    if number in (errno.EBUSY, errno.EWOULDBLOCK):  # the second is a serial port's lock
        return "it is in use, perhaps by the running service or another table of the settings"
    if number == errno.EACCES:
        return f"permission denied; add the user to the group {group}"
    if number == errno.EPERM:
        return "not permitted; see DeviceAllow in the service's unit"
    return os.strerror(number) if isinstance(number, int) else str(error)
