"""Scores many attempts against a group of people, exactly as a store would."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from ..audio.listening import Speech
from ..model.setup import Setup
from ..native.records import plain_evidence
from ..people.roster import Roster, temporary_roster
from .metrics import Trials


class Tried(NamedTuple):
    scores: Trials  # of the voice, whatever the words were
    verdicts: Trials  # as `verify` judges them: a wrong phrase is minus infinity, like a retry


def try_attempts(
    roster: Roster, attempts: Iterable[tuple[str, Speech]], strangers_only: bool = False
) -> Tried:
    """Each (speaker, speech) claims every name. With `strangers_only`, the enrolled claim only their own."""
    enrolled = [person.name for person in roster.store.people()]
    found, genuine = [plain_evidence([])], list[bool]()
    for speaker, speech in attempts:
        names = [speaker] if strangers_only and speaker in enrolled else enrolled
        found.append(
            plain_evidence([-math.inf] * len(names)) if speech.retry_reason else roster.compare(names, speech)
        )
        genuine += [name == speaker for name in names]
    evidence, own = np.concatenate(found), np.array(genuine, bool)
    scores = evidence["score"].astype(float)
    return Tried(
        *(Trials(kind[own], kind[~own]) for kind in (scores, np.where(evidence["veto"], -np.inf, scores)))
    )


def score_attempts(
    roster: Roster, attempts: Iterable[tuple[str, Speech]], strangers_only: bool = False
) -> Trials:
    return try_attempts(roster, attempts, strangers_only).scores


@contextmanager
def enrolled_roster(setup: Setup, people: Mapping[str, Sequence[Speech]]) -> Iterator[Roster]:
    """Enrols the people, in order, in a temporary store."""
    with temporary_roster(setup) as roster:
        for name, takes in people.items():
            roster.add(name, takes)
        yield roster


def run_trials(
    setup: Setup,
    people: Mapping[str, Sequence[Speech]],
    attempts: Iterable[tuple[str, Speech]],
    strangers_only: bool = False,
) -> Trials:
    with enrolled_roster(setup, people) as roster:
        return score_attempts(roster, attempts, strangers_only)


def groups_of(people: Mapping[str, Sequence[Speech]], size: int) -> list[dict[str, Sequence[Speech]]]:
    """Of about that size."""
    names = list(people)
    groups = np.array_split(np.arange(len(names)), max(1, round(len(names) / size)))
    return [{names[index]: people[names[index]] for index in group} for group in groups]
