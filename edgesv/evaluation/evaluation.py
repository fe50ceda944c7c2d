"""Error rates on a site: a folder with enroll/<person>/ and test/<person>/."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..audio.folders import people_in
from ..audio.listening import Speech, listen
from ..errors import EnrollmentError, Error
from ..model.setup import Setup
from ..people.names import normal_name
from ..people.prompts import prompt_in_name
from ..people.roster import temporary_roster
from .metrics import Trials, bounds
from .parallel import in_parallel, with_progress
from .trials import checked_takes, percent_passing, try_attempts


@dataclass(frozen=True)
class Report:
    """Rates are in percent, and `verify`'s: a retry or a wrong phrase is a rejection at every threshold."""

    mode: str
    system: str
    eer: float
    min_dcf: float
    threshold: float
    far: float
    frr: float
    far_bounds: tuple[float, float]
    frr_bounds: tuple[float, float]
    people: int
    genuine_trials: int
    impostor_trials: int
    genuine_retries: int
    failed_to_enroll: dict[str, str]
    replay_trials: int  # in prompted mode: a person's recording, in answer to another prompt
    replays_accepted: float | None


class Site:
    """Reads on all cores, a few recordings ahead."""

    def __init__(self, folder: Path, setup: Setup) -> None:
        self.refused: dict[str, str] = {}
        self._setup = setup
        self._enroll = _people(folder, "enroll")
        self.clips = [(name, path) for name, paths in _people(folder, "test").items() for path in paths]

    def enrollments(self) -> Iterator[tuple[str, list[Speech]]]:
        """Those that a Verifier would take. The others end up in `refused`."""
        heard = in_parallel(lambda paths: [*map(self._hear, paths)], self._enroll.values())
        for (name, paths), clips in zip(
            self._enroll.items(), with_progress(heard, "Enrolling", len(self._enroll)), strict=True
        ):
            try:
                takes = checked_takes(
                    self._setup, zip(clips, (repr(path.name) for path in paths), strict=True)
                )
            except EnrollmentError as error:
                self.refused[name] = str(error)
            else:
                yield name, takes

    def attempts(self) -> Iterator[tuple[str, Speech]]:
        heard = in_parallel(lambda clip: (clip[0], self._hear(clip[1])), self.clips)
        yield from with_progress(heard, "Testing", len(self.clips))

    def _hear(self, path: Path) -> Speech:
        prompt = prompt_in_name(path) if self._setup.is_prompted else None
        return listen(self._setup.frontend, path)._replace(prompt=prompt)


def _people(site: Path, part: str) -> dict[str, list[Path]]:
    found = people_in(site / part) if os.path.isdir(site / part) else {}
    if not found:
        raise Error(f"{os.fspath(site)!r} is not a site: it has no recordings in {part}/<person>/")
    people: dict[str, list[Path]] = {}
    for name, paths in found.items():
        people.setdefault(normal_name(name) or ascii(name), []).extend(paths)
    return people


def evaluate(folder: Path, setup: Setup, false_accept_rate: float) -> tuple[Report, Trials]:
    """Enrols everyone in one store, and tries every test recording against every one of them."""
    site = Site(folder, setup)
    with temporary_roster(setup) as roster:
        for name, takes in site.enrollments():
            roster.add(name, takes)
        people = roster.store.count()
        if not people:
            name, cause = next(iter(site.refused.items()))
            raise Error(f"nobody could be enrolled; for {name!r}, {cause}")
        scores, trials, replays = try_attempts(roster, site.attempts())
        threshold = roster.threshold(false_accept_rate)
    if not len(trials.genuine):
        raise Error("there are no genuine trials: no folder in test/ has the name of an enrolled person")
    if not len(trials.impostor):
        raise Error("there are no impostor trials: a site needs at least two people")
    far, frr = trials.errors_at(threshold)
    report = Report(
        setup.mode,
        setup.system,
        trials.eer(),
        trials.min_dcf(),
        threshold,
        far,
        frr,
        bounds(far, len(trials.impostor)),
        bounds(frr, len(trials.genuine)),
        people,
        len(trials.genuine),
        len(trials.impostor),
        int(np.isneginf(scores.genuine).sum()),
        site.refused,
        len(replays),
        percent_passing(replays, threshold),
    )
    return report, trials
