"""Times the core beside its peers, on one thread and in one run, then the product through each interface.

    micromamba create -p KALDI -c conda-forge "kaldi=*=cpu*"
    env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE python tools/benchmark.py [--kaldi KALDI/bin] [--kernel NAME]

Those variables would hold NumPy to an older processor's kernels; the first line printed names the one in use.
Exits with 1 if a peer takes less than twice our time.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import timeit
from dataclasses import replace
from pathlib import Path

import kaldi_native_fbank
import numpy as np
import scipy.fft
import soundfile
import soxr
from kaldi import Kaldi
from sklearn.mixture import GaussianMixture
from sklearn.svm import SVC
from speech import print_table
from threadpoolctl import threadpool_info, threadpool_limits

from edgesv import Verifier
from edgesv.core import BEST_KERNEL, KERNELS, Frontend, Mixture, Stream, SvmTrainer
from edgesv.demo import VOICES
from edgesv.folders import recordings
from edgesv.listening import listen
from edgesv.model import load_model

RATE = 16000
TAKES = [soundfile.read(path, dtype="float32")[0] for path in recordings(VOICES)]


def seconds(work):
    """The best of several runs, spread over at least half a second."""
    once = timeit.timeit(work, number=1)
    return min(timeit.repeat(work, number=1, repeat=int(np.clip(0.5 / once, 5, 2000))))


def kaldi_seconds(kaldi, write_input, data, *commands):
    """Less the time for a scrap of input, which is Kaldi starting up and loading the model."""
    times = []
    for part in data, data[:8] if data.ndim == 2 else data[:800]:
        write_input(part)
        times.append(sum(seconds(lambda command=command: kaldi.run(*command)) for command in commands))
    return times[0] - times[1]


def synthetic_mixture(frames, components=1024, dims=32):
    random = np.random.default_rng(0)
    means = 0.6 * random.standard_normal((components, dims), np.float32)
    variances = random.uniform(0.4, 0.9, means.shape).astype(np.float32)
    weights = np.full(components, 1 / components, np.float32)
    return (weights, means, variances), random.standard_normal((frames, dims), np.float32)


def gaussians_race(kernel, kaldi):
    gaussians, x = synthetic_mixture(20_000)
    weights, means, variances = gaussians
    mixture = Mixture(*gaussians, kernel)
    constants = np.log(weights) - (np.log(2 * np.pi * variances) + means**2 / variances).sum(1) / 2
    packed = np.ascontiguousarray(np.c_[means / variances, -0.5 / variances, constants].T, np.float32)

    def with_numpy(block):
        stats = np.zeros((1 + x.shape[1], len(means)), np.float32)
        for start in range(0, len(x), block):
            part = x[start : start + block]
            ones = np.ones((len(part), 1), np.float32)
            shares = np.hstack([part, part * part, ones]) @ packed
            shares -= shares.max(1, keepdims=True)
            np.exp(shares, out=shares)
            stats += (
                np.hstack([part, ones]) / (shares @ np.ones(len(means), np.float32))[:, None]
            ).T @ shares
        return stats

    peer = GaussianMixture(len(means), covariance_type="diag")
    peer.weights_, peer.means_, peer.precisions_cholesky_ = weights, means, variances**-0.5

    def with_scikit_learn():
        return sum(peer.predict_proba(part).T @ part for part in np.array_split(x, 40))

    every = mixture.align(x, top=16).stats()[means.size :]
    assert np.corrcoef(every, with_numpy(256)[-1])[0, 1] > 0.99, "the peers must do the same work"
    times = {
        "edgesv": seconds(lambda: mixture.align(x).stats()),
        "NumPy": min(seconds(lambda block=block: with_numpy(block)) for block in (64, 128, 256, 1024)),
        "scikit-learn": seconds(with_scikit_learn),
    }
    if kaldi:
        kaldi.write_gmm("gmm", *gaussians)
        select = "gmm-gselect", "--n=5", "gmm", "ark:x", "ark:top"
        gather = "gmm-global-acc-stats", "--update-flags=mw", "--gselect=ark:top", "gmm", "ark:x", "stats"
        times["Kaldi"] = kaldi_seconds(kaldi, lambda part: kaldi.write_features("x", part), x, select, gather)
    return "Log-Gaussians and statistics, 1024 x 32", "µs a frame", 1e6 / len(x), times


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
        "NumPy": min(seconds(lambda block=block: with_numpy(block)) for block in (64, 128, 256, 1024)),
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
    return "Front end, 48 bands and 24 cepstra", "µs a frame", 1e6 * s.frame_shift / len(samples), times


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

    first = {
        "edgesv": seconds(lambda: SvmTrainer(background, kernel).train(own, 100)),
        "scikit-learn": seconds(lambda: SVC(kernel="linear", C=cost).fit(both, labels).coef_),
    }
    later = {"edgesv": seconds(lambda: trainer.train(own, 100)), "scikit-learn": seconds(with_cached_gram)}
    yield f"SVM, 484 x {length:,}, from nothing", "ms", 1e3, first
    yield f"SVM, 484 x {length:,}, background's products kept", "ms", 1e3, later


def enrol_crowd(door, people):
    """The seconds that each enrolment took."""
    times = []
    for person in range(people):
        takes = [(take, RATE) for take in TAKES[person % 3 * 4 :][:3]]
        start = time.perf_counter()
        door.enroll(str(person), takes)
        times.append(time.perf_counter() - start)
    return times


def interface_times(folder):
    for system in "subm-gmm+fmaplr-latest", "default":
        with Verifier(store := folder / f"{system}.db", system=system) as door:
            times = enrol_crowd(door, 1005)
        yield f"Enrol the 10th person, `{system}` (median of 11)", np.median(times[4:15])
        yield "Enrol the 1,000th person", np.median(times[994:1005])
    attempt = np.resize(TAKES[3], 3 * RATE)
    soundfile.write(path := folder / "attempt.wav", attempt, RATE)
    inputs = {
        "3 s of samples": (attempt, RATE),
        "a 3 s WAV file": path,
        "3 s of 48 kHz stereo": (soxr.resample(np.c_[attempt, attempt], RATE, 48000), 48000),
        "10 minutes of samples": (np.resize(attempt, 600 * RATE), RATE),
    }

    def streamed():
        session = door.begin_verify("0", RATE)
        for block in attempt.reshape(-1, 320):
            session.feed(block)
        return session.finish()

    with Verifier(store) as door:
        for label, audio in inputs.items():
            yield f"Verify {label}", seconds(lambda audio=audio: door.verify("0", audio))
        yield "Verify 3 s in blocks of 20 ms", seconds(streamed)
        yield "Identify 3 s among 1,005 people", seconds(lambda: door.identify((attempt, RATE)))
    commands = {
        "`edgesv verify`, cold": ["-m", "edgesv", "verify", "0", path, "--store", store],
        '`python -c "import numpy, soundfile"`': ["-c", "import numpy, soundfile"],
    }
    for label, arguments in commands.items():
        command = [sys.executable, *arguments]
        yield label, seconds(lambda c=command: subprocess.run(c, cwd=folder, check=True, capture_output=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kaldi", help="the folder of Kaldi's programs; without it Kaldi is left out")
    parser.add_argument("--kernel", choices=KERNELS, default=BEST_KERNEL, help="for the races")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        blas = {pool["architecture"] for pool in threadpool_info() if "architecture" in pool}
        print(f"edgesv kernel: {args.kernel}. NumPy {np.__version__}, BLAS kernel: {', '.join(blas)}.")
        kaldi = args.kaldi and Kaldi(args.kaldi, folder)
        races = [race(args.kernel, kaldi) for race in (gaussians_race, frontend_race, fmaplr_race)]
        races += [race for length in (3328, 12288) for race in svm_races(args.kernel, length)]
        rows, leads = [], []
        for work, unit, scale, times in races:
            ours = times.pop("edgesv")
            leads += [min(times.values()) / ours] if times else []
            peers = ", ".join(f"{peer} {scale * taken:.2f}" for peer, taken in times.items())
            rows.append([work, unit, scale * ours, peers, f"{leads[-1]:.1f}x" if times else "no peer"])
        print_table(["Work", "Unit", "edgesv", "Peers", "Lead"], rows)
        print_table(["Work", "ms"], ((label, 1e3 * taken) for label, taken in interface_times(Path(folder))))
    return int(min(leads) < 2)


if __name__ == "__main__":
    sys.exit(main())
