"""Missing cells in every build that this processor can run, against one row at a time in NumPy and SciPy."""

import functools
import importlib
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from mixframe._ext import variants
from support import known

# Rows, columns, components and the pattern of holes. The kernels take 192 rows at a time.
CASES = [
    (1, 2, 1, "alike"),
    (9, 1, 2, "distinct"),
    (193, 3, 3, "alike"),
    (203, 5, 2, "runs"),
    (61, 9, 3, "distinct"),
    (401, 4, 2, "rising"),
    (19, 35, 2, "distinct"),
    (40, 120, 3, "runs"),
]


def holes_of(pattern, n, d, rng):
    holes = rng.random((n, d)) < 0.35
    if pattern == "alike":
        return np.tile(np.arange(d) % 2 == 0, (n, 1))
    if pattern == "runs":
        return holes[np.arange(n) // 29]
    if pattern == "rising":  # a block with no holes, one with few, and then more than there was room for
        holes[:192], holes[192:384, 1:] = False, False
    holes[-1], holes[-2] = True, False
    return holes


def one_row(x, mean, matrix, dof):
    """Under one component: the log-density, the filled row, its holes' covariance, the distance, E u and E log u."""
    seen = ~np.isnan(x)
    inner, offset, p = matrix[np.ix_(seen, seen)], (x - mean)[seen], seen.sum()
    slopes = np.linalg.solve(inner, matrix[seen]).T
    distance = offset @ np.linalg.solve(inner, offset)
    if not p:
        log = 0
    elif dof is None:
        log = stats.multivariate_normal.logpdf(offset, cov=inner)
    else:
        log = stats.multivariate_t.logpdf(offset, np.zeros(p), inner, dof)
    u = 1 if dof is None else (dof + p) / (dof + distance)
    log_u = 0 if dof is None else special.digamma((dof + p) / 2) - np.log((dof + distance) / 2)
    return float(log), mean + slopes @ offset, matrix - slopes @ matrix[seen], distance, u, log_u


@functools.cache
def reference(family, form, n, d, count, pattern):
    rng = np.random.default_rng(n)
    weights, means, _, matrices = known(form, count, d)
    dofs = np.array([2.5, 9, 40])[:count] if family == "student" else None
    X = np.where(holes_of(pattern, n, d, rng), np.nan, 2 * rng.normal(size=(n, d)))
    rows = [one_row(x, means[k], matrices[k], None if dofs is None else dofs[k]) for x in X for k in range(count)]
    logs, filled, doubts, distances, u, log_u = (
        np.reshape(part, (n, count, *np.shape(part[0]))) for part in zip(*rows, strict=True)
    )
    factors = np.linalg.cholesky(matrices)
    factors = factors if form == "full" else factors.diagonal(0, 1, 2)
    return SimpleNamespace(
        X=X,
        weights=weights,
        means=means,
        factors=factors,
        dofs=dofs,
        joint=logs + np.log(weights),
        filled=filled,
        doubts=doubts,
        distances=distances,
        u=u,
        log_u=log_u,
    )


@pytest.fixture(scope="module", params=variants())
def kernels(request):
    return importlib.import_module(f"mixframe._ext.{request.param}")


@pytest.fixture(
    params=[(family, form, *case) for family in ("gaussian", "student") for form in ("full", "diag") for case in CASES],
    ids=lambda case: "-".join(map(str, case)),
)
def case(request):
    return reference(*request.param)


def ellipses(kernels, case):
    return kernels.Ellipses(case.weights, case.means, case.factors, None, case.dofs)


def assert_statistics(sums, case, R):
    count, d = case.means.shape
    offsets, statistics = case.filled - case.means, sums[1 + count :].reshape(count, -1)
    seconds = np.einsum("nk,nki,nkj->kij", R * case.u, offsets, offsets) + np.einsum("nk,nkij->kij", R, case.doubts)
    if case.factors.ndim == 2:
        assert_allclose(statistics[:, :d], seconds.diagonal(0, 1, 2), atol=1e-9)
    else:
        assert_allclose(np.tril(statistics[:, : d * d].reshape(count, d, d)), np.tril(seconds), atol=1e-9)
    assert_allclose(sums[1 : 1 + count], R.sum(axis=0), atol=1e-10)
    assert_allclose(statistics[:, -d - 2 : -2], np.einsum("nk,nki->ki", R * case.u, offsets), atol=1e-10)
    assert_allclose(statistics[:, -2], (R * case.u).sum(axis=0), atol=1e-10)
    if case.dofs is not None:  # the kernels leave out the part of E log u that all whole rows have
        common = special.digamma((case.dofs + d) / 2) - np.log((case.dofs + d) / 2)
        assert_allclose(statistics[:, -1], (R * (case.u - 1 - case.log_u + common)).sum(axis=0), atol=1e-8)


def test_a_row_scores_as_its_marginal(kernels, case):
    answers = {
        "log_joint": case.joint,
        "logpdf": special.logsumexp(case.joint, axis=1),
        "responsibilities": special.softmax(case.joint, axis=1),
        "labels": case.joint.argmax(axis=1),
    }
    for X in (case.X, np.asfortranarray(case.X)):
        for method, expected in answers.items():
            out = np.full((len(X) + 1, *expected.shape[1:]), 77, expected.dtype)
            getattr(ellipses(kernels, case), method)(X, out[:-1])
            assert_allclose(out[:-1], expected, rtol=1e-10, atol=1e-11)
            assert (out[-1] == 77).all()


def test_the_sweep_is_the_exact_e_step(kernels, case):
    rng, n = np.random.default_rng(0), len(case.X)
    w = rng.uniform(0, 2, n) * (np.arange(n) // 20 != 1)  # whole vectors of rows with no weight are skipped
    others = special.logsumexp(case.joint, axis=1) + rng.normal(size=n)
    for arguments, weights, rest in [((), np.ones(n), np.full(n, -np.inf)), ((w, others), w, others)]:
        totals = np.logaddexp(special.logsumexp(case.joint, axis=1), rest)
        sums = ellipses(kernels, case).sweep(case.X, *arguments)
        assert_allclose(sums[0], weights @ totals, rtol=1e-11)
        assert_statistics(sums, case, weights[:, None] * np.exp(case.joint - totals[:, None]))


def test_moments_take_responsibilities_of_either_sign(kernels, case):
    R = np.random.default_rng(0).normal(size=case.joint.shape)
    R[25:50] = 0  # so that the vector after a skipped one has a pattern of its own
    assert_statistics(ellipses(kernels, case).moments(case.X, R), case, R)


def test_conditional_gives_the_regression_and_leaves_observed_cells(kernels, case):
    first = kernels.Ellipses(np.ones(1), case.means[:1], case.factors[:1])
    centres, variances, distances = first.conditional(case.X)
    assert_allclose(centres, case.filled[:, 0], atol=1e-11)
    assert_allclose(variances, case.doubts[:, 0].diagonal(0, 1, 2), atol=1e-11)
    assert_allclose(distances, case.distances[:, 0], atol=1e-10)
    assert_array_equal(centres[~np.isnan(case.X)], case.X[~np.isnan(case.X)])


@pytest.mark.parametrize("dofs", [None, np.array([3.0, 5.0])])
def test_a_far_row_has_probabilities_and_leaves_its_neighbours_alone(kernels, dofs):
    weights, means, _, matrices = known("full", 2, 3)
    mixture = kernels.Ellipses(weights, means, np.linalg.cholesky(matrices), None, dofs)
    X, R, alone = np.array([[1, np.nan, 2], [1e308, np.nan, -1e308], [np.nan, 1e200, 0]]), *np.empty((2, 3, 2))
    mixture.responsibilities(X, R)
    mixture.responsibilities(X[:1], alone[:1])
    assert_allclose(R.sum(axis=1), 1)
    assert_allclose(R[0], alone[0], rtol=1e-13)


def test_nearly_dependent_columns_keep_their_marginal(kernels):
    factor = np.array([[1, 0, 0], [1, 1e-4, 0], [0.5, 0.5, 1]])
    X, out = np.array([[0.3, np.nan, 1], [np.nan, np.nan, 1]]), np.empty(2)
    kernels.Ellipses(np.ones(1), np.zeros((1, 3)), factor[None]).logpdf(X, out)
    assert_allclose(out, [one_row(x, np.zeros(3), factor @ factor.T, None)[0] for x in X], atol=1e-6)


def test_imputed_holes_are_the_mixtures_means(kernels, case):
    out = np.nan_to_num(case.X, nan=77)
    assert ellipses(kernels, case).impute(case.X, out)
    assert_allclose(out, np.einsum("nk,nkd->nd", special.softmax(case.joint, axis=1), case.filled), atol=1e-9)


def test_tails_that_may_have_no_mean_are_not_imputed(kernels):
    cauchy = kernels.Ellipses(np.ones(1), np.zeros((1, 2)), np.ones((1, 2)), None, np.ones(1))
    assert not cauchy.impute(np.full((1, 2), np.nan), np.empty((1, 2)))


def test_each_row_is_conditioned_under_its_own_component(kernels, case):
    rows = np.arange(len(case.X))
    labels = rows // 7 % len(case.means)
    centres, variances, distances = ellipses(kernels, case).conditional(case.X, labels)
    assert_allclose(centres, case.filled[rows, labels], atol=1e-9)
    assert_allclose(variances, case.doubts[rows, labels].diagonal(0, 1, 2), atol=1e-9)
    assert_allclose(distances, case.distances[rows, labels], atol=1e-9)
