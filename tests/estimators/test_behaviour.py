"""What both estimators do about units, degenerate tables, optima, scores and draws."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import mixframe as mf
from support import blobs, both_estimators, estimator, logpdf

pytestmark = both_estimators
X = blobs()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_scikit_learns_checks_pass(kind):
    results = check_estimator(estimator(kind, 2), on_fail=None, on_skip=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}


def test_works_in_a_pipeline_and_a_grid_search(kind):
    pipeline = make_pipeline(StandardScaler(), estimator(kind))
    search = GridSearchCV(pipeline, {f"{kind.lower()}__n_components": [1, 2, 3]}, cv=2, error_score="raise").fit(X)
    assert adjusted_rand_score(search.predict(X), np.arange(300) % 3) == 1


@pytest.mark.parametrize(("scale", "shift"), [([1e-9, 1e9], 0), ([1e80, 1e-80], 0), ([1, 1], 1e8), ([-3, 0.1], 5)])
def test_units_change_the_log_density_by_the_jacobian_alone(kind, scale, shift):
    moved = X * scale + shift
    expected = estimator(kind).fit(X).score_samples(X) - np.log(np.abs(scale)).sum()
    assert_allclose(estimator(kind).fit(moved).score_samples(moved), expected, atol=1e-4)


def test_a_narrow_component_beside_a_wide_one_stays_narrow(kind):
    rng = np.random.default_rng(0)
    narrow, wide = rng.normal(0, 1e-4, (500, 1)), rng.normal(1e3, 100, (500, 1))
    fitted = estimator(kind, 2).fit(np.vstack([narrow, wide]))
    assert_allclose(np.sort(fitted.covariances_.ravel()), [narrow.var(), wide.var()], rtol=0.05)


@pytest.mark.parametrize(
    "extra",
    [np.zeros(300), np.full(300, 0.1), np.full(300, 1e12), X[:, 0], X @ [2, -3] + 1],
    ids=["zero", "constant", "large constant", "copied", "dependent"],
)
def test_a_redundant_column_leaves_the_clusters_alone(kind, extra):
    table = np.column_stack([X, extra])
    fitted = estimator(kind).fit(table)
    assert adjusted_rand_score(fitted.predict(table), np.arange(300) % 3) == 1
    assert_allclose(fitted.weights_, 1 / 3, atol=0.01)


@pytest.mark.filterwarnings("ignore:Component .* collapsed")
@pytest.mark.parametrize(
    ("table", "count"),
    [(blobs(12, 40), 2), (np.tile(X[:3], (40, 1)), 3), (X[:4], 4), (X[:1], 1), (np.ones((9, 2)), 1)],
    ids=["wide", "repeated", "a row each", "one row", "all alike"],
)
@pytest.mark.filterwarnings("ignore:A model of 3 classes on 1 item is not identified")
def test_degenerate_tables_fit_with_no_phantom_component(kind, table, count):
    fitted = estimator(kind, count).fit(table)
    assert np.isfinite(fitted.score_samples(table)).all()
    assert set(fitted.predict(table)) == set(range(count))


def test_rounded_data_gives_no_silent_spike(kind):
    table = np.random.default_rng(0).poisson(0.7, (500, 1))
    if kind == "Mixture":
        with pytest.warns(UserWarning, match="not identified"):  # so few values make a category
            assert estimator(kind).fit(table).covariances_.min() >= 1 / 12 - 1e-9
    else:
        with pytest.warns(UserWarning, match="collapsed onto tied values of column 0"):
            estimator(kind).fit(table)


@pytest.mark.parametrize("seed", range(3))
def test_starts_see_through_correlation(kind, seed):
    rng = np.random.default_rng(seed)
    labels = np.arange(600) % 2
    table = np.column_stack([100 * rng.normal(size=600), rng.normal(size=600) + 10 * labels]) @ [[1, 1], [-1, 1]]
    assert adjusted_rand_score(estimator(kind, 2, random_state=seed).fit_predict(table), labels) == 1


def test_a_small_far_group_in_a_large_table_is_found(kind):
    table = np.vstack([blobs(50_000, count=2), blobs(50, count=1) + 200])
    rows = 51 if kind == "Mixture" else 50  # the prior adds a pseudo-row to each weight
    assert_allclose(estimator(kind).fit(table).weights_.min(), rows / len(table), rtol=0.01)


def test_row_order_does_not_matter(kind):
    table = blobs(gap=2)
    assert_allclose(estimator(kind).fit(table[::-1]).means_, estimator(kind).fit(table).means_, atol=1e-6)


def test_converged_means_that_more_steps_gain_next_to_nothing(kind):
    table = blobs(1000, gap=1.5)
    fitted = estimator(kind).fit(table)
    with pytest.warns(ConvergenceWarning, match="max_iter=3000"):
        longer = estimator(kind, tol=0, max_iter=3000).fit(table)
    assert (fitted.converged_, longer.converged_, longer.n_iter_) == (True, False, 3000)
    assert longer.score(table) - fitted.score(table) < 2e-4


def test_scores_are_those_of_the_reported_parameters(kind):
    fitted = estimator(kind).fit(X)
    assert_allclose(fitted.score_samples(X), logpdf(X, fitted.weights_, fitted.means_, fitted.covariances_))


@pytest.mark.parametrize("distance", [1e3, 1e30, 1e160, 1.7e308])
def test_far_rows_score_low_and_their_probabilities_sum_to_one(kind, distance):
    fitted, far = estimator(kind).fit(X), distance * np.array([[1, 1], [1, -1], [0, -1]])
    assert (fitted.score_samples(far) < -1e4).all()
    assert_allclose(fitted.predict_proba(far).sum(axis=1), 1)


def test_draws_are_shuffled_new_on_each_call_and_repeat_for_a_seed(kind):
    one, two = estimator(kind).fit(X), estimator(kind).fit(X)
    (first, labels), (second, _) = one.sample(500), one.sample(500)
    assert (np.diff(labels) != 0).mean() > 0.55
    assert (one.predict(first) == labels).mean() > 0.98
    assert not np.isin(first, second).any()
    assert_array_equal([two.sample(500)[0], two.sample(500)[0]], [first, second])


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_generators_serve_as_seeds(kind, make):
    assert_array_equal(*(estimator(kind, random_state=make(5)).fit(X).sample(3)[0] for _ in range(2)))


def test_changed_settings_take_effect_at_the_next_fit(kind):
    fitted = estimator(kind).fit(X).set_params(n_components=2)
    assert fitted.predict_proba(X).shape == (300, 3)
    assert fitted.fit(X).n_components_ == 2


def test_a_fit_survives_pickling_and_saving(kind, tmp_path):
    fitted = estimator(kind).fit(X)
    fitted.model_.save(tmp_path / "model.npz")
    assert_array_equal(pickle.loads(pickle.dumps(fitted)).score_samples(X), fitted.score_samples(X))
    assert_array_equal(mf.load(tmp_path / "model.npz").logpdf(X), fitted.score_samples(X))


@pytest.mark.parametrize("method", ["score", "predict", "predict_proba", "bic", "aic", "sample"])
def test_nothing_is_answered_before_a_fit(kind, method):
    with pytest.raises(NotFittedError):
        getattr(estimator(kind), method)(1 if method == "sample" else X)
