"""BayesianGaussianMixture, beside scikit-learn's."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import mixture
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture.tests import test_bayesian_mixture as their_tests

import mixframe as mf
from support import FORMS, blobs

X = blobs(300, 3, gap=3.0)
FITTED = ["weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_", "weight_concentration_"]
FITTED += ["mean_precision_", "degrees_of_freedom_", "mean_prior_", "covariance_prior_"]


def fitted(rows, count=12, w=None, **settings):
    return mf.BayesianGaussianMixture(n_components=count, random_state=0, **settings).fit(rows, sample_weight=w)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("prior", ["dirichlet_process", "dirichlet_distribution"])
def test_from_the_same_start_it_takes_scikit_learns_steps(form, prior):
    settings = {"covariance_type": form, "weight_concentration_prior_type": prior, "mean_precision_prior": 0.3}
    settings |= {"tol": 0.05, "reg_covar": 1e-3, "max_iter": 0, "warm_start": True}
    ours, theirs = fitted(X, 5, **settings), mixture.BayesianGaussianMixture(n_components=5, random_state=0, **settings)
    theirs.fit(X)
    for name in ("mean_precision_", "means_", "covariances_"):
        setattr(ours, name, getattr(theirs, name))
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-9)
    for each in (ours, theirs):
        each.set_params(max_iter=500).fit(X)
    assert ours.n_iter_ == theirs.n_iter_ > 5
    for name in FITTED:
        assert_allclose(getattr(ours, name), getattr(theirs, name), 1e-6, 1e-8, err_msg=name, strict=True)
    assert_allclose(ours.lower_bounds_, np.ravel(theirs.lower_bounds_))
    assert_allclose(ours.score_samples(X), theirs.score_samples(X))


@pytest.mark.parametrize(
    "name",
    [
        "bayesian_mixture_weights_prior_initialisation",
        "bayesian_mixture_mean_prior_initialisation",
        "bayesian_mixture_precisions_prior_initialisation",
        "bayesian_mixture_check_is_fitted",
        "bayesian_mixture_weights",
        "monotonic_likelihood",
        "check_covariance_precision",
        "invariant_translation",
        "bayesian_mixture_fit_predict_n_init",
        "bayesian_mixture_predict_predict_proba",
    ],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_scikit_learns_own_tests_pass(name, monkeypatch):
    monkeypatch.setattr(their_tests, "BayesianGaussianMixture", mf.BayesianGaussianMixture)
    getattr(their_tests, f"test_{name}")()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("count", [6, 20])
def test_spare_components_are_dropped_and_the_end_is_a_fixed_point(form, count):
    rows = np.random.default_rng(0).normal(size=(2000, 4)) + 6 * np.eye(4)[np.arange(2000) % 4]
    fit = fitted(rows, count, covariance_type=form)
    assert fit.converged_
    assert_allclose(fit.weights_, np.r_[[0.25] * 4, [0] * (count - 4)], atol=0.01)
    assert list(fit.profile().components) == [0, 1, 2, 3]
    assert np.diff(fit.lower_bounds_).min() > -1e-6
    bound = fit.lower_bound_
    assert fit.set_params(warm_start=True, tol=0.01).fit(rows).lower_bound_ - bound < 0.01


@pytest.mark.parametrize(("n", "d", "gap", "count"), [(300, 30, 14, 5), (1500, 8, 10, 12), (1100, 4, 10, 5)])
def test_clear_groups_are_kept_though_the_bound_or_standard_units_would_join_them(n, d, gap, count):
    labels = np.arange(n) % 5
    rows = np.random.default_rng(0).normal(size=(n, d)) + gap * np.outer(labels, np.eye(d)[0])
    assert adjusted_rand_score(labels, fitted(rows, count).predict(rows)) > 0.95


def test_counts_equal_repeated_rows():
    w, rows = np.arange(300) % 4, blobs()
    counted, repeated = fitted(rows, 6, w), fitted(rows.repeat(w, axis=0), 6)
    assert_allclose(counted.score_samples(rows), repeated.score_samples(rows), atol=1e-3)
    assert_allclose(counted.covariance_prior_, np.cov(rows.T, fweights=w))


def test_a_frame_with_holes_and_degenerate_columns_gives_a_model(tmp_path):
    rows = blobs(300, 3)
    frame = pd.DataFrame(rows, columns=list("abc")).mask(np.random.default_rng(0).random(rows.shape) < 0.05)
    frame = frame.assign(same=1.0, twice=2 * frame.a)
    fit = fitted(frame)
    assert adjusted_rand_score(np.arange(300) % 3, fit.predict(frame[frame.columns[::-1]])) > 0.95
    fit.model_.save(tmp_path / "m.npz")
    model = mf.load(tmp_path / "m.npz")
    assert model.columns == tuple(frame)
    assert_array_equal(model.component_moments()[0], fit.means_)
    assert (fit.score_samples(frame) < model.logpdf(frame)).all()


def test_there_may_be_more_components_than_distinct_rows():
    rows = np.repeat([0.0, 1, 2, 20, 21, 22], [20, 40, 20, 20, 40, 20])[:, None]
    assert_allclose(fitted(rows).weights_, [0.5, 0.5] + [0] * 10, atol=0.01)


def test_too_few_iterations_warn():
    with pytest.warns(ConvergenceWarning):
        assert fitted(X, max_iter=2).n_iter_ == 2


@pytest.mark.parametrize(
    "settings",
    [
        {"covariance_type": "VEV"},
        {"weight_concentration_prior_type": "stick"},
        {"weight_concentration_prior": 0},
        {"mean_precision_prior": -1},
        {"mean_prior": [0, 0]},
        {"covariance_prior": -np.eye(3)},
        {"reg_covar": -1},
    ],
    ids=str,
)
def test_bad_settings_are_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        fitted(X, **settings)


def test_blank_rows_do_not_count_in_the_score():
    X = blobs()
    fitted = mf.BayesianGaussianMixture(n_components=4, random_state=0).fit(X)
    assert fitted.score(np.r_[X, np.nan * X]) == pytest.approx(fitted.score(X))
