"""One default start finds the clusters that made the rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score

from mixframe import GaussianMixture, Mixture
from mixframe.fit.starts.start import tie_chance
from support import both_estimators, estimator

pytestmark = pytest.mark.filterwarnings("ignore::mixframe.CollapseWarning")
N = 500


def lines(rng, count, d):
    """Through one point, at equal angles in a plane."""
    truth = rng.integers(count, size=N)
    angles, plane = np.pi * (truth + 0.5) / count, np.linalg.qr(rng.normal(size=(d, 2)))[0]
    along = rng.uniform(-1, 1, (N, 1)) * np.c_[np.cos(angles), np.sin(angles)]
    return along @ plane.T + rng.normal(0, 0.02, (N, d)), truth


def cross_and_blob(rng):
    X, truth = lines(rng, 2, 2)
    return np.r_[X, rng.normal(4, 0.3, (200, 2))], np.r_[truth, [2] * 200]


def knot(rng, d):
    truth = (rng.random(N) < 0.15).astype(int)
    return np.where(truth[:, None], rng.normal(0.5, 0.01, (N, d)), rng.normal(size=(N, d))), truth


SHAPES = {
    "two lines": lambda rng: lines(rng, 2, 2),
    "three lines": lambda rng: lines(rng, 3, 2),
    "lines in ten columns": lambda rng: lines(rng, 2, 10),
    "a cross and a blob": cross_and_blob,
    "a knot in one column": lambda rng: knot(rng, 1),
    "a knot in two columns": lambda rng: knot(rng, 2),
}
TIES = {
    "one-hot": lambda rng: np.eye(5)[rng.integers(5, size=N)],
    "binary": lambda rng: rng.integers(2, size=(N, 2)),
    "counts": lambda rng: rng.poisson(0.5, (N, 3)),
    "zeros": lambda rng: rng.exponential(size=(N, 2)) * rng.integers(2, size=(N, 2)),
}


def beside(ties, rng):
    truth = rng.integers(2, size=N)
    return np.c_[rng.normal(5 * truth[:, None], 1, (N, 2)), TIES[ties](rng)], truth


@pytest.mark.parametrize("kind", [GaussianMixture, Mixture])
@pytest.mark.parametrize("shape", SHAPES)
def test_clusters_across_or_inside_one_another_are_told_apart(kind, shape):
    for seed in range(4):
        X, truth = SHAPES[shape](np.random.default_rng(seed))
        labels = kind(n_components=truth.max() + 1, random_state=seed).fit_predict(X)
        assert adjusted_rand_score(truth, labels) > 0.75


@pytest.mark.parametrize("ties", TIES)
def test_tied_columns_do_not_capture_the_clusters(ties):
    for seed in range(4):
        X, truth = beside(ties, np.random.default_rng(seed))
        assert adjusted_rand_score(truth, GaussianMixture(2, random_state=seed).fit_predict(X)) > 0.95


def test_pixels_that_are_mostly_blank_do_not_capture_the_digits():
    X, truth = load_digits(return_X_y=True)
    scores = [adjusted_rand_score(truth, GaussianMixture(10, random_state=seed).fit_predict(X)) for seed in range(3)]
    assert np.mean(scores) > 0.6


@both_estimators
def test_starts_do_not_depend_on_units(kind):
    rng = np.random.default_rng(0)
    for X, _ in (beside("one-hot", rng), lines(rng, 2, 6), knot(rng, 2)):
        changed = (X + 3) * 10.0 ** rng.integers(-4, 5, X.shape[1])
        assert_array_equal(*(estimator(kind, n_components=2).fit_predict(table) for table in (X, changed)))


def test_tie_chance_counts_triples_of_equal_cells():
    X = np.array([[0, 0, 0, 0, 1, 1], [1, 2, 3, 4, 5, 5], [np.nan] * 3 + [7] * 3]).T
    assert_allclose(tie_chance(X), np.array([4 * 3 * 2, 0, 3 * 2]) / 6**3)


@pytest.mark.parametrize("seed", range(4))
def test_a_few_typing_errors_do_not_cost_a_group_its_component(seed):
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, 900, p=[0.62, 0.3, 0.08])
    sizes = np.array([30.0, 12, 19])[labels] * rng.lognormal(0, 0.06, 900)
    X = sizes[:, None] * rng.lognormal(0, 0.04, (900, 4))
    X[:2, 3] *= 12
    X[2:12, 3] *= rng.uniform(2, 6, 10)
    found = Mixture("gaussian", 3, random_state=seed).fit_predict(X)
    assert len({np.bincount(found[labels == k]).argmax() for k in (0, 1)}) == 2
    assert np.bincount(found).min() > 5
