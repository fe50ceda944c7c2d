"""The page behind cheroot, with or without TLS."""

import logging
import socket
import ssl
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from cheroot import wsgi
from cheroot.server import HTTPConnection, HTTPRequest
from cheroot.ssl.builtin import BuiltinSSLAdapter

from ..errors import Error
from ..live.config import Config
from ..live.web_settings import WebSettings
from .access import Access, read_password
from .app import make_app
from .backup import sweep
from .door import Door
from .guards import MOST_UPLOAD_BYTES, Hosts

_THREADS = 24
_IDLE_SECONDS = 10
_MOST_HEADER_BYTES = _BLOCK_BYTES = 1 << 15
_GLANCE_SECONDS = 0.1


class _Tls(BuiltinSSLAdapter):
    def __init__(self, cert_file: str, key_file: str) -> None:
        try:
            # First without a passphrase, for which OpenSSL would otherwise ask at the terminal.
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(cert_file, key_file, password="")
            super().__init__(cert_file, key_file)
        except (OSError, ValueError) as error:
            raise Error(
                f"cannot load [web]'s cert_file and key_file, as PEM without a passphrase: {error}"
            ) from None

    def names(self) -> list[str]:
        """Those in the certificate."""
        fields: dict[str, str] = self._server_env  # type: ignore[attr-defined]
        keys = "SSL_SERVER_SAN_DNS_", "SSL_SERVER_S_DN_CN"
        return [name for key, name in fields.items() if key.startswith(keys)]

    def wrap(self, sock: socket.socket) -> tuple[ssl.SSLSocket, dict[str, str]]:
        """cheroot would shake hands on the thread that accepts, where one silent client stalls all others."""
        wrapped = self.context.wrap_socket(sock, server_side=True, do_handshake_on_connect=False)
        return wrapped, {"wsgi.url_scheme": "https", "HTTPS": "on"}


class _Request(HTTPRequest):
    def respond(self) -> None:
        """cheroot reads a chunk's first line without any limit. No browser sends a form in chunks."""
        if self.chunked_read:
            self.close_connection = True
            self.simple_response("411 Length Required", "Send the request with a Content-Length.")
        else:
            super().respond()

    def send_headers(self) -> None:
        """cheroot would read what is left of a refused body in one piece; or after a 413 not at all, so that
        the sender sees a broken connection in place of the answer."""
        while self.rfile.remaining > 0 and self.rfile.read(_BLOCK_BYTES):
            pass
        super().send_headers()


class _Connection(HTTPConnection):
    RequestHandlerClass = _Request

    def close(self) -> None:
        """cheroot leaves its writer open, to flush later into a closed socket what a client left unread."""
        self.wfile.raw.close()
        super().close()


class _Cheroot(wsgi.Server):
    ConnectionClass = _Connection
    max_request_header_size = _MOST_HEADER_BYTES
    max_request_body_size = 2 * MOST_UPLOAD_BYTES  # up to here the page itself explains the limit

    def error_log(self, msg: str = "", level: int = logging.INFO, traceback: Any = False) -> None:
        """A client that hangs up, or distrusts the certificate, is no fault of ours."""
        if not isinstance(sys.exception(), OSError):
            super().error_log(msg, level, traceback)


class Server:
    def __init__(self, config: Config, settings: WebSettings, on_warning: Callable[[Error], None]) -> None:
        access = Access(read_password(settings.password_file, on_warning))
        cert_file = settings.cert_file
        tls = _Tls(cert_file, settings.key_file or cert_file) if cert_file else None
        self._door, self._url, self._stopping = Door(config), settings.url, False
        app = make_app(self._door, settings, access, Hosts(settings, tls.names() if tls else []))
        self._cheroot = _Cheroot(
            (settings.host, settings.port),
            app,
            numthreads=_THREADS,
            server_name="edgesv",
            request_queue_size=64,
            timeout=_IDLE_SECONDS,
            shutdown_timeout=2,
        )
        self._cheroot.ssl_adapter = tls
        self._thread = threading.Thread(target=self._cheroot.serve)

    @contextmanager
    def serving(self) -> Iterator[None]:
        with suppress(Error):  # so that the first page is as quick as the rest; each tells of a fault
            self._door.lists.people()
            self._door.lists.lines()
        try:
            self._cheroot.prepare()
        except (OSError, UnicodeError) as error:
            raise Error(f"cannot listen at {self._url}; check [web]'s host and port: {error}") from None
        sweep(self._door.config)
        self._thread.start()
        try:
            with closing(self._door):
                yield
        finally:
            self._cheroot.stop()
            self._thread.join()

    def wait(self) -> None:
        """Until `stop`."""
        while not self._stopping:
            if not self._thread.is_alive():
                raise Error("the page's server has stopped by itself")
            time.sleep(_GLANCE_SECONDS)

    def stop(self) -> None:
        """It is safe in a signal handler."""
        self._stopping = True
