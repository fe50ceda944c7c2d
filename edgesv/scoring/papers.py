"""What each of the papers' systems keeps of an enrolment, and how it scores an attempt from that."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..audio.listening import Speech
from ..errors import EnrollmentError, Error
from ..model.setup import Setup
from ..native.binding import Doubles, Floats, lib
from ..native.mixture import Mixture
from ..native.records import Evidence, plain_evidence
from ..storage.container import Part
from ..storage.store import SHARED, Store


class _PaperScorer:
    _store: Store
    _floats: dict[str, int]  # in each kind of record that a person has

    def records(self, name: str) -> dict[str, Part]:
        return {kind: self._store.read(name, kind) for kind in self._floats}

    def check_records(self, records: Mapping[str, Part]) -> None:
        if {kind: len(record) / 4 for kind, record in records.items()} != self._floats:
            raise Error("a person's records are not of this system")
        if not all(np.isfinite(np.frombuffer(record, np.float32)).all() for record in records.values()):
            raise Error("a person's record holds what is not a number")

    def adopt(self, name: str, records: Mapping[str, Part]) -> None:
        for kind, record in records.items():
            self._store.write(name, kind, bytes(record))

    def learn(self, lessons: object) -> None:
        """They adapt only at enrolment."""

    def unlearn(self, names: object) -> list[str]:
        return []

    def enrolled(self, name: str) -> bytes | None:
        return None

    def pool(self, names: object) -> bytes:
        return b""

    def forget(self, name: str) -> None:
        self.rebuild()

    def rebuild(self) -> None:
        """Some systems share nothing."""

    def candidates(self, speech: Speech) -> list[str]:
        return self._names

    def compare(self, names: Sequence[str], speech: Speech, lessons: object) -> Evidence:
        return plain_evidence(self._scores(names, speech.features))

    def ending(self, name: str, speech: Speech) -> int:
        return int(lib.ESV_UNSURE)

    def namesakes(self, takes: object, threshold: float) -> list[str]:
        """They would have to compare everyone."""
        return []

    def _scores(self, names: Sequence[str], features: Floats) -> list[float]:
        raise NotImplementedError

    @cached_property
    def _names(self) -> list[str]:
        return [person.name for person in self._store.people()]


def _read(store: Store, owner: str, kind: str) -> Floats:
    return np.frombuffer(store.read(owner, kind), np.float32)


class SvmScorer(_PaperScorer):
    def __init__(self, store: Store, setup: Setup) -> None:
        self._store, self._model = store, setup.model
        self._sparse = setup.parts.scorer == "sparse-svm"
        self._planes: dict[str, Floats] = {}
        self._floats = {"plane": setup.model.ubm.supervector_size + 1}

    def add(self, name: str, takes: Sequence[Speech]) -> None:
        trainer = self._model.sparse_trainer if self._sparse else self._model.dense_trainer
        plane = trainer.train(
            self._supervectors([take.features for take in takes]), self._model.priors.svm_cost
        )
        self._store.write(name, "plane", plane.tobytes())

    def extend(self, name: str, takes: Sequence[Speech]) -> None:
        raise EnrollmentError("an SVM keeps no takes to add to; replace the person", "cannot_add")

    def _scores(self, names: Sequence[str], features: Floats) -> list[float]:
        self._planes |= {
            name: _read(self._store, name, "plane") for name in names if name not in self._planes
        }
        return self._model.ubm.svm_scores(
            self._supervectors([features]), [self._planes[name] for name in names]
        )

    def _supervectors(self, takes: Sequence[Floats]) -> Floats:
        ubm = self._model.ubm
        return ubm.supervectors([ubm.align(take).stats() for take in takes], self._model.priors, self._sparse)


class _Profile(NamedTuple):
    voice: Floats
    transform: Floats | None
    own_pool: Floats | None  # the statistics of everyone up to this person, from which their UBM is derived


class RatioScorer(_PaperScorer):
    """Sequential adaptation. Statistics are of untransformed features, so any transform applies exactly."""

    def __init__(self, store: Store, setup: Setup) -> None:
        self._store, self._system = store, setup.parts
        self._original, self._priors = setup.model.ubm, setup.model.priors
        self._profiles: dict[str, _Profile] = {}
        self._floats = {"stats": self._original.stats_size}
        if self._system.transform != "none":
            self._floats["fmaplr"] = self._original.fmaplr_stats_size(self._priors.fmaplr_blocks)
        if self._system.transform == "own":
            self._floats["transform"] = (self._original.dims + 1) * self._original.dims

    def check_records(self, records: Mapping[str, Part]) -> None:
        super().check_records(records)
        self._original.voice(np.frombuffer(bytes(records["stats"]), np.float32), self._priors.person_prior)

    def add(self, name: str, takes: Sequence[Speech]) -> None:
        self._add(name, takes, extend=False)

    def extend(self, name: str, takes: Sequence[Speech]) -> None:
        self._add(name, takes, extend=True)
        if self._system.ubm == "own":
            self.rebuild()

    def _add(self, name: str, takes: Sequence[Speech], extend: bool) -> None:
        def keep(kind: str, share: Floats) -> Doubles:
            self._write(name, kind, share + _read(self._store, name, kind) if extend else share)
            return share.astype(np.float64)

        features = np.concatenate([take.features for take in takes])
        alignment = self._latest_ubm.align(self._transformed(features, self._latest_transform))
        alignment.use_features(features)
        stats = keep("stats", alignment.stats())
        if self._system.ubm != "original":
            self._write(SHARED, "stats", pool := self._pool("stats") + stats)
            self._keep_own_pool(name, pool)
        if self._latest_transform is not None:
            share = keep("fmaplr", alignment.fmaplr_stats(self._priors.fmaplr_blocks).astype(np.float32))
            transform = self._update_transform(self._pool("fmaplr") + share, self._latest_transform)
            if self._system.transform == "own":
                self._write(name, "transform", transform)

    def rebuild(self) -> None:
        original = self._original
        if self._system.ubm != "original":
            self._write(SHARED, "stats", self._sum("stats"))
        if self._system.transform != "none":
            pool = self._sum("fmaplr")
            # Not the last transform: it came partly from someone who has been erased.
            identity = np.eye(original.dims + 1, original.dims, -1, np.float32)
            self._update_transform(pool, identity)

    def _scores(self, names: Sequence[str], features: Floats) -> list[float]:
        self._profiles |= {name: self._profile(name) for name in names if name not in self._profiles}
        profiles = [self._profiles[name] for name in names]
        if "own" in (self._system.ubm, self._system.transform):
            return [self._score_together([profile], features)[0] for profile in profiles]
        return self._score_together(profiles, features)

    def _score_together(self, profiles: Sequence[_Profile], features: Floats) -> list[float]:
        """One UBM pass for people who share a UBM and a transform."""
        _, transform, own_pool = profiles[0]
        alignment = self._ubm(own_pool).align(self._transformed(features, transform))
        return alignment.scores([profile.voice for profile in profiles])

    def _profile(self, name: str) -> _Profile:
        own_pool = _read(self._store, name, "pool") if self._system.ubm == "own" else None
        own = self._system.transform == "own"
        transform = _read(self._store, name, "transform") if own else self._latest_transform
        stats = self._transformed_stats(_read(self._store, name, "stats"), transform)
        voice = self._ubm(own_pool).voice(stats, self._priors.person_prior)
        return _Profile(voice, transform, own_pool)

    def _keep_own_pool(self, name: str, pool: Doubles) -> None:
        """Kept, not summed for each attempt, so that verifying reads one person."""
        if self._system.ubm == "own":
            self._write(name, "pool", pool.astype(np.float32))

    def _ubm(self, own_pool: Floats | None) -> Mixture:
        return (
            self._latest_ubm if own_pool is None else self._original.adapted(own_pool, self._priors.ubm_prior)
        )

    @cached_property
    def _latest_ubm(self) -> Mixture:
        if self._system.ubm == "original":
            return self._original
        return self._ubm(
            self._transformed_stats(self._pool("stats").astype(np.float32), self._latest_transform)
        )

    @cached_property
    def _latest_transform(self) -> Floats | None:
        return None if self._system.transform == "none" else _read(self._store, SHARED, "transform")

    def _update_transform(self, pool: Doubles, last_good: Floats) -> Floats:
        estimate = self._original.estimate_transform(
            pool, self._priors.fmaplr_blocks, self._priors.fmaplr_prior
        )
        transform = last_good if estimate is None else estimate
        self._write(SHARED, "fmaplr", pool)
        self._write(SHARED, "transform", transform)
        return transform

    def _transformed(self, features: Floats, transform: Floats | None) -> Floats:
        return features if transform is None else self._original.transform_features(transform, features)

    def _transformed_stats(self, stats: Floats, transform: Floats | None) -> Floats:
        return stats if transform is None else self._original.transform_stats(transform, stats)

    def _pool(self, kind: str) -> Doubles:
        return np.frombuffer(self._store.read(SHARED, kind), np.float64)

    def _sum(self, kind: str) -> Doubles:
        total = np.zeros(self._floats[kind])
        for name, share in self._store.read_each(kind, by_name=self._system.ubm != "own"):
            if share:  # someone else's damage must not block an erasure
                total += np.frombuffer(share, np.float32)
            self._keep_own_pool(name, total)
        return total

    def _write(self, owner: str, kind: str, array: NDArray[Any]) -> None:
        self._store.write(owner, kind, array.tobytes())
