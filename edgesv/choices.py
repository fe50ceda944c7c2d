"""The choices that are fixed for a store's life, and its own calibration."""

from collections.abc import Sequence
from copy import replace
from itertools import product
from typing import NamedTuple

from .core import Frontend
from .door import Door, Records, Take
from .listening import Speech
from .model import Model
from .systems import SYSTEMS, System


class Setup(NamedTuple):
    model: Model
    mode: str
    system: str
    threshold_shift: float = 0  # from `edgesv calibrate`

    @property
    def parts(self) -> System:
        return SYSTEMS[self.system]

    @property
    def checks_phrase(self) -> bool:
        return self.parts.is_fused and self.mode == "phrase"

    @property
    def frontend(self) -> Frontend:
        return self.model.network_frontend if self.parts.is_fused else self.model.frontend

    def threshold(self, false_accept_rate: float, people: int) -> float:
        line = self.model.thresholds[self.system][self.mode]
        return line._replace(level=line.level + self.threshold_shift).at(false_accept_rate, people)

    def decades(self, margin: float) -> float:
        """A margin of score, in decades of the false accept rate."""
        return margin / self.model.thresholds[self.system][self.mode].per_rate_decade

    def is_copy(self, one: Speech, other: Speech) -> bool:
        return Take(self.model.ubm, one.segments).is_copy_of(Take(self.model.ubm, other.segments))

    def overlap(self, one: Speech, other: Speech) -> bool:
        """Whether they have anything of one recording in common."""
        return self.is_copy(one, other) or self.shares_playback(one, other)

    def shares_playback(self, one: Speech, other: Speech) -> bool:
        """Of a long recording, only the segments at each end are searched: a prompt comes there."""
        ends = (
            [Take(self.model.ubm, [segment]) for segment in speech.segments[:2] + speech.segments[2:][-2:]]
            for speech in (one, other)
        )
        return any(own.shares_playback(theirs) for own, theirs in product(*ends))

    def seconds(self, takes: Sequence[Speech]) -> float:
        return sum(take.frames for take in takes) / self.model.frontend_settings.frames_per_second

    def enrolment_takes(self, recordings: Sequence[Speech]) -> list[Take]:
        """A take keeps only its first seconds in full, so free speech gets one for each segment."""
        if self.mode == "phrase":
            return [Take(self.model.ubm, speech.segments) for speech in recordings]
        return [Take(self.model.ubm, [segment]) for speech in recordings for segment in speech.segments]

    def door(self, records: Records, site: bytes) -> Door:
        threshold = self.model.thresholds[self.system][self.mode]
        return Door(records, self.model.fusion[self.mode], threshold, self.mode, site)

    def difference(self, asked: "Setup") -> str | None:
        """In words, if there is one."""
        for kind, own, other in ("mode", self.mode, asked.mode), ("system", self.system, asked.system):
            if own != other:
                return f"the {kind} {own!r}, not {other!r}"
        same_model = asked.model is self.model or asked.stored_model() == self.stored_model()
        return None if same_model else "another model"

    def stored_model(self) -> bytes:
        """Without the large parts that this system never uses."""
        background = self.model.background if self.parts.uses_svm else b""
        network = self.model.network if self.parts.is_fused else None
        return replace(self.model, background=background, network=network).to_bytes()
