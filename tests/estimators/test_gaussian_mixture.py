"""GaussianMixture against scikit-learn's."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import mixture

from mixframe import GaussianMixture
from support import FORMS, blobs, known

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X = blobs(301, 3, gap=3)
ATTRIBUTES = "weights means covariances precisions precisions_cholesky lower_bound n_iter converged n_features_in"


def given_start(form):
    weights, _, covariances, _ = known(form, 3, 3)
    precisions = np.linalg.inv(covariances) if form in ("full", "tied") else 1 / covariances
    start = {"weights_init": weights, "means_init": X[:3], "precisions_init": precisions}
    return {"n_components": 3, "covariance_type": form, "reg_covar": 1e-6} | start


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "settings",
    [
        {"tol": 0, "max_iter": 1},
        {"tol": 0, "max_iter": 20, "reg_covar": 0},
        {"tol": 1e-3, "reg_covar": 0.3},
    ],
    ids=str,
)
def test_given_starts_give_scikit_learns_fit(form, settings):
    ours, theirs = (cls(**given_start(form) | settings).fit(X) for cls in (GaussianMixture, mixture.GaussianMixture))
    for name in ATTRIBUTES.split() + ["lower_bounds"] * hasattr(theirs, "lower_bounds_"):
        assert np.shape(getattr(ours, f"{name}_")) == np.shape(getattr(theirs, f"{name}_")), name
        assert_allclose(getattr(ours, f"{name}_"), getattr(theirs, f"{name}_"), atol=1e-10, err_msg=name)
    for method in ["score_samples", "score", "predict", "predict_proba", "bic", "aic", "fit_predict"]:
        assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-10, err_msg=method)
    assert [part.shape for part in ours.sample(7)] == [(7, 3), (7,)]


def test_every_argument_is_taken_and_only_three_defaults_differ():
    ours, theirs = GaussianMixture(1).get_params(), mixture.GaussianMixture(1).get_params()
    assert {name for name in theirs if ours[name] != theirs[name]} == {"tol", "reg_covar", "max_iter"}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("init_params", ["kmeans", "k-means++", "random", "random_from_data"])
def test_every_start_is_as_likely_as_scikit_learns_default(form, init_params):
    ours = GaussianMixture(3, covariance_type=form, init_params=init_params, n_init=3, random_state=0).fit(X)
    theirs = mixture.GaussianMixture(3, covariance_type=form, random_state=0).fit(X)
    assert ours.score(X) > theirs.score(X) - 1e-5


@pytest.mark.parametrize("name", ["weights", "means", "precisions"])
def test_one_given_part_of_the_start_is_used(name):
    value = given_start("full")[f"{name}_init"]
    fitted = GaussianMixture(3, max_iter=0, random_state=0, **{f"{name}_init": value}).fit(X)
    assert_allclose(getattr(fitted, f"{name}_"), value)


@pytest.mark.parametrize("form", FORMS)
def test_warm_starts_continue_the_fit(form):
    warm = GaussianMixture(**given_start(form), tol=0, max_iter=2, warm_start=True).fit(X).fit(X).fit(X)
    assert_allclose(warm.means_, mixture.GaussianMixture(**given_start(form), tol=0, max_iter=6).fit(X).means_)


@pytest.mark.parametrize(
    ("settings", "columns"),
    [({"n_components": 2}, "abc"), ({"covariance_type": "diag"}, "abc"), ({}, "abz"), ({}, "ab")],
)
def test_a_warm_start_refuses_what_it_cannot_continue(settings, columns):
    warm = GaussianMixture(3, warm_start=True, random_state=0).fit(pd.DataFrame(X, columns=list("abc")))
    means = warm.means_
    with pytest.raises(ValueError, match="warm_start"):
        warm.set_params(**settings).fit(dict(zip(columns, X.T, strict=False)))
    assert_array_equal(warm.means_, means)


@pytest.mark.parametrize("verbose", [0, 1, 2, True])
def test_verbose_reports_at_the_interval(capsys, verbose):
    GaussianMixture(3, tol=0, max_iter=7, n_init=2, verbose=verbose, verbose_interval=3, random_state=0).fit(X)
    text = capsys.readouterr().out
    assert text.count("Initialization") == text.count("Iteration 6") == 2 * bool(verbose)
    assert "Iteration 5" not in text
    assert ("lower bound" in text) == (verbose == 2)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("covariance_type", "dense"),
        ("reg_covar", -1),
        ("init_params", "best"),
        ("warm_start", "yes"),
        ("verbose_interval", 0),
        ("weights_init", [0.5, 0.5]),
        ("weights_init", [1, 1, 1]),
        ("means_init", np.full((3, 3), np.nan)),
        ("precisions_init", -np.array([np.eye(3)] * 3)),
        ("precisions_init", np.tril(np.ones((3, 3, 3)))),
    ],
)
def test_a_bad_argument_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        GaussianMixture(3, **{name: value}).fit(X)


def test_a_singular_covariance_without_a_ridge_names_the_remedy():
    with pytest.raises(ValueError, match="reg_covar"):
        GaussianMixture(2, reg_covar=0).fit(np.column_stack([X, np.zeros(len(X))]))


@pytest.mark.parametrize("form", FORMS)
def test_warm_fits_of_one_step_equal_one_fit_of_as_many(form):
    rows, settings = np.random.default_rng(0).random((300, 2)), {"covariance_type": form, "random_state": 0}
    whole = GaussianMixture(3, max_iter=4, **settings).fit(rows)
    stepped = GaussianMixture(3, max_iter=1, warm_start=True, **settings)
    for _ in range(4):
        stepped.fit(rows)
    assert_allclose(stepped.means_, whole.means_, rtol=1e-12)


def test_a_warm_start_goes_on_from_assigned_means():
    fitted = GaussianMixture(3, max_iter=2, warm_start=True, random_state=0).fit(X)
    fitted.means_ = means = fitted.means_[::-1]
    assert_allclose(fitted.fit(X).means_, means, atol=0.5)


def test_an_unfitted_estimator_answers_in_the_words_of_scikit_learn():
    messages = []
    for kind in (GaussianMixture, mixture.GaussianMixture):
        with pytest.raises(ValueError, match="not fitted") as caught:
            kind().sample(0)
        messages.append((caught.type, str(caught.value)))
    assert messages[0] == messages[1]


@pytest.mark.parametrize("form", ["full", "diag", "spherical"])
@pytest.mark.parametrize("scales", [("covariances_", "precisions_cholesky_"), ("precisions_", "covariances_")])
def test_reordering_every_attribute_in_turn_keeps_the_density(form, scales):
    X = blobs()
    fitted = GaussianMixture(3, covariance_type=form, random_state=0).fit(X)
    for order in ([1, 2, 0], [2, 1, 0]):
        before = fitted.predict_proba(X)
        for name in ("weights_", "means_", *scales):
            setattr(fitted, name, getattr(fitted, name)[order])
        assert_allclose(fitted.predict_proba(X), before[:, order], atol=1e-9)
