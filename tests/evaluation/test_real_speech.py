"""Guards on accuracy. They need a speech folder, and are skipped without one."""

import hazards
import numpy as np
import paper_tables as papers
import pytest
import soundfile
from rigs.speech import (
    GENUINE,
    STRANGER,
    WRONG_PHRASE,
    Scenario,
    accepted,
    as_trials,
    hear_site,
    mode_of,
    run_scenario,
)

from edgesv.audio.folders import recordings
from edgesv.audio.listening import listen
from edgesv.model.model import load_model
from edgesv.model.setup import Setup
from edgesv.training import tau
from edgesv.training.recipes import RECIPES
from edgesv.training.training import train


@pytest.mark.parametrize(
    ("task", "eer", "frr"),
    [
        ("phrase-door", 3.3, 32),
        pytest.param("phrase-quiet", 1, 8, marks=pytest.mark.slow),
        pytest.param("free-quiet", 7.5, 56, marks=pytest.mark.slow),
        pytest.param("free-door", 10.5, 81, marks=pytest.mark.slow),
    ],
)
def test_the_default_system_keeps_its_documented_accuracy(speech, task, eer, frr):
    setup = Setup(load_model(None), mode_of(task), "default")
    sites = [hear_site(site, setup.model, setup.mode) for site in sorted((speech / "bench" / task).iterdir())]
    threshold = setup.threshold(0.001, 1)
    for people in 15, 1:
        rows = run_scenario(setup, sites, Scenario(people))
        assert as_trials(rows).eer() <= eer
        assert accepted(rows, threshold, STRANGER) <= 0.1
        assert accepted(rows, threshold, GENUINE) >= 100 - frr
        assert setup.mode == "free" or accepted(rows, threshold, WRONG_PHRASE) <= 1.5


@pytest.mark.slow
def test_a_hum_in_the_takes_and_the_attempts_lets_few_strangers_in(speech):
    hum = hazards.hazards(speech)["Hum 15 dB down"]
    _, residents, strangers, _ = hazards.measure(speech / "bench/phrase-quiet", hum)
    assert np.mean(residents) > 0.9 and np.mean(strangers) < 0.004


def test_recorded_noise_is_never_speech(speech):
    frontend = load_model(None).frontend
    for path in recordings(speech / "noise"):
        samples, rate = soundfile.read(path)
        clips = [samples, *(samples[start:][: 3 * rate] for start in range(0, len(samples), 2 * rate))]
        assert all(listen(frontend, (clip, rate)).retry_reason for clip in clips), path


@pytest.mark.slow
def test_sequential_adaptation_gains_what_the_paper_does(speech):
    model = papers.trained((speech / "train").glob("libri*"), "sequential")
    trials = papers.sequential_trials(model, hear_site(speech / "papers/sequential", model, "free"))
    static, *adaptive = (system.eer() for system in trials.values())
    assert max(adaptive) < static
    assert trials[papers.COMBINED].eer() <= (1 - 0.39) * static


@pytest.mark.slow
def test_sparse_map_beats_plain_map_and_equals_it_at_a_large_tau(speech):
    model = papers.trained((speech / "train").glob("ocean*"), "sparse-svm")
    people = papers.hear_short(speech, model)
    dense, sparse, untrimmed = (
        papers.mean_eer(papers.short_folds(variant, people, system))
        for variant, system in [
            (model, "map-svm"),
            (model, "sparse-map-svm"),
            (papers.with_priors(model, tau=100), "sparse-map-svm"),
        ]
    )
    assert sparse <= (1 - 0.15) * dense
    assert untrimmed == pytest.approx(dense, abs=0.05)  # a few outlying shifts are still trimmed


@pytest.mark.slow
def test_cross_validation_chooses_a_moderate_tau(speech, tmp_path):
    speakers = sorted((speech / "train").glob("ocean*"))[:60]
    model, summary = train(speakers, RECIPES["sparse-svm"], tmp_path, auto_tau=True)
    assert 0.1 <= model.priors.tau <= 10
    assert summary.eer_by_tau[model.priors.tau] < summary.eer_by_tau[tau.CANDIDATES[0]] / 3
