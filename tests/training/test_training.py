import os
import shutil
import struct
from copy import replace
from itertools import pairwise

import numpy as np
import pytest
import soundfile
import soxr
from helpers import CORI, JOHN, STRANGER, draw, random_gaussians, read

from edgesv import Error, ModelError, StoreError, Verifier
from edgesv.audio.folders import VOICES
from edgesv.model.model import DEFAULT_PATH, load_model, parse_model
from edgesv.model.systems import SYSTEM_NAMES
from edgesv.native.settings import MODES
from edgesv.training import em
from edgesv.training.recipes import RECIPES
from edgesv.training.training import train


def small(recipe="default", components=8):
    return replace(RECIPES[recipe], components=components)


class ArrayCorpus:
    def __init__(self, features):
        self.frames, self.dims = features.shape
        self.read = lambda frames: features[frames.start : frames.stop]


def test_em_raises_the_likelihood_and_finds_the_mixture(monkeypatch):
    truth = random_gaussians(2, 5, scale=3)
    corpus, likelihoods = ArrayCorpus(draw(truth, 20000)), []
    for passes in 1, 2, 3, 25:
        monkeypatch.setattr(em, "PASSES", passes)
        found, likelihood = em.fit_ubm(corpus, small(components=2), np.random.default_rng(0))
        likelihoods.append(likelihood)
    assert all(later >= earlier - 1e-6 for earlier, later in pairwise(likelihoods))
    for ours, theirs in zip(found, truth, strict=True):
        np.testing.assert_allclose(ours[found.weights.argsort()], theirs[truth.weights.argsort()], atol=0.07)


def test_a_seed_repeats_on_any_number_of_cores(tmp_path, monkeypatch):
    monkeypatch.setattr(em, "_CHUNK_FRAMES", 200)
    models = []
    for cores, seed in (1, 5), (3, 5), (3, 6):
        monkeypatch.setattr(os, "cpu_count", lambda cores=cores: cores)
        models.append(train([VOICES], small(), tmp_path, seed)[0].to_bytes())
    assert models[0] == models[1] != models[2]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_system_works_with_a_model_of_one_s_own(tmp_path, recipe):
    model, summary = train([STRANGER[0].parent, CORI[0].parent], small(recipe, 32), tmp_path)
    assert (summary.speakers, summary.recordings) == (2, 8)
    for system in SYSTEM_NAMES:
        model.save(path := tmp_path / "own.esv")
        with Verifier(store := tmp_path / f"{system}.db", model=path, system=system) as door:
            door.enroll("john", JOHN[:3])
        path.unlink()
        with Verifier(store) as door:
            door.enroll("again", JOHN[:3])
            assert door.verify("john", JOHN[3]).score > door.verify("john", CORI[3]).score
            assert not door.verify("john", CORI[3])
    with pytest.raises(StoreError, match="another model"):
        Verifier(store, model=DEFAULT_PATH)


def test_an_8_khz_model_takes_8_khz_audio(tmp_path):
    for path in (*JOHN, *CORI):
        soundfile.write(
            tmp_path / f"{path.parent.name}{path.name}", soxr.resample(read(path), 16000, 8000), 8000
        )
    assert train([tmp_path], small("sequential"), tmp_path)[1].recordings == 8


def test_unfit_corpora_are_refused(tmp_path):
    with pytest.raises(Error, match="no recordings"):
        train([tmp_path], small(), tmp_path)
    with pytest.raises(Error, match="fewer components"):
        train([VOICES], small(components=1024), tmp_path)
    with pytest.raises(Error, match="needs 12 speakers"):
        train([VOICES], small(), tmp_path, auto_tau=True)
    shutil.copy(JOHN[0], tmp_path)
    (tmp_path / "broken.wav").write_text("x")
    with pytest.raises(Error, match=r"broken\.wav"):
        train([tmp_path], small(), tmp_path)


def test_a_model_survives_a_round_trip_and_damage_is_named():
    data = DEFAULT_PATH.read_bytes()
    assert parse_model(data, "it").to_bytes() == data
    cases = {
        "not an edgesv model": b"RIFF" + data[4:],
        "newer edgesv": data[:8] + struct.pack("<I", 3) + data[12:],
        "cut off or damaged": data[:5000] + bytes([data[5000] ^ 1]) + data[5001:],
        "cut off": data[:-1],
        "NaN": replace(
            model := load_model(None),
            gaussians=model.gaussians._replace(means=model.gaussians.means * np.nan),
        ).to_bytes(),
        "threshold": replace(
            model, thresholds={name: dict.fromkeys(MODES, (-np.inf, 1, 0)) for name in SYSTEM_NAMES}
        ).to_bytes(),
    }
    for cause, damaged in cases.items():
        with pytest.raises(ModelError, match=cause):
            parse_model(damaged, "it")
