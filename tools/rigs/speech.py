"""What the tools share: reading a speech folder, and the benchmarks' protocol.

A speech folder holds train/<speaker>/, bench/<mode>-<condition>/<site>/ and papers/; docs/accuracy.md
describes it.
"""

from itertools import chain, groupby, islice
from operator import itemgetter
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import soundfile

from edgesv.audio.folders import people_in
from edgesv.audio.listening import listen
from edgesv.evaluation.metrics import Trials
from edgesv.evaluation.trials import groups_of, would_enrol
from edgesv.model.setup import Setup
from edgesv.model.systems import DEFAULT_SYSTEM
from edgesv.native.records import EVIDENCE
from edgesv.native.settings import REFERENCE_RATE, VOICE_MODES
from edgesv.people.prompts import prompt_in_name
from edgesv.people.roster import temporary_roster

GENUINE, STRANGER, WRONG_PHRASE = range(3)
CONFIDENT = 0.25  # as in csrc/attempt.c
RATE, SHORT_SAMPLES = 16000, 24000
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
    lessons: int = 0  # of each person's attempts, which are learnt before the others

    def __str__(self):
        details = {"own phrase": self.own_phrase, f"{self.takes} takes": self.takes, "short": self.short}
        details[f"{self.lessons} learnt"] = self.lessons
        return ", ".join([str(self.people), *filter(details.get, details)])


GROUPS = [Scenario(size) for size in (15, 3, 1)]
SCENARIOS = {
    "phrase": [
        *GROUPS,
        *(Scenario(size, True) for size in (3, 15, 100)),
        Scenario(15, takes=6),
        Scenario(1, takes=6),
        Scenario(15, lessons=3),
        Scenario(1, lessons=3),
    ],
    "free": [
        *GROUPS,
        Scenario(15, takes=1),
        Scenario(1, takes=1),
        Scenario(15, takes=9),
        Scenario(1, takes=9),
        Scenario(15, lessons=6),
        Scenario(1, lessons=6),
        Scenario(15, short=True),
        Scenario(1, short=True),
    ],
    "prompted": [*GROUPS, Scenario(15, lessons=3), Scenario(1, lessons=3)],
}


def mode_of(task):
    return task.split("-")[0]


def recordings_of(folder, parts=("enroll", "test", "wrong")):
    """{part: {person: [samples, ...]}}, and "paths" in the same shape."""
    found = {part: people_in(folder / part) if (folder / part).is_dir() else {} for part in parts}
    return {
        part: {
            name: [soundfile.read(path, dtype="float32")[0] for path in paths] for name, paths in own.items()
        }
        for part, own in found.items()
    } | {"paths": found}


def hear_recordings(name, recordings, setup, record=None):
    """`record` turns samples into audio. Those who fail to enrol stay as strangers."""

    def prompt(part, who, index):
        return prompt_in_name(recordings["paths"][part][who][index]) if setup.is_prompted else None

    def heard(part, change=record or (lambda samples: (samples, RATE))):
        return [
            (who, listen(setup.frontend, change(clip))._replace(prompt=prompt(part, who, index)))
            for who, own in recordings[part].items()
            for index, clip in enumerate(own)
        ]

    takes = {who: [*map(itemgetter(1), own)] for who, own in groupby(heard("enroll"), itemgetter(0))}
    people = {who: own for who, own in takes.items() if would_enrol(setup, own)}
    short = (
        heard("test", lambda clip: (clip[:SHORT_SAMPLES], RATE))
        if setup.mode == "free" and not record
        else []
    )
    return HeardSite(name, people, heard("test"), heard("wrong"), short)


def hear_site(folder, model, mode, system=DEFAULT_SYSTEM):
    return hear_recordings(folder.name, recordings_of(folder), Setup(model, mode, system))


def hear_benchmarks(speech: Path, model, system=DEFAULT_SYSTEM):
    """{task: [site, ...]}"""
    return {
        task.name: [hear_site(folder, model, mode_of(task.name), system) for folder in sorted(task.iterdir())]
        for task in sorted((speech / "bench").iterdir(), reverse=True)
        if mode_of(task.name) in VOICE_MODES
    }


def with_takes(site, takes):
    """A person's first test recordings become further takes, and then test nobody."""
    people, attempts = {name: own[:takes] for name, own in site.people.items()}, []
    for name, speech in site.attempts:
        if (
            name in people
            and len(people[name]) < takes
            and not speech.retry_reason
            and speech.narrow == people[name][0].narrow
        ):
            people[name].append(speech)
        else:
            attempts.append((name, speech))
    return site._replace(people=people, attempts=attempts)


def _try(roster, site, names, clips):
    """Each of `names` claims their own name, and everyone else at the site claims them all."""
    rows = [np.empty(0, TRIAL)]
    attempts = [(GENUINE if name in names else STRANGER, name, speech) for name, speech in site.attempts]
    if clips:  # of each stranger, and others for each group
        own = (list(own) for _, own in groupby(attempts, itemgetter(1)))
        turn = list(site.people).index(names[0])
        attempts = [
            one
            for all_ in own
            for one in (
                all_ if all_[0][0] == GENUINE else (2 * all_)[turn % len(all_) :][: min(clips, len(all_))]
            )
        ]
    attempts += [(WRONG_PHRASE, name, speech) for name, speech in site.wrong_phrases if name in names]
    for kind, speaker, speech in attempts:
        claims = names if kind == STRANGER else [speaker]
        rows.append(own := np.zeros(len(claims), TRIAL))
        own["kind"], own["site"], own["score"] = kind, site.name, -np.inf
        if not speech.retry_reason:
            own[list(EVIDENCE.names)] = roster.compare(claims, speech)
    return np.concatenate(rows)


def _learn(roster, site, names, lessons):
    """From those of each person's first attempts that would teach. The site goes on without them all."""
    least, taught, attempts = roster.threshold(REFERENCE_RATE) + CONFIDENT, {name: [] for name in names}, []
    for name, own in groupby(site.attempts, itemgetter(0)):
        for turn, (_, speech) in enumerate(own):
            if name not in names or turn >= lessons:
                attempts.append((name, speech))
            elif not speech.retry_reason:
                (evidence,) = roster.compare([name], speech, taught)
                taught[name] += [speech] * bool(evidence["teaches"] and evidence["score"] >= least)
    roster.learn({name: own for name, own in taught.items() if own})
    return site._replace(attempts=attempts)


def _in_groups(setup, site, size, lessons, clips):
    for group in groups_of(site.people, size):
        with temporary_roster(setup) as roster:
            for name, takes in group.items():
                roster.add(name, takes)
            yield _try(roster, _learn(roster, site, group, lessons) if lessons else site, list(group), clips)


def _among_other_phrases(setup, site, sites, size, clips):
    """Each person in turn joins people from the other sites."""
    elsewhere = zip(*(other.people.values() for other in sites if other.name != site.name), strict=False)
    with temporary_roster(setup) as roster:
        for number, takes in enumerate(islice(chain.from_iterable(elsewhere), size - 1)):
            roster.add(f"neighbour {number}", takes)
        for name, takes in site.people.items():
            roster.add(name, takes)
            yield _try(roster, site, [name], clips)
            roster.remove(name)


def outside_the_pool(setup, sites):
    """As in a store with more people than its pool takes: each half of a site is pooled for the other."""
    records, rows = setup.records(), []
    for site in sites:
        people = {name: records.enrolled(setup.enrolment_takes(takes)) for name, takes in site.people.items()}
        for pooled in (list(people)[half::2] for half in (0, 1)):
            model = setup.adapted(records, records.pooled(map(people.get, pooled)))
            roster = SimpleNamespace(
                compare=lambda names, speech, model=model, people=people: model.compare(
                    setup.take(speech), [people[name] for name in names]
                )
            )
            others = site._replace(attempts=[one for one in site.attempts if one[0] not in pooled])
            rows += (_try(roster, others, [name], 0) for name in people if name not in pooled)
    return np.concatenate(rows)


def run_scenario(setup, sites, scenario, clips=0):
    """An array of TRIAL. With `clips`, a stranger makes only so many attempts on a small store."""
    rows, clips = [], clips * (scenario.own_phrase or scenario.people < GROUPS[0].people)
    for site in (with_takes(site, scenario.takes) if scenario.takes else site for site in sites):
        if scenario.short:
            site = site._replace(attempts=site.short_attempts)
        if scenario.own_phrase:
            rows += _among_other_phrases(setup, site, sites, scenario.people, clips)
        else:
            rows += _in_groups(setup, site, scenario.people, scenario.lessons, clips)
    return np.concatenate(rows)


def paper_scenarios(mode):
    return [
        scenario for scenario in SCENARIOS[mode] if not (scenario.takes or scenario.short or scenario.lessons)
    ]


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
