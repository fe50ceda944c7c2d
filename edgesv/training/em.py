"""Fits a universal background model by expectation-maximisation."""

import numpy as np

from ..evaluation.parallel import in_parallel, with_progress
from ..model.model import Gaussians
from ..native.binding import Doubles, Floats
from ..native.mixture import Mixture
from .corpus import Corpus, pieces
from .recipes import Recipe

PASSES = 25
MIN_FRAMES_PER_COMPONENT = 20

TOP = 8
_CHUNK_FRAMES = 8192
_STARVED_FRAMES = 3
_SPLIT_DISTANCE = 0.2  # standard deviations


def fit_ubm(corpus: Corpus, recipe: Recipe, random: np.random.Generator) -> tuple[Gaussians, float]:
    """Also returns the log-likelihood of a frame in the last pass."""
    components, shape = recipe.components, (1, corpus.dims)
    overall, _ = em_pass(corpus, _gaussians(np.ones(1), np.zeros(shape), np.ones(shape)), 1e-7, random)
    starts = np.sort(random.choice(corpus.frames, components, replace=False))
    frames = np.concatenate([corpus.read(range(start, start + 1)) for start in starts])
    # Halfway to the centre, or an outlying frame would win no other.
    means = (frames + overall.means) / 2
    gaussians = _gaussians(np.ones(components), means, overall.variances.repeat(components, 0))
    floor = np.maximum(recipe.variance_floor * overall.variances, 1e-7)
    for _ in with_progress(range(PASSES), "Training", PASSES):
        gaussians, log_likelihood = em_pass(corpus, gaussians, floor, random)
    return gaussians, log_likelihood


def _gaussians(counts: Doubles, means: Doubles | Floats, variances: Doubles | Floats) -> Gaussians:
    return Gaussians(*(array.astype(np.float32) for array in (counts / counts.sum(), means, variances)))


def em_pass(
    corpus: Corpus, gaussians: Gaussians, floor: Floats | float, random: np.random.Generator
) -> tuple[Gaussians, float]:
    mixture, shape = Mixture(*gaussians), gaussians.means.shape

    def expect(chunk: range) -> tuple[Floats, Floats, float]:
        alignment, squares = mixture.align(corpus.read(chunk), TOP), np.zeros(shape, np.float32)
        return alignment.stats(squares), squares, alignment.log_likelihood

    stats, squares, log_likelihood = np.zeros(mixture.stats_size), np.zeros(shape), 0.0
    for chunk_stats, chunk_squares, chunk_likelihood in in_parallel(
        expect, pieces(range(corpus.frames), _CHUNK_FRAMES)
    ):
        stats += chunk_stats
        squares += chunk_squares
        log_likelihood += chunk_likelihood

    counts = np.maximum(stats[squares.size :], 1e-9)
    means = stats[: squares.size].reshape(shape) / counts[:, None]
    variances = np.maximum(squares / counts[:, None] - means**2, floor)
    for starved in np.flatnonzero(counts < _STARVED_FRAMES):
        heaviest = counts.argmax()
        step = _SPLIT_DISTANCE * np.sqrt(variances[heaviest]) * random.standard_normal(corpus.dims)
        means[starved], means[heaviest] = means[heaviest] + step, means[heaviest] - step
        variances[starved] = variances[heaviest]
        counts[starved] = counts[heaviest] = counts[heaviest] / 2
    return _gaussians(counts, means, variances), log_likelihood / corpus.frames
