"""The table [sync]."""

import re
from dataclasses import dataclass

from ..errors import Error
from ..options import Options


@dataclass(frozen=True)
class SyncSettings(Options):
    group: str
    key_file: str

    def __post_init__(self) -> None:
        super().__post_init__()
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.group):
            raise Error("group must be up to 64 of the letters A to Z, digits, _ and -")
