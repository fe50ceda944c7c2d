from itertools import pairwise

import numpy as np
import pytest
import reference
from helpers import DATA, draw, random_gaussians

from edgesv.native.mixture import Mixture


def distorted(dims, frames=1500, seed=0, strength=0.1, scale=1.0):
    """A mixture, features that [b A] maps back onto it, and that [b A]."""
    gaussians = random_gaussians(12, dims, seed, scale=scale)
    random = np.random.default_rng(seed)
    w = np.eye(dims, dims + 1, 1) + strength * random.standard_normal((dims, dims + 1))
    x = np.linalg.solve(w[:, 1:], (draw(gaussians, frames) - w[:, 0]).T).T
    return gaussians, np.ascontiguousarray(x, np.float32), w


@pytest.mark.parametrize("prior", [0, 1e3])
@pytest.mark.parametrize(("dims", "blocks"), [(1, 1), (7, 1), (15, 3), (26, 2), (32, 1)])
def test_the_estimate_agrees_with_the_reference(kernel, dims, blocks, prior):
    gaussians, x, _ = distorted(dims)
    mixture = Mixture(*gaussians, kernel)
    found = mixture.estimate_transform(mixture.align(x).fmaplr_stats(blocks), blocks, prior, sweeps=4)
    stats = reference.fmaplr_statistics(x, reference.posteriors(x, gaussians)[0], gaussians)
    np.testing.assert_allclose(found.T, reference.fmaplr(*stats, prior, blocks, sweeps=4), atol=1e-4)


def test_the_estimate_agrees_with_kaldi(kernel):
    case = np.load(DATA / "kaldi_fmllr.npz")
    mixture = Mixture(case["weights"], case["means"], case["variances"], kernel)
    stats = mixture.align(case["features"], top=16).fmaplr_stats(1)
    found = mixture.estimate_transform(stats, 1, prior=0, sweeps=40)
    assert np.abs(case["transform"] - np.eye(*case["transform"].shape)).max() > 0.1
    np.testing.assert_allclose(np.roll(found.T, -1, 1), case["transform"], atol=1e-4)  # Kaldi puts b last


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("blocks", "prior"), [(1, 0), (1, 500), (2, 50)])
def test_the_objective_never_falls(seed, blocks, prior):
    gaussians, x, _ = distorted(8, seed=seed, strength=0.2)
    mixture = Mixture(*gaussians)
    stats = mixture.align(x).fmaplr_stats(blocks)
    exact = reference.fmaplr_statistics(x, reference.posteriors(x, gaussians)[0], gaussians)
    estimates = (mixture.estimate_transform(stats, blocks, prior, sweeps) for sweeps in range(12))
    objectives = [reference.fmaplr_objective(w.T.astype(float), *exact, prior) for w in estimates]
    assert all(later >= earlier - 1e-4 for earlier, later in pairwise(objectives))
    assert objectives[-1] > objectives[0] + 100


@pytest.mark.parametrize("seed", range(3))
def test_a_known_distortion_is_recovered(seed):
    gaussians, x, w = distorted(6, 20000, seed, scale=3)
    mixture, transform = Mixture(*gaussians), np.eye(7, 6, -1, np.float32)
    for _ in range(10):
        alignment = mixture.align(mixture.transform_features(transform, x))
        alignment.use_features(x)
        transform = mixture.estimate_transform(alignment.fmaplr_stats(1), 1, prior=0)
    np.testing.assert_allclose(transform.T, w, atol=0.03)


def test_a_huge_prior_gives_the_identity():
    gaussians, x, _ = distorted(8)
    mixture = Mixture(*gaussians)
    found = mixture.estimate_transform(mixture.align(x).fmaplr_stats(1), 1, prior=1e14)
    np.testing.assert_allclose(found, np.eye(9, 8, -1), atol=1e-7)


def test_scant_or_singular_statistics_give_no_transform():
    gaussians, x, _ = distorted(8)
    mixture = Mixture(*gaussians)
    assert mixture.estimate_transform(mixture.align(x[:20]).fmaplr_stats(1), 1, prior=1e5) is None
    x[:, 3] = x[:, 2]
    assert mixture.estimate_transform(mixture.align(x).fmaplr_stats(1), 1, prior=0) is None


def test_a_transform_applies_to_statistics_as_to_features(kernel):
    gaussians, x, w = distorted(19, 100)
    mixture, transform = Mixture(*gaussians, kernel), np.ascontiguousarray(w.T, np.float32)
    moved = mixture.transform_features(transform, x)
    np.testing.assert_allclose(moved, w[:, 0] + x @ w[:, 1:].T, atol=1e-5)
    alignment = mixture.align(x)
    from_stats = mixture.transform_stats(transform, alignment.stats())
    alignment.use_features(moved)
    np.testing.assert_allclose(from_stats, alignment.stats(), atol=1e-4)
