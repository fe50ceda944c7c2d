"""What each system keeps of an enrolment, and how it scores an attempt from that."""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from .choices import Setup
from .core import Doubles, Floats, Mixture
from .store import SITE, Store

# The UBM has settled by then, and the cap keeps the cost of enrolling and removing flat.
MAX_POOLED_VOICES = 64
_SAME_VOICE = 0.35  # of the enrolment's own score: past nearly every stranger
_LEAST_UNIT = 1.0


class Scorer(Protocol):
    """It caches what it reads, so make a new one whenever the store has changed."""

    def add(self, name: str, takes: Sequence[Floats]) -> None: ...

    def rebuild(self) -> None:
        """Makes what everyone shares afresh, from the people now in the store."""

    def scores(self, names: Sequence[str], features: Floats) -> list[float]: ...


def make_scorer(store: Store, setup: Setup) -> Scorer:
    system = setup.parts
    if system.uses_svm:
        return _SvmScorer(store, setup)
    return (_PhraseScorer if system.scorer == "relative" else _RatioScorer)(store, setup)


def _read(store: Store, owner: str, kind: str) -> Floats:
    return np.frombuffer(store.read(owner, kind), np.float32)


class _SvmScorer:
    def __init__(self, store: Store, setup: Setup) -> None:
        self._store, self._model = store, setup.model
        self._sparse = setup.parts.scorer == "sparse-svm"
        self._planes: dict[str, Floats] = {}

    def add(self, name: str, takes: Sequence[Floats]) -> None:
        trainer = self._model.sparse_trainer if self._sparse else self._model.dense_trainer
        plane = trainer.train(self._supervectors(takes), self._model.priors.svm_cost)
        self._store.write(name, "plane", plane.tobytes())

    def rebuild(self) -> None:
        """A plane owes nothing to the other people."""

    def scores(self, names: Sequence[str], features: Floats) -> list[float]:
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
    unit: float  # the log-likelihood ratio that scores 1
    transform: Floats | None
    own_pool: Floats | None  # the statistics of everyone up to this person, from which their UBM is derived


class _RatioScorer:
    """Sequential adaptation. Statistics are of untransformed features, so any transform applies exactly."""

    def __init__(self, store: Store, setup: Setup) -> None:
        self._store, self._system = store, setup.parts
        self._original, self._priors = setup.model.ubm, setup.model.priors
        self._profiles: dict[str, _Profile] = {}

    def add(self, name: str, takes: Sequence[Floats]) -> None:
        features = np.concatenate(takes)
        alignment = self._latest_ubm.align(self._transformed(features, self._latest_transform))
        alignment.use_features(features)
        stats = alignment.stats()
        self._write(name, "stats", stats)
        if self._system.ubm != "original" and self._joins_pool(name, stats):
            self._write(SITE, "stats", self._pool("stats") + stats)
        if self._latest_transform is not None:
            share = alignment.fmaplr_stats(self._priors.fmaplr_blocks).astype(np.float32)
            self._write(name, "fmaplr", share)
            transform = self._update_transform(self._pool("fmaplr") + share, self._latest_transform)
            if self._system.transform == "own":
                self._write(name, "transform", transform)

    def rebuild(self) -> None:
        original = self._original
        if self._system.ubm != "original":
            self._write(SITE, "stats", self._sum("stats", original.stats_size))
        if self._system.transform != "none":
            pool = self._sum("fmaplr", original.fmaplr_stats_size(self._priors.fmaplr_blocks))
            # Not the last transform: it came partly from someone who has been erased.
            identity = np.eye(original.dims + 1, original.dims, -1, np.float32)
            self._update_transform(pool, identity)

    def scores(self, names: Sequence[str], features: Floats) -> list[float]:
        if missing := set(names).difference(self._profiles):
            self._profiles |= {name: self._profile(name, pool) for name, pool in self._own_pools(missing)}
        profiles = [self._profiles[name] for name in names]
        if "own" in (self._system.ubm, self._system.transform):
            return [self._score_together([profile], features)[0] for profile in profiles]
        return self._score_together(profiles, features)

    def _joins_pool(self, name: str, stats: Floats) -> bool:
        return True

    def _pooled_people(self) -> list[str]:
        return [person.name for person in self._store.people()]

    def _score_together(self, profiles: Sequence[_Profile], features: Floats) -> list[float]:
        """One UBM pass for people who share a UBM and a transform."""
        *_, transform, own_pool = profiles[0]
        alignment = self._ubm(own_pool).align(self._transformed(features, transform))
        ratios = alignment.scores([profile.voice for profile in profiles])
        return [ratio / profile.unit for ratio, profile in zip(ratios, profiles, strict=True)]

    def _profile(self, name: str, own_pool: Floats | None) -> _Profile:
        own = self._system.transform == "own"
        transform = _read(self._store, name, "transform") if own else self._latest_transform
        stats = self._transformed_stats(_read(self._store, name, "stats"), transform)
        voice = self._ubm(own_pool).voice(stats, self._priors.person_prior)
        return _Profile(voice, self._unit(voice, stats), transform, own_pool)

    def _unit(self, voice: Floats, stats: Floats) -> float:
        return 1

    def _own_pools(self, names: set[str]) -> Iterator[tuple[str, Floats | None]]:
        if self._system.ubm != "own":
            yield from dict.fromkeys(names).items()
            return
        pool, waiting = np.zeros(self._original.stats_size), len(names)
        for person in self._store.people():
            pool += _read(self._store, person.name, "stats")
            if person.name in names:
                yield person.name, pool.astype(np.float32)
                if not (waiting := waiting - 1):
                    return
        raise self._store.damaged("its list of people is incomplete")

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
        return None if self._system.transform == "none" else _read(self._store, SITE, "transform")

    def _update_transform(self, pool: Doubles, last_good: Floats) -> Floats:
        estimate = self._original.estimate_transform(
            pool, self._priors.fmaplr_blocks, self._priors.fmaplr_prior
        )
        transform = last_good if estimate is None else estimate
        self._write(SITE, "fmaplr", pool)
        self._write(SITE, "transform", transform)
        return transform

    def _transformed(self, features: Floats, transform: Floats | None) -> Floats:
        return features if transform is None else self._original.transform_features(transform, features)

    def _transformed_stats(self, stats: Floats, transform: Floats | None) -> Floats:
        return stats if transform is None else self._original.transform_stats(transform, stats)

    def _pool(self, kind: str) -> Doubles:
        return np.frombuffer(self._store.read(SITE, kind), np.float64)

    def _sum(self, kind: str, size: int) -> Doubles:
        total = np.zeros(size)
        for name in self._pooled_people():
            total += _read(self._store, name, kind)
        return total

    def _write(self, owner: str, kind: str, array: NDArray[Any]) -> None:
        self._store.write(owner, kind, array.tobytes())


class _PhraseScorer(_RatioScorer):
    """The latest UBM, made to keep one scale whoever else is enrolled.

    How much of a phrase the UBM cancels depends on how many people share that phrase. It cancels the same
    share of the enrolment's own score, so a score is given as a fraction of that. And a voice that is pooled
    under several names would pull the UBM onto itself, so only its first name is pooled.
    """

    def rebuild(self) -> None:
        pooled: dict[str, _Profile] = {}
        for person in self._store.people():
            if len(pooled) == MAX_POOLED_VOICES:
                break
            if self._is_new_voice(_read(self._store, person.name, "stats"), pooled.values()):
                pooled[person.name] = self._unadapted_profile(person.name)
        self._keep_pooled(list(pooled))
        super().rebuild()

    def _joins_pool(self, name: str, stats: Floats) -> bool:
        pooled = self._pooled_people()
        joins = len(pooled) < MAX_POOLED_VOICES and self._is_new_voice(
            stats, map(self._unadapted_profile, pooled)
        )
        if joins:
            self._keep_pooled([*pooled, name])
        return joins

    def _is_new_voice(self, stats: Floats, pooled: Iterable[_Profile]) -> bool:
        return all(self._original.fit(other.voice, stats) / other.unit < _SAME_VOICE for other in pooled)

    def _unadapted_profile(self, name: str) -> _Profile:
        stats = _read(self._store, name, "stats")
        voice = self._original.voice(stats, self._priors.person_prior)
        return _Profile(voice, self._unit(voice, stats), None, None)

    def _unit(self, voice: Floats, stats: Floats) -> float:
        return max(self._original.fit(voice, stats), _LEAST_UNIT)

    def _pooled_people(self) -> list[str]:
        return list(json.loads(self._store.read(SITE, "pooled")))

    def _keep_pooled(self, names: list[str]) -> None:
        self._store.write(SITE, "pooled", json.dumps(names, ensure_ascii=False).encode())
