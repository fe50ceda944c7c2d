"""A model's networks in float64 NumPy, on a recording that fits in one segment."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view as windows
from reference import band_energies, cepstral, marks, speech_frames

from edgesv.native.network import unpack_network

NARROW_BANDS = 46


def convolved(x, layer):
    reach, margin = layer.taps // 2 * layer.dilation, layer.span // 2
    padded = np.pad(x.reshape(len(x), layer.bands, -1), ((reach, reach), (margin, margin), (0, 0)))
    patches = windows(padded, (2 * reach + 1, layer.span), (0, 1))[:: layer.stride, :: layer.band_stride]
    patches = np.moveaxis(patches[..., :: layer.dilation, :], 2, -1)
    y = patches.reshape(*patches.shape[:2], -1) @ layer.matrix.T + layer.bias
    y = y.reshape(len(y), -1).clip(0 if layer.rectify else -np.inf)
    return x + y if layer.residual else y


def run(part, x):
    for layer in unpack_network(part):
        if layer.attention is None:
            x = convolved(x, layer)
            continue
        logits = convolved(x, layer) @ layer.attention
        shares = np.exp(logits - logits.max()) / np.exp(logits - logits.max()).sum()
        x = np.r_[shares @ x, np.sqrt((shares @ x**2 - (shares @ x) ** 2).clip(1e-4))][None]
    return x


def cleaned(energies, s, cleaner, narrow):
    """The talker's logarithms, their frames, and the clarity."""
    speech, others = marks(energies, s)
    ratios, heard = energies / energies[speech].mean(0), NARROW_BANDS if narrow else s.bands
    logs = np.log(ratios).clip(-10, 12) * (np.arange(s.bands) < heard)
    floor = logs[: len(logs) // 4 * 4].reshape(-1, 4, s.bands).mean(1).min(0)
    muted = others & (ratios[:, :heard].mean(1) > 4)
    logs[muted] = floor
    steps = np.pad(logs, ((0, -len(logs) % 4), (0, 0)), "edge").reshape(-1, 4 * s.bands)
    out = run(cleaner, np.hstack([steps, np.tile(floor, (len(steps), 1))]))
    guess, gates, odds, errors, _ = np.split(out, [256, 320, 324, 328], 1)
    guess, gates = guess.reshape(-1, s.bands)[: len(logs)], gates.repeat(4, 0)[: len(logs)]
    logs = (logs + guess + (logs - guess) / (1 + np.exp(-gates - logs / 2))) / 2
    odds, errors = odds.ravel()[: len(logs)], errors.ravel()[: len(logs)]
    possible = (odds > -1) & ~muted
    sure = speech & (odds > 3.5) & (np.exp(logs[:, :32]).mean(1) > 0.5)
    talker = possible & windows(np.pad(sure, 20), 41).any(1)
    return logs, talker, 18.5 - 10 * np.log10(np.e) * errors[possible].mean()


def heard(samples, s, networks, narrow=False):
    """What a segment holds: its features, embedding and clarity."""
    energies, clarity = band_energies(samples, s), None
    if networks.cleaner is None:
        speech = speech_frames(energies, s)
        logs = np.log(np.maximum(energies, energies[speech].mean(0) * s.energy_floor))
    else:
        logs, speech, clarity = cleaned(energies, s, networks.cleaner, narrow)
    logs = logs - logs[speech].mean(0)
    (embedding,) = run(networks.speaker, logs[speech])
    features = cepstral(np.exp(s.exponent * logs), speech, s)
    return features, embedding / np.linalg.norm(embedding), clarity
