"""The topics of a group, and what its messages hold once they are opened."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from ..errors import Error
from ..people.merge import Card, Voice, is_id, is_valid_voice, voice_digest
from ..storage.container import MALFORMED, Part
from ..storage.store import encode

MOST_DOORS = 256
BUCKETS = 256  # of cards. A broker drops retained messages if one subscription brings too many
_PADDING = 512


class Topics(NamedTuple):
    root: str
    shelf: str  # where the people lie. Each key and model has its own

    @classmethod
    def of(cls, group: str, label: str) -> "Topics":
        return cls(root := f"edgesv-sync/{group}", f"{root}/{label}")

    def door(self, door: str) -> str:
        return f"{self.root}/door/{door}"

    def echo(self, session: str) -> str:
        return f"{self.root}/echo/{session}"

    def bucket(self, number: int) -> str:
        return f"{self.shelf}/card/{number:02x}/+"

    def card(self, card_id: str) -> str:
        return f"{self.shelf}/card/{card_id[:2]}/{card_id}"

    def voice(self, card_id: str) -> str:
        return f"{self.shelf}/voice/{card_id}"

    @property
    def need(self) -> str:
        return f"{self.shelf}/need"


class Beat(NamedTuple):
    """What a door says of itself."""

    session: str
    model: str
    digest: str  # of all its cards
    people: int
    nonce: str
    heard: list[str]  # the others' latest nonces, which show them that this is no replay
    visiting: bool  # it will leave once it is in step


class Need(NamedTuple):
    """A door asks for voices that the broker lacks."""

    door: str | None  # who should answer, so that not all do
    voices: dict[str, Voice | None]  # by id, the voice that it has


@contextmanager
def _parsing() -> Iterator[None]:
    try:
        yield
    except MALFORMED:
        raise Error("a message is not valid") from None


def _require(condition: object) -> None:
    if not condition:
        raise ValueError


def _voice(fields: list[object]) -> Voice:
    _require(is_valid_voice(voice := Voice._make(fields)))
    return voice


def pack_card(card: Card) -> bytes:
    """Padded, so that its size does not give away that of a name."""
    data = card.encoded()
    return data + b" " * (-len(data) % _PADDING)


def pack_voice(voice: Voice, records: Mapping[str, Part]) -> bytes:
    sizes = {kind: len(record) for kind, record in records.items()}
    return b"".join([encode([voice, sizes]), b"\n", *records.values()])


def parse_voice(data: bytes) -> tuple[Voice, dict[str, Part]]:
    with _parsing():
        head, _, body = data.partition(b"\n")
        fields, sizes = json.loads(head)
        voice, records, start = _voice(fields), dict[str, Part](), 0
        for kind, size in sizes.items():
            _require(type(size) is int and size > 0)
            records[kind], start = body[start : start + size], start + size
        _require(start == len(body) and voice_digest(records) == voice.digest)
        return voice, records


def parse_beat(data: bytes) -> Beat:
    with _parsing():
        beat = Beat._make(json.loads(data))
        _require([*map(type, beat)] == [str, str, str, int, str, list, bool] and 0 <= beat.people < 1 << 32)
        _require(len(beat.heard) <= MOST_DOORS)
        texts = [beat.session, beat.model, beat.digest, beat.nonce, *beat.heard]
        _require(all(type(text) is str and len(text) <= 32 for text in texts))
        return beat


def parse_need(data: bytes) -> Need:
    with _parsing():
        door, voices = json.loads(data)
        _require((door is None or type(door) is str) and all(map(is_id, voices)))
        return Need(door, {card_id: None if own is None else _voice(own) for card_id, own in voices.items()})
