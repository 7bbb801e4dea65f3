"""The priors on the weights and the covariances, alone and inside compiled EM, against NumPy."""

import copy
import importlib
import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from mixframe._ext import kernels as chosen
from mixframe._ext import variants

X = np.random.default_rng(0).normal(size=(300, 2)) + np.repeat([[0, 0], [3, 1], [0, 4]], [200, 70, 30], axis=0)
START = np.array([0.2, 0.3, 0.5]), X[[0, 200, 299]], np.ones((3, 2))


@pytest.fixture(scope="module", params=variants())
def kernels(request):
    return importlib.import_module(f"mixframe._ext.{request.param}")


@dataclass(frozen=True)
class Tempered(chosen.WeightPrior):
    power: float

    def estimate(self, counts):
        return (counts + 2) / (counts + 2).sum()

    def log_prior(self, weights):
        return -weights @ weights, -2 * weights**2

    def effective(self, weights):
        assert (weights >= 0).all()
        return weights**self.power


class Halved(chosen.PseudoRows):
    def effective(self, weights):
        return weights / 2


def run(kernels, prior, steps, gather=(X, None), accelerated=False, previous=None):
    ellipses, update = kernels.Ellipses(*START), kernels.Update(np.zeros(2), False, False, 0)
    iteration, point = kernels.EllipseIteration(ellipses, update, prior, gather, len(X)), ellipses.flatten()
    momentum = (point, 0) if previous is None else (np.r_[previous, point[3:]], 9)
    point, _, _, scores, _ = kernels.iterate(iteration, point, *momentum, (), steps, 0, accelerated)
    return ellipses.unpack(point)[:3], scores


@pytest.mark.parametrize("gather", [(X, None), lambda sweep: sweep(X, None)], ids=["direct", "through Python"])
@pytest.mark.parametrize("prior", [Tempered(1.5), Halved([1, 2, 3]), chosen.PseudoRows([0, 0.5, 9])], ids=type)
def test_compiled_em_follows_the_weights_prior(kernels, prior, gather):
    (weights, means, scales), scores = START, []
    for _ in range(4):
        joint = np.log(prior.effective(weights)) + stats.norm.logpdf(X[:, None], means, scales).sum(axis=2)
        scores.append((special.logsumexp(joint, axis=1).sum() + prior.log_prior(weights)[0]) / len(X))
        R = special.softmax(joint, axis=1)
        counts = R.sum(axis=0)
        weights, means = prior.estimate(counts), R.T @ X / counts[:, None]
        scales = np.sqrt(R.T @ X**2 / counts[:, None] - means**2)
    found, trace = run(kernels, prior, 4, gather)
    assert_allclose(trace, scores)
    for ours, theirs in zip(found, (weights, means, scales), strict=True):
        assert_allclose(ours, theirs)


def test_a_prior_never_sees_the_negative_weights_of_momentum(kernels):
    assert np.isfinite(run(kernels, Tempered(1.5), 3, accelerated=True, previous=[0.9, 0.05, 0.05])[1]).all()


def test_pseudo_rows_follow_their_formulas():
    rows, counts = np.array([0, 0.5, 2]), np.array([0, 3, 7])
    prior, shares = chosen.PseudoRows(rows), np.maximum(counts, 1e-12) + rows
    assert_allclose(prior.estimate(counts), shares / shares.sum())
    value, gradient = prior.log_prior([0.4, 0, 0.6])
    assert_allclose(value, rows @ np.log([1.2, 1e-300, 1.8]))
    assert_array_equal(gradient, rows)
    assert_array_equal(prior.effective(counts), counts)


@pytest.mark.parametrize("prior", [Tempered(2), Halved([1, 2]), chosen.PseudoRows([1, 2])], ids=type)
def test_priors_pickle_and_copy(prior):
    values = np.array([0.3, 0.7])
    for twin in (pickle.loads(pickle.dumps(prior)), copy.deepcopy(prior)):
        assert_array_equal(twin.estimate(values), prior.estimate(values))
        assert_array_equal(twin.effective(values), prior.effective(values))


@pytest.mark.parametrize("rows", [[], 1, [[1]], [-1], [np.nan], [np.inf]], ids=str)
def test_wrong_pseudo_rows_are_refused(rows):
    with pytest.raises(ValueError, match="pseudo-rows"):
        chosen.PseudoRows(rows)


def test_a_faulty_prior_ends_the_iteration(kernels):
    class Short(Tempered):
        def estimate(self, counts):
            return counts[1:]

    with pytest.raises(ValueError, match="K weights from `estimate`"):
        run(kernels, Short(1), 1)
    with pytest.raises(ValueError, match="pseudo-rows for each component"):
        run(kernels, chosen.PseudoRows([1, 1]), 1)
    with pytest.raises(NotImplementedError, match="estimate"):
        run(kernels, chosen.WeightPrior(), 1)


@pytest.mark.parametrize("dense", [True, False])
@pytest.mark.parametrize("tied", [True, False])
def test_the_covariance_prior_is_minus_a_divergence(kernels, dense, tied):
    rng, dofs = np.random.default_rng(0), np.array([3.0, 30])
    anchor, *factors = np.tril(rng.normal(size=(3, 4, 4)), -1) * dense + np.eye(4) * rng.uniform(1, 2, (3, 1, 4))
    factors = np.array([factors[0]] * 2 if tied else factors)
    ratios = np.linalg.solve(factors @ factors.mT, anchor @ anchor.T)
    divergences = (ratios.trace(0, 1, 2) - 4 - np.linalg.slogdet(ratios)[1]) / 2
    gamma = stats.gamma(2, scale=1 / kernels.dof_rate())
    expected = (gamma.logpdf(dofs) - gamma.logpdf(1 / kernels.dof_rate())).sum()
    expected -= 3 * (divergences[0] if tied else divergences.sum())
    if not dense:
        anchor, factors = anchor.diagonal(), factors.diagonal(0, 1, 2)
    ellipses = kernels.Ellipses(np.ones(2), np.zeros((2, 4)), factors, None, dofs)
    assert_allclose(kernels.Update(np.zeros(4), tied, False, 0, anchor, 3, True).log_prior(ellipses), expected)
