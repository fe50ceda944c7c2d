"""The door's TOML file. docs/loop.md describes each key."""

import os
import tomllib
from copy import replace
from dataclasses import dataclass
from pathlib import Path

from ..devices.feedback import FeedbackSettings
from ..devices.gpio import ButtonSettings, RelaySettings
from ..devices.microphone import MicrophoneSettings
from ..devices.panel import PanelSettings
from ..devices.readers import ReaderSettings
from ..errors import Error
from ..files import FilePath, read_text
from ..mqtt.broker import MqttSettings
from ..native.settings import REFERENCE_RATE, check_false_accept_rate
from ..options import Options, from_table
from ..policy.policy import PolicySettings
from ..sync.settings import SyncSettings
from .claims import DoorSettings
from .web_settings import WebSettings


@dataclass(frozen=True)
class Config(Options):
    store: str = "edgesv.db"
    socket: str | None = None
    false_accept_rate: float = REFERENCE_RATE
    microphone: MicrophoneSettings = MicrophoneSettings()
    door: DoorSettings = DoorSettings()
    policy: PolicySettings = PolicySettings()
    relay: RelaySettings | None = None
    button: ButtonSettings | None = None
    mqtt: MqttSettings | None = None
    sync: SyncSettings | None = None
    web: WebSettings | None = None
    reader: ReaderSettings | None = None
    panel: PanelSettings | None = None
    feedback: FeedbackSettings | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_false_accept_rate(self.false_accept_rate)
        if self.policy.unlock_by_voice_alone and not self.door.hands_free:
            raise Error("unlock_by_voice_alone has no effect without hands_free")
        if self.sync and not self.mqtt:
            raise Error("[sync] uses the broker of [mqtt], and there is none")
        if self.feedback and self.feedback.reader and not (self.reader and self.reader.kind == "osdp"):
            raise Error("[feedback] reader = true needs a [reader] of the kind 'osdp'")

    @property
    def publishes_events(self) -> bool:
        """They name people, and sync does not trust its broker with names."""
        if not self.mqtt:
            return False
        return (not self.sync or self.mqtt.home_assistant) if self.mqtt.events is None else self.mqtt.events

    @property
    def socket_path(self) -> str:
        return self.socket or f"{os.path.realpath(self.store)}.sock"

    @property
    def manager_path(self) -> str:
        return f"{os.path.realpath(self.store)}.manager"


def load_config(path: FilePath) -> Config:
    """Relative paths in the file start from its own folder."""
    text, folder = read_text(path), Path(path).absolute().parent
    try:
        table = tomllib.loads(text)
        config = from_table(Config, table)
    except (ValueError, RecursionError, Error) as error:
        raise Error(f"{os.fspath(path)!r}: {error}") from None

    def placed(settings: dict[str, str], *keys: str) -> dict[str, str]:
        return {key: os.fspath(folder / settings[key]) for key in keys if key in settings}

    for name in table.keys() & {"mqtt", "sync", "web", "reader", "panel", "feedback"}:
        files = placed(table[name], "password_file", "ca_file", "cert_file", "key_file", "sounds")
        config = replace(config, **{name: replace(getattr(config, name), **files)})
    return replace(config, **placed({"store": config.store} | table, "store", "socket"))  # type: ignore[arg-type]
