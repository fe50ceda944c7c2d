"""Log-Gaussians and statistics as fast as NumPy does them, to race against on a PC and under emulation."""

import numpy as np

NUMPY_BLOCKS = 64, 128, 256, 1024


def synthetic_mixture(frames, components=1024, dims=32):
    random = np.random.default_rng(0)
    means = 0.6 * random.standard_normal((components, dims), np.float32)
    variances = random.uniform(0.4, 0.9, means.shape).astype(np.float32)
    weights = np.full(components, 1 / components, np.float32)
    return (weights, means, variances), random.standard_normal((frames, dims), np.float32)


def numpy_statistics(gaussians, x, block, squares):
    """One product gives the log-Gaussians and another the statistics, a block at a time for the cache."""
    weights, means, variances = gaussians
    constants = np.log(weights) - (np.log(2 * np.pi * variances) + means**2 / variances).sum(1) / 2
    packed = np.ascontiguousarray(np.c_[constants, means / variances, -0.5 / variances].T, np.float32)
    stats = np.zeros((1 + (1 + squares) * x.shape[1], len(means)), np.float32)
    for start in range(0, len(x), block):
        part = x[start : start + block]
        powers = np.hstack([np.ones((len(part), 1), np.float32), part, part * part])
        shares = powers @ packed
        shares -= shares.max(1, keepdims=True)
        np.exp(shares, out=shares)
        stats += (powers[:, : len(stats)] / (shares @ np.ones(len(means), np.float32))[:, None]).T @ shares
    return stats
