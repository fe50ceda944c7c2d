"""Enrols two of the bundled synthetic voices, and tries them and a stranger at the door."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .decision import Decision
from .folders import people_in
from .verifier import Verifier

VOICES = Path(__file__).with_name("data") / "demo"
RESIDENTS = "synthetic-cori", "synthetic-john"
STRANGER = "synthetic-ljspeech"


class Step(NamedTuple):
    speaker: str
    claim: str | None  # None asks who it is
    decision: Decision

    @property
    def correct(self) -> bool:
        if self.speaker in RESIDENTS and self.claim in (None, self.speaker):
            return self.decision.accepted and self.decision.name == self.speaker
        return self.decision.outcome == "reject"


def run_demo() -> Iterator[Step]:
    takes = people_in(VOICES)
    with tempfile.TemporaryDirectory() as folder, Verifier(Path(folder) / "demo.db") as door:
        for name in RESIDENTS:
            door.enroll(name, takes[name][:-1])
        for speaker in (*RESIDENTS, STRANGER):
            attempt = takes[speaker][-1]
            for claim in RESIDENTS:
                yield Step(speaker, claim, door.verify(claim, attempt))
            yield Step(speaker, None, door.identify(attempt))
