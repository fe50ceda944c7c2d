import numpy as np
import pytest
import reference
from helpers import draw, flat, random_gaussians

from edgesv import Error
from edgesv.native.binding import floats, lib
from edgesv.native.mixture import Mixture

# Components, dimensions, frames and top: sizes around every vector and tile width.
SIZES = [
    (1, 1, 1, 1),
    (3, 5, 7, 5),
    (17, 13, 13, 16),
    (65, 33, 25, 3),
    (131, 26, 97, 5),
    (1024, 32, 50, 5),
    (1100, 24, 40, 12),
]


@pytest.mark.parametrize("offset", [0, 60])
@pytest.mark.parametrize(("components", "dims", "frames", "top"), SIZES)
def test_alignment_and_statistics_agree_with_the_reference(kernel, components, dims, frames, top, offset):
    gaussians = random_gaussians(components, dims, offset=offset, scale=0.3)
    x = draw(gaussians, frames)
    shares, likelihoods = reference.posteriors(x, gaussians, top)
    alignment = Mixture(*gaussians, kernel).align(x, top)

    found = np.zeros_like(shares)
    np.put_along_axis(found, alignment.gaussians.astype(int), alignment.posteriors, 1)
    np.testing.assert_allclose(found, shares, atol=1e-3)
    assert alignment.log_likelihood / frames == pytest.approx(likelihoods.mean(), abs=1e-3)
    squares = np.zeros((components, dims), np.float32)
    np.testing.assert_allclose(alignment.stats(squares), flat(*reference.statistics(x, found)), 1e-4, 1e-4)
    np.testing.assert_allclose(squares, found.T @ x.astype(float) ** 2, 1e-4, 1e-4)


def test_a_narrow_gaussian_or_a_far_frame_costs_the_others_no_precision(kernel):
    gaussians = random_gaussians(40, 24, scale=0.3)
    x = draw(gaussians, 40)
    gaussians[2][7] = 1e-6
    shares = reference.posteriors(x, gaussians, 5)[0]
    alignment = Mixture(*gaussians, kernel).align(np.insert(x, 0, 1e5, 0))
    expected = np.take_along_axis(shares, alignment.gaussians[1:].astype(int), 1)
    np.testing.assert_allclose(alignment.posteriors[1:], expected, atol=1e-3)


def test_the_largest_sum_in_16_bits_does_not_overflow(kernel):
    """The frame points the same way as the second Gaussian's factors."""
    means, variances = np.float32([[0], [0]]), np.float32([[1], [1e4]])
    alignment = Mixture(np.float32([0.5, 0.5]), means, variances, kernel).align(np.float32([[1e5]]), 1)
    assert alignment.gaussians.tolist() == [[1]]


@pytest.mark.parametrize(("components", "dims", "frames", "top"), SIZES)
def test_map_and_scores_agree_with_the_reference(kernel, components, dims, frames, top):
    gaussians = random_gaussians(components, dims, scale=0.3)
    spread, x = reference.spread(gaussians), draw(gaussians, frames)
    takes = [draw(gaussians, 200, seed) + shift for seed, shift in enumerate((0.3, -0.2, 0.1), 2)]
    pool, *people = (reference.statistics(take, reference.posteriors(take, gaussians)[0]) for take in takes)
    ubm = reference.map_adapt(gaussians, *pool, 0.05 * spread)
    expected = [reference.score(x, ubm, reference.map_adapt(ubm, *own, 0.5 * spread), top) for own in people]

    adapted = Mixture(*gaussians, kernel).adapted(flat(*pool), 0.05)
    voices = [adapted.voice(flat(*own), 0.5) for own in people]
    np.testing.assert_allclose(adapted.align(x, top).scores(voices), expected, atol=2e-4)


def test_the_fit_from_statistics_bounds_the_score_from_below(kernel):
    gaussians = random_gaussians(21, 13, scale=2)
    mixture = Mixture(*gaussians, kernel)
    alignment = mixture.align(draw(gaussians, 300) + 0.3)
    voice = mixture.voice(alignment.stats(), 0.5)
    (score,) = alignment.scores([voice])
    arrays = (floats(array, mixture.stats_size) for array in (voice, alignment.stats()))
    assert 0.95 * score < lib.esv_fit(mixture.memory.pointer, *arrays) <= score + 1e-5


def test_statistics_add_up(kernel):
    gaussians = random_gaussians(40, 9)
    mixture, x = Mixture(*gaussians, kernel), draw(gaussians, 301)
    whole, parts = mixture.align(x), [mixture.align(x[:100]), mixture.align(x[100:])]
    np.testing.assert_allclose(sum(part.stats() for part in parts), whole.stats(), atol=1e-4)
    np.testing.assert_allclose(sum(part.fmaplr_stats(1) for part in parts), whole.fmaplr_stats(1), 1e-5, 1e-3)


def test_tied_gaussians_share_the_frame(kernel):
    ones = np.ones((50, 4), np.float32)
    alignment = Mixture(ones[:, 0] / 50, ones, ones, kernel).align(ones[:2])
    assert all(len(set(row)) == 5 for row in alignment.gaussians.tolist())
    np.testing.assert_allclose(alignment.posteriors, 0.2)


def test_a_far_outlier_still_scores_finitely(kernel):
    gaussians = random_gaussians(20, 6)
    mixture = Mixture(*gaussians, kernel)
    voice = mixture.voice(mixture.align(draw(gaussians, 50) + 2).stats(), 0.5)
    assert np.isfinite(mixture.align(np.full((3, 6), 9e5, np.float32)).scores([voice])).all()


@pytest.mark.parametrize("part", range(3))
@pytest.mark.parametrize("bad", [np.nan, np.inf, -1e20])
def test_bad_parameters_are_refused(kernel, part, bad):
    gaussians = random_gaussians(5, 3)
    gaussians[part].flat[-1] = bad
    with pytest.raises(Error):
        Mixture(*gaussians, kernel)


def test_bad_features_and_statistics_are_refused(kernel):
    mixture = Mixture(*random_gaussians(5, 3), kernel)
    with pytest.raises(Error, match="NaN"):
        mixture.align(np.full((2, 3), np.nan, np.float32))
    with pytest.raises(Error, match="NaN"):
        mixture.voice(np.full(20, np.nan, np.float32), 0.5)
    with pytest.raises(Error, match="expected 20"):
        mixture.voice(np.zeros(19, np.float32), 0.5)
