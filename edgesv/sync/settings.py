"""The table [sync]."""

from dataclasses import dataclass

from ..options import Options


@dataclass(frozen=True)
class SyncSettings(Options):
    group: str
    key_file: str
