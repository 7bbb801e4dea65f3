"""The Student-t family, against SciPy."""

import importlib
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import mixframe as mf
from mixframe._ext import variants
from support import FORMS, blobs, known

DOFS = np.array([0.7, 4.0, 300.0])


def log_joint(X, weights, means, matrices, dofs):
    laws = map(stats.multivariate_t, means, matrices, dofs)
    return np.column_stack([law.logpdf(X) for law in laws]) + np.log(weights)


def students(form="full", d=2, dofs=DOFS):
    weights, means, covariances, _ = known(form, 3, d)
    return mf.Model.build(mf.StudentT(form), weights, means=means, covariances=covariances, dofs=dofs)


@pytest.mark.parametrize("variant", variants())
@pytest.mark.parametrize("dense", [True, False])
@pytest.mark.parametrize(("n", "d"), [(2, 1), (191, 2), (193, 5), (400, 13), (50, 35)])
def test_every_build_gives_scipys_density_and_the_e_steps_sums(variant, dense, n, d):
    weights, means, _, matrices = known("full" if dense else "diag", 3, d)
    factors = np.linalg.cholesky(matrices)
    kernels = importlib.import_module(f"mixframe._ext.{variant}")
    ellipses = kernels.Ellipses(weights, means, factors if dense else factors.diagonal(0, 1, 2), None, DOFS)
    rng = np.random.default_rng(1)
    X, w, joint = rng.standard_cauchy((n, d)), rng.uniform(0.5, 2, n), np.empty((n, 3))
    expected = log_joint(X, weights, means, matrices, DOFS)
    ellipses.log_joint(X, joint)
    assert_allclose(joint, expected, rtol=1e-10)

    offsets = X - means[:, None]
    distances = (offsets @ np.linalg.inv(matrices) * offsets).sum(axis=2).T
    R = special.softmax(expected, axis=1) * w[:, None]
    trusted = R * (DOFS + d) / (DOFS + distances)
    sums = ellipses.sweep(X, w, None)
    assert_allclose(sums[:4], [w @ special.logsumexp(expected, axis=1), *R.sum(axis=0)], rtol=1e-9, atol=1e-9)
    firsts = sums[4:].reshape(3, -1)[:, -d - 2 : -2]
    assert_allclose(firsts, np.einsum("nk,knd->kd", trusted, offsets), atol=1e-8)


@pytest.mark.parametrize("form", FORMS)
def test_a_built_model_takes_scale_matrices(form):
    weights, means, _, matrices = known(form, 3, 3)
    X = blobs(20, 3) * np.geomspace(0.1, 1e50, 20)[:, None]
    expected = special.logsumexp(log_joint(X, weights, means, matrices, DOFS), axis=1)
    assert_allclose(students(form, 3).logpdf(X), expected, rtol=1e-10)


def test_a_built_model_takes_a_fixed_dof_from_its_family():
    values = {"means": [[1.0]], "covariances": [[[4.0]]]}
    model = mf.Model.build(mf.StudentT(dof=3), [1], **values)
    assert_allclose(model.logpdf([0.0, 9.0]), stats.t(3, 1, 2).logpdf([0, 9]))
    with pytest.raises(ValueError, match="dof=3"):
        mf.Model.build(mf.StudentT(dof=3), [1], dofs=[5], **values)


def test_one_component_reaches_scipys_maximum_likelihood():
    x = stats.t(3, 5, 2).rvs(2000, random_state=0)
    fitted = mf.Mixture(mf.StudentT(prior=0, rounding=False), 1, tol=1e-12).fit(x[:, None])
    params = fitted.model_.blocks[0].params
    assert_allclose(
        [params[name].item() for name in ("dofs", "means", "factors")], stats.t.fit(x, 3, loc=5, scale=2), rtol=1e-3
    )


def test_each_component_finds_its_own_tails():
    heavy = stats.multivariate_t([0, 0], df=2.5).rvs(3000, random_state=0)
    light = stats.multivariate_normal([200, 0]).rvs(3000, random_state=1)
    params = mf.Mixture("student", 2, random_state=0).fit(np.r_[heavy, light]).model_.blocks[0].params
    dofs = params["dofs"][np.argsort(params["means"][:, 0])]
    assert dofs[0] == pytest.approx(2.5, abs=0.3)
    assert dofs[1] > 20


@pytest.mark.parametrize("optimizer", ["em", "gradient", "split_merge"])
@pytest.mark.parametrize("dof", [0.5, 4.0])
def test_a_fixed_dof_stays_and_is_not_counted(optimizer, dof):
    model = mf.Mixture(mf.StudentT(dof=dof), 3, optimizer=optimizer, random_state=0).fit(blobs()).model_
    assert_array_equal(model.blocks[0].params["dofs"], [dof] * 3)
    assert model.n_parameters == 2 + 3 * (2 + 3)


def test_fixing_means_leaves_a_fixed_dof_and_the_rest_alone():
    fitted = mf.Mixture(mf.StudentT(dof=4), 1, fixed={"means": [[0.5, 0.5]]}).fit(blobs(count=1))
    assert_array_equal(fitted.means_, [[0.5, 0.5]])
    assert fitted.model_.n_parameters == 3


def test_wild_rows_do_not_move_the_centre():
    X = np.r_[np.random.default_rng(0).normal(size=(500, 2)), np.full((10, 2), 1e4)]
    assert abs(mf.Mixture("student", 1).fit(X).model_.blocks[0].params["means"]).max() < 0.15


def test_draws_marginals_and_quantiles_follow_scipys_t():
    weights, means, _, matrices = known("full", 3, 2)
    law, model = stats.t(DOFS, means[:, 1], np.sqrt(matrices[:, 1, 1])), students()

    def cdf(x):
        return law.cdf(x[:, None]) @ weights

    x = np.linspace(-9, 9, 7)
    assert_allclose(model.marginal([1]).cdf(x), cdf(x))
    assert_allclose(model.marginal([1]).ppf(cdf(x)), x, atol=1e-6)
    assert stats.kstest(model.sample(20_000, rng=0)[:, 1], cdf).pvalue > 0.01


def test_moments_exist_only_if_the_tails_allow():
    matrices = known("full", 3, 2)[3]
    means, covariances = students(dofs=[0.7, 1.5, 6]).component_moments()
    assert_array_equal(np.isnan(means[:, 0]), [True, False, False])
    assert np.isinf(covariances[:2]).all()
    assert_allclose(covariances[2], 1.5 * matrices[2])


@pytest.mark.parametrize("dof", [0, -1, np.inf, np.nan, "4"])
def test_a_bad_dof_is_refused(dof):
    with pytest.raises(ValueError, match="dof must be"):
        replace(mf.StudentT(), dof=dof)
