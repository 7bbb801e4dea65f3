"""Every route to an EM step gives the same step."""

from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import mixframe as mf
from mixframe.api import Family, Rows, em_map, em_step, kernels
from mixframe.api.toolkit import run_em
from support import FORMS, Normal, blobs, gaussians, known, log_joint

ROUTES = ["compiled_em", "sweep", "statistics", "refit"]


def on_route(route, form, calls, **options):
    """Gaussians that offer nothing faster than the route, and count its calls."""
    withheld = ROUTES[: ROUTES.index(route)]

    def counted(self, *arguments):
        calls[route] += 1
        return getattr(mf.Gaussian, route)(self, *arguments)

    def offers(self, method):
        return method.__name__ not in withheld and mf.Gaussian().offers(method)

    return type("Forced", (mf.Gaussian,), {route: counted, "offers": offers})(form, **options)


@pytest.mark.parametrize("n", [101, 70_001], ids=["one chunk", "several"])
@pytest.mark.parametrize("form", FORMS)
def test_each_route_takes_the_textbook_step(form, n):
    X, w = blobs(n, gap=2), np.arange(n) % 4.0
    weights, means, covariances, matrices = known(form)
    joint = log_joint(X, weights, means, matrices)
    R = special.softmax(joint, axis=1) * w[:, None]
    full = np.array([np.cov(X.T, aweights=r, bias=True) for r in R.T])
    expected = {
        "full": full,
        "tied": [np.average(full, axis=0, weights=R.sum(axis=0))] * 3,
        "diag": full * np.eye(2),
        "spherical": full.trace(0, 1, 2)[:, None, None] / 2 * np.eye(2),
    }[form]
    likelihood = np.average(special.logsumexp(joint, axis=1), weights=w)
    for route in ROUTES:
        calls = Counter()
        family = on_route(route, form, calls, prior=0, rounding=False, floor=0)
        model = mf.Model.build(family, weights, means=means, covariances=covariances)
        iteration, point, model_at = em_map(model, Rows(X, w))
        point, _, _, scores, _ = kernels.iterate(iteration, point, point, 0, (), 1, 0, False)
        stepped = model_at(point)
        assert calls[route]
        assert_allclose(scores, [likelihood])
        assert_allclose(stepped.weights, R.sum(axis=0) / w.sum())
        assert_allclose(stepped.component_moments()[0], R.T @ X / R.sum(axis=0)[:, None])
        assert_allclose(stepped.component_moments()[1], expected)


@pytest.mark.parametrize("background", [0, 1])
@pytest.mark.parametrize("form", FORMS)
def test_each_route_reaches_the_same_fit_with_the_prior_on(form, background):
    X, scores = blobs(150), []
    for route in ROUTES:
        parts = [(on_route(route, form, Counter()), 3)] + [("uniform", 1)] * background
        scores.append(mf.Mixture(parts, 3 + background, tol=1e-9, random_state=0).fit(X).score_samples(X))
    assert_allclose(scores[1:], [scores[0]] * 3, atol=1e-3)


def test_a_step_of_mixed_families_shares_the_rows_among_all_blocks():
    box = mf.Model.build("uniform", [1], low=[[-2, -2]], high=[[3, 3]])
    plain = mf.Model.build(Normal(), [1], centres=[[1, 1]], scales=[[2, 2]])
    X, model = blobs(gap=2), mf.Model.combine([gaussians(), plain, box], [0.5, 0.3, 0.2])
    R = model.responsibilities(X)
    score, stepped = em_step(model, Rows(X))
    pseudo_rows = np.array([1, 1, 1, 0, 0])  # the Gaussians' prior on their weights
    assert_allclose(score, (model.logpdf(X).sum() + pseudo_rows @ np.log(5 * model.weights)) / len(X))
    assert_allclose(stepped.weights, (R.sum(axis=0) + pseudo_rows) / (len(X) + 3))
    means = np.vstack([stepped.blocks[0].params["means"], stepped.blocks[1].params["centres"]])
    assert_allclose(means, (R.T @ X / R.sum(axis=0)[:, None])[:4])


def test_a_subclass_with_its_own_density_is_not_fitted_as_a_gaussian():
    class Shifted(mf.Gaussian):
        def log_density(self, params, X):
            return super().log_density(params, X - 5)

        def init(self, X, R, rng):
            return self.refit(None, X, R)

        def refit(self, params, X, R):
            plain = Normal().refit(None, X - 5, R)
            return {"means": plain["centres"], "factors": plain["scales"]}

    X, family = blobs(), Shifted("diag")
    shortcuts = [Family.compiled_em, Family.sweep, Family.statistics, Family.kernel, Family.sample, Family.moments]
    assert not any(map(family.offers, shortcuts))
    fitted = mf.Mixture(family, 1).fit(X)
    assert_allclose(fitted.model_.blocks[0].params["means"][0], X.mean(axis=0) - 5)
    assert_allclose(fitted.score_samples(X), mf.Mixture(Normal(), 1).fit(X).score_samples(X))


def test_a_subclass_that_changes_nothing_keeps_the_shortcuts():
    assert type("Renamed", (mf.Gaussian,), {"name": "renamed"})().offers(Family.compiled_em)


@pytest.mark.parametrize(
    ("method", "faulty", "message"),
    [
        ("log_density", lambda self, params, X: np.zeros(len(X)), "log_density must give shape"),
        ("log_density", lambda self, params, X: np.full((len(X), 2), np.nan), "no NaN"),
        ("refit", lambda self, params, X, R: {"centres": X[:2], "scales": 0 * X[:2]}, "scales must be above zero"),
        ("refit", lambda self, params, X, R: {"centres": X[:2]}, "has the parameters"),
    ],
)
def test_a_faulty_family_is_named(method, faulty, message):
    family = type("Faulty", (Normal,), {"refit": Normal.refit, method: faulty})()
    with pytest.raises(ValueError, match=f"Faulty.*{message}"):
        mf.Mixture(family, 2, random_state=0).fit(blobs())


class Variational(kernels.WeightPrior):
    def estimate(self, counts):
        return (counts + 0.1) / (counts + 0.1).sum()

    def effective(self, weights):
        return np.exp(special.digamma(30 * weights) - special.digamma(30))

    def log_prior(self, weights):
        return 0.0, 0 * weights


@pytest.mark.parametrize("blocks", [1, 2], ids=["compiled", "plain"])
def test_a_familys_prior_rules_the_weights(blocks):
    family, X = type("Bayes", (mf.Gaussian,), {"weight_prior": Variational()})(), blobs(gap=1)
    model = mf.Model.build(family, [0.02, 0.28, 0.7], means=X[:3], covariances=[np.eye(2)] * 3)
    joint = np.exp(model.blocks[0].raw_log_density(X)) * Variational().effective(model.weights)
    if blocks == 2:
        model = mf.Model((model.blocks[0].take([0]), model.blocks[0].take([1, 2])), model.weights)
    expected = Variational().estimate((joint / joint.sum(axis=1, keepdims=True)).sum(axis=0))
    assert_allclose(run_em(model, Rows(X), 1, 0)[1].weights, expected)
