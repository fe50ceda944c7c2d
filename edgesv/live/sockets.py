"""The loop's Unix sockets, from both ends."""

import os
import socket
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..errors import Error

_MAX_ADDRESS_BYTES = 100
_CONNECT_SECONDS = 15


@contextmanager
def _address(path: str) -> Iterator[str]:
    """A socket's address is short, so a deep folder is reached through its descriptor."""
    if len(os.fsencode(path)) <= _MAX_ADDRESS_BYTES:
        yield path
        return
    folder = os.open(Path(path).parent, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{folder}/{Path(path).name}"
    finally:
        os.close(folder)


def connect(path: str, seconds: float = _CONNECT_SECONDS) -> socket.socket:
    with ExitStack() as on_failure, _address(path) as address:
        client = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        client.settimeout(seconds)
        client.connect(address)
        on_failure.pop_all()
        return client


def unreachable(path: str, error: Exception | None = None) -> Error:
    cause = getattr(error, "strerror", None) or "no answer"
    return Error(f"cannot reach `edgesv run` at {path!r}: {cause}")


class Server:
    """Listens at a path, without blocking. `job` completes "cannot ..."."""

    def __init__(self, path: str, mode: int, job: str, report: Callable[[Error], None]) -> None:
        self._path, self._mode = os.fspath(Path(path).absolute()), mode
        self._job, self._report = job, report
        self._trouble: str | None = None
        self._listen()

    def owns_path(self) -> bool:
        with suppress(OSError):
            return os.path.samestat(os.lstat(self._path), self._file)
        return False

    def mend(self) -> None:
        """Makes the socket again, if it was deleted."""
        if self.owns_path():
            return
        lost = self.socket
        try:
            self._listen()
        except Error as error:
            if self._trouble != (trouble := str(error)):
                self._trouble = trouble
                self._report(error)
        else:
            lost.close()
            self._trouble = None
            self._report(Error(f"the socket {self._path!r} was deleted, and has been made again"))

    def wake(self) -> None:
        """Whoever waits for a client."""
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        if self.owns_path():
            with suppress(OSError):
                Path(self._path).unlink()
        self.socket.close()

    def _listen(self) -> None:
        server = socket.socket(socket.AF_UNIX)
        try:
            self._clear_leftover()
            with _address(self._path) as address:
                server.bind(address)
            Path(self._path).chmod(self._mode)  # nobody can connect before `listen`
            self._file, self.nobody_at = os.lstat(self._path), time.monotonic()
            server.listen()
        except OSError as error:
            server.close()
            raise Error(f"cannot {self._job} at {self._path!r}: {error.strerror or error}") from None
        server.setblocking(False)
        self.socket = server

    def _clear_leftover(self) -> None:
        try:
            connect(self._path).close()
        except FileNotFoundError:
            return
        except ConnectionRefusedError:
            if stat.S_ISSOCK(os.lstat(self._path).st_mode):
                Path(self._path).unlink()
        else:
            raise OSError("another `edgesv run` listens there")
