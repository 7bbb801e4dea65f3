"""The options of the Gaussian and uniform families, and of EM."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mixframe as mf
from support import FORMS, blobs

X = blobs()


def test_one_gaussian_without_a_prior_is_the_sample_mean_and_covariance():
    model = mf.Mixture(mf.Gaussian(prior=0, rounding=False, floor=0.5), 1).fit(X).model_
    assert_allclose(model.mean(), X.mean(axis=0))
    assert_allclose(model.cov(), np.cov(X.T, bias=True) + 0.5 * np.eye(2))


def test_the_prior_widens_a_component_of_two_rows_and_barely_moves_a_full_one():
    table = np.vstack([blobs(500, count=1), [[50, 50], [51, 51]]])
    fitted = mf.Mixture("gaussian", 2, random_state=0).fit(table)
    small, large = fitted.covariances_[fitted.weights_.argsort()]
    assert np.linalg.eigvalsh(small).min() > 0.1
    assert_allclose(large, np.cov(table[:500].T), atol=0.02)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("step", [1e-3, 10])
def test_components_are_no_narrower_than_the_rounding(form, step):
    table = step * np.random.default_rng(0).integers(0, 2, (200, 2))
    fitted = mf.Mixture(mf.Gaussian(form), 4, random_state=0).fit(table)
    assert np.linalg.eigvalsh(fitted.covariances_).min() >= 0.999 * step**2 / 12


@pytest.mark.parametrize(
    ("plugin", "option", "value"),
    [
        (mf.Gaussian, "covariance", "dense"),
        (mf.Gaussian, "prior", -1),
        (mf.Gaussian, "floor", np.nan),
        (mf.Gaussian, "rounding", "no"),
        (mf.EM, "accelerate", "no"),
    ],
)
def test_a_bad_option_is_named(plugin, option, value):
    with pytest.raises(ValueError, match=option):
        plugin(**{option: value})


def test_the_default_box_just_covers_the_table():
    scores = mf.Mixture("uniform", 1).fit(X).score_samples(X)
    assert_allclose(scores, -np.log(np.ptp(X, axis=0)).sum(), atol=0.02)


def test_outside_the_box_the_density_is_zero_and_probabilities_still_sum_to_one():
    model = mf.Mixture(mf.Uniform(-50, [50, 150]), 1).fit(X).model_
    assert_allclose(model.pdf([[0, 149], [51, 0]]), [1 / 20_000, 0])
    assert model.responsibilities([[51, 0]]).tolist() == [[1]]


@pytest.mark.parametrize(
    ("box", "message"),
    [((1, 0), "below its high"), (([0, 0, 0], 1), "each of the 2"), ((0, 1), r"Row \d+ of X has .* no density")],
)
def test_a_box_that_cannot_hold_the_table_is_refused(box, message):
    with pytest.raises(ValueError, match=message):
        mf.Mixture(mf.Uniform(*box), 1).fit(X)


def test_acceleration_reaches_the_same_optimum_in_far_fewer_iterations():
    table = blobs(2000, 1, count=2, gap=1.5)
    plain, fast = (
        mf.Mixture("gaussian", 2, optimizer=mf.EM(on), tol=1e-10, max_iter=20_000, random_state=0).fit(table)
        for on in (False, True)
    )
    assert fast.n_iter_ < plain.n_iter_ / 3
    assert_allclose(fast.score(table), plain.score(table), atol=1e-5)
