import numpy as np
import pytest
import reference
from helpers import draw, flat, random_gaussians

from edgesv import Error
from edgesv.native.mixture import Mixture, SvmTrainer
from edgesv.native.settings import Priors


@pytest.mark.parametrize("rule", ["dense", "trim", "l0"])
def test_supervectors_and_decisions_agree_with_the_reference(kernel, rule):
    gaussians = random_gaussians(21, 13)
    x = draw(gaussians, 150)
    stats = reference.statistics(x, reference.posteriors(x, gaussians)[0])
    expected = reference.supervector(gaussians, *stats, 16, rule, 0.1)
    assert rule == "dense" or 0.2 < (expected != 0).mean() < 0.8
    mixture = Mixture(*gaussians, kernel)
    (found,) = mixture.supervectors([flat(*stats)], Priors(sparse_rule=rule, tau=0.1), sparse=True)
    np.testing.assert_allclose(found, expected, atol=1e-6)
    planes = np.random.default_rng(0).standard_normal((3, len(found) + 1), np.float32)
    np.testing.assert_allclose(
        mixture.svm_scores(found, list(planes)), planes @ np.append(expected, 1), atol=1e-5
    )


@pytest.mark.parametrize(
    ("count", "takes", "length", "cost"),
    [(1, 1, 3, 100), (97, 5, 333, 100), (480, 8, 1001, 100), (70, 9, 11, 0.5)],
)
def test_the_svm_agrees_with_scikit_learn(kernel, count, takes, length, cost):
    svm = pytest.importorskip("sklearn.svm")
    random = np.random.default_rng(0)
    background, own, unseen = (random.standard_normal((n, length), np.float32) for n in (count, takes, 20))
    own += random.standard_normal(length, np.float32) * 0.7
    scaled_cost = cost / (background**2).sum(1).mean()
    peer = svm.SVC(kernel="linear", C=scaled_cost, tol=1e-7)
    peer.fit(np.vstack([background, own]), [-1] * count + [1] * takes)
    plane = SvmTrainer(background, kernel).train(own, cost)
    points = np.vstack([background, own, unseen])
    np.testing.assert_allclose(points @ plane[:-1] + plane[-1], peer.decision_function(points), atol=2e-3)


def test_a_take_equal_to_a_background_vector_still_trains(kernel):
    background = np.random.default_rng(0).standard_normal((30, 50), np.float32)
    plane = SvmTrainer(background, kernel).train(background[:1], 100)
    np.testing.assert_allclose(background @ plane[:-1] + plane[-1], -1, atol=0.01)


def test_an_empty_background_and_nan_are_refused(kernel):
    with pytest.raises(Error, match="all zero"):
        SvmTrainer(np.zeros((4, 9), np.float32), kernel)
    with pytest.raises(Error, match="NaN"):
        SvmTrainer(np.ones((4, 9), np.float32), kernel).train(np.full((1, 9), np.nan, np.float32), 100)
