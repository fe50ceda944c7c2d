"""The table [web]."""

from dataclasses import dataclass

from ..options import Options, within


@dataclass(frozen=True)
class WebSettings(Options):
    password_file: str
    host: str = "127.0.0.1"
    port: int = within(1, 65535, 8080)
    cert_file: str | None = None
    key_file: str | None = None
