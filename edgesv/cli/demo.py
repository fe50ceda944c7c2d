"""Enrols two of the bundled synthetic voices, and tries them and a stranger at the door."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..audio.folders import DIGITS, VOICES, people_in
from ..people.decision import Decision
from ..verifier import Verifier

RESIDENTS = "synthetic-cori", "synthetic-john"
STRANGER = "synthetic-ljspeech"


class Step(NamedTuple):
    speaker: str
    claim: str | None  # None asks who it is
    decision: Decision
    asked: str = ""
    said: str = ""

    @property
    def correct(self) -> bool:
        if self.speaker in RESIDENTS and self.claim in (None, self.speaker) and self.asked == self.said:
            return self.decision.accepted and self.decision.name == self.speaker
        return self.decision.outcome == "reject"


def run_demo() -> Iterator[Step]:
    takes = people_in(VOICES)
    with tempfile.TemporaryDirectory() as folder, Verifier(Path(folder) / "demo.db") as verifier:
        for name in RESIDENTS:
            verifier.enroll(name, takes[name][:-1])
        for speaker in (*RESIDENTS, STRANGER):
            attempt = takes[speaker][-1]
            for claim in RESIDENTS:
                yield Step(speaker, claim, verifier.verify(claim, attempt))
            yield Step(speaker, None, verifier.identify(attempt))


def run_prompted_demo() -> Iterator[Step]:
    resident, answers = RESIDENTS[0], people_in(DIGITS / "test")
    first, second, *_ = answers[resident]
    with (
        tempfile.TemporaryDirectory() as folder,
        Verifier(Path(folder) / "demo.db", mode="prompted") as verifier,
    ):
        verifier.enroll(resident, DIGITS / "enroll" / resident)
        stranger = answers[STRANGER][0]
        for speaker, answer, asked in (
            (resident, first, first),
            (STRANGER, stranger, stranger),
            (resident, first, second),
        ):
            yield Step(
                speaker,
                resident,
                verifier.verify(resident, answer, prompt=asked.stem),
                asked.stem,
                answer.stem,
            )
