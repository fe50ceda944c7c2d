"""Scores many attempts against a group of people, exactly as a store would."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from ..audio.listening import Speech
from ..errors import EnrollmentError
from ..model.setup import Setup
from ..native.binding import Doubles
from ..native.records import Evidence, plain_evidence
from ..people.enrollment import Takes
from ..people.prompts import ENROLLMENT_PROMPTS
from ..people.roster import Roster, temporary_roster
from .metrics import Trials

_REPLAYS = 7  # of each recording, in answer to the prompts that came last


class Tried(NamedTuple):
    scores: Trials  # of the voice, whatever the words were
    verdicts: Trials  # as `verify` judges them: a wrong phrase is minus infinity, like a retry
    replays: Doubles  # in prompted mode, the verdicts on people's own recordings in answer to other prompts


def checked_takes(setup: Setup, labelled: Iterable[tuple[Speech, str]]) -> list[Speech]:
    """Raises what a Verifier's enrolment would."""
    takes = Takes(setup)
    for speech, label in labelled:
        takes.append(speech, label)
    takes.check()
    return takes.speech


def would_enrol(setup: Setup, recordings: Iterable[Speech]) -> bool:
    try:
        return bool(checked_takes(setup, ((speech, "a take") for speech in recordings)))
    except EnrollmentError:
        return False


def percent_passing(verdicts: Doubles, threshold: float) -> float | None:
    return 100 * float(np.mean(verdicts >= threshold)) if len(verdicts) else None


def _verdicts(found: list[Evidence]) -> Doubles:
    evidence = np.concatenate(found)
    return np.where(evidence["veto"], -np.inf, evidence["score"].astype(float))


def try_attempts(
    roster: Roster, attempts: Iterable[tuple[str, Speech]], strangers_only: bool = False
) -> Tried:
    """Each (speaker, speech) claims every name. With `strangers_only`, the enrolled claim only their own."""
    enrolled = [person.name for person in roster.store.people()]
    found, genuine = [plain_evidence([])], list[bool]()
    replays, prompts = [plain_evidence([])], deque(ENROLLMENT_PROMPTS, _REPLAYS)
    for speaker, speech in attempts:
        if speech.prompt and speaker in enrolled and not speech.retry_reason:
            others = (speech._replace(prompt=prompt) for prompt in prompts if prompt != speech.prompt)
            replays += [roster.compare([speaker], other) for other in others]
            prompts.append(speech.prompt)
        names = [speaker] if strangers_only and speaker in enrolled else enrolled
        found.append(
            plain_evidence([-math.inf] * len(names)) if speech.retry_reason else roster.compare(names, speech)
        )
        genuine += [name == speaker for name in names]
    scores, own = np.concatenate(found)["score"].astype(float), np.array(genuine, bool)
    voices, verdicts = (Trials(kind[own], kind[~own]) for kind in (scores, _verdicts(found)))
    return Tried(voices, verdicts, _verdicts(replays))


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
