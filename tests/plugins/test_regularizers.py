"""Roughness, noise and entropy, against closed forms, quadrature and finite differences."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats

import mixframe as mf
from mixframe import api
from support import FORMS, Normal, blobs, gaussians, known, logpdf

PLAIN = mf.Gaussian(prior=0)
INTEGRATORS = ["quadrature", "sobol", "metropolis"]
SHORT = mf.Evolution(generations=15)
each_form = pytest.mark.parametrize("form", FORMS)


def fitted(X, regularizer, family=PLAIN, count=1, **settings):
    return mf.Mixture(family, count, regularizer=regularizer, random_state=0, **settings).fit(X)


def nodes_of(model, effort=4):
    return api.mixture_nodes(model, mf.Quadrature(), np.random.default_rng(0), effort)


def penalty(regularizer, model, total=1.0, likelihood=np.nan):
    return regularizer.penalty(model, api.Situation(total, likelihood, nodes_of(model)))


def in_two_blocks(model):
    """The same density, in a shape for which no family has a closed form."""
    return mf.Model.combine([model, model], [0.3, 0.7])


def cloud(n=200, d=1):
    return np.random.default_rng(0).normal(size=(n, d))


def wave(n, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 6, n)
    return np.c_[x, np.sin(x)] + 0.2 * rng.normal(size=(n, 2))


@each_form
def test_roughness_is_the_integral_of_the_squared_hessian(form):
    weights, means, _, matrices = known(form)
    axis, step = np.linspace(-14, 14, 281, retstep=True)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    hessian = 0
    for weight, mean, matrix in zip(weights, means, matrices, strict=True):
        u = np.linalg.solve(matrix, (grid - mean).T).T
        density = weight * stats.multivariate_normal(mean, matrix).pdf(grid)
        hessian += density[:, None, None] * (u[:, None] * u[..., None] - np.linalg.inv(matrix))
    assert penalty(mf.Roughness(3), gaussians(form)) == pytest.approx(3 * (hessian**2).sum() * step**2, rel=1e-9)


@pytest.mark.parametrize("d", [1, 2, 3])
@pytest.mark.parametrize("scaled", [False, True])
def test_roughness_on_nodes_agrees_with_the_closed_form(d, scaled):
    model, regularizer = gaussians(d=d), mf.Roughness(1, [0.5, 3, 2][:d] if scaled else None)
    assert not regularizer.wants_nodes(model)
    assert regularizer.wants_nodes(in_two_blocks(model))
    assert penalty(regularizer, in_two_blocks(model)) == pytest.approx(penalty(regularizer, model), rel=5e-3)


def test_roughness_in_given_units_is_that_of_the_rescaled_density():
    (weights, means, covariances, _), units = known(), np.array([0.1, 7])
    rescaled = mf.Model.build(
        "gaussian", weights, means=means / units, covariances=covariances / np.outer(units, units)
    )
    assert penalty(mf.Roughness(1, units), gaussians()) == pytest.approx(penalty(mf.Roughness(1), rescaled))


def gradient_of(regularizer, model):
    """What the regularizer adds to the objective's gradient, on one row's weight."""
    rows = api.Rows.checked(model.sample(50, rng=0), None)
    parts = tuple(api.Part(block.family, block.count) for block in model.blocks)
    nodes = api.ModelNodes([[] for _ in parts], nodes_of(model))
    problems = [api.Problem(rows, parts, mf.Quadrature(), chosen) for chosen in [(), (regularizer,)]]
    plain, regularized = (api.Objective(problem, model, 1.0)(model.flatten(), rows, nodes)[1] for problem in problems)
    return plain - regularized


MODELS = {form: gaussians(form, count=2) for form in FORMS} | {
    "two blocks": mf.Model.combine([gaussians(count=1), gaussians("diag", count=1, seed=1)], [0.4, 0.6]),
    "plain numpy": mf.Model.build(Normal(), [0.4, 0.6], centres=[[0.0], [2.0]], scales=[[1.0], [0.7]]),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("regularizer", [mf.Roughness(50), mf.Entropy(0.5)], ids=lambda each: each.name)
def test_gradients_agree_with_finite_differences(regularizer, name):
    model = MODELS[name]
    point = model.flatten()
    up, down = (
        np.array([penalty(regularizer, model.unflatten(point + nudge)) for nudge in step * np.eye(len(point))])
        for step in (1e-5, -1e-5)
    )
    expected, tolerance = (up - down) / 2e-5, 2e-3 if regularizer.wants_nodes(model) else 1e-7
    assert_allclose(gradient_of(regularizer, model), expected, atol=tolerance * abs(expected).max())


@pytest.mark.parametrize("optimizer", ["em", "gradient", "split_merge", pytest.param(SHORT, id="evolution")])
@pytest.mark.parametrize("family", [PLAIN, Normal()], ids=["closed form", "nodes"])
def test_roughness_widens_one_gaussian_to_the_penalised_optimum(optimizer, family):
    X = cloud()

    def loss(s):
        return 300 * 3 / (8 * np.sqrt(np.pi) * s**5) - stats.norm.logpdf(X, X.mean(), s).sum()

    expected = optimize.minimize_scalar(loss, bounds=(0.5, 3)).x
    assert expected > 1.2 * X.std()
    estimator = fitted(X, mf.Roughness(300), family, optimizer=optimizer)
    assert np.sqrt(estimator.covariances_.item()) == pytest.approx(expected, rel=5e-3)


@pytest.mark.parametrize("optimizer", ["em", "gradient"])
def test_partial_entropy_widens_one_gaussian_as_the_formula_says(optimizer):
    X = cloud()
    assert fitted(X, mf.Entropy(0.5), optimizer=optimizer).covariances_.item() == pytest.approx(2 * X.var(), rel=0.01)


@pytest.mark.parametrize("scale", [0.5, [0.2, 1.5]])
def test_noise_in_closed_form_adds_its_variance(scale):
    X = blobs(count=1)
    expected = np.cov(X.T, bias=True) + np.eye(2) * np.square(scale)
    assert_allclose(fitted(X, mf.Noise(scale)).covariances_[0], expected, rtol=1e-6)


@pytest.mark.parametrize("family", [mf.Gaussian("diag", prior=0), Normal()], ids=["asked for", "no closed form"])
def test_fresh_noise_agrees_with_the_closed_form(family):
    X, scale = blobs(9000, gap=14), [1.0, 0.5]
    exact = fitted(X, mf.Noise(scale), mf.Gaussian("diag", prior=0), 3)
    fresh = fitted(X, mf.Noise(scale, closed_form=isinstance(family, Normal)), family, 3)
    exact, fresh = (each.covariances_[each.means_[:, 0].argsort()].diagonal(0, 1, 2) for each in (exact, fresh))
    assert_allclose(fresh, exact, rtol=0.08)
    assert not np.allclose(fresh, exact, rtol=1e-4)


def test_noise_is_new_at_every_step():
    steps = []
    fitted(cloud(), mf.Noise(1, closed_form=False), callback=steps.append)
    assert len({step.model.mean().item() for step in steps}) == len(steps) > 5


def test_noise_stays_inside_a_bounded_support():
    X = np.random.default_rng(0).uniform(size=(200, 1))
    model = fitted(X, mf.Noise(0.5), mf.Neural(box=(0, 1)), optimizer=mf.Gradient(rounds=3)).model_
    assert_allclose(model.pdf(np.linspace(0.05, 0.95, 9)), 1, atol=0.3)


@pytest.mark.parametrize("name", ["roughness", "noise"])
def test_cross_validated_strengths_help(name):
    fresh = wave(2000, seed=1)
    tables = [wave(120, seed) for seed in (0, 2, 3, 4)]  # plain fits of two of these have a collapsed component
    fits = [fitted(T, name, count=10, tol=1e-3) for T in tables]
    gains = [f.score(fresh) - fitted(T, "likelihood", count=10).score(fresh) for f, T in zip(fits, tables, strict=True)]
    assert np.mean(gains) > 0.1
    assert name == "noise" or min(gains) > 0


@pytest.mark.parametrize("name", ["roughness", "noise"])
def test_cross_validated_strengths_do_not_depend_on_units(name):
    X, fresh, scale = wave(120), wave(2000, seed=1), np.array([1e-4, 3e3])
    plain, scaled = (fitted(X * each, name, count=3, tol=1e-3) for each in (1, scale))
    assert scaled.score(fresh * scale) + np.log(scale).sum() == pytest.approx(plain.score(fresh), abs=5e-3)
    (first,), (second,) = plain.regularizers_, scaled.regularizers_
    if name == "noise":
        assert_allclose(second.scale, first.scale * scale, rtol=1e-3)
    else:
        assert_allclose([second.strength, *second.units], [first.strength, *(first.units * scale)], rtol=1e-3)


@pytest.mark.parametrize("name", ["roughness", "noise"])
def test_cross_validation_leaves_a_right_model_nearly_alone(name):
    X = cloud(2000, 2)
    assert_allclose(fitted(X, name).covariances_[0], np.cov(X.T), atol=0.03)


@pytest.mark.parametrize("name", ["roughness", "noise"])
def test_too_few_rows_to_cross_validate_get_no_regularization(name):
    (chosen,) = fitted(cloud(5), name).regularizers_
    assert np.all((chosen.strength if name == "roughness" else np.array(chosen.scale)) == 0)


def test_regularizers_combine_into_one_objective():
    X = cloud(4000)

    def loss(s):
        fit = -np.log(s) - (X.var() + 0.8**2) / (2 * s**2)
        return 8000 * 3 / (8 * np.sqrt(np.pi) * s**5) - len(X) * (fit + 0.2 * np.log(s))

    estimator = fitted(X, [mf.Roughness(8000), mf.Noise(0.8), mf.Entropy(0.2)], optimizer="em")
    expected = optimize.minimize_scalar(loss, bounds=(0.5, 3)).x
    assert np.sqrt(estimator.covariances_.item()) == pytest.approx(expected, rel=0.02)


def test_each_of_several_strengths_is_chosen_and_a_given_one_is_kept():
    X = wave(80)
    roughness, noise = fitted(X, ["roughness", "noise"], count=1, tol=1e-2).regularizers_
    assert roughness.strength is not None
    assert len(noise.scale) == 2
    assert fitted(X, [mf.Roughness(0.01), "noise"], count=1, tol=1e-2).regularizers_[0] == mf.Roughness(0.01)


@pytest.mark.parametrize("likelihood", [-500.0, -100.0])
def test_q_adds_the_entropy_and_its_absolute_variant_prefers_zero(likelihood):
    model = gaussians(count=1)
    q = likelihood + 100 * stats.multivariate_normal(cov=known(count=1)[3][0]).entropy()
    for regularizer, expected in [(mf.Entropy(), q), (mf.Entropy(absolute=True), -abs(q))]:
        assert likelihood - penalty(regularizer, model, 100, likelihood) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("integrator", INTEGRATORS)
def test_evolution_reports_q_with_no_cost_for_parameters(integrator):
    X = wave(200)
    estimator = fitted(X, "entropy", "gaussian", "auto", optimizer=mf.Evolution(generations=3), integrator=integrator)
    fresh = estimator.model_.sample(50_000, rng=0)
    assert estimator.history_[-1] == pytest.approx(estimator.score(X) - estimator.score(fresh), abs=0.04)


def test_the_absolute_variant_ends_nearer_zero_than_q():
    X = wave(200)
    estimators = [fitted(X, mf.Entropy(absolute=each), "gaussian", "auto", optimizer=SHORT) for each in (False, True)]
    q, absolute = (each.score(X) + each.model_.entropy() for each in estimators)
    assert abs(absolute) < 0.01 < q


@pytest.mark.parametrize("optimizer", ["em", "gradient"])
@pytest.mark.parametrize("regularizer", [mf.Entropy(), mf.Entropy(0.5, absolute=True)])
def test_a_criterion_with_no_maximum_or_gradient_cannot_be_climbed(optimizer, regularizer):
    with pytest.raises(api.Refusal, match="cannot climb"):
        fitted(cloud(), regularizer, optimizer=optimizer)


@pytest.mark.parametrize("integrator", INTEGRATORS)
@pytest.mark.parametrize("d", [1, 3])
def test_entropy_of_a_gaussian(integrator, d):
    expected = stats.multivariate_normal(cov=known(count=1, d=d)[3][0]).entropy()
    assert gaussians(count=1, d=d).entropy(integrator) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("d", [1, 2, 10])
@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
def test_entropy_of_separate_components_adds_that_of_their_weights(d, scale):
    weights, means, matrices, _ = known(d=d)
    model = mf.Model.build("gaussian", weights, means=1e3 * scale * means, covariances=scale**2 * matrices)
    expected = stats.entropy(weights) + weights @ [stats.multivariate_normal(cov=each).entropy() for each in matrices]
    assert model.entropy() == pytest.approx(expected + d * np.log(scale), abs=2e-3 * d)


def test_entropy_of_overlapping_components():
    (weights, means, _, matrices), x = known(d=1), np.linspace(-20, 20, 4001)
    values = logpdf(x[:, None], weights, means, matrices)
    assert gaussians(d=1).entropy() == pytest.approx(-integrate.simpson(np.exp(values) * values, x=x), abs=1e-6)


def test_entropy_of_a_box_is_the_log_of_its_volume():
    assert mf.Model.build("uniform", [1], low=[[0, -1]], high=[[3, 4]]).entropy() == pytest.approx(np.log(15))


def test_entropy_of_a_neural_density():
    X, x = np.random.default_rng(0).gumbel(size=(300, 1)), np.linspace(-40, 60, 20_001)
    model = fitted(X, "likelihood", "neural").model_
    assert model.entropy() == pytest.approx(-integrate.simpson(model.pdf(x) * model.logpdf(x), x=x), abs=1e-3)


@pytest.mark.parametrize(
    ("regularizer", "option", "value"),
    [
        (mf.Roughness(), "strength", -1),
        (mf.Roughness(), "units", [1, 0]),
        (mf.Roughness(), "units", [1, 1, 1]),
        (mf.Noise(), "scale", np.nan),
        (mf.Noise(), "scale", [1, 1, 1]),
        (mf.Noise(), "closed_form", "yes"),
        (mf.Entropy(), "strength", 1.5),
        (mf.Entropy(), "absolute", "yes"),
    ],
)
def test_a_bad_option_is_named(regularizer, option, value):
    with pytest.raises(ValueError, match=option):
        fitted(blobs(), replace(regularizer, **{option: value}))


def test_noise_takes_a_scale_for_each_column_of_a_table_with_an_atom():
    X = np.random.default_rng(0).normal(size=(400, 2)) * np.c_[np.ones(400), np.arange(400) % 3 > 0]
    each, common = (mf.Mixture(n_components=1, regularizer=mf.Noise(scale)).fit(X) for scale in ([0.5, 0.5], 0.5))
    assert each.model_.schema[1].atoms == (0,)
    assert each.score(X) == pytest.approx(common.score(X))
