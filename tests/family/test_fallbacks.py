"""Awkward families with only the three methods get right answers or a refusal, against SciPy and closed forms."""

from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import mixframe as mf
from mixframe import api
from mixframe.api import toolkit
from mixframe.distributions.gradients import Differences
from mixframe.integration import grids, sums
from mixframe.testing import check_family

nan = np.nan


def mean(X, R):
    return (R.T @ X + 1e-9) / (R.sum(axis=0)[:, None] + 2e-9)


@dataclass(frozen=True)
class OneParameter(api.Family):
    """Independent columns, each with the log-density `logs(x, a)` between the `edges`."""

    edges = (-np.inf, np.inf)

    def parameters(self, d):
        return {"a": api.Positive((d,))}

    def init(self, X, R, rng):
        return {"a": mean(X, R)}

    def support(self, params):
        return np.stack([np.full_like(params["a"], edge) for edge in self.edges], axis=1) if self.bounded else None

    def log_density(self, params, X):
        inside = (self.edges[0] <= X[:, None]) & (X[:, None] <= self.edges[1])
        return np.where(inside, self.logs(X[:, None], params["a"]), -np.inf).sum(axis=2)


class Gamma(OneParameter):
    name, bounded, edges = "gamma", True, (0, np.inf)
    logs = staticmethod(stats.gamma.logpdf)


class Beta(OneParameter):
    name, bounded, edges = "beta", True, (0, 1)

    def logs(self, x, a):
        return stats.beta.logpdf(x, a, a)


class Corners(OneParameter):
    name, bounded, edges = "corners", True, (-np.pi, np.pi)

    def logs(self, x, a):
        return -a * (np.cos(x) + 1) - np.log(2 * np.pi * special.i0e(a))


class Two(OneParameter):
    name = "two"

    def log_density(self, params, X):
        low, high = (stats.norm.logpdf(X[:, None], sign * params["a"]).sum(axis=2) for sign in (-1, 1))
        return np.logaddexp(np.log(0.7) + low, np.log(0.3) + high)


class Poisson(OneParameter):
    name, types = "poisson", ("integer",)
    logs = staticmethod(stats.poisson.logpmf)


class Running(Poisson):
    def logs(self, x, a):
        return stats.poisson.logpmf(np.diff(x, prepend=0), a)


class Zipf(OneParameter):
    name, types, edges = "zipf", ("integer",), (1, np.inf)

    def init(self, X, R, rng):
        return {"a": 1 / mean(np.log(2 * X), R)}

    def logs(self, x, a):
        return -(1 + a) * np.log(np.maximum(x, 1)) - np.log(special.zeta(1 + a))


class Coin(OneParameter):
    name, types, bounded, edges = "coin", ("integer",), True, (0, 1)

    def logs(self, x, a):
        return x * np.log(a) - np.log1p(a)


def built(family, *a):
    return mf.Model.build(family(), [1], a=[a])


@pytest.fixture
def short_sums(monkeypatch):
    monkeypatch.setattr(sums, "MOST_TERMS", 2**18)


@pytest.mark.parametrize(
    ("family", "a", "law"),
    [(Gamma, 0.8, stats.gamma(0.8)), (Gamma, 0.2, stats.gamma(0.2)), (Beta, 0.5, stats.beta(0.5, 0.5))],
)
@pytest.mark.parametrize("d", [1, 2])
def test_a_pole_on_an_edge_does_no_harm(family, a, law, d):
    model, q = built(family, *[a] * d), np.array([0.01, 0.1, 0.5, 0.9])
    assert_allclose(model.marginal(0).ppf(q), law.ppf(q), rtol=1e-3)
    assert_allclose(model.mean(), law.mean(), rtol=0.01)
    assert_allclose(model.entropy(), d * law.entropy(), atol=0.01)
    assert_allclose(law.cdf(np.quantile(model.sample(4000, rng=0)[:, 0], q)), q, atol=0.025)


def test_a_jump_on_an_edge_does_no_harm():
    assert_allclose(built(Gamma, 1).entropy(), 1, atol=1e-6)


def test_an_edge_far_beyond_the_mass_costs_no_digits():
    members = {"bounded": True, "edges": (-1e18, 1e18), "logs": staticmethod(stats.norm.logpdf)}
    model = built(type("Vast", (OneParameter,), members), 3, 5)
    assert_allclose(model.mean(), [3, 5], atol=0.005)
    assert_allclose(model.marginal(0).cdf(4), stats.norm.cdf(1), atol=1e-4)


@pytest.mark.parametrize("gap", [20, 50])
def test_each_mode_has_a_grid(gap):
    model = built(Two, gap, gap)
    first = model.marginal(0)
    assert_allclose(first.cdf(0), 0.7, atol=1e-4)
    assert_allclose(first.ppf([0.35, 0.85]), [-gap, gap], atol=1e-3)
    assert_allclose(first.pdf([-gap, gap]) / stats.norm.pdf(0), [0.7, 0.3], rtol=1e-4)
    assert_allclose(model.entropy(), 2 * stats.norm.entropy() + stats.entropy([0.7, 0.3]), atol=0.005)


@pytest.mark.parametrize("gap", [45, 49, 53])
def test_a_later_modes_frame_does_not_span_two(gap):
    assert_allclose(built(Two, gap, gap).marginal(0).cdf([-gap, gap]), [0.35, 0.85], atol=1e-4)


def test_narrow_modes_on_the_edges_have_right_marginals():
    model = built(Corners, 1e5, 1)
    assert_allclose(model.marginal(0).cdf(stats.vonmises.ppf(0.75, 1e5) - np.pi), 0.25, atol=1e-4)
    assert_allclose(model.marginal(1).pdf([np.pi]), stats.vonmises.pdf(0, 1), rtol=1e-4)
    assert_allclose(model.entropy(), stats.vonmises.entropy([1e5, 1]).sum(), atol=0.01)


def test_a_grid_that_misses_mass_is_refused(monkeypatch):
    monkeypatch.setitem(grids.CELL_NODES, 1, 3)
    with pytest.raises(ValueError, match="A grid finds"):
        built(Two, 6, 6).marginal(0).ppf(0.5)


def test_a_constant_counts_every_corner():
    model = built(type("Bare", (Corners,), {"normalised": False}), 1e3, 1e3, 1e3)
    assert_allclose(model.blocks[0].integrals.log_mass, 0, atol=0.01)


def test_a_sum_follows_the_given_cells():
    model, x = built(Running, 5, 5), np.array([5, 60, 300])
    assert_array_equal(model.impute(np.c_[x, nan * x])[:, 1], x + 5)
    assert_allclose(model.marginal(0).logpdf(x), stats.poisson.logpmf(x, 5))
    assert model.impute([[-1, nan]])[0, 1] == model.impute([[nan, nan]])[0, 1]  # which no count can be


def test_the_entropy_of_large_counts_is_right():
    assert_allclose(built(Poisson, 300).entropy(), stats.entropy(stats.poisson.pmf(np.arange(600), 300)))


def test_a_heavy_tail_is_summed_or_refused(short_sums):
    model = built(Zipf, 1.5)
    assert_allclose(model.mean(), stats.zipf.mean(2.5), rtol=0.003)
    assert np.isnan(model.cov()).all()
    assert model.ppf(0.9999) == np.argmax(special.zeta(2.5, np.arange(1, 999)) < 1e-4 * special.zeta(2.5))
    assert_allclose(built(Zipf, 4).cov(), stats.zipf.var(5), rtol=1e-3)
    with pytest.raises(ValueError, match="too heavy"):
        built(Zipf, 0.5).ppf(0.5)


def test_the_kit_allows_for_a_heavy_tail(short_sums):
    check_family(Zipf(), np.random.default_rng(0).zipf(2, 300))


def test_the_kit_passes_a_family_of_two_values():
    check_family(Coin())


def test_an_offered_marginal_spares_a_sum():
    members = {"marginal": lambda self, params, columns: (self, {"a": params["a"][:, columns]})}
    model = built(type("Separable", (Poisson,), members), 100, 200, 300, 400, 500)
    assert_array_equal(
        model.impute([[nan] * 5, [nan, 7, nan, nan, 9]]), [[100, 200, 300, 400, 500], [100, 7, 300, 400, 9]]
    )


def test_the_remedies_fit_the_case():
    doubled = type("Doubled", (Poisson,), {"logs": lambda self, x, a: stats.poisson.logpmf(x, a) + np.log(2)})
    with pytest.raises(ValueError, match=r"not one\. If it lacks its constant, set `normalised = False`\.$"):
        built(doubled, 5).mean()


def test_types_must_be_a_tuple():
    with pytest.raises(TypeError, match=r'types = \("integer",\)'):
        type("Bare", (Poisson,), {"types": "integer"})


def test_a_row_outside_the_support_is_named():
    with pytest.raises(ValueError, match=r"Row 2 of X has 2\.0 in column 0, which has no density"):
        mf.Mixture(Coin(), 1).fit(np.arange(3.0)[:, None])


def test_a_collapsed_component_leaves_finite_steps():
    model = mf.Model.build(Corners(), [0.5, 0.5], a=[[1e15], [1]])
    X, R = np.linspace(-np.pi, 3, 50)[:, None], np.eye(2)[np.minimum(np.arange(50), 1)]
    assert np.isfinite(Differences(model.blocks[0], X, R).steps).all()


def test_a_coordinate_with_no_curvature_is_held():
    members = {"curvature": lambda self, params, counts: {"a": np.array([[nan, 100]])}}
    X = np.random.default_rng(0).gamma(3, size=(200, 2))
    fitted = mf.Mixture(type("Flat", (Gamma,), members)(), 1, random_state=0).fit(X)
    assert_allclose(special.digamma(fitted.model_.blocks[0].params["a"][0, 1]), np.log(X[:, 1]).mean(), rtol=1e-3)


@pytest.mark.parametrize("seed", [0, 1])
def test_mostly_repeated_rows_do_not_break_a_neural_fit(seed):
    X = np.random.default_rng(seed).normal(size=(300, 3))
    X[:270] = 0
    assert np.isfinite(mf.Mixture("neural", random_state=seed).fit(X).score(X))


def test_a_generator_needs_no_seed_sequence():
    target = api.Target.around(lambda X: stats.norm.logpdf(X).sum(axis=1), [0, 0])
    rng = np.random.Generator(np.random.Philox(key=0))
    assert_allclose(toolkit.integrate(target, mf.Sobol(), rng).value, 1, rtol=0.005)
