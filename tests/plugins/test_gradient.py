"""The objective's gradient against finite differences, and the optimizer that climbs it."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import mixframe as mf
from mixframe import api
from support import FORMS, Normal, blobs

METHODS = ["lbfgs", "adam", "online"]
NEURAL = {
    "default": mf.Neural(),
    "rho": mf.Neural(hidden=(3,), rho=0.8, prior=3),
    "deep": mf.Neural(hidden=(4, 3, 2), shared=False),
    "box": mf.Neural(hidden=(3,), box=True),
    "random": mf.Neural(hidden=(3, 2), start="random", box=True, rho=0.2),
}


@dataclass(frozen=True)
class Unscaled(Normal):
    """Leaves its constant, and its gradient, for the core to find."""

    normalised = False

    def log_density(self, params, X):
        return -(((X[:, None] - params["centres"]) / params["scales"]) ** 2).sum(axis=2) / 2


@dataclass(frozen=True)
class Exploding(Normal):
    """Its gradient is never a number."""

    def pullback(self, params, X, R):
        return {name: np.full(value.shape, np.nan) for name, value in params.items()}


class Case:
    """An objective on weighted rows and fixed nodes, and a point away from its start."""

    def __init__(self, families, d, logistic=False):
        self.rng = rng = np.random.default_rng(0)
        self.rows = rows = api.Rows(blobs(60, d, count=2, gap=3), rng.uniform(0.5, 2, 60))
        parts = tuple(api.Part(family.prepare(rows.columns), 2) for family in families)
        problem = api.Problem(rows, parts, mf.Sobol(64))
        model = api.best_start(problem, rng)
        self.objective = api.Objective(problem, model, rows.total, logistic)
        self.nodes, self.scales = api.draw_nodes(model, problem, rng), self.objective.scales(model.weights)
        self.point = self.objective.point_of(model) + 0.05 * self.scales * rng.normal(size=len(self.scales))

    def __call__(self, point, R=None):
        return self.objective(point, self.rows, self.nodes, R)

    def assert_gradient(self, R=None, tolerance=1e-7):
        """Along random directions, each of which would show a fault in any coordinate."""
        gradient = self(self.point, R)[1]
        for direction in self.scales * self.rng.normal(size=(4, len(gradient))):
            up, down = (self(self.point + step * direction, R)[0] for step in (1e-6, -1e-6))
            assert gradient @ direction == pytest.approx((up - down) / 2e-6, rel=1e-6, abs=tolerance)


def fitted(X, family="neural", count=2, sample_weight=None, **options):
    estimator = mf.Mixture(family, count, optimizer=mf.Gradient(**options), random_state=0)
    return estimator.fit(X, sample_weight=sample_weight)


def skewed(n, d=1, seed=0):
    return np.random.default_rng(seed).gumbel(size=(n, d)) + 10 * (np.arange(n) % 3 == 0)[:, None]


@pytest.mark.parametrize("logistic", [False, True], ids=["softmax", "sigmoid"])
@pytest.mark.parametrize("d", [1, 3])
@pytest.mark.parametrize("name", NEURAL)
def test_neural_gradient_matches_differences_compiled_or_not(name, d, logistic):
    case = Case([NEURAL[name]], d, logistic)
    assert case.objective.compiled
    case.assert_gradient()
    value, gradient = case(case.point)
    case.objective.compiled = None
    case.assert_gradient()
    assert case(case.point)[0] == pytest.approx(value, rel=1e-12)
    assert_allclose(case(case.point)[1], gradient, atol=1e-7)


@pytest.mark.parametrize("logistic", [False, True], ids=["softmax", "sigmoid"])
@pytest.mark.parametrize("d", [1, 3])
@pytest.mark.parametrize("form", FORMS)
def test_gaussian_gradient_matches_differences(form, d, logistic):
    Case([mf.Gaussian(form)], d, logistic).assert_gradient()


@pytest.mark.parametrize(
    "families",
    [[Normal()], [Unscaled()], [mf.Gaussian("tied"), NEURAL["rho"], Normal()]],
    ids=["plain", "raw", "mixed"],
)
def test_gradient_matches_differences_for_mixed_families_and_those_with_none(families):
    Case(families, 2).assert_gradient(tolerance=1e-6)


@pytest.mark.parametrize("family", [mf.Gaussian(), NEURAL["rho"]], ids=["gaussian", "neural"])
def test_gradient_of_the_numerical_m_step_matches_differences(family):
    case = Case([family], 2)
    case.assert_gradient(case.objective.model)


def test_sigmoid_mixing_is_the_papers_equation_4():
    case = Case([mf.Gaussian()], 1, logistic=True)
    case.point[:2] = gammas = np.array([1.5, -2])
    model = case.objective.model_at(case.point)
    assert_allclose(model.weights, special.expit(gammas) / special.expit(gammas).sum())
    assert_allclose(case.objective.model_at(case.objective.point_of(model)).weights, model.weights)


def test_online_steps_are_the_same_compiled_or_not():
    case = Case([NEURAL["rho"]], 2, logistic=True)
    arguments = case.point, 0.002 * case.scales**2, np.tile(case.rows.X, (2, 1))[:70], case.nodes
    compiled = case.objective.ascend(*arguments)
    case.objective.compiled = None
    assert abs(compiled - case.point).max() > 0.01
    assert_allclose(case.objective.ascend(*arguments), compiled, atol=1e-8)


@pytest.mark.parametrize("form", FORMS)
def test_lbfgs_reaches_the_optimum_that_em_does(form):
    X = blobs(count=2, gap=3)
    em = mf.Mixture(mf.Gaussian(form), 2, optimizer="em", tol=1e-10, random_state=0).fit(X)
    assert fitted(X, mf.Gaussian(form)).score(X) == pytest.approx(em.score(X), abs=1e-3)


@pytest.mark.parametrize("family", [mf.Gaussian("diag"), Normal(), Unscaled()], ids=lambda family: family.label)
@pytest.mark.parametrize("method", METHODS)
def test_every_method_climbs_from_a_poor_start_to_the_sample_moments(method, family):
    rng = np.random.default_rng(0)
    rows = api.Rows(rng.normal(3, 2, (100, 1)))
    problem = api.Problem(rows, (api.Part(family.prepare(rows.columns), 1),), mf.Quadrature())
    start = api.best_start(replace(problem, rows=api.Rows(1.3 * rows.X)), rng)
    options = {"lbfgs": {}, "adam": {"rate": 0.04}, "online": {"rate": 0.04, "steps": 80}}[method]
    model = api.fit(problem, mf.Gradient(method, rounds=4, **options), rng, start=lambda *_: start).model
    assert_allclose([model.mean()[0], np.sqrt(model.cov()[0, 0])], [rows.X.mean(), rows.X.std()], atol=0.15)


@pytest.mark.parametrize("mixing", ["softmax", "sigmoid"])
@pytest.mark.parametrize("method", METHODS)
def test_every_method_trains_neural_components_past_gaussians(method, mixing):
    X, fresh = skewed(1200), skewed(6000, seed=1)
    estimator = fitted(X, method=method, mixing=mixing)
    assert estimator.score(fresh) > mf.Mixture("gaussian", 2, random_state=0).fit(X).score(fresh) + 0.04
    assert_allclose(np.sort(estimator.weights_), [1 / 3, 2 / 3], atol=0.02)
    assert (np.diff(estimator.history_) >= 0).all()


@pytest.mark.parametrize("method", METHODS)
def test_every_method_heeds_the_rows_weights(method):
    X = skewed(600)
    estimator = fitted(X, sample_weight=np.where(X[:, 0] > 7, 6, 1), method=method)
    assert_allclose(np.sort(estimator.weights_), [0.25, 0.75], atol=0.02)


def test_em_trains_neural_components_as_well_as_gradient_ascent():
    X = skewed(600)
    em = mf.Mixture("neural", 2, optimizer="em", random_state=0).fit(X)
    assert em.score(X) == pytest.approx(fitted(X).score(X), abs=3e-3)


@pytest.mark.parametrize(
    ("family", "d", "method"), [("gaussian", 2, "lbfgs"), ("neural", 1, "lbfgs"), ("neural", 2, "adam")]
)
def test_auto_takes_adam_only_where_integrals_are_noisy(family, d, method):
    X = skewed(90, d)
    assert_array_equal(*(fitted(X, family, method=each, rounds=2).score_samples(X) for each in ("auto", method)))


@pytest.mark.parametrize("change", [{"steps": 3}, {"rate": 0.002}, {"batch": 8}, {"mixing": "sigmoid"}], ids=str)
def test_options_take_effect(change):
    X = skewed(300)
    plain, changed = (fitted(X, method="adam", rounds=3, **options) for options in ({}, change))
    assert plain.n_iter_ == changed.n_iter_ == 3
    assert plain.score(X) != changed.score(X)


def test_held_out_rows_stop_a_net_that_would_overfit():
    X, fresh, family = skewed(60, 2), skewed(3000, 2, seed=1), mf.Neural(prior=0)
    free, held, patient = (
        fitted(X, family, **options) for options in ({"rounds": 16}, {"holdout": 0.3, "patience": 2}, {"holdout": 0.3})
    )
    assert held.n_iter_ < patient.n_iter_ < free.n_iter_
    assert held.history_[-1] == held.history_[-2]
    assert held.score(fresh) > free.score(fresh) + 0.1


def test_holdout_that_leaves_no_rows_is_refused():
    with pytest.raises(ValueError, match=r"holdout=0\.9"):
        fitted(skewed(5), count=1, holdout=0.9)


@pytest.mark.parametrize(("method", "rate"), [("adam", 1e3), ("online", 10)])
def test_a_rate_that_diverges_is_lowered_until_the_fit_recovers(method, rate):
    X, grid = skewed(600), np.linspace(-100, 100, 20001)
    estimator = fitted(X, method=method, rate=rate)
    assert estimator.score(X) > fitted(X).score(X) - 0.04
    assert np.trapezoid(estimator.model_.pdf(grid), grid) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("method", METHODS)
def test_a_gradient_that_is_never_finite_fails_clearly(method):
    with pytest.raises(ValueError, match=r"diverges|not finite"):
        fitted(skewed(90), Exploding(), method=method, steps=3)


@pytest.mark.parametrize(
    "options",
    [{"method": "sgd"}, {"mixing": "tanh"}, {"holdout": 1}, {"holdout": -0.1}, {"rate": 0}, {"rate": np.nan}]
    + [{option: value} for option in ("rounds", "steps", "batch", "patience") for value in (0, 1.5)],
    ids=str,
)
def test_bad_options_are_refused_by_name(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        mf.Gradient(**options)
