"""What a store asks of a system."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

from ..audio.listening import Speech
from ..model.setup import Setup
from ..native.records import Evidence
from ..storage.container import Part
from ..storage.store import Store
from .fused import FusedScorer, Lessons


class Scorer(Protocol):
    """It caches what it reads, so make a new one whenever the store has changed."""

    def add(self, name: str, takes: Sequence[Speech]) -> None: ...

    def extend(self, name: str, takes: Sequence[Speech]) -> None: ...

    def learn(self, lessons: Lessons) -> None: ...

    def unlearn(self, names: Iterable[str]) -> list[str]:
        """Returns those who had learnt anything."""

    def enrolled(self, name: str) -> bytes | None:
        """The record that further takes must match, without anything learnt, if the system has one."""

    def pool(self, names: Iterable[str] | None) -> bytes:
        """For firmware: the store's own, or that of a door with these people alone."""

    def records(self, name: str) -> dict[str, Part]:
        """All that is the person's own, by kind."""

    def check_records(self, records: Mapping[str, Part]) -> None:
        """Raises unless `records` could have given them, at this door or another."""

    def adopt(self, name: str, records: Mapping[str, Part]) -> None:
        """Keeps them. Call `rebuild` afterwards."""

    def forget(self, name: str) -> None:
        """Takes the share of a person who has just been erased out of what everyone shares."""

    def rebuild(self) -> None:
        """Makes what everyone shares afresh, from the intact people now in the store."""

    def candidates(self, speech: Speech) -> list[str]:
        """Whom to compare, to identify the speaker."""

    def compare(self, names: Sequence[str], speech: Speech, lessons: Lessons) -> Evidence:
        """As if they had learnt those."""

    def ending(self, name: str, speech: Speech) -> int:
        """An `esv_ending`: whether that is all of their phrase, or of the prompt."""

    def namesakes(self, takes: Sequence[Speech], threshold: float) -> list[str]:
        """Who seems to have this voice already."""


def make_scorer(store: Store, setup: Setup) -> Scorer:
    if setup.outside:
        from .blended import BlendedScorer

        return BlendedScorer(store, setup)
    if setup.parts.scorer == "fused":
        return FusedScorer(store, setup)
    from .papers import RatioScorer, SvmScorer

    return (SvmScorer if setup.parts.uses_svm else RatioScorer)(store, setup)
