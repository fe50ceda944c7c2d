"""The default system with a user's speaker model, whose cosine is one more piece of evidence."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np

from ..audio.listening import Speech
from ..errors import DamageError, Error, ModelError
from ..model.setup import Setup
from ..native.binding import Floats
from ..native.records import SHORTLIST, Evidence, blend_in, outside_cosines
from ..storage.container import Part
from ..storage.store import Store
from .fused import FusedScorer, Lessons

_ENROLLED, _LEARNT = range(2)
_LEARNT_TAKES = 3  # as in the core


def outside_direction(speech: Speech) -> Floats:
    """Of all its segments together."""
    total = np.sum([len(one.features) * one.outside for one in speech.segments if one.outside is not None], 0)
    return np.asarray(total / np.linalg.norm(total), np.float32)


def _mean(record: Floats) -> Floats:
    total = record.sum(0)
    return np.asarray(total[1:] / max(total[0], 1), np.float32)


class BlendedScorer(FusedScorer):
    """A person also has an "outside" record: a row as enrolled and a row as learnt, each a number of takes
    and the sum of their embeddings. Telephone audio adds none, and is left to the bundled system."""

    def __init__(self, store: Store, setup: Setup) -> None:
        super().__init__(store, setup)
        assert setup.model.outside
        self._outside = setup.model.outside
        self._shape = 2, 1 + len(self._outside.centre)

    def add(self, name: str, takes: Sequence[Speech]) -> None:
        self._enrol(name, np.zeros(self._shape, np.float32), takes)
        super().add(name, takes)

    def extend(self, name: str, takes: Sequence[Speech]) -> None:
        self._enrol(name, self._read(name), takes)
        super().extend(name, takes)

    def learn(self, lessons: Lessons) -> None:
        for name, own in lessons.items():
            self._write(name, self._taught(name, own))
        super().learn(lessons)

    def unlearn(self, names: Iterable[str]) -> list[str]:
        for name in (learnt := super().unlearn(names)):
            self._enrol(name, self._read(name), [])
        return learnt

    def records(self, name: str) -> dict[str, Part]:
        return super().records(name) | {"outside": self._store.read(name, "outside")}

    def check_records(self, records: Mapping[str, Part]) -> None:
        super().check_records({kind: own for kind, own in records.items() if kind != "outside"})
        values = np.frombuffer(records.get("outside", b""), np.float32)
        if len(values) != np.prod(self._shape) or not np.all(abs(values) < 1e6):
            raise Error("a person's records are not of this speaker model")

    def adopt(self, name: str, records: Mapping[str, Part]) -> None:
        super().adopt(name, records)
        self._store.write(name, "outside", bytes(records["outside"]))

    def candidates(self, speech: Speech) -> list[str]:
        """Whom either network puts first."""
        found, (names, directions) = super().candidates(speech), self._outside_index
        if speech.narrow:
            return found
        nearest = np.argsort(directions @ (self._outside.centre - self._heard(speech)), kind="stable")
        return list(dict.fromkeys([*found, *(names[row] for row in nearest[:SHORTLIST])]))

    def compare(self, names: Sequence[str], speech: Speech, lessons: Lessons) -> Evidence:
        evidence = super().compare(names, speech, lessons)
        if not speech.narrow:
            known = [_mean(self._taught(name, lessons.get(name, ()))) for name in names]
            cosines = outside_cosines(self._outside.centre, self._voices, self._heard(speech), known)
            blend_in(self._outside.blends[self._setup.voice_mode], len(self._voices), cosines, evidence)
        return evidence

    def _heard(self, speech: Speech) -> Floats:
        if (direction := outside_direction(speech)).shape != self._outside.centre.shape:
            raise ModelError("the speaker model's embeddings are not of the size that it was fitted with")
        return direction

    def _enrol(self, name: str, record: Floats, takes: Sequence[Speech]) -> None:
        record[_LEARNT] = 0
        for take in self._setup.as_takes([speech for speech in takes if not speech.narrow]):
            record[_ENROLLED] += np.r_[1, self._heard(take)]
        self._write(name, record)

    def _taught(self, name: str, attempts: Sequence[Speech]) -> Floats:
        """What was learnt before fades, so the enrolment keeps at least half of the weight."""
        record = self._read(name)
        room = min(_LEARNT_TAKES, record[_ENROLLED, 0]) - 1
        for speech in (one for one in attempts if not one.narrow):
            if record[_LEARNT, 0] > room:
                record[_LEARNT] *= room / record[_LEARNT, 0]
            record[_LEARNT] += np.r_[1, self._heard(speech)]
        return record

    def _read(self, name: str) -> Floats:
        return np.frombuffer(self._store.read(name, "outside"), np.float32).reshape(self._shape).copy()

    def _write(self, name: str, record: Floats) -> None:
        self._store.write(name, "outside", record.tobytes())

    @cached_property
    def _voices(self) -> Floats:
        """The pooled people's means."""
        means = []
        for name in self._pooled():
            try:
                means.append(_mean(self._read(name)))
            except DamageError:  # which must not shut out everyone else
                continue
        return np.array([mean for mean in means if mean.any()], np.float32)

    @cached_property
    def _outside_index(self) -> tuple[list[str], Floats]:
        means = {
            name: _mean(np.frombuffer(own, np.float32).reshape(self._shape))
            for name, own in self._store.read_each("outside")
            if own
        }
        offsets = (
            np.array([*means.values()], np.float32).reshape(-1, self._shape[1] - 1) - self._outside.centre
        )
        return list(means), offsets / np.linalg.norm(offsets, axis=1, keepdims=True).clip(1e-9)
