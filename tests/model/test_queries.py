"""Marginals, conditionals, quantiles and levels, for every kind of model."""

import functools
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

import mixframe as mf
from support import Normal, gaussians, known, log_joint

BOUNDS = {0: (0, None), 1: (0, 1)}
FITS = {
    "gaussian": mf.Mixture("gaussian", 2),
    "diagonal": mf.Mixture(mf.Gaussian("diag"), 2),
    "lowrank": mf.Mixture(mf.Gaussian("lowrank"), 2),
    "student": mf.Mixture("student", 2),
    "warped": mf.Mixture(mf.Warped("gaussian"), 2),
    "bounded": mf.Mixture("student", 2, bounds=BOUNDS),
    "uniform": mf.Mixture("uniform", 1),
    "mixed": mf.Mixture([("gaussian", 2), ("uniform", 1)]),
    "density": mf.Density(bounds=BOUNDS),
    "plugin": mf.Mixture(Normal(), 2),
    "neural": mf.Mixture("neural", 2, max_iter=3),
    "neural in a box": mf.Mixture(mf.Neural(box=True), 1, max_iter=3),
    "neural with bounds": mf.Mixture("neural", 1, bounds=BOUNDS, max_iter=3),
}
every_kind = pytest.mark.parametrize("kind", FITS)
NAMED = gaussians(d=3, columns=["a", "b", "c"])


def fit_quietly(estimator, X):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The fit did not converge")
        return estimator.set_params(random_state=0).fit(X).model_


@functools.cache
def fitted(kind):
    """A model of a skewed column and a column of shares."""
    Z = np.random.default_rng(0).normal(size=(300, 2)) @ [[1, 0.8], [0, 0.6]]
    Z[::3] += [1.5, -1]
    return fit_quietly(FITS[kind], np.column_stack([np.exp(0.7 * Z[:, 0]), special.expit(Z[:, 1])]))


def area(function, edges):
    """Gauss-Legendre quadrature between each pair of edges."""
    nodes, weights = special.roots_legendre(24)
    halves = np.diff(edges)[:, None] / 2
    points = edges[:-1, None] + halves * (1 + nodes)
    return (function(points.ravel()).reshape(points.shape) * halves) @ weights


def edges_of(law, kind, column):
    """Quantiles from one far tail to the other, and the steps that a uniform part makes."""
    edges = np.ravel(law.ppf(special.expit(np.linspace(-23, 23, 47))))
    steps = [fitted(kind).blocks[-1].params[side][0, column] for side in ("low", "high")] if kind == "mixed" else []
    return np.unique(np.r_[edges, steps])


@every_kind
def test_joint_is_marginal_times_conditional(kind):
    model = fitted(kind)
    X = model.sample(20, rng=0)
    for j in (0, 1):
        parts = model.marginal(j).logpdf(X[:, j]) + model.condition(j, X[:, j]).logpdf(X[:, 1 - j])
        assert_allclose(parts, model.logpdf(X), rtol=0, atol=1e-9)
    assert_allclose(model.marginal([1, 0]).logpdf(X[:, ::-1]), model.logpdf(X), rtol=0, atol=1e-9)


@every_kind
def test_marginal_and_conditional_mean_are_integrals_of_the_joint(kind):
    model = fitted(kind)
    given = model.condition(0, [1.2])
    edges = edges_of(given, kind, 1)

    def joint(y):
        return model.pdf(np.column_stack([np.full(len(y), 1.2), y]))

    pieces = area(joint, edges)
    assert_allclose(model.marginal(0).pdf(1.2), pieces.sum(), rtol=1e-5)
    assert_allclose(given.cdf(edges[1:])[:, 0], pieces.cumsum() / pieces.sum(), atol=1e-5)
    assert_allclose(given.mean(), area(lambda y: y * joint(y), edges).sum() / pieces.sum(), atol=3e-5)


@every_kind
def test_cdf_is_the_integral_of_pdf_and_ppf_inverts_it(kind):
    model, q = fitted(kind).marginal(0), np.array([1e-6, 0.01, 0.3, 0.5, 0.9, 1 - 1e-6])
    edges = edges_of(model, kind, 0)
    masses, on_a_grid = area(model.pdf, edges).cumsum(), kind.startswith(("neural", "plugin"))
    assert masses[-1] == pytest.approx(1, abs=3e-3 if kind.startswith("neural") else 1e-6)  # its mass is an estimate
    assert_allclose(model.cdf(edges[1:]), masses / masses[-1], atol=2e-4 if on_a_grid else 1e-7)
    assert_allclose(model.cdf(model.ppf(q)), q, rtol=1e-8)
    assert_array_equal(model.ppf([0, 1]), model.support()[:, 0])
    assert_allclose(model.cdf([-np.inf, -1e9, 1e9, np.inf, np.nan]), [0, 0, 1, 1, np.nan], atol=1e-9)


@every_kind
def test_conditional_quantiles_make_the_models_draws_uniform(kind):
    X = fitted(kind).sample(400, rng=0)
    given = fitted(kind).condition(1, X[:, 1])
    assert stats.kstest(given.cdf(X[:, 0])[:, 0], "uniform").pvalue > 1e-3
    assert stats.kstest(given.cdf(given.sample(rng=1))[:, 0], "uniform").pvalue > 1e-3
    assert_allclose(given.cdf(given.ppf(0.9)), 0.9, atol=1e-9)


@every_kind
def test_moments_are_those_of_many_draws(kind):
    X = fitted(kind).sample(60_000, rng=1)
    spread = X.std(axis=0)
    assert_allclose((fitted(kind).mean() - X.mean(axis=0)) / spread, 0, atol=0.02)
    assert_allclose((fitted(kind).cov() - np.cov(X.T)) / np.outer(spread, spread), 0, atol=0.05)


@every_kind
def test_the_level_encloses_its_mass(kind):
    model = fitted(kind)
    densities = model.pdf(model.sample(10_000, rng=1))
    for mass, level in zip([0.5, 0.9], model.level([0.5, 0.9]), strict=True):
        assert np.mean(densities > level) - 0.02 < mass < np.mean(densities >= level) + 0.02


def test_a_gaussians_level_is_the_chi_square_contour():
    model = mf.Model.build("gaussian", [1], means=[[0, 0]], covariances=[np.eye(2)])
    assert model.level(0.9) * 2 * np.pi == pytest.approx(0.1, abs=0.004)


@pytest.mark.parametrize("kind", [kind for kind in FITS if kind not in ("uniform", "neural in a box")])
def test_conditioning_far_from_the_data_stays_finite(kind):
    given = fitted(kind).condition(0, [50, 1e3, 1e6])
    for answer in (given.mean(), given.ppf([0.1, 0.9]), given.sample(rng=0), given.logpdf([0.5]), given.cdf([0.5])):
        assert np.isfinite(answer).all()


@pytest.mark.parametrize("x", [0.5, -40, 1e4])
def test_a_gaussian_mixtures_conditional_is_the_closed_form(x):
    weights, means, _, matrices = known()
    shares = special.softmax(log_joint([[x], [x]], weights, means[:, :1], matrices[:, :1, :1])[0])
    slopes = matrices[:, 0, 1] / matrices[:, 0, 0]
    laws = stats.norm(means[:, 1] + slopes * (x - means[:, 0]), np.sqrt(matrices[:, 1, 1] - slopes * matrices[:, 0, 1]))
    given = gaussians().condition(0, [x])
    y = given.ppf(0.8).item()
    assert given.mean().item() == pytest.approx(shares @ laws.mean(), rel=1e-10)
    assert shares @ laws.cdf(y) == pytest.approx(0.8, abs=1e-9)
    assert given.pdf([y]).item() == pytest.approx(shares @ laws.pdf(y), rel=1e-6)


def test_a_students_conditional_widens_and_gains_freedom():
    matrix = np.array([[1, 0.5, 0.2], [0.5, 2, -0.9], [0.2, -0.9, 1]])
    given = mf.Model.build("student", [1], means=[[0, 0, 0]], covariances=[matrix], dofs=[5]).condition(0, [3])
    shape = (matrix - np.outer(matrix[0], matrix[0]))[1:, 1:] * (5 + 9) / 6
    law, Y = stats.multivariate_t(3 * matrix[0, 1:], shape, 6), given.sample(40_000, rng=0)[:, 0]
    assert_allclose(given.logpdf(Y[:9]), law.logpdf(Y[:9]))
    assert_allclose(given.ppf(0.95)[0], stats.t.ppf(0.95, 6, law.loc, np.sqrt(shape.diagonal())))
    offsets = Y - law.loc
    assert stats.kstest((offsets @ np.linalg.inv(shape) * offsets).sum(axis=1) / 2, stats.f(2, 6).cdf).pvalue > 1e-3


@pytest.mark.parametrize("dof", [3, 8])
def test_a_students_quantiles_hold_in_the_farthest_tail(dof):
    model = mf.Model.build("student", [0.5, 0.5], means=[[0], [1]], covariances=[[[1]]] * 2, dofs=[dof, 30])
    q = np.array([1e-300, 1e-200, 1e-50, 0.2])
    assert_allclose(model.cdf(model.ppf(q)), q, rtol=1e-8)


@pytest.mark.parametrize("d", [3, 4])
def test_grids_agree_with_formulas_for_a_family_that_has_none(d):
    centres, scales = np.array([np.zeros(d), np.arange(d)]), np.array([np.ones(d), 0.5 + np.arange(d)])
    plain = mf.Model.build(Normal(), [0.4, 0.6], centres=centres, scales=scales)
    exact = mf.Model.build(mf.Gaussian("diag"), [0.4, 0.6], means=centres, covariances=scales**2)
    X = np.where(np.tri(d, k=-1), np.nan, exact.sample(d, rng=0))
    assert_allclose(plain.logpdf(X), exact.logpdf(X), atol=2e-3)
    assert_allclose(plain.impute(X), exact.impute(X), atol=5e-3)


def test_too_many_columns_for_a_grid_are_refused_with_the_reason():
    X = np.exp(np.random.default_rng(0).normal(0, 0.5, (500, 5)))
    model = mf.Mixture(Normal(), 1, bounds=(0, None), random_state=0).fit(X).model_
    for question in (lambda: model.marginal(0), lambda: model.condition(0, [1]), lambda: model.impute([np.nan] * 5)):
        with pytest.raises(ValueError, match=r"plain_normal family has no formula.*at most 3"):
            question()
    assert_allclose(model.mean(), X.mean(axis=0), rtol=0.03)  # which needs no grid


def test_moments_under_a_warp_are_infinite_only_where_the_tails_make_them():
    X = np.column_stack([stats.t.rvs(1.5, size=500, random_state=0), np.random.default_rng(0).beta(2, 3, 500)])
    model = mf.Mixture(mf.StudentT(dof=1.5), 1, bounds={1: (0, 1)}).fit(X).model_
    assert_array_equal(np.isinf(model.cov()), [[True, False], [False, False]])
    assert abs(model.cov()[0, 1]) < 0.2
    second = integrate.quad(lambda q: model.marginal(1).ppf(q) ** 2, 0, 1, epsabs=1e-5)[0]
    assert model.cov()[1, 1] == pytest.approx(second - model.mean()[1] ** 2, rel=0.01)


def test_a_component_of_no_weight_has_no_say_in_the_moments():
    model = mf.Model.build("student", [1, 0], means=[[2], [0]], covariances=[[[1]]] * 2, dofs=[4, 1])
    assert (model.mean().item(), model.cov().item()) == (2, 2)


def test_columns_go_by_name_or_index_in_the_order_given():
    X = NAMED.sample(5, rng=0)
    table = pd.DataFrame(X, columns=list("abc"))
    assert NAMED.marginal(["c", 0]).columns == NAMED.marginal(np.array([-1, 0])).columns == ("c", "a")
    assert NAMED.marginal(np.array(1)).columns == ("b",)
    assert_array_equal(
        NAMED.marginal(["c", "a"]).logpdf(table[["a", "c"]]), NAMED.marginal([2, 0]).logpdf(X[:, [2, 0]])
    )
    assert_array_equal(NAMED.condition(["c", "a"], table[["a", "c"]]).mean(), NAMED.condition([0, 2], X[:, ::2]).mean())
    given = NAMED.condition("b", table["b"])
    assert given.columns == ("a", "c")
    assert_array_equal(given.logpdf(table[["c", "a"]]), given.logpdf(X[:, ::2]))


def test_a_missing_given_value_is_not_given():
    both = NAMED.condition(["a", "b"], [1, np.nan])
    assert_allclose(both.ppf(0.3), NAMED.marginal(["a", "c"]).condition("a", [1]).ppf(0.3))


def test_answers_have_the_documented_shapes():
    given, one = NAMED.condition("a", np.arange(5)), NAMED.marginal("a")
    assert given.mean().shape == given.ppf(0.5).shape == given.sample().shape == given.cdf([0, 0]).shape == (5, 2)
    assert given.ppf([0.1, 0.5, 0.9]).shape == given.sample(3).shape == (3, 5, 2)
    assert NAMED.condition("a", []).mean().shape == (0, 2)
    q = np.linspace(0.1, 0.9, 6).reshape(2, 3)
    assert_allclose(one.cdf(one.ppf(q)), q, strict=True)
    assert one.cdf([[0], [1]]).shape == one.cdf({"a": [0, 1]}).shape == (2,)
    assert all(isinstance(answer, float) for answer in (one.cdf(0), one.ppf(0.5), one.level(0.5)))


def test_a_large_batch_gets_the_same_bits_on_any_number_of_threads():
    x, answers = np.linspace(-3, 3, 70_000), []
    for count in (1, 2):
        with mf.threads(count):
            answers.append([NAMED.condition("a", x).mean(), NAMED.condition("a", x).sample(rng=0)])
    assert_array_equal(*answers)
    assert_allclose(answers[0][0][-3:], NAMED.condition("a", x[-3:]).mean())


@pytest.mark.parametrize(
    ("question", "message"),
    [
        (lambda: NAMED.marginal("d"), r"'d', which must be an index below 3 or one of \['a', 'b', 'c'\]"),
        (lambda: NAMED.marginal([True, False, True]), "True, which must be an index"),
        (lambda: NAMED.marginal([0, "a"]), "twice"),
        (lambda: NAMED.marginal([]), "at least one"),
        (lambda: gaussians().marginal("a"), "no names"),
        (lambda: NAMED.condition([0, 1, 2], [0, 0, 0]), "not all"),
        (lambda: NAMED.condition([0, 1], [0, 0, 0]), "values has 3 columns, and must have 2"),
        (lambda: NAMED.condition("a", {"a": [0], "b": [0]}), r"values should match \['a'\], but it also has \['b'\]"),
        (lambda: NAMED.condition(0, [0, np.inf]), "infinite value.*row 1"),
        (lambda: NAMED.condition(0, [0, 1]).logpdf(np.zeros((3, 2))), "one row for each of the 2"),
        (lambda: NAMED.condition(0, [0]).logpdf([0]), "Y has 1 columns, and must have 2"),
        (lambda: fitted("bounded").condition(1, [0.5, 2]), "Row 1 .* outside"),
        (lambda: NAMED.cdf(0), "one column"),
        (lambda: NAMED.marginal(0).ppf([0.5, 1.5]), "from 0 to 1; got 1.5"),
        (lambda: NAMED.marginal(0).ppf("median"), "q must hold numbers"),
        (lambda: NAMED.level(1), "between 0 and 1"),
        (lambda: NAMED.impute([0, 0, np.nan], "no"), "draw must be"),
    ],
)
def test_bad_questions_are_refused(question, message):
    with pytest.raises(ValueError, match=message):
        question()
