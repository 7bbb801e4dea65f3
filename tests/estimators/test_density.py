"""Density, on tables as they come."""

import functools
import pickle
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.exceptions import FitFailedWarning, NotFittedError
from sklearn.utils.estimator_checks import check_estimator

import mixframe as mf
from mixframe import api
from mixframe.estimators import default_candidates
from support import Normal, blobs, gaussians

X, FRESH = np.split(blobs(2300), [300])
QUICK = [mf.Mixture("gaussian", max_components=2)]  # for tests that are not about the default pool


def fitted(X, sample_weight=None, **settings):
    return mf.Density(**{"random_state": 0} | settings).fit(X, sample_weight=sample_weight)


@functools.cache
def default():
    """The fit of X that others are compared with."""
    return fitted(X)


def normal(n, d, seed=0):
    return np.random.default_rng(seed).normal(size=(n, d))


def holed(X, share=0.2):
    X = np.where(np.random.default_rng(1).random(X.shape) < share, np.nan, X)
    return X[~np.isnan(X).all(axis=1)]


@dataclass(frozen=True)
class Broken(Normal):
    name = "broken"

    def init(self, X, R, rng):
        raise api.Breakdown("It has no start.")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_scikit_learns_checks_pass():
    results = check_estimator(mf.Density(candidates=QUICK), on_fail=None, on_skip=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}


@pytest.mark.parametrize(
    ("law", "d", "most"),
    [(stats.norm(), 1, 0.01), (stats.cauchy(), 1, 0.02), (stats.lognorm(1), 3, 0.06), (stats.t(2), 2, 0.06)],
    ids=["normal", "cauchy", "skewed", "heavy"],
)
def test_it_comes_close_to_the_truth_and_knows_its_score(law, d, most):
    train, fresh = np.split(law.rvs((11_000, d), random_state=0), [1000])
    density = fitted(train)
    assert -0.005 < law.logpdf(fresh).sum(axis=1).mean() - density.score(fresh) < most
    assert density.held_out_score_ == pytest.approx(law.logpdf(train).sum(axis=1).mean(), abs=2 * most)


def test_a_large_table_is_finished_on_all_its_rows():
    truth = gaussians(count=4, d=3)
    train, fresh = np.split(truth.sample(60_000, rng=0), [40_000])
    density = fitted(train[np.argsort(train[:, 0])])
    assert abs(truth.logpdf(fresh).mean() - density.score(fresh)) < 0.003
    assert 0.04 < (density.p_values(fresh) < 0.05).mean() < 0.06
    assert len(pickle.dumps(density)) < train.nbytes / 10


def test_a_large_table_takes_bounds_holes_and_weights():
    law = stats.gamma(2)
    train, fresh = np.split(law.rvs((45_000, 3), random_state=0), [40_000])
    train = holed(train, 0.02)
    density = fitted(train, 1 + np.arange(len(train)) % 2, bounds=(0, None), candidates=[mf.Mixture(max_components=3)])
    assert abs(law.logpdf(fresh).sum(axis=1).mean() - density.score(fresh)) < 0.01
    assert density.sample(1000).min() >= 0


@pytest.mark.parametrize("d", [1, 2])
def test_rounded_values_get_their_intervals_mass_and_no_spikes(d):
    train, fresh = np.split(2 * normal(3000, d), [1000])
    density, truth = fitted(train.round(), types="real"), stats.norm(0, 2).logpdf(fresh).sum(axis=1).mean()
    assert density.score(fresh) == pytest.approx(truth, abs=0.04)
    assert density.score(fresh.round()) == pytest.approx(truth, abs=0.06)
    assert fitted(train.round()).score(fresh.round()) == pytest.approx(truth, abs=0.06)


def test_inflated_zeros_get_their_share_and_leave_the_rest_smooth():
    train, fresh = np.split(np.exp(normal(3000, 1) / 2), [1000])
    train[:400] = 0
    density = fitted(train, bounds=(0, None))
    assert density.model_.cdf(0.05) == pytest.approx(0.4, abs=0.03)
    assert density.score(fresh) == pytest.approx(stats.lognorm(0.5).logpdf(fresh).mean() + np.log(0.6), abs=0.06)


@pytest.mark.parametrize("extra", [np.full(300, 7.0), X[:, 0], X.sum(axis=1)], ids=["constant", "copy", "sum"])
def test_a_redundant_column_does_not_spoil_the_others(extra):
    model = fitted(np.c_[X, extra]).model_
    assert model.marginal([0, 1]).logpdf(FRESH).mean() > default().score(FRESH) - 0.15


@pytest.mark.parametrize("value", [40, 300, 9.97e36])
def test_a_stray_cell_costs_even_gaussians_nothing(value):
    def score(table, seed):
        return fitted(table, candidates=[mf.Mixture("gaussian")], random_state=seed).score(fresh)

    for seed in range(6):
        table, fresh = np.split(normal(2300, 2, seed) + 8 * (np.arange(2300) % 2)[:, None], [300])
        assert score(np.r_[table, [[value, 0]]], seed) > score(table, seed) - 0.05


def test_more_columns_than_rows_give_no_flat_density():
    fresh = normal(500, 40, seed=1)
    assert fitted(normal(15, 40)).score(fresh) > stats.norm.logpdf(fresh).sum(axis=1).mean() - 15


@pytest.mark.parametrize("bounds", [None, (-9, None), (-9, 9)], ids=str)
@pytest.mark.parametrize("d", [1, 3])
@pytest.mark.parametrize(("n", "copies"), [(1, 1), (1, 30), (2, 1), (5, 1)])
def test_tiny_tables_give_a_density(n, copies, d, bounds):
    density, fresh = fitted(normal(n, d).repeat(copies, axis=0), bounds=bounds), normal(50, d, seed=1)
    assert density.score(fresh) > (-4 * d if n == 5 else -np.inf)
    assert np.isfinite(density.sample(50)).all()
    assert ((density.p_values(fresh) > 0) & (density.p_values(fresh) <= 1)).all()


@functools.cache
def scores_in(units, offset, bounded):
    table = np.exp(X / 8) * units + offset
    return fitted(table, bounds=(offset, None) if bounded else None).score_samples(table) + np.log(units).sum()


@pytest.mark.parametrize("bounded", [False, True])
@pytest.mark.parametrize(("units", "offset"), [((1e6, 1e-6), 0), ((1, 1), 1e9), ((1e6, 1e6), -1e12)])
def test_units_and_offsets_change_only_the_jacobian(units, offset, bounded):
    assert_allclose(scores_in(units, offset, bounded), scores_in((1, 1), 0, bounded), atol=1e-3)


def test_counts_equal_repeated_rows_in_any_order():
    rng = np.random.default_rng(0)
    counts = rng.integers(4, size=len(X))
    weighted, repeated = fitted(X, counts), fitted(rng.permutation(X.repeat(counts, axis=0)))
    assert_allclose(weighted.score_samples(FRESH), repeated.score_samples(FRESH), atol=1e-6)
    assert_allclose(weighted.p_values(FRESH), repeated.p_values(FRESH), atol=1e-6)


def test_copies_of_a_table_do_not_pass_for_evidence():
    assert fitted(np.tile(X, (5, 1))).score(FRESH) == pytest.approx(default().score(FRESH), abs=0.02)


def test_relative_weights_tilt_the_density_whatever_their_scale():
    table = normal(3000, 2)
    density, scaled = (fitted(table, scale * np.exp(table[:, 0] / 2)) for scale in (1, 1e-9))
    assert_allclose(density.model_.mean(), [0.5, 0], atol=0.07)
    assert_allclose(scaled.score_samples(table), density.score_samples(table), atol=1e-4)


def test_a_data_frames_columns_are_matched_by_name():
    frame = pd.DataFrame(X, columns=["a", "b"])
    density, plain = (fitted(T, bounds={key: (-50, None)}, candidates=QUICK) for T, key in [(frame, "b"), (X, 1)])
    assert list(density.feature_names_in_) == ["a", "b"]
    assert_allclose(density.score_samples(frame[["b", "a"]]), plain.score_samples(X))
    assert_allclose(density.p_values(frame[["b", "a"]]), plain.p_values(X))


def test_missing_cells_cost_little():
    assert fitted(holed(X)).score(FRESH) > default().score(FRESH) - 0.06


@pytest.mark.parametrize(("d", "settings"), [(1, {"n_jobs": 3, "time_budget": 1e6}), (3, {"n_jobs": 3})], ids=str)
def test_the_bits_depend_on_neither_threads_nor_an_ample_budget(d, settings):
    table = blobs(120, d)
    first, other = fitted(table, n_jobs=1), fitted(table, **settings)
    assert_array_equal(other.score_samples(table), first.score_samples(table))
    assert_array_equal(other.p_values(table), first.p_values(table))


@pytest.mark.parametrize("table", [X, holed(blobs(3000, 4)), blobs(40_000)], ids=["small", "holed", "large"])
def test_a_spent_budget_gives_the_first_candidate(table):
    density = fitted(table, time_budget=0, candidates=[mf.Mixture("student"), mf.Mixture("gaussian")])
    assert density.n_candidates_ == 1
    assert density.score(table) == pytest.approx(mf.Mixture("student", 1).fit(table).score(table), abs=0.05)
    assert 0.03 < (density.p_values(table) < 0.05).mean() < 0.07


@pytest.mark.parametrize("d", [1, 2])
def test_a_pickle_and_a_file_answer_alike_and_keep_no_rows(d, tmp_path):
    table = X[:, :d]
    density = default() if d == 2 else fitted(table)
    density.model_.save(tmp_path / "model.npz")
    for copy in (pickle.loads(blob := pickle.dumps(density)).model_, mf.load(tmp_path / "model.npz")):
        assert_array_equal(copy.logpdf(table), density.score_samples(table))
        assert_array_equal(copy.p_values(table), density.p_values(table))
    assert sum(value.tobytes() in blob for value in table.ravel()) <= 2 * d  # each column's range


@pytest.mark.parametrize(
    "candidate",
    [
        mf.Mixture(Normal()),
        mf.Mixture(mf.Warped(Normal())),
        mf.Mixture([("student", "auto"), ("uniform", 1)]),
        mf.Mixture("gaussian", 3),
        mf.Mixture(optimizer="gradient", max_components=3),
        mf.Mixture(optimizer="split_merge"),
        mf.Mixture(regularizer="noise", max_components=3),
        mf.Mixture(regularizer="roughness", max_components=3),
        mf.Mixture(regularizer="entropy", optimizer=mf.Evolution(generations=3), max_components=4),
    ],
    ids=["outside", "warped", "mixed", "sized", "gradient", "search", "noise", "roughness", "entropy"],
)
def test_any_recipe_can_be_a_candidate(candidate):
    assert fitted(X, candidates=[candidate]).score(FRESH) > default().score(FRESH) - 0.15
    assert not hasattr(candidate, "model_")


def test_the_summary_lists_the_members_and_the_best_leads():
    density = fitted(X, candidates=[mf.Mixture("uniform", 1), mf.Mixture("gaussian", 1), mf.Mixture("student", 3)])
    assert density.members_[0][:2] == ("student", 3)
    assert sum(member.weight for member in density.members_) == pytest.approx(1)
    assert density.summary().split("\n\n")[1].splitlines()[1].startswith("student")
    assert "of 3 candidates" in density.summary()
    assert np.isfinite(density.score_samples([[1e3, 1e3]]))


@pytest.mark.parametrize(
    ("family", "table", "reason"), [(Broken(), X, "broken.*no start"), (Normal(), holed(X), "normal.*missing cells")]
)
def test_a_candidate_that_cannot_be_fitted_is_named_with_its_reason(family, table, reason):
    with pytest.warns(FitFailedWarning, match=reason):
        fitted(table, candidates=[mf.Mixture(family), default_candidates(*table.shape)[0]])
    with pytest.raises(ValueError, match=reason):
        fitted(table, candidates=[mf.Mixture(family)])


def test_a_bug_in_a_default_candidate_reaches_the_user(monkeypatch):
    monkeypatch.setattr(mf.Binned, "init", lambda self, X, R, rng: {"tilts": X + R[:3]})
    with pytest.raises(ValueError, match="broadcast"):
        fitted(np.c_[X, X[:, 0] > 0])


def test_a_default_candidate_that_always_breaks_down_is_named(monkeypatch):
    monkeypatch.setattr(mf.Binned, "init", Broken.init)
    with pytest.warns(FitFailedWarning, match="binned.*no start"):
        fitted(np.c_[X, X[:, 0] > 0])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("candidates", []),
        ("candidates", ["gaussian"]),
        ("candidates", [mf.Mixture(bounds=(-99, 99))]),
        ("time_budget", -1),
        ("bounds", (0, 1)),
    ],
)
def test_a_bad_setting_is_refused_and_leaves_the_earlier_fit(name, value):
    density = fitted(X, candidates=[mf.Mixture("gaussian", 1)])
    model = density.model_
    with pytest.raises(ValueError, match=name.rstrip("s")):
        density.set_params(**{name: value}).fit(X)
    assert density.model_ is model


def test_there_is_no_summary_before_a_fit():
    with pytest.raises(NotFittedError):
        mf.Density().summary()


@pytest.mark.parametrize(("n", "d", "share"), [(1000, 2, 0), (500, 10, 0), (1000, 4, 0.2), (200, 30, 0)])
def test_one_fresh_row_in_twenty_has_a_p_value_under_a_twentieth(n, d, share):
    def alarms(seed):
        table = holed(np.exp(normal(n + 2000, d, seed).cumsum(axis=1) / d), share)
        density = fitted(table[:n], candidates=[mf.Mixture(n_components=1)])  # p-values do not depend on them
        return (density.p_values(table[n:]) < 0.05).mean()

    assert 0.04 < np.mean([alarms(seed) for seed in range(6)]) < 0.06


@pytest.mark.parametrize("seed", range(3))
def test_a_common_row_is_never_an_anomaly(seed):
    table = (normal(400, 3, seed) > 0).astype(float)
    rows, counts = np.unique(table, axis=0, return_counts=True)
    assert (fitted(table, bounds=(0, None)).p_values(rows) >= counts / 401).all()


def test_a_rows_p_value_does_not_depend_on_the_other_rows():
    table = holed(blobs(600, 12), 0.1)
    density = fitted(table, candidates=[mf.Mixture("gaussian", 3)])
    assert_array_equal(density.p_values(table[:20]), density.p_values(table)[:20])
