"""Wide tables are described and started from a few of their rows, and lose nothing by it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from mixframe import GaussianMixture, Mixture
from mixframe._ext import kernels
from mixframe.api import Rows
from mixframe.data.columns import describe
from mixframe.fit.starts.kmeans import kmeans


def table(n, d, count, distance, seed=0):
    rng = np.random.default_rng(seed)
    centres, labels = rng.normal(size=(count, d)) * distance / d**0.5, rng.integers(count, size=n)
    return centres[labels] + rng.normal(size=(n, d)), labels


@pytest.mark.parametrize(
    ("form", "d", "count"),
    [("diag", 200, 30), ("spherical", 500, 9), ("full", 40, 6), ("tied", 60, 8), ("diag", 5, 90)],
)
def test_one_start_finds_every_cluster_and_em_then_ends_at_once(form, d, count):
    for seed in range(2):
        X, truth = table(5000, d, count, 12 if d > 5 else 80, seed)
        fitted = GaussianMixture(count, covariance_type=form, random_state=seed).fit(X.astype(np.float32))
        assert adjusted_rand_score(truth, fitted.predict(X)) > 0.995
        assert fitted.n_iter_ <= 6


def test_faint_clusters_get_the_rows_that_they_need():
    X, truth = table(9000, 256, 12, 3.6)
    best = np.array([X[truth == k].mean(axis=0) for k in range(12)])
    limit = adjusted_rand_score(truth, KMeans(12, init=best).fit_predict(X))
    labels = GaussianMixture(12, covariance_type="spherical", random_state=0).fit_predict(X)
    assert adjusted_rand_score(truth, labels) > limit - 0.02


@pytest.mark.parametrize("seed", range(3))
def test_a_few_far_rows_get_a_component(seed):
    X, _ = table(12_000, 200, 4, 12, seed)
    X[100:105] = 4 + np.random.default_rng(seed).normal(size=(5, 200))
    labels = GaussianMixture(5, covariance_type="diag", random_state=seed).fit_predict(X)
    assert_array_equal(np.flatnonzero(labels == labels[100]), range(100, 105))


def test_a_wide_start_does_not_depend_on_units():
    X, _ = table(6000, 300, 7, 5)
    changed = (X + 3) * 10.0 ** np.random.default_rng(0).integers(-4, 5, 300)
    first, second = (GaussianMixture(7, covariance_type="diag", random_state=0).fit_predict(T) for T in (X, changed))
    assert_array_equal(first, second)


@pytest.mark.parametrize("gap", [1e3, 1e9])
def test_kmeans_tells_clusters_apart_inside_groups_that_are_far_from_each_other(gap):
    X, truth = table(600, 50, 6, 14)
    Z = (X + np.minimum(gap, 1e5) * (truth % 2 - 0.5)[:, None]) * gap
    assert adjusted_rand_score(truth, kmeans(Z, np.ones(600), 6, np.random.default_rng(0))) == 1


def test_barely_more_distinct_rows_than_components_fit():
    X = np.repeat(table(7, 40, 1, 0)[0], 5, axis=0)
    assert len(set(Mixture("gaussian", 6, random_state=0).fit_predict(X))) >= 5


FLAWS = {
    "none": lambda x: x,
    "rounded": lambda x: x.round(2),
    "finely rounded": lambda x: x.round(3),
    "zeros": lambda x: np.where(np.arange(len(x)) % 40, x, 0),
    "rare": lambda x: 1.0 * (np.arange(len(x)) == 77),
    "wild": lambda x: np.where(np.arange(len(x)) == 77, 1e9, x),
}


@pytest.mark.parametrize("flaw", FLAWS)
def test_a_glance_describes_plain_columns_closely_and_leaves_the_others_alone(flaw):
    X, _ = table(3000, 600, 3, 12)
    X[:, 7] = FLAWS[flaw](X[:, 7])
    rows = Rows(X)
    found, whole = rows.columns, describe(X, np.ones(len(X)), len(X), rows.schema)
    assert_array_equal([found.low, found.high, found.interval], [whole.low, whole.high, whole.interval])
    assert_allclose([found.spread, found.local_spread], [whole.spread, whole.local_spread], rtol=0.4)
    assert_allclose(found.step, whole.step, rtol=0.4)
    assert_allclose(found.centre, whole.centre, atol=0.2)
    assert np.array_equal(found.centre, whole.centre) == (flaw != "none")


@pytest.mark.parametrize("dtype", [np.float32, float])
def test_ranges_match_numpy(dtype):
    X = table(50, 21, 1, 0)[0].astype(dtype)
    X[3, 4] = X[0, 20] = np.nan
    for rows in (X, np.asfortranarray(X)):
        assert_array_equal(kernels.ranges(rows), [np.nanmin(X, axis=0), np.nanmax(X, axis=0)])
