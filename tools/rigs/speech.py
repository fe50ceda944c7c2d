"""What the tools share: reading a speech folder, and the benchmarks' protocol.

A speech folder holds train/<speaker>/, bench/<mode>-<condition>/<site>/ and papers/; docs/accuracy.md
describes it.
"""

from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from edgesv.audio.folders import people_in
from edgesv.audio.listening import listen
from edgesv.evaluation.evaluation import Site
from edgesv.evaluation.metrics import Trials
from edgesv.evaluation.trials import groups_of
from edgesv.model.setup import Setup
from edgesv.model.systems import DEFAULT_SYSTEM
from edgesv.native.records import EVIDENCE
from edgesv.people.roster import temporary_roster

GENUINE, STRANGER, WRONG_PHRASE = range(3)
SHORT_SECONDS = 1.5
TRIAL = np.dtype([*EVIDENCE.descr, ("kind", np.int32), ("site", "U5")])


class HeardSite(NamedTuple):
    name: str
    people: dict
    attempts: list
    wrong_phrases: list
    short_attempts: list  # of free speech: the starts of the attempts


class Scenario(NamedTuple):
    people: int
    own_phrase: bool = False
    takes: int = 0  # 0 for those in the site's enroll folder
    short: bool = False

    def __str__(self):
        details = {"own phrase": self.own_phrase, f"{self.takes} takes": self.takes, "short": self.short}
        return ", ".join([str(self.people), *filter(details.get, details)])


GROUPS = [Scenario(size) for size in (15, 3, 1)]
SCENARIOS = {
    "phrase": [
        *GROUPS,
        *(Scenario(size, True) for size in (3, 15, 100)),
        Scenario(15, takes=6),
        Scenario(1, takes=6),
    ],
    "free": [
        *GROUPS,
        Scenario(15, takes=1),
        Scenario(1, takes=1),
        Scenario(15, takes=9),
        Scenario(1, takes=9),
        Scenario(15, short=True),
        Scenario(1, short=True),
    ],
}


def mode_of(task):
    return task.split("-")[0]


def _start_of(path):
    samples, rate = soundfile.read(path, dtype="float32")
    return samples[: round(SHORT_SECONDS * rate)], rate


def hear_site(folder, model, mode):
    setup = Setup(model, mode, DEFAULT_SYSTEM)
    site, wrong = Site(folder, setup), people_in(folder / "wrong") if (folder / "wrong").is_dir() else {}
    heard = [(name, listen(setup.frontend, path)) for name, paths in wrong.items() for path in paths]
    tests = people_in(folder / "test") if mode == "free" else {}
    short = [(name, listen(setup.frontend, _start_of(path))) for name in tests for path in tests[name]]
    return HeardSite(folder.name, dict(site.enrollments()), list(site.attempts()), heard, short)


def hear_benchmarks(speech: Path, model):
    """{task: [site, ...]}"""
    return {
        task.name: [hear_site(folder, model, mode_of(task.name)) for folder in sorted(task.iterdir())]
        for task in sorted((speech / "bench").iterdir(), reverse=True)
        if mode_of(task.name) in SCENARIOS
    }


def other_crowd(speech: Path, model):
    """Free speech's benchmarks are all one crowd of readers. These are people who sound more alike."""
    site = hear_site(speech / "papers/sequential", model, "free")
    return [run_scenario(Setup(model, "free", DEFAULT_SYSTEM), [site], scenario) for scenario in GROUPS]


def with_takes(site, takes):
    """A person's first test recordings become further takes, and then test nobody."""
    people, attempts = {name: own[:takes] for name, own in site.people.items()}, []
    for name, speech in site.attempts:
        if name in people and len(people[name]) < takes and not speech.retry_reason:
            people[name].append(speech)
        else:
            attempts.append((name, speech))
    return site._replace(people=people, attempts=attempts)


def _try(roster, site, names):
    """Each of `names` claims their own name, and everyone else at the site claims them all."""
    rows = [np.empty(0, TRIAL)]
    attempts = [(GENUINE if name in names else STRANGER, name, speech) for name, speech in site.attempts]
    attempts += [(WRONG_PHRASE, name, speech) for name, speech in site.wrong_phrases if name in names]
    for kind, speaker, speech in attempts:
        claims = names if kind == STRANGER else [speaker]
        rows.append(own := np.zeros(len(claims), TRIAL))
        own["kind"], own["site"], own["score"] = kind, site.name, -np.inf
        if not speech.retry_reason:
            own[list(EVIDENCE.names)] = roster.compare(claims, speech)
    return np.concatenate(rows)


def _in_groups(setup, site, size):
    for group in groups_of(site.people, size):
        with temporary_roster(setup) as roster:
            for name, takes in group.items():
                roster.add(name, takes)
            yield _try(roster, site, list(group))


def _among_other_phrases(setup, site, sites, size):
    """Each person in turn joins people from the other sites."""
    elsewhere = zip(*(other.people.values() for other in sites if other.name != site.name), strict=False)
    with temporary_roster(setup) as roster:
        for number, takes in enumerate(islice(chain.from_iterable(elsewhere), size - 1)):
            roster.add(f"neighbour {number}", takes)
        for name, takes in site.people.items():
            roster.add(name, takes)
            yield _try(roster, site, [name])
            roster.remove(name)


def run_scenario(setup, sites, scenario):
    """An array of TRIAL."""
    rows = []
    for site in (with_takes(site, scenario.takes) if scenario.takes else site for site in sites):
        if scenario.short:
            site = site._replace(attempts=site.short_attempts)
        if scenario.own_phrase:
            rows += _among_other_phrases(setup, site, sites, scenario.people)
        else:
            rows += _in_groups(setup, site, scenario.people)
    return np.concatenate(rows)


def paper_scenarios(mode):
    return [scenario for scenario in SCENARIOS[mode] if not (scenario.takes or scenario.short)]


def runs_of(setup, benchmarks, scenarios):
    """(scenario, trials) for each task of the setup's mode."""
    tasks = (sites for task, sites in benchmarks.items() if mode_of(task) == setup.mode)
    return [(scenario, run_scenario(setup, sites, scenario)) for sites in tasks for scenario in scenarios]


def as_trials(rows):
    return Trials(*(rows["score"][rows["kind"] == kind].astype(float) for kind in (GENUINE, STRANGER)))


def accepted(rows, threshold, kind):
    """In percent."""
    rows = rows[rows["kind"] == kind]
    return 100 * float(np.mean((rows["score"] >= threshold) & (rows["veto"] == 0)))


def print_table(header, rows):
    """In Markdown."""
    print(f"\n| {' | '.join(map(str, header))} |\n|{'---|' * len(header)}")
    for row in rows:
        print(
            f"| {' | '.join(f'{cell:.2f}' if isinstance(cell, float) else str(cell) for cell in row)} |",
            flush=True,
        )
