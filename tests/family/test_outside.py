"""Families as outsiders write them, with the three methods and little else."""

from dataclasses import dataclass, field, replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import mixframe as mf
from mixframe import api
from mixframe.testing import check_family, check_optimizer

pytestmark = pytest.mark.usefixtures("scratch_registry")


@dataclass(frozen=True)
class Counts(api.Family):
    name = "outside_poisson"
    types = ("integer",)

    def parameters(self, d):
        return {"rates": api.Positive((d,))}

    def init(self, X, R, rng):
        return self.refit(None, X, R)

    def log_density(self, params, X):
        return stats.poisson.logpmf(X[:, None], params["rates"]).sum(axis=2)

    def refit(self, params, X, R):
        return {"rates": (R.T @ X + 1e-9) / (R.sum(axis=0)[:, None] + 1e-9)}


@dataclass(frozen=True)
class Angles(api.Family):
    name = "outside_von_mises"
    bounded = True

    def parameters(self, d):
        return {"centres": api.Real((d,)), "concentrations": api.Positive((d,))}

    def support(self, params):
        return np.pi * np.stack([-np.ones_like(params["centres"]), np.ones_like(params["centres"])], axis=1)

    def init(self, X, R, rng):
        z = R.T @ np.exp(1j * X) / (R.sum(axis=0)[:, None] + 1e-9)
        r = np.clip(abs(z), 1e-3, 0.999)
        return {"centres": np.angle(z), "concentrations": r * (2 - r * r) / (1 - r * r)}

    def log_density(self, params, X):
        k = params["concentrations"]
        terms = k * (np.cos(X[:, None] - params["centres"]) - 1) - np.log(2 * np.pi * special.i0e(k))
        return np.where(abs(X[:, None]) <= np.pi, terms, -np.inf).sum(axis=2)


RATES = np.array([[0.4, 30], [12, 3]])
COUNTS = mf.Model.build(Counts(), [0.3, 0.7], rates=RATES)


def visits(n=600):
    return np.random.default_rng(0).poisson(RATES[np.arange(n) % 2])


def angles():
    rng = np.random.default_rng(0)
    return np.r_[rng.vonmises(np.pi, 8, (300, 2)), rng.vonmises(0, 4, (300, 2))].round(2).clip(-3.14, 3.14)


@pytest.mark.parametrize("family", [Counts(), Angles()], ids=["poisson", "von_mises"])
def test_the_kit_passes_it(family):
    check_family(family)


def test_the_kit_checks_an_optimizer_on_counts():
    check_optimizer("em", Counts())


@pytest.mark.parametrize(("family", "X"), [(Counts(), visits()), (Angles(), angles())], ids=["poisson", "von_mises"])
def test_it_is_searched_stacked_and_saved(family, X, tmp_path):
    mf.register(type(family))
    found = mf.Mixture(family, random_state=0).fit(X)
    stacked = mf.Density(candidates=[mf.Mixture(family, max_components=3)], random_state=0).fit(X)
    assert found.n_components_ == 2
    assert abs(stacked.score(X) - found.score(X)) < 0.05
    stacked.model_.save(tmp_path / "m.npz")
    loaded = mf.load(tmp_path / "m.npz")
    assert loaded.schema == stacked.model_.schema
    assert_array_equal(loaded.logpdf(X), stacked.score_samples(X))


def test_a_discrete_family_gets_sums():
    x, q = np.arange(-2.0, 30), np.array([0.01, 0.25, 0.5, 0.9, 0.999])
    cdf = stats.poisson.cdf(x[:, None], RATES[:, 0]) @ COUNTS.weights
    first = COUNTS.marginal(0)
    assert_allclose(first.pdf(x), np.diff(cdf, prepend=0) + 1e-9 * (x < 0), atol=1e-10)
    assert_allclose(first.cdf(x + 0.5), cdf, atol=1e-10)
    assert_array_equal(first.ppf(q), x[np.searchsorted(cdf, q)])
    assert_allclose(COUNTS.mean(), COUNTS.weights @ RATES)
    assert_array_equal(COUNTS.impute([[np.nan, 2], [0, np.nan]]), [[12, 2], [0, 30]])
    grid = np.indices((60, 90)).reshape(2, -1).T
    assert_allclose(COUNTS.entropy(), stats.entropy(COUNTS.pdf(grid)), rtol=1e-6)


def test_a_discrete_family_draws_whole_numbers():
    draws, labels = COUNTS.sample_labelled(20_000, rng=0)
    assert_array_equal(draws, draws.round())
    assert_allclose(
        np.bincount(draws[labels == 0, 0].astype(int))[:3] / (labels == 0).sum(),
        stats.poisson.pmf([0, 1, 2], 0.4),
        atol=0.02,
    )
    assert_allclose(draws[labels == 1].var(axis=0), RATES[1], rtol=0.05)


def test_a_discrete_family_that_lacks_its_constant_is_summed():
    members = {"normalised": False, "log_density": lambda self, p, X: Counts().log_density(p, X) + p["rates"].sum(1)}
    fitted = mf.Mixture(type("Bare", (Counts,), members)(), 2, random_state=0).fit(visits()[:, :1])
    assert_allclose(fitted.model_.pdf(np.arange(100)).sum(), 1, atol=1e-6)
    assert_allclose(np.sort(fitted.means_[:, 0]), RATES[:, 0], rtol=0.15)


@pytest.mark.parametrize(
    ("settings", "X", "message"),
    [
        ({}, [[1], [2.5]], r"2\.5 at row 1, column 0.*whole numbers"),
        ({"family": [(Counts(), 1), ("gaussian", 1)]}, visits(), "no type of column in common.*gaussian takes real"),
        ({"regularizer": "noise"}, visits(), "changes real cells"),
        ({"regularizer": "roughness"}, visits(), "discrete"),
    ],
)
def test_what_does_not_suit_counts_is_refused(settings, X, message):
    with pytest.raises(ValueError, match=message):
        mf.Mixture(**{"family": Counts()} | settings).fit(X)


def test_a_fallback_refuses_a_mass_that_is_far_from_one():
    def log_density(self, params, X):
        return (X[:, None] * np.log(params["rates"]) - params["rates"] - special.gammaln(X[:, None] + 1)).sum(axis=2)

    undeclared = type("Undeclared", (Counts,), {"types": ("real",), "log_density": log_density})()
    model = mf.Model.build(undeclared, [1], rates=[[0.4]])
    for question in (model.mean, model.sample, lambda: model.ppf(0.5)):
        with pytest.raises(ValueError, match=r"has a mass of .* not one.*integer"):
            question()


@pytest.mark.parametrize("concentration", [3, 200])
@pytest.mark.parametrize("normalised", [True, False])
def test_separate_modes_are_weighed_rightly(concentration, normalised):
    family, centres = (
        type("Corners", (Angles,), {"normalised": normalised})(),
        np.pi - np.array([0, 0.5]) / concentration**0.5,
    )
    model = mf.Model.build(family, [1], centres=[centres], concentrations=[[concentration] * 2])
    above = np.diff(stats.vonmises.cdf([[0], [np.pi]], concentration, centres), axis=0)[0]
    shares = np.bincount((model.sample(16_384, rng=0) > 0) @ [2, 1]) / 16_384
    assert_allclose(shares, np.outer(*np.transpose([1 - above, above])).ravel(), atol=0.012)
    assert_allclose(model.blocks[0].integrals.log_mass, 0, atol=0.01)
    assert_allclose(model.marginal(1).cdf(0), 1 - above[1], atol=0.002)


def test_a_node_that_strays_onto_a_neglected_mode_does_not_end_the_search():
    rng = np.random.default_rng(3)
    X = np.r_[rng.vonmises(np.pi, 8, (400, 2)), rng.vonmises(0, 4, (400, 2))]
    drawn = mf.Mixture(Angles(), 2, random_state=3).fit(X).model_.sample(4000, rng=0)
    assert_allclose(np.bincount((drawn > 0) @ [2, 1]) / 4000, 0.25, atol=0.04)


@dataclass(frozen=True)
class Levels(api.Family):
    name = "outside_levels"
    types = ("integer",)
    columns: api.Columns | None = field(default=None, compare=False, repr=False)

    def prepare(self, columns):
        return replace(self, columns=columns)

    def parameters(self, d):
        return {"shares": api.Simplex((d, int(self.columns.high.max()) + 1))}

    def init(self, X, R, rng):
        counts = np.einsum("nk,ndl->kdl", R, np.eye(int(self.columns.high.max()) + 1)[X.astype(int)]) + 1
        return {"shares": counts / counts.sum(axis=2, keepdims=True)}

    def log_density(self, params, X):
        logs = np.log(params["shares"])
        return logs[:, np.arange(X.shape[1]), X.astype(int)].sum(axis=2).T


def test_shapes_that_follow_the_table_survive_a_file(tmp_path):
    X = np.random.default_rng(0).integers(0, 5, (100, 2))
    model = mf.Mixture(mf.register(Levels)(), 2, random_state=0).fit(X).model_
    model.save(tmp_path / "m.npz")
    loaded = mf.load(tmp_path / "m.npz")
    assert_array_equal(loaded.logpdf(X), model.logpdf(X))
    assert loaded.n_parameters == 1 + 2 * 2 * 4


def test_take_and_join_keep_what_is_held():
    fixed = {"means": {1: [0, 0]}}
    (block,) = mf.Mixture("gaussian", 3, fixed=fixed, random_state=0).fit(angles()).model_.blocks
    assert block.take([1, 2]).held["means"].tolist() == [True, False]
    assert replace(block, held={}).take([0]).join(block).held["means"].tolist() == [False, False, True, False]
