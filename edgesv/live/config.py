"""The door's TOML file. docs/loop.md describes each key."""

import os
import re
import tomllib
from copy import replace
from dataclasses import dataclass
from pathlib import Path

from ..errors import Error
from ..listening import MAX_CHANNELS, MAX_RATE, FilePath
from ..options import Options, from_table, within
from ..policy import PolicySettings
from ..threshold import REFERENCE_RATE, check_false_accept_rate

PAUSE_SECONDS = 0.58
_MAX_BYTES = 1 << 20


@dataclass(frozen=True)
class MicrophoneSettings(Options):
    device: str | None = None
    channel: int | None = within(1, MAX_CHANNELS, None)
    rate: int | None = within(4000, MAX_RATE, None)
    pause_seconds: float = within(0.2, 3, PAUSE_SECONDS)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.device and self.device.isdecimal():
            raise Error("device must be a name, since numbers change; `edgesv doctor` lists the names")


@dataclass(frozen=True)
class DoorSettings(Options):
    hands_free: bool = True
    claim_seconds: float = within(1, 60, 10)
    tries: int = within(1, 5, 3)


@dataclass(frozen=True)
class RelaySettings(Options):
    active_low: bool  # no default: a wrong guess holds the door open
    line: int | str = within(0, 65535)
    chip: str = "/dev/gpiochip0"
    pulse_seconds: float = within(0.05, 30, 3)


@dataclass(frozen=True)
class ButtonSettings(Options):
    line: int | str = within(0, 65535)
    active_low: bool = True
    chip: str = "/dev/gpiochip0"


@dataclass(frozen=True)
class MqttSettings(Options):
    host: str
    port: int | None = within(1, 65535, None)
    id: str = "door"
    username: str | None = None
    password_file: str | None = None
    tls: bool = False
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    claims: bool = False
    home_assistant: bool = False
    discovery_prefix: str = "homeassistant"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.id):
            raise Error("id must be up to 64 of the letters A to Z, digits, _ and -")
        if not re.fullmatch(r"[\w/-]{1,200}", self.discovery_prefix):
            raise Error("discovery_prefix must be a topic of letters, digits, _, - and /")
        if not re.fullmatch(r"[\w:%-]{1,63}(\.[\w%-]{1,63})*\.?", self.host):
            raise Error("host must be a name or an address alone; set port and tls with their own keys")
        needs = {"ca_file": "tls", "cert_file": "tls", "key_file": "cert_file", "password_file": "username"}
        for key, needed in needs.items():
            if getattr(self, key) and not getattr(self, needed):
                raise Error(f"{key} has no effect without {needed}")


@dataclass(frozen=True)
class Config(Options):
    store: str = "edgesv.db"
    socket: str | None = None
    false_accept_rate: float = REFERENCE_RATE
    microphone: MicrophoneSettings = MicrophoneSettings()
    door: DoorSettings = DoorSettings()
    policy: PolicySettings = PolicySettings()  # noqa: RUF009 (it is frozen)
    relay: RelaySettings | None = None
    button: ButtonSettings | None = None
    mqtt: MqttSettings | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_false_accept_rate(self.false_accept_rate)
        if self.policy.unlock_by_voice_alone and not self.door.hands_free:
            raise Error("unlock_by_voice_alone has no effect without hands_free")

    @property
    def socket_path(self) -> str:
        return self.socket or f"{os.path.realpath(self.store)}.sock"


def read_text(path: FilePath) -> str:
    try:
        with Path(path).open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise Error(f"{os.fspath(path)!r} is too large to hold settings")
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Error(f"{os.fspath(path)!r} is not UTF-8 text; save it as UTF-8") from None
    except (OSError, ValueError) as error:
        raise Error(f"cannot read {os.fspath(path)!r}: {getattr(error, 'strerror', error)}") from None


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

    if config.mqtt:
        files = placed(table["mqtt"], "password_file", "ca_file", "cert_file", "key_file")
        config = replace(config, mqtt=replace(config.mqtt, **files))  # type: ignore[arg-type]
    return replace(config, **placed({"store": config.store} | table, "store", "socket"))  # type: ignore[arg-type]
