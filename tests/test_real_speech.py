"""The accuracy floors. They need a speech folder, and are skipped without one."""

import paper_tables as papers
import pytest
import soundfile
from speech import group_trials, hear_site, own_phrase_trials

from edgesv import tau
from edgesv.choices import Setup
from edgesv.folders import recordings
from edgesv.listening import listen
from edgesv.metrics import pooled
from edgesv.model import load_model
from edgesv.settings import RECIPES
from edgesv.training import train


def test_quiet_pass_phrases_with_the_bundled_model(speech):
    setup = Setup(load_model(None), "phrase", "default")
    sites = [
        hear_site(site, setup.model, "phrase") for site in sorted((speech / "bench/phrase-quiet").iterdir())
    ]
    shared_phrase = pooled([group_trials(setup, site, 15) for site in sites])
    assert shared_phrase.eer() <= 1.5
    for trials in shared_phrase, own_phrase_trials(setup, sites, 14):
        far, frr = trials.errors_at(setup.threshold(0.001, 15))
        assert far <= 0.1
        assert frr <= 15


def test_recorded_noise_is_never_speech(speech):
    frontend = load_model(None).frontend
    for path in recordings(speech / "noise"):
        samples, rate = soundfile.read(path)
        clips = [samples, *(samples[start:][: 3 * rate] for start in range(0, len(samples), 2 * rate))]
        assert all(listen(frontend, (clip, rate)).retry_reason for clip in clips), path


def test_sequential_adaptation_gains_what_the_paper_does(speech):
    model = papers.trained((speech / "train").glob("libri*"), "sequential")
    trials = papers.sequential_trials(model, hear_site(speech / "papers/sequential", model, "free"))
    static, *adaptive = (system.eer() for system in trials.values())
    assert max(adaptive) < static
    assert trials[papers.COMBINED].eer() <= (1 - 0.39) * static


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


def test_cross_validation_chooses_a_moderate_tau(speech, tmp_path):
    speakers = sorted((speech / "train").glob("ocean*"))[:60]
    model, summary = train(speakers, RECIPES["sparse-svm"], tmp_path, auto_tau=True)
    assert 0.1 <= model.priors.tau <= 10
    assert summary.eer_by_tau[model.priors.tau] < summary.eer_by_tau[tau.CANDIDATES[0]] / 3
