"""What the tools share: reading a speech folder, and the benchmarks' protocol.

A speech folder holds train/<speaker>/, bench/<mode>-<condition>/<site>/ and papers/; docs/accuracy.md
describes it.
"""

from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgesv.choices import Setup
from edgesv.evaluation import Site
from edgesv.metrics import pooled
from edgesv.roster import temporary_roster
from edgesv.systems import DEFAULT_SYSTEM
from edgesv.trials import run_trials, score_attempts

GROUP_SIZES = 15, 3, 1
CROWDS = 2, 14, 99


class HeardSite(NamedTuple):
    people: dict
    attempts: list


def hear_site(folder, model, mode):
    site = Site(folder, Setup(model, mode, DEFAULT_SYSTEM))
    return HeardSite(dict(site.enrollments()), list(site.attempts()))


def mode_of(task):
    return task.split("-")[0]


def hear_benchmarks(speech: Path, model):
    """{task: [site, ...]}"""
    return {
        task.name: [hear_site(folder, model, mode_of(task.name)) for folder in sorted(task.iterdir())]
        for task in sorted((speech / "bench").iterdir(), reverse=True)
    }


def group_trials(setup, site, size):
    """Each group of about `size` people gets a store of its own, and everyone else is a stranger to it."""
    groups = np.array_split(list(site.people), max(1, round(len(site.people) / size)))
    stores = [{name: site.people[name] for name in group.tolist()} for group in groups]
    return pooled([run_trials(setup, people, site.attempts, strangers_only=True) for people in stores])


def own_phrase_trials(setup, sites, crowd):
    """Each person in turn joins `crowd` people from the other sites, who have other phrases."""
    parts = []
    for site in sites:
        elsewhere = zip(*(other.people.values() for other in sites if other is not site), strict=False)
        with temporary_roster(setup) as roster:
            for number, takes in enumerate(islice(chain.from_iterable(elsewhere), crowd)):
                roster.add(f"neighbour {number}", takes)
            for name, takes in site.people.items():
                roster.add(name, takes)
                parts.append(score_attempts(roster, site.attempts, claims=[name]))
                roster.remove(name)
    return pooled(parts)


class Scenario(NamedTuple):
    people: int
    own_phrase: bool = False

    def __str__(self):
        return f"{self.people}, own phrase" if self.own_phrase else str(self.people)


def scenarios(setup, sites):
    """{scenario: trials} for each kind of store that a threshold must serve."""
    found = {
        Scenario(size): pooled([group_trials(setup, site, size) for site in sites]) for size in GROUP_SIZES
    }
    if setup.mode == "phrase":
        found |= {Scenario(crowd + 1, True): own_phrase_trials(setup, sites, crowd) for crowd in CROWDS}
    return found


def print_table(header, rows):
    """In Markdown."""
    print(f"\n| {' | '.join(map(str, header))} |\n|{'---|' * len(header)}")
    for row in rows:
        print(
            f"| {' | '.join(f'{cell:.2f}' if isinstance(cell, float) else str(cell) for cell in row)} |",
            flush=True,
        )
