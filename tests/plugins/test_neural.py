"""Fitted neural mixtures: their mass, shape, options, draws and files."""

from dataclasses import dataclass, field

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

import mixframe as mf
from mixframe import api

INTEGRATORS = ["quadrature", "sobol", "metropolis"]
TABLES = {"tiny": lambda X: 1e-6 * X, "huge": lambda X: 1e6 * X, "tied": lambda X: np.round(X / 2)}
FAMILIES = {
    "default": mf.Neural(),
    "deep": mf.Neural(hidden=(8, 6, 4)),
    "bell alone": mf.Neural(hidden=()),
    "unshared": mf.Neural(shared=False),
    "random start": mf.Neural(start="random"),
    "own box": mf.Neural(box=True),
    "given box": mf.Neural(box=(-4, 25)),
    "the paper's": mf.Neural(hidden=9, start="random", box=True, rho=0.1, prior=0),
}
BRIEF = mf.Gradient(rounds=4)


def skewed(n=600, d=1, seed=0):
    """Two groups with Gumbel columns. Row i belongs to group i % 2."""
    return np.random.default_rng(seed).gumbel(size=(n, d)) + 10 * (np.arange(n) % 2)[:, None]


def true_score(X):
    return np.mean(np.logaddexp(*(stats.gumbel_r.logpdf(X, at).sum(axis=1) for at in (0, 10)))) - np.log(2)


def fitted(X, family="neural", count=2, **settings):
    return mf.Mixture(family, count, random_state=0, **settings).fit(X)


def on_grid(model, X):
    """Axes that are fine over the rows and reach far past them, and the density on their product."""
    reach = np.sinh(np.linspace(-6, 6, {1: 20001, 2: 361}[model.d]))
    axes = [column.mean() + column.std() * reach for column in X.T]
    points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    return axes, model.pdf(points.reshape(-1, model.d)).reshape(points.shape[:-1])


def mass(model, X):
    """By the trapezoid rule, or past two columns by importance sampling from SciPy's t about each group of rows."""
    if model.d <= 2:
        axes, density = on_grid(model, X)
        for axis in reversed(axes):
            density = np.trapezoid(density, axis)
        return density
    parts = [stats.multivariate_t(X[k::2].mean(axis=0), 0.8 * np.cov(X[k::2].T), df=5, seed=k) for k in (0, 1)]
    points = np.vstack([part.rvs(40_000) for part in parts])
    return np.mean(np.exp(model.logpdf(points) - special.logsumexp([part.logpdf(points) for part in parts], 0, 0.5)))


@pytest.mark.parametrize(
    ("integrator", "d", "table"),
    [
        (name, d, table)
        for name in INTEGRATORS
        for d, units in {1: "tiny", 2: "huge", 8: "tiny"}.items()
        for table in (units, "tied")
        if (name, d) != ("quadrature", 8) and (name, d, table) != ("metropolis", 8, "tiny")
    ],
)
def test_fitted_mass_is_one(integrator, d, table):
    X = TABLES[table](skewed(d=d))
    model = fitted(X, integrator=integrator, optimizer=BRIEF).model_
    assert mass(model, X) == pytest.approx(1, abs=1e-3 if d == 1 else 1e-2)
    assert model.blocks[0].mass.error.max() < (5e-4 if d == 1 else 5e-3)


@pytest.mark.parametrize("integrator", ["quadrature", "sobol"])
def test_mass_is_one_when_most_rows_are_zero(integrator):
    X = skewed() * (np.arange(600) % 5 < 2)[:, None]
    assert mass(fitted(X, integrator=integrator).model_, X) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("d", [1, 2, 8])
def test_one_component_describes_each_skewed_group_better_than_a_gaussian(d):
    X, fresh = skewed(2000, d), skewed(10_000, d, seed=1)
    neural, gaussian = fitted(X), fitted(X, "gaussian")
    assert true_score(fresh) - neural.score(fresh) < 0.25 * (true_score(fresh) - gaussian.score(fresh))
    assert abs(np.corrcoef(neural.predict(fresh), np.arange(10_000) % 2)[0, 1]) > 0.99


def test_hidden_layer_follows_a_curved_group():
    Z = np.random.default_rng(0).normal(size=(4000, 2))
    X, fresh = np.split(np.c_[Z[:, 0], Z[:, 1] / 2 + Z[:, 0] ** 2], [1000])
    truth = stats.norm.logpdf(Z[1000:]).sum(axis=1).mean() + np.log(2)
    curved, straight = (truth - fitted(X, mf.Neural(hidden), 1).score(fresh) for hidden in (None, ()))
    assert curved < 0.1 < 0.2 < straight


def test_thirty_columns_fit_better_than_a_gaussian():
    X, fresh = skewed(3000, 30)[::2], skewed(3000, 30, seed=1)[::2]
    assert fitted(X, count=1, optimizer=BRIEF).score(fresh) > fitted(X, "gaussian", 1).score(fresh)


@pytest.mark.parametrize("d", [1, 2])
@pytest.mark.parametrize("name", FAMILIES)
def test_every_option_gives_a_good_density_that_survives_saving(name, d, tmp_path):
    X, fresh = skewed(d=d), skewed(4000, d, seed=1)
    model = fitted(X, FAMILIES[name]).model_
    fresh = fresh[((X.min(axis=0) < fresh) & (fresh < X.max(axis=0))).all(axis=1)]
    assert true_score(fresh) - model.logpdf(fresh).mean() < (0.08 * d if name != "the paper's" else 0.5)
    assert mass(model, X) == pytest.approx(1, abs=1e-3 if d == 1 else 1e-2)
    model.save(tmp_path / "model.npz")
    loaded = mf.load(tmp_path / "model.npz")
    assert loaded.blocks[0].family == FAMILIES[name]
    assert_array_equal(loaded.logpdf(fresh), model.logpdf(fresh))
    assert_array_equal(loaded.sample(20, rng=0), model.sample(20, rng=0))


def test_support_is_unbounded_by_default():
    model, far = fitted(skewed()).model_, [-1e300, -1e6, 100, 1e30]
    assert np.isfinite(model.logpdf(far)).all()
    assert_allclose(model.responsibilities(far).sum(axis=1), 1)


def test_box_confines_the_density_and_the_draws():
    model = fitted(skewed(d=2), mf.Neural(box=([-3, -4], 22)), optimizer=BRIEF).model_
    assert np.isfinite(model.logpdf([[-3, -4], [22, 22]])).all()
    assert_array_equal(model.logpdf([[-3.01, 0], [0, -4.01], [0, 22.01]]), -np.inf)
    assert np.isfinite(model.logpdf(model.sample(2000, rng=0))).all()


def test_rho_pulls_each_raw_integral_to_one():
    free, held = (fitted(skewed(), mf.Neural(rho=rho)).model_.blocks[0].integrals.log_mass for rho in (0, 10))
    assert abs(held).max() < 0.02 < abs(free).max()


def test_a_stronger_prior_keeps_the_fit_nearer_its_start():
    X = skewed()
    scores = [fitted(X, mf.Neural(prior=prior)).score(X) for prior in (0, 1, 100)]
    assert scores[0] > scores[1] > scores[2]


def test_a_small_group_borrows_the_shape_of_a_large_one():
    rng = np.random.default_rng(0)
    X = np.r_[rng.gumbel(size=1500), rng.normal(30, 1, 15)][:, None]

    def skew_of_the_small_group(shared):
        draws = fitted(X, mf.Neural(shared=shared)).model_.sample(200_000, rng=0)[:, 0]
        low, middle, high = np.quantile(draws[draws > 20], [0.05, 0.5, 0.95])
        return (high + low - 2 * middle) / (high - low)

    assert skew_of_the_small_group(True) > skew_of_the_small_group(False) + 0.05


@pytest.mark.parametrize(("scale", "shift"), [([1e-6], 0), ([1e6], 1e9), ([1e-6, 1e6], 0)], ids=str)
def test_units_change_the_log_density_by_the_jacobian(scale, shift):
    X = skewed(d=len(scale))
    moved = fitted(X * scale + shift, optimizer=BRIEF).score_samples(X * scale + shift)
    assert_allclose(moved + np.log(scale).sum(), fitted(X, optimizer=BRIEF).score_samples(X), atol=1e-3)


@pytest.mark.parametrize(("name", "d"), [("default", 1), ("default", 2), ("the paper's", 1), ("own box", 2)])
def test_draws_and_moments_follow_the_density(name, d):
    X = skewed(d=d)
    model = fitted(X, FAMILIES[name], optimizer=BRIEF).model_
    draws, (axes, density) = model.sample(10_000, rng=0), on_grid(model, X)
    for j, axis in enumerate(axes):
        marginal = density if d == 1 else np.trapezoid(density, axes[1 - j], axis=1 - j)
        cdf = integrate.cumulative_trapezoid(marginal, axis, initial=0)
        assert stats.kstest(np.interp(draws[:, j], axis, cdf), "uniform").pvalue > 0.001
        assert model.mean()[j] == pytest.approx(np.trapezoid(axis * marginal, axis), abs=0.03)
    assert_allclose(model.cov(), np.cov(draws.T), rtol=0.03)
    assert abs(np.corrcoef(draws[1:, 0], draws[:-1, 0])[0, 1]) < 0.04


@pytest.mark.parametrize("integrator", INTEGRATORS)
def test_any_number_of_threads_gives_the_same_bits(integrator):
    X, answers = skewed(6000, 2), []
    for n_jobs in (1, 2, 5):
        model = fitted(X, integrator=integrator, optimizer=mf.Gradient("lbfgs", 1, 4), n_jobs=n_jobs).model_
        with mf.threads(n_jobs):
            answers.append(np.r_[model.logpdf(X), model.sample(5000, rng=0).ravel()].tobytes())
    assert len(set(answers)) == 1


def test_neural_components_mix_with_other_families():
    X = skewed()
    model = fitted(X, [("neural", 1), ("gaussian", 1)], "auto").model_
    assert mass(model, X) == pytest.approx(1, abs=1e-3)
    assert model.logpdf(X).mean() > fitted(X, "gaussian").score(X) + 0.02


def punched(X, share):
    return np.where(np.random.default_rng(2).random(X.shape) < share, np.nan, X)


def test_holes_that_depend_on_other_cells_leave_no_bias():
    Z = np.random.default_rng(0).normal(size=(4000, 2))
    X, fresh = np.split(np.c_[Z[:, 0], Z[:, 1] / 2 + Z[:, 0] ** 2], [1500])
    X[(X[:, 0] > 0) & (np.arange(1500) % 3 > 0), 1] = np.nan
    model, whole_rows = fitted(X, count=1).model_, fitted(X[~np.isnan(X[:, 1])], count=1).model_
    truth = stats.norm.logpdf(Z[1500:]).sum(axis=1).mean() + np.log(2)
    assert truth - model.logpdf(fresh).mean() < 0.1 < truth - whole_rows.logpdf(fresh).mean()
    assert abs(model.mean()[0]) < 0.1 < 0.3 < -whole_rows.mean()[0]
    assert mass(model, fresh) == pytest.approx(1, abs=1e-2)


@pytest.mark.parametrize(
    ("family", "count", "optimizer"),
    [
        ("neural", "auto", mf.SplitMerge(rounds=1, local=BRIEF)),
        ("neural", 2, mf.Gradient("lbfgs", 2, 5)),
        ("neural", 2, mf.EM(inner_steps=6)),
        ([("neural", 1), ("gaussian", 1)], "auto", BRIEF),
        (mf.Neural(box=(-4, 25)), 2, BRIEF),
    ],
    ids=["search", "lbfgs", "em", "mixed", "box"],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_no_row_needs_to_be_whole(family, count, optimizer):
    X, fresh = skewed(900, 3), skewed(4000, 3, seed=1)
    X[np.arange(900), np.arange(900) % 3] = np.nan
    mixture = fitted(X, family, count, optimizer=optimizer, max_iter=6 if isinstance(optimizer, mf.EM) else 100)
    assert mixture.n_components_ == 2
    assert mixture.score(fresh) > fitted(X, "gaussian").score(fresh) + 0.05


def test_a_fit_scores_rows_with_holes_as_the_grids_do():
    X, seen = punched(skewed(200, 4), 0.25), []
    X = X[np.isnan(X).sum(axis=1) < 4]
    model = fitted(X, optimizer=BRIEF, callback=lambda step: seen.append(step.model)).model_
    assert set(np.isnan(X).sum(axis=1)) == {0, 1, 2, 3}
    errors = seen[-1].logpdf(X) - model.logpdf(X)
    assert abs(errors.mean()) < 0.02
    assert errors.std() < 0.1


def test_rows_with_many_holes_are_refused():
    X = skewed(d=6)
    X[:2, :4] = np.nan
    with pytest.raises(api.Refusal, match="at most 3 missing cells, and X has more in 2 of its rows"):
        fitted(X)


def test_few_rows_in_many_columns_are_not_learned_by_heart():
    X, fresh = skewed(120, 8), skewed(4000, 8, seed=1)
    assert fitted(X).score(fresh) > fitted(X, optimizer=mf.Gradient(rounds=16)).score(fresh) + 0.1


@dataclass(frozen=True)
class Counting(mf.Gradient):
    """Notes how many components each of its fits has."""

    counts: list[int] = field(default_factory=list, compare=False)

    def start(self, problem, model, rng):
        self.counts.append(model.n_components)
        return super().start(problem, model, rng)


def test_a_search_trains_only_the_pieces_of_a_split_that_gaussians_would_make():
    rng, local = np.random.default_rng(0), Counting(rounds=2)
    X = np.r_[rng.normal(size=(900, 2)) + 30 * (np.arange(900) % 3 + 1)[:, None], rng.exponential(size=(900, 2))]
    model = fitted(X, count="auto", optimizer=local).model_
    first, *pieces, last = local.counts
    assert (first, last) == (4, model.n_components)
    assert 1 <= len(pieces) <= 4  # unscreened, each of the four components would be tried in three ways
    assert max(pieces) < first
    assert not model.blocks[0].held


@dataclass(frozen=True)
class Unsteady(mf.Quadrature):
    """Its final estimates are off by a tenth or so."""

    def nodes(self, target, rng, effort=1, progress=None):
        nodes = super().nodes(target, rng, effort)
        return api.Nodes(nodes.points, nodes.log_weights + 0.1 * rng.normal() * (progress is None))


def test_a_mass_that_cannot_be_found_fails_the_fit_and_leaves_the_earlier_one():
    estimator = fitted(skewed())
    model = estimator.model_
    with pytest.raises(ValueError, match="could not be found to 1%"):
        estimator.set_params(integrator=Unsteady()).fit(skewed())
    assert estimator.model_ is model


@pytest.mark.parametrize(
    ("family", "d", "message"),
    [(mf.Neural(), 65, "at most 64 columns"), (mf.Neural(box=(0, 5)), 1, "outside the neural box")],
    ids=["wide", "outside"],
)
def test_tables_that_do_not_suit_are_refused(family, d, message):
    with pytest.raises(api.Refusal, match=message):
        fitted(skewed(d=d), family)


@pytest.mark.parametrize(
    "options",
    [
        {"hidden": (4, 0)},
        {"hidden": 2.5},
        {"hidden": (), "start": "random"},
        {"start": "kmeans"},
        {"shared": "yes"},
        {"box": (0, 1, 2)},
        {"rho": -1},
        {"rho": 1000},
        {"prior": np.nan},
    ],
    ids=str,
)
def test_bad_options_are_refused_by_name(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        mf.Neural(**options)
