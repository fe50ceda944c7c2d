"""The core's rules for deciding, enrolling and the policy. Their results are its structs."""

from collections.abc import Iterable, Sequence
from typing import Any

from .binding import REASONS, Floats, Memory, check, ffi, floats, lib
from .frontend import EMBEDDING
from .records import AdaptedModel, Evidence, Take
from .settings import MODES, Threshold

OUTCOMES = {lib.ESV_RETRY: "retry", lib.ESV_REJECT: "reject", lib.ESV_ACCEPTED: "accept"}


def decide(
    threshold: Threshold,
    rate: float,
    chances: int,
    crowd: int,
    unheard: str | None,
    coarse: bool,
    evidence: Evidence,
) -> Any:
    """The arguments are those of an `esv_question`."""
    question = threshold, rate, chances, crowd, REASONS.index(unheard), coarse
    return lib.esv_decide([question], ffi.from_buffer("esv_evidence[]", evidence), len(evidence))


def bar(decision: Any, reason: str) -> Any:
    return lib.esv_bar([decision], REASONS.index(reason))


def overlap(take: Take, other: Take) -> str | None:
    """The reason why two takes cannot both count, if any."""
    work = Memory(lib.esv_work_size(take.ubm.memory.pointer))
    return REASONS[int(lib.esv_overlap(take.pointer, other.pointer, work.pointer))]


def repeats(take: Take, others: Sequence[Take]) -> bool:
    work = Memory(lib.esv_work_size(take.ubm.memory.pointer))
    return any(lib.esv_repeats(take.pointer, other.pointer, work.pointer) for other in others)


def check_enrolment(
    mode: str,
    takes: Sequence[Take],
    seconds: float,
    adding: bool,
    model: AdaptedModel | None,
    person: bytes | None,
    supervised: bool,
) -> tuple[str | None, int]:
    """The reason to refuse, if any, and which take is to blame."""
    pointers = ffi.new("esv_take *[]", [take.pointer for take in takes])
    enrolment = ffi.new("esv_enrolment *", (MODES.index(mode), pointers, len(takes), seconds, adding))
    enrolment.supervised = supervised
    spare = work = ffi.NULL
    if model:
        records, memory = model.records, bytearray(model.records.nobody)
        enrolment.door, enrolment.person = model.memory.pointer, records.person(person or records.nobody)
        spare, work = records.person(memory), records.work.pointer
    refusal = lib.esv_enrol_check(enrolment, spare, work)
    check(refusal.status, "enrolment")
    return REASONS[refusal.reason], refusal.take


def is_same_voice(direction: Floats, other: Floats) -> bool:
    return bool(lib.esv_same_voice(floats(direction, EMBEDDING), floats(other, EMBEDDING)))


class Voices:
    """The directions of the people in a pool."""

    def __init__(self, directions: Iterable[Floats] = ()) -> None:
        self._pooled = [floats(one, EMBEDDING) for one in directions]

    def offer(self, direction: Floats) -> bool:
        """Whether the pool takes that voice."""
        return bool(lib.esv_site_takes(self._pooled, len(self._pooled), floats(direction, EMBEDDING)))

    def add(self, direction: Floats) -> None:
        self._pooled.append(floats(direction, EMBEDDING))
