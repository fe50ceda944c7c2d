"""The choices that are fixed for a store's life, and its own calibration."""

from collections.abc import Sequence
from copy import replace
from itertools import product, starmap
from typing import NamedTuple, Self

from ..audio.listening import Speech
from ..errors import Error, ModelError
from ..native.binding import lib
from ..native.frontend import Frontend
from ..native.network import Networks
from ..native.records import AdaptedModel, Records, Take
from ..native.rules import overlap
from ..native.settings import Threshold
from ..storage.container import pack
from .model import MODEL, Model
from .outside import Outside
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
        return self.parts.uses_network and self.mode != "free"

    @property
    def voice_mode(self) -> str:
        """The mode whose voices are weighed as this one's."""
        return "phrase" if self.is_prompted else self.mode

    @property
    def is_prompted(self) -> bool:
        return self.mode == "prompted"

    @property
    def longest_seconds(self) -> float:
        """Of an utterance at the door."""
        return float(lib.ESV_LONGEST_ANSWER_SECONDS if self.is_prompted else 10)

    @property
    def outside(self) -> Outside | None:
        """A user's speaker model, if the system uses one."""
        return self.model.outside if self.parts.uses_network else None

    @property
    def frontend(self) -> Frontend:
        return self.model.whole_frontend if self.parts.uses_network else self.model.frontend

    @property
    def threshold_line(self) -> Threshold:
        line = self.model.thresholds[self.system][self.mode]
        return line._replace(level=line.level + self.threshold_shift)

    def checked(self) -> Self:
        if self.mode not in self.model.thresholds[self.system]:
            lacking = "this model" if self.parts.uses_network else f"the system {self.system!r}"
            raise Error(f"{lacking} has no {self.mode} mode; use the default system and the bundled model")
        return self

    def tried(self) -> Self:
        """For a new store, which would keep a faulty model for life. Too slow for each opening of one."""
        if self.checked().parts.uses_network:
            try:
                self.adapted(records := self.records(), records.empty_pool)
            except Error as error:
                raise ModelError(f"the model's {self.mode} mode cannot be used: {error}") from None
        return self

    def threshold(self, false_accept_rate: float, people: int) -> float:
        return self.threshold_line.at(false_accept_rate, people)

    def overlap(self, one: Speech, other: Speech) -> str | None:
        """As the core's. A long recording is also searched at each end, where a prompt would come."""
        ubm, both = self.model.ubm, (one.segments, other.segments)
        if (reason := overlap(self.take(one), self.take(other))) or max(map(len, both)) == 1:
            return reason
        ends = ([Take(ubm, [segment]) for segment in segments[:2] + segments[2:][-2:]] for segments in both)
        return "playback" if any(starmap(overlap, product(*ends))) else None

    def seconds(self, takes: Sequence[Speech]) -> float:
        return sum(take.frames for take in takes) / self.model.frontend_settings.frames_per_second

    def as_takes(self, recordings: Sequence[Speech]) -> Sequence[Speech]:
        """A take keeps only its first seconds in full, so free speech gets one for each segment."""
        if self.mode != "free":
            return recordings
        return [speech._replace(segments=[segment]) for speech in recordings for segment in speech.segments]

    def enrolment_takes(self, recordings: Sequence[Speech]) -> list[Take]:
        return [*map(self.take, self.as_takes(recordings))]

    def take(self, speech: Speech) -> Take:
        return Take(self.model.ubm, speech.segments, speech.prompt)

    def records(self) -> Records:
        return Records(self.model.ubm, self.mode)

    def adapted(self, records: Records, pool: bytes) -> AdaptedModel:
        return AdaptedModel(records, self.model.fusion[self.mode], self.threshold_line, self.mode, pool)

    def difference(self, asked: "Setup") -> str | None:
        """In words, if there is one."""
        for kind, own, other in ("mode", self.mode, asked.mode), ("system", self.system, asked.system):
            if own != other:
                return f"the {kind} {own!r}, not {other!r}"
        same_model = asked.model is self.model or asked.stored_model() == self.stored_model()
        return None if same_model else "another model"

    def stored_model(self) -> bytes:
        """Without the large parts that this system never uses. A user's speaker network is kept apart."""
        background = self.model.background if self.parts.uses_svm else b""
        networks = self.model.networks if self.parts.uses_network else Networks()
        return pack(
            MODEL, replace(self.model, background=background, networks=networks, outside=self.outside).parts()
        )
