"""A person as doors tell each other of them, and the rules by which two accounts become one.

Merging is commutative, associative and idempotent, so order, repeats and replays change nothing. It uses no
clock, and no door's name or counter, which a cloned card or a restored backup would use twice.
"""

import json
import math
import os
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..errors import Error
from ..events import is_timestamp
from ..storage.container import MALFORMED, Part
from ..storage.store import Person, encode
from .details import MOST_NOTES, UNCHANGED, with_details
from .names import normal_name

type Value = str | tuple[str, ...] | None

_NOTE = "note:"
_ID, _MARK = re.compile("[0-9a-f]{32}"), re.compile("[0-9a-f]{1,16}")
_LARGEST_COUNT = 1 << 53


class Voice(NamedTuple):
    """Of two, the greater stands: a replacement beats takes that were added to the old voice meanwhile."""

    generation: int  # of replacements
    takes: int
    digest: str
    enrolled_at: str
    speech_seconds: float


class Fact(NamedTuple):
    field: str
    mark: str  # random, for one write
    value: Value


class Card(NamedTuple):
    """With an id alone, it says that the person was removed."""

    id: str
    voice: Voice | None = None
    enrolments: frozenset[tuple[int, str]] = frozenset()  # generation and digest, of the last generation
    facts: frozenset[Fact] = frozenset()  # several of one field were written without knowing of each other
    past: frozenset[str] = frozenset()  # the marks of facts that were overwritten

    def merged(self, other: "Card | None") -> "Card":
        if other is None or other == self:
            return self
        if self.voice is None or other.voice is None:
            return Card(self.id)
        past, last = self.past | other.past, max(self.generation, other.generation)
        return Card(
            self.id,
            max(self.voice, other.voice),
            frozenset(one for one in self.enrolments | other.enrolments if one[0] == last),
            frozenset(fact for fact in self.facts | other.facts if fact.mark not in past),
            past,
        )

    def covers(self, other: "Card") -> bool:
        return self.merged(other) == self

    def stating(self, values: Mapping[str, Value]) -> "Card":
        """These overwrite all that the card knows of their fields. A deleted note leaves no key."""
        old = {fact for fact in self.facts if fact.field in values}
        new = {
            Fact(field, os.urandom(8).hex(), value)
            for field, value in values.items()
            if value or not field.startswith(_NOTE)
        }
        return self._replace(facts=self.facts - old | new, past=self.past | {fact.mark for fact in old})

    def replaced(self, voice: Voice) -> "Card":
        voice = voice._replace(generation=self.generation + 1)
        return self._replace(voice=voice, enrolments=frozenset({(voice.generation, voice.digest)}))

    @property
    def generation(self) -> int:
        return max((generation for generation, _ in self.enrolments), default=0)

    @property
    def name(self) -> str:
        return str(min(self._values("name"), default=self.id))

    @property
    def badges(self) -> tuple[str, ...]:
        """Only those that every rival list has."""
        lists = sorted(self._values("badges")) or [()]
        return tuple(badge for badge in lists[0] if all(badge in other for other in lists))

    def person(self) -> Person:
        """Of rival days, the earliest counts."""
        assert self.voice
        _, takes, _, enrolled_at, seconds = self.voice
        day = min(filter(None, self._values("valid_until")), default=None)
        fields = sorted({fact.field for fact in self.facts if fact.field.startswith(_NOTE)})
        notes = {field.removeprefix(_NOTE): max(self._values(field)) for field in fields[:MOST_NOTES]}
        return Person(self.name, enrolled_at, takes, seconds, None, self.badges, day, notes)

    def disputed(self) -> list[str]:
        """The fields that have rival values."""
        fields = Counter(field for field, _ in {(fact.field, fact.value) for fact in self.facts})
        return sorted(field for field, values in fields.items() if values > 1)

    @property
    def has_rival_voices(self) -> bool:
        return len(self.enrolments) > 1

    @property
    def has_old_voice(self) -> bool:
        """It was replaced, and the new one has not come."""
        return self.voice is not None and self.voice.generation < self.generation

    def encoded(self) -> bytes:
        """Equal cards give equal bytes."""
        facts = sorted(self.facts, key=lambda fact: (fact.field, fact.mark, repr(fact.value)))
        return encode([self.id, self.voice, sorted(self.enrolments), facts, sorted(self.past)])

    def _values(self, field: str) -> set[Any]:
        return {fact.value for fact in self.facts if fact.field == field}


def new_id() -> str:
    return os.urandom(16).hex()


def is_id(text: object) -> bool:
    return isinstance(text, str) and bool(_ID.fullmatch(text))


def first_card(card_id: str, person: Person, voice: Voice) -> Card:
    """The name has a fixed mark, so that doors which each make this card make the same one."""
    enrolments, name = frozenset({(voice.generation, voice.digest)}), Fact("name", "0", person.name)
    return describing(Card(card_id, voice, enrolments, frozenset({name})), person)


def describing(card: Card, person: Person) -> Card:
    return card.stating(changes(card.person(), person))


def values_of(person: Person) -> dict[str, Value]:
    notes = {_NOTE + key: text for key, text in person.notes.items()}
    return {"name": person.name, "badges": person.badges, "valid_until": person.valid_until, **notes}


def changes(old: Person, new: Person) -> dict[str, Value]:
    before, after = values_of(old), values_of(new)
    return {field: after.get(field) for field in before | after if before.get(field) != after.get(field)}


def given_fields(badges: object, valid_until: object, notes: Any) -> list[str]:
    """Those that a call of `with_details` names."""
    given = {"badges": badges, "valid_until": valid_until}
    keys = [] if notes is UNCHANGED else [f"{_NOTE}{normal_name(key)}" for key in notes]
    return [*(field for field, value in given.items() if value is not UNCHANGED), *keys]


def digest(*parts: Part) -> str:
    import hashlib  # it loads OpenSSL, which a process that only verifies does without

    return hashlib.blake2b(b"\0".join(parts), digest_size=16).hexdigest()


def voice_digest(records: Mapping[str, Part]) -> str:
    return digest(*(part for kind in sorted(records) for part in (kind.encode(), records[kind])))


def decode_card(data: bytes) -> Card:
    """One that this program wrote."""
    card_id, voice, enrolments, facts, past = json.loads(data)
    return Card(
        card_id,
        None if voice is None else Voice(*voice),
        frozenset(map(tuple, enrolments)),
        frozenset(Fact(field, mark, tuple(own) if type(own) is list else own) for field, mark, own in facts),
        frozenset(past),
    )


def parse_card(data: bytes) -> Card:
    """One from elsewhere."""
    try:
        if _is_valid(card := decode_card(data)):
            return card
    except MALFORMED:
        pass
    raise Error("a person's card is not valid")


def is_valid_voice(voice: Voice) -> bool:
    generation, takes, own_digest, enrolled_at, seconds = voice
    counts = _is_count(generation) and _is_count(takes) and takes > 0
    times = is_timestamp(enrolled_at) and type(seconds) is float and 0 <= seconds < math.inf
    return counts and times and is_id(own_digest)


def _is_count(number: object) -> bool:
    return type(number) is int and 0 <= number < _LARGEST_COUNT


def _is_valid(card: Card) -> bool:
    if card.voice is None:
        return is_id(card.id) and card == Card(card.id)
    marks, last = {fact.mark for fact in card.facts}, card.generation
    return (
        is_id(card.id)
        and is_valid_voice(card.voice)
        and all(_is_count(one) and one == last and is_id(own) for one, own in card.enrolments)
        and card.voice.generation <= last
        and all(map(_MARK.fullmatch, marks | card.past))
        and marks.isdisjoint(card.past)
        and all(map(_is_valid_fact, card.facts))
    )


def _is_valid_fact(fact: Fact) -> bool:
    """Whether an operator could have entered it so."""
    field, _, value = fact
    if field == "name":
        return value is not None and normal_name(value) == value
    given = {"notes": {field.removeprefix(_NOTE): value}} if field.startswith(_NOTE) else {field: value}
    return (field, value) in values_of(with_details(Person("", "", 0, 0), **given)).items()
