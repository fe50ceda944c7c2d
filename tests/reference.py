"""The core's mathematics in float64 NumPy, written for plainness."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view as windows
from reference_hearing import voice_frames


def band_energies(samples, s):
    frames = windows(np.asarray(samples, float), s.frame_length)[:: s.frame_shift]
    frames = frames - frames.mean(1, keepdims=True)
    frames = frames - s.preemphasis * np.hstack([frames[:, :1], frames[:, :-1]])
    size = 1 << (s.frame_length - 1).bit_length()
    power = np.abs(np.fft.rfft(frames * np.hamming(s.frame_length), size)) ** 2
    edges = np.linspace(np.log1p(s.low_hz / 700), np.log1p(s.high_hz / 700), s.bands + 2)
    mel = np.log1p(np.fft.rfftfreq(size, 1 / s.sample_rate) / 700)
    triangles = np.maximum(0, 1 - np.abs(mel[:, None] - edges[1:-1]) / (edges[1] - edges[0]))
    return power @ triangles + 1e-16


def speech_frames(energies, s):
    return marks(energies, s)[0] if s.speech_margin_db else np.ones(len(energies), bool)


def marks(energies, s):
    """The frames of speech, and those of other sounds."""
    smooth = windows(np.pad(energies, ((2, 2), (0, 0)), "edge"), 5, axis=0).mean(-1)
    blocks = np.minimum.reduceat(smooth, np.arange(0, len(smooth), 10))
    span = min(20, len(blocks))
    minima = windows(blocks, span, axis=0).min(-1)
    floor = windows(np.pad(minima, ((span, span), (0, 0))), span + 2, axis=0).max(-1)
    voice = voice_frames(energies, s)
    peak = smooth[windows(np.pad(voice, 2, constant_values=True), 5).all(1)].max(0)
    floor = np.maximum(floor.repeat(10, 0)[: len(energies)], peak * 10 ** (-s.speech_range_db / 10))
    loud = (energies / floor).mean(1) > 10 ** (s.speech_margin_db / 10)
    speech = windows(windows(np.pad(voice & loud, 5), 6).all(1), 6).any(1)
    levels = energies[:, : s.bands // 2].sum(1) * speech
    level = levels.max() / 2 ** np.ceil(np.log2(levels.max() / np.sort(levels)[-25]))
    return speech & windows(np.pad(levels >= 0.03 * level, 20), 41).any(1), loud & ~voice


def features(samples, s):
    """Of a recording that fits in one segment."""
    energies = band_energies(samples, s)
    speech = speech_frames(energies, s)
    means = energies[speech].mean(0)
    energies = np.maximum(energies, means * s.energy_floor)
    compressed = (energies / means) ** s.exponent if s.exponent else np.log(energies)
    return cepstral(compressed, speech, s)


def cepstral(compressed, speech, s):
    dct = np.sqrt(2 / s.bands) * np.cos(
        np.pi / s.bands * np.outer(np.arange(s.bands) + 0.5, range(s.cepstra))
    )
    dct[:, 0] /= np.sqrt(2)
    cepstra = compressed @ dct
    deltas = windows(np.pad(cepstra, ((2, 2), (0, 0)), "edge"), 5, axis=0) @ np.arange(-2, 3) / 10
    x = np.hstack([cepstra, deltas])[speech]
    if s.normalisation == "level":
        x[:, 0] -= x[:, 0].mean()
    return (x - x.mean(0)) / x.std(0) if s.normalisation == "mean_variance" else x


def log_gaussians(x, weights, means, variances):
    x, weights, means, variances = (np.asarray(array, float) for array in (x, weights, means, variances))
    distances = ((x[:, None] - means) ** 2 / variances).sum(2)
    return np.log(weights) - (np.log(2 * np.pi * variances).sum(1) + distances) / 2


def posteriors(x, gaussians, top=5):
    """Zero outside each frame's most likely Gaussians. Also each frame's log-likelihood."""
    logs = log_gaussians(x, *gaussians)
    logs[logs < np.sort(logs, 1)[:, -min(top, logs.shape[1]), None]] = -np.inf
    totals = np.logaddexp.reduce(logs, 1)
    return np.exp(logs - totals[:, None]), totals


def statistics(x, shares):
    return shares.sum(0)[:, None], shares.T @ x


def map_adapt(gaussians, counts, sums, prior):
    weights, means, variances = gaussians
    return weights, (sums + variances / prior * means) / (counts + variances / prior), variances


def spread(gaussians):
    weights, means, variances = (np.asarray(array, float) for array in gaussians)
    return weights @ (variances + (means - weights @ means) ** 2)


def score(x, ubm, person, top=5):
    shares, totals = posteriors(x, ubm, top)
    own = np.where(shares > 0, log_gaussians(x, *person), -np.inf)
    return (np.logaddexp.reduce(own, 1) - totals).mean()


def supervector(gaussians, counts, sums, relevance, rule, tau):
    weights, means, variances = gaussians
    shift = (sums - counts * means) / (counts + relevance)
    small = shift**2 / variances < 2 * tau / (counts + relevance)
    keep = {"dense": True, "trim": small, "l0": ~small}[rule]
    return (np.sqrt(weights[:, None] / variances) * shift * keep).ravel()


def fmaplr_statistics(x, shares, gaussians):
    """G, k and beta."""
    _, means, variances = gaussians
    e = np.hstack([np.ones((len(x), 1)), x])
    g = np.einsum("tl,ti,tj->lij", shares @ (1 / variances), e, e, optimize=True)
    return g, (shares @ (means / variances)).T @ e, len(x)


def fmaplr_objective(w, g, k, beta, prior):
    """For W = [b A]."""
    penalty = prior / 2 * ((w - np.eye(*w.shape, 1)) ** 2).sum()
    fit = (w * k).sum() - np.einsum("li,lij,lj", w, g, w) / 2
    return beta * np.linalg.slogdet(w[:, 1:])[1] + fit - penalty


def fmaplr(g, k, beta, prior, blocks=1, sweeps=20):
    dims = len(k)
    size, w = dims // blocks, np.eye(dims, dims + 1, 1)
    for row in list(range(dims)) * sweeps:
        free = np.r_[0, 1 + row // size * size + np.arange(size)]
        inverse = np.linalg.inv(g[row][np.ix_(free, free)] + prior * np.eye(size + 1))
        target = k[row, free] + prior * (free == row + 1)
        p = np.r_[0, np.linalg.inv(w[:, 1:])[:, row]][free]
        roots = np.roots([p @ inverse @ p, p @ inverse @ target, -beta])
        w[row, free] = inverse @ ((roots.max() if p @ inverse @ target >= 0 else roots.min()) * p + target)
    return w


def network_term(site, person, attempt):
    """`site` and `person` hold the embeddings of each take."""
    means = np.array([np.mean(takes, 0) for takes in site])
    centre = means.sum(0) / (len(means) + 4)
    within = np.concatenate([takes - np.mean(takes, 0) for takes in site])
    inverse = np.linalg.inv(np.eye(192) + (means - centre).T @ (means - centre) + 3 * within.T @ within)
    a, b = np.mean(person, 0) - centre, attempt - centre
    return a @ inverse @ b / np.sqrt((a @ inverse @ a) * (b @ inverse @ b))


def phrase_term(takes, attempt):
    """From each take's features."""

    def outline(x):
        steps = x[: len(x) // 4 * 4].reshape(-1, 4, 2, x.shape[1] // 2)[..., :16].sum(1).reshape(-1, 32)
        return steps / np.linalg.norm(steps, axis=1, keepdims=True)

    heard, known, shares = outline(attempt), [outline(take) for take in takes], []
    for take in known:
        earned = np.zeros((len(heard) + 1, len(take) + 1))
        for (i, j), cosine in np.ndenumerate(heard @ take.T):
            earned[i + 1, j + 1] = max(
                0, earned[i, j] + cosine, earned[i, j + 1] - 0.1, earned[i + 1, j] - 0.1
            )
        shares.append(earned.max() / max(min(len(heard), len(take)), 0.8 * min(map(len, known))))
    return np.mean(shares)
