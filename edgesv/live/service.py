"""What a service manager expects of the process."""

import os
import signal
import socket
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress

STOP_SIGNALS = signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT


@contextmanager
def stopping_on_signals(stop: Callable[[], None], numbers: Iterable[int] = STOP_SIGNALS) -> Iterator[None]:
    """Left to their defaults, they would end the process with the relay as it was, and the log unsaved."""
    with ExitStack() as handlers:
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                if (usual := signal.getsignal(number)) in (signal.SIG_DFL, signal.default_int_handler):
                    signal.signal(number, lambda *_: stop())
                    handlers.callback(signal.signal, number, usual)
        yield


def notify(state: str) -> None:
    """sd_notify(3). It does nothing unless systemd started the process."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.setblocking(False)
            manager.sendto(state.encode(), "\0" + address[1:] if address.startswith("@") else address)
