"""The two searches over structure: what they find, what they cost, and what they refuse to be fooled by."""

from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.metrics import adjusted_rand_score

import mixframe as mf
from mixframe import api
from mixframe_plugins.optimizers.evolution import OPERATORS
from support import FORMS, Normal, blobs

SEARCHES = [mf.SplitMerge(), mf.Evolution(generations=30, patience=8)]
both_searches = pytest.mark.parametrize("search", SEARCHES, ids=lambda search: search.name)


def fitted(X, search="auto", family="gaussian", **settings):
    return mf.Mixture(family, optimizer=search, **{"random_state": 0} | settings).fit(X)


def round_groups(n, count, d=2, seed=0):
    """Unit spheres at the corners of a polygon, 9 apart; row i belongs to group i % count."""
    X, angles = np.random.default_rng(seed).normal(size=(n, d)), 2 * np.pi * np.arange(n) / count
    X[:, :2] += 4.5 / np.sin(np.pi / count) * np.c_[np.cos(angles), np.sin(angles)]
    return X


def assert_finds(estimator, X, count):
    assert estimator.n_components_ == count
    assert adjusted_rand_score(np.arange(len(X)) % count, estimator.predict(X)) > 0.97


def narrowest(estimator):
    return np.sqrt(np.linalg.eigvalsh(estimator.covariances_).min())


@both_searches
@pytest.mark.parametrize(("d", "count"), [(1, 2), (2, 5), (6, 3)])
def test_finds_the_number_of_clusters(search, d, count):
    X = blobs(200 * count, d, count)
    estimator = fitted(X, search)
    assert_finds(estimator, X, count)
    assert estimator.converged_


def test_the_default_finds_twenty_clusters():
    X = round_groups(2000, 20)
    assert_finds(fitted(X), X, 20)


@both_searches
@pytest.mark.parametrize("form", FORMS[1:])
def test_finds_it_under_every_form_of_covariance(search, form):
    X = round_groups(750, 5, d=3)
    assert_finds(fitted(X, search, mf.Gaussian(form)), X, 5)


@both_searches
def test_finds_it_for_a_family_in_plain_numpy(search):
    X = round_groups(450, 3)
    assert_finds(fitted(X, search, Normal()), X, 3)


@both_searches
def test_leaves_a_uniform_background_alone(search):
    X = np.vstack([round_groups(540, 3), np.random.default_rng(1).uniform(-30, 30, (60, 2))])
    model = fitted(X, search, [("gaussian", "auto"), (mf.Uniform(-30, 30), "auto")]).model_
    assert [block.count for block in model.blocks] == [3, 1]
    assert_allclose(model.weights, [0.3, 0.3, 0.3, 0.1], atol=0.02)
    assert_allclose(model.pdf([29, -29]), model.weights[-1] / 60**2)


@both_searches
def test_keeps_a_count_that_is_given(search):
    X = round_groups(500, 5)
    assert fitted(X, search, n_components=2).n_components_ == 2
    fixed, free = fitted(X, search, [(Normal(), 1), ("gaussian", "auto")]).model_.blocks
    assert fixed.count == 1 < free.count


@pytest.mark.parametrize("search", [SEARCHES[0], mf.Evolution(generations=5)], ids=lambda search: search.name)
def test_one_neural_component_for_each_skewed_group(search):
    X = (np.random.default_rng(0).gumbel(size=1500) + 14 * (np.arange(1500) % 3))[:, None]
    assert fitted(X).n_components_ > 3
    assert_finds(fitted(X, search, "neural"), X, 3)


@pytest.mark.parametrize("optimizer", ["em", "gradient", mf.Evolution(generations=10, local=mf.Gradient(steps=5))])
def test_a_search_wraps_any_local_optimizer(optimizer):
    X = round_groups(300, 3)
    assert_finds(fitted(X, optimizer), X, 3)


def test_a_search_is_refused_as_the_local_optimizer():
    with pytest.raises(api.Refusal, match="must keep the structure"):
        fitted(blobs(), mf.Evolution(local="split_merge"))


@both_searches
@pytest.mark.parametrize("most", [1, 3])
def test_max_components_caps_every_model_on_the_way(search, most):
    steps = []
    assert fitted(round_groups(600, 6), search, max_components=most, callback=steps.append).n_components_ == most
    assert max(step.model.n_components for step in steps) == most


@both_searches
@pytest.mark.parametrize(("complexity", "nats"), [("auto", 2), ("aic", 1), ("bic", np.log(300) / 2), (7.5, 7.5)])
def test_each_parameter_is_charged_the_stated_nats(search, complexity, nats):
    X = round_groups(300, 2)
    estimator = fitted(X, search, mf.Gaussian(prior=0), complexity=complexity)
    parameters = 6 * estimator.n_components_ - 1
    assert estimator.history_[-1] == pytest.approx(estimator.score(X) - nats * parameters / len(X), abs=1e-4)


@both_searches
def test_a_component_is_added_only_if_it_pays_for_its_parameters(search):
    X = round_groups(400, 2)
    one, two = (stats.multivariate_normal(*stats.multivariate_normal.fit(A)).logpdf(A).sum() for A in (X, X[::2]))
    other = stats.multivariate_normal(*stats.multivariate_normal.fit(X[1::2])).logpdf(X[1::2]).sum()
    gain = (two + other - len(X) * np.log(2) - one) / 6
    assert [fitted(X, search, complexity=share * gain).n_components_ for share in (0.5, 1.1)] == [2, 1]


@both_searches
@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-9, 0), (1e9, 0), ([1e-6, 1, 1e6], 0), (1, 1e8)])
def test_one_cloud_is_one_component_in_any_units(search, scale, shift):
    assert fitted(blobs(500, d=3, count=1) * scale + shift, search).n_components_ == 1


@both_searches
def test_units_change_the_density_by_the_jacobian_alone(search):
    X, scale = blobs(450), np.array([1e-5, 3e4])
    plain, scaled = fitted(X, search), fitted(X * scale, search)
    assert_allclose(scaled.score_samples(X * scale) + np.log(scale).sum(), plain.score_samples(X), atol=0.01)


@both_searches
@pytest.mark.parametrize("d", [1, 2])
def test_rounded_values_win_no_spike(search, d):
    assert fitted(np.random.default_rng(0).normal(0, 2, (1000, d)).round(), search).n_components_ == 1


@both_searches
@pytest.mark.parametrize("copies", [np.full(200, 3), np.r_[30, np.ones(199, int)]], ids=["every row", "one row"])
def test_repeated_rows_win_no_spike(search, copies):
    X = np.repeat(np.random.default_rng(0).normal(size=(200, 2)), copies, axis=0)
    assert narrowest(fitted(X, search)) > 0.1


@both_searches
@pytest.mark.parametrize("outliers", [[[8, 8]], [[1e4, 0]], [[50, 50], [50, 50.001], [-70, 20]]])
def test_outliers_win_no_spike_and_leave_the_cloud_in_shape(search, outliers):
    cloud, fresh = np.random.default_rng(0).normal(size=(2, 500, 2))
    estimator = fitted(np.vstack([cloud, outliers]), search)
    assert narrowest(estimator) > 0.3
    assert estimator.score(fresh) > stats.norm.logpdf(fresh).sum(axis=1).mean() - 0.05


@both_searches
def test_whole_weights_count_as_repeated_rows(search):
    X, counts = blobs(), np.random.default_rng(0).integers(1, 3, 300)
    weighted = mf.Mixture(optimizer=search, random_state=0).fit(X, sample_weight=counts)
    assert_allclose(weighted.score_samples(X), fitted(np.repeat(X, counts, axis=0), search).score_samples(X), atol=1e-6)


@pytest.mark.parametrize(
    "settings",
    [
        {"search": "split_merge"},
        {"search": mf.Evolution(generations=6)},
        {"search": mf.Evolution(generations=2), "regularizer": ["entropy", "noise"]},
    ],
    ids=["split_merge", "evolution", "regularized"],
)
def test_a_seed_gives_the_same_bits_for_any_n_jobs(settings):
    X = blobs(8000, d=8, count=4)  # enough work for the population to use the threads
    first, second = (fitted(X, n_jobs=n_jobs, **settings) for n_jobs in (1, 3))
    assert_array_equal(first.model_.flatten(), second.model_.flatten())
    assert_array_equal(first.history_, second.history_)


def test_operators_that_succeed_become_likelier():
    rows, rng = api.Rows.checked(round_groups(1500, 30), None), np.random.default_rng(0)
    problem = api.Problem(rows, (api.Part(mf.Gaussian().prepare(rows.columns), 1, 64),), mf.Sobol())
    search = mf.Evolution()
    first = search.start(problem, api.best_start(problem, rng), rng)
    *_, last = api.climb(problem, search, first, rng, 15)
    assert_allclose(first.memory.probabilities, 1 / 6)
    chances = dict(zip(OPERATORS, last.memory.probabilities, strict=True))
    assert sum(chances.values()) == pytest.approx(1)
    assert chances["split"] > 1 / 6 > chances["delete"] >= 0.05  # while there are too few components


@pytest.mark.parametrize("adapt", [True, False])
def test_operators_are_used_equally_often_only_without_adaptation(monkeypatch, adapt):
    uses = dict.fromkeys(OPERATORS, 0)

    def counted(name, operator):
        def call(parent, mate, b, rng):
            uses[name] += 1
            return operator(parent, mate, b, rng)

        return call

    for name, operator in OPERATORS.items():
        monkeypatch.setitem(OPERATORS, name, counted(name, operator))
    fitted(round_groups(600, 30), mf.Evolution(children=30, generations=15, adapt=adapt), n_jobs=1)
    assert (stats.chisquare(list(uses.values())).pvalue < 0.001) == adapt


def test_adapt_must_be_true_or_false():
    with pytest.raises(ValueError, match="adapt"):
        mf.Evolution(adapt="no")


def test_evolution_never_loses_its_best_model():
    history = fitted(round_groups(400, 8), mf.Evolution(generations=12, patience=12)).history_[:12]
    assert (np.diff(history) >= 0).all()
    assert history[-1] > history[0] + 0.5


@dataclass(frozen=True)
class WantsFour(api.Regularizer):
    """A penalty with no gradient."""

    name = "wants_four"

    def penalty(self, model, situation):
        return 1e3 * abs(model.n_components - 4)


def test_evolution_selects_on_a_penalty_that_the_local_step_cannot_see():
    assert fitted(round_groups(400, 2), SEARCHES[1], regularizer=WantsFour()).n_components_ == 4


@pytest.mark.parametrize(
    ("make", "option"),
    [
        (mf.Evolution, "population"),
        (mf.Evolution, "children"),
        (mf.Evolution, "generations"),
        (mf.Evolution, "patience"),
        (mf.SplitMerge, "trial_steps"),
        (mf.SplitMerge, "rounds"),
        (mf.Mixture, "max_components"),
        (mf.Mixture, "complexity"),
    ],
)
@pytest.mark.parametrize("value", [-1, "many"])
def test_a_bad_option_is_named(make, option, value):
    with pytest.raises(ValueError, match=option):
        make(**{option: value}).fit(blobs())


def lattice(side, d, each, seed=0):
    centres = np.stack(np.meshgrid(*[8.0 * np.arange(side)] * d), axis=-1).reshape(-1, d)
    return np.repeat(centres, each, axis=0) + np.random.default_rng(seed).normal(size=(each * len(centres), d))


@both_searches
@pytest.mark.parametrize("side", [2, 3])
def test_tied_covariance_finds_clusters_on_a_lattice(search, side):
    assert fitted(lattice(side, 2, 100), search, mf.Gaussian("tied")).n_components_ == side**2


@pytest.mark.parametrize(("side", "d", "each"), [(20, 1, 20), (20, 1, 50), (6, 2, 30)])
def test_finds_evenly_spaced_clusters(side, d, each):
    assert fitted(lattice(side, d, each)).n_components_ == side**d


def test_a_block_of_fixed_count_does_not_keep_several_clusters():
    model = fitted(round_groups(500, 5), SEARCHES[0], [(Normal(), 1), ("gaussian", "auto")]).model_
    assert [block.count for block in model.blocks] == [1, 4]
