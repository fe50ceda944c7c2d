"""Recordings and random mixtures for the tests."""

import sqlite3
from contextlib import closing
from functools import cache
from pathlib import Path

import numpy as np
import soundfile

from edgesv.audio.folders import VOICES, people_in
from edgesv.model.model import Gaussians, parse_model

RATE = 16000
DATA = Path(__file__).with_name("data")
CORI, JOHN, STRANGER = people_in(VOICES).values()


def read(path):
    return soundfile.read(path, dtype="float32")[0]


def format1_bytes():
    """The released model, as a store keeps it."""
    with closing(sqlite3.connect(f"{(DATA / 'format1.store').as_uri()}?immutable=1", uri=True)) as store:
        return store.execute("SELECT data FROM records WHERE kind = 'model'").fetchone()[0]


@cache
def format1_model():
    return parse_model(format1_bytes(), "format 1")


def hiss(seconds, level, seed=0):
    return (level * np.random.default_rng(seed).standard_normal(round(seconds * RATE))).astype(np.float32)


def random_gaussians(components, dims, seed=0, offset=0.0, scale=1.0):
    random = np.random.default_rng(seed)
    weights = random.dirichlet(np.full(components, 5))
    means = offset + scale * random.standard_normal((components, dims))
    variances = random.uniform(0.4, 1.5, means.shape)
    return Gaussians(*(array.astype(np.float32) for array in (weights, means, variances)))


def draw(gaussians, frames, seed=1):
    random = np.random.default_rng(seed)
    weights, means, variances = gaussians
    chosen = random.choice(len(weights), frames, p=weights.astype(float) / weights.sum(dtype=float))
    noise = np.sqrt(variances[chosen]) * random.standard_normal((frames, means.shape[1]))
    return (means[chosen] + noise).astype(np.float32)


def flat(counts, sums):
    """Statistics as the core lays them out."""
    return np.append(sums, counts).astype(np.float32)


def clipped(samples, share):
    peak = np.quantile(np.abs(samples), 1 - share)
    return samples.clip(-peak, peak)


def other_words(samples):
    """The same voice, with its sounds in another order."""
    return np.concatenate(np.array_split(samples, 8)[::-1])
