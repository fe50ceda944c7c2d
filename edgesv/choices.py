"""The choices that are fixed for a store's life."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from .core import Floats
from .model import Model
from .systems import DEFAULT_SYSTEM, DEFAULTS_BY_MODE, PAPER_SYSTEMS, System


class Setup(NamedTuple):
    model: Model
    mode: str
    system: str

    @property
    def parts(self) -> System:
        return DEFAULTS_BY_MODE[self.mode] if self.system == DEFAULT_SYSTEM else PAPER_SYSTEMS[self.system]

    def threshold(self, false_accept_rate: float, people: int) -> float:
        return self.model.thresholds[self.system][self.mode].at(false_accept_rate, people)

    def seconds(self, takes: Sequence[Floats]) -> float:
        return sum(map(len, takes)) / self.model.frontend_settings.frames_per_second

    def stored_model(self) -> bytes:
        """Only an SVM needs the background, which is most of a model's bytes."""
        return (self.model if self.parts.uses_svm else replace(self.model, background=b"")).to_bytes()
