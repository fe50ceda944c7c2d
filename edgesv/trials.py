"""Scores many attempts against a group of people, exactly as a store would."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from .choices import Setup
from .listening import Speech
from .metrics import Trials, pooled
from .roster import Roster, temporary_roster


def score_attempts(
    roster: Roster,
    attempts: Iterable[tuple[str, Speech]],
    strangers_only: bool = False,
    claims: Sequence[str] = (),
) -> Trials:
    """Each (speaker, speech) claims every name, or each of `claims`. With `strangers_only`, the people
    behind those names claim only their own."""
    enrolled = claims or [person.name for person in roster.store.people()]
    genuine, impostor = [np.empty(0)], [np.empty(0)]
    for speaker, speech in attempts:
        names = [speaker] if strangers_only and speaker in enrolled else enrolled
        scores = (
            np.full(len(names), -math.inf) if speech.retry_reason else roster.compare(names, speech)["score"]
        )
        own = np.array([name == speaker for name in names], bool)
        genuine.append(scores[own])
        impostor.append(scores[~own])
    return Trials(np.concatenate(genuine), np.concatenate(impostor))


def run_trials(
    setup: Setup,
    people: Mapping[str, Sequence[Speech]],
    attempts: Iterable[tuple[str, Speech]],
    strangers_only: bool = False,
) -> Trials:
    """Enrols the people, in order, in a temporary store."""
    with temporary_roster(setup) as roster:
        for name, takes in people.items():
            roster.add(name, takes)
        return score_attempts(roster, attempts, strangers_only)


def groups_of(people: Mapping[str, Sequence[Speech]], size: int) -> list[dict[str, Sequence[Speech]]]:
    """Of about that size."""
    names = list(people)
    groups = np.array_split(np.arange(len(names)), max(1, round(len(names) / size)))
    return [{names[index]: people[names[index]] for index in group} for group in groups]


def group_trials(
    setup: Setup,
    people: Mapping[str, Sequence[Speech]],
    attempts: Sequence[tuple[str, Speech]],
    size: int,
    strangers_only: bool = True,
) -> Trials:
    """Each group gets a store of its own."""
    return pooled([run_trials(setup, group, attempts, strangers_only) for group in groups_of(people, size)])
