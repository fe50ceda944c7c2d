import numpy as np
import pytest
import reference
from helpers import CORI, JOHN, STRANGER

from edgesv import Verifier
from edgesv.audio.listening import listen
from edgesv.model.model import load_model
from edgesv.model.setup import Setup
from edgesv.model.systems import PAPER_SYSTEMS, SYSTEM_NAMES
from edgesv.people.roster import temporary_roster

SEQUENTIAL = [name for name, system in PAPER_SYSTEMS.items() if system.scorer == "ratio"]


@pytest.mark.parametrize("system", SYSTEM_NAMES)
def test_each_system_decides_and_a_reopened_store_agrees(store, system):
    def decisions(door):
        return [door.verify("john", takes[3]) for takes in (JOHN, CORI, STRANGER)] + [door.identify(CORI[3])]

    with Verifier(store, system=system) as door:
        door.enroll("john", JOHN[:3])
        door.verify("john", JOHN[3])  # what this caches must not outlive the next enrolment
        door.enroll("cori", CORI[:3])
        before = decisions(door)
    assert [decision.outcome for decision in before] == ["accept", "reject", "reject", "accept"]
    with Verifier(store) as door:
        assert decisions(door) == before


@pytest.mark.parametrize("system", SYSTEM_NAMES)
def test_removing_the_newest_person_undoes_their_enrolment(store, system):
    with Verifier(store, system=system) as door:
        door.enroll("john", JOHN[:3])
        before = door.verify("john", JOHN[3])
        door.enroll("cori", CORI[:3])
        door.remove("cori")
        assert door.verify("john", JOHN[3]) == before


def test_a_pooled_system_s_threshold_rises_with_the_crowd(store):
    thresholds = []
    with Verifier(store, system="subm-gmm") as door:
        for name, takes in ("john", JOHN), ("cori", CORI):
            door.enroll(name, takes[:3])
            thresholds.append(door.verify("john", JOHN[3]).threshold)
    assert thresholds[0] < thresholds[1]


def paper_scores(system, model, enrolments, test):
    """The sequential paper, step by step, keeping every person's UBM and transform."""
    original, priors = [array.astype(float) for array in model.gaussians], model.priors
    spread, dims = reference.spread(original), test.shape[1]
    ubm, w, pool, fmaplr_pool, people = original, np.eye(dims, dims + 1, 1), (0, 0), (0, 0, 0), []

    def moved(x, w):
        return w[:, 0] + x @ w[:, 1:].T

    def adapted(base, stats, w, prior):
        counts, sums = stats
        return reference.map_adapt(base, counts, counts * w[:, 0] + sums @ w[:, 1:].T, prior * spread)

    for x in enrolments:
        shares, _ = reference.posteriors(moved(x, w), ubm)
        stats = reference.statistics(x, shares)
        pool = tuple(a + b for a, b in zip(pool, stats, strict=True))
        if system.transform != "none":
            share = reference.fmaplr_statistics(x, shares, ubm)
            fmaplr_pool = tuple(a + b for a, b in zip(fmaplr_pool, share, strict=True))
            w = reference.fmaplr(*fmaplr_pool, priors.fmaplr_prior, priors.fmaplr_blocks, sweeps=6)
        if system.ubm != "original":
            ubm = adapted(original, pool, w, priors.ubm_prior)
        people.append((stats, ubm, w))
    for stats, own_ubm, own_w in people:
        base, transform = own_ubm if system.ubm == "own" else ubm, own_w if system.transform == "own" else w
        yield reference.score(
            moved(test, transform), base, adapted(base, stats, transform, priors.person_prior)
        )


@pytest.mark.parametrize("system", SEQUENTIAL)
def test_sequential_systems_follow_the_paper(system):
    model = load_model(None)
    *enrolments, test = (listen(model.frontend, path) for path in (JOHN[0], CORI[0], STRANGER[0], JOHN[3]))
    with temporary_roster(Setup(model, "phrase", system)) as roster:
        for name, speech in zip("abc", enrolments, strict=True):
            roster.add(name, [speech])
        found = roster.compare("abc", test)["score"]
    expected = list(
        paper_scores(PAPER_SYSTEMS[system], model, [one.features for one in enrolments], test.features)
    )
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_too_little_data_leaves_the_transform_as_it_was():
    model = load_model(None)
    speech = listen(model.frontend, JOHN[0])
    scrap = speech._replace(segments=[speech.segments[0]._replace(features=speech.features[:60])])
    scores = []
    for system in "static", "fmaplr-latest":
        with temporary_roster(Setup(model, "phrase", system)) as roster:
            roster.add("a", [scrap])
            scores += list(roster.compare("a", speech)["score"])
    assert scores[0] == scores[1]
