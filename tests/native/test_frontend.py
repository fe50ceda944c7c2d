from copy import replace

import numpy as np
import pytest
import reference
from helpers import CORI, JOHN, RATE, hiss, read

from edgesv import AudioError, Error
from edgesv.native.frontend import Frontend, Stream
from edgesv.native.settings import FrontendSettings
from edgesv.training.recipes import RECIPES

ODD = FrontendSettings(frame_length=333, frame_shift=151, bands=37, cepstra=11, exponent=0.2)
SETTINGS = {name: recipe.frontend for name, recipe in RECIPES.items()} | {
    "odd": ODD,
    "widest": replace(ODD, frame_length=512, bands=80, cepstra=47),
    "short-fft": replace(ODD, frame_length=101, frame_shift=100, bands=9, cepstra=3, speech_margin_db=0),
}


def extract(samples, settings, kernel, cuts=()):
    stream = Stream(Frontend(settings, kernel))
    for block in np.split(samples, cuts):
        stream.feed(block)
    return np.concatenate([segment.features for segment in stream.finish()])


def spoken(rate):
    samples = read(JOHN[0])
    return (samples + hiss(len(samples) / RATE, 1e-3))[:: RATE // rate].copy()


@pytest.mark.parametrize("name", SETTINGS)
def test_features_agree_with_the_reference(kernel, name):
    settings = SETTINGS[name]
    samples = spoken(settings.sample_rate)
    expected = reference.features(samples, settings)
    np.testing.assert_allclose(extract(samples, settings, kernel), expected, atol=2e-3)


@pytest.mark.parametrize("recipe", ["sequential", "sparse-svm"])
def test_mfccs_agree_with_kaldi(kernel, recipe):
    kaldi = pytest.importorskip("kaldi_native_fbank")
    s = replace(SETTINGS[recipe], normalisation="none", speech_margin_db=0, energy_floor=0)
    options = kaldi.MfccOptions()
    options.num_ceps, options.use_energy, options.cepstral_lifter = s.cepstra, False, 0
    frame, mel = options.frame_opts, options.mel_opts
    frame.samp_freq, frame.dither, frame.window_type = s.sample_rate, 0, "hamming"
    frame.frame_length_ms = 1000 * s.frame_length / s.sample_rate
    mel.num_bins, mel.low_freq, mel.high_freq = s.bands, s.low_hz, s.high_hz
    samples = spoken(s.sample_rate) * 32768
    mfcc = kaldi.OnlineMfcc(options)
    mfcc.accept_waveform(s.sample_rate, samples.tolist())
    mfcc.input_finished()
    expected = np.array([mfcc.get_frame(index) for index in range(mfcc.num_frames_ready)])
    np.testing.assert_allclose(extract(samples, s, kernel)[:, : s.cepstra], expected, atol=2e-3)


@pytest.mark.parametrize("seed", range(3))
def test_blocks_do_not_change_a_single_bit(kernel, seed):
    takes = [read(path) for path in CORI]
    samples = np.concatenate([hiss(9, 1e-4), *takes, hiss(7, 1e-4), *takes])
    cuts = np.sort(np.r_[1:700, np.random.default_rng(seed).integers(0, len(samples), 10**seed)])
    whole = extract(samples, FrontendSettings(), kernel)
    assert len(whole) > 2 * FrontendSettings().segment_frames
    np.testing.assert_array_equal(extract(samples, FrontendSettings(), kernel, cuts), whole)


def test_segments_lose_no_frame_and_are_normalised_alone(kernel):
    stream = Stream(Frontend(FrontendSettings(speech_margin_db=0, segment_frames=201), kernel))
    stream.feed(hiss(10, 0.1))
    assert sum(len(segment.features) for segment in stream.finish()) == (10 * RATE - 400) // 160 + 1
    assert len(stream.segments) > 4
    for segment, *_ in stream.segments:
        assert 60 < len(segment) <= 201
        np.testing.assert_allclose([segment.mean(0), segment.std(0) - 1], 0, atol=1e-3)


@pytest.mark.parametrize("order", [1, -1])
def test_detection_follows_a_step_in_the_noise(kernel, order):
    speech = np.pad(read(JOHN[0]), RATE // 2)
    noisy = speech + hiss(len(speech) / RATE, 3e-3)
    alone = len(extract(noisy, FrontendSettings(), kernel))
    stepped = np.concatenate([hiss(2.5, 1e-4), noisy][::order])
    assert len(extract(stepped, FrontendSettings(), kernel)) == pytest.approx(alone, rel=0.1)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 1e30])
@pytest.mark.parametrize("position", [0, 4001, -1])
def test_one_bad_sample_spoils_the_stream_for_good(kernel, bad, position):
    samples = read(JOHN[0])
    samples[position] = bad
    stream = Stream(Frontend(FrontendSettings(), kernel))
    with pytest.raises(AudioError):
        stream.feed(samples)
    with pytest.raises(AudioError):
        stream.finish()
    assert stream.retry_reason(1)


@pytest.mark.parametrize(
    "change",
    [
        {"frame_length": 513},
        {"frame_shift": 0},
        {"bands": 81},
        {"cepstra": 65},
        {"high_hz": 8001},
        {"exponent": np.nan},
    ],
)
def test_settings_out_of_range_are_refused(change):
    with pytest.raises(Error, match="out of range"):
        Frontend(FrontendSettings(**change))
