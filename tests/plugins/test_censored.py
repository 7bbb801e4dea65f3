from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

import mixframe as mf
from mixframe.api import Rows
from mixframe.api.toolkit import Column, Conditioning, Part, Priors, Schema, em_step, fit, resolve
from mixframe.distributions.block import Block
from mixframe.fit.recipe import Recipe
from mixframe.model.model import Model
from mixframe_plugins.families.auto import Auto
from mixframe_plugins.families.censored import Censored
from mixframe_plugins.families.gaussian import Gaussian
from mixframe_plugins.families.product import Product


def table(values, low=-np.inf, high=np.inf, others=()):
    """Rows with the values clipped, then any other (column, cells), then the sides."""
    names = [f"x{j}" for j in range(values.shape[1])]
    columns = [Column(name=name) for name in names] + [column for column, _ in others]
    columns += [Column(name=f"{name} side", role="side", source=name) for name in names]
    X = np.column_stack([values.clip(low, high), *(x for _, x in others), 1.0 * (values > high) - (values < low)])
    return Rows(X, None, Schema(tuple(columns), is_encoded=True))


def fitted(rows, count, family=None):
    problem = Recipe((Part(family or Censored(), count),)).problem(rows)
    return fit(problem, resolve("optimizer", "em"), np.random.default_rng(0)).model


def known(means, covariance):
    d = len(means)
    params = {"means": np.array([means], float), "factors": np.linalg.cholesky(covariance)[None]}
    return Censored(sides=tuple((d + j, j) for j in range(d))), params


def equicorrelated(d, r):
    return r + (1 - r) * np.eye(d)


def clusters(n, rng):
    means = np.array([[0.0, 0, 0, 0], [2, 2, -1.5, 1]])
    values = means[(rng.random(n) < 0.4) * 1] + rng.multivariate_normal(np.zeros(4), equicorrelated(4, 0.5), n)
    values[rng.random(values.shape) < 0.1] = np.nan
    return means, values


def test_a_clipped_normal_is_recovered_and_needs_no_second_component():
    rows = table(np.random.default_rng(0).multivariate_normal([2, 2], equicorrelated(2, 0.7), 2000), 1.5)
    one, two = fitted(rows, 1), fitted(rows, 2)
    means, covariances = one.blocks[0].family.numbers.moments(one.blocks[0].params)
    assert means[0] == pytest.approx([2, 2], abs=0.07)
    assert covariances[0] == pytest.approx(equicorrelated(2, 0.7), abs=0.1)
    assert 2000 * (em_step(two, rows)[0] - em_step(one, rows)[0]) < 8


def test_overlapping_clusters_with_limits_and_missing_cells_are_recovered():
    means, values = clusters(3000, np.random.default_rng(1))
    model = fitted(table(values, np.array([-0.3, -0.3, -2, -0.5]), 2.3), 2)
    order = np.argsort(model.blocks[0].params["means"][:, 0])
    assert model.blocks[0].params["means"][order] == pytest.approx(means, abs=0.12)
    assert model.weights[order] == pytest.approx([0.6, 0.4], abs=0.03)


def log_orthant(limits, sides, r):
    """Equicorrelated normals are independent given their common factor."""
    t = np.linspace(-30, 30, 6001)
    given = special.log_ndtr(sides * (r**0.5 * t[:, None] - limits) / (1 - r) ** 0.5).sum(axis=1)
    return special.logsumexp(stats.norm.logpdf(t) + given) + np.log(t[1] - t[0])


def test_a_row_scores_its_exact_cells_and_the_region_of_its_censored_ones():
    rng = np.random.default_rng(0)
    root, mean, x = rng.normal(size=(5, 7)), rng.normal(size=5), np.array([0.3, 1, np.nan, -1, 0.5])
    S, signs, hidden = root @ root.T, np.array([1, -1, 1]), [0, 3, 4]
    family, params = known(mean, S)
    slopes = S[hidden, 1] / S[1, 1]
    centre, rest = mean[hidden] + slopes * (x[1] - mean[1]), S[np.ix_(hidden, hidden)] - np.outer(slopes, S[1, hidden])
    region = stats.multivariate_normal.cdf(signs * (x[hidden] - centre), cov=rest * np.outer(signs, signs))
    expected = stats.norm.logpdf(x[1], mean[1], S[1, 1] ** 0.5) + np.log(region)
    assert family.log_density(params, np.r_[x, -1, np.nan, 0, 1, -1][None])[0, 0] == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("r", [0.5, 0.95])
@pytest.mark.parametrize(("m", "error"), [(1, 1e-10), (2, 1e-7), (3, 1e-7), (5, 1e-7), (6, 3e-3), (9, 4e-3)])
def test_orthant_probabilities_are_accurate_and_stay_so_in_the_tails(m, error, r):
    rng, (family, params) = np.random.default_rng(m), known(np.zeros(m), equicorrelated(m, r))
    limits = np.r_[-20, -6, rng.normal(size=6)][:, None] + 0.3 * rng.normal(size=(8, m))
    sides = np.where(np.arange(8)[:, None] < 6, -1, rng.choice([-1, 1], (8, m)))
    found = family.log_density(params, np.c_[limits, sides])[:, 0]
    expected = np.array([log_orthant(*row, r) for row in zip(limits, sides, strict=True)])
    assert np.exp(found) == pytest.approx(np.exp(expected), abs=error)
    assert found[:2] == pytest.approx(expected[:2], abs=0.05)


def test_the_mass_of_a_clipped_pair_is_one():
    family, params = known([0.2, -0.1], equicorrelated(2, 0.95))
    t, w = np.polynomial.legendre.leggauss(80)
    x, sides, w = np.r_[0, 4 + 4 * t], np.r_[-1, 0 * t], np.r_[1, 4 * w]
    i, j = np.indices((81, 81)).reshape(2, -1)
    densities = np.exp(family.log_density(params, np.c_[x[i], x[j], sides[i], sides[j]])[:, 0])
    assert densities @ (w[i] * w[j]) == pytest.approx(1, abs=1e-8)


@pytest.mark.parametrize(
    ("covariance", "d"),
    [("full", 4), ("full", 9), ("tied", 4), ("diag", 4), ("spherical", 4), ("lowrank", 8), ("VEV", 3), ("full", 50)],
)
def test_the_pullback_is_the_gradient(covariance, d):
    rng = np.random.default_rng(0)
    values = rng.multivariate_normal(np.zeros(d), equicorrelated(d, 0.6), 60)
    values[rng.random(values.shape) < 0.1] = np.nan
    rows, R = table(values, 0.2, 1), rng.normal(size=(60, 2))
    family = Gaussian(covariance).censored().prepare(rows.columns)
    params, kinds = family.init(rows.X, abs(R), rng), family.parameters(2 * d)
    params["means"][1] += rng.normal(size=d)  # so that some rows are unlikely
    for name, gradient in family.pullback(params, rows.X, R).items():
        kind, value = kinds[name], params[name]
        step = 1e-6 * rng.normal(size=value.shape)
        moved = [params | {name: kind.constrain(kind.free(value) + sign * step)} for sign in (1, -1)]
        up, down = ((R * family.log_density(each, rows.X)).sum() for each in moved)
        assert (kind.pull(value, gradient) * step).sum() == pytest.approx((up - down) / 2, rel=1e-4)


def test_a_diagonal_form_scores_as_its_matrix_does():
    rows, deviations = table(clusters(200, np.random.default_rng(0))[1], -0.5, 2), np.array([0.5, 1, 2, 3])
    family, params = known([0, 1, 0, 1], np.diag(deviations**2))
    found = replace(family, numbers=Gaussian("diag")).log_density(params | {"factors": deviations[None]}, rows.X)
    assert found == pytest.approx(family.log_density(params, rows.X))


@pytest.mark.parametrize("covariance", ["full", "diag", "tied", "proportional"])
def test_the_score_of_em_does_not_fall(covariance):
    rng = np.random.default_rng(2)
    rows = table(clusters(400, rng)[1].round(1), -0.25, 2.25)
    family, weights = Gaussian(covariance).censored().prepare(rows.columns).shaped(rows), np.full(3, 1 / 3)
    params = family.init(rows.X, rng.dirichlet(np.ones(3), 400), rng)
    model, scores = Model((Block(family.anchored(params, weights), params, 3, 8),), weights, rows.schema), []
    for _ in range(30):
        score, model = em_step(model, rows)
        scores.append(score)
    assert np.diff(scores).min() > -1e-8


def test_the_sweep_gathers_what_the_plain_methods_do():
    rng = np.random.default_rng(0)
    X, w, others = table(clusters(300, rng)[1], -0.5, 2).X, rng.random(300), rng.normal(-6, 1, 300)
    family, params = known(np.zeros(4), equicorrelated(4, 0.5))
    joint = family.log_density(params, X)[:, 0] + np.log(0.4)
    total = np.logaddexp(joint, others)
    R = (w * np.exp(joint - total))[:, None]
    expected = np.r_[w @ total, R.sum(), family.statistics(params, X, R)[0]]
    assert family.sweep(params, np.array([0.4]))(X, w, others) == pytest.approx(expected)


def test_many_tightly_correlated_censored_cells_leave_no_bias():
    values = np.random.default_rng(0).multivariate_normal(np.zeros(8), equicorrelated(8, 0.95), 1500)
    block = fitted(table(values, 0.0), 1).blocks[0]
    assert block.family.numbers.moments(block.params)[1][0] == pytest.approx(np.cov(values.T), abs=0.08)


def test_a_component_wholly_beyond_a_limit_neither_diverges_nor_collapses():
    values = np.random.default_rng(0).normal(size=(600, 2)) + np.repeat([[-9, 0], [4, 5]], 300, axis=0)
    block = fitted(table(values, np.array([0, -9])), 2).blocks[0]
    means, covariances = block.family.numbers.moments(block.params)
    assert -10 < means[:, 0].min() < -1
    assert covariances.diagonal(0, 1, 2) == pytest.approx(1, abs=0.6)


def test_the_heap_at_a_limit_is_not_taken_for_rounding():
    rows = table(np.random.default_rng(0).normal(size=(200, 2)), 1.0)
    assert rows.columns.interval[:2].all()
    assert not Censored().prepare(rows.columns).shaped(rows).numbers.columns.interval.any()


def test_a_missing_cell_is_predicted_from_a_censored_one():
    family, params = known([0, 0], equicorrelated(2, 0.8))
    X, tail = np.array([[1, np.nan, 1, 0], [1, np.nan, 0, 0]]), stats.truncnorm(1, np.inf)
    laws = family.conditional(params, X, np.zeros(2, np.intp), np.isnan(X))
    assert laws.mean() == pytest.approx([0.8 * tail.mean(), 0.8])
    assert laws.scales**2 == pytest.approx([0.36 + 0.64 * tail.var(), 0.36])


def test_a_marginal_keeps_only_the_sides_that_it_is_given():
    family, params = known([0, 1], equicorrelated(2, 0.8))
    assert family.marginal(params, np.array([1, 0]))[0] == Gaussian()
    inner, own = family.marginal(params, np.array([3, 2, 1]))
    assert inner.log_density(own, np.array([[-1.0, 1, 0.5]]))[0, 0] == pytest.approx(stats.norm.logcdf(-0.5))


@pytest.mark.parametrize("family", [Auto(), Product()])
def test_it_fits_beside_categories_and_counts_and_survives_a_file(family, tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(600) % 2
    others = [
        (Column("category", "kind", levels=("a", "b")), labels ^ (rng.random(600) < 0.1)),
        (Column("integer", "visits", counts=True), rng.poisson(2 + 6 * labels)),
    ]
    rows = table(rng.normal(size=(600, 2)) + 3 * labels[:, None], 0.0, others=others)
    model = fitted(rows, 2, family.censored())
    assert np.sort(model.blocks[0].params["means"][:, 0]) == pytest.approx([0, 3], abs=0.2)
    model.save(tmp_path / "model")
    block, loaded = model.blocks[0], mf.load(tmp_path / "model").blocks[0]
    assert loaded.raw_log_density(rows.X) == pytest.approx(block.raw_log_density(rows.X))
    assert not loaded.family.sample(loaded.params, labels, rng)[:, 4:].any()


@pytest.mark.parametrize("family", [Auto(numbers="student"), Product("student", "poisson")])
def test_other_numbers_are_refused_with_a_remedy(family):
    with pytest.raises(ValueError, match="gaussian"):
        Conditioning(family).censored()


def test_priors_are_turned_off_inside_other_families():
    plain = Gaussian(prior=0, rounding=False)
    assert Priors(Auto()).without_prior().numbers == plain
    assert Priors(Auto().censored()).without_prior().numbers == Censored(plain)
    assert Priors(Product("gaussian", "poisson")).without_prior().factors[0].family == plain
