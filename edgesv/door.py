"""The core's default system as Python objects. People and sites are records of bytes."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .binding import Floats, Memory, check, ffi, floats, lib
from .core import EMBEDDING, Mixture, Segment
from .errors import Error
from .settings import Fusion
from .systems import MODES
from .threshold import Threshold

MAX_SITE_VOICES: int = lib.ESV_MAX_SITE_VOICES
SHORTLIST: int = lib.ESV_SHORTLIST
EVIDENCE_TERMS = "network", "mixture", "phrase", "quiet mixture", "quiet phrase"
TERMS = *EVIDENCE_TERMS, "clarity", "length", "takes", "discount", "own fit", "one"
EVIDENCE = np.dtype(
    [
        *[("score", "f4"), ("veto", "i4"), ("terms", "f4", len(TERMS))],
        *[("handicap", "f4"), ("drowned", "i4"), ("teaches", "i4")],
    ]
)
type Evidence = np.ndarray[Any, np.dtype[np.void]]

_REASONS = {
    lib.ESV_ACCEPT: None,
    lib.ESV_DIFFERENT_VOICE: "different_voice",
    lib.ESV_WRONG_PHRASE: "wrong_phrase",
}


def plain_evidence(scores: Sequence[float]) -> Evidence:
    """For a system that gives scores alone."""
    evidence = np.zeros(len(scores), EVIDENCE)
    evidence["score"] = scores
    return evidence


def judge(evidence: Evidence, threshold: float) -> tuple[int, str | None]:
    """Which evidence decides, and the reason to reject, if any."""
    best = ffi.new("int32_t *")
    verdict = lib.esv_judge(ffi.from_buffer("esv_evidence[]", evidence), len(evidence), threshold, best)
    return best[0], _REASONS[verdict]


def direction(person: bytes) -> Floats:
    return np.frombuffer(person, np.float32, EMBEDDING)


def same_voice(one: Floats, other: Floats) -> bool:
    """Takes two people's directions."""
    return bool(lib.esv_same_voice(floats(one, EMBEDDING), floats(other, EMBEDDING)))


def fusion_fields(fusion: Fusion, threshold: Threshold) -> dict[str, object]:
    """Those of an `esv_fusion`."""
    return fusion._asdict() | {"threshold": threshold}


class Take:
    def __init__(self, ubm: Mixture, segments: Iterable[Segment]) -> None:
        self._ubm = ubm
        self._memory = memory = Memory(lib.esv_take_size(ubm.memory.pointer))
        self.pointer = memory.pointer
        check(lib.esv_take_init(self.pointer, memory.size, ubm.memory.pointer), "take")
        for segment in segments:
            floats(segment.features, segment.struct.frames * ubm.dims)
            lib.esv_take_add(self.pointer, segment.struct)

    def is_copy_of(self, other: "Take") -> bool:
        """For the most part."""
        return any(lib.esv_is_copy(a.pointer, b.pointer) > 1 for a, b in [(self, other), (other, self)])

    def shares_playback(self, other: "Take") -> bool:
        work = Memory(lib.esv_work_size(self._ubm.memory.pointer))
        return bool(lib.esv_shares_playback(self.pointer, other.pointer, work.pointer))

    def shortlist(self, directions: Floats) -> Sequence[int]:
        """The rows that are worth comparing in full."""
        people, chosen = len(directions), ffi.new("int32_t[]", SHORTLIST)
        rows = floats(directions, people * EMBEDDING)
        count = lib.esv_shortlist(self.pointer, rows, 4 * EMBEDDING, people, chosen)
        return sorted(chosen[0:count]) or range(people)


class Records:
    """Makes the people and sites of one mixture. It is for one thread at a time."""

    def __init__(self, ubm: Mixture) -> None:
        self.ubm = ubm
        self.nobody = bytes(lib.esv_person_size(ubm.memory.pointer))
        self.empty_site = bytes(lib.esv_site_size(ubm.memory.pointer))
        self.work = Memory(lib.esv_work_size(ubm.memory.pointer))

    def enrolled(self, takes: Iterable[Take], earlier: bytes | None = None) -> bytes:
        person = bytearray(earlier or self.nobody)
        for take in takes:
            check(lib.esv_person_add(self.person(person), take.pointer, self.work.pointer), "enrolment")
        return bytes(person)

    def has(self, person: bytes, take: Take) -> bool:
        return bool(lib.esv_person_has(self.person(person), take.pointer))

    def learnt(self, current: bytes, enrolled: bytes, take: Take) -> bytes:
        person = bytearray(current)
        records = self.person(person), self.person(enrolled)
        check(lib.esv_person_learn(*records, take.pointer, self.work.pointer), "learning")
        return bytes(person)

    def pooled(self, people: Iterable[bytes], earlier: bytes | None = None) -> bytes:
        site, ubm = bytearray(earlier or self.empty_site), self.ubm.memory.pointer
        for person in people:
            check(lib.esv_site_add(self.site(site), ubm, self.person(person), self.work.pointer), "site")
        return bytes(site)

    def person(self, record: bytes | bytearray) -> Any:
        """A pointer, valid while `record` lives."""
        return _pointer("esv_person *", record, len(self.nobody))

    def site(self, record: bytes | bytearray) -> Any:
        return _pointer("esv_site *", record, len(self.empty_site))


def _pointer(kind: str, record: bytes | bytearray, size: int) -> Any:
    if len(record) != size:
        raise Error(f"a record has {len(record)} bytes, and this model's have {size}")
    return ffi.cast(kind, ffi.from_buffer(record))


class Door:
    """The model as adapted to one site."""

    def __init__(
        self, records: Records, fusion: Fusion, threshold: Threshold, mode: str, site: bytes
    ) -> None:
        self._records, ubm = records, records.ubm.memory.pointer
        self._memory = memory = Memory(lib.esv_door_size(ubm))
        settings = ffi.new("esv_fusion *", fusion_fields(fusion, threshold)), MODES.index(mode)
        check(lib.esv_door_init(memory.pointer, memory.size, ubm, *settings, records.site(site)), "door")

    def compare(self, take: Take, people: Sequence[bytes]) -> Evidence:
        evidence, records = np.empty(len(people), EVIDENCE), self._records
        pointers, out = list(map(records.person, people)), ffi.from_buffer("esv_evidence[]", evidence)
        door, work = self._memory.pointer, records.work.pointer
        check(lib.esv_compare(door, take.pointer, pointers, len(people), work, out), "comparison")
        return evidence

    def misfit(self, take: Take, others: bytes) -> tuple[float, str | None]:
        """A take's score against the others of an enrolment, and why it plainly does not belong, if so."""
        evidence = self.compare(take, [others])
        verdict = lib.esv_judge_take(self._memory.pointer, ffi.from_buffer("esv_evidence[]", evidence))
        return float(evidence["score"][0]), _REASONS[verdict]
