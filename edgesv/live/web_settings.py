"""The table [web]."""

from dataclasses import dataclass

from ..errors import Error
from ..options import Options, within


def is_loopback(host: str) -> bool:
    from ipaddress import ip_address

    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass(frozen=True)
class WebSettings(Options):
    password_file: str
    host: str = "127.0.0.1"
    port: int = within(1, 65535, 8080)
    cert_file: str | None = None
    key_file: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.key_file and not self.cert_file:
            raise Error("key_file has no effect without cert_file")
        if not (self.cert_file or is_loopback(self.host)):
            raise Error(
                f"host {self.host!r} is not loopback, so it needs TLS: give cert_file and key_file, "
                "or the password and voiceprints would cross the network in the clear"
            )

    @property
    def url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'https' if self.cert_file else 'http'}://{host}:{self.port}/"
