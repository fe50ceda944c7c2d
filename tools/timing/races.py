"""edgesv beside its peers, on the same work. Each race gives a label, a unit, its scale and the seconds."""

import tempfile
from copy import replace
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import kaldi_native_fbank
import numpy as np
import scipy.fft
import soundfile
from sklearn.mixture import GaussianMixture
from sklearn.svm import SVC
from timing.numpy_peer import NUMPY_BLOCKS, numpy_statistics, synthetic_mixture

from edgesv import Verifier
from edgesv.audio.listening import listen
from edgesv.cli.bench import RATE, demo_takes
from edgesv.cli.bench import best_seconds as seconds
from edgesv.model.model import Gaussians, load_model
from edgesv.native.frontend import Frontend, Stream
from edgesv.native.mixture import Mixture, SvmTrainer
from edgesv.training import em

TAKES = [take for voice in demo_takes() for take in voice]


def kaldi_seconds(kaldi, write_input, data, *commands):
    """Less the time for a scrap of input, which is Kaldi starting up and loading the model."""
    times = []
    for part in data, data[:8] if data.ndim == 2 else data[:800]:
        write_input(part)
        times.append(sum(seconds(lambda command=command: kaldi.run(*command)) for command in commands))
    return times[0] - times[1]


def gaussian_peers(gaussians, x, kaldi, top, squares):
    weights, means, variances = gaussians
    peer = GaussianMixture(len(means), covariance_type="diag")
    peer.weights_, peer.means_, peer.precisions_cholesky_ = weights, means, variances**-0.5

    def with_scikit_learn():
        parts = np.array_split(x, len(x) // 500)
        return sum(peer.predict_proba(part).T @ (np.c_[part, part**2] if squares else part) for part in parts)

    times = {
        "NumPy": min(
            seconds(lambda b=block: numpy_statistics(gaussians, x, b, squares)) for block in NUMPY_BLOCKS
        ),
        "scikit-learn": seconds(with_scikit_learn),
    }
    if kaldi:
        kaldi.write_gmm("gmm", *gaussians)
        select = "gmm-gselect", f"--n={top}", "gmm", "ark:x", "ark:top"
        flags = f"--update-flags={'mvw' if squares else 'mw'}", "--gselect=ark:top"
        gather = "gmm-global-acc-stats", *flags, "gmm", "ark:x", "stats"
        times["Kaldi"] = kaldi_seconds(kaldi, lambda part: kaldi.write_features("x", part), x, select, gather)
    return times


def gaussians_race(kernel, kaldi, components):
    gaussians, x = synthetic_mixture(10_000, components)
    mixture = Mixture(*gaussians, kernel)
    counts = mixture.align(x, top=16).stats()[-components:], numpy_statistics(gaussians, x, 256, False)[0]
    assert np.corrcoef(*counts)[0, 1] > 0.98, "the peers must do the same work"
    times = {
        "edgesv": seconds(lambda: mixture.align(x).stats()),
        **gaussian_peers(gaussians, x, kaldi, 5, False),
    }
    return f"Log-Gaussians and statistics, {components} x 32", "µs a frame", 1e6 / len(x), times


def em_race(kaldi):
    """Ours includes the update, which the peers leave out."""
    gaussians, x = synthetic_mixture(16_384)
    corpus = SimpleNamespace(
        frames=len(x), dims=x.shape[1], read=lambda frames: x[frames.start : frames.stop]
    )
    with mock.patch("os.cpu_count", lambda: 1):
        ours = seconds(lambda: em.em_pass(corpus, Gaussians(*gaussians), 0.01, np.random.default_rng(0)))
    times = {"edgesv": ours, **gaussian_peers(gaussians, x, kaldi, em.TOP, True)}
    return "One EM pass, 1024 x 32", "µs a frame", 1e6 / len(x), times


def attempt_race(path):
    """Ours is from samples to a decision. The peer's is its network alone, without its features."""
    from timing.onnx_peer import OnnxPeer

    attempt, peer = np.resize(TAKES[3], 3 * RATE), OnnxPeer(path)
    features = peer.features(attempt, RATE)
    with tempfile.TemporaryDirectory() as folder, Verifier(Path(folder) / "door.db") as door:
        door.enroll("ana", [(take, RATE) for take in TAKES[:3]])
        times = {
            "edgesv": seconds(lambda: door.verify("ana", (attempt, RATE))),
            f"{path.stem} on onnxruntime": seconds(lambda: peer.embed(features)),
        }
    return "A 3 s attempt", "ms", 1e3, times


def frontend_race(kernel, kaldi):
    """Ours also detects speech and normalises. Kaldi's two leave the deltas out."""
    s = replace(load_model(None).frontend_settings, exponent=0)
    samples, frontend = np.concatenate(TAKES * 3), Frontend(s, kernel)
    window = np.hamming(s.frame_length).astype(np.float32)
    edges = np.linspace(np.log1p(s.low_hz / 700), np.log1p(s.high_hz / 700), s.bands + 2)
    distance = np.abs(np.log1p(np.fft.rfftfreq(512, 1 / RATE) / 700)[:, None] - edges[1:-1])
    bank = np.maximum(0, 1 - distance / (edges[1] - edges[0])).astype(np.float32)
    dct = scipy.fft.dct(np.eye(s.bands, dtype=np.float32), norm="ortho")[:, : s.cepstra].copy()

    def ours():
        stream = Stream(frontend)
        stream.feed(samples)
        return stream.finish()

    def with_numpy(block):
        emphasised = samples[1:] - np.float32(s.preemphasis) * samples[:-1]
        frames = np.lib.stride_tricks.sliding_window_view(emphasised, s.frame_length)[:: s.frame_shift]
        padded, parts = np.zeros((block, 512), np.float32), []
        for start in range(0, len(frames), block):
            part = frames[start : start + block]
            np.multiply(part - part.mean(1, keepdims=True), window, out=padded[: len(part), : s.frame_length])
            spectrum = scipy.fft.rfft(padded[: len(part)])
            parts.append(np.log((spectrum.real**2 + spectrum.imag**2) @ bank + 1e-16) @ dct)
        c = np.pad(np.concatenate(parts), ((2, 2), (0, 0)), "edge")
        return np.hstack([c[2:-2], 0.1 * (c[3:-1] - c[1:-3]) + 0.2 * (c[4:] - c[:-4])])

    options, as_list = kaldi_native_fbank.MfccOptions(), samples.tolist()
    options.num_ceps, options.mel_opts.num_bins, options.frame_opts.dither = s.cepstra, s.bands, 0

    times = {
        "edgesv": seconds(ours),
        "NumPy": min(seconds(lambda block=block: with_numpy(block)) for block in NUMPY_BLOCKS),
        "kaldi-native-fbank": seconds(
            lambda: kaldi_native_fbank.OnlineMfcc(options).accept_waveform(RATE, as_list)
        ),
    }
    if kaldi:
        (kaldi.folder / "list").write_text("speech speech.wav\n")
        flags = "--dither=0", f"--num-mel-bins={s.bands}", f"--num-ceps={s.cepstra}"
        command = "compute-mfcc-feats", *flags, "scp:list", "ark:/dev/null"
        path = kaldi.folder / "speech.wav"
        times["Kaldi"] = kaldi_seconds(
            kaldi, lambda part: soundfile.write(path, part, RATE), samples, command
        )
    return (
        f"Front end, {s.bands} bands and {s.cepstra} cepstra",
        "µs a frame",
        1e6 * s.frame_shift / len(samples),
        times,
    )


def fmaplr_race(kernel, kaldi):
    """Statistics of 20 s of speech, then 40 sweeps. Both sides are handed the top five Gaussians."""
    gaussians, x = synthetic_mixture(2000)
    mixture = Mixture(*gaussians, kernel)
    alignment = mixture.align(x)
    times = {
        "edgesv": seconds(lambda: mixture.estimate_transform(alignment.fmaplr_stats(1), 1, 0, sweeps=40))
    }
    if kaldi:
        kaldi.write_gmm("gmm", *gaussians)

        def write(part):
            kaldi.write_features("x", part)
            kaldi.run("gmm-gselect", "--n=5", "gmm", "ark:x", "ark:top")

        flags = "--fmllr-num-iters=40", "--gselect=ark:top"
        command = "gmm-global-est-fmllr", *flags, "gmm", "ark:x", "ark:transform"
        times["Kaldi"] = kaldi_seconds(kaldi, write, x, command)
    return "fMAPLR, 2,000 frames x 32", "ms", 1e3, times


def svm_races(kernel, length):
    """Four takes against the bundled model's 480 background supervectors, cut to `length`."""
    model = load_model(None)
    stats = [model.ubm.align(listen(model.frontend, (take, RATE)).features).stats() for take in TAKES[:4]]
    own, background = (
        model.ubm.supervectors(part, model.priors, sparse=True)[:, :length].copy()
        for part in (stats, model.background_stats())
    )
    both, labels = np.vstack([background, own]), [-1] * len(background) + [1] * len(own)
    gram, trainer = (both @ both.T).astype(float), SvmTrainer(background, kernel)
    cost = 100 / gram.diagonal()[: len(background)].mean()

    def with_cached_gram():
        gram[-len(own) :] = own @ both.T
        gram[:, -len(own) :] = gram[-len(own) :].T
        svm = SVC(kernel="precomputed", C=cost).fit(gram, labels)
        return svm.dual_coef_.astype(np.float32) @ both[svm.support_]

    def from_nothing():
        np.copyto(gram, both @ both.T)
        return with_cached_gram()

    first = {
        "edgesv": seconds(lambda: SvmTrainer(background, kernel).train(own, 100)),
        "scikit-learn": seconds(lambda: SVC(kernel="linear", C=cost).fit(both, labels).coef_),
        "scikit-learn on NumPy's products": seconds(from_nothing),
    }
    later = {"edgesv": seconds(lambda: trainer.train(own, 100)), "scikit-learn": seconds(with_cached_gram)}
    yield f"SVM, 484 x {length:,}, from nothing", "ms", 1e3, first
    yield f"SVM, 484 x {length:,}, background's products kept", "ms", 1e3, later
