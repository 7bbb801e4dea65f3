"""The compiled chains, in every build that this processor can run, against known laws and a NumPy sampler."""

import importlib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

from mixframe._ext import variants


@pytest.fixture(scope="module", params=variants())
def kernels(request):
    return importlib.import_module(f"mixframe._ext.{request.param}")


def normal(X):
    return -(X**2).sum(axis=1) / 2


def run(kernels, density, starts, *, scale=None, step=1.0, adapt=False, burn_in=0, draws=1, thin=1, seed=0):
    d = starts.shape[1]
    density = kernels.PythonDensity(density, d) if callable(density) else density
    scale = np.eye(d) if scale is None else scale
    return kernels.metropolis(density, starts, scale, step, adapt, burn_in, draws, thin, np.random.default_rng(seed))


def network(kernels):
    """Two components of one column, with four hidden units, on the box from -3 to 3."""
    rng = np.random.default_rng(3)
    origin, box = 1.5 * rng.normal(size=(2, 15)), np.array([[-3.0], [3.0]])
    return kernels.Network(0, [4], np.zeros((2, 1)), np.ones((2, 1, 1)), origin, np.ones((2, 15)), box, np.zeros(51))


@pytest.mark.parametrize("law", [stats.norm(3, 2), stats.gamma(2), stats.uniform(0, 2)], ids=lambda law: law.dist.name)
def test_draws_follow_a_python_density(kernels, law):
    points, *_ = run(kernels, lambda X: law.logpdf(X[:, 0]), np.ones((2000, 1)), adapt=True, burn_in=60)
    assert stats.kstest(points.ravel(), law.cdf).pvalue > 0.001


@pytest.mark.parametrize("k", [0, 1])
def test_draws_follow_a_network_with_or_without_python(kernels, k):
    net, starts, grid = network(kernels), np.zeros((3001, 1)), np.linspace(-3, 3, 2001)
    compiled = run(kernels, kernels.NetworkDensity(net, k), starts, burn_in=60)[0]
    assert_array_equal(compiled, run(kernels, lambda X: net.log_density(X)[:, k], starts, burn_in=60)[0])
    cdf = integrate.cumulative_trapezoid(np.exp(net.log_density(grid[:, None])[:, k]), grid, initial=0)
    assert stats.kstest(compiled.ravel(), lambda x: np.interp(x, grid, cdf / cdf[-1])).pvalue > 0.001


@pytest.mark.parametrize("count", [1, 5, 193])
def test_reports_describe_the_draws_for_any_number_of_chains(kernels, count):
    starts = np.ones((count, 2))
    points, values, acceptance, _ = run(kernels, normal, starts, draws=30)
    assert_allclose(values, normal(points.reshape(-1, 2)).reshape(30, count))
    assert acceptance == pytest.approx(np.diff(points, axis=0, prepend=starts[None]).any(axis=2).mean())


def test_burn_in_and_thinning_only_drop_draws(kernels):
    starts = np.zeros((11, 2))
    whole = run(kernels, normal, starts, draws=17)[0]
    assert_array_equal(run(kernels, normal, starts, burn_in=5, draws=4, thin=3)[0], whole[7::3])
    assert not np.array_equal(run(kernels, normal, starts, draws=17, seed=1)[0], whole)


@pytest.mark.parametrize("step", [1e-3, 1e3])
@pytest.mark.parametrize("d", [1, 6])
def test_step_adapts_during_the_burn_in_and_no_later(kernels, d, step):
    starts = np.random.default_rng(0).normal(size=(300, d))
    *_, acceptance, adapted = run(kernels, normal, starts, step=step, adapt=True, burn_in=80, draws=30)
    assert acceptance == pytest.approx(0.234 + 0.2 / d, abs=0.04)
    assert run(kernels, normal, starts, step=step, adapt=True, burn_in=80)[3] == adapted
    assert run(kernels, normal, starts, step=step, burn_in=80)[3] == step


def test_builds_give_the_same_chains(kernels):
    baseline, starts = importlib.import_module("mixframe._ext.baseline"), np.zeros((37, 3))
    assert_allclose(run(kernels, normal, starts, draws=20)[0], run(baseline, normal, starts, draws=20)[0], atol=1e-10)


def test_points_whose_density_is_nan_are_never_accepted(kernels):
    points, *_ = run(kernels, lambda X: np.where(X[:, 0] < 0, np.nan, -X[:, 0]), np.ones((50, 1)), draws=50)
    assert points.min() >= 0


def test_an_error_in_the_density_reaches_the_caller(kernels):
    with pytest.raises(ZeroDivisionError):
        run(kernels, lambda X: 1 / 0, np.zeros((3, 1)))


@pytest.mark.parametrize(
    "change",
    [{"density": lambda X: np.zeros(1)}, {"starts": np.zeros((0, 2))}, {"scale": np.eye(3)}, {"draws": 0}, {"thin": 0}],
    ids=lambda change: next(iter(change)),
)
def test_bad_arguments_are_refused(kernels, change):
    with pytest.raises(ValueError, match="kernel"):
        run(kernels, **{"density": normal, "starts": np.zeros((3, 2))} | change)


def test_moves_are_independent_logistic_noise_through_the_scale(kernels):
    scale = np.array([[2.0, 0.5], [-1.0, 3.0]])
    points, _, acceptance, step = run(kernels, lambda X: 0 * X[:, 0], np.zeros((3001, 2)), scale=scale, draws=4, step=2)
    noise = np.diff(points, axis=0, prepend=0) @ np.linalg.inv(2 * scale).T
    assert (acceptance, step) == (1, 2)
    assert stats.kstest(noise.ravel(), "logistic").pvalue > 0.001
    across_steps_and_columns = noise.transpose(1, 0, 2).reshape(3001, 8)
    assert_allclose(np.corrcoef(across_steps_and_columns.T), np.eye(8), atol=0.07)
    assert abs(np.corrcoef(noise[:, 1:].ravel(), noise[:, :-1].ravel())[0, 1]) < 0.03


def test_chains_move_as_a_numpy_sampler_does(kernels):
    rng, starts, accepted = np.random.default_rng(1), np.full((5000, 3), 2.0), []
    X = starts
    for _ in range(8):
        proposal = X + 0.6 * rng.logistic(size=X.shape)
        accepted.append(np.log(rng.random(len(X))) < normal(proposal) - normal(X))
        X = np.where(accepted[-1][:, None], proposal, X)
    points, _, acceptance, _ = run(kernels, normal, starts, step=0.6, draws=8)
    assert acceptance == pytest.approx(np.mean(accepted), abs=0.01)
    assert stats.ks_2samp(normal(points[-1]), normal(X)).pvalue > 0.001
