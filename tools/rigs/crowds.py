"""Trials of the quiet benchmarks' people, as other crowds and at many other doors."""

import json
from functools import partial
from itertools import cycle
from typing import NamedTuple

import numpy as np
from hearing.scenes import at_speed

from edgesv.errors import Error
from edgesv.evaluation.parallel import in_parallel, with_progress
from edgesv.files import replacing
from edgesv.model.setup import Setup
from edgesv.model.systems import DEFAULT_SYSTEM

from .doors import RATE, Door, Line, Surroundings
from .speech import (
    GROUPS,
    SCENARIOS,
    hear_recordings,
    hear_site,
    outside_the_pool,
    recordings_of,
    run_scenario,
)

SPEEDS = 1, 0.89, 1.13  # the others make crowds of deep voices and of high ones
# Where people enrol, and where they then try.
ROUTES = (
    *(("desk", "desk"), ("door", "door"), ("desk", "door"), ("other door", "other door")),
    *(("door", "other door"), ("other door", "desk"), ("desk", "other door")),
    *(("telephone", "telephone"), ("intercom", "intercom"), ("telephone", "intercom")),
)
BENCHMARK, UNPOOLED = "benchmark", "outside the pool"
_STRANGER_CLIPS, _BENCHMARK_CLIPS = 1, 2  # of each person, against a small group


class Run(NamedTuple):
    crowd: str  # BENCHMARK, or a speed
    route: tuple[str, str]
    scenario: str
    rows: np.ndarray

    @property
    def narrow(self):
        return self.route[0] in ("telephone", "intercom")


def _save(path, runs):
    with replacing(path, Error) as draft, draft.open("wb") as file:
        np.savez(file, **{json.dumps(run[:-1]): run.rows for run in runs})


def _load(path):
    labelled = ((json.loads(label), rows) for label, rows in np.load(path).items())
    return [Run(crowd, tuple(route), scenario, rows) for (crowd, route, scenario), rows in labelled]


def along(route, heard):
    return [
        tried._replace(people=enrolled.people) for enrolled, tried in zip(*map(heard.get, route), strict=True)
    ]


def benchmark_runs(speech, model, mode):
    """Every kind of store at the benchmarks' own doors, and the usual ones after enrolling at a desk."""
    tasks = {"desk": speech / f"bench/{mode}-quiet", "door": speech / f"bench/{mode}-door"}
    heard = {
        place: [hear_site(site, model, mode) for site in sorted(task.iterdir())]
        for place, task in tasks.items()
    }
    setup = Setup(model, mode, DEFAULT_SYSTEM)
    jobs = [(route, one) for route in ROUTES[:3] for one in SCENARIOS[mode]]
    jobs = [(route, one) for route, one in jobs if route[0] == route[1] or one in GROUPS or one.lessons]
    clips = 0 if setup.is_prompted else _BENCHMARK_CLIPS  # its one crowd is small, so it gives them all
    found = in_parallel(lambda job: run_scenario(setup, along(job[0], heard), job[1], clips), jobs)
    return [
        Run(BENCHMARK, route, str(one), rows) for (route, one), rows in zip(jobs, found, strict=True)
    ] + unpooled_runs(heard, setup)


def unpooled_runs(heard, setup):
    return [
        Run(BENCHMARK, (place, place), UNPOOLED, outside_the_pool(setup, sites))
        for place, sites in heard.items()
    ]


def quiet_sites(speech, mode):
    sites = {site.name: recordings_of(site) for site in sorted((speech / f"bench/{mode}-quiet").iterdir())}
    if mode == "free":  # adults and children who read alike
        readers = list(recordings_of(speech / "papers", ["short"])["short"].items())[::3]
        parts = {"enroll": slice(5), "test": slice(5, None), "wrong": slice(0)}
        sites["ocean"] = {part: {name: clips[own] for name, clips in readers} for part, own in parts.items()}
    return sites


def _place(name, speed, surroundings, random):
    door, line = Door(surroundings, random), Line(random)

    def record(samples):
        samples = at_speed(samples, speed) if speed != 1 else samples
        samples = samples if name in ("desk", "telephone") else door(samples)
        return line(samples) if name in ("telephone", "intercom") else (samples, RATE)

    return record


def simulated_runs(speech, model, mode):
    """Every route meets every kind of store, though not in every crowd."""
    setup, surroundings, sites = (
        Setup(model, mode, DEFAULT_SYSTEM),
        Surroundings(speech),
        quiet_sites(speech, mode),
    )
    places, runs = list(dict.fromkeys(place for route in ROUTES for place in route)), []
    scenarios = cycle(one for one in SCENARIOS[mode][1:] if not one.short and one.people < 100)

    def hear(speed, place):
        random = np.random.default_rng([SPEEDS.index(speed), places.index(place)])
        return [
            hear_recordings(name, clips, setup, _place(place, speed, surroundings, random))
            for name, clips in sites.items()
        ]

    def run(speed, heard, route, scenario):
        return Run(
            str(speed),
            route,
            str(scenario),
            run_scenario(setup, along(route, heard), scenario, _STRANGER_CLIPS),
        )

    for speed in with_progress(SPEEDS, "Crowds", len(SPEEDS)):
        heard = dict(zip(places, in_parallel(partial(hear, speed), places), strict=True))
        jobs = [
            (speed, heard, route, one) for route in ROUTES for one in (SCENARIOS[mode][0], next(scenarios))
        ]
        runs += in_parallel(lambda job: run(*job), jobs)
    return runs


def all_runs(speech, model, mode, folder=None):
    """They are kept in `folder`. Weights change no term, so the same trials serve for any."""
    if folder and (path := folder / f"{mode}.npz").exists():
        return _load(path)
    runs = [*benchmark_runs(speech, model, mode), *simulated_runs(speech, model, mode)]
    if folder:
        _save(path, runs)
    return runs
