"""The core's default system as Python objects. People and pools are records of bytes."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..errors import Error
from .binding import Floats, Memory, check, ffi, floats, lib
from .frontend import EMBEDDING, Segment
from .mixture import Mixture
from .settings import MODES, Blend, Fusion, Scale, Threshold

MAX_POOLED: int = lib.ESV_MAX_SITE_VOICES
SHORTLIST: int = lib.ESV_SHORTLIST
TERMS = (
    *("network", "mixture", "phrase", "quiet mixture", "quiet phrase", "clarity", "length", "takes"),
    *("discount", "own fit", "one", "quiet network", "quiet", "mismatch", "clarity squared", "voices"),
    *("learnt", "unpooled", "shared mark"),
)
EVIDENCE = np.dtype(
    [
        *[("score", "f4"), ("veto", "i4"), ("terms", "f4", len(TERMS))],
        *[("handicap", "f4"), ("excuse", "i4"), ("teaches", "i4"), ("ending", "i4")],
    ]
)
type Evidence = np.ndarray[Any, np.dtype[np.void]]


def plain_evidence(scores: Sequence[float]) -> Evidence:
    """For a system that gives scores alone."""
    evidence = np.zeros(len(scores), EVIDENCE)
    evidence["score"] = scores
    return evidence


def outside_cosines(centre: Floats, pooled: Floats, heard: Floats, people: Sequence[Floats]) -> list[float]:
    """`pooled` has a row for each of the door's voices."""
    size, mean = len(centre), pooled.mean(0) if len(pooled) else centre
    outside = size, len(pooled), floats(centre, size), floats(mean, size)
    return [lib.esv_blend_cosine([outside], floats(heard, size), floats(known, size)) for known in people]


def blend_in(blend: Blend, voices: int, cosines: Sequence[float], evidence: Evidence) -> None:
    rows = ffi.from_buffer("esv_evidence[]", evidence)
    for row, cosine in zip(range(len(evidence)), cosines, strict=True):
        lib.esv_blend_in([blend], voices, cosine, rows + row)


def direction(person: bytes) -> Floats:
    return np.frombuffer(person, np.float32, EMBEDDING)


def fusion_fields(fusion: Fusion, threshold: Threshold) -> dict[str, object]:
    """Those of an `esv_fusion`."""
    return fusion._asdict() | {"threshold": threshold}


def fusion_of(struct: Any) -> Fusion:
    wide, narrow, *others = (getattr(struct, name) for name in Fusion._fields)
    scales = [Scale(*(tuple(getattr(own, name)) for name in Scale._fields)) for own in (wide, narrow)]
    return Fusion(scales[0], scales[1], *others)


class Take:
    def __init__(self, ubm: Mixture, segments: Iterable[Segment], prompt: str | None = None) -> None:
        self.ubm = ubm
        self._memory = memory = Memory(lib.esv_take_size(ubm.memory.pointer))
        self.pointer = memory.pointer
        check(lib.esv_take_init(self.pointer, memory.size, ubm.memory.pointer), "take")
        for segment in segments:
            floats(segment.features, segment.struct.frames * ubm.dims)
            lib.esv_take_add(self.pointer, segment.struct)
        if prompt:
            check(lib.esv_take_ask(self.pointer, prompt.encode()), "prompt")

    def shortlist(self, directions: Floats) -> Sequence[int]:
        """The rows that are worth comparing in full."""
        people, chosen = len(directions), ffi.new("int32_t[]", SHORTLIST)
        rows = floats(directions, people * EMBEDDING)
        count = lib.esv_shortlist(self.pointer, rows, 4 * EMBEDDING, people, chosen)
        return sorted(chosen[0:count]) or range(people)


class Records:
    """Makes the people and pools of one mixture. It is for one thread at a time."""

    def __init__(self, ubm: Mixture, mode: str = MODES[0]) -> None:
        self.ubm, self._has_digits = ubm, mode == "prompted"
        self.nobody = bytes(lib.esv_record_size(ubm.memory.pointer, MODES.index(mode)))
        self.empty_pool = bytes(lib.esv_site_size(ubm.memory.pointer))
        self.work = Memory(lib.esv_work_size(ubm.memory.pointer))

    def enrolled(self, takes: Sequence[Take], earlier: bytes | None = None) -> bytes:
        person = bytearray(earlier or self.nobody)
        for take in takes:
            check(lib.esv_person_add(self.person(person), take.pointer, self.work.pointer), "enrolment")
        if self._has_digits:
            pointers = [take.pointer for take in takes]
            check(
                lib.esv_person_add_digits(self.person(person), pointers, len(takes), self.work.pointer),
                "digits",
            )
        return bytes(person)

    def learnt(self, current: bytes, enrolled: bytes, take: Take) -> bytes:
        person = bytearray(current)
        records = self.person(person), self.person(enrolled)
        check(lib.esv_person_learn(*records, take.pointer, self.work.pointer), "learning")
        return bytes(person)

    def pooled(self, people: Iterable[bytes], earlier: bytes | None = None) -> bytes:
        pool, ubm = bytearray(earlier or self.empty_pool), self.ubm.memory.pointer
        for person in people:
            check(lib.esv_site_add(self.pool(pool), ubm, self.person(person), self.work.pointer), "pool")
        return bytes(pool)

    def person(self, record: bytes | bytearray) -> Any:
        """A pointer, valid while `record` lives."""
        return _pointer("esv_person *", record, len(self.nobody))

    def pool(self, record: bytes | bytearray) -> Any:
        return _pointer("esv_site *", record, len(self.empty_pool))


def _pointer(kind: str, record: bytes | bytearray, size: int) -> Any:
    if len(record) != size:
        raise Error(f"a record has {len(record)} bytes, and this model's have {size}")
    return ffi.cast(kind, ffi.from_buffer(record))


class AdaptedModel:
    """The model as adapted to one door's pool."""

    def __init__(
        self, records: Records, fusion: Fusion, threshold: Threshold, mode: str, pool: bytes
    ) -> None:
        self.records, ubm = records, records.ubm.memory.pointer
        self.memory = memory = Memory(lib.esv_door_size(ubm))
        settings = ffi.new("esv_fusion *", fusion_fields(fusion, threshold)), MODES.index(mode)
        check(lib.esv_door_init(memory.pointer, memory.size, ubm, *settings, records.pool(pool)), "door")

    def compare(self, take: Take, people: Sequence[bytes]) -> Evidence:
        evidence, records = np.empty(len(people), EVIDENCE), self.records
        pointers, out = list(map(records.person, people)), ffi.from_buffer("esv_evidence[]", evidence)
        door, work = self.memory.pointer, records.work.pointer
        check(lib.esv_compare(door, take.pointer, pointers, len(people), work, out), "comparison")
        return evidence
